"""What the monitoring tables say of a database and of who is attached to it."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass

from fbreplay.engine.connection import Database, FrozenDatabase

PRIVILEGES = ("REPLICATE_INTO_DATABASE", "MONITOR_ANY_ATTACHMENT", "IGNORE_DB_TRIGGERS")
_TAG = "FBREPLAY_SOURCE"
_READ_WRITE = 2
_MOST_COLUMNS = 200
_SNAPSHOT_NUMBER = "RDB$GET_CONTEXT('SYSTEM', 'SNAPSHOT_NUMBER')"


@dataclass(frozen=True, slots=True)
class DatabaseFacts:
    """What fbreplay must know of a database before it touches it."""

    path: str
    guid: uuid.UUID
    is_replica: bool
    read_only: bool
    shutdown: int
    """0 is online; 1 admits administrators, and so the server's applier; 2 admits just one of them."""
    sequence: int
    user: str
    missing_privileges: tuple[str, ...]
    engine: tuple[int, ...]
    """Its version, such as (4, 0, 5)."""
    file_version: int
    """The major version of the engine that the file's on-disk structure belongs to."""

    is_writable_replica: bool
    forced_writes: bool

    @property
    def can_bugcheck(self) -> bool:
        """Before 4.0.5 and 5.0.1, a unique violation in a replicated insert can end in bugcheck 183."""
        return self.engine < (4, 0, 5) or (5,) <= self.engine < (5, 0, 1)


def scans_to_the_sequence(server: tuple[int, ...]) -> bool:
    """From 4.0.6 and 5.0.2 on, the loop keeps its position when the sequence changes, and reads on from there."""
    return (4, 0, 6) <= server < (5,) or server >= (5, 0, 2)


def database_facts(database: Database) -> DatabaseFacts:
    held = ", ".join(f"RDB$SYSTEM_PRIVILEGE({name})" for name in PRIVILEGES)
    (row,) = database.query(
        f"""SELECT MON$DATABASE_NAME, MON$GUID, MON$REPLICA_MODE, MON$READ_ONLY, MON$SHUTDOWN_MODE,
                   RDB$GET_CONTEXT('SYSTEM', 'REPLICATION_SEQUENCE'), CURRENT_USER,
                   RDB$GET_CONTEXT('SYSTEM', 'ENGINE_VERSION'), MON$ODS_MINOR, MON$FORCED_WRITES, {held}
            FROM MON$DATABASE"""
    )
    path, guid, replica_mode, read_only, shutdown, sequence, user, engine, minor, forced_writes, *privileges = row
    return DatabaseFacts(
        path=path,
        guid=uuid.UUID(guid),
        is_replica=bool(replica_mode),
        read_only=bool(read_only),
        shutdown=shutdown,
        sequence=int(sequence),
        user=user,
        missing_privileges=tuple(name for name, has in zip(PRIVILEGES, privileges, strict=True) if not has),
        engine=tuple(map(int, engine.split("."))),
        file_version=4 + minor,  # 13.0 is Firebird 4's structure, and 13.1 is Firebird 5's
        is_writable_replica=replica_mode == _READ_WRITE,
        forced_writes=bool(forced_writes),
    )


def replication_sequence(database: Database) -> int:
    return int(database.value("SELECT RDB$GET_CONTEXT('SYSTEM', 'REPLICATION_SEQUENCE') FROM RDB$DATABASE"))


def tables_being_written(database: Database) -> set[str]:
    """Those in which an open transaction of another attachment has inserted or updated rows."""
    query = """SELECT DISTINCT TRIM(TRAILING FROM s.MON$TABLE_NAME) FROM MON$TRANSACTIONS t
               JOIN MON$TABLE_STATS s ON s.MON$STAT_ID = t.MON$STAT_ID
               JOIN MON$RECORD_STATS r ON r.MON$STAT_ID = s.MON$RECORD_STAT_ID
               WHERE t.MON$ATTACHMENT_ID <> CURRENT_CONNECTION AND r.MON$RECORD_INSERTS + r.MON$RECORD_UPDATES > 0"""
    return {name for (name,) in database.query(query)}


