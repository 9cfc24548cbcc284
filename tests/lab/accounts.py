"""The accounts that run a server and fbreplay."""

import os
import pwd
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    def launcher(self, reads_all: bool = False) -> list[str]:
        """The words that run a command as this account.

        `reads_all` keeps root's capability to read, and no other. Python needs it, since the interpreter and the
        checkout may lie in root's home. Such a process still cannot write to root's files.
        """
        if self == TESTER:
            return []
        words = ["setpriv", f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups"]
        if reads_all:
            words += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        user = pwd.getpwuid(self.uid)
        return [*words, "env", f"HOME={user.pw_dir}", f"USER={user.pw_name}", f"LOGNAME={user.pw_name}"]

    def own(self, *paths: Path) -> None:
        """Give this account files that the tests have made."""
        if self == TESTER:
            return
        for path in paths:
            os.chown(path, self.uid, self.gid)


TESTER = Account(os.geteuid(), os.getegid())


def unprivileged_account() -> Account:
    """The account `nobody` if the tests run as root, and otherwise their own."""
    if TESTER.uid != 0:
        return TESTER
    nobody = pwd.getpwnam("nobody")
    return Account(nobody.pw_uid, nobody.pw_gid)
