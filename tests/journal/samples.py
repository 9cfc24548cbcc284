"""Well-formed files for the parser tests and for scripts/fuzz to damage.

Payloads are spelled out with `struct`, not with the encoder, so that the parser and the encoder check each other.
"""

import struct
import uuid
from pathlib import Path

from fbreplay.journal.operations import Operation
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import Segment

LOGS = Path(__file__).with_name("logs")
GUID = uuid.UUID("0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9")

CONFIG = """\
# Defaults
database
{
\tverbose_logging = true
}

database = /srv/db/hr.fdb
{
\tjournal_directory = /srv/journal
\tsync_replica = db3:/srv/db/hr.fdb
\t{
\t\tusername = sysdba
\t\tpassword = "s3cret#{"
\t}
}

database = /srv/db/shop.fdb
{
\tjournal_source_directory = /srv/incoming/shop
\tsource_guid = "{0A1B2C3D-4E5F-6071-8293-A4B5C6D7E8F9}"
}
"""


def atom(name: str) -> bytes:
    return bytes([16, len(name.encode())]) + name.encode()


def sized(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data


def tagged(tag: int, *numbers: int) -> bytes:
    return struct.pack(f"<B{len(numbers)}I", tag, *numbers)


def piece(data: bytes) -> bytes:
    return struct.pack("<H", len(data)) + data


def block(transaction: int, flags: int, *payload: bytes, protocol: int = 1) -> bytes:
    return struct.pack("<QHH", transaction, protocol, flags) + sized(b"".join(payload))


def segment(*blocks: bytes, sequence: int = 7) -> bytes:
    body = b"".join(blocks)
    return b"FBCHANGELOG\0" + struct.pack("<HH16sQQ", 1, 3, GUID.bytes_le, sequence, 48 + len(body)) + body


def control(sequence: int, offset: int, *pairs: tuple[int, int], count: int | None = None) -> bytes:
    head = struct.pack("<HIQI4xQ", 1, len(pairs) if count is None else count, sequence, offset, 5)
    return b"FBREPLCTL\0" + head + b"".join(struct.pack("<QQ", *pair) for pair in pairs)


BLOCKS = (
    block(20, 1, tagged(1), tagged(6), tagged(12, 128, 1), piece(b"first half, ")),
    block(21, 1, tagged(1), atom("SYSDBA"), tagged(15, 0), b"\x34", sized(b"drop table old"), tagged(2)),
    block(
        20,
        0,
        tagged(12, 128, 1) + piece(b"second half") + piece(b""),
        atom("ЗАКАЗ") + tagged(9, 0) + sized(b"row one"),
        tagged(10, 0) + sized(b"row one") + sized(b"row two"),
        atom("ITEM") + tagged(11, 1) + sized(b"gone"),
        tagged(8),
    ),
    block(21, 2, tagged(4)),
    block(20, 2, tagged(7), atom("NEXT_ID"), tagged(14, 0), struct.pack("<q", -3), tagged(3)),
)
SEGMENT = segment(*BLOCKS)
CONTROL = control(7, 130, (20, 6), (21, 7))


def read_operations(path: Path) -> list[Operation]:
    with Journal([Segment.read(path)]) as journal:
        return [found for frame in journal.blocks() for found in journal.operations(frame, savepoints=True)]
