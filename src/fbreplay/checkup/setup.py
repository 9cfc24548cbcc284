"""Modes of the two databases, and settings of replication.conf, that invite an incident."""

from collections.abc import Iterator

from fbreplay.checkup import versions
from fbreplay.checkup.report import Risk, RiskKind
from fbreplay.checkup.sides import Sides
from fbreplay.engine import objects
from fbreplay.journal.config import Publishing
from fbreplay.journal.installation import same_path


def risks(sides: Sides) -> Iterator[Risk]:
    yield from _of_the_replica(sides)
    for text in sides.replica.feed.ignored if sides.replica.feed else ():
        fix = "Correct or remove that line, and restart the server."
        yield Risk(RiskKind.RISKY_SETTING, None, f"The server ignores {text}.", fix)
    if sides.primary_section:
        yield from _of_the_primary(sides.primary_section)
    if sides.theirs:
        yield from versions.risks(sides.theirs.facts.engine, on_primary=True)
    # The server program has the apply loop, and the engine has the applier. As a rule they are of one release.
    server = sides.ours.catalog.database.server_version()
    if server:
        yield from versions.risks(sides.ours.facts.engine, on_primary=False)
        if server != sides.ours.facts.engine:
            yield from versions.risks(server, on_primary=False)


def _of_the_replica(sides: Sides) -> Iterator[Risk]:
    facts = sides.ours.facts
    login = sides.replica.need_login()
    if facts.is_writable_replica:
        text = "The replica is read-write. What its users write can stop the server, or be overwritten with no error."
        fix = "Disconnect its users, and make it read-only. Then undo what they have written."
        yield Risk(
            RiskKind.REPLICA_WRITABLE,
            None,
            text,
            fix,
            command=login.gfix("-replica", "read_only"),
            backfill=sides.backfill(),
        )
    if not facts.forced_writes:
        text = (
            "Forced writes are off on the replica. After a power cut, the control file can count changes as applied "
            "that the database has lost."
        )
        yield Risk(RiskKind.RISKY_SETTING, None, text, "Turn them on.", command=login.gfix("-write", "sync"))
    if sides.situation.journal_dir:
        what = "every change that it applies" if sides.situation.passes_rows_on else "the DDL that it applies"
        text = (
            f"The replica journals {what}. That moves its replication sequence, and the server may then delete "
            "segments without applying them, and log no error."
        )
        fix = (
            "Feed every replica from the primary itself. Take journal_directory out of this replica's settings in "
            "replication.conf until it is promoted, and restart the server. Then restore the rows that it has lost."
        )
        yield Risk(RiskKind.REPLICA_JOURNALS, None, text, fix, backfill=sides.backfill())


def _of_the_primary(section: Publishing) -> Iterator[Risk]:
    if not section.is_on("log_errors", default=True):
        text = "The primary has log_errors = false, so it can fail to journal a change and leave no trace of why."
        yield Risk(RiskKind.RISKY_SETTING, None, text, "Remove that setting, and restart the primary's server.")
    if not {"journal_archive_directory", "journal_archive_command"} & section.settings.keys():
        text = "The primary archives nothing, so it reuses each segment without a copy."
        fix = "Set journal_archive_directory for the primary, and restart its server."
        yield Risk(RiskKind.RISKY_SETTING, None, text, fix)


def notes(sides: Sides) -> Iterator[str]:
    """What is as Firebird has it by default, or is a matter of choice, but is good to know."""
    if sides.theirs and not objects.publishes_new_tables(sides.theirs.catalog.database):
        yield "The primary does not publish new tables. ALTER DATABASE INCLUDE ALL TO PUBLICATION changes that."
    own = sides.replica.feed.ignored if sides.replica.feed else ()
    ignored = sides.replica.server_config.ignored if sides.replica.server_config else []
    yield from (f"For another database, the server ignores {text}." for text in ignored if text not in own)
    section = sides.primary_section
    if section is None:
        return
    archive = section.archive_dir
    if archive and same_path(archive, sides.replica.need_source_dir()):
        yield "The primary archives straight into the source directory, so there is no spare copy of a segment."
    if section.is_on("disable_on_error", default=True) and not section.is_on("report_errors"):
        yield (
            "After an error, the primary stops journalling and tells no client. With report_errors = true and "
            "disable_on_error = false, the commit fails instead."
        )
