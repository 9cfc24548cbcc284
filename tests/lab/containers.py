"""Servers inside the containers of docker/compose.yml. This has not been run: see that file."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import pytest

from lab.ports import reserved_port
from lab.providers import INSTALLED, Provider

COMPOSE_FILE = Path(__file__).parents[2] / "docker" / "compose.yml"


class Container(Provider):
    bind_address = ""  # the container's own interfaces; the host publishes the port on 127.0.0.1 alone

    def __init__(self, project: str, engine: str) -> None:
        self._port = int(os.environ[f"FBREPLAY_LAB_PORT{engine[0]}"])
        compose = ["docker", "compose", "-f", str(COMPOSE_FILE), "-p", project]
        container = subprocess.check_output([*compose, "ps", "-q", f"firebird{engine[0]}"], text=True).strip()
        self._exec = ["docker", "exec", "-i", "-e", "ISC_USER", "-e", "ISC_PASSWORD", container]

    def fill(self, root: Path) -> None:
        sources = [f"/opt/firebird/{name}" for name in INSTALLED]
        subprocess.run([*self._exec, "cp", "-rL", *sources, str(root)], check=True)

    def program(self, root: Path, name: str) -> list[str]:
        # Signals do not pass through `docker exec`, so each program notes its process id.
        return ["sh", "-c", 'echo $$ >"$0"; exec "$@"', str(root / f"{name}.pid"), f"/opt/firebird/bin/{name}"]

    def command(self, root: Path, name: str) -> list[str]:
        return [*self._exec, *super().command(root, name)]

    def port(self) -> AbstractContextManager[int]:
        return nullcontext(self._port)  # each test process has its own containers, and runs one test at a time

    def signal(self, root: Path, server: subprocess.Popen, number: int) -> None:
        pid = int((root / "firebird.pid").read_text())
        subprocess.run([*self._exec, "sh", "-c", f"kill -{number:d} {pid}"], check=True)


@contextmanager
def compose_variables(folder: Path) -> Iterator[None]:
    with reserved_port() as port4, reserved_port() as port5, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FBREPLAY_LAB_USER", f"{os.getuid()}:{os.getgid()}")
        patch.setenv("FBREPLAY_LAB_FOLDER", str(folder))
        patch.setenv("FBREPLAY_LAB_PORT4", str(port4))
        patch.setenv("FBREPLAY_LAB_PORT5", str(port5))
        yield
