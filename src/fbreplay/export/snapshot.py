"""The primary's rows at one moment, and the place in the journal from which nothing after that moment is missed."""

import time
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain, islice

from fbreplay import sql
from fbreplay.engine import images, monitor, objects
from fbreplay.engine.blobs import BlobReader
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database, FrozenDatabase, Snapshot, open_to_read
from fbreplay.engine.failures import IN_LIMBO, NO_PRIVILEGE, EngineError
from fbreplay.engine.login import Login
from fbreplay.engine.primary import is_filtered
from fbreplay.errors import FbreplayError, RefusedError, UnavailableError
from fbreplay.export.blobs import Blob
from fbreplay.export.changes import Change, Source
from fbreplay.export.options import Warn
from fbreplay.export.snapshot_state import Floor, View
from fbreplay.journal.config import Publishing, ServerConfig
from fbreplay.journal.position import position
from fbreplay.journal.segment import BEGINS, HEADER, Segment
from fbreplay.journal.source import segments_in_journal
from fbreplay.records.tables import Table
from fbreplay.records.values import BlobId

_SMALL_BLOB = 1 << 20
_LONG_AGO = 1
"""The commit number of a transaction that ended before all that are still open began."""


@contextmanager
def take_snapshot(login: Login, config: ServerConfig | None, none_codec: str) -> Iterator["PrimarySnapshot"]:
    """It lasts as long as the block, and stops no one. `config` is the primary's replication.conf, if at hand."""
    with open_to_read(login) as database:
        before = _Before(database, config)
        with database.transaction() as transaction:
            yield PrimarySnapshot(database, transaction, before, none_codec)


class _Before:
    """What must be read before the snapshot is taken."""

    def __init__(self, database: Database, config: ServerConfig | None) -> None:
        self.facts = facts = monitor.database_facts(database)
        dsn = database.login.dsn
        if facts.is_replica:
            raise RefusedError(
                f"{dsn} is a replica, so export cannot tell which of the journal's transactions its rows have.",
                "With --snapshot, give -d the primary.",
            )
        if not objects.is_publishing(database):
            raise RefusedError(
                f"{dsn} does not publish its changes, so none would follow the snapshot.",
                "Give -d the primary, and run ALTER DATABASE ENABLE PUBLICATION on it.",
            )
        self.oldest = monitor.oldest_transaction(database)
        self.section: Publishing | None = None
        self.next_segment = max(facts.sequence, 1)
        """No later change is in an earlier segment."""
        section = config.publishing(facts.path) if config else None
        with suppress(FbreplayError):  # this account may not be allowed to read the journal
            own = segments_in_journal(section.journal_dir, facts.guid) if section and section.journal_dir else []
            if own:
                self.section = section
            if any(segment.sequence == facts.sequence and segment.state != "used" for segment in own):
                self.next_segment = facts.sequence + 1


