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
        self._kill = kill
        self._finish = finish
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._output = bytearray()
        self._dropped = 0
        self._unseen = b""
        self._printed = 0
        self._status = _KILLED
        self._lock = threading.Lock()
        self._exited = threading.Event()
        threading.Thread(target=self._follow, args=[output, status], name="command", daemon=True).start()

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

    def _follow(self, output: int, status: int) -> None:
        poll, is_open = select.poll(), True
        for pipe in (output, status):
            poll.register(pipe, select.POLLIN)
        try:
            while status not in dict(poll.poll()):
                if not (is_open := self._collect(output)):
                    poll.unregister(output)
            told = os.read(status, 8).decode(errors="replace")
            if (code := told.removesuffix(JOBS_REMAIN)).isdecimal():
                self._status = int(code)
            poll.unregister(status)
            deadline = time.monotonic() + _LAST_WORDS
            while is_open and poll.poll(max(deadline - time.monotonic(), 0) * 1000):
                is_open = self._collect(output)
                if time.monotonic() > deadline:
                    break
            self._finish(not told, told != code)
        finally:
            self._exited.set()
            os.close(status)
        while is_open:
            is_open = self._collect(output)
        os.close(output)

    def _collect(self, output: int) -> bool:
        block = os.read(output, 1 << 16)
        with self._lock:
            self._output += block
            self._unseen, self._printed = (self._unseen + block)[-_UNSEEN:], self._printed + len(block)
            if (excess := len(self._output) - 2 * _KEPT) > _KEPT:
                del self._output[_KEPT : _KEPT + excess]
                self._dropped += excess
        return bool(block)