def commit_number(database: Database, transaction: int) -> int:
    """Its place in the order of commits; 0 or less if it has not committed."""
    return commit_numbers(database, [transaction])[transaction]


def server_appliers(database: Database) -> list[int]:
    """Attachments that may be the server's apply loop: it is SYSDBA, in the server's own process."""
    sql = """SELECT MON$ATTACHMENT_ID FROM MON$ATTACHMENTS
             WHERE MON$SYSTEM_FLAG = 0 AND MON$USER = 'SYSDBA' AND MON$REMOTE_PROTOCOL IS NULL
               AND MON$ATTACHMENT_ID <> CURRENT_CONNECTION"""
    return [id for (id,) in database.query(sql)]


def idle_attachments(database: Database, ids: Iterable[int]) -> list[int]:
    """Those of these that run nothing, and have no transaction.

    An attachment that was looked at during its last call lists that call's transaction for good. So a transaction
    counts only if it is still open (0) or in limbo (-1). A read-only one may be marked as committed from its start.
    """
    sql = """SELECT MON$ATTACHMENT_ID FROM MON$ATTACHMENTS a WHERE MON$STATE = 0 AND NOT EXISTS(
                 SELECT 1 FROM MON$TRANSACTIONS t WHERE t.MON$ATTACHMENT_ID = a.MON$ATTACHMENT_ID
                 AND (t.MON$READ_ONLY = 1 OR COALESCE(RDB$GET_TRANSACTION_CN(t.MON$TRANSACTION_ID), 0) IN (0, -1)))"""
    return sorted({id for (id,) in database.query(sql)}.intersection(ids))


def is_users_transaction(database: Database, number: int) -> bool:
    """Is it still open, in an attachment that cannot be the server's apply loop?"""
    sql = f"""SELECT 1 FROM MON$TRANSACTIONS JOIN MON$ATTACHMENTS USING (MON$ATTACHMENT_ID)
              WHERE MON$TRANSACTION_ID = {number:d} AND (MON$USER <> 'SYSDBA' OR MON$REMOTE_PROTOCOL IS NOT NULL)"""
    return bool(database.query(sql))


def tag_attachment(database: Database, source: uuid.UUID) -> None:
    """Mark this attachment as one that applies this source, so that a later run can tell it if it is left over."""
    database.query(f"SELECT RDB$SET_CONTEXT('USER_SESSION', '{_TAG}', '{source.hex}') FROM RDB$DATABASE")


def left_overs(database: Database, source: uuid.UUID) -> list[int]:
    """Other attachments with that mark. Only the holder of the control file's lock may take them for dead."""
    sql = f"""SELECT MON$ATTACHMENT_ID FROM MON$CONTEXT_VARIABLES
              WHERE MON$VARIABLE_NAME = '{_TAG}' AND MON$VARIABLE_VALUE = '{source.hex}'
                AND MON$ATTACHMENT_ID <> CURRENT_CONNECTION"""
    return [id for (id,) in database.query(sql)]


def end_attachment(database: Database, id: int) -> None:
    database.execute(f"DELETE FROM MON$ATTACHMENTS WHERE MON$ATTACHMENT_ID = {id:d}")


def attached(database: Database, ids: list[int]) -> list[int]:
    present = {id for (id,) in database.query("SELECT MON$ATTACHMENT_ID FROM MON$ATTACHMENTS")}
    return [id for id in ids if id in present]


