"""Run fbreplay without what Windows lacks. Other packages still see the true platform, since they must run here."""

import importlib
import os
import pkgutil
import signal
import sys


class WindowsSys:
    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)


def main():
    # On Windows these take other branches. Here they need the modules that are about to go.
    for name in ("typer", "firebird.driver", "subprocess", "getpass", "shutil", "tempfile"):
        importlib.import_module(name)
    sys.modules.update(dict.fromkeys(("fcntl", "pwd", "grp", "termios", "resource")))
    for name in ("pread", "pwrite", "geteuid", "getuid", "fork", "chown", "fchown"):
        delattr(os, name)
    del signal.SIGHUP, signal.SIGKILL, signal.SIGPIPE

    import fbreplay

    for found in pkgutil.walk_packages(fbreplay.__path__, "fbreplay."):
        if found.name != "fbreplay.__main__":
            module = importlib.import_module(found.name)
            if hasattr(module, "sys") and found.name != "fbreplay.engine.client":  # it loads this system's library
                module.sys = WindowsSys()
    sys.modules["fbreplay.cli.main"].main()


if __name__ == "__main__":
    main()
