"""Where the commands that decode rows get their formats."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fbreplay.cli.common import Where
from fbreplay.cli.terminal import safe
from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.state.formats_file import load_formats

if TYPE_CHECKING:
    from fbreplay.engine.catalog import Catalog
    from fbreplay.records.tables import Schema


def warn(text: str) -> None:
    sys.stdout.flush()
    print(f"Warning: {safe(text)}", file=sys.stderr)


def need_login(where: Where) -> Login:
    login = where.replica().login
    if login is None:
        raise InputError("Rows cannot be decoded without the tables' formats.", "Give -d DSN, or --formats FILE.")
    return login


@contextmanager
def open_catalog(where: Where, none_codec: str = "utf-8") -> Iterator["Catalog"]:
    # Importing the driver takes as long as printing a segment, and a formats file does without it.
    from fbreplay.engine.catalog import Catalog
    from fbreplay.engine.connection import open_to_read

    with open_to_read(need_login(where)) as database:
        yield Catalog(database, none_codec)


@contextmanager
def open_schema(where: Where, formats: Path | None, none_codec: str) -> Iterator["Schema"]:
    if formats:
        yield load_formats(formats, none_codec)
    else:
        with open_catalog(where, none_codec) as catalog:
            yield catalog
