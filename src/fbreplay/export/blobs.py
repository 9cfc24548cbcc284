"""A row's blobs, read a part at a time."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from fbreplay.journal.operations import BlobPart, pieces
from fbreplay.journal.reader import Journal
from fbreplay.records.values import BlobId


@dataclass(frozen=True, slots=True)
class Blob:
    """The content of one blob, which stays in the journal or the database until it is read."""

    size: int
    """At most. In the journal, each piece has two bytes more."""
    chunks: Callable[[], Iterator[bytes]]

    def whole(self) -> bytes:
        return b"".join(self.chunks())

    def runs(self, size: int, codec: str | None = None) -> Iterator[bytes]:
        """In runs of `size` bytes and a rest. With a codec, one is a little shorter rather than split a character."""
        held = bytearray()
        for chunk in self.chunks():
            held += chunk
            while len(held) > size:
                run = bytes(held[:size])
                if codec:
                    decoder = codecs.getincrementaldecoder(codec)("replace")
                    decoder.decode(run)
                    run = run[: size - len(decoder.getstate()[0])]
                del held[: len(run)]
                yield run
        yield bytes(held)


def journal_blob(journal: Journal, parts: Iterable[BlobPart], id: BlobId) -> Blob | None:
    """The primary sends nothing for the id 0:0, which reads as an empty blob."""
    own = [part for part in parts if (part.high, part.low) == id]
    return Blob(sum(part.size for part in own), partial(_chunks, journal, own)) if own or id == (0, 0) else None


def _chunks(journal: Journal, parts: list[BlobPart]) -> Iterator[bytes]:
    for part in parts:
        yield b"".join([piece for _, piece in pieces(journal.blob(part))])
