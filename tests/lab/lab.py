"""The lab as tests see it: replication, and fbreplay run on it as an administrator would."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lab import forked
from lab.accounts import TESTER, Account
from lab.replication import Replication
from lab.server import CREDENTIALS


class Lab(Replication):
    _operator: Account | None = None
    may_fork = False
    """Spare a plain command its imports. A benchmark must not."""

    @property
    def operator(self) -> Account:
        """Who runs fbreplay: the server's account, except inside `as_root`."""
        return self._operator or self.server.account

    @contextmanager
    def as_root(self) -> Iterator[None]:
        """Run fbreplay as root. Where the tests do not run as root, there is only their own account."""
        self._operator = TESTER
        try:
            yield
        finally:
            self._operator = None

    @property
    def python(self) -> list[str]:
        """The command that starts the interpreter as the operator."""
        return [*self.operator.launcher(reads_all=True), sys.executable]

    @property
    def where(self) -> tuple:
        """The options that name the replica."""
        return ("--config", self.config)

    @property
    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name not in ("FIREBIRD", "FORCE_COLOR")}
        return inherited | CREDENTIALS | {"COLUMNS": "120"}

    @property
    def forks(self) -> bool:
        """Is a plain command forked?"""
        return self.may_fork and self.operator == TESTER and forked.suits(self.environment)

    def fbreplay(
        self,
        *args: object,
        expect: int | None = 0,
        where: bool = True,
        stdin: str | None = None,
        env: dict[str, str | None] | None = None,
    ) -> subprocess.CompletedProcess:
        """`env` adds to the environment; a value of None removes that variable."""
        __tracebackhide__ = True
        words = [str(word) for word in (*args, *(self.where if where else ()))]
        if self.forks and stdin is None and env is None:
            return _checked(forked.run(words, self.environment), expect)
        return self._run([*self.python, "-m", "fbreplay", *words], expect, stdin, env)

    def json(self, *args: object, expect: int | None = 0, **options) -> Any:
        __tracebackhide__ = True
        return json.loads(self.fbreplay(*args, "--json", expect=expect, **options).stdout)

    def run_remedy(self, remedy: dict, expect: int | None = 0) -> Any:
        """Run a remedy's command as diagnose printed it."""
        __tracebackhide__ = True
        program, *args = remedy["command"]
        if program == "fbreplay":
            return self.json(*args, "--yes", expect=expect, where=False)
        command = self.server.command(program) if program == "gfix" else [program]
        return self._run([*command, *args], expect)

    def _run(self, command: list, expect: int | None, stdin: str | None = None, env: dict | None = None):
        __tracebackhide__ = True
        environment = {name: value for name, value in (self.environment | (env or {})).items() if value is not None}
        command = [str(part) for part in command]
        done = subprocess.run(
            command, input=stdin or "", env=environment, capture_output=True, text=True, start_new_session=True
        )
        return _checked(done, expect)


def _checked(done: subprocess.CompletedProcess, expect: int | None) -> subprocess.CompletedProcess:
    __tracebackhide__ = True
    report = f"{' '.join(done.args)}\nexited {done.returncode}\n--- stdout\n{done.stdout}\n--- stderr\n{done.stderr}"
    if expect not in (None, done.returncode) or "Traceback" in done.stdout + done.stderr:
        raise AssertionError(f"Expected exit code {expect} and no traceback from\n{report}")
    return done
