"""The one reader of DDL: what a statement is about, and what it may do to a table's rows.

None of that shows in the journal as a row. Where the text leaves a doubt, an answer errs towards "it may".
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, pairwise
from typing import Self

from fbreplay.journal.operations import Change, Statement
from fbreplay.records import charsets
from fbreplay.records.tables import Table
from fbreplay.sql import lexer
from fbreplay.sql.effects import Effect, effects, parts
from fbreplay.sql.lexer import name_of

_VERBS = ("CREATE", "RECREATE", "ALTER", "DROP")
_OTHER_VERBS = ("GRANT", "REVOKE", "COMMENT", "DECLARE")
_BEFORE_THE_KIND = frozenset(
    ["OR", "ALTER", "UNIQUE", "ASC", "ASCENDING", "DESC", "DESCENDING", "GLOBAL", "TEMPORARY", "EXTERNAL"]
)
_CLAUSES = frozenset(["ADD", "ALTER", "DROP"])
_BEYOND_A_PLAIN_COLUMN = frozenset(["PRIMARY", "UNIQUE", "REFERENCES", "ALTER", "DROP"])


@dataclass(frozen=True, slots=True)
class NamedObject:
    """An object that a statement makes or drops. A column or a constraint has its table's name ahead of its own."""

    kind: str
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Declaration:
    """A column that ALTER TABLE adds, or a new domain."""

    name: str
    type: str
    """The first word of its type, which may be a domain's name."""
    default: str | None
    """The first token of its default, after a character set or a type. A string keeps its quotes."""
    not_null: bool
    has_time_zone: bool

    @classmethod
    def of(cls, name: str, tokens: list[str]) -> Self:
        rest = tokens[tokens.index("DEFAULT") + 1 :] if "DEFAULT" in tokens else []
        values = (token for token in rest if not token.startswith("_") and token not in ("DATE", "TIME", "TIMESTAMP"))
        outer = tokens[: tokens.index("CHECK")] if "CHECK" in tokens else tokens
        not_null = ("NOT", "NULL") in pairwise(outer) or "PRIMARY" in tokens or tokens[-2:] == ["NOT", "NULL"]
        return cls(name_of(name), name_of(tokens[0]), next(values, None), not_null, ("WITH", "TIME") in pairwise(outer))


