"""The connection to PostgreSQL. No message that leaves this file has its password."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors, sql
from psycopg.conninfo import conninfo_to_dict

from fbreplay.errors import InputError, RefusedError, UnavailableError
from fbreplay.export.addresses import hide

_FORM = (
    "Write postgresql://USER@HOST:PORT/DATABASE, and give the password in PGPASSWORD or a .pgpass file. In a URL, "
    "write @ as %40, / as %2F and % as %25."
)
_LINES_AT_ONCE = 2_000


class DuplicateKeyError(RefusedError):
    """A table has a row with this key already."""


class Connection:
    """Everything runs in one transaction, until `commit`."""

    def __init__(self, url: str) -> None:
        given = _parse(url)
        self._secrets = [value for name, value in given.items() if "password" in name or "secret" in name]
        settings: dict[str, Any] = {"connect_timeout": 20, "application_name": "fbreplay", **given}
        settings["client_encoding"] = "UTF8"
        try:
            self._connection = psycopg.connect(**settings, prepare_threshold=None)
        except (psycopg.Error, UnicodeError) as error:
            hint = "Check the host, port, user and database in --to, and the password there or in PGPASSWORD."
            raise UnavailableError(f"Cannot connect to PostgreSQL: {self._said(error)}", hint) from None

    def prepare(self) -> None:
        """Refuse a database that cannot hold the text, and fix how this session spells values.

        Rows with no key are compared as text, so no setting of the server may give two values one spelling.
        """
        if self.rows("SHOW server_encoding") == [("SQL_ASCII",)]:
            raise RefusedError(
                "The PostgreSQL database has the encoding SQL_ASCII, in which it would cut text short.",
                "Export to a database that was created with ENCODING 'UTF8'.",
            )
        self.run("SET DateStyle = ISO; SET extra_float_digits = 3")
        self.commit()

    def close(self) -> None:
        """What is not committed is rolled back."""
        with suppress(psycopg.Error):
            self._connection.close()

    def commit(self) -> None:
        with self._translated():
            self._connection.commit()

    def rows(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._translated():
            return self._connection.execute(statement.encode(), parameters or None).fetchall()

    def run(self, statement: str, *parameters: object) -> int:
        """Returns the number of rows that it changed."""
        with self._translated():
            return self._connection.execute(statement.encode(), parameters or None).rowcount

    def copy(self, table: str, columns: str, lines: Sequence[str]) -> None:
        """The lines are in COPY's text format, with no line breaks."""
        statement = f"COPY {table} ({columns}) FROM STDIN".encode()
        with self._translated(), self._connection.cursor() as cursor, cursor.copy(statement) as copy:
            for start in range(0, len(lines), _LINES_AT_ONCE):
                copy.write("\n".join(lines[start : start + _LINES_AT_ONCE]).encode() + b"\n")

    def literal(self, text: str) -> str:
        return sql.Literal(text).as_string(self._connection)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except errors.UniqueViolation as error:
            raise DuplicateKeyError(self._said(error)) from None
        except psycopg.Error as error:
            if self._connection.broken or self._connection.closed:
                message = f"The connection to PostgreSQL was lost: {self._said(error)}"
                hint = "Run the same command again when PostgreSQL is back. It goes on from the last commit there."
                raise UnavailableError(message, hint) from None
            hint = "Correct that in PostgreSQL, and run the same command again. No transaction is half applied."
            raise UnavailableError(f"PostgreSQL reports: {self._said(error)}", hint) from None

    def _said(self, error: Exception) -> str:
        return hide(" ".join(str(error).split()), self._secrets)


def _parse(url: str) -> dict[str, str]:
    """A password with a bare @ or / would be read as a host or a database, and then be quoted in an error."""
    rest = url.partition("://")[2]
    login, at_sign, _ = rest.rpartition("@")
    if not (at_sign and ("@" in login or "/" in login)):
        with suppress(psycopg.Error, UnicodeError):
            given = {name: str(value) for name, value in conninfo_to_dict(f"postgresql://{rest}").items()}
            if all(port.isdigit() for port in given.get("port", "").split(",") if port):
                return given
    raise InputError("--to is not a valid PostgreSQL URL.", _FORM)
