"""One private server: its root folder and its process."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from firebird.driver import DatabaseError, connect_server, driver_config

from lab.accounts import TESTER, Account
from lab.ports import HOST
from lab.providers import Provider
from lab.sql import PASSWORD, USER
from lab.waiting import wait_for

CREDENTIALS = {"ISC_USER": USER, "ISC_PASSWORD": PASSWORD}
_SECURITY = "security.fdb"


class Server:
    mode = "Super"

    def __init__(self, provider: Provider, root: Path, port: int, account: Account = TESTER) -> None:
        self.provider = provider
        self.root = root
        self.port = port
        self.account = account
        self.process: subprocess.Popen | None = None
        (root / "lock").mkdir()
        (root / "databases.conf").write_text("")
        (root / "firebird.conf").write_text(
            f"RemoteBindAddress = {provider.bind_address}\n"
            f"RemoteServicePort = {port}\n"
            f"SecurityDatabase = {root / _SECURITY}\n"
            f"ServerMode = {self.mode}\n"
        )
        account.own(root, root / "lock", *root.glob(_SECURITY))

    def command(self, name: str) -> list[str]:
        """The command that runs one of Firebird's programs on this root, as the server's account."""
        return [*self.account.launcher(), *self.provider.command(self.root, name)]

    def start(self) -> None:
        assert self.process is None, "The server is already running"
        with (self.root / "server.out").open("ab") as output:
            command = self.command("firebird")
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        wait_for(self._answers, "the server to accept a login")

    def stop(self, number: int = signal.SIGTERM) -> None:
        process, self.process = self.process, None
        if process is None or process.poll() is not None:
            return
        self.provider.signal(self.root, process, number)
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            self.provider.signal(self.root, process, signal.SIGKILL)
            process.wait()

    def tool(self, name: str, *args: object, stdin: str | None = None, check: bool = True):
        command = [*self.command(name), *map(str, args)]
        done = subprocess.run(
            command, input=stdin or "", env=os.environ | CREDENTIALS, capture_output=True, text=True, errors="replace"
        )
        assert not (check and done.returncode), f"{name} {args} exited {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def _answers(self) -> bool:
        assert self.process.poll() is None, f"The server exited: {(self.root / 'server.out').read_text()}"
        address = f"{HOST}/{self.port}"
        if driver_config.get_server(address) is None:  # the driver takes a name that it does not know for "local"
            driver_config.register_server(address).host.value = address
        try:
            connect_server(address, user=USER, password=PASSWORD).close()
        except DatabaseError:
            return False
        return True


def build_template(provider: Provider, root: Path) -> None:
    """A root with an engine and a SYSDBA, to be cloned for each test."""
    provider.fill(root)
    server = Server(provider, root, port=0)
    server.tool("isql", "-q", "-b", stdin=f"CREATE DATABASE '{root / _SECURITY}';\n")
    server.tool("isql", "-q", "-b", root / _SECURITY, stdin=f"CREATE USER {USER} PASSWORD '{PASSWORD}'; COMMIT;\n")


def clone_template(template: Path, root: Path) -> None:
    own = shutil.ignore_patterns("lock", "firebird.conf", "databases.conf", "*.log", "*.pid", _SECURITY)
    shutil.copytree(template, root, copy_function=os.link, ignore=own, dirs_exist_ok=True)
    shutil.copy(template / _SECURITY, root)
