"""Ports that stay a test's own while its server is down."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

HOST = "127.0.0.1"
_BELOW_EPHEMERAL = range(15000, 30000)  # an outgoing connection never takes one of these


@contextmanager
def reserved_port() -> Iterator[int]:
    """Holding the UDP port of the same number tells other test processes that it is taken."""
    for port in random.SystemRandom().sample(_BELOW_EPHEMERAL, 200):
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind((HOST, port))
                with socket.socket() as trial:
                    trial.bind((HOST, port))
            except OSError:
                continue
            yield port
            return
    raise RuntimeError("No free port was found")
