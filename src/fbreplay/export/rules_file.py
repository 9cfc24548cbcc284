"""Reads the file of --rules."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from pathlib import Path
from typing import Any

from fbreplay.errors import InputError
from fbreplay.settings import load_toml
from fbreplay.settings.tables import check_keys, text_of, texts_of

VERSION = 1
_MASK = "***"
_LONGEST_MASK = 255
Kept = bool | int | Decimal | str | dt.date | dt.time


@dataclass(frozen=True, slots=True)
class TableRules:
    """One `[table.NAME]` of the file. The columns have the names that the user typed."""

    rename: str | None = None
    rename_columns: Mapping[str, str] = field(default_factory=dict)
    drop: tuple[str, ...] = ()
    mask: Mapping[str, str] = field(default_factory=dict)
    keep: Mapping[str, tuple[Kept, ...]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [*self.rename_columns, *self.drop, *self.mask, *self.keep]


def read_rules(path: Path) -> dict[str, TableRules]:
    document = load_toml(path, "--rules", "a file of rules", Decimal)
    check_keys(path, "the top of the file", document, ["version", "table"])
    if document.get("version", VERSION) != VERSION:
        raise InputError(f"{path} is not in format version {VERSION}.", "Correct `version`, or upgrade fbreplay.")
    tables = document.get("table", {})
    if not (isinstance(tables, dict) and all(isinstance(each, dict) for each in tables.values())):
        hint = "Begin the rules for each table with a line such as [table.CUSTOMER]."
        raise InputError(f"{path} has `table` in the wrong form.", hint)
    if not any(tables.values()):
        raise InputError(f"{path} has no rules.", "Write the rules into it, or leave --rules out.")
    return {name: _table_rules(path, f"[table.{name}]", items) for name, items in tables.items()}


def _table_rules(path: Path, where: str, items: dict[str, Any]) -> TableRules:
    check_keys(path, where, items, [each.name for each in fields(TableRules)])
    values: dict[str, Any] = {}
    for key, value in items.items():
        name = f"{path}: `{key}` in {where}"
        if key == "rename":
            values[key] = text_of(name, value)
        elif key == "rename_columns":
            pairs = _pairs(name, value, 'CUST_NO = "id"')
            values[key] = {column: text_of(f"{name} has a name that", new) for column, new in pairs.items()}
        elif key == "drop":
            values[key] = tuple(texts_of(name, value))
        elif key == "mask":
            values[key] = _masks(name, value)
        else:
            pairs = _pairs(name, value, 'REGION = ["EU", "US"]')
            values[key] = {column: _kept(name, column, kept) for column, kept in pairs.items()}
    return TableRules(**values)


def _pairs(name: str, value: Any, example: str) -> dict[str, Any]:
    if not (isinstance(value, dict) and value):
        raise InputError(f"{name} is not a table of columns, or is empty.", f"Write it as {{ {example} }}.")
    return value


def _masks(name: str, value: Any) -> dict[str, str]:
    if isinstance(value, list):
        return dict.fromkeys(texts_of(name, value), _MASK)
    masks = _pairs(name, value, 'EMAIL = "hidden"')
    for column, text in masks.items():
        if not (isinstance(text, str) and len(text) <= _LONGEST_MASK):
            message = f"{name}: the mask of {column} is not text of at most {_LONGEST_MASK} characters."
            raise InputError(message, "Write it in quotes.")
    return masks


def _kept(name: str, column: str, value: Any) -> tuple[Kept, ...]:
    values = value if isinstance(value, list) else [value]
    if not values or any(isinstance(each, list | dict) for each in values):
        message = f"{name}: {column} has no values, or has something else in their place."
        raise InputError(message, 'Write one value, or a list such as ["EU", "US"].')
    return tuple(values)
