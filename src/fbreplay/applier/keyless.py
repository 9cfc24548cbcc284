"""`--match-all-columns`: updates and deletes of rows that no key tells apart.

One row that equals the old image is deleted by SQL. For an update, the new image is then inserted through the
replicator, which keeps every byte and fires no trigger.
"""

from fbreplay.applier.channel import statement
from fbreplay.applier.faults import Fault
from fbreplay.applier.guard import colliding_key
from fbreplay.applier.sender import attempt
from fbreplay.applier.takeover import Takeover
from fbreplay.engine import objects
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.records import sql
from fbreplay.records.formats import BLOB_TYPES, TEXT_TYPES, Format, Type

_SPELLED_MANY_WAYS = (Type.DECFLOAT16, Type.DECFLOAT34, Type.TIME_TZ, Type.TIMESTAMP_TZ)


class Matcher:
    def __init__(self, takeover: Takeover) -> None:
        self._takeover = takeover
        self._triggers: dict[str, list[str]] = {}

    def wants(self, row: Row) -> bool:
        table = self._takeover.catalog.table(row.table) if row.old else None
        format = table.format_of(row.old) if table and not table.system else None
        if not (table and format):
            return False
        return table.identity is None or any(v is None for v in format.extractor(table.identity.fields)(row.old))

    def send(self, row: Row) -> Fault | None:
        channel, catalog = self._takeover.channel, self._takeover.catalog
        if row.table not in self._triggers:
            self._triggers[row.table] = objects.delete_triggers(self._takeover.database, row.table)
        if triggers := self._triggers[row.table]:
            text = f"Matching by all columns takes a DELETE, which would fire trigger {triggers[0]} on the replica."
            return Fault(row, None, "no_key", text)
        table = catalog.table(row.table)
        format = table.format_of(row.old) if table else None
        assert table and format
        condition, has_blobs = same_row(format, table.formats[0], row.old, catalog.dialect)
        rows = f"FROM {sql.quote(row.table, catalog.dialect)} WHERE {condition}"
        found = channel.evaluate(f"(SELECT COUNT(*) FROM (SELECT 1 AS ONE {rows} ROWS 2))")
        if found == "0":
            return Fault(row, None, "no_key", f"No row of {row.table} on the replica equals the old image.")
        if found == "2" and has_blobs:
            text = f"Several rows of {row.table} match in all but their blobs, whose old content the journal lacks."
            return Fault(row, None, "no_key", text)
        channel.control(op.SAVE)
        fault = self._replace(row, f"DELETE {rows} ROWS 1")
        channel.control(op.UNDO if fault else op.RELEASE)
        return fault

    def _replace(self, row: Row, delete: str) -> Fault | None:
        error = attempt(self._takeover, [statement(delete)])
        if row.new and not error:
            insert = Row(op.INSERT, row.transaction, row.at, row.table, b"", row.new, row.blobs)
            if taken := colliding_key(self._takeover, insert):
                return Fault(row, None, "duplicate_key", f"Another row of {row.table} has this value in {taken}.")
            error = attempt(self._takeover, [insert])
        return Fault(row, error) if error else None


def same_row(format: Format, newest: Format, image: bytes, dialect: int) -> tuple[str, bool]:
    """SQL's `=` ignores trailing blanks and zeros, time zones, and perhaps letter case; so more is compared."""
    stored, values = format.by_id.keys() & newest.by_id.keys(), format.decode(image)
    terms, has_blobs = [sql.matching(format, image, stored, dialect)], False
    for field in (format.by_id[id] for id in stored):
        name, value = sql.quote(field.name, dialect), values[field.name]
        if field.type in BLOB_TYPES:
            terms.append(f"{name} IS {'' if value is None else 'NOT '}NULL")
            has_blobs |= value is not None
        elif field.type in _SPELLED_MANY_WAYS and value is not None and field.shape == newest.by_id[field.id].shape:
            terms.append(f"CAST({name} AS VARCHAR(80)) = CAST({sql.literal(value, field)} AS VARCHAR(80))")
        elif field.type in TEXT_TYPES and value is not None and field == newest.by_id[field.id]:
            raw = field.text_in(image)
            if field.type == Type.VARCHAR:
                terms.append(f"OCTET_LENGTH({name}) = {len(raw)}")
            start = raw.rstrip(b" ").hex()
            terms.append(
                f"CAST({name} AS VARCHAR({min(field.length, 32765)}) CHARACTER SET OCTETS) STARTING WITH x'{start}'"
            )
    return " AND ".join(terms), has_blobs
