"""What the primary shows of itself: whether it journals, which tables, and how far it has got."""

import uuid
from contextlib import suppress
from dataclasses import dataclass

from fbreplay.diagnosis.report import Diagnosis
from fbreplay.engine import objects
from fbreplay.engine.login import Login
from fbreplay.engine.monitor import DatabaseFacts, database_facts, replication_sequence
from fbreplay.engine.primary import is_filtered, open_primary
from fbreplay.errors import UnavailableError
from fbreplay.journal.config import Publishing
from fbreplay.journal.installation import is_installed, same_path
from fbreplay.journal.source import segments_in_journal
from fbreplay.model.causes import Cause
from fbreplay.model.messages import SEED
from fbreplay.model.states import State
from fbreplay.replica import Replica


@dataclass(frozen=True, slots=True)
class PrimaryState:
    """The primary, as it was at one moment."""

    login: Login
    facts: DatabaseFacts
    is_publishing: bool
    unpublished: list[str]
    """The tables whose rows it does not journal."""
    section: Publishing | None
    """Its settings, if the replica's replication.conf has them."""
    no_journal: str | None
    """Why that file gives it no journal, if it runs on the replica's server."""

    @classmethod
    def read(cls, login: Login, replica: Replica) -> "PrimaryState":
        config = replica.server_config
        with open_primary(login) as database:
            facts = database_facts(database)
            section = config.publishing(facts.path) if config else None
            no_journal = None
            if (
                config
                and is_installed(config.path)
                and login.is_on_the_server_of(replica.need_login())
                and not login.embedded
            ):
                no_journal = config.why_no_journal(facts.path)
            elif section and not _is_seen_to_journal(section, facts.guid):  # a database of this host with the same path
                section = None
            tables = objects.stored_tables(database)
            unpublished = [name for name in tables if not tables[name] or is_filtered(database, section, name)]
            return cls(login, facts, objects.is_publishing(database), unpublished, section, no_journal)


def _journals(section: Publishing, guid: uuid.UUID) -> bool:
    return bool(section.journal_dir and segments_in_journal(section.journal_dir, guid))


def _is_seen_to_journal(section: Publishing, guid: uuid.UUID) -> bool:
    with suppress(UnavailableError):
        return _journals(section, guid)
    return False


def local_primary(replica: Replica, guid: uuid.UUID | None) -> Publishing | None:
    """The primary's section, if it is on this host. Its journal has the GUID, or it archives into the source.

    It is an error if none is found and a journal could not be read.
    """
    unread = None
    for primary in replica.primaries:
        if replica.path and same_path(primary.database, replica.path):
            continue
        try:
            if guid and _journals(primary, guid):
                return primary
        except UnavailableError as error:
            unread = error
    source = replica.need_source_dir()
    feeders = [each for each in replica.primaries if each.archive_dir and same_path(each.archive_dir, source)]
    if len(feeders) == 1:
        return feeders[0]
    if unread:
        raise unread
    return None


def check_publishing(primary: PrimaryState, applied: int | None, found: Diagnosis) -> None:
    """`applied` is the last segment that the replica has in full."""
    if not primary.is_publishing:
        step = (
            "On the primary, run ALTER DATABASE ENABLE PUBLICATION, and reconnect its clients. Then run `fbreplay "
            "verify --primary DSN`, since what was committed meanwhile never arrives."
        )
        found.add(State.DIVERGING, Cause.JOURNAL_STOPPED, "Publication is off, so the primary journals nothing.", step)
    if primary.no_journal:
        step = (
            "Correct replication.conf, and restart the server. Then run `fbreplay verify --primary DSN`, since what "
            "was committed meanwhile never arrives."
        )
        explanation = (
            f"Once the server opens the primary with this file, the primary journals nothing: {primary.no_journal}."
        )
        found.add(State.DIVERGING, Cause.JOURNAL_STOPPED, explanation, step)
    if applied and primary.facts.sequence < applied and _sequence_now(primary.login) < applied:
        explanation = (
            f"The primary is at segment {primary.facts.sequence}, but the replica is at segment {applied} already. "
            "The primary may have been replaced by an older copy. The server deletes the primary's new segments "
            "without applying them. Check that --primary names the right database."
        )
        found.add(State.STUCK, Cause.CONTROL_FILE, explanation, SEED)


def _sequence_now(login: Login) -> int:
    """The replica may have passed the primary's sequence since that was read."""
    with open_primary(login) as database:
        return replication_sequence(database)
