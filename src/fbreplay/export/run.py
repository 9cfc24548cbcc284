"""One export: a snapshot's rows and the journal's transactions to the sink, and after them the position."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count, takewhile
from uuid import UUID

from fbreplay.errors import FbreplayError, InputError, RefusedError
from fbreplay.export.blobs import Blob, journal_blob
from fbreplay.export.changes import MANY_ROWS, Change, Op, Shape, Source
from fbreplay.export.commits import Commits
from fbreplay.export.ddl_checks import check_filters, warn_of_keys
from fbreplay.export.decoder import Decoder, after_rules
from fbreplay.export.feed import Feed
from fbreplay.export.mirror import Mirror
from fbreplay.export.offsets import Offsets
from fbreplay.export.options import ExportResult, UnexportableError, Warn
from fbreplay.export.passing import Passing
from fbreplay.export.selection import Selection, way_out
from fbreplay.export.sinks.sink import Sink, TableSink
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row, Statement
from fbreplay.journal.position import offset_of, position, segment_of
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import HEADER, Segment
from fbreplay.planner.transactions import Transaction, Undone, changes_by_block
from fbreplay.records.formats import DecodeError
from fbreplay.records.values import BlobId
from fbreplay.state.quarantine import QuarantineEntry

_DDL_WAIT = 120
"""Twice the primary's default journal_archive_timeout."""
_FORMATS_ARE_AHEAD = (
    "The primary has run DDL that is in a segment which has not arrived. If that DDL concerns this table, run the "
    "same command again when the segment is here. Otherwise:"
)
_OPS = {"insert": Op.INSERT, "update": Op.UPDATE, "delete": Op.DELETE}


