# What PyInstaller puts into the executable. scripts/package runs this.

import ctypes.util
import sys
from pathlib import Path

from firebird.embedded.provider import FirebirdProvider
from PyInstaller.depend.bindepend import resolve_library_path
from PyInstaller.utils.hooks import collect_submodules, copy_metadata

source = Path(SPECPATH).parent / "src"


def own_modules():
    """All of them: a command's module is imported by its name, which PyInstaller cannot follow."""
    files = source.glob("fbreplay/**/*.py")
    return [".".join(file.relative_to(source).with_suffix("").parts) for file in files if "__" not in file.name]


def system_libraries():
    """Firebird's Linux runtime takes these from the system. The Windows one has its own."""
    for name in ("tommath", "icuuc", "icui18n") if sys.platform == "linux" else ():
        soname = ctypes.util.find_library(name)
        if soname is None:
            sys.exit(f"package: this machine lacks lib{name}. Run scripts/setup, which installs it.")
        yield resolve_library_path(soname), "."


found = Analysis(
    [str(Path(SPECPATH, "start.py"))],
    pathex=[str(source)],
    binaries=list(system_libraries()),
    datas=copy_metadata("firebird-embedded"),
    hiddenimports=[*own_modules(), *collect_submodules("shellingham"), "tzdata"],
    excludes=["IPython", "confluent_kafka", "hypothesis", "mypy", "psycopg", "pytest", "setuptools", "tkinter"],
)
# As plain data, so that the runtime keeps its layout, and no link to its client library passes for the host's.
runtime = Tree(str(FirebirdProvider().root), prefix="firebird/embedded/runtime", excludes=["*.log"])
EXE(PYZ(found.pure), found.scripts, found.binaries, found.datas, runtime, name="fbreplay", upx=False)
