"""Writers that fight over a few keys. One thread drives them all and none waits, so a seed repeats its statements."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field

from firebird.driver import TPB, DatabaseError, Isolation, TransactionManager

from lab import Lab
from soak.history import History, Reader

_ISOLATIONS = (Isolation.SNAPSHOT, Isolation.READ_COMMITTED_READ_CONSISTENCY)
_NO_WAIT = [TPB(isolation=isolation, lock_timeout=0) for isolation in _ISOLATIONS]
_REFUSALS = ("23000", "27000", "40001")
"""SQL states: a key is violated, directly or by a cascade, or another writer has the row."""
_OTHER_REFUSALS = ("limbo", "in use", "lock conflict", "Table unknown", "is not defined")
"""The last two are for a snapshot that is older than a table or sequence."""
_FLUSH = ("SAVEPOINT F", "INSERT INTO TALLY (N) VALUES (-1)", "ROLLBACK TO SAVEPOINT F", "RELEASE SAVEPOINT F")
"""An undo sends the transaction's buffer to the journal at once. Without the release, using the name again would
release a savepoint that is not the innermost, which the primary does not journal."""


def schema(rng: random.Random) -> list[str]:
    rule = rng.choice(["", "ON DELETE CASCADE ON UPDATE CASCADE", "ON DELETE SET NULL ON UPDATE CASCADE"])
    columns = "ID INTEGER PRIMARY KEY, CODE INTEGER UNIQUE, STAMP INTEGER, NOTE BLOB SUB_TYPE TEXT"
    return [
        f"CREATE TABLE PARENT ({columns})",
        f"CREATE TABLE CHILD ({columns}, PARENT_ID INTEGER REFERENCES PARENT {rule})",
        "CREATE TABLE TALLY (N INTEGER, SOURCE VARCHAR(9))",  # no key, and only inserts, so a double apply shows
        "CREATE SEQUENCE TICKET",
    ]


@dataclass
class _Writer:
    transaction: TransactionManager
    savepoints: int = 0
    prepared: bool = False
    statements: list[str] = field(default_factory=list)

    def has_run(self, text: str) -> bool:
        return any(text in statement for statement in self.statements)


class Workload:
    def __init__(self, lab: Lab, rng: random.Random) -> None:
        self._rng, self._keys, self._serial = rng, rng.choice([4, 6, 10]), itertools.count(1)
        self._writers = [_Writer(lab.primary().main_transaction) for _ in range(rng.randint(2, 5))]
        self._designer = _Writer(lab.primary().main_transaction)
        self._reader = Reader(lab.primary())
        self._made: dict[str, list[str]] = {"TABLE": [], "SEQUENCE": []}
        self._undoing, self._passing = rng.choice([1, 6]), rng.choice([5, 25])
        self._in_order = False
        self.history = History(self._reader.state())
        self.counts = Counter[str]()

    def play(self, steps: int, *, in_order: bool = False) -> None:
        """`in_order` is for a stretch that the server can replay without loss.

        It journals each statement at once, so in the order in which they ran, and it updates no primary key.
        """
        self._in_order = in_order
        weights = {
            self._change: 60,
            self._swap: 4,
            self._pass_through: self._passing,
            self._savepoint: self._undoing,
            self._undo: self._undoing,
            self._autonomous: 3,
            self._commit: 13,
            self._retain: 3,
            self._prepare: 2,
            self._rollback: 3,
            self._ddl: 2,
        }
        for _ in range(steps):
            writer = self._rng.choice(self._writers)
            (step,) = self._rng.choices(list(weights), list(weights.values()))
            if writer.prepared:
                step = self._rng.choice([self._commit, self._commit, self._rollback])
            self._begin(writer)
            step(writer)

    def flush(self) -> None:
        """Get all that is open into the journal, and commit what has updated a primary key."""
        for writer in self._writers:
            if writer.has_run("SET ID"):
                self._commit(writer)
            elif writer.transaction.is_active() and not writer.prepared:
                self._flush(writer)

    def finish(self) -> None:
        for writer in self._writers:
            if writer.transaction.is_active():
                self._commit(writer)
        # A transaction that rolls back before its first block leaves no trace, not even of the numbers that it drew.
        self._begin(self._designer)
        assert self._run(self._designer, *map(_draw, ["TICKET", *self._made["SEQUENCE"]]))
        self._commit(self._designer)

    def _begin(self, writer: _Writer) -> None:
        if not writer.transaction.is_active():
            writer.transaction.begin(self._rng.choice(_NO_WAIT).get_buffer())

    def _flush(self, writer: _Writer) -> None:
        for statement in _FLUSH:
            writer.transaction.execute_immediate(statement)

    def _run(self, writer: _Writer, *statements: str) -> bool:
        """Stop at the first statement that the primary refuses."""
        try:
            for statement in statements:
                writer.statements.append(statement)
                writer.transaction.execute_immediate(statement)
                self.counts["statements"] += 1
            return True
        except DatabaseError as error:
            _expect_refusal(error)
            return False
        finally:
            if self._in_order:
                self._flush(writer)

    def _key(self) -> int:
        return self._rng.randrange(self._keys)

    def _key_or_null(self) -> object:
        return "NULL" if self._rng.random() < 0.3 else self._key()

    def _key_column(self) -> str:
        return "CODE" if self._in_order else self._rng.choice(["ID", "ID", "CODE"])

    def _table(self) -> str:
        return self._rng.choice(["PARENT", "CHILD"] * 3 + self._made["TABLE"])

    def _note(self) -> str:
        size = self._rng.choice([None, None, None, 0, 10, 10, 300, 3000])
        return "NULL" if size is None else f"RPAD(CAST('{next(self._serial)}' AS BLOB SUB_TYPE TEXT), {size}, 'ab')"

    def _insert(self, table: str, key: int) -> str:
        values = {"ID": key, "CODE": self._key_or_null(), "STAMP": next(self._serial), "NOTE": self._note()}
        if table == "CHILD":
            values["PARENT_ID"] = self._key_or_null()
        return f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join(map(str, values.values()))})"

    def _tally(self) -> str:
        sequence = self._rng.choice(["TICKET", *self._made["SEQUENCE"]])
        return self._rng.choice(["INSERT INTO TALLY (N) VALUES (0)", _draw(sequence)])

    def _statement(self) -> str:
        table, key, stamp = self._table(), self._key(), f"STAMP = {next(self._serial)}"
        return self._rng.choice(
            [
                *[self._insert(table, key)] * 5,
                *[self._tally()] * 2,
                *[f"DELETE FROM {table} WHERE ID = {key}"] * 2,
                f"UPDATE {table} SET {stamp} WHERE ID BETWEEN {key} AND {key + 1}",
                f"UPDATE {table} SET {stamp}, NOTE = {self._note()} WHERE ID = {key}",
                f"UPDATE {table} SET {stamp}, CODE = {self._key_or_null()} WHERE ID = {key}",
                f"UPDATE {table} SET {self._key_column()} = {self._key()} WHERE ID = {key}",
                f"UPDATE CHILD SET PARENT_ID = {self._key_or_null()} WHERE ID = {key}",
            ]
        )

    def _change(self, writer: _Writer) -> None:
        self._run(writer, self._statement())

    def _swap(self, writer: _Writer) -> None:
        table, column = self._table(), self._key_column()
        one, other, spare = self._key(), self._key(), self._keys + self._rng.randrange(2)
        moves = ((one, spare), (other, one), (spare, other))
        self._run(writer, *(f"UPDATE {table} SET {column} = {new} WHERE {column} = {old}" for old, new in moves))

    def _pass_through(self, writer: _Writer) -> None:
        table, key = self._table(), self._key()
        leave = [f"DELETE FROM {table}", f"UPDATE {table} SET {self._key_column()} = {self._key()}"]
        self._run(writer, self._insert(table, key), f"{self._rng.choice(leave)} WHERE ID = {key}")

    def _savepoint(self, writer: _Writer) -> None:
        writer.savepoints += 1
        self._run(writer, f"SAVEPOINT S{writer.savepoints}")

    def _undo(self, writer: _Writer) -> None:
        if writer.savepoints:
            chosen, release = self._rng.randint(1, writer.savepoints), self._rng.random() < 0.3
            self._run(writer, f"{'RELEASE' if release else 'ROLLBACK TO'} SAVEPOINT S{chosen}")
            writer.savepoints = chosen - release

    def _autonomous(self, writer: _Writer) -> None:
        block = f"""EXECUTE BLOCK RETURNS (NUMBER BIGINT) AS BEGIN IN AUTONOMOUS TRANSACTION DO
                    BEGIN {self._tally()}; {self._statement()}; NUMBER = CURRENT_TRANSACTION; END SUSPEND; END"""
        try:
            with writer.transaction.cursor() as cursor:
                ((number,),) = cursor.execute(block).fetchall()
        except DatabaseError as error:
            _expect_refusal(error)
        else:
            self._committed(number)

    def _commit(self, writer: _Writer, *, retaining: bool = False) -> None:
        number = writer.transaction.info.id
        writer.transaction.commit(retaining=retaining)
        writer.savepoints, writer.prepared, writer.statements = 0, False, []
        self._committed(number)

    def _committed(self, number: int) -> None:
        self.counts["commits"] += 1
        self.history.committed(number, self._reader.state())

    def _retain(self, writer: _Writer) -> None:
        self._commit(writer, retaining=True)

    def _prepare(self, writer: _Writer) -> None:
        writer.transaction._tra.prepare()  # the driver offers this only for a group of connections
        writer.prepared = True

    def _rollback(self, writer: _Writer) -> None:
        writer.transaction.rollback()
        writer.savepoints, writer.prepared, writer.statements = 0, False, []

    def _ddl(self, _: _Writer) -> None:
        name, designer = f"X{next(self._serial)}", self._designer
        columns = "ID INTEGER PRIMARY KEY, CODE INTEGER UNIQUE, STAMP INTEGER, NOTE BLOB SUB_TYPE TEXT"
        # If a table changes between a row's insert and its update, a rollback leaves that row on the primary itself.
        table = self._table()
        alterable = [] if any(writer.has_run(f"INTO {table} ") for writer in self._writers) else [table]
        statement = self._rng.choice(
            [
                f"CREATE TABLE {name} ({columns})",
                f"CREATE SEQUENCE {name}",
                f"CREATE INDEX {name} ON {self._table()} (STAMP)",
                *(f"ALTER TABLE {table} ADD {name} VARCHAR(9)" for table in alterable),
                f"ALTER TABLE TALLY ADD {name} BIGINT",
                *(f"DROP TABLE {table}" for table in self._made["TABLE"][:1]),
            ]
        )
        self._begin(designer)
        number = designer.transaction.info.id
        try:
            designer.transaction.execute_immediate(self._tally())
            designer.transaction.execute_immediate(statement)
            designer.transaction.commit()
        except DatabaseError as error:
            _expect_refusal(error)
            designer.transaction.rollback()
            return
        verb, kind, name = statement.split()[:3]
        if verb == "DROP":
            self._made[kind].remove(name)
        elif verb == "CREATE" and kind in self._made:
            self._made[kind].append(name)
        self.counts["DDL statements"] += 1
        self._reader.learn_tables()
        self._committed(number)


def _draw(sequence: str) -> str:
    return f"INSERT INTO TALLY (N, SOURCE) VALUES (NEXT VALUE FOR {sequence}, '{sequence}')"


def _expect_refusal(error: DatabaseError) -> None:
    if error.sqlstate not in _REFUSALS and not any(text in str(error) for text in _OTHER_REFUSALS):
        raise error
