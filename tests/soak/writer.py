"""Runs random statements, of which a database refuses many."""

import re
from collections.abc import Iterable

from firebird.driver import TPB, Connection, DatabaseError, Isolation

_NO_WAIT = TPB(isolation=Isolation.READ_COMMITTED_READ_CONSISTENCY, lock_timeout=0)
_ARRAY = re.compile(r"\? /\* ([\d,]+) \*/")
_KEY_VIOLATIONS = ("23000", "27000")


class Writer:
    def __init__(self, connection: Connection, *, any_refusal: bool = False) -> None:
        """A primary refuses only what violates a key. A replica may also lack a table or a column."""
        self._transaction = connection.transaction_manager(_NO_WAIT.get_buffer())
        self._any_refusal = any_refusal

    def commit(self, statements: Iterable[str]) -> tuple[int, list[str]]:
        """One transaction. Returns its number, and the statements that went in."""
        self._transaction.begin()
        number = self._transaction.info.id
        done = [statement for statement in statements if self._run(statement)]
        try:
            self._transaction.commit()
        except DatabaseError as error:  # a new index is built only now
            self._expect(error)
            self._transaction.rollback()
            return number, []
        return number, done

    def _run(self, statement: str) -> bool:
        arrays = [list(map(int, numbers.split(","))) for numbers in _ARRAY.findall(statement)]
        try:
            if arrays:
                with self._transaction.cursor() as cursor:
                    cursor.execute(statement, arrays)
            else:
                self._transaction.execute_immediate(statement)
        except DatabaseError as error:
            error.add_note(statement)
            self._expect(error)
            return False
        return True

    def _expect(self, error: DatabaseError) -> None:
        if not (self._any_refusal or error.sqlstate in _KEY_VIOLATIONS):
            raise error
