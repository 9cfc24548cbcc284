"""Random journals of interleaved transactions, each with a plain record of what it holds."""

from dataclasses import dataclass, field

from hypothesis import strategies as st
from journal.samples import atom, block, sized, tagged

from fbreplay.journal import operations as op
from fbreplay.journal.position import END, position
from fbreplay.journal.segment import BEGINS, BLOCK_HEADER, ENDS, HEADER, Block

START = position(1, HEADER.size)


@dataclass
class Written:
    """What the primary did in one transaction."""

    number: int
    start: int
    end: int = END
    committed: bool = False
    changes: list = field(default_factory=list)
    """The new image of each row, or the text of each statement, that no savepoint has undone."""
    savepoints: list = field(default_factory=list)
    has_ddl: bool = False


class Journal:
    """Writes blocks as a primary does, and reads them back for the planner. They stay in memory."""

    def __init__(self):
        self.transactions = {}
        self.sequence_values = []
        """The position of the block of each, and the value."""
        self.end = START
        self._payloads = {}
        self._blocks = []

    def __repr__(self):
        return "\n".join(f"{frame}: {self._payloads[frame.at]}" for frame in self._blocks)

    def blocks(self, start=0, stop=END):
        return (frame for frame in self._blocks if start <= frame.at < stop)

    def operations(self, frame, *, savepoints=False, outline=False):
        return op.parse(frame, self._payloads[frame.at], "journal", savepoints=savepoints, outline=outline)

    def open_at(self, at):
        return [written for written in self.transactions.values() if written.start < at <= written.end]

    def row(self, number, table, old, new):
        tag = op.UPDATE
        if not old:
            tag = op.INSERT
        elif not new:
            tag = op.DELETE
        images = [sized(image) for image in (old, new) if image]
        self._write(number, atom(table), tagged(tag, 0), *images).changes.append(new)

    def ddl(self, number, text):
        written = self._write(number, atom("SYSDBA"), tagged(op.SQL, 0), sized(text))
        written.changes.append(text)
        written.has_ddl = True

    def ddl_in_one_block(self, number, text):
        at = self.end
        written = self._write(number, atom("SYSDBA"), tagged(op.SQL, 0), sized(text), tagged(op.COMMIT), flags=ENDS)
        written.changes.append(text)
        written.has_ddl = written.committed = True
        written.end = at

    def save(self, number):
        written = self._write(number, tagged(op.SAVE))
        written.savepoints.append(len(written.changes))

    def end_savepoint(self, number, *, undo):
        written = self._write(number, tagged(op.UNDO if undo else op.RELEASE))
        length = written.savepoints.pop()
        if undo:
            del written.changes[length:]

    def finish(self, number, *, commit, sequence_value=None):
        at = self.end
        payload = [tagged(op.COMMIT if commit else op.ROLLBACK)]
        if sequence_value is not None:
            payload.insert(0, atom("NEXT_ID") + tagged(op.SEQUENCE, 0) + sequence_value.to_bytes(8, "little"))
            self.sequence_values.append((at, sequence_value))
        written = self._write(number, *payload, flags=ENDS)
        written.end = at
        written.committed = commit

    def crash(self):
        for written in self.open_at(self.end):
            written.end = self.end
        self._append(0, ENDS, tagged(op.CLEANUP))

    def next_segment(self):
        self.end = position((self.end >> 32) + 1, HEADER.size)

    def _write(self, number, *payload, flags=0):
        if number not in self.transactions:
            self.transactions[number] = Written(number, self.end)
            payload = (tagged(op.START), *payload)
            flags |= BEGINS
        self._append(number, flags, *payload)
        return self.transactions[number]

    def _append(self, number, flags, *payload):
        data = block(number, flags, *payload)
        self._blocks.append(Block(number, 1, flags, self.end, self.end + len(data)))
        self._payloads[self.end] = data[BLOCK_HEADER.size :]
        self.end += len(data)


_ACTIONS = [*["row"] * 5, *["commit"] * 4, "rollback", "save", "save", "undo", "release", "ddl", "segment", "crash"]


def _write_journal(actions):
    journal = Journal()
    numbers = {}
    for serial, (writer, action) in enumerate(actions, 1):
        number = numbers.setdefault(writer, serial)
        written = journal.transactions.get(number)
        if action == "row":
            journal.row(number, "LOG", b"", b"row %d" % serial)
        elif action == "ddl" and written is None and serial % 2:
            journal.ddl_in_one_block(numbers.pop(writer), b"create sequence s%d" % serial)
        elif action == "ddl":
            journal.ddl(number, b"create table t%d (n int)" % serial)
        elif action == "save":
            journal.save(number)
        elif action in ("undo", "release") and written and written.savepoints:
            journal.end_savepoint(number, undo=action == "undo")
        elif action in ("commit", "rollback"):
            journal.finish(number, commit=action == "commit", sequence_value=serial if serial % 2 else None)
            del numbers[writer]
        elif action == "segment":
            journal.next_segment()
        elif action == "crash":
            journal.crash()
            numbers.clear()
    return journal


@st.composite
def journals(draw):
    """Three writers take turns at random."""
    count = draw(st.integers(1, 50))
    action = st.tuples(st.integers(1, 3), st.sampled_from(_ACTIONS))
    return _write_journal(draw(st.lists(action, min_size=count, max_size=count)))
