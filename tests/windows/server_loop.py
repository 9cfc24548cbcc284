"""Runs on Windows, in place of the server's apply loop: `server_loop.py LIBRARY DATABASE SOURCE LOG`.

It opens, locks and deletes files as ReplServer.cpp of Firebird 5.0.4 does, through the same C library, and logs as
that does. The real engine applies the blocks. It does not keep a transaction open across segments.

Each line of input lets it go on: to the end of a pass, or to the place that the line names.
"""

import ctypes
import json
import os
import struct
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fbreplay.engine.connection import Database
from fbreplay.engine.failures import EngineError
from fbreplay.engine.login import Login
from fbreplay.engine.replicator import Replicator

SEGMENT = struct.Struct("<12sHH16sQQ")
CONTROL = struct.Struct("<10sHIQI4xQ")
kernel = ctypes.WinDLL("kernel32")
kernel.CreateMutexW.restype = ctypes.c_void_p


class LoopError(Exception):
    pass


def open_as_the_server(path, flags):
    """Returns a descriptor, or else the negated GetLastError()."""
    library = ctypes.CDLL("ucrtbase", use_last_error=True)
    descriptor = library._wopen(str(path), flags | os.O_BINARY, 0o600)
    return descriptor if descriptor >= 0 else -ctypes.get_last_error()


@contextmanager
def control_file(path):
    """Yields the file and its fields. As in the constructor of ControlFile, a bad file leaves the mutex held."""
    descriptor = open_as_the_server(path, os.O_CREAT | os.O_RDWR)
    if descriptor < 0:
        raise LoopError(f"Control file {path} open failed (error: {-descriptor})")
    with os.fdopen(descriptor, "r+b", buffering=0) as file:
        mutex = ctypes.c_void_p(kernel.CreateMutexW(None, False, f"firebird_replctl_{path.name}"))
        kernel.WaitForSingleObject(mutex, -1)
        fields = CONTROL.unpack(file.read(CONTROL.size))
        if fields[1] != 1:
            raise LoopError(f"Control file {path} appears corrupted")
        try:
            yield file, fields
        finally:
            kernel.ReleaseMutex(mutex)
            kernel.CloseHandle(mutex)


def remove(path):
    try:
        path.unlink()
    except OSError as error:
        raise LoopError(f"Journal file {path} unlink failed (error: {error.winerror})") from error


class Loop:
    def __init__(self, library, database, source, log):
        self.login = Login(database=database, embedded=True, client_library=Path(library))
        self.source = Path(source)
        self.log = Path(log)
        self.attachment = ExitStack()
        self.replicator = None
        self.last_error = ""
        self.error_at = ""
        self.stop_at = json.loads(input())

    def report(self, text):
        print(json.dumps(text), flush=True)
        self.stop_at = json.loads(input())

    def reach(self, place):
        if place == self.stop_at:
            self.report(place)

    def run(self):
        while True:
            outcome = "done"
            try:
                for sequence, guid, path in self.queue():
                    self.apply(sequence, guid, path)
                    self.reach("between segments")
            except (LoopError, EngineError) as error:
                outcome = str(error)
                self.log_error(outcome)
            self.attachment.close()
            self.replicator = None
            self.report(outcome)

    def queue(self):
        found = []
        for path in self.source.iterdir():
            if not set("{}-") <= set(path.name) and (descriptor := open_as_the_server(path, os.O_RDONLY)) >= 0:
                with os.fdopen(descriptor, "rb") as file:
                    *_, guid, sequence, _ = SEGMENT.unpack(file.read(SEGMENT.size))
                found.append((sequence, uuid.UUID(bytes_le=guid), path))
        return sorted(found)

    def apply(self, sequence, guid, path):
        with control_file(self.source / f"{{{str(guid).upper()}}}") as (control, fields):
            signature, _, _, last_sequence, last_offset, database_sequence = fields

            def save(offset):
                control.seek(0)
                control.write(CONTROL.pack(signature, 1, 0, sequence, offset, database_sequence))

            self.attach()
            if sequence >= last_sequence + (last_offset == 0):
                with os.fdopen(open_as_the_server(path, os.O_RDONLY), "rb") as file:
                    offset = file.seek(last_offset or SEGMENT.size)
                    while frame := file.read(16):
                        self.replicate(frame + file.read(struct.unpack_from("<I", frame, 12)[0]), sequence, offset)
                        offset = file.tell()
                        save(offset)
                        self.reach("inside a segment")
                save(0)
            remove(path)

    def attach(self):
        if self.replicator is None:
            self.replicator = Replicator(self.attachment.enter_context(Database(self.login)))
            self.attachment.callback(self.replicator.close)

    def replicate(self, block, sequence, offset):
        self.error_at = f"\nAt segment {sequence}, offset {offset}"
        self.replicator.process(block)
        self.error_at = ""
        self.last_error = ""

    def log_error(self, message):
        if message != self.last_error:
            lines = [f"Database: {self.login.database.upper()}", *f"ERROR: {message}{self.error_at}".split("\n")]
            with self.log.open("a") as file:
                print(f"\nHOST (replica) {time.ctime()}", *lines, sep="\n\t", file=file)
        self.last_error = message


Loop(*sys.argv[1:]).run()
