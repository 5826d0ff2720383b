"""What a worker with `[permissions] session` does beside its calls: hear run events, and ask from threads of its own.

Each has a socket to itself, so that neither waits for a call, or makes one wait.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from harness_core.errors import HarnessError, PluginError
from harness_core.host.fork_server import ForkServerClient, Watch, WorkerConnection, decoded_message, size_of
from harness_core.host.runtime import Unavailable
from harness_core.worker import wire

_TICK = 0.1
_REST = 0.002
"""Seconds after each request of a thread, which no time limit holds."""


class SideChannel:
    """Like a `WorkerConnection`, but closing it kills nothing. The worker is replaced before its next call."""

    def __init__(self, channel: socket.socket, tick: float | None) -> None:
        channel.settimeout(tick)
        self.closed = False
        self._channel = channel

    def send(self, frame: bytes, watch: Watch) -> None:
        rest = memoryview(frame)
        while rest:
            rest = rest[self._transfer(self._channel.send, rest, watch) :]

    def receive(self, watch: Watch) -> wire.ToHost:
        return decoded_message(self._read(size_of(self._read(wire.HEADER, watch)), watch))

    def close(self) -> None:
        """Another thread may be using the socket, which is freed once that has let go."""
        self.closed = True
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._channel.close()

    def _read(self, size: int, watch: Watch) -> bytearray:
        rest = memoryview(data := bytearray(size))
        while rest:
            rest = rest[self._transfer(self._channel.recv_into, rest, watch) :]
        return data

    def _transfer(self, move: Callable[[memoryview], int], data: memoryview, watch: Watch) -> int:
        watch()
        with suppress(ConnectionError):
            try:
                if moved := move(data):
                    return moved
            except TimeoutError:
                return 0
        raise Unavailable("was ended in another call") if self.closed else PluginError("exited")


class SessionConnection(WorkerConnection):
    """A worker with the two side channels. `serve` answers what its threads ask."""

    def __init__(
        self,
        fork_server: ForkServerClient,
        printed: Callable[[bytes], None],
        serve: Callable[[wire.ServiceRequest], bytes],
    ) -> None:
        super().__init__(fork_server, printed)
        (events, their_events), (threads, their_threads) = socket.socketpair(), socket.socketpair()
        self.events, self._threads = SideChannel(events, _TICK), SideChannel(threads, None)
        self._theirs = [their_events, their_threads]
        threading.Thread(target=self._serve_threads, args=[serve], name="plugin threads", daemon=True).start()

    def is_ready(self) -> bool:
        return not (self.events.closed or self._threads.closed) and super().is_ready()

    def send(self, frame: bytes, watch: Watch) -> None:
        """The worker's ends of the side channels go with the start of the first message."""
        if self._theirs:
            with suppress(OSError):  # the rest of the message fails too, and says why
                socket.send_fds(self._channel, [frame[: wire.HEADER]], [end.fileno() for end in self._theirs])
            self._let_go()
            frame = frame[wire.HEADER :]
        super().send(frame, watch)

    def close(self) -> None:
        self._let_go()
        self.events.close()
        self._threads.close()
        super().close()

    def _let_go(self) -> None:
        while self._theirs:
            self._theirs.pop().close()

    def _serve_threads(self, serve: Callable[[wire.ServiceRequest], bytes]) -> None:
        try:
            with suppress(HarnessError):
                while isinstance(request := self._threads.receive(lambda: None), wire.ServiceRequest):
                    self._threads.send(serve(request), lambda: None)
                    time.sleep(_REST)
        finally:
            self._threads.close()
