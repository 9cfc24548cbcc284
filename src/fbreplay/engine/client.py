"""Finds and loads the Firebird client library. A process can load only one."""

import ctypes
import os
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from firebird.driver import Error as DriverError
from firebird.driver import fbapi

from fbreplay.errors import InputError, UnavailableError
from fbreplay.system import system

_LOADING = threading.Lock()
_NAME_ONE = "Name a Firebird client library, version 4 or later, with --client-library."
_VERSION = re.compile(rb"-[VTX]\d+\.\d+\.\d+\.\d+ (?:\w+ )?Firebird (\d+)")


def load(library: Path | None = None, *, embedded: bool = False) -> None:
    """Load the given library; else the host's, if it is version 4 or later; else the bundled one.

    The embedded engine prefers the bundled library, since a host's client often comes without an engine.
    """
    with _LOADING:
        if not fbapi.has_api():
            _choose_and_load(library, embedded)


def _choose_and_load(library: Path | None, embedded: bool) -> None:
    provider = bundled()
    if library:
        _check_named(library)
        _load(library)
    elif not (embedded and provider) and _load_the_hosts():
        return
    elif provider:
        load_runtime(provider.root)
    else:
        hint = "Install Firebird's client library, version 4 or later, or name one with --client-library."
        raise UnavailableError("No Firebird client library was found.", hint)


def _check_named(library: Path) -> None:
    if not os.path.isfile(library):  # noqa: PTH113 - it never raises
        raise InputError(f"The client library {library} is not a file.", _NAME_ONE)
    if 0 < (version := _major_version(library)) < 4:
        raise UnavailableError(f"{library} is Firebird {version}'s client, which cannot replicate.", _NAME_ONE)


def bundled() -> Any:
    try:
        from firebird.embedded.provider import FirebirdProvider
    except ImportError:
        return None
    return FirebirdProvider()


def _load_the_hosts() -> bool:
    for library in system.client_libraries():
        if _major_version(library) >= 4:
            with suppress(UnavailableError):  # as a 32-bit library does not load into a 64-bit process
                _load(library)
                return True
    return False


def _major_version(library: Path) -> int:
    """Read it from the file: once a library is loaded, the bundled plugins would bind to it. 0 if it is not known."""
    try:
        found = _VERSION.search(library.read_bytes())
    except OSError:
        return 0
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
        _load(library)
    finally:
        # The library has read its root by now, and the variable also tells where the server's replication.conf is.
        del os.environ["FIREBIRD"]
        if server_root is not None:
            os.environ["FIREBIRD"] = server_root


def _load(library: Path) -> None:
    try:
        fbapi.load_api(str(library.absolute()))
    except (OSError, AttributeError, DriverError) as error:
        raise UnavailableError(f"Cannot load the client library {library}: {error}", _NAME_ONE) from error
