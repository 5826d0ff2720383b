"""The host's end of the fork server, and its connection to each worker.

Nothing on a connection can block the host: every wait is short, and `watch` is asked between them.
"""

import os
import resource
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

import msgspec

from harness_core.errors import HarnessError, PluginError
from harness_core.host.runtime import Unavailable
from harness_core.sandbox.interpreter import clean_python
from harness_core.sandbox.process import kill, start
from harness_core.storage import forks
from harness_core.worker import wire
from harness_core.worker.confine.bounds import MAX_PROCESSES, MAX_THREADS
from harness_core.worker.debugging import STACK_SIGNAL
from harness_core.worker.wire import ORDER_SIZE

_PATIENCE = 30
_DESCRIPTORS = 10_240
"""The most that macOS grants. A hundred sessions with workers need more than the usual 256 or 1,024."""


class _ForkServerProcess(NamedTuple):
    process: subprocess.Popen[bytes]
    control: socket.socket


class Child(NamedTuple):
    """A fresh worker. Its standard output and error arrive on the pipe `output`."""

    pid: int
    channel: socket.socket
    output: int
    server: _ForkServerProcess


class ForkServerClient:
    def __init__(self) -> None:
        forks.in_each_process(self._reset)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := _DESCRIPTORS if hard < 0 else min(hard, _DESCRIPTORS)):
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

    def warm(self) -> None:
        """Start the server without waiting for it, so that it loads while the host does something else."""
        with self._lock, suppress(OSError):  # `fork` tries again, and says why it fails
            self._running()

    def fork(self) -> Child:
        try:
            with suppress(ConnectionError):  # the server has only just died, and the next try starts another
                return self._fork()
            return self._fork()
        except OSError as error:
            raise PluginError(f"Cannot start a process for the plugin: {error}.") from error

    def kill(self, child: Child) -> int | None:
        """End a worker and all that it started. The result is its exit code, unless it died with its server."""
        with self._lock, suppress(OSError):
            if child.server is self._server:
                return self._order(child.server, child.pid, [])
        return None

    def holds(self, child: Child) -> bool:
        """Whether a worker is this process's, and not yet reaped, so that its pid is still its own."""
        return child.server is self._server and child.server.process.poll() is None

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _reset(self) -> None:
        self._server: _ForkServerProcess | None = None
        self._lock = threading.Lock()

    def _fork(self) -> Child:
        with self._lock, ExitStack() as ours, ExitStack() as theirs:
            channel, their_channel = socket.socketpair()
            ours.enter_context(channel)
            theirs.enter_context(their_channel)
            output, writer = os.pipe()
            ours.callback(os.close, output)
            theirs.callback(os.close, writer)
            pid = self._order(server := self._running(), 0, [their_channel.fileno(), writer])
            ours.pop_all()
            return Child(pid, channel, output, server)

    def _order(self, server: _ForkServerProcess, pid: int, descriptors: list[int]) -> int:
        try:
            socket.send_fds(server.control, [b"%*d" % (ORDER_SIZE, pid)], descriptors)
            if not (answer := server.control.recv(ORDER_SIZE)):
                raise ConnectionError("the fork server has died")
            return int(answer)
        except BaseException:
            self._stop()  # an answer may still come, and would be taken for the next order's
            raise

    def _running(self) -> _ForkServerProcess:
        if self._server is None or self._server.process.poll() is not None:
            self._stop()
            self._server = _start()
        return self._server

    def _stop(self) -> None:
        server, self._server = self._server, None
        if server:
            forks.release(server.control.fileno())
            server.control.close()
            try:
                server.process.wait(5)
            except subprocess.TimeoutExpired:
                kill(server.process)


