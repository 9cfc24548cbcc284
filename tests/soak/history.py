"""What the replica must hold at any place in the journal. It shares no code with the product, which it checks."""

import struct
from collections import Counter, defaultdict
from pathlib import Path

from firebird.driver import TPB, Connection, Isolation, TraAccessMode

from lab import files, sql

Place = tuple[int, int]
"""A segment and an offset in it."""
State = Counter[str]
"""Every row of every table, as text, and how often it is there."""

_SEGMENT, _BLOCK, _ENDS = struct.Struct("<40xQ"), struct.Struct("<QHHI"), 2
_SNAPSHOT = TPB(isolation=Isolation.SNAPSHOT, access_mode=TraAccessMode.READ, ignore_limbo=True)
_COLUMNS = """SELECT TRIM(RDB$RELATION_NAME), TRIM(C.RDB$FIELD_NAME), F.RDB$FIELD_TYPE = 261
              FROM RDB$RELATION_FIELDS C JOIN RDB$FIELDS F ON F.RDB$FIELD_NAME = C.RDB$FIELD_SOURCE
              WHERE RDB$RELATION_NAME NOT CONTAINING '$' ORDER BY 1, 2"""


class Reader:
    """Reads a whole database in one query, which is cheap enough to do after every commit."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        connection.main_transaction.default_tpb = _SNAPSHOT.get_buffer()
        self.learn_tables()

    def learn_tables(self) -> None:
        tables = defaultdict(list)
        for table, column, is_blob in self._query(_COLUMNS):
            value = f"OCTET_LENGTH({column}) || '#' || HASH({column})" if is_blob else column
            tables[table].append(f"' {column}=' || COALESCE({value} || '', 'null')")
        selects = [f"SELECT '{table}' || {' || '.join(values)} FROM {table}" for table, values in tables.items()]
        self._everything = f"SELECT LIST(LINE, ';') FROM ({' UNION ALL '.join(selects)}) LINES (LINE)"
        self._tables = [f"table {table}" for table in tables]

    def state(self) -> State:
        ((lines,),) = self._query(self._everything)
        return Counter(self._tables + (lines.split(";") if lines else []))

    def _query(self, query: str) -> list[tuple]:
        try:
            return sql.query(self._connection, query)
        finally:
            self._connection.commit()


class History:
    def __init__(self, first: State) -> None:
        self._first = first
        self._commits: list[tuple[int, State]] = []
        self.ends: dict[int, Place] = {}
        """Where the block is that ends each transaction."""

    def committed(self, transaction: int, state: State) -> None:
        self._commits.append((transaction, state))

    def read(self, segments: list[Path]) -> None:
        for path in segments:
            data, offset = path.read_bytes(), _SEGMENT.size
            while offset < _SEGMENT.unpack_from(data)[0]:
                transaction, _, flags, length = _BLOCK.unpack_from(data, offset)
                if flags & _ENDS:
                    self.ends[transaction] = files.sequence_of(path), offset
                offset += _BLOCK.size + length

    def before(self, segment: int, offset: int = 0) -> State:
        """The primary as the last commit before this place left it. An offset of 0 is the segment's end."""
        place = (segment, offset) if offset else (segment + 1, 0)
        states = (state for number, state in reversed(self._commits) if self.ends.get(number, place) < place)
        return next(states, self._first)


def difference(found: State, wanted: State) -> list[str]:
    return sorted(
        [f"{line}: missing" for line in (wanted - found).elements()]
        + [f"{line}: extra" for line in (found - wanted).elements()]
    )
