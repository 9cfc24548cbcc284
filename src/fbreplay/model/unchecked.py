"""The sentences in which a green verdict names what it leaves out."""

from collections.abc import Iterator, Sequence

from fbreplay.model.words import count, first_few

_MOST_TABLES = 8


def unpublished(tables: Sequence[str]) -> Iterator[str]:
    if tables:
        yield f"{count(len(tables), 'unpublished table')}, whose rows never arrive: {first_few(tables, _MOST_TABLES)}."


def held(entries: int | None) -> Iterator[str]:
    """`entries` is None if the quarantine could not be read."""
    if entries is None:
        yield "Held quarantine entries: the state directory is not known, or this account cannot read it."
    elif entries:
        noun = "entry" if entries == 1 else "entries"
        yield f"{entries:,} held quarantine {noun}, with rows that the replica lacks; see `fbreplay quarantine list`."
