"""The copies that make a run's own changes undoable, on their way to the commit.

A change is tied to the decision about it. So a change that is undone goes with its decision, and is never stored.
"""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields

from fbreplay.engine.catalog import Catalog
from fbreplay.journal.encoder import ReadBlob, as_transaction
from fbreplay.journal.operations import Row
from fbreplay.model.decisions import Decision
from fbreplay.planner.spill import Spill
from fbreplay.records.formats import Format
from fbreplay.state.kept_rows import KeptChange
from fbreplay.takeover.channel import NUMBER
from fbreplay.takeover.lookup import blob_hashes


@dataclass(frozen=True, slots=True)
class _RowDecision(Decision):
    """A decision by which fbreplay itself has changed rows."""

    tickets: tuple[int, ...] = ()
    """The numbers under which the keeper has those changes."""


def layout_digest(format: Format) -> str:
    """Equal for two formats that read an image alike, and into columns of the same names."""
    columns = sorted((field.id, field.name, field.shape, field.offset) for field in format.fields)
    return hashlib.sha256(ascii(columns).encode()).hexdigest()[:16]


class RowKeeper:
    """Holds the changes that one replica transaction has made by choice. They wait in a temporary file."""

    def __init__(self, catalog: Catalog, read_blob: ReadBlob) -> None:
        self._catalog = catalog
        self._read_blob = read_blob
        self._tickets = itertools.count()
        self.clear()

    def clear(self) -> None:
        self._changes: Spill[int, KeptChange] = Spill(1_000)
        self._former_rows: Spill[int, Row] = Spill(1)

    def tie(self, decision: Decision, former: Row | None, written: Row | None) -> Decision:
        """The decision, now also standing for this change. `former` is the replica's row, as an insert with blobs."""
        row = former or written
        table = row and self._catalog.table(row.table)
        assert table
        format = written and table.format_of(written.new)
        hashes = blob_hashes(written, format, written.new, self._read_blob) if written and format else {}
        ticket = next(self._tickets)
        self._changes[ticket] = KeptChange(
            table=table.name,
            layout=layout_digest(table.formats[0]),
            has_former=former is not None,
            written=written.new.hex() if written else None,
            blob_hashes={str(id): digest for id, digest in hashes.items()},
        )
        if former:
            self._former_rows[ticket] = former
        members = {member.name: getattr(decision, member.name) for member in fields(Decision)}
        return _RowDecision(**members, tickets=(*_tickets([decision]), ticket))

    def changes(self, decisions: Iterable[Decision]) -> list[KeptChange]:
        """Those that these decisions stand for, in the order in which they were made."""
        return list(filter(None, map(self._changes.get, _tickets(decisions))))

    def former_rows(self, decisions: Iterable[Decision]) -> Iterator[bytes]:
        """The rows that those changes replaced or deleted, as the blocks of a transaction."""
        rows = filter(None, map(self._former_rows.get, _tickets(decisions)))
        return as_transaction(NUMBER, rows, self._read_blob)


def _tickets(decisions: Iterable[Decision]) -> list[int]:
    return sorted(ticket for each in decisions if isinstance(each, _RowDecision) for ticket in each.tickets)
