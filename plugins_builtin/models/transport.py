"""One HTTP request. An interrupt or a silence ends any stage of it at once."""

import os
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import cast

from hookspecs import Host, ModelError
from plugins_builtin.models.connections import Route
from plugins_builtin.models.http1 import HttpResponse, request_head

_LINGER = 0.25
"""Seconds to wait for the end of a body whose content is complete, so that its connection can be used again."""

_DOWN = 180
"""Seconds to leave a server on this machine that is not running. That is too long for a turn to wait."""

_SMALL = 1 << 16
"""Bytes. A request this small is sent in one piece, and a larger one is not copied."""

type Body = Sequence[bytes | bytearray]
"""In pieces. A request with none is a GET."""


class HttpExchange:
    """`patience` is how many seconds of silence end it, and may be changed along the way."""

    def __init__(self, route: Route, headers: dict[str, str], body: Body, patience: float) -> None:
        self.patience = patience
        self.status = 0
        self.headers: Mapping[str, str] = {}
        """By their names in lower case."""
        self._route = route
        self._request = _request(route, headers, body)
        self._arrivals: SimpleQueue[bytes | socket.socket | Exception | None] = SimpleQueue()
        self._end: Exception | None = None
        self._socket: socket.socket | None = None
        self._reader: threading.Thread | None = None
        self._abandoned = False
        self._lock = threading.Lock()

    def blocks(self) -> Iterator[bytes]:
        """The body. A reader that falls behind gets all that has arrived as one block."""
        while self._end is None:
            blocks = [self._take()]
            while self._end is None and not self._arrivals.empty():
                blocks.append(self._take())
            if block := b"".join(blocks):
                yield block
        self._raise_failure()

    def linger(self) -> None:
        if self._reader:
            self._reader.join(_LINGER)

    def abandon(self) -> None:
        """Hang up, which also tells the server to stop generating."""
        with self._lock:
            self._abandoned = True
            self._arrivals.put(ConnectionAbortedError())
            if self._socket:
                with suppress(OSError):
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def start(self) -> None:
        """Send the request, and wait for the start of its answer. Only one that is still coming needs a thread."""
        steps = self._fetch()
        if self._relay(islice(steps, 1)):
            self._reader = threading.Thread(target=self._relay, args=[steps], name="model reply", daemon=True)
            self._reader.start()
        self._take()
        self._raise_failure()

    def _relay(self, steps: Iterator[bool]) -> bool:
        """Take the steps, and say whether there are more."""
        try:
            return bool(list(steps))
        except Exception as error:
            self._arrivals.put(self._stalled() if isinstance(error, TimeoutError) and self._socket else error)
            return False

    def _fetch(self) -> Iterator[bool]:
        """Pauses once, after the first block of a body that is not yet complete."""
        connection, response = self._open()
        self.status, self.headers = response.status, response.headers
        self._arrivals.put(b"")
        try:
            block = response.read()
            if not response.is_complete:
                self._arrivals.put(block)
                yield True
                while (block := response.read()) and not response.is_complete:
                    self._arrivals.put(block)
            self._uses(None)
        except BaseException:
            connection.close()
            raise
        if response.keeps_alive:
            self._route.keep(connection)
        else:
            connection.close()
        self._arrivals.put(block)
        self._arrivals.put(None)

    def _open(self) -> tuple[socket.socket, HttpResponse]:
        """A server may close a kept connection just as it is used again. That is no failure, so another is made."""
        if connection := self._route.kept():
            with suppress(ConnectionError):
                return connection, self._ask(connection)
            self._uses(None)
        connection = self._connected()
        return connection, self._ask(connection)

    def _connected(self) -> socket.socket:
        """Nothing can break off looking up a name or connecting, so a thread does it, and may be left behind."""

        def attempt() -> None:
            try:
                self._arrivals.put(self._route.connect())
            except Exception as error:
                self._arrivals.put(error)

        threading.Thread(target=attempt, name="model connection", daemon=True).start()
        if isinstance(arrival := self._next(), Exception):
            raise arrival
        return cast("socket.socket", arrival)

    def _ask(self, connection: socket.socket) -> HttpResponse:
        try:
            self._uses(connection)
            connection.settimeout(self.patience)
            with suppress(BrokenPipeError, ConnectionResetError):  # a server may answer before it has read all
                for part in self._request:
                    connection.sendall(part)
            return HttpResponse(connection)
        except BaseException:
            connection.close()
            raise

    def _uses(self, connection: socket.socket | None) -> None:
        """Note which socket to shut on an interrupt."""
        with self._lock:
            if self._abandoned:
                raise ConnectionAbortedError
            self._socket = getattr(connection, "socket", connection)  # TLS inside TLS wraps the socket

    def _stalled(self) -> TimeoutError:
        return TimeoutError(f"it stalled for {self.patience:g} s")

    def _next(self) -> bytes | socket.socket | Exception | None:
        try:
            return self._arrivals.get(timeout=self.patience)
        except Empty:
            return self._stalled()

    def _take(self) -> bytes:
        arrival = self._next()
        if isinstance(arrival, bytes):
            return arrival
        self._end = arrival if isinstance(arrival, Exception) else EOFError()
        return b""

    def _raise_failure(self) -> None:
        if self._end is None or isinstance(self._end, EOFError):
            return
        if isinstance(self._end, ModelError):
            raise self._end
        message = f"The request to {self._route.name} failed: {self._end}"
        if isinstance(self._end, ConnectionRefusedError) and self._route.is_loopback:
            raise ModelError(f"{message}\nIs the model server running?", "unavailable", _DOWN)
        raise ModelError(message, "unavailable" if isinstance(self._end, OSError) else "other")


def _request(route: Route, headers: dict[str, str], body: Body) -> Body:
    """The pieces to send. A header of the caller's replaces one of ours, in any letter case."""
    size = sum(map(len, body))
    own = route.headers | ({"Content-Length": str(size)} if body else {})
    by_name = {name.lower(): (name, value) for name, value in (*own.items(), *headers.items())}
    pieces = request_head("POST" if body else "GET", route.target, dict(by_name.values())), *body
    return pieces if size > _SMALL else [b"".join(pieces)]


@contextmanager
def exchange(
    host: Host, url: str, headers: dict[str, str], body: Body, patience: float, *, on_device: bool = False
) -> Iterator[HttpExchange]:
    """Send a request over the session's connections, and wait for the headers of its answer."""
    key = f"route {os.getpid()} {on_device} {url}"
    route = host.memo[key] = host.memo.get(key) or Route(url, host.memo, on_device=on_device)
    started = HttpExchange(route, headers, body, patience)
    try:
        with host.on_interrupt(started.abandon):
            started.start()
            yield started
    finally:
        started.abandon()
