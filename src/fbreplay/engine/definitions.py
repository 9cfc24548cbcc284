"""DDL that gives a replica a table, column or sequence as the primary has it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fbreplay.engine import objects
from fbreplay.engine.catalog import Catalog, declared_field
from fbreplay.engine.signatures import signature
from fbreplay.records import charsets
from fbreplay.records.formats import Field, Format
from fbreplay.records.tables import Filler, ForeignKey, Table, UniqueKey
from fbreplay.records.typenames import type_name
from fbreplay.sql import literal, quote, stored_values

_COLUMN = """
    SELECT TRIM(TRAILING FROM rf.RDB$FIELD_NAME), TRIM(TRAILING FROM rf.RDB$FIELD_SOURCE), f.RDB$FIELD_PRECISION,
           f.RDB$COMPUTED_SOURCE, rf.RDB$DEFAULT_SOURCE, f.RDB$DEFAULT_SOURCE, f.RDB$NULL_FLAG, rf.RDB$IDENTITY_TYPE,
           (SELECT TRIM(RDB$COLLATION_NAME) FROM RDB$COLLATIONS c WHERE c.RDB$CHARACTER_SET_ID = f.RDB$CHARACTER_SET_ID
                   AND c.RDB$COLLATION_ID = COALESCE(rf.RDB$COLLATION_ID, f.RDB$COLLATION_ID, 0)),
           (SELECT FIRST 1 TRIM(TRAILING FROM r.RDB$CONSTRAINT_NAME)
            FROM RDB$RELATION_CONSTRAINTS r JOIN RDB$CHECK_CONSTRAINTS k USING (RDB$CONSTRAINT_NAME)
            WHERE r.RDB$RELATION_NAME = rf.RDB$RELATION_NAME AND r.RDB$CONSTRAINT_TYPE = 'NOT NULL'
              AND k.RDB$TRIGGER_NAME = rf.RDB$FIELD_NAME),
           (SELECT ' (START WITH ' || RDB$INITIAL_VALUE || ' INCREMENT ' || RDB$GENERATOR_INCREMENT || ')'
            FROM RDB$GENERATORS g WHERE g.RDB$GENERATOR_NAME = rf.RDB$GENERATOR_NAME AND RDB$GENERATOR_INCREMENT <> 1)
    FROM RDB$RELATION_FIELDS rf JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = rf.RDB$FIELD_SOURCE
    WHERE rf.RDB$RELATION_NAME = ? AND rf.RDB$FIELD_ID = ?"""

_BOUNDS = """SELECT RDB$LOWER_BOUND, RDB$UPPER_BOUND FROM RDB$FIELD_DIMENSIONS WHERE RDB$FIELD_NAME = ?
             ORDER BY RDB$DIMENSION"""
_ELEMENT = """
    SELECT RDB$FIELD_TYPE, RDB$FIELD_SCALE, RDB$FIELD_LENGTH, COALESCE(RDB$FIELD_SUB_TYPE, 0),
           COALESCE(RDB$CHARACTER_SET_ID, 0)
    FROM RDB$FIELDS WHERE RDB$FIELD_NAME = ?"""
_INDEX = """SELECT TRIM(TRAILING FROM RDB$RELATION_NAME), RDB$UNIQUE_FLAG, RDB$INDEX_TYPE, RDB$INDEX_INACTIVE
            FROM RDB$INDICES WHERE RDB$INDEX_NAME = ?"""
_SEGMENTS = """SELECT TRIM(TRAILING FROM RDB$FIELD_NAME) FROM RDB$INDEX_SEGMENTS WHERE RDB$INDEX_NAME = ?
               ORDER BY RDB$FIELD_POSITION"""
_INDEX_OF_KEY = """SELECT TRIM(TRAILING FROM RDB$INDEX_NAME), RDB$INDEX_TYPE FROM RDB$RELATION_CONSTRAINTS
                   JOIN RDB$INDICES USING (RDB$INDEX_NAME) WHERE RDB$CONSTRAINT_NAME = ?"""
_RULES = "SELECT TRIM(RDB$UPDATE_RULE), TRIM(RDB$DELETE_RULE) FROM RDB$REF_CONSTRAINTS WHERE RDB$CONSTRAINT_NAME = ?"
_CHECKS = """SELECT TRIM(TRAILING FROM c.RDB$CONSTRAINT_NAME), t.RDB$TRIGGER_SOURCE
             FROM RDB$RELATION_CONSTRAINTS c JOIN RDB$CHECK_CONSTRAINTS k USING (RDB$CONSTRAINT_NAME)
             JOIN RDB$TRIGGERS t ON t.RDB$TRIGGER_NAME = k.RDB$TRIGGER_NAME
             WHERE c.RDB$RELATION_NAME = ? AND c.RDB$CONSTRAINT_TYPE = 'CHECK' AND t.RDB$TRIGGER_TYPE = 1"""
_IDENTITIES = """SELECT TRIM(RDB$GENERATOR_NAME) FROM RDB$RELATION_FIELDS
                 WHERE RDB$RELATION_NAME = ? AND RDB$GENERATOR_NAME IS NOT NULL ORDER BY RDB$FIELD_ID"""
_FILLER = """
    SELECT SUBSTRING(COALESCE(c.RDB$DEFAULT_SOURCE, f.RDB$DEFAULT_SOURCE) FROM CHAR_LENGTH('DEFAULT') + 1)
    FROM RDB$RELATION_FIELDS c JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = c.RDB$FIELD_SOURCE
    WHERE c.RDB$RELATION_NAME = ? AND c.RDB$FIELD_ID = ? AND 1 IN (c.RDB$NULL_FLAG, f.RDB$NULL_FLAG)"""


class _Column(NamedTuple):
    """A column's definition, as the system tables have it."""

    name: str
    domain: str
    precision: int | None
    computed: str | None
    default: str | None
    domain_default: str | None
    domain_not_null: int | None
    identity: int | None
    collation: str | None
    not_null: str | None
    """The name of its own NOT NULL constraint."""
    steps: str | None
    """The options of an identity column that does not count up by 1."""


