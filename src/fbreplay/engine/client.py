"""Finds and loads the Firebird client library. A process can load only one."""

import ctypes
import ctypes.util
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from firebird.driver import Error as DriverError
from firebird.driver import fbapi

from fbreplay.errors import InputError, UnavailableError

_SONAME = "libfbclient.so.2"
_RTLD_DI_LINKMAP = 2
_LOADING = threading.Lock()
_NAME_ONE = "Name a Firebird client library, version 4 or later, with --client-library."
_ASK_VERSION = (
    "import ctypes,sys;text=ctypes.create_string_buffer(256);"
    "ctypes.CDLL(sys.argv[1]).isc_get_client_version(text);print(text.value.decode())"
)


def load(library: Path | None = None, *, embedded: bool = False) -> None:
    """Load the given library; else the host's, if it is version 4 or later; else the bundled one.

    The embedded engine prefers the bundled library, since a host's client often comes without an engine.
    """
    with _LOADING:
        if not fbapi.has_api():
            _choose_and_load(library, embedded)


def _choose_and_load(library: Path | None, embedded: bool) -> None:
    if library:
        _check_named(library)
    provider = bundled()
    chosen = library or (None if embedded and provider else host_library())
    if chosen:
        _load(str(chosen))
    elif provider:
        load_runtime(provider.root)
    else:
        hint = "Install Firebird's client library, version 4 or later, or name one with --client-library."
        raise UnavailableError("No Firebird client library was found.", hint)


def _check_named(library: Path) -> None:
    if not os.path.isfile(library):  # noqa: PTH113 - it never raises
        raise InputError(f"The client library {library} is not a file.", _NAME_ONE)
    if 0 < (version := _major_version(str(library))) < 4:
        raise UnavailableError(f"{library} is Firebird {version}'s client, which cannot replicate.", _NAME_ONE)


def bundled() -> Any:
    try:
        from firebird.embedded.provider import FirebirdProvider
    except ImportError:
        return None
    return FirebirdProvider()


def host_library() -> str | None:
    roots = [Path(root) for root in (os.environ.get("FIREBIRD"), "/opt/firebird") if root]
    files = [root / name for root in roots for name in ("lib/libfbclient.so.2", "fbclient.dll")]
    on_path = _SONAME if sys.platform == "linux" else ctypes.util.find_library("fbclient")
    for name in [*(str(file) for file in files if os.access(file, os.R_OK)), on_path]:
        if name and _major_version(name) >= 4:
            return name
    return None


def _major_version(library: str) -> int:
    """Ask in another process: once a library is loaded here, the bundled plugins would bind to it."""
    command = [sys.executable, "-I", "-S", "-c", _ASK_VERSION, library]
    found = re.search(rb"Firebird (\d+)", subprocess.run(command, capture_output=True, check=False).stdout)
    return int(found[1]) if found else 0


def load_runtime(root: Path) -> None:
    """Load the bundled runtime, or a copy of it with a configuration of its own."""
    library = root / bundled().client_library.name
    if sys.platform == "linux":
        # The plugins look for these in a folder that the wheel does not have.
        try:
            ctypes.CDLL("libtommath.so.1", ctypes.RTLD_GLOBAL)
        except OSError:
            hint = "Install it: `apt-get install libtommath1` on Debian and Ubuntu, `dnf install libtommath` on Fedora."
            raise UnavailableError("Firebird's client needs the system library libtommath.so.1.", hint) from None
        ctypes.CDLL(str(root / "libtomcrypt.so.1"), ctypes.RTLD_GLOBAL)
    server_root = os.environ.get("FIREBIRD")
    os.environ["FIREBIRD"] = str(root)
    try:
        _load(str(library))
    finally:
        # The library has read its root by now, and the variable also tells where the server's replication.conf is.
        del os.environ["FIREBIRD"]
        if server_root is not None:
            os.environ["FIREBIRD"] = server_root


def _file_of(soname: str) -> str:
    """Ask the loader. The driver wants a file, and its own search misses a library found by LD_LIBRARY_PATH."""
    link_map = ctypes.POINTER(ctypes.c_char_p)()  # its second member is the file's name
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(ctypes.CDLL(soname)._handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    return os.fsdecode(link_map[1])


def _load(name: str) -> None:
    try:
        fbapi.load_api(_file_of(name) if name == _SONAME else name)
    except (OSError, AttributeError, DriverError) as error:
        raise UnavailableError(f"Cannot load the client library {name}: {error}", _NAME_ONE) from error
