"""The token that each commit leaves in the replica, by which a later run tells whether the commit happened.

It is the text of an exception. On a replica with a journal of its own, that DDL would be journalled, whatever
cascade_replication says. There it is a row of RDB$BACKUP_HISTORY, the one table that the engine does not replicate.
"""

import uuid

from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Operation, Row
from fbreplay.records.formats import with_nulls
from fbreplay.takeover.channel import NUMBER, statement

_HISTORY = "RDB$BACKUP_HISTORY"
_NO_LEVEL = -1
"""nbackup looks rows up by their level or GUID, and cleans them up by their time. The marker's row has none."""


class Marker:
    """Reads and writes the token of one primary's commits."""

    def __init__(self, source: uuid.UUID, *, as_row: bool) -> None:
        self._name = f"FBREPLAY${source.hex.upper()}"
        self._as_row = as_row
        self._id = -1 - source.int % (1 << 30)

    def read(self, database: Database) -> str | None:
        return self._in_exception(database) or self._in_row(database)

    def write(self, database: Database, token: str) -> list[Operation]:
        """What to send in the transaction that it is to mark."""
        if not self._as_row:
            return [*self._delete_row(database), statement(f"CREATE OR ALTER EXCEPTION {self._name} '{token}'")]
        return [*self.remove(database), Row(op.INSERT, NUMBER, 0, _HISTORY, b"", self._image(database, token))]

    def remove(self, database: Database) -> list[Operation]:
        drop = [statement(f"DROP EXCEPTION {self._name}")] if self._in_exception(database) else []
        return [*drop, *self._delete_row(database)]

    def _in_exception(self, database: Database) -> str | None:
        token = database.value("SELECT RDB$MESSAGE FROM RDB$EXCEPTIONS WHERE RDB$EXCEPTION_NAME = ?", [self._name])
        return None if token is None else str(token)

    def _in_row(self, database: Database) -> str | None:
        query = f"SELECT RDB$FILE_NAME FROM {_HISTORY} WHERE RDB$BACKUP_LEVEL = {_NO_LEVEL} AND RDB$BACKUP_ID = ?"
        text = database.value(query, [self._id])
        return None if text is None else str(text).removeprefix(f"{self._name} ")

    def _delete_row(self, database: Database) -> list[Operation]:
        token = self._in_row(database)
        return [] if token is None else [Row(op.DELETE, NUMBER, 0, _HISTORY, self._image(database, token), b"")]

    def _image(self, database: Database, token: str) -> bytes:
        table = Catalog(database).table(_HISTORY)
        text = f"{self._name} {token}".encode()
        assert table
        format = table.formats[0]
        values = {
            "RDB$BACKUP_ID": self._id.to_bytes(4, "little", signed=True),
            "RDB$BACKUP_LEVEL": _NO_LEVEL.to_bytes(4, "little", signed=True),
            "RDB$FILE_NAME": len(text).to_bytes(2, "little") + text,
        }
        image = bytearray(format.length)
        for field in format.fields:
            value = values.get(field.name, b"")
            image[field.offset : field.offset + len(value)] = value
        return with_nulls(bytes(image), (field.id for field in format.fields if field.name not in values))
