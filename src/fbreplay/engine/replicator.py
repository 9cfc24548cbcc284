"""The engine's replicator interface, which the driver leaves unwrapped."""

import ctypes
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from firebird.driver import fbapi

from fbreplay.engine.connection import Database, hang_up_if_ended
from fbreplay.engine.failures import EngineError, engine_error

_POINTER = ctypes.c_void_p
_CREATE = ctypes.CFUNCTYPE(_POINTER, _POINTER, _POINTER)
_PROCESS = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, ctypes.c_uint, ctypes.c_char_p)
_CLOSE = ctypes.CFUNCTYPE(None, _POINTER, _POINTER)
_RELEASE = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER)
_STATE = ctypes.CFUNCTYPE(ctypes.c_uint, _POINTER)
_ERRORS = 2
_GDS = 1
_STRING = 2
_COUNTED_STRING = 3


def _address(interface: Any) -> int:
    return ctypes.addressof(interface._as_parameter_.contents)


def _slots(address: int) -> Any:
    """An interface's second word points to its table: a dummy, the version, then the methods."""
    return ctypes.cast(ctypes.cast(address, ctypes.POINTER(_POINTER))[1], ctypes.POINTER(_POINTER))


class Replicator:
    """Applies blocks as the server's own loop does. Close it: a server keeps its locks after the client is gone."""

    def __init__(self, database: Database) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._work: Future[None] | None = None
        self._status = fbapi.get_api().master.get_status()
        self._status_address = _address(self._status)
        self._state = _STATE(_slots(self._status_address)[4])
        self._connection = database.connection
        attachment = self._connection._att
        self._self = _CREATE(attachment.vtable.createReplicator)(_address(attachment), self._status_address)
        self._check()
        slots = _slots(self._self)
        self._release = _RELEASE(slots[3])
        self._process = _PROCESS(slots[4])
        self._close = _CLOSE(slots[6]) if slots[1] >= 4 else None  # a 4.0.0 client closes on release

    def process(self, block: bytes) -> None:
        self.finish()
        self._process(self._self, self._status_address, len(block), block)
        self._check()

    def start(self, block: bytes) -> None:
        """Process a block in the background. `finish` raises its error; so does any later call that comes first."""

        def work() -> None:
            begun.set()
            self._process(self._self, self._status_address, len(block), block)

        self.finish()
        begun = threading.Event()
        self._work = self._pool.submit(work)
        begun.wait()  # without this the worker would wait for the interpreter's lock, and the engine with it

    def finish(self) -> None:
        if self._work:
            self._work.result()
            self._work = None
            self._check()

    def close(self) -> None:
        """Roll back whatever is open."""
        self._pool.shutdown()
        with suppress(EngineError):
            self.finish()
        if self._self:
            address = self._self
            self._self = None
            with suppress(EngineError):
                if self._close:
                    self._close(address, self._status_address)
                    self._check()
                    return
            self._release(address)

    def _check(self) -> None:
        if self._state(self._status_address) & _ERRORS:
            error = _read_error(self._status.get_errors())
            self._status.init()
            hang_up_if_ended(self._connection, error.codes)
            raise error


def _read_error(vector: Any) -> EngineError:
    codes = []
    names = []
    index = 0
    while kind := vector[index]:
        if kind == _GDS:
            codes.append(vector[index + 1])
        elif kind == _STRING:
            names.append(ctypes.string_at(vector[index + 1]).decode(errors="replace"))
        index += 3 if kind == _COUNTED_STRING else 2
    lines = []
    line = ctypes.create_string_buffer(4096)
    rest = ctypes.cast(vector, fbapi.ISC_STATUS_PTR)
    while fbapi.get_api().fb_interpret(line, len(line), ctypes.byref(rest)):
        lines.append(line.value.decode(errors="replace"))
    return engine_error("\n".join(lines), codes, names)
