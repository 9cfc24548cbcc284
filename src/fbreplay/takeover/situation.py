"""What else goes on in a replica: a journal of its own, or another primary that feeds it."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from fbreplay.engine import objects
from fbreplay.engine.connection import Database
from fbreplay.engine.monitor import DatabaseFacts
from fbreplay.errors import FbreplayError
from fbreplay.journal.config import Publishing, ServerConfig
from fbreplay.journal.installation import path_key, same_path
from fbreplay.journal.segment import format_guid
from fbreplay.journal.source import SourceDirectory, segments_in_journal
from fbreplay.replica import Replica
from fbreplay.system import system


@dataclass(frozen=True, slots=True)
class Situation:
    """Whether a replica replicates onward, and which other primaries feed it."""

    known: bool
    """The server's replication.conf was at hand."""
    publishing: Publishing | None
    """Set if the replica replicates onward, or is ready to: a standby, or the middle of a cascade."""
    passes_rows_on: bool
    """Every row that it is sent goes on to its own journal or replicas, even one that is then undone."""
    other_feeds: list[str]
    """The other sources from which the server feeds it, in words."""

    @property
    def journal_dir(self) -> Path | None:
        """Its own journal. Each new segment there moves the very sequence by which the server recognises it."""
        return self.publishing.journal_dir if self.publishing else None

    def own_segments(self, guid: uuid.UUID) -> set[int] | None:
        """The numbers of those that are in its own journal directory; None if that cannot be seen."""
        if self.journal_dir is None:
            return set() if self.known else None
        if not system.can_read(self.journal_dir):
            return None
        return {segment.sequence for segment in segments_in_journal(self.journal_dir, guid)}


def find_situation(
    replica: Replica, database: Database, facts: DatabaseFacts, source: SourceDirectory | None, guid: uuid.UUID
) -> Situation:
    config = replica.server_config or _servers_config(database)
    publishing = config.publishing(facts.path) if config else None
    if publishing and not objects.is_publishing(database):
        publishing = None
    passes_rows_on = publishing is not None and (facts.engine < (5,) or publishing.cascades)
    guids = source.controls if source else []
    others = [f"primary {format_guid(other)}" for other in guids if other != guid]
    configured = config.replicas if config else []
    own = path_key(facts.path)
    feeds = [feed for feed in configured if feed.database_key == own]
    if len({(feed.source_dir, feed.source_guid) for feed in feeds}) > 1:
        others += [str(feed.source_dir) for feed in feeds if not (source and same_path(feed.source_dir, source.path))]
        named = (feed.source_guid for feed in feeds)
        others += [f"primary {format_guid(other)}" for other in named if other and other != guid]
    if replica.original:
        others += replica.original.other_feeds
    return Situation(config is not None, publishing, passes_rows_on, list(dict.fromkeys(others)))


def _servers_config(database: Database) -> ServerConfig | None:
    """Outside the usual folders, an installation keeps replication.conf beside its security database."""
    security = objects.setting(database, "SecurityDatabase")
    try:
        config = ServerConfig(Path(security).with_name("replication.conf")) if security else None
    except FbreplayError:
        return None
    return config if config and config.replicas else None