def _start() -> _ForkServerProcess:
    control, theirs = socket.socketpair()
    with theirs:
        process = start(
            clean_python("forkserver", str(theirs.fileno())),
            stdout=subprocess.DEVNULL,
            stderr=None,
            cwd="/",
            env={"LANG": "C.UTF-8", "PATH": os.environ.get("PATH", os.defpath)},
            pass_fds=[theirs.fileno()],
        )
    forks.keep_from_children(control.fileno())  # the server ends the workers when this closes
    control.settimeout(_PATIENCE)
    return _ForkServerProcess(process, control)


_TICK_MS = 100
_BLOCK = 1 << 16
_STACK_SECONDS = 0.5

Watch = Callable[[], None]
"""Raises when the wait should end."""


def size_of(header: bytearray) -> int:
    if (size := int.from_bytes(header)) > wire.MAX_MESSAGE:
        raise PluginError(f"sent a message of more than {wire.MAX_MESSAGE >> 20} MiB")
    return size


def decoded_message(body: bytearray) -> wire.ToHost:
    try:
        message: wire.ToHost = wire.to_host.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise PluginError("sent something that is not a message") from error
    return message


class WorkerConnection:
    def __init__(self, fork_server: ForkServerClient, printed: Callable[[bytes], None]) -> None:
        self._fork_server = fork_server
        self._printed = printed
        self._child = fork_server.fork()
        self._channel = self._child.channel
        self._channel.setblocking(False)
        os.set_blocking(self._child.output, False)
        self._poll = select.poll()
        self._poll.register(self._channel, select.POLLIN)
        self._poll.register(self._child.output, select.POLLIN)
        self._received = bytearray()
        self._exit_code: int | None = None
        self.closed = False

    def is_ready(self) -> bool:
        """Whether an idle worker is still there, and has sent nothing out of turn."""
        if self.closed or self._received:
            return False
        return not (ready := self._poll.poll(0)) or all(descriptor == self._child.output for descriptor, _ in ready)

    def send(self, frame: bytes, watch: Watch) -> None:
        rest = memoryview(frame)
        while rest:
            try:
                rest = rest[self._channel.send(rest) :]
            except BlockingIOError:
                self._poll.modify(self._channel, select.POLLOUT)
                self._wait(watch)
                self._poll.modify(self._channel, select.POLLIN)
            except ConnectionError:
                raise self._death() from None

    def receive(self, watch: Watch) -> wire.ToHost:
        self._fill(wire.HEADER, watch)
        self._fill(end := wire.HEADER + size_of(self._received[: wire.HEADER]), watch)
        body = self._received[wire.HEADER : end]
        del self._received[:end]
        return decoded_message(body)

    def stack(self) -> str:
        """Have a busy worker print where it is."""
        text, deadline = b"", time.monotonic() + _STACK_SECONDS
        if not self.closed and self._fork_server.holds(self._child):
            self._drain()
            with suppress(ProcessLookupError):
                os.kill(self._child.pid, STACK_SIGNAL)
            output = select.poll()
            output.register(self._child.output, select.POLLIN)
            while (left := deadline - time.monotonic()) > 0 and output.poll(50 if text else left * 1000):
                if not (more := os.read(self._child.output, _BLOCK)):
                    break
                text = (text + more)[:_BLOCK]
        return text.decode(errors="replace")

    def hang_up(self, watch: Watch) -> None:
        """Tell an idle worker that it is done, and wait while it runs its `atexit` handlers."""
        if self.is_ready() and self._fork_server.holds(self._child):
            with suppress(HarnessError, OSError):
                watch()
                self._channel.shutdown(socket.SHUT_WR)
                while not self._wait(watch):
                    pass

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._exit_code = self._fork_server.kill(self._child)
            self._drain()
            self._channel.close()
            os.close(self._child.output)

    def _fill(self, size: int, watch: Watch) -> None:
        while len(self._received) < size:
            if self._wait(watch):
                try:
                    data = self._channel.recv(_BLOCK)
                except ConnectionError:
                    data = b""
                if not data:
                    raise self._death()
                self._received += data

    def _wait(self, watch: Watch) -> bool:
        watch()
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
