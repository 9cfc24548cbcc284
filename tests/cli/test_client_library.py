"""Which client library is loaded."""

import shutil
import subprocess
import sys

import pytest
from firebird.embedded.provider import FirebirdProvider

from cli.running import failure

BUNDLED = FirebirdProvider().client_library
_LOAD = """from firebird.driver import fbapi
from fbreplay.engine import client
client.load()
print(fbapi.get_api().client_library_name)"""


def loaded(**variables):
    variables = {name: str(value) for name, value in variables.items()}
    return subprocess.check_output([sys.executable, "-c", _LOAD], env=variables, text=True).strip()


@pytest.fixture
def library(tmp_path):
    shutil.copytree(BUNDLED.parent, tmp_path / "lib", ignore=shutil.ignore_patterns("plugins", "tzdata", "intl"))
    return tmp_path / "lib" / BUNDLED.name


def test_the_hosts_comes_first_unless_it_does_not_load(library):
    assert loaded(FIREBIRD=library.parent.parent, LD_LIBRARY_PATH=library.parent) == str(library)

    library.write_bytes(b"for another processor: LI-V5.0.4.1812 Firebird 5.0")

    assert loaded(FIREBIRD=library.parent.parent) != str(library)


def test_that_of_firebird_3_is_passed_over_and_refused(library):
    library.write_bytes(library.read_bytes().replace(b" Firebird 5.", b" Firebird 3."))
    named = ("--client-library", library, "--source-dir", library.parent, "-d", "a.fdb", "--embedded")

    assert loaded(FIREBIRD=library.parent.parent, LD_LIBRARY_PATH=library.parent) != str(library)
    assert "Firebird 3's client" in failure("apply", *named, expect=3)
