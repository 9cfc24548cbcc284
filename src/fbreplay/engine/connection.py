"""One attachment to a database."""

import re
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from firebird import driver
from firebird.driver import core, fbapi
from firebird.driver.types import CancelType, DPBItem
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random

from fbreplay.engine import client, failures
from fbreplay.engine.failures import ConnectionLostError, EngineError, engine_error
from fbreplay.engine.login import Login
from fbreplay.errors import UnavailableError
from fbreplay.model.causes import Cause
from fbreplay.polling import until
from fbreplay.system import system

_FIRST_USER_TABLE = 128
_ONLINE = 51
"""isc_dpb_online, which the driver does not name."""
_NORMAL_MODE = 0x10
_SHUT_DOWN = 50
_FULLY_AND_BY_FORCE = 0x48
_NO_LINGER = 88
_DELETE_SHADOW = 23
_WHILE_THE_FILE_IS_LOCKED = Retrying(
    retry=retry_if_exception(lambda error: isinstance(error, EngineError) and failures.FILE_LOCKED in error.codes),
    stop=stop_after_attempt(15),
    wait=wait_random(0.01, 0.1),
    reraise=True,
)
"""A database that was just closed can stay locked for an instant, as in a child that runs an archive command."""


@contextmanager
def translated() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", driver.FirebirdWarning)
            yield
    except driver.DatabaseError as error:
        raise engine_error(str(error).replace("\n-", "\n"), error.gds_codes) from None


def hang_up_if_ended(connection: Any, codes: Sequence[int]) -> None:
    """Close the socket if these codes, from a call on this connection, say that the server has ended the attachment.

    Such a server sometimes leaves the socket open, and never answers the next call.
    """
    if failures.ATTACHMENT_ENDED in codes and not connection.is_closed():
        with suppress(driver.Error):
            connection._att.cancel_operation(CancelType.ABORT)


@contextmanager
def calling(connection: Any) -> Iterator[None]:
    """Put this around calls on this one connection. Another's error must not close its socket."""
    try:
        yield
    except driver.DatabaseError as error:
        hang_up_if_ended(connection, error.gds_codes)
        raise


def refusal(send: Callable[[], object]) -> EngineError | None:
    """The error with which the engine answers, if any. A lost connection is no answer, and is raised."""
    try:
        send()
    except ConnectionLostError:
        raise
    except EngineError as error:
        return error.with_traceback(None)  # a child that waits keeps its error, and would keep these frames
    return None


