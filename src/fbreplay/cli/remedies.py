"""The options that `apply` and `quarantine retry` share."""

import re
from pathlib import Path
from typing import Annotated

from fbreplay.cli.common import option
from fbreplay.cli.help import Group
from fbreplay.errors import InputError

ReorderFk = Annotated[
    bool, option("--reorder-fk", group=Group.LOSSLESS, help="Delay each child row until its parent row is applied.")
]
FetchParents = Annotated[
    bool, option("--fetch-parents", group=Group.LOSSLESS, help="Copy missing parents from --primary.")
]
MatchAllColumns = Annotated[
    bool,
    option(
        "--match-all-columns",
        group=Group.LOSSLESS,
        help="If a row has no key, find it by the values of all its columns.",
    ),
]
RunSql = Annotated[
    Path | None,
    option("--run-sql", group=Group.LOSSLESS, metavar="FILE", help="Run this SQL file first. It never runs twice."),
]
SkipOp = Annotated[
    list[str] | None,
    option("--skip-op", group=Group.LOSSY, metavar="SEGMENT:OFFSET", help="Leave one operation out. Repeatable."),
]
ExcludeTable = Annotated[
    list[str] | None,
    option("--exclude-table", group=Group.LOSSY, metavar="NAME", help="Leave a table's changes out. Repeatable."),
]


def places(values: list[str] | None) -> list[tuple[int, int]]:
    found = pairs(values, r"([0-9]{1,19}):([0-9]{1,10})", "--skip-op", "SEGMENT:OFFSET, such as 106:130040")
    return [(int(segment), int(offset)) for segment, offset in found]


def pairs(values: list[str] | None, pattern: str, name: str, shape: str) -> list[tuple[str, str]]:
    found = []
    for value in values or ():
        match = re.fullmatch(pattern, value)
        if match is None:
            raise InputError(f"{name} cannot take {value}.", f"Write {shape}.")
        found.append((match[1], match[2]))
    return found