class Ddl:
    """One statement."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._words = lexer.words(text)

    @classmethod
    def of(cls, statement: Statement) -> Self:
        return cls(charsets.readable(statement.text, statement.charset))

    @property
    def verb(self) -> str:
        return self._words[0] if self._words else ""

    @property
    def is_ddl(self) -> bool:
        """False for any other SQL."""
        if self.verb == "SET":
            return self._words[1:2] in (["GENERATOR"], ["STATISTICS"])
        return self.verb in _VERBS or self.verb in _OTHER_VERBS

    def has_keyword(self, *keywords: str) -> bool:
        return any(keyword in self._words for keyword in keywords)

    @cached_property
    def names(self) -> set[str]:
        """Every word and quoted name in it, and so each object that it may be about."""
        return {name_of(word) for word in self._words if lexer.is_name(word)}

    @cached_property
    def _kind_and_name(self) -> list[str]:
        if self.verb not in _VERBS:
            return []
        return list(dropwhile(_BEFORE_THE_KIND.__contains__, self._words[1:]))[:2]

    @property
    def kind(self) -> str | None:
        """The kind of object that it makes, alters or drops, such as TABLE."""
        return self._kind_and_name[0] if self._kind_and_name else None

    @property
    def subject(self) -> str | None:
        """The name of the object that it makes, alters or drops."""
        return name_of(self._kind_and_name[1]) if len(self._kind_and_name) == 2 else None

    @property
    def table(self) -> str | None:
        """The table that it is about, or on which it makes an index or a trigger."""
        for word, following in pairwise(self._words):
            if word in ("TABLE", "ON", "FOR") and lexer.is_name(following):
                return name_of(following)
        return None

    @property
    def new_object(self) -> NamedObject | None:
        """The object that it makes, if it makes just one and replaces none."""
        match self._words:
            case ["CREATE", "PACKAGE", "BODY", name, *_]:
                return NamedObject("PACKAGE", (name_of(name),))
            case ["CREATE", second, *_] if second != "OR" and self.kind and self.subject:
                return NamedObject(self.kind, (self.subject,))
            case ["ALTER", "TABLE", _, "ADD", *rest] if any(a == "," and b in _CLAUSES for a, b in pairwise(rest)):
                return None
            case ["ALTER", "TABLE", table, "ADD", "CONSTRAINT", name, *_]:
                return NamedObject("CONSTRAINT", (name_of(table), name_of(name)))
            case ["ALTER", "TABLE", table, "ADD", name, *_]:
                return NamedObject("COLUMN", (name_of(table), name_of(name)))
        return None

    @property
    def dropped_object(self) -> NamedObject | None:
        """The object that it drops, if that is all that it does, and the object is no column."""
        match self._words:
            case ["DROP", kind, name]:
                return NamedObject(kind, (name_of(name),))
            case ["ALTER", "TABLE", table, "DROP", "CONSTRAINT", name]:
                return NamedObject("CONSTRAINT", (name_of(table), name_of(name)))
        return None

    @property
    def only_adds_to(self) -> str | None:
        """The table to which it adds columns or constraints, if it does nothing else."""
        match self._words:
            case ["ALTER", "TABLE", table, "ADD", *rest] if not {"ALTER", "DROP"}.intersection(rest):
                return name_of(table)
        return None

    @property
    def table_whose_key_may_change(self) -> str | None:
        """The table that it may give a primary key, or take one from."""
        match self._words:
            case ["ALTER", "TABLE", table, *rest] if "PRIMARY" in rest or ("DROP", "CONSTRAINT") in pairwise(rest):
                return name_of(table)
        return None

    @property
    def dropped_constraints(self) -> set[str]:
        words = self._words
        triples = zip(words, words[1:], words[2:], strict=False)
        return {name_of(name) for *verb, name in triples if verb == ["DROP", "CONSTRAINT"]}

    @property
    def changes_publication(self) -> bool:
        """Does it switch the publication of one table on or off, or make a table that is not published?"""
        pairs = set(pairwise(self._words)) if self.kind == "TABLE" else set()
        return ("DISABLE", "PUBLICATION") in pairs or (self.verb == "ALTER" and ("ENABLE", "PUBLICATION") in pairs)

    @property
    def effects(self) -> list[Effect]:
        """What it does to tables' stored columns and keys, one by one."""
        return list(effects(self._words))

    @property
    def declarations(self) -> list[Declaration]:
        """The columns that it adds to an existing table, or the domain that it makes."""
        match [token.normal for token in lexer.tokens(self.text) if token.kind is not lexer.Kind.BLANK]:
            case ["CREATE", "DOMAIN", name, "AS", first, *rest] | ["CREATE", "DOMAIN", name, first, *rest]:
                return [Declaration.of(name, [first, *rest])]
            case ["ALTER", "TABLE", _, *rest]:
                added = {effect.column for effect in self.effects if effect.kind == "add"}
                clauses = (part for part in parts(rest) if len(part) > 2 and part[0] == "ADD")
                return [Declaration.of(part[1], part[2:]) for part in clauses if name_of(part[1]) in added]
        return []

    @property
    def is_plain_grant(self) -> bool:
        """Is it a GRANT or REVOKE to which GRANTED BY can be added?"""
        if self.verb not in ("GRANT", "REVOKE") or self._words[1:4] == ["ALL", "ON", "ALL"]:
            return False
        return not self.has_keyword("AS", ";") and ("GRANTED", "BY") not in pairwise(self._words)

    @property
    def emptied_table(self) -> str | None:
        """The table whose rows are gone after it."""
        match self._words:
            case ["DROP", "TABLE", "IF", "EXISTS", name] | ["DROP" | "RECREATE", "TABLE", name, *_]:
                return name_of(name)
        return None

    @property
    def changes_columns(self) -> bool:
        """May it add, alter or drop a column of any table?"""
        match self._words:
            case ["ALTER", "TABLE", _, "ADD", "CONSTRAINT" | "PRIMARY" | "FOREIGN" | "UNIQUE" | "CHECK", *rest]:
                return not _CLAUSES.isdisjoint(rest)
            case ["ALTER" | "DROP" | "RECREATE", "TABLE" | "DOMAIN", *_]:
                return True
        return False

    @property
    def reaches_outside(self) -> bool:
        """Does it change the server's security database or settings, or make a file?"""
        match self._words:
            case ["GRANT" | "REVOKE", *rest]:
                return ("CREATE", "DATABASE") in pairwise(rest)
            case ["ALTER", "DATABASE" | "SCHEMA", *rest]:
                return "FILE" in rest
            case ["COMMENT", "ON", kind, *_]:
                return kind in ("USER", "GLOBAL")
        match self._after_the_verb():
            case ["GLOBAL", "MAPPING", *_] | ["EXTERNAL", "CONNECTIONS", *_] | ["USER" | "SHADOW", *_]:
                return True
        return False

    @property
    def is_beyond_the_schema(self) -> bool:
        """Does it make, alter or drop the database itself, a session, a user, a mapping or a shadow?"""
        match self._after_the_verb():
            case ["DATABASE" | "SCHEMA" | "SESSION" | "USER" | "SHADOW" | "MAPPING", *_]:
                return True
            case ["GLOBAL", "MAPPING", *_] | ["EXTERNAL", "CONNECTIONS", *_]:
                return True
        return False

    def _after_the_verb(self) -> list[str]:
        if self.verb not in _VERBS:
            return []
        return list(dropwhile(lambda word: word in ("OR", "ALTER", "CURRENT"), self._words[1:]))

    def obscures(self, table: str) -> bool:
        """May the table's rows be gone after it, or be stored otherwise, or change without a trace in the journal?"""
        match self._words:
            case ["ALTER", "TABLE", name, *_]:
                return name_of(name) == table
            case ["ALTER", "DOMAIN", *rest]:
                return "TYPE" in rest
            case ["ALTER", "DATABASE", *rest]:
                return "DISABLE" in rest or ("EXCLUDE" in rest and (table in self.names or "ALL" in rest))
        return self.emptied_table == table

    def reshapes(self, table: Table) -> bool:
        """May it lay the table's fields out otherwise, and keep the length by which the engine tells a row's format?"""
        match self._words:
            case ["ALTER", "TABLE", name, *rest] if name_of(name) == table.name:
                dropped = {following for word, following in pairwise(rest) if word == "DROP"}
                return "TYPE" in rest or bool(dropped - {"CONSTRAINT", "DEFAULT", "NOT", "IDENTITY"})
            case ["ALTER", "DOMAIN", name, *rest]:
                return "TYPE" in rest and name_of(name) in table.domains.values()
        return False

    def redefines(self, table: str) -> bool:
        """May it change the table's keys, or what its columns are or were given? Adding a plain column does not."""
        match self._words:
            case ["ALTER", "TABLE", name, "ADD", *rest] if name_of(name) == table:
                return not _BEYOND_A_PLAIN_COLUMN.isdisjoint(rest)
            case ["CREATE", "UNIQUE", *_]:
                return table in self.names
        return self.subject == table


def subjects(changes: Iterable[Change]) -> set[str]:
    """The objects that the statements among these changes make, alter or drop."""
    found = (Ddl.of(change).subject for change in changes if isinstance(change, Statement))
    return {name for name in found if name}
