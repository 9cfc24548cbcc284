"""Where the commands that decode rows get their formats."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fbreplay.cli.common import Where
from fbreplay.errors import InputError

if TYPE_CHECKING:
    from fbreplay.engine.catalog import Catalog
    from fbreplay.records.tables import Schema


def codec_named(name: str | None) -> str:
    from fbreplay.records.charsets import CHARSETS, NONE

    codecs = {charset.name: charset.codec for number, charset in CHARSETS.items() if charset.codec and number != NONE}
    wanted = (name or "UTF8").upper().replace("UTF-8", "UTF8")
    if wanted == "NONE":
        wanted = "UTF8"
    if wanted not in codecs:
        raise InputError(f"There is no character set {name}.", f"Choose from {', '.join(sorted(codecs))}.")
    return codecs[wanted]


@contextmanager
def open_catalog(where: Where, none_codec: str = "utf-8") -> Iterator["Catalog"]:
    from fbreplay.engine.catalog import Catalog
    from fbreplay.engine.connection import open_to_read

    login = where.replica().login
    if login is None:
        raise InputError("Rows cannot be decoded without the tables' formats.", "Give -d DSN, or --formats FILE.")
    with open_to_read(login) as database:
        yield Catalog(database, none_codec)


@contextmanager
def open_schema(where: Where, formats: Path | None, none_codec: str) -> Iterator["Schema"]:
    if formats:
        from fbreplay.state.formats_file import load_formats

        yield load_formats(formats, none_codec)
    else:
        with open_catalog(where, none_codec) as catalog:
            yield catalog
