"""The entry point of `check`. It takes no lock, and sends nothing."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from fbreplay.checkup import backlog_ddl, definitions, keys, setup
from fbreplay.checkup.promotion import judge_promotion
from fbreplay.checkup.report import Checkup, Risk, RiskKind
from fbreplay.checkup.sides import Side, Sides
from fbreplay.diagnosis.examination import Examination
from fbreplay.diagnosis.logged import log_of
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database, open_to_read
from fbreplay.engine.login import Login
from fbreplay.engine.monitor import database_facts
from fbreplay.engine.primary import open_primary
from fbreplay.model import unchecked
from fbreplay.model.causes import Cause
from fbreplay.model.words import first_few
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions
from fbreplay.takeover.situation import find_situation
from fbreplay.temporary import temporary_files
from fbreplay.verification.check import Status

_MOST_NAMES = 8


@temporary_files()
def check(
    replica: Replica,
    *,
    primary: Login | None = None,
    archive: Path | None = None,
    promotion: bool = False,
    stalled_after: float | None = None,
    wait: float = 10,
    status: Status | None = None,
) -> Checkup:
    """Find what will stop or bend the replica later. With `promotion`, say whether it may take over from its primary.

    `primary`, `archive` and `stalled_after` come from fbreplay.toml by default.
    """
    replica.need_source_dir()
    limit = replica.settings.stalled_after if stalled_after is None else stalled_after
    options = ApplyOptions(primary=primary, archive=archive)
    examination = Examination(replica, options, limit)
    with ExitStack() as exits:
        if primary and not promotion:
            open_primary(primary).close()  # a mistake in its options is an error, and not a finding
        log = exits.enter_context(log_of(replica))
        diagnosis = examination.run(log, probe=False)
        ours = _side(exits.enter_context(open_to_read(replica.need_login())))
        theirs = _side(exits.enter_context(open_primary(examination.primary.login))) if examination.primary else None
        files = examination.files
        guid = files.guid if files else (theirs or ours).facts.guid
        situation = find_situation(replica, ours.catalog.database, ours.facts, files.source if files else None, guid)
        sides = Sides(replica, ours, theirs, situation, files, examination.section)
        found = Checkup(ours.facts.path, promotion)
        if promotion:
            judge_promotion(sides, diagnosis, found, wait, status)
            diagnosis = Examination(replica, options, limit).run(log, probe=False)  # equal rows answer some warnings
        has_all = promotion and not found.findings and files is not None and not files.control.fenced
        has_all &= diagnosis.lag is not None  # or a folder of segments could not be read this time
        found.findings[:0] = _of_the_diagnosis(diagnosis, has_all)
        found.findings += [*keys.risks(sides), *backlog_ddl.risks(sides)]
        if theirs:
            found.findings += definitions.risks(sides, theirs)
        found.findings += setup.risks(sides)
        found.notes += setup.notes(sides)
        found.unchecked += _unchecked(sides, diagnosis, promotion)
    if promotion:
        found.findings.sort(key=lambda risk: not risk.blocks_promotion)
    return found


def _side(database: Database) -> Side:
    return Side(Catalog(database), database_facts(database))


def _of_the_diagnosis(diagnosis: Diagnosis, has_all: bool) -> Iterator[Risk]:
    """Once the replica is proved to have all, a fault that only keeps later segments out cannot lose anything."""
    for finding in diagnosis.findings:
        only_later = has_all and finding.cause in (Cause.FILE_ACCESS, Cause.CONFIGURATION, Cause.DATABASE_UNAVAILABLE)
        kind = RiskKind.SERVER_FAULT if only_later else RiskKind.NOT_HEALTHY
        text = f"The replica's state is {finding.state}, with the cause {finding.cause}. {finding.explanation}"
        yield Risk(kind, None, text, finding.next_step or "`fbreplay diagnose` gives the remedies.")


def _unchecked(sides: Sides, diagnosis: Diagnosis, promotion: bool) -> Iterator[str]:
    if sides.theirs is None:
        yield (
            "All that needs the primary: keys and indexes that only the replica has, definitions that differ, and the "
            "primary's version. The list of published tables is the replica's own copy. Give --primary."
        )
    elif sides.names_to_change:
        names = first_few(sorted(sides.names_to_change), _MOST_NAMES)
        yield f"The definitions that DDL in the backlog is about: {names}. Check again when it is applied."
    lag = diagnosis.lag
    if sides.theirs is None or lag is None or lag.segments > lag.not_applied.segments:
        yield "DDL in segments that are not delivered. It may also explain a definition that differs."
    if sides.primary_section is None:
        yield "The primary's replication.conf and log: whether it journals, and whether a filter keeps tables out."
    if not sides.situation.known:
        yield "The replica's replication.conf, and so whether the replica journals. Give --config."
    if sides.replica.need_login().embedded:
        yield "The version of the replica's server. Leave out --embedded."
    if not promotion:
        yield from unchecked.unpublished([name for name in sides.stored if name not in sides.published])
        yield from unchecked.held(diagnosis.held)
        yield "Rows and sequences. `fbreplay verify` compares them."
    elif sides.theirs:
        yield "Users and passwords, external tables and files, and the server's own configuration. None is replicated."
