"""One export: segments to transactions, transactions to the writer, and the position to the offsets file."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from fbreplay.errors import FbreplayError, InputError, RefusedError
from fbreplay.export.commits import Commits
from fbreplay.export.feed import Feed
from fbreplay.export.offsets import Offsets
from fbreplay.export.options import ExportResult, UnexportableError, Warn
from fbreplay.export.passing import Passing
from fbreplay.export.writer import Origin, Writer
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Change, Row
from fbreplay.journal.position import offset_of, position, segment_of
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import HEADER, Segment
from fbreplay.planner.transactions import Transaction, Undone, changes_by_block
from fbreplay.records.formats import DecodeError
from fbreplay.records.tables import spellings

_SAVE_EVERY = 1.0


class Exporter:
    """Reads segments or quarantine entries, and gives their committed changes to a writer."""

    def __init__(self, writer: Writer, offsets: Offsets, warn: Warn) -> None:
        self._writer = writer
        self._output = writer.output
        self._offsets = offsets
        self._warn = warn
        options = self._options = writer.options
        self._layouts = writer.layouts
        self._commits = Commits(options.transactions, offsets.at, offsets.open)
        self._passing = Passing(self._layouts, options, warn)
        self._tables = spellings(options.tables)
        self._excluded = spellings(options.exclude_tables)
        self._tags = {tag for tag, kind in op.KINDS.items() if kind in options.operations}
        self._segments: dict[int, Segment] = {}
        self._saved = time.monotonic()
        self.result = ExportResult()

    def entry(self, origin: Origin) -> None:
        self._commits = Commits(self._options.transactions)
        self._read(origin)

    def segments(self, feed: Feed) -> None:
        if self._offsets.guid:
            feed.guid = self._offsets.guid
            feed.wanted = segment_of(self._commits.oldest)
            feed.dispensable = feed.wanted if self._offsets.finished and not self._offsets.open else None
        for batch in feed.batches():
            known = (*self._segments.values(), *batch)
            oldest = self._commits.oldest
            self._segments = {item.sequence: item for item in known if position(item.sequence, item.length) > oldest}
            if not self._offsets.guid:
                self._commits.at = position(batch[0].sequence, HEADER.size)
                self._offsets = replace(self._offsets, guid=batch[0].guid)
            with Journal(self._segments.values()) as journal:
                self._layouts.history.scan(journal, self._commits.oldest)
                self._layouts.forget()  # formats from before the scan could lack its DDL
                self._read(Origin(journal, batch[0].guid))
            self._commits.at = max(self._commits.at, position(batch[-1].sequence, batch[-1].length))
            self._layouts.forget()
            self._checkpoint()

    def finish(self) -> None:
        self._writer.settle()
        self._output.write(self._writer.ending(failed=False))
        self._output.mark()
        self.save()

    def fail(self, error: BaseException) -> None:
        """A signal can fall between a transaction and its position, so only an error of ours saves the position."""
        if isinstance(error, OSError):
            return
        (self._output.abandon if isinstance(error, FbreplayError) else self._output.discard)()
        with suppress(OSError, FbreplayError):
            if isinstance(error, FbreplayError) and not self._output.torn:
                self._checkpoint()
        with suppress(OSError):
            self._output.write(self._writer.ending(failed=True))
            self._output.flush()

    def _checkpoint(self) -> None:
        self._writer.settle()
        self._output.mark()
        self.save()

    def save(self) -> None:
        """The output first: the other way round, a kill would lose changes."""
        path = self._options.offsets
        commits = self._commits
        before = self._offsets
        if path is None:
            self._output.flush()
            return
        self._output.secure()
        segment = self._segments.get(segment_of(commits.at))
        self._offsets = replace(
            before,
            at=commits.at,
            finished=offset_of(commits.at) == segment.length if segment else before.finished,
            open=commits.starts,
            steps=self._layouts.history.before(commits.at),
            output=before.output and (before.output[0], self._output.size),
        )
        self._offsets.save(path)
        self._saved = time.monotonic()

    def _read(self, origin: Origin) -> None:
        for transaction in self._commits.read(origin.journal, self._writer.sequences):
            if self._options.offsets and time.monotonic() - self._saved > _SAVE_EVERY:
                self._checkpoint()
            try:
                self._transaction(origin, transaction)
            except UnexportableError as error:
                self._reject(f"transaction {transaction.number} ({origin.describe(transaction.end)})", error)
            self._output.mark()
        self.result.open = sorted(self._commits.starts)

    def _transaction(self, origin: Origin, transaction: Transaction) -> None:
        writer = self._writer
        tables = self._tables
        excluded = self._excluded
        tags = self._tags
        changes = self._changes(origin, transaction)
        with_ddl = self._options.with_ddl
        writer.begin(origin, transaction)
        for change in changes:
            try:
                if not isinstance(change, Row):
                    if with_ddl:
                        writer.statement(change)
                elif (
                    (not tables or change.table in tables)
                    and (not tags or change.tag in tags)
                    and change.table not in excluded
                ):
                    writer.row(change)
                    self.result.rows += 1
            except (UnexportableError, DecodeError) as error:
                what = f"the {op.KINDS[change.tag]} in {change.table}" if isinstance(change, Row) else "the statement"
                self._reject(f"{what} (transaction {transaction.number}, {origin.describe(change.at)})", error)
        self.result.transactions += writer.commit()

    def _changes(self, origin: Origin, transaction: Transaction) -> Iterator[Change]:
        journal = origin.journal
        if origin.entry and not origin.entry.whole:
            hint = "`fbreplay print` shows the part that the entry has."
            raise UnexportableError("a part of it was gone when it was put in quarantine", hint)
        if not transaction.whole:
            raise UnexportableError("it began before the first segment", "Give the earlier segments too.")
        try:
            undone = Undone(transaction, journal) if transaction.has_undo else None
        except RefusedError:
            problem = (
                "it undoes a savepoint that it never started, so fbreplay cannot tell which of its changes the primary "
                "kept"
            )
            raise UnexportableError(problem, "Compare its tables with the primary's.") from None
        return self._passing.rewrite(transaction, partial(_flatten, transaction, journal, undone))

    def _reject(self, what: str, error: InputError) -> None:
        problem = f"{what}: {error.message.rstrip('.')}."
        if self._options.on_error == "stop":
            raise InputError(
                f"Cannot export {problem}", f"{error.hint} To leave it out and continue, give --on-error warn."
            ) from None
        self.result.left_out += 1
        if self._options.on_error == "warn":
            self._warn(f"Left out {problem}")


def _flatten(transaction: Transaction, journal: Journal, undone: Undone | None) -> Iterator[Change]:
    return chain.from_iterable(changes_by_block(transaction, journal, undone))