def _next_id(catalog: Catalog, table: str) -> int:
    return int(catalog.database.value("SELECT RDB$FIELD_ID FROM RDB$RELATIONS WHERE RDB$RELATION_NAME = ?", [table]))


def stored_filler(catalog: Catalog, name: str, id: int) -> Filler | None:
    """None stands for NULL."""
    table = catalog.table(name)
    return table.fillers.get(id) if table and table.fillers else None


class Definitions:
    """Writes the primary's definitions as DDL for the replica.

    Field ids must come out the same, so a column that the primary has dropped is made and dropped here too."""

    def __init__(self, primary: Catalog, replica: Catalog) -> None:
        self._primary = primary
        self._replica = replica

    def _quote(self, name: str) -> str:
        return quote(name, self._replica.dialect)

    def _names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self._quote, names))

    def _exists(self, table: str, column: str, name: str) -> bool:
        return bool(self._replica.database.value(f"SELECT 1 FROM {table} WHERE {column} = ?", [name]))

    def _constraint(self, name: str) -> str:
        """Keep even a generated name: later DDL from the primary may use it."""
        taken = self._exists("RDB$RELATION_CONSTRAINTS", "RDB$CONSTRAINT_NAME", name)
        return "" if taken else f"CONSTRAINT {self._quote(name)} "

    def _columns(self, table: str, format: Format, ids: Iterable[int], *, fresh: bool) -> tuple[list[str], list[str]]:
        """Definitions, and the statements that drop the stand-ins among them."""
        columns = []
        drops = []
        for id in ids:
            found = self._primary.database.query(_COLUMN, [table, id])
            field = format.by_id.get(id)
            if not found or not (field or found[0][3]):
                columns.append(f"FBREPLAY_DROPPED_{id} {type_name(field) if field else 'INTEGER'}")
                drops.append(f"ALTER TABLE {self._quote(table)} DROP FBREPLAY_DROPPED_{id}")
                continue
            column = _Column(*found[0])
            if field:
                columns.append(self._stored(column, field, fresh=fresh))
            else:
                columns.append(f"{self._quote(column.name)} COMPUTED BY {column.computed}")
        return columns, drops

    def _stored(self, column: _Column, field: Field, *, fresh: bool) -> str:
        """Where the replica lacks its domain, the column itself gets the domain's default and NOT NULL."""
        named = self._has_domain(column.domain)
        parts = [self._quote(column.name)]
        parts.append(self._quote(column.domain) if named else self._type(field, column.domain, column.precision))
        if default := column.default or (None if named else column.domain_default):
            parts.append(default)
        may_be_required = fresh or column.default or column.domain_default  # older rows need a value
        if column.identity is not None and fresh:
            parts.append(f"GENERATED {'BY DEFAULT' if column.identity else 'ALWAYS'} AS IDENTITY{column.steps or ''}")
        elif column.not_null and may_be_required:
            parts.append(f"{self._constraint(column.not_null)}NOT NULL")
        elif column.domain_not_null and may_be_required and not named:
            parts.append("NOT NULL")
        if column.collation and field.charset not in (None, charsets.OCTETS):  # the replica's default may be another
            parts.append(f"COLLATE {self._quote(column.collation)}")
        return " ".join(parts)

    def _has_domain(self, name: str) -> bool:
        return not name.startswith("RDB$") and self._exists("RDB$FIELDS", "RDB$FIELD_NAME", name)

    def differing_domains(self, table: Table, fields: Iterable[Field]) -> list[str]:
        """Those of these columns' domains that the replica has too, with another definition."""
        names = filter(self._has_domain, {table.domains.get(field.id, "RDB$") for field in fields})
        theirs = self._primary.database
        ours = self._replica.database
        return sorted(name for name in names if signature(theirs, "DOMAIN", name) != signature(ours, "DOMAIN", name))

    def _type(self, field: Field, domain: str, precision: int | None) -> str:
        bounds = self._primary.database.query(_BOUNDS, [domain])
        if not bounds:
            return type_name(field, precision)
        element = declared_field(field.id, field.name, 0, 0, *self._primary.database.query(_ELEMENT, [domain])[0])
        base, *charset = type_name(element, precision).partition(" CHARACTER SET")
        return f"{base}[{', '.join(f'{low}:{high}' for low, high in bounds)}]{''.join(charset)}"

    def _end(self, name: str, format: Format, *, whole: bool) -> int:
        """The id after the last to be made. A dropped or computed column at the end has one, but is in no format."""
        return _next_id(self._primary, name) if whole else max(format.by_id) + 1

    def has_unstored_ids_after(self, name: str, format: Format) -> bool:
        """Has the primary given an id after this format's to a column that it has dropped, or that is computed?"""
        table = self._primary.table(name)
        assert table
        later = range(max(format.by_id) + 1, _next_id(self._primary, name))
        return any(id not in table.formats[0].by_id for id in later)

    def identity_sequences(self, name: str) -> list[str]:
        return [sequence for (sequence,) in self._primary.database.query(_IDENTITIES, [name])]

    def identities_keep_their_names(self, name: str) -> bool:
        """The journal gives a sequence's values by name, and an identity column's name comes from a counter."""
        theirs = self.identity_sequences(name)
        last = self._replica.database.value("SELECT GEN_ID(RDB$GENERATOR_NAME, 0) FROM RDB$DATABASE")
        return theirs == [f"RDB${last + n + 1}" for n in range(len(theirs))]

    def fills_alike(self, table: Table, field: Field) -> bool:
        """Would adding this column now give older rows the value that the primary's older rows have there?

        They keep the default that a NOT NULL column was added with, whatever has become of that default since.
        """
        database = self._primary.database
        stored = stored_filler(self._primary, table.name, field.id)
        default = database.value(_FILLER, [table.name, field.id])
        if not (stored and default):
            return not (stored or default)
        type, image = stored
        (value,) = stored_values(Format(0, (type,), self._primary.regions), image, [0])
        column = f"TYPE OF COLUMN {self._quote(table.name)}.{self._quote(field.name)}"
        return bool(database.value(f"SELECT CAST({default}\n AS {column}) = {literal(value, type)} FROM RDB$DATABASE"))

    def table(self, name: str, format: Format, *, whole: bool) -> list[str]:
        """Columns, keys and foreign keys; no trigger, check, grant or plain index.

        `whole` says that the replica will get no DDL which the primary's table has had.
        """
        return [*self.bare_table(name, format, whole=whole), *self._keys(name)]

    def bare_table(self, name: str, format: Format, *, whole: bool) -> list[str]:
        """The same with no key."""
        columns, drops = self._columns(name, format, range(self._end(name, format, whole=whole)), fresh=True)
        body = ",\n".join(f"    {column}" for column in columns)
        return [f"CREATE TABLE {self._quote(name)} (\n{body}\n)", *drops]

    def index(self, name: str) -> list[str]:
        """One that no constraint owns."""
        database = self._primary.database
        ((table, is_unique, is_descending, is_inactive),) = database.query(_INDEX, [name])
        expression, condition, on_expression = objects.index_source(database, name)
        parts = ["CREATE"]
        if is_unique:
            parts.append("UNIQUE")
        if is_descending:
            parts.append("DESCENDING")
        parts += ["INDEX", self._quote(name), "ON", self._quote(table)]
        if on_expression:
            parts.append(f"COMPUTED BY {expression}")
        else:
            parts.append(f"({self._names(column for (column,) in database.query(_SEGMENTS, [name]))})")
        if condition != "TRUE":
            parts.append(f"WHERE {condition}\n")  # a source can end in a comment
        creation = " ".join(parts)
        return [creation, f"ALTER INDEX {self._quote(name)} INACTIVE"] if is_inactive else [creation]

    def unique_constraint(self, table: Table, key: UniqueKey) -> str:
        kind = "PRIMARY KEY" if key.primary else "UNIQUE"
        return f"{self._add(table.name, key.name)}{kind} ({self._names(table.column_names(key.fields))})"

    def foreign_key(self, table: Table, key: ForeignKey) -> str:
        parent = self._primary.table(key.parent)
        assert parent
        own = self._names(table.column_names(key.fields))
        target = f"REFERENCES {self._quote(parent.name)} ({self._names(parent.column_names(key.target.fields))})"
        (rules,) = self._primary.database.query(_RULES, [key.constraint])
        events = zip(("UPDATE", "DELETE"), rules, strict=True)
        actions = "".join(f" ON {event} {rule}" for event, rule in events if rule != "RESTRICT")
        return f"{self._add(table.name, key.constraint)}FOREIGN KEY ({own}) {target}{actions}"

    def index_clause(self, constraint: str) -> str:
        """It ends a key's statement. Later DDL from the primary may use the index's name, such as RDB$PRIMARY5."""
        ((index, is_descending),) = self._primary.database.query(_INDEX_OF_KEY, [constraint])
        if self._exists("RDB$INDICES", "RDB$INDEX_NAME", index):
            return ""
        return f" USING {'DESCENDING ' if is_descending else ''}INDEX {self._quote(index)}"

    def missing_checks(self, table: str) -> list[str]:
        """The table's CHECK constraints whose text the replica's table lacks."""
        held = {source for _, source in self._replica.database.query(_CHECKS, [table])}
        checks = self._primary.database.query(_CHECKS, [table])
        return [f"{self._add(table, name)}{source}" for name, source in checks if source and source not in held]

    def _add(self, table: str, constraint: str) -> str:
        return f"ALTER TABLE {self._quote(table)} ADD {self._constraint(constraint)}"

    def _keys(self, name: str) -> Iterator[str]:
        table = self._primary.table(name)
        assert table
        for key in table.unique_keys:
            yield from [self.unique_constraint(table, key)] if key.constraint else self.index(key.index)
        for foreign in table.foreign_keys:
            if foreign.parent == name or self._replica.table(foreign.parent):
                yield self.foreign_key(table, foreign)

    def type_of(self, domain: str) -> str:
        """The data type of a domain, or of the nameless one behind a column or a parameter."""
        database = self._primary.database
        field = declared_field(0, domain, 0, 0, *database.query(_ELEMENT, [domain])[0])
        precision = database.value("SELECT RDB$FIELD_PRECISION FROM RDB$FIELDS WHERE RDB$FIELD_NAME = ?", [domain])
        return self._type(field, domain, precision)

    def _retype(self, name: str, field: Field) -> str:
        """A column must stay with its domain, or it would miss the next change of that."""
        table = self._primary.table(name)
        own = self._replica.table(name)
        assert table and own
        theirs = table.domains.get(field.id, "RDB$")
        ours = own.domains.get(field.id)
        is_current = field.id in table.formats[0].by_id and table.formats[0].by_id[field.id].shape == field.shape
        alter = f"ALTER TABLE {self._quote(name)} ALTER {self._quote(field.name)} TYPE"
        precision = self._primary.database.value(
            "SELECT RDB$FIELD_PRECISION FROM RDB$FIELDS WHERE RDB$FIELD_NAME = ?", [theirs]
        )
        type = type_name(field, precision if is_current else None)
        if not self._has_domain(theirs):
            return f"{alter} {type}"
        if theirs == ours:
            return f"ALTER DOMAIN {self._quote(theirs)} TYPE {type}"
        return f"{alter} {self._quote(theirs)}"

    def alterations(self, name: str, theirs: Format, ours: Format, *, whole: bool) -> list[str] | None:
        """None when the field ids cannot be brought into step, or when that would drop a column here."""
        next_id = _next_id(self._replica, name)
        alter = f"ALTER TABLE {self._quote(name)}"
        shared = [(field, theirs.by_id.get(field.id)) for field in ours.fields]
        if any(other is None or other.name != field.name for field, other in shared):
            return None
        if any(id < next_id for id in theirs.by_id.keys() - ours.by_id.keys()):
            return None
        columns, drops = self._columns(name, theirs, range(next_id, self._end(name, theirs, whole=whole)), fresh=False)
        changed = [other for field, other in shared if other and field.shape != other.shape]
        retyped = dict.fromkeys(self._retype(name, field) for field in changed)
        return [*retyped, *(f"{alter} ADD {column}" for column in columns), *drops] or None

    def sequence(self, name: str) -> list[str] | None:
        sql = "SELECT RDB$INITIAL_VALUE, RDB$GENERATOR_INCREMENT FROM RDB$GENERATORS WHERE RDB$GENERATOR_NAME = ?"
        found = self._primary.database.query(sql, [name])
        return [
            f"CREATE SEQUENCE {self._quote(name)} START WITH {start} INCREMENT {step}" for start, step in found
        ] or None
