"""What the property tests and scripts/fuzz share: the parsers, their seeds, the mutations and the rule."""

import random
from collections.abc import Callable
from pathlib import Path

from journal import samples

from fbreplay.errors import FormatError
from fbreplay.journal.config import read_config
from fbreplay.journal.control import read_control
from fbreplay.journal.log import read_log

PARSERS: dict[str, Callable[[Path], object]] = {
    "segment": samples.read_operations,
    "control": read_control,
    "log": lambda path: (read_log(path), read_log(path, "/srv/db/shop.fdb")),
    "config": read_config,
}
_WITH_SCHEMA = samples.block(
    5, 0, samples.atom("S"), samples.atom("T"), samples.tagged(9, 0, 1), samples.sized(b"row"), protocol=2
)
SEEDS = {
    "segment": [samples.SEGMENT, samples.segment(_WITH_SCHEMA), *map(samples.segment, samples.BLOCKS)],
    "control": [samples.CONTROL, samples.control(7, 0)],
    "log": [path.read_bytes() for path in sorted(samples.LOGS.glob("*.log"))],
    "config": [samples.CONFIG.encode(), samples.CONFIG.encode("utf-16"), b"include *.none\n" + samples.CONFIG.encode()],
}
_TOKENS = [
    *(b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\xff\xfe", b"\xfe\xff", b"\0\xd8", b"\0\xdc"),
    *(b"\n", b"\r", b"{", b"}", b'"', b"#", b"=", b"$(", b"9" * 30, "٣".encode(), b"\ninclude x", b"ERROR:"),
    *(bytes([tag]) for tag in range(18)),
]


def mutate(parser: str, rng: random.Random) -> bytes:
    """A seed with a few bytes flipped, overwritten, inserted, cut out, zeroed, or spliced in from another."""
    data = bytearray(rng.choice(SEEDS[parser]))
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        at, size, token = rng.randint(0, len(data)), rng.choice([1, 2, 4, 16, 200]), rng.choice(_TOKENS)
        match rng.randrange(7):
            case 0:
                data[at : at + 1] = bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])
            case 1:
                data[at : at + len(token)] = token
            case 2:
                data[at:at] = token
            case 3:
                del data[at : at + size]
            case 4:
                data[at : at + size] = bytes(size)
            case 5:
                data[at : at + size] = rng.randbytes(size)
            case _:
                other = rng.choice(SEEDS[parser])
                data[at:at] = other[rng.randrange(len(other)) :][:size]
    if parser == "segment" and len(data) > 48 and rng.random() < 0.7:  # get past the header's own checks
        data[40:48] = len(data).to_bytes(8, "little")
    return bytes(data)


def refusal(parser: str, data: bytes, path: Path) -> FormatError | None:
    """Parse `data` as the file `path`. Any error but a FormatError goes up."""
    path.write_bytes(data)
    try:
        PARSERS[parser](path)
    except FormatError as error:
        return error
    return None


def is_located(error: FormatError, data: bytes, path: Path) -> bool:
    return error.path == str(path) and 0 <= error.offset <= len(data) and bool(error.problem and error.hint)
