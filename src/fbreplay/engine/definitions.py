"""DDL that gives a replica a table, column or sequence as the primary has it."""

from collections.abc import Iterable, Iterator

from fbreplay.engine.catalog import Catalog
from fbreplay.records.formats import Format
from fbreplay.records.typenames import type_name
from fbreplay.sql import quote

_COLUMN = """
    SELECT TRIM(TRAILING FROM rf.RDB$FIELD_NAME), TRIM(TRAILING FROM rf.RDB$FIELD_SOURCE), f.RDB$FIELD_PRECISION,
           f.RDB$COMPUTED_SOURCE, rf.RDB$DEFAULT_SOURCE, rf.RDB$IDENTITY_TYPE,
           (SELECT TRIM(RDB$COLLATION_NAME) FROM RDB$COLLATIONS c WHERE c.RDB$CHARACTER_SET_ID = f.RDB$CHARACTER_SET_ID
                   AND c.RDB$COLLATION_ID = NULLIF(COALESCE(rf.RDB$COLLATION_ID, f.RDB$COLLATION_ID), 0)),
           (SELECT FIRST 1 TRIM(TRAILING FROM r.RDB$CONSTRAINT_NAME)
            FROM RDB$RELATION_CONSTRAINTS r JOIN RDB$CHECK_CONSTRAINTS k USING (RDB$CONSTRAINT_NAME)
            WHERE r.RDB$RELATION_NAME = rf.RDB$RELATION_NAME AND r.RDB$CONSTRAINT_TYPE = 'NOT NULL'
              AND k.RDB$TRIGGER_NAME = rf.RDB$FIELD_NAME)
    FROM RDB$RELATION_FIELDS rf JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = rf.RDB$FIELD_SOURCE
    WHERE rf.RDB$RELATION_NAME = ? AND rf.RDB$FIELD_ID = ?"""


class Definitions:
    """Field ids must come out the same, so a column that the primary has dropped is made and dropped here too."""

    def __init__(self, primary: Catalog, replica: Catalog) -> None:
        self._primary, self._replica = primary, replica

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
        columns, drops = [], []
        for id in ids:
            found, field = self._primary.database.query(_COLUMN, [table, id]), format.by_id.get(id)
            if not found or not (field or found[0][3]):
                columns.append(f"FBREPLAY_DROPPED_{id} {type_name(field) if field else 'INTEGER'}")
                drops.append(f"ALTER TABLE {self._quote(table)} DROP FBREPLAY_DROPPED_{id}")
                continue
            ((name, domain, precision, computed, default, identity, collation, not_null),) = found
            if field is None:
                columns.append(f"{self._quote(name)} COMPUTED BY {computed}")
                continue
            named = not domain.startswith("RDB$") and self._exists("RDB$FIELDS", "RDB$FIELD_NAME", domain)
            parts = [self._quote(name), self._quote(domain) if named else type_name(field, precision), default]
            if identity is not None and fresh:
                parts.append(f"GENERATED {'BY DEFAULT' if identity else 'ALWAYS'} AS IDENTITY")
            elif not_null and (fresh or default):
                parts.append(f"{self._constraint(not_null)}NOT NULL")
            parts.append(collation and f"COLLATE {self._quote(collation)}")
            columns.append(" ".join(filter(None, parts)))
        return columns, drops

    def table(self, name: str, format: Format) -> list[str]:
        """Columns, keys and foreign keys; no trigger, check, grant or plain index."""
        columns, drops = self._columns(name, format, range(max(format.by_id) + 1), fresh=True)
        body = ",\n".join(f"    {column}" for column in columns)
        return [f"CREATE TABLE {self._quote(name)} (\n{body}\n)", *drops, *self._keys(name)]

    def _keys(self, name: str) -> Iterator[str]:
        table, alter = self._primary.table(name), f"ALTER TABLE {self._quote(name)} ADD"
        assert table
        for key in (key for key in table.unique_keys if key.plain):
            columns = self._names(table.column_names(key.fields))
            if key.constraint:
                kind = "PRIMARY KEY" if key.primary else "UNIQUE"
                yield f"{alter} {self._constraint(key.constraint)}{kind} ({columns})"
            else:
                yield f"CREATE UNIQUE INDEX {self._quote(key.index)} ON {self._quote(name)} ({columns})"
        for foreign in table.foreign_keys:
            parent = self._primary.table(foreign.parent)
            if parent and (foreign.parent == name or self._replica.table(foreign.parent)):
                own, theirs = table.column_names(foreign.fields), parent.column_names(foreign.target.fields)
                target = f"REFERENCES {self._quote(parent.name)} ({self._names(theirs)})"
                yield f"{alter} {self._constraint(foreign.constraint)}FOREIGN KEY ({self._names(own)}) {target}"

    def alterations(self, name: str, theirs: Format, ours: Format) -> list[str] | None:
        """None when the field ids cannot be brought into step, or when that would drop a column here."""
        sql = "SELECT RDB$FIELD_ID FROM RDB$RELATIONS WHERE RDB$RELATION_NAME = ?"
        next_id, alter = self._replica.database.value(sql, [name]), f"ALTER TABLE {self._quote(name)}"
        shared = [(field, theirs.by_id.get(field.id)) for field in ours.fields]
        if any(other is None or other.name != field.name for field, other in shared):
            return None
        if any(id < next_id for id in theirs.by_id.keys() - ours.by_id.keys()):
            return None
        columns, drops = self._columns(name, theirs, range(next_id, max(theirs.by_id) + 1), fresh=False)
        changed = [other for field, other in shared if other and field.shape != other.shape]
        retyped = [f"{alter} ALTER {self._quote(field.name)} TYPE {type_name(field)}" for field in changed]
        return [*retyped, *(f"{alter} ADD {column}" for column in columns), *drops] or None

    def sequence(self, name: str) -> list[str] | None:
        sql = "SELECT RDB$INITIAL_VALUE, RDB$GENERATOR_INCREMENT FROM RDB$GENERATORS WHERE RDB$GENERATOR_NAME = ?"
        found = self._primary.database.query(sql, [name])
        return [
            f"CREATE SEQUENCE {self._quote(name)} START WITH {start} INCREMENT {step}" for start, step in found
        ] or None
