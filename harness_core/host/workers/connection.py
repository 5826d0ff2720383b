"""The host's connection to a worker. Nothing on it can block the host: every wait is short, with `check` between them.

A worker with `[permissions] session` has two side channels as well, for run events and for its own threads, so that
neither waits for a call or makes one wait.
"""

import os
import select
import signal
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import closing, suppress

import msgspec

from harness_core.errors import HarnessError, PluginError
from harness_core.host.loaded_plugin import Unavailable
from harness_core.host.workers.fork_server import ForkServerClient
from harness_core.worker import wire
from harness_core.worker.confine.bounds import MAX_PROCESSES, MAX_THREADS

_TICK_MS = 100
_BLOCK = 1 << 16
_STACK_SECONDS = 0.5
_REST = 0.002
"""Seconds after each request of a thread, which no time limit holds."""

type Check = Callable[[], None]
"""Raises when the wait should end."""
type Serve = Callable[[wire.ServiceRequest], bytes]


class Channel:
    """Messages on one socket to a worker. Closing it kills nothing: the worker is replaced before its next call."""

    def __init__(self, end: socket.socket, tick_ms: int | None = _TICK_MS) -> None:
        self.closed = False
        self._socket = end
        self._socket.setblocking(False)
        self._tick_ms = tick_ms
        self._poll = select.poll()
        self._poll.register(end, select.POLLIN)
        self._received = bytearray()
        weakref.finalize(self, end.close).atexit = False

    def send(self, frame: bytes, check: Check) -> None:
        check()
        rest = memoryview(frame)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                self._poll.modify(self._socket, select.POLLOUT)
                self._wait()
                self._poll.modify(self._socket, select.POLLIN)
                check()
            except ConnectionError:
                raise self._death() from None

    def receive(self, check: Check) -> wire.ToHost:
        self._fill(wire.HEADER, check)
        if (size := int.from_bytes(self._received[: wire.HEADER])) > wire.MAX_MESSAGE:
            raise PluginError(f"sent a message of more than {wire.MAX_MESSAGE >> 20} MiB")
        end = wire.HEADER + size
        self._fill(end, check)
        body = self._received[wire.HEADER : end]
        del self._received[:end]
        try:
            message: wire.ToHost = wire.to_host.decode(body)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise PluginError("sent something that is not a message") from error
        return message

    def close(self) -> None:
        """Another thread may be using the socket, which is freed once that has let go."""
        self.closed = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _fill(self, size: int, check: Check) -> None:
        while len(self._received) < size:
            if self._wait():
                try:
                    data = self._socket.recv(_BLOCK)
                except ConnectionError:
                    data = b""
                if not data:
                    raise self._death()
                self._received += data
            if len(self._received) < size:
                check()

    def _wait(self) -> bool:
        """Whether the socket became ready within a tick."""
        return bool(self._poll.poll(self._tick_ms))

    def _death(self) -> PluginError:
        return Unavailable("was ended in another call") if self.closed else PluginError("exited")


class WorkerConnection(Channel):
    """A fresh worker, with the channel for its calls. `printed` is given its output, and closing this kills it.

    With `serve`, which answers what its threads ask, it has the side channels too.
    """

    def __init__(self, fork_server: ForkServerClient, printed: Callable[[bytes], None], serve: Serve | None) -> None:
        self._fork_server = fork_server
        self._printed = printed
        self._child = fork_server.fork(channels=3 if serve else 1)
        self._exit_code: int | None = None
        self._is_killed = False
        self._killing = threading.Lock()
        calls, *sides = self._child.channels
        super().__init__(calls)
        self._close_output = weakref.finalize(self, os.close, self._child.output)
        self._close_output.atexit = False
        os.set_blocking(self._child.output, False)
        self._poll.register(self._child.output, select.POLLIN)
        self._sides = [Channel(sides[0]), Channel(sides[1], tick_ms=None)] if serve else []
        self.events = self._sides[0] if serve else None
        if serve:
            threading.Thread(target=_serve, args=[self._sides[1], serve], name="plugin threads", daemon=True).start()

    def is_ready(self) -> bool:
        """Whether an idle worker is still there, and has sent nothing out of turn."""
        if self.closed or self._received or (self._sides and any(side.closed for side in self._sides)):
            return False
        ready = self._poll.poll(0)
        return not ready or all(descriptor == self._child.output for descriptor, _ in ready)

    def ask_for_stack(self) -> None:
        """Have a busy worker print where it is."""
        if self._is_held():
            with suppress(ProcessLookupError):
                os.kill(self._child.pid, wire.STACK_SIGNAL)

    def stack(self) -> str:
        """Where a busy worker is."""
        if not self._is_held():
            return ""
        self._drain()
        self.ask_for_stack()
        text, deadline, output = b"", time.monotonic() + _STACK_SECONDS, select.poll()
        output.register(self._child.output, select.POLLIN)
        while (left := deadline - time.monotonic()) > 0 and output.poll(50 if text else left * 1000):
            if not (more := os.read(self._child.output, _BLOCK)):
                break
            text = (text + more)[:_BLOCK]
        return text.decode(errors="replace")

    def hang_up(self, check: Check) -> None:
        """Tell an idle worker that it is done, and wait while it runs its `atexit` handlers."""
        if self.is_ready() and self._is_held():
            with suppress(HarnessError, OSError):
                check()
                self._socket.shutdown(socket.SHUT_WR)
                while not self._wait():
                    check()

    def kill(self) -> None:
        """End it with all that it started. Unlike `close`, this is safe while another thread is calling it."""
        with self._killing:
            if not self._is_killed:
                self._is_killed = True
                self._exit_code = self._fork_server.kill(self._child)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            for side in self._sides:
                side.close()
            self.kill()
            self._drain()
            self._socket.close()
            self._close_output()

    def _is_held(self) -> bool:
        return not self._is_killed and self._fork_server.holds(self._child)

    def _wait(self) -> bool:
        ready = False
        for descriptor, _ in wire.ready_soon(self._poll) or self._poll.poll(_TICK_MS):
            if descriptor != self._child.output:
                ready = True
            elif not self._drain():
                self._poll.unregister(descriptor)
        return ready

    def _drain(self) -> bool:
        """Take what the worker has printed. False once it can print no more."""
        with suppress(BlockingIOError):
            if not (output := os.read(self._child.output, _BLOCK)):
                return False
            self._printed(output)
        return True

    def _death(self) -> PluginError:
        self.close()
        if self._exit_code == wire.OVER_LIMIT:
            return PluginError(f"started more than {MAX_PROCESSES} processes or {MAX_THREADS} threads and was killed")
        if self._exit_code is None:
            return Unavailable("lost its worker, because the fork server died")
        if self._exit_code >= 0:
            return PluginError(f"exited with status {self._exit_code}")
        return PluginError(f"died ({signal.strsignal(-self._exit_code)})")


def _serve(threads: Channel, serve: Serve) -> None:
    with closing(threads), suppress(HarnessError):
        while isinstance(request := threads.receive(lambda: None), wire.ServiceRequest):
            threads.send(serve(request), lambda: None)
            time.sleep(_REST)
