"""The `fbreplay formats` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fbreplay.cli.common import Json, Where, command, option
from fbreplay.cli.schema import open_catalog
from fbreplay.cli.screen import Screen
from fbreplay.cli.terminal import print_json
from fbreplay.errors import FbreplayError, InputError
from fbreplay.records.saved import to_document
from fbreplay.state import files
from fbreplay.state.formats_file import load_formats


@command
def formats(
    where: Where,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Where to save them [standard output].")] = None,
    output: Annotated[Path | None, option("--output", "-o", metavar="FILE", help="The same as FILE.")] = None,
    as_json: Json = False,
) -> None:
    """Save a database's record formats, so that `print` and `export` need no connection. They hold no rows."""

    target = output or file
    if target and target.exists() and (target.is_dir() or target.stat().st_size):
        try:
            load_formats(target, "utf-8")
        except FbreplayError:
            raise InputError(f"{target} exists, and is not a formats file.", "Choose another name.") from None
    with open_catalog(where) as catalog:
        document = to_document(catalog.tables(), catalog.regions, catalog.dialect)
    if target is None:
        print(json.dumps(document))
        return
    files.replace(target.absolute(), json.dumps(document).encode() + b"\n")
    if as_json:
        print_json({"file": str(target), "tables": len(document["tables"])})
    else:
        Screen().line(f"Saved the formats of {len(document['tables'])} tables, system tables included, to {target}.")
