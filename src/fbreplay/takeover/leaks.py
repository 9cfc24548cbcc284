"""Attachments that the server's applier has left behind.

Before 5.0.4, the applier's attachment stays for good once it has used an external routine, or has written to a replica
that replicates onward. A stuck server leaves another at each try. They look just like the one that is at work.
"""

import time
from collections.abc import Collection

from fbreplay.engine import monitor
from fbreplay.engine.connection import Database

_PAUSE_BETWEEN_SEGMENTS = 0.2
"""Seconds. With the lock free for this long, an applier that is at work has moved on or detached."""


class LeakWatch:
    """Tells attachments that the server has left behind from one that is at work."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: tuple[frozenset[int], bytes] | None = None
        self._since = 0.0

    def are_leaked(self, appliers: Collection[int], control: bytes) -> bool:
        """Call at each look, under the lock, and let go of the lock in between. `control` is the file's content."""
        all_idle = len(monitor.idle_attachments(self._database, appliers)) == len(appliers)
        seen = (frozenset(appliers), control) if all_idle else None
        if seen != self._seen:
            self._seen = seen
            self._since = time.monotonic()
        return all_idle and time.monotonic() - self._since >= _PAUSE_BETWEEN_SEGMENTS
