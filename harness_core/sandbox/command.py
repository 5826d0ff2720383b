"""A command that was started in a sandbox, as the host sees it."""

import codecs
import os
import select
import signal
import threading
import time
from collections.abc import Callable

from harness_core.worker.confine.commands import JOBS_REMAIN

_KEPT = 4 << 20
"""Of what a command prints between two reads, this many bytes are kept from each end."""
_UNSEEN = 1 << 16
_QUICK = 0.02
"""Seconds within which most commands end. Only a longer one is worth a thread."""
_LAST_WORDS = 0.05
"""Seconds to wait for the end of the output once the command has ended. A job that it left may hold the pipe open."""
_KILLED = 128 + signal.SIGKILL


class Command:
    """Its output and its status, which arrive on two pipes that it owns.

    `kill` ends all that it started. `finish` is called once it has ended, before anyone who waits is told, with
    whether its sandbox died under it and whether jobs remain there.
    """

    def __init__(
        self, output: int, status: int, kill: Callable[[Command], None], finish: Callable[[bool, bool], None]
    ) -> None:
        self._output_pipe, self._status_pipe = output, status
        self._kill = kill
        self._finish = finish
        self._open = {output, status}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._output = bytearray()
        self._dropped = 0
        self._unseen = b""
        self._printed = 0
        self._status: int | None = None
        self._lock = threading.Lock()
        self._exited = threading.Event()

    def follow(self) -> None:
        """Collect its output from now on: here for a moment, and after that on a thread."""
        try:
            try:
                self._serve_pipes(time.monotonic() + _QUICK)
            finally:
                if self._open:
                    threading.Thread(target=self._serve_pipes, name="command", daemon=True).start()
        except KeyboardInterrupt:  # nobody else has it yet
            self.kill()
            raise

    def wait(self, timeout: float) -> int | None:
        """Its exit status, or None if it is still running after `timeout` seconds."""
        return self._status if self._exited.wait(timeout) else None

    def read(self) -> str:
        """What it has printed since the last `read`."""
        with self._lock:
            output, dropped, self._output, self._dropped = self._output, self._dropped, bytearray(), 0
        if dropped:
            output[_KEPT:_KEPT] = f"\n[{dropped:,} bytes were dropped here]\n".encode()
        return self._decoder.decode(output, final=self._exited.is_set())

    def glance(self) -> tuple[bytes, int]:
        """The end of what it has printed since the last `glance`, and the size of all so far. `read` loses nothing."""
        with self._lock:
            unseen, self._unseen = self._unseen, b""
            return unseen, self._printed

    def kill(self) -> None:
        self._kill(self)

    def _serve_pipes(self, deadline: float | None = None) -> None:
        """Until both are closed, or the deadline."""
        while self._open and (deadline is None or time.monotonic() < deadline):
            poll = select.poll()
            for pipe in self._open:
                poll.register(pipe, select.POLLIN)
            ready = dict(poll.poll(deadline and max(deadline - time.monotonic(), 0) * 1000))
            if self._status_pipe in ready:
                self._end()
            elif ready:
                self._collect()

    def _end(self) -> None:
        told = os.read(self._status_pipe, 8).decode(errors="replace")
        code = told.removesuffix(JOBS_REMAIN)
        self._status = int(code) if code.isdecimal() else _KILLED
        try:
            self._close(self._status_pipe)
            self._serve_pipes(time.monotonic() + _LAST_WORDS)
            self._finish(not told, told != code)
        finally:
            self._exited.set()

    def _collect(self) -> None:
        block = os.read(self._output_pipe, 1 << 16)
        if not block:
            self._close(self._output_pipe)
        with self._lock:
            self._output += block
            self._unseen, self._printed = (self._unseen + block)[-_UNSEEN:], self._printed + len(block)
            if (excess := len(self._output) - 2 * _KEPT) > _KEPT:
                del self._output[_KEPT : _KEPT + excess]
                self._dropped += excess

    def _close(self, pipe: int) -> None:
        self._open.remove(pipe)
        os.close(pipe)
