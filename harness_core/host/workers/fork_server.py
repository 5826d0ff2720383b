"""The host's end of the fork server."""

import os
import resource
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import msgspec

from harness_core.errors import PluginError
from harness_core.sandbox.interpreter import clean_python
from harness_core.sandbox.process import kill, socket_pair, start
from harness_core.storage import forks
from harness_core.worker.wire import ORDER_SIZE

_PATIENCE = 30
_DESCRIPTORS = 10_240
"""The most that macOS grants. A hundred sessions with workers need more than the usual 256 or 1,024."""


class _ForkServerProcess(msgspec.Struct):
    process: subprocess.Popen[bytes]
    control: socket.socket
    is_used: bool = False


class Child(msgspec.Struct, frozen=True):
    """A fresh worker. Its standard output and error arrive on the pipe `output`."""

    pid: int
    channels: list[socket.socket]
    output: int
    server: _ForkServerProcess


class ForkServerClient:
    """Has workers forked and killed. The server starts when it is first needed, and again if it has died."""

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

    def fork(self, channels: int) -> Child:
        try:
            with suppress(ConnectionError):  # the server has only just died, and the next try starts another
                return self._fork(channels)
            return self._fork(channels)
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

    def _fork(self, channels: int) -> Child:
        with self._lock, ExitStack() as ours, ExitStack() as theirs:
            output, writer = os.pipe()
            ours.callback(os.close, output)
            theirs.callback(os.close, writer)
            ends, sent = [], [writer]
            for _ in range(channels):
                near, far = socket_pair()
                ends.append(ours.enter_context(near))
                sent.append(theirs.enter_context(far).fileno())
            server = self._running()
            if (pid := self._order(server, 0, sent)) < 0:
                raise OSError(-pid, os.strerror(-pid))
            ours.pop_all()
            return Child(pid, ends, output, server)

    def _order(self, server: _ForkServerProcess, pid: int, descriptors: list[int]) -> int:
        server.is_used = True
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
            if not server.is_used and server.process.poll() is None:  # it may still be loading
                os.killpg(server.process.pid, signal.SIGTERM)
            try:
                server.process.wait(5)
            except subprocess.TimeoutExpired:
                kill(server.process)


def _start() -> _ForkServerProcess:
    control, theirs = socket_pair()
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
