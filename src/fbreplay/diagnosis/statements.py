"""The backlog's DDL, which cannot be tried: what its text and the replica's catalog tell of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from fbreplay.engine import objects
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import Checkpoint
from fbreplay.journal.reader import Journal
from fbreplay.planner.transactions import committed_ddl
from fbreplay.planner.windows import transactions_from
from fbreplay.records import charsets
from fbreplay.takeover.takeover import Takeover

_NAME = r'("(?:[^"]|"")+"|[\w$]+)'
_TABLE = re.compile(rf"\b(?:TABLE|ON|FOR)\s+{_NAME}", re.I)
_CREATE = re.compile(
    rf"\s*CREATE\s+(?:(?:UNIQUE|ASC|DESC|ASCENDING|DESCENDING|GLOBAL|TEMPORARY)\s+)*(\w+)\s+{_NAME}", re.I
)
_ADD = re.compile(
    rf"\s*ALTER\s+TABLE\s+{_NAME}\s+ADD\s+(CONSTRAINT\s+)?{_NAME}(?!.*,\s*(ADD|ALTER|DROP)\b)", re.I | re.S
)
_PLAIN_GRANT = re.compile(r"\s*(GRANT|REVOKE)\s(?!\s*ALL\s+ON\s+ALL\b)(?!.*(\bGRANTED\s+BY\b|\bAS\b|;))", re.I | re.S)
_REMOVES = re.compile(r"\b(DROP|RECREATE|TO)\b", re.I)


@dataclass(frozen=True, slots=True)
class Ddl:
    at: int
    user: str
    text: str


def _spelled(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name.upper()


def table_of(text: str) -> str | None:
    named = _TABLE.search(text)
    return _spelled(named[1]) if named else None


def in_backlog(takeover: Takeover, start: Checkpoint) -> Iterator[Ddl]:
    """The committed statements, in the order in which they take effect."""
    for statement in committed(takeover.journal, start):
        yield Ddl(statement.at, statement.user, charsets.readable(statement.text, statement.charset))


def committed(journal: Journal, start: Checkpoint) -> Iterator[Statement]:
    for transaction in transactions_from(journal, start):
        yield from committed_ddl(transaction, journal)


def made_by(text: str) -> tuple[str, list[str]]:
    """The kind of the one object that a statement makes, and its names as `objects.exists` takes them; or no kind."""
    if created := _CREATE.match(text):
        return created[1].upper(), [_spelled(created[2])]
    if added := _ADD.match(text):
        return "CONSTRAINT" if added[2] else "COLUMN", [_spelled(added[1]), _spelled(added[3])]
    return "", []


def already_there(takeover: Takeover, start: Checkpoint) -> Iterator[Ddl]:
    """Statements that make an object which the replica has, and which nothing ahead of them can have removed."""
    removed: set[str] = set()
    for ddl in in_backlog(takeover, start):
        kind, names = made_by(ddl.text)
        if kind and not removed & {*names, table_of(ddl.text)} and objects.exists(takeover.database, kind, *names):
            yield ddl
        elif _REMOVES.search(ddl.text):
            removed.update(map(_spelled, re.findall(_NAME, ddl.text)))


def leading_grants(takeover: Takeover, start: Checkpoint) -> list[Ddl]:
    """The grants and revokes ahead of all other DDL: they build on nothing in the backlog, so a file can run them."""
    return list(takewhile(lambda ddl: _PLAIN_GRANT.match(ddl.text), in_backlog(takeover, start)))
