"""The wall time and the peak memory of a whole command."""

import os
import pty
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

FBREPLAY = (sys.executable, "-m", "fbreplay")

# A child's peak memory starts at its parent's size, so a small process starts the command.
_STARTER = """
import os, sys, time
start = time.perf_counter()
nowhere = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=nowhere), 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss)
"""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float = 0


def measure(*command: object, expect: int = 0, env: dict[str, str] | None = None) -> Cost:
    words = [str(word) for word in command]
    done = subprocess.run(
        [sys.executable, "-S", "-c", _STARTER, *words], env=env or os.environ, capture_output=True, text=True
    )
    code, seconds, kilobytes = done.stdout.split()
    if int(code) != expect:
        raise RuntimeError(f"{' '.join(words)} exited {code}, not {expect}\n{done.stderr}")
    return Cost(float(seconds), int(kilobytes) * 1024 / 1e6)


def time_until(text: bytes, *command: object, env: dict[str, str]) -> Cost:
    """Until the command has written this text to its terminal. It then runs on to its end."""
    ours, theirs = pty.openpty()
    start = time.perf_counter()
    seconds = None
    screen = b""
    with subprocess.Popen([str(word) for word in command], env=env, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with suppress(OSError):  # the end of a terminal's output
            while more := os.read(ours, 1 << 16):
                screen += more
                if seconds is None and text in screen:
                    seconds = time.perf_counter() - start
    os.close(ours)
    if seconds is None:
        raise RuntimeError(f"The command never showed {text!r}:\n{screen.decode()}")
    return Cost(seconds)