class Exporter:
    """Gives committed changes to a sink, and keeps the position in step with it."""

    def __init__(self, sink: Sink, decoder: Decoder, offsets: Offsets, warn: Warn) -> None:
        self.sink = sink
        self.decoder = decoder
        self.offsets = offsets
        self._warn = warn
        options = self._options = sink.options
        self.result = ExportResult()
        self.selection = Selection(options, offsets.incomplete if isinstance(sink, TableSink) else None)
        self._mirror = Mirror(sink, decoder, self.selection, self.result, warn) if isinstance(sink, TableSink) else None
        self._layouts = decoder.layouts
        decoder.rules.hidden |= offsets.hidden
        self._commits = Commits(options.transactions, offsets.at, offsets.open)
        self._passing = Passing(self._layouts, options, warn)
        self._tags = {tag for tag, kind in op.KINDS.items() if kind in options.operations}
        self._ops = {_OPS[kind] for kind in options.operations}
        self._segments: dict[int, Segment] = {}
        self._saved = time.monotonic()

    @property
    def needs_snapshot(self) -> bool:
        """An output that has its place needs none, unless one was cut short or is asked for again."""
        options = self._options
        return bool(self.offsets.snapshot.pending or options.resnapshot or (options.snapshot and not self.offsets.guid))

    @property
    def copied_tables(self) -> Collection[str]:
        return self._mirror.sink.tables if self._mirror else ()

    def start_at(self, guid: UUID, at: int) -> None:
        self.offsets = replace(self.offsets, guid=guid)
        self._commits = Commits(self._options.transactions, at)

    def scan_ahead(self, at_hand: Mapping[int, Segment]) -> None:
        """Read the DDL in the segments that follow the position, so that the rules know of its renames."""
        first = segment_of(self._commits.oldest)
        if first not in at_hand and self.offsets.finished and not self.offsets.open:
            first += 1
        following = takewhile(lambda segment: segment and segment.state != "used", map(at_hand.get, count(first)))
        if batch := list(filter(None, following)):
            self._scan(batch)

    def table(self, source: Source, name: str, shape: Shape | None, images: Iterator[bytes]) -> None:
        """One table of a snapshot. It has no shape if the primary has no such table."""
        self.sink.begin(source)
        if self._mirror:
            self._mirror.sink.start_table(name, shape)
        for image in images:
            try:
                if change := after_rules(Change(Op.READ, source.end, None, b"", shape, image)):
                    self.sink.row(change)
                    self.result.rows += 1
            except (UnexportableError, DecodeError) as error:
                self._reject(f"a row of {name} in the snapshot", error)
        self.sink.commit()

    def entry(self, journal: Journal, guid: UUID, entry: QuarantineEntry) -> None:
        self._commits = Commits(self._options.transactions)
        self._read(journal, guid, entry)

    def segments(self, feed: Feed) -> None:
        if self._mirror:
            self._mirror.check(is_new=not self.offsets.guid)
        feed.resumes = self.sink.has_place
        if self.offsets.guid:
            feed.guid = self.offsets.guid
            feed.wanted = segment_of(self._commits.oldest)
            feed.dispensable = feed.wanted if self.offsets.finished and not self.offsets.open else None
        self._layouts.forget()
        for batch in self._with_their_ddl(feed):
            if batch:
                self._batch(batch)
            else:
                self.sink.idle()

    def _with_their_ddl(self, feed: Feed) -> Iterator[list[Segment]]:
        """Scan the batches for DDL. If it follows, hold them back while the formats show DDL that has yet to arrive."""
        held: list[Segment] = []
        deadline = 0.0
        try:
            for batch in feed.batches():
                if batch:
                    deadline = deadline if held else time.monotonic() + _DDL_WAIT
                    held += batch
                    self._scan(batch)
                if not (held and self._options.follow and time.monotonic() < deadline and self._layouts.are_ahead):
                    ready, held = held, []
                    yield ready
        except FbreplayError:
            if held:
                yield held
            raise

    def _scan(self, batch: list[Segment]) -> None:
        if not self.offsets.guid:
            self.start_at(batch[0].guid, position(batch[0].sequence, HEADER.size))
        known = (*self._segments.values(), *batch)
        oldest = self._commits.oldest
        self._segments = {item.sequence: item for item in known if position(item.sequence, item.length) > oldest}
        with Journal(self._segments.values()) as journal:
            self._layouts.history.scan(journal, oldest)
        self._layouts.forget()  # formats from before the scan could lack its DDL

    def _batch(self, batch: list[Segment]) -> None:
        if self._mirror:
            self._mirror.check_publication()
        try:
            with Journal(self._segments.values()) as journal:
                self._read(journal, batch[0].guid, None)
            if self._mirror:
                self._mirror.check_publication()  # for the tables that are new
        except (InputError, RefusedError) as error:
            if self._layouts.are_ahead:
                error.hint = f"{_FORMATS_ARE_AHEAD} {error.hint}"
            raise
        self._commits.at = max(self._commits.at, position(batch[-1].sequence, batch[-1].length))
        self._layouts.forget()
        self.save()

    def finish(self) -> None:
        self.sink.end(failed=False)
        self.save()

    def fail(self, error: BaseException) -> None:
        """A signal can fall between a transaction and its position, so only an error of ours saves the position."""
        if isinstance(error, OSError):
            return
        with suppress(OSError, FbreplayError):
            if isinstance(error, FbreplayError) and self.sink.abandon():
                self.save()
        with suppress(OSError):
            self.sink.end(failed=True)

    def save(self) -> None:
        commits = self._commits
        before = self.offsets
        segment = self._segments.get(segment_of(commits.at))
        self.offsets = replace(
            before,
            at=commits.at,
            finished=offset_of(commits.at) == segment.length if segment else before.finished,
            open=commits.starts,
            steps=self._layouts.history.before(commits.at),
            snapshot=before.snapshot.at(commits.at),
            incomplete=frozenset(self.selection.incomplete),
            hidden=frozenset(self.decoder.rules.hidden),
        )
        self.sink.save(self.offsets)
        self._saved = time.monotonic()

    def _read(self, journal: Journal, guid: UUID, entry: QuarantineEntry | None) -> None:
        times = {sequence: _written(segment) for sequence, segment in journal.segments.items()}
        find_blob = partial(_find_blob, journal)
        has_place = self.sink.has_place
        for transaction in self._commits.read(journal, self.sink.sequences):
            if (first := self.offsets.snapshot.first) and first.has(transaction):
                continue
            is_due = has_place and time.monotonic() - self._saved > self.sink.save_every
            if is_due or (self._mirror and transaction.statements):  # a target may have to stop just ahead of DDL
                self.save()
            end = transaction.end
            source = Source(guid, transaction.number, end, times[end >> 32], find_blob, entry)
            source.has_rows = bool(transaction.rows)
            source.has_ddl = bool(transaction.statements)
            is_wanted = self._tables_of(transaction)
            try:
                changes = self._changes(source, transaction, journal, is_wanted)
            except UnexportableError as error:
                self._reject(f"transaction {transaction.number} ({source.describe(end)})", error)
                continue
            self.sink.begin(source)
            if transaction.statements:
                self._ddl(transaction, journal)
            self._transaction(source, transaction, changes, is_wanted)
        self.result.open = sorted(self._commits.starts)

    def _ddl(self, transaction: Transaction, journal: Journal) -> None:
        snapshot = self.offsets.snapshot

        def is_wanted(table: str) -> bool:
            return self.selection.names(table) and not snapshot.has(table, transaction)

        if self._mirror:
            self._mirror.alter(transaction, journal, snapshot)
        elif self._options.keys:
            warn_of_keys(self.decoder, transaction, is_wanted, self._warn)
        check_filters(self.decoder, transaction, is_wanted, copies=self._mirror is not None)

    def _tables_of(self, transaction: Transaction) -> Callable[[str], bool]:
        """What tells whether this transaction's changes to a table are exported."""
        snapshot = self.offsets.snapshot
        takes = self.selection.takes
        return (lambda table: not snapshot.has(table, transaction) and takes(table)) if snapshot.later else takes

    def _transaction(
        self,
        source: Source,
        transaction: Transaction,
        changes: Iterator[Row | Statement],
        is_wanted: Callable[[str], bool],
    ) -> None:
        sink = self.sink
        decode = self.decoder.within(transaction, self.offsets.snapshot.floors)
        ruled = self.decoder.rules.tables
        tags = self._tags
        with_ddl = self._options.with_ddl
        table = ""
        takes_table = False
        for item in changes:
            try:
                if not isinstance(item, Row):
                    if with_ddl:
                        sink.statement(item)
                    continue
                if item.table != table:
                    table = item.table
                    takes_table = is_wanted(table)
                if not takes_table or (tags and item.tag not in tags and table not in ruled):
                    continue
                change = decode(item)
                if change and (not tags or change.op in self._ops):
                    sink.row(change)
                    self.result.rows += 1
            except (UnexportableError, DecodeError) as error:
                what = f"the {op.KINDS[item.tag]} in {item.table}" if isinstance(item, Row) else "the statement"
                if self._mirror:
                    error.hint += f" {way_out(table)}"
                self._reject(f"{what} (transaction {transaction.number}, {source.describe(item.at)})", error)
        self.result.transactions += sink.commit()

    def _changes(
        self, source: Source, transaction: Transaction, journal: Journal, is_wanted: Callable[[str], bool]
    ) -> Iterator[Row | Statement]:
        if source.entry and not source.entry.whole:
            hint = "`fbreplay print` shows the part that the entry has."
            raise UnexportableError("a part of it was gone when it was put in quarantine", hint)
        if not transaction.whole:
            hint = "Give the earlier segments too."
            if self.sink.has_place:
                hint += " The saved position is past them, so start again with a new offsets file or an empty schema."
            raise UnexportableError("it began before the first segment", hint)
        try:
            undone = Undone(transaction, journal) if transaction.has_undo else None
        except RefusedError:
            problem = (
                "it undoes a savepoint that it never started, so fbreplay cannot tell which of its changes the primary "
                "kept"
            )
            raise UnexportableError(problem, "Compare its tables with the primary's.") from None
        changes = partial(_flatten, transaction, journal, undone)
        if netting := self._passing.plan(transaction, journal, changes):
            return netting.rewrite(changes())
        is_plain = not (transaction.has_undo or transaction.has_blobs or transaction.statements)
        if self._mirror and is_plain and transaction.rows >= MANY_ROWS:
            return self._mirror.all_but_bulks(transaction, journal, self.offsets.snapshot.floors, is_wanted)
        return changes()

    def _reject(self, what: str, error: InputError) -> None:
        problem = f"{what}: {error.message.rstrip('.')}."
        if self._options.on_error == "stop":
            raise InputError(
                f"Cannot export {problem}", f"{error.hint} To leave it out and continue, give --on-error warn."
            ) from None
        self.result.left_out += 1
        if self._options.on_error == "warn":
            self._warn(f"Left out {problem}")


def _flatten(transaction: Transaction, journal: Journal, undone: Undone | None) -> Iterator[Row | Statement]:
    return chain.from_iterable(changes_by_block(transaction, journal, undone))


def _find_blob(journal: Journal, change: Change, id: BlobId) -> Blob | None:
    return journal_blob(journal, change.blobs, id)


def _written(segment: Segment) -> int:
    """In milliseconds from 1970. The journal holds no times, and the file's is the nearest thing."""
    with suppress(OSError):
        return segment.path.stat().st_mtime_ns // 1_000_000
    return time.time_ns() // 1_000_000
