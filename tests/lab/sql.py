"""Statements and queries on a driver connection."""

from firebird.driver import Connection
from firebird.driver.core import BlobReader

USER = "SYSDBA"
PASSWORD = "masterkey"


def run(connection: Connection, *statements: str) -> int:
    """Execute without committing, and return the transaction's number."""
    transaction = connection.main_transaction
    if not transaction.is_active():
        transaction.begin()
    for statement in statements:
        transaction.execute_immediate(statement)
    return transaction.info.id


def commit_each(connection: Connection, *statements: str) -> None:
    for statement in statements:
        run(connection, statement)
        connection.commit()


def query(connection: Connection, sql: str) -> list[tuple]:
    with connection.cursor() as cursor:
        return [tuple(map(_whole, row)) for row in cursor.execute(sql)]


def contents(connection: Connection) -> dict[str, list[tuple]]:
    tables = _names(connection, "RELATION", "RDB$RELATIONS", "COALESCE(RDB$RELATION_TYPE, 0) = 0")
    rows = {table: query(connection, f"SELECT * FROM {_quoted(connection, table)}") for table in tables}
    return {table: sorted(rows[table], key=_order) for table in tables}


def sequences(connection: Connection) -> dict[str, int]:
    """Those that the user named. An identity column's has a generated name, which may differ between databases."""
    return {
        name: query(connection, f"SELECT GEN_ID({_quoted(connection, name)}, 0) FROM RDB$DATABASE")[0][0]
        for name in _names(connection, "GENERATOR", "RDB$GENERATORS", "TRUE")
    }


def _names(connection: Connection, kind: str, table: str, condition: str) -> list[str]:
    sql = f"SELECT RDB${kind}_NAME FROM {table} WHERE RDB$SYSTEM_FLAG = 0 AND {condition}"
    return [name.rstrip() for (name,) in query(connection, sql)]


def _quoted(connection: Connection, name: str) -> str:
    return name if connection.sql_dialect == 1 else '"' + name.replace('"', '""') + '"'


def _whole(value: object) -> object:
    if isinstance(value, BlobReader):
        with value:
            return value.read()
    return value


def _order(row: tuple) -> list[tuple]:
    """NULL first. Numbers and text sort by value, the rest by how they print."""
    return [
        (0, 0) if value is None else (1, value) if isinstance(value, int | str | bytes) else (2, str(value))
        for value in row
    ]