def writing_transactions(database: Database) -> list[int]:
    """Other attachments' open transactions that have changed a row."""
    sql = """SELECT t.MON$TRANSACTION_ID FROM MON$TRANSACTIONS t
             JOIN MON$ATTACHMENTS a USING (MON$ATTACHMENT_ID) JOIN MON$RECORD_STATS s ON s.MON$STAT_ID = t.MON$STAT_ID
             WHERE a.MON$SYSTEM_FLAG = 0 AND a.MON$ATTACHMENT_ID <> CURRENT_CONNECTION AND t.MON$READ_ONLY = 0
               AND s.MON$RECORD_INSERTS + s.MON$RECORD_UPDATES + s.MON$RECORD_DELETES > 0 ORDER BY 1"""
    return [number for (number,) in database.query(sql)]


def other_clients(database: Database) -> list[int]:
    sql = """SELECT MON$ATTACHMENT_ID FROM MON$ATTACHMENTS
             WHERE MON$SYSTEM_FLAG = 0 AND MON$ATTACHMENT_ID <> CURRENT_CONNECTION"""
    return [id for (id,) in database.query(sql)]


def age_of_oldest_client(database: Database) -> int | None:
    """In seconds."""
    sql = """SELECT DATEDIFF(SECOND, MIN(MON$TIMESTAMP), CURRENT_TIMESTAMP) FROM MON$ATTACHMENTS
             WHERE MON$SYSTEM_FLAG = 0 AND MON$ATTACHMENT_ID <> CURRENT_CONNECTION"""
    age = database.value(sql)
    return None if age is None else int(age)


def commit_numbers(database: Database, transactions: list[int]) -> dict[int, int]:
    """Each one's place in the order of commits. It is 0 for an open one, -1 in limbo, and -2 for a dead one."""
    found: dict[int, int] = {}
    for start in range(0, len(transactions), _MOST_COLUMNS):
        page = transactions[start : start + _MOST_COLUMNS]
        columns = ", ".join(f"COALESCE(RDB$GET_TRANSACTION_CN({number:d}), 0)" for number in page)
        found |= dict(zip(page, database.query(f"SELECT {columns} FROM RDB$DATABASE")[0], strict=True))
    return found


def not_yet_visible(database: Database, transactions: list[int]) -> set[int]:
    """Those that had not ended when the snapshot was taken: a frozen database's own, or else a new one."""
    with database.transaction() as snapshot:
        ((taken_at,),) = snapshot.query(f"SELECT {_SNAPSHOT_NUMBER} FROM RDB$DATABASE")
        numbers = commit_numbers(FrozenDatabase(database, snapshot), transactions)
    return {transaction for transaction, number in numbers.items() if number in (0, -1) or number > int(taken_at)}


def not_yet_visible_between(database: FrozenDatabase, first: int, last: int) -> set[int]:
    """The same for a range of numbers, which can have millions. Dialect 1 has no BIGINT."""
    sql = f"""EXECUTE BLOCK RETURNS (N DOUBLE PRECISION) AS
              DECLARE TAKEN_AT DOUBLE PRECISION; DECLARE CN DOUBLE PRECISION;
              BEGIN
                N = {first:d};
                TAKEN_AT = {_SNAPSHOT_NUMBER};
                WHILE (N <= {last:d}) DO BEGIN
                  CN = COALESCE(RDB$GET_TRANSACTION_CN(N), 0);
                  IF (CN IN (0, -1) OR CN > TAKEN_AT) THEN SUSPEND;
                  N = N + 1;
                END
              END"""
    return {int(number) for (number,) in database.query(sql)}


def oldest_transaction(database: Database) -> int:
    """All before it have ended."""
    return int(database.value("SELECT MON$OLDEST_TRANSACTION FROM MON$DATABASE"))


def durable_transaction_number(database: Database) -> int:
    """A new number. The engine gives out none up to it a second time, even after a crash.

    For a read-only transaction it does not write its counter to disk. So this one may write, and changes nothing.
    """
    with database.transaction(write=True) as snapshot:
        return current_transaction(FrozenDatabase(database, snapshot))


def current_transaction(database: FrozenDatabase) -> int:
    return int(database.value("SELECT CURRENT_TRANSACTION FROM RDB$DATABASE"))
