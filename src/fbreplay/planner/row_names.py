"""How a row is named, and one state of it is told from another, from record images alone."""

from fbreplay import sql
from fbreplay.planner.keys import Keys
from fbreplay.records.formats import DecodeError
from fbreplay.records.values import BlobId


def row_name(keys: Keys, table: str, image: bytes) -> str | None:
    """Its key. A row with no key is named by its values, whatever is in its blobs. None if the image is unreadable."""
    if keys.is_keyed(table, image):
        return repr(keys.identity(table, image))
    values = _values(keys, table, image)
    if values is None:
        return None
    return repr((table, {id: "blob" if isinstance(value, BlobId) else value for id, value in values.items()}))


def row_state(keys: Keys, table: str, image: bytes) -> str | None:
    """Equal for two images of the primary that have the same values and the very same blobs. None for no image."""
    return repr(_values(keys, table, image)) if image else None


def _values(keys: Keys, name: str, image: bytes) -> dict[int, object] | None:
    """By field id, less the NULLs, so that a column added since makes no difference."""
    table = keys.schema.table(name)
    format = table.format_of(image) if table and not table.system else None
    if format is None:
        return None
    ids = sorted(format.by_id)
    try:
        values = sql.stored_values(format, image, ids)
    except DecodeError:
        return None
    return {id: value for id, value in zip(ids, values, strict=True) if value is not None}
