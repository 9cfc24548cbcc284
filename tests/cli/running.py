"""Other ways to run fbreplay than `lab.fbreplay`: with no lab, through bash, and on a pseudo-terminal."""

import json
import os
import pty
import select
import shlex
import subprocess
import sys
from contextlib import contextmanager, suppress

from lab import wait_for

FBREPLAY = (sys.executable, "-m", "fbreplay")
UNPRIVILEGED = (*["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0), *FBREPLAY)
"""fbreplay, bound by the permissions of files even where the tests run as root."""


@contextmanager
def closed(*paths, mode=0):
    """Take these files' permissions away for a while."""
    usual = {path: path.stat().st_mode for path in paths}
    for path in paths:
        path.chmod(mode)
    try:
        yield
    finally:
        for path, its_mode in usual.items():
            path.chmod(its_mode)


def fbreplay(*args, expect, env=None, program=FBREPLAY, stdin=""):
    __tracebackhide__ = True
    if env is None:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("ISC_", "FIREBIRD"))}
    command = [*program, *map(str, args)]
    done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, start_new_session=True)
    assert done.returncode == expect and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def failure(*args, expect, **options):
    """The cause and the next step, which must be both on standard error and in the one JSON document."""
    __tracebackhide__ = True
    done = fbreplay(*args, "--json", expect=expect, **options)
    error = json.loads(done.stdout)["error"]
    assert error["exit_code"] == expect and error["message"] and error["hint"]
    assert done.stderr.startswith(("Error: ", "Refused: ")) and error["hint"] in done.stderr
    return f"{error['message']}\n{error['hint']}"


def in_bash(line, folder, env):
    """Run a line as it was printed."""
    script = f'fbreplay() {{ {shlex.join(FBREPLAY)} "$@"; }}\ncd {shlex.quote(str(folder))}\n{line}'
    return fbreplay(script, expect=0, env=env, program=("bash", "-c"))


def on_terminal(*args, env, expect, answers=()):
    """Type each answer once its prompt has appeared. Returns all that the terminal received."""
    master, slave = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *FBREPLAY, *map(str, args)]
    env = {name: value for name, value in env.items() if name not in ("NO_COLOR", "TTY_COMPATIBLE")}
    process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=env | {"TERM": "xterm"})
    received = bytearray()

    def read():
        with suppress(OSError):
            while select.select([master], [], [], 0)[0]:
                received.extend(os.read(master, 65536))
        return received.decode()

    try:
        for prompt, answer in answers:
            wait_for(lambda: prompt in read() or process.poll() is not None, f"the prompt {prompt!r}", 30)  # noqa: B023
            assert prompt in read()
            os.write(master, answer.encode())
        wait_for(lambda: (read(), process.poll())[1] is not None, "fbreplay to end", 30)
        assert process.returncode == expect and "Traceback" not in read(), read()
        return read()
    finally:
        process.kill()
        process.wait()
        os.close(master)
        os.close(slave)
