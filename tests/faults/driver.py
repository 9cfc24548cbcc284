"""Runs the real command line with faults injected: `driver.py FAULTS REPORT ARGUMENT...`.

FAULTS is a JSON list of `harness.Fault`. Each writes a line to the file REPORT as it fires.
"""

import ctypes
import json
import os
import pkgutil
import signal
import sys

from fbreplay.cli.main import main
from fbreplay.errors import UnavailableError
from fbreplay.polling import until
from fbreplay.system import system

_CAPABILITY_VERSION = 0x20080522


def pause() -> None:
    os.read(0, 1)


def send(name: str) -> None:
    os.kill(os.getpid(), signal.Signals[name])


def send_together(*names: str) -> None:
    """All of them arrive before Python runs a handler."""
    with system.holding_signals():
        for name in names:
            signal.raise_signal(signal.Signals[name])


def terminate() -> None:
    """As Task Manager does."""
    os.kill(os.getpid(), 9)


def press(name: str) -> None:
    """Ctrl-C or Ctrl-Break, delivered as a Windows console does: on a new thread. The handler ends the wait."""
    deliver = ctypes.cast(ctypes.windll.kernelbase.CtrlRoutine, ctypes.c_void_p)
    ctypes.windll.kernel32.CreateThread(None, 0, deliver, int(getattr(signal, name)), 0, None)
    until(lambda: False, 30)


def fill_disk(size: int) -> None:
    import resource  # Windows lacks it

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def raise_error() -> None:
    raise UnavailableError("A query of fbreplay's own has failed.")


def obey_permissions() -> None:
    """Give up the capabilities that let root write where the mode forbids it."""
    if os.geteuid() == 0:
        header, nothing = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, nothing) == 0


def inherit_lock(path: str, descriptor: int) -> None:
    """Pause; the next open of this path then gives a descriptor that the test has locked meanwhile."""
    pause()
    real = os.open

    def open_once(name, *args, **options):
        if str(name) != path:
            return real(name, *args, **options)
        os.open = real
        return descriptor

    os.open = open_once


_ALL = (pause, send, send_together, terminate, press, fill_disk, raise_error, obey_permissions, inherit_lock)
ACTIONS = {action.__name__: action for action in _ALL}


def inject(points: list[str], nth: int, action: list, report: str, since: str | None = None) -> None:
    passed = 0
    is_counting = since is None

    def begin(_: str) -> None:
        nonlocal is_counting
        is_counting = True

    def reach(point: str) -> None:
        nonlocal passed
        passed += is_counting
        if passed == nth:
            with open(report, "a") as file:  # noqa: PTH123
                print(point, file=file)
            ACTIONS[action[0]](*action[1:])

    if since:
        _wrap(since, begin)
    for point in points:
        _wrap(point, reach)


def _wrap(point: str, reach) -> None:
    when, target = point.split()
    path, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(path)
    real = getattr(owner, name)

    def wrapper(*args, **options):
        if when == "before":
            reach(point)
        result = real(*args, **options)
        if when == "after":
            reach(point)
        return result

    setattr(owner, name, wrapper)


if __name__ == "__main__":
    faults, report, *sys.argv[1:] = sys.argv[1:]
    for fault in json.loads(faults):
        inject(**fault, report=report)
    main()
