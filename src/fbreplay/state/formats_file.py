"""The file that `fbreplay formats` writes, and `--formats` reads."""

import json
from pathlib import Path

from fbreplay.errors import FormatError, unreadable
from fbreplay.records.saved import VERSION, SavedSchema
from fbreplay.state.files import check_version
from fbreplay.system import system

MAX_SIZE = 512 << 20
_HINT = "Make the file with `fbreplay formats -d DSN -o FILE`."


def load_formats(path: Path, none_codec: str) -> SavedSchema:
    """Any encoding that a shell's redirection may have given the file is read."""
    try:
        if path.stat().st_size > MAX_SIZE:
            raise FormatError(path, MAX_SIZE, "the file is over the 512 MiB limit", _HINT)
        with open(path, "rb", opener=system.open_to_read) as file:
            document = json.load(file)
        if not isinstance(document, dict) or type(document.get("version")) is not int:
            raise ValueError("it has no version")
        check_version(path, 0, document, VERSION)
        return SavedSchema(document, none_codec)
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, RecursionError) as error:
        raise FormatError(path, getattr(error, "pos", 0), f"not a formats file ({error})", _HINT) from None
