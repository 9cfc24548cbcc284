"""A Classic server: a listener, a process for the apply loops, and a process for each connection."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from lab.server import Server
from lab.waiting import wait_for


class ClassicServer(Server):
    mode = "Classic"

    def stop(self, number: int = signal.SIGTERM) -> None:
        """Stop the listener, then kill what is left of its process group, as a service manager does."""
        listener = self.process
        if listener is None:
            return
        super().stop(number)
        with suppress(ProcessLookupError):
            os.killpg(listener.pid, signal.SIGKILL)
        wait_for(lambda: not _group_is_alive(listener.pid), "the server's processes to end")


def _group_is_alive(group: int) -> bool:
    """Zombies do not count: in a container there may be no process that collects them."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, its_group = path.read_text().rpartition(")")[2].split()[:3]
            if int(its_group) == group and state != "Z":
                return True
    return False
