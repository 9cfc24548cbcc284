"""Where a server's programs and plugins come from."""

import copy
import os
import platform
import re
import shutil
import subprocess
from contextlib import AbstractContextManager
from pathlib import Path

from firebird.embedded.provider import FirebirdProvider

from lab.ports import HOST, reserved_port

INSTALLED = ("plugins", "intl", "lib", "tzdata", "firebird.msg", "plugins.conf")
_UNPACKED = {"4.0.5": "firebird4", "4.0.7": "firebird4-forky"}


class Provider:
    """Runs Firebird's programs on a private root, as children of this process."""

    bind_address = HOST

    def fill(self, root: Path) -> None:
        """Put an engine into an empty root."""
        raise NotImplementedError

    def program(self, root: Path, name: str) -> list[str]:
        raise NotImplementedError

    def command(self, root: Path, name: str) -> list[str]:
        variables = [f"FIREBIRD={root}", f"FIREBIRD_MSG={root}", f"FIREBIRD_LOCK={root / 'lock'}"]
        return ["env", *variables, *self.program(root, name)]

    def public(self, folder: Path) -> "Provider":
        """The same programs, in a place that every account can read. They are copied into `folder` if need be."""
        return self

    def port(self) -> AbstractContextManager[int]:
        return reserved_port()

    def signal(self, root: Path, server: subprocess.Popen, number: int) -> None:
        server.send_signal(number)


class DebianPackages(Provider):
    """Debian's Firebird 4, as scripts/unpack-firebird leaves it. Engine 5.0 runs behind the same server program."""

    def __init__(self, engine: str, release: str = "4.0.5") -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", _UNPACKED[release])
        if not (home / "ready").exists():
            raise RuntimeError(f"There is no Firebird server in {home}. Run scripts/test, which unpacks one.")
        self.engine = engine
        self.tree = home / "root"

    @property
    def libraries(self) -> Path:
        return self.tree / f"usr/lib/{platform.machine()}-linux-gnu"

    def public(self, folder: Path) -> Provider:
        moved = copy.copy(self)
        moved.tree = folder / "programs"
        for part in (self.libraries.relative_to(self.tree), "usr/lib/firebird", "etc/firebird"):
            shutil.copytree(self.tree / part, moved.tree / part, symlinks=True)
        return moved

    def fill(self, root: Path) -> None:
        (root / "lib").mkdir()
        shutil.copy(self.libraries / "libib_util.so", root / "lib")
        if self.engine == "5.0":
            _copy_bundled_engine(root)
            return
        shipped, settings = self.libraries / "firebird/4.0", self.tree / "etc/firebird/4.0"
        shutil.copytree(shipped / "plugins", root / "plugins")  # the engine refuses a plugin behind a symbolic link
        (root / "intl").mkdir()
        shutil.copy(shipped / "intl/libfbintl.so", root / "intl")
        shutil.copy(settings / "fbintl.conf", root / "intl")
        shutil.copy(shipped / "firebird.msg", root)
        shutil.copy(settings / "plugins.conf", root)

    def program(self, root: Path, name: str) -> list[str]:
        # These programs need their own release's C library, so they start through its loader.
        loader = next(self.libraries.glob("ld-linux-*.so.?"))
        program = self.tree / "usr/lib/firebird/4.0/bin" / ("isql-fb" if name == "isql" else name)
        return [str(loader), "--library-path", f"{root}:{self.libraries}", str(program)]


class Installation(Provider):
    """A folder laid out like /opt/firebird. It is only read: its own server and databases are left alone."""

    def __init__(self, folder: Path, engine: str) -> None:
        self.folder = folder
        self.engine = engine
        command = ["env", f"FIREBIRD={folder}", *self.program(folder, "gfix"), "-z"]
        shown = subprocess.run(command, capture_output=True, text=True, check=False)
        found = re.search(r"Firebird (\d+\.\d+)", shown.stdout + shown.stderr)
        if not found:
            raise RuntimeError(f"{folder}/bin/gfix does not tell its version: {shown.stderr}")
        self.version = found[1]

    def fill(self, root: Path) -> None:
        for source in (self.folder / name for name in INSTALLED):
            if source.is_dir():
                shutil.copytree(source, root / source.name)
            elif source.exists():
                shutil.copy(source, root)
        if self.engine != self.version:
            _copy_bundled_engine(root)

    def program(self, root: Path, name: str) -> list[str]:
        return ["env", f"LD_LIBRARY_PATH={root}:{self.folder / 'lib'}", str(self.folder / "bin" / name)]


def local_provider(engine: str, release: str | None = None) -> Provider:
    """`release` asks for that one of Debian's server programs. Only a real Firebird 5 then takes its place."""
    if folder := os.environ.get("FBREPLAY_TEST_FIREBIRD"):
        installation = Installation(Path(folder).resolve(), engine)
        if installation.version == "4.0" and release is None:
            return installation
        if installation.version == engine == "5.0":  # a 5.0 installation has no 4.0 engine
            return installation
    return DebianPackages(engine, release or "4.0.5")


def _copy_bundled_engine(root: Path) -> None:
    shutil.copytree(FirebirdProvider().root, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.log"))
