"""Operations back into blocks: the mirror of `operations.parse`."""

import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from fbreplay.journal import operations as op
from fbreplay.journal.operations import BlobPart, Change, Operation, Row, SequenceValue, Statement
from fbreplay.journal.segment import BEGINS, BLOCK_HEADER, ENDS

BLOCK_SIZE = 1 << 20

_ROW = struct.Struct("<BII").pack
_U32 = struct.Struct("<I").pack

ReadBlob = Callable[[BlobPart], bytes]


def frame(transaction: int, payload: bytes | bytearray, flags: int = 0) -> bytes:
    return BLOCK_HEADER.pack(transaction, 1, flags, len(payload)) + payload


def encode(
    transaction: int, operations: Iterable[Operation], read_blob: ReadBlob, *, isolate: bool = False
) -> Iterator[bytes]:
    """Yield blocks that hold these operations, each row with its blobs just ahead of it.

    With `isolate`, each operation gets a savepoint of its own: to the engine, a row written in the current
    savepoint does not exist yet.
    """
    out = bytearray()
    atoms = dict[str, int]()

    def atom(name: str) -> int:
        if name not in atoms:
            raw = name.encode()
            out.extend(bytes((op.ATOM, len(raw))) + raw)
            atoms[name] = len(atoms)
        return atoms[name]

    def flush() -> bytes:
        block = frame(transaction, out)
        out.clear()
        atoms.clear()
        return block

    def blobs(parts: Iterable[BlobPart]) -> Iterator[bytes]:
        for part in parts:
            out.extend(_ROW(op.BLOB, part.high, part.low))
            out.extend(read_blob(part))
            if not part.closed or len(out) > BLOCK_SIZE:  # an unclosed blob takes the rest of its block
                yield flush()

    for operation in operations:
        if isolate:
            out.append(op.SAVE)
        if isinstance(operation, Row):
            if operation.blobs:
                yield from blobs(operation.blobs)
            table = atoms.get(operation.table)
            image = operation.old or operation.new
            head = _ROW(operation.tag, atom(operation.table) if table is None else table, len(image))
            out += head
            out += image
            if operation.tag == op.UPDATE:
                out += _U32(len(operation.new))
                out += operation.new
        elif isinstance(operation, BlobPart):
            yield from blobs([operation])
        elif isinstance(operation, Statement):
            user = atom(operation.user)
            out += struct.pack("<BIBI", op.SQL_WITH_CHARSET, user, operation.charset, len(operation.text))
            out += operation.text
        elif isinstance(operation, SequenceValue):
            name = atom(operation.name)
            out += struct.pack("<BIq", op.SEQUENCE, name, operation.value)
        else:
            out.append(operation.tag)
        if isolate:
            out.append(op.RELEASE)
        if len(out) > BLOCK_SIZE:
            yield flush()
    if out:
        yield flush()


def as_transaction(number: int, changes: Iterable[Change], read_blob: ReadBlob) -> Iterator[bytes]:
    """Blocks of a committed transaction with just these changes."""
    start = frame(number, bytes([op.START]), BEGINS)
    commit = frame(number, bytes([op.COMMIT]), ENDS)
    return chain([start], encode(number, changes, read_blob, isolate=True), [commit])
