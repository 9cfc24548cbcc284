"""The backlog's DDL, which cannot be tried: what its text and the replica's catalog tell of it."""

from collections.abc import Iterator
from itertools import takewhile

from fbreplay.engine import objects
from fbreplay.journal.operations import Statement
from fbreplay.journal.position import END, Checkpoint
from fbreplay.journal.reader import Journal
from fbreplay.planner.transactions import committed_ddl
from fbreplay.planner.windows import transactions_from
from fbreplay.sql.ddl import Ddl
from fbreplay.takeover.takeover import Takeover


def committed(journal: Journal, start: Checkpoint, first: int = 0, stop: int = END) -> Iterator[Statement]:
    """The committed statements, in the order in which they take effect. `first` and `stop` bound their commits."""
    for transaction in transactions_from(journal, start):
        if first <= transaction.end < stop:
            yield from committed_ddl(transaction, journal)


def already_there(takeover: Takeover, start: Checkpoint) -> Iterator[Statement]:
    """Statements that make an object which the replica has, and which nothing ahead of them can have removed."""
    removed: set[str] = set()
    for statement in committed(takeover.journal, start):
        ddl = Ddl.of(statement)
        new = ddl.new_object
        if new and not removed & {*new.names, ddl.table} and objects.exists(takeover.database, new.kind, *new.names):
            yield statement
        elif ddl.has_keyword("DROP", "RECREATE", "TO"):
            removed |= ddl.names


def leading_grants(takeover: Takeover, start: Checkpoint) -> list[Statement]:
    """The grants and revokes ahead of all other DDL: they build on nothing in the backlog, so a file can run them."""
    return list(takewhile(lambda statement: Ddl.of(statement).is_plain_grant, committed(takeover.journal, start)))
