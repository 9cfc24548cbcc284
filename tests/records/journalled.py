"""The primary's archived rows, read as fbreplay reads them."""

from collections.abc import Iterator
from contextlib import contextmanager

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.engine.login import Login
from fbreplay.journal.operations import Operation, Row
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import Segment
from lab.sql import PASSWORD


@contextmanager
def catalog_of(lab, **options) -> Iterator[Catalog]:
    with Database(Login(database=lab.primary_dsn, password=PASSWORD)) as database:
        yield Catalog(database, **options)


def new_operations(lab) -> list[Operation]:
    with Journal(map(Segment.read, lab.cut())) as journal:
        return [found for block in journal.blocks() for found in journal.operations(block)]


def new_rows(lab) -> list[Row]:
    return [found for found in new_operations(lab) if isinstance(found, Row)]


def decoded(catalog: Catalog, table: str, image: bytes) -> dict:
    return catalog.table(table).format_of(image).decode(image)
