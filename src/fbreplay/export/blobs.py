"""A row's blobs, read from the segments a part at a time."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass

from fbreplay.export.options import UnexportableError
from fbreplay.journal.operations import BlobPart, Row, pieces
from fbreplay.journal.reader import Journal
from fbreplay.records.formats import Field
from fbreplay.records.values import BlobId


@dataclass(frozen=True, slots=True)
class Blob:
    """The content of one blob, which stays in the journal until it is read."""

    journal: Journal
    parts: list[BlobPart]

    @property
    def size(self) -> int:
        """In the journal, where each piece has two bytes more."""
        return sum(part.size for part in self.parts)

    def chunks(self) -> Iterator[bytes]:
        for part in self.parts:
            yield b"".join([piece for _, piece in pieces(self.journal.blob(part))])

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


def find_blob(journal: Journal, row: Row, id: BlobId) -> Blob | None:
    """The primary sends nothing for the id 0:0, which reads as an empty blob."""
    parts = [part for part in row.blobs if (part.high, part.low) == id]
    return Blob(journal, parts) if parts or id == (0, 0) else None


def need_blob(journal: Journal, row: Row, id: BlobId, field: Field, limit: int) -> Blob:
    """`limit` is in MiB."""
    blob = find_blob(journal, row, id)
    if blob is None:
        raise UnexportableError(f"the journal lacks the blob in {field.name}", "Take that row from the primary.")
    if blob.size > limit << 20 and sum(map(len, blob.chunks())) > limit << 20:
        problem = f"the blob in {field.name} is over the limit of {limit} MiB"
        raise UnexportableError(
            problem,
            f"Give --max-blob {(blob.size >> 20) + 1}, if the program that reads the export accepts blobs of that "
            "size.",
        )
    return blob
