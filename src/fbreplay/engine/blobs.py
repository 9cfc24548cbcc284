"""Blobs and arrays read from a database as they are stored, a part at a time."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from firebird import driver
from firebird.driver import fbapi
from firebird.driver.types import BlobInfoCode, StateResult

from fbreplay.engine.connection import Snapshot, calling, translated
from fbreplay.records.values import BlobId

_AS_BYTES = bytes([1, 2, 1, 0])
"""A blob parameter block that asks for sub-type 0. Without it, the engine converts text as it is read."""
_PART = 65_535


class BlobReader:
    """Reads the blobs whose ids one snapshot has fetched."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._connection = snapshot.connection
        self._manager = snapshot.manager
        self._buffer = ctypes.create_string_buffer(_PART)

    def size(self, id: BlobId) -> int:
        with self._opened(id) as blob:
            return int(blob.get_info2(BlobInfoCode.TOTAL_LENGTH))

    def parts(self, id: BlobId) -> Iterator[bytes]:
        length = fbapi.Cardinal(0)
        with self._opened(id) as blob:
            while blob.get_segment(_PART, self._buffer, length) != StateResult.NO_DATA:
                yield ctypes.string_at(self._buffer, length.value)

    @contextmanager
    def _opened(self, id: BlobId) -> Iterator[Any]:
        with translated():
            with calling(self._connection):
                blob = self._connection._att.open_blob(self._manager._tra, fbapi.ISC_QUAD(*id), _AS_BYTES)
            try:
                with calling(self._connection):
                    yield blob
            finally:
                with suppress(driver.Error), calling(self._connection):
                    blob.close()