class Database:
    """A connection to a database.

    Each call runs in a fresh transaction, since the monitoring tables keep one snapshot for a transaction's life."""

    def __init__(self, login: Login, *, create: bool = False, triggers: bool = False) -> None:
        client.load(login.client_library, embedded=login.embedded)
        self.login = login
        try:
            self.connection = _WHILE_THE_FILE_IS_LOCKED.copy()(_attach, login, create=create, triggers=triggers)
        except EngineError as error:
            raise _explain(error, login) from None
        finally:
            take_back_signals()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(driver.Error):  # a lost connection cannot be closed any further
            self.connection.close()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator["Snapshot"]:
        access = driver.TraAccessMode.WRITE if write else driver.TraAccessMode.READ
        with translated():
            manager = self.connection.transaction_manager(driver.tpb(driver.Isolation.SNAPSHOT, 10, access))
            try:
                with calling(self.connection):
                    manager.begin()
                yield Snapshot(self.connection, manager)
                with calling(self.connection):
                    manager.commit()
            finally:
                with suppress(driver.Error), calling(self.connection):
                    manager.default_action = driver.DefaultAction.ROLLBACK
                    manager.close()

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self.transaction() as snapshot:
            return snapshot.query(sql, parameters)

    def value(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        rows = self.query(sql, parameters)
        return rows[0][0] if rows else None

    def server_version(self) -> tuple[int, ...] | None:
        """That of the server program, which has the apply loop. None for an embedded engine."""
        with translated(), calling(self.connection):
            found = re.search(r"-[A-Z](\d+)\.(\d+)\.(\d+).*/P\d+", self.connection.info.firebird_version)
        return tuple(map(int, found.groups())) if found else None

    def runs_on_windows(self) -> bool:
        """Does the engine that has the database open?"""
        with translated(), calling(self.connection):
            return str(self.connection.info.firebird_version).startswith("WI-")

    def rows_changed(self) -> int:
        """The inserts, updates and deletes that this attachment has made in users' tables, its replicator's too."""
        with translated(), calling(self.connection):
            tables = self.connection.info.get_table_access_stats()
        counts = (
            (table.inserts, table.updates, table.deletes) for table in tables if table.table_id >= _FIRST_USER_TABLE
        )
        return sum(number or 0 for numbers in counts for number in numbers)

    def transactions_in_limbo(self) -> list[int]:
        """Those that have done the first phase of a two-phase commit, and not the second."""
        with translated(), calling(self.connection):
            return list(self.connection.info.get_info(driver.DbInfoCode.LIMBO))

    def roll_back_from_limbo(self, number: int) -> None:
        """As `gfix -rollback` does."""
        with translated(), calling(self.connection):
            self.connection._att.reconnect_transaction(number.to_bytes(8, "little")).rollback()

    def execute(self, *statements: str) -> None:
        """Run statements in one transaction, and commit it."""
        with self.transaction(write=True) as snapshot, calling(self.connection):
            for statement in statements:
                snapshot.manager.execute_immediate(statement)


class FrozenDatabase(Database):
    """A database as one snapshot sees it: every call runs in that one transaction."""

    def __init__(self, database: Database, snapshot: "Snapshot") -> None:
        self.login = database.login
        self.connection = database.connection
        self._snapshot = snapshot

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator["Snapshot"]:
        assert not write
        with translated():
            yield self._snapshot


class Snapshot:
    """An open read-only transaction. All of its queries see the same rows."""

    def __init__(self, connection: Any, manager: Any) -> None:
        self.connection = connection
        self.manager = manager

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            cursor.stream_blob_threshold = -1
            return list(cursor.execute(sql, parameters))

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        cursor = self.manager.cursor()
        try:
            with calling(self.connection):
                yield cursor
        finally:
            try:
                with calling(self.connection):
                    cursor.close()
            except driver.Error:
                _abandon(cursor)


def _abandon(cursor: Any) -> None:
    """Drop the handles of a cursor whose connection is lost. The driver's finalizers would print a traceback."""
    cursor._result = None
    if cursor._stmt:
        cursor._stmt._istmt = None
    cursor.close()


def open_to_read(login: Login) -> Database:
    """Without database triggers if this user may; any user can read the system tables."""
    try:
        return Database(login)
    except EngineError as error:
        if error.cause != Cause.NO_PRIVILEGE:
            raise
    return Database(login, triggers=True)


def make_replica(login: Login) -> None:
    """As `gfix -replica read_only` does."""
    _set(login, DPBItem.SET_DB_REPLICA, driver.ReplicaMode.READ_ONLY)


def make_writable(login: Login) -> None:
    """As `gfix -mode read_write` does."""
    _set(login, DPBItem.SET_DB_READONLY, 0)


def bring_online(login: Login) -> None:
    """As `gfix -online` does."""
    _set(login, _ONLINE, _NORMAL_MODE)


def shut_down(login: Login) -> None:
    """As `gfix -shut full -force 0` does. It ends every attachment."""
    error = refusal(lambda: _set(login, _SHUT_DOWN, _FULLY_AND_BY_FORCE))
    if error and failures.SHUT_DOWN not in error.codes:  # the engine turns this very attachment away in the end
        raise error


def close_without_linger(login: Login) -> None:
    """As `gfix -nolinger` does: the engine closes the file after its last attachment, this once."""
    _set(login, _NO_LINGER, 0)


def forget_missing_shadows(login: Login) -> None:
    """As `gfix -kill` does. With such a shadow, the engine reports an error, and leaves the attachment behind."""
    refusal(lambda: _set(login, _DELETE_SHADOW, 1))


def when_alone(change: Callable[[], None], wait: float) -> None:
    """The engine needs the database to itself to change a mode. An applier or a sweep comes and goes."""
    errors: list[EngineError] = []

    def succeeds() -> bool:
        error = refusal(change)
        errors[:] = [error] if error else []
        return error is None

    if not until(succeeds, min(wait, 10)):
        errors[0].hint = "Connect as SYSDBA or the database's owner, disconnect its users, and run the command again."
        raise errors[0]


def _set(login: Login, item: int, value: int) -> None:
    """The driver has a parameter for only one of these items, so each is added to its buffer as a one-byte value."""
    client.load(login.client_library, embedded=login.embedded)
    try:
        _attach(login, create=False, more=bytes([item, 1, value])).close()
    finally:
        take_back_signals()


def _attach(login: Login, *, create: bool, triggers: bool = False, more: bytes = b"") -> Any:
    options = (
        core.DPB(
            user=login.username,
            password=login.password,
            role=login.role,
            charset="UTF8",
            no_db_triggers=not (create or triggers),
            utf8filename=True,
            timeout=20,
            db_charset="UTF8",
            config="Providers=Engine13" if login.embedded else "Providers=Remote",
        ).get_buffer(for_create=create)
        + more
    )
    with translated(), fbapi.get_api().master.get_dispatcher() as provider:
        attachment = (provider.create_database if create else provider.attach_database)(login.dsn, options, "utf-8")
    return core.Connection(attachment, login.dsn, options, 3, "UTF8")


def take_back_signals() -> None:
    """The client library catches these on its first attach, and shuts down before a replicator can be closed."""
    if threading.current_thread() is threading.main_thread():
        for number in system.stop_signals:
            if (handler := signal.getsignal(number)) is not None:
                signal.signal(number, handler)


def _explain(error: EngineError, login: Login) -> UnavailableError:
    error.message = f"Cannot open {login.dsn}: {error.message}"
    error.args = (error.message,)
    if failures.LOGIN.intersection(error.codes):
        error.hint = "Check --username, and give the password in ISC_PASSWORD, with --password-file or at the prompt."
    elif failures.SHUT_DOWN in error.codes:
        error.cause = Cause.DATABASE_UNAVAILABLE
        error.hint = "Bring it back with gfix -online."
    elif failures.NO_PRIVILEGE.intersection(error.codes):
        error.cause = Cause.NO_PRIVILEGE
    elif isinstance(error, ConnectionLostError):
        error.hint = "Check that the server runs, and its host and port: --database HOST/PORT:PATH."
    else:
        error.hint = "Check the path in --database; the server must be able to open it."
    return error
