"""`fbreplay watch` in the background, and its events."""

import json
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import faults
from faults.harness import Fault

from lab import wait_for


def write_settings(lab, text="", primary=True):
    """`text` follows the replica's own table."""
    entry = f"[[replica]]\ndatabase = '{lab.replica_path}'\n"
    entry += f"primary = '{lab.primary_dsn}'\n" if primary else ""
    (lab.root / "fbreplay.toml").write_text(entry + text)


class Watch:
    def __init__(self, lab, *options, fault: Fault | None = None):
        self._output = lab.root / "watch.jsonl"
        self._errors = lab.root / "watch.errors"
        self.fired = lab.root / "watch.fired"
        self.fired.write_text("")
        lab.operator.own(self.fired)
        program = ["-m", "fbreplay"]
        if fault:
            program = [Path(faults.__file__).with_name("driver.py"), json.dumps([vars(fault)]), self.fired]
        words = [*lab.python, *program, "watch", "--interval", 0.2, "--json", "--config", lab.config, *options]
        self._events = []
        self._seen = 0
        with self._output.open("w") as output, self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                list(map(str, words)),
                env=lab.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        self._read = 0

    @property
    def errors(self):
        return self._errors.read_text()

    def events(self, kind=None):
        with self._output.open("rb") as output:
            output.seek(self._read)
            lines = [line for line in output if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        self._events += map(json.loads, lines)
        return [event for event in self._events if kind in (None, event["event"])]

    def wait(self, kind, **members):
        """The next event of this kind, after the one that was last waited for."""

        def found():
            for index, event in enumerate(self.events()[self._seen :], self._seen):
                if event["event"] == kind and members.items() <= event.items():
                    self._seen = index + 1
                    return event
            assert self.process.poll() is None, self.errors
            return None

        try:
            return wait_for(found, f"the event {kind} {members}")
        except AssertionError as error:
            raise AssertionError("\n".join([str(error), *map(str, self.events()[-12:])])) from None

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.errors
        assert self.events()[-1]["event"] == "stop" and "Traceback" not in self.errors, self.errors

    def kill(self):
        self.process.kill()
        self.process.wait()

    def memory(self):
        """Resident, in MB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024


@contextmanager
def watching(lab, *options, fault=None):
    watch = Watch(lab, *options, fault=fault)
    try:
        yield watch
        if watch.process.poll() is None:
            watch.stop()
    finally:
        watch.kill()
