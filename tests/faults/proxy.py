"""A TCP proxy to the lab's server, which can break a connection at a chosen moment."""

import socket
import threading
from contextlib import suppress
from typing import Self

from lab.ports import HOST


class Link:
    """One client's connection. Each trap springs on the client's next request."""

    def __init__(self, client: socket.socket, port: int) -> None:
        self._client, self._server = client, socket.create_connection((HOST, port))
        self._trap: str | None = None
        self._held = b""
        self.on_answer = lambda: None
        """Called when the lost answer has come, before the client sees the cut."""
        self.sprung, self._answered = threading.Event(), threading.Event()
        for end in (self._client, self._server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for pump in (self._requests, self._answers):
            threading.Thread(target=pump, daemon=True).start()

    def lose_request(self) -> None:
        self._trap = "lose"

    def lose_answer(self) -> None:
        self._trap = "answer"

    def delay_request(self) -> None:
        """The client sees a cut; the server sees nothing until `deliver`."""
        self._trap = "delay"

    def go_silent(self) -> None:
        """One more answer gets through. After that the client's socket stays open, and nothing comes."""
        self._trap = "silent"

    def deliver(self) -> None:
        """Send the delayed request, and wait for the server to answer it or hang up."""
        with suppress(OSError):
            self._server.sendall(self._held)
        assert self._answered.wait(30)

    def close(self) -> None:
        for end in (self._client, self._server):
            _cut(end)
            end.close()

    def _requests(self) -> None:
        with suppress(OSError):
            while data := self._client.recv(1 << 16):
                if self._trap == "silent" and self.sprung.is_set():
                    continue
                if self._trap == "delay":
                    self._held = data
                    _cut(self._client)
                    self.sprung.set()
                    return
                if self._trap == "lose":
                    self.sprung.set()
                    break
                self._server.sendall(data)
        _cut(self._client, self._server)

    def _answers(self) -> None:
        with suppress(OSError):
            while data := self._server.recv(1 << 16):
                if self._trap == "silent":
                    self.sprung.set()
                    self._client.sendall(data)
                    return
                if self._trap:
                    self.on_answer()
                    self.sprung.set()
                    break
                self._client.sendall(data)
        _cut(self._client, self._server)
        self._answered.set()


class Proxy:
    def __init__(self, port: int) -> None:
        self._target, self._listener = port, socket.create_server((HOST, 0))
        self.address = f"{HOST}/{self._listener.getsockname()[1]}"
        self.links: list[Link] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _cut(self._listener)
        self._listener.close()
        for link in self.links:
            link.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    self.links.append(Link(client, self._target))
                except ConnectionRefusedError:  # the server is down
                    client.close()


def _cut(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