class PrimarySnapshot:
    """One transaction's view of the primary."""

    def __init__(self, database: Database, transaction: Snapshot, before: _Before, none_codec: str) -> None:
        self._live = database
        self._transaction = transaction
        self._before = before
        self._frozen = frozen = FrozenDatabase(database, transaction)
        self._blobs = BlobReader(transaction)
        self.guid = before.facts.guid
        self.catalog = Catalog(frozen, none_codec)
        # A transaction with a higher number than the snapshot's own can have committed before the snapshot was taken.
        newest = monitor.durable_transaction_number(database)
        unfinished = monitor.not_yet_visible_between(frozen, before.oldest, newest)
        own = monitor.current_transaction(frozen)
        self.view = View(newest, frozenset(unfinished - {own, newest}), monitor.replication_sequence(database))
        now = time.time_ns() // 1_000_000
        self.source = Source(self.guid, own, position(self.view.segment, 0), now, self._blob, is_snapshot=True)

    @property
    def knows_filters(self) -> bool:
        """Is the primary's section of replication.conf at hand?"""
        return self._before.section is not None

    def tables(self) -> dict[str, bool]:
        """The users' tables, each with whether its changes reach the journal."""
        section = self._before.section
        tables = objects.stored_tables(self._frozen)
        return {name: tables[name] and not is_filtered(self._frozen, section, name) for name in tables}

    def floors(self, tables: Collection[str]) -> dict[str, Floor]:
        """Each table's current format. After recent DDL, a transaction that is still open can have an older one."""
        self.catalog.read(tables)
        makers = objects.format_makers(self._frozen)
        commits = monitor.commit_numbers(self._frozen, [makers[name] for name in tables if name in makers])
        found = {}
        for table in filter(None, map(self.catalog.table, tables)):
            if table.formats:
                first = 0 if commits[makers[table.name]] == _LONG_AGO else self.view.newest + 1
                found[table.name] = Floor(first, table.formats[0].number)
        return found

    def rows(self, table: Table) -> Generator[bytes, None, None]:
        """Its images, in its current format."""
        dialect = self.catalog.dialect
        scan = images.scan_images(
            self._transaction, sql.quote(table.name, dialect), table.formats[0], dialect, blob_ids=True
        )
        try:
            with closing(scan):
                first = list(islice(scan, 1))
                self._check_unchanged(table)
                for _, _, image in chain(first, scan):
                    yield image
        except EngineError as error:
            if NO_PRIVILEGE.intersection(error.codes):
                error.hint = f"Grant this user SELECT on {table.name}, or leave the table out with --exclude-table."
            elif IN_LIMBO in error.codes:
                error.hint = "End that transaction on the primary; gfix -list shows it. Then run the command again."
            elif not error.hint:
                error.hint = (
                    f"The snapshot of {table.name} has failed. Run the same command again, or exclude the table."
                )
            raise

    def _check_unchanged(self, table: Table) -> None:
        """The engine compiles a query against the newest metadata, whatever the snapshot."""
        now = Catalog(self._live).table(table.name)
        fields = now.formats[0].by_id if now else {}
        for field in table.formats[0].fields:
            if field.id not in fields or (fields[field.id].name, fields[field.id].shape) != (field.name, field.shape):
                raise UnavailableError(
                    f"Table {table.name} has been altered since the snapshot began.",
                    "Run the same command again. It goes on with a new snapshot.",
                )

    def _blob(self, _: Change, id: BlobId) -> Blob:
        content = bytearray()
        for part in self._blobs.parts(id):
            content += part
            if len(content) > _SMALL_BLOB:
                return Blob(self._blobs.size(id), partial(self._blobs.parts, id))
        return Blob(len(content), lambda: iter([bytes(content)]))

    def start(self, at_hand: Mapping[int, Segment], warn: Warn) -> int:
        """The position from which the journal has all of every transaction that the snapshot lacks.

        `at_hand` must have been read before the snapshot was taken: a segment that was closed by then has no later
        transaction.
        """
        closed = max((sequence for sequence, segment in at_hand.items() if segment.state != "used"), default=0)
        dsn = self._live.login.dsn
        last = at_hand[closed].blocks() if closed else ()
        if closed > self.view.segment or any(block.transaction > self.view.newest for block in last):
            raise RefusedError(
                f"Segment {closed} has transactions that {dsn} has not come to yet.",
                "That database is an older copy of the primary. Give -d the primary itself.",
            )
        next_segment = self._before.next_segment
        first = closed + 1 if closed else next_segment
        if first < next_segment or (not at_hand and first <= self.view.segment):
            warn(
                f"The changes after the snapshot start in segment {first}, which is not here yet. If that segment has "
                "been archived and deleted already, the export will stop there. In that case, wait for the next "
                "segment, and start again with a new output."
            )
        return position(self._first_with_open_work(at_hand, first), HEADER.size)

    def _first_with_open_work(self, at_hand: Mapping[int, Segment], first: int) -> int:
        """Go back to the first block of each transaction that was open when the snapshot was taken."""
        sought = set(self.view.unfinished)
        met = set[int]()
        sequence = first - 1
        while sought and sequence in at_hand:
            for block in at_hand[sequence].blocks():
                if block.transaction in sought:
                    first = sequence
                    met.add(block.transaction)
                    if block.flags & BEGINS:
                        sought.remove(block.transaction)
            sequence -= 1
        if lost := sought & met:
            raise RefusedError(
                f"Transaction {min(lost)} is open on the primary, and has changes in segment {sequence} or earlier, "
                "which is not here.",
                "Give the earlier segments too. Or run the command again when that transaction has ended.",
            )
        return first
