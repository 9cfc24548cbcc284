"""New databases. Creating one takes the engine long, so each kind is created once, and then copied."""

import uuid
from pathlib import Path

from lab.server import Server

_GUID_ITEM = bytes([10, 16])
_HEADER_ITEMS = 128
_created: dict[tuple, bytes] = {}


def create_empty(server: Server, path: Path, dialect: int, charset: str) -> uuid.UUID:
    """Returns the database's GUID, which is its own."""
    kind = (server.provider, dialect, charset)
    if kind not in _created:
        _created[kind] = _create(server, dialect, charset)
    content = _created[kind]
    start = content.index(_GUID_ITEM, _HEADER_ITEMS) + len(_GUID_ITEM)
    guid = uuid.uuid4()
    path.write_bytes(content[:start] + guid.bytes_le + content[start + 16 :])
    server.account.own(path)
    return guid


def _create(server: Server, dialect: int, charset: str) -> bytes:
    """The tools open the file themselves, so it is closed when they end."""
    path = server.root / "empty.fdb"
    creation = f"SET SQL DIALECT {dialect}; CREATE DATABASE '{path}' DEFAULT CHARACTER SET {charset};\n"
    server.tool("isql", "-q", "-b", stdin=creation)
    server.tool("gfix", "-write", "async", path)  # tests kill processes, never the machine
    content = path.read_bytes()
    path.unlink()
    return content
