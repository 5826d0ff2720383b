"""One HTTP request. An interrupt or a silence ends any stage of it at once."""

import os
import socket
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from hookspecs import Host, ModelError
from plugins_builtin.models.connections import Route
from plugins_builtin.models.http1 import HttpResponse, request_head

_LINGER = 0.25
"""Seconds to wait for the end of a body whose content is complete, so that its connection can be used again."""

_DOWN = 180
"""Seconds to leave a server on this machine that is not running. That is too long for a turn to wait."""

_BLOCK = 1 << 16
"""Bytes that are read at once. A request that is no larger is sent in one piece, and a larger one is not copied."""

type Body = Sequence[bytes | bytearray]
"""In pieces. A request with none is a GET."""


class HttpExchange:
    """One request and its answer. `timeout` is how many seconds of silence end it, and may be changed on the way."""

    response: HttpResponse

    def __init__(self, route: Route, timeout: float) -> None:
        self.timeout = timeout
        self._route = weakref.proxy(route)  # this lasts until the collector runs, and must keep no connection open
        self._connection: socket.socket | None = None
        self._is_abandoned = False
        self._may_go_on = threading.Event()
        self._lock = threading.Lock()

    def start(self, request: Body) -> None:
        """Send the request, and wait for the head of its answer."""
        with self._explaining_failure():
            if connection := self._route.kept():
                with suppress(ConnectionError):  # a server may close it just as it is used again, which is no failure
                    self.response = self._ask(connection, request)
                    return
                self.close()
            self.response = self._ask(self._connect(), request)

    def blocks(self) -> Iterator[bytes]:
        """The body, as it arrives."""
        with self._explaining_failure():
            yield from iter(self.response.read, b"")

    def finish(self) -> None:
        """Keep the connection for the next request, if the server is done with this one."""
        self.timeout = _LINGER
        with suppress(OSError, ModelError):
            self.response.read()
        with self._lock:
            if self._connection and self.response.keeps_alive and not self._is_abandoned:
                self._route.keep(self._connection)
                self._connection = None

    def abandon(self) -> None:
        """From any thread. Hanging up also tells the server to stop generating."""
        with self._lock, suppress(OSError):
            self._is_abandoned = True
            self._may_go_on.set()
            if self._connection:
                plain = getattr(self._connection, "socket", self._connection)  # TLS inside TLS wraps the socket
                socket.socket.shutdown(plain, socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _connect(self) -> socket.socket:
        """Nothing can break off looking up a name or connecting, so a thread does it, and may be left behind."""
        outcomes: list[socket.socket | Exception] = []

        def attempt() -> None:
            try:
                outcomes.append(self._route.connect())
            except Exception as error:
                outcomes.append(error)
            self._may_go_on.set()

        threading.Thread(target=attempt, name="model connection", daemon=True).start()
        if not self._may_go_on.wait(self.timeout):
            raise TimeoutError(f"it stalled for {self.timeout:g} s")
        outcome = outcomes[0] if outcomes else ConnectionAbortedError()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _ask(self, connection: socket.socket, request: Body) -> HttpResponse:
        with self._lock:
            self._connection = connection
            if self._is_abandoned:
                raise ConnectionAbortedError
        connection.settimeout(self.timeout)
        with suppress(BrokenPipeError, ConnectionResetError):  # a server may answer before it has read all
            for piece in request:
                connection.sendall(piece)
        return HttpResponse(lambda: self._receive(connection))

    def _receive(self, connection: socket.socket) -> bytes:
        """Wait for data, and take all that has come. TLS gives one record at a time, which may be one token."""
        connection.settimeout(self.timeout)
        data = connection.recv(_BLOCK)
        connection.settimeout(0)
        with suppress(OSError):  # nothing more is waiting, or else the next call finds the connection closed
            while len(data) < _BLOCK and (more := connection.recv(_BLOCK)):
                data += more
        if self._is_abandoned:
            raise ConnectionAbortedError
        return data

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            has_stalled = isinstance(error, TimeoutError) and self._connection
            why = f"it stalled for {self.timeout:g} s" if has_stalled else error
            message = f"The request to {self._route.name} failed: {why}"
            if isinstance(error, ConnectionRefusedError) and self._route.is_loopback:
                raise ModelError(f"{message}\nIs the model server running?", "unavailable", _DOWN) from error
            raise ModelError(message, "unavailable" if isinstance(error, OSError) else "other") from error


def _request(route: Route, headers: dict[str, str], body: Body) -> Body:
    """The pieces to send. A header of the caller's replaces one of ours, in any letter case."""
    size = sum(map(len, body))
    own = route.headers | ({"Content-Length": str(size)} if body else {})
    by_name = {name.lower(): (name, value) for name, value in (*own.items(), *headers.items())}
    pieces = request_head("POST" if body else "GET", route.target, dict(by_name.values())), *body
    return pieces if size > _BLOCK else [b"".join(pieces)]


@contextmanager
def exchange(
    host: Host, url: str, headers: dict[str, str], body: Body, timeout: float, *, on_device: bool = False
) -> Iterator[HttpExchange]:
    """Send a request over the session's connections, and wait for the headers of its answer."""
    key = f"route {os.getpid()} {on_device} {url}"
    route = host.memo[key] = host.memo.get(key) or Route(url, host.memo, on_device=on_device)
    with closing(HttpExchange(route, timeout)) as started, host.on_interrupt(started.abandon):
        started.start(_request(route, headers, body))
        yield started
        started.finish()
