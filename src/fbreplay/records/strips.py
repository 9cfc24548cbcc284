"""Many record images at equal distances in one buffer. A field can be read from all of them with no loop in Python."""

import struct
from functools import cache, lru_cache
from typing import Any, NamedTuple


class Strip(NamedTuple):
    """Images of one length, of which one begins at each of `starts` in `data`. There is at least one."""

    data: bytes
    starts: range
    length: int

    @classmethod
    def of(cls, images: list[bytes]) -> "Strip":
        length = len(images[0])
        return cls(b"".join(images), range(0, length * len(images), length), length)

    def images(self) -> list[bytes]:
        return [image for (image,) in self.items(0, f"{self.length}s")]

    def items(self, offset: int, code: str) -> list[tuple[Any, ...]]:
        """From each image, the one item that this code of `struct` reads at the offset."""
        data, starts, _ = self
        one, with_the_gap = _readers(offset, code, starts.step)
        last = starts[-1]
        return [*with_the_gap.iter_unpack(memoryview(data)[starts.start : last]), one.unpack_from(data, last)]

    def null_flags(self, id: int) -> bytes:
        """A byte for each image, which is 1 where this field is NULL."""
        data, starts, _ = self
        byte = id >> 3
        return data[starts.start + byte : starts[-1] + byte + 1 : starts.step].translate(_bit_table(id & 7))


@lru_cache(maxsize=4_096)
def _readers(offset: int, code: str, step: int) -> tuple[struct.Struct, struct.Struct]:
    one = struct.Struct(f"<{offset}x{code}")
    return one, struct.Struct(f"{one.format}{step - one.size}x")


@cache
def _bit_table(bit: int) -> bytes:
    return bytes(byte >> bit & 1 for byte in range(256))
