"""A command in a sandbox, as the host sees it.

Starting bash takes longer than many commands do, so one is started ahead of time and waits for its text.
"""

import codecs
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from harness_core.sandbox.relay import hang_up

AWAIT_TEXT = 'IFS= read -rd "" -u 3 BASH_EXECUTION_STRING || exit; exec 3<&-; SECONDS=0; eval "$BASH_EXECUTION_STRING"'
"""What bash is started with. The text ends in a NUL, so one that was cut short is not run."""

_KEPT = 4 << 20
"""Of what a command prints between two reads, this many bytes are kept from each end."""
_UNSEEN = 1 << 16
_SECONDS_TO_DRAIN = 0.05
"""Seconds to wait for the end of the output once the command has ended. A job that it left may hold the pipe open."""
_KILLED = 128 + signal.SIGKILL


class Command:
    """A bash that gets its text on `line`. Its output and its status arrive on two pipes. It owns all three.

    `kill` ends all that it started.
    """

    def __init__(self, line: socket.socket, output: int, status: int, kill: Callable[[Command], None]) -> None:
        self._line = line
        self._kill = kill
        self._finish: Callable[[bool], None] | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._output = bytearray()
        self._dropped = 0
        self._unseen = b""
        self._printed = 0
        self._status = _KILLED
        self._lock = threading.Lock()
        self._exited = threading.Event()
        threading.Thread(target=self._follow, args=[output, status], name="command", daemon=True).start()

    def is_waiting(self) -> bool:
        """Whether it can still be given its text."""
        with suppress(OSError):
            return self._line.send(b"") == 0
        return False

    def begin(self, text: bytes, finish: Callable[[bool], None]) -> None:
        """`finish` is called when it ends, before anyone who waits is told, with whether its sandbox died under it."""
        self._finish = finish
        with self._line, suppress(OSError):  # then its status says what became of it
            self._line.sendall(text + b"\0\0")  # after half a character of its locale, `read` passes over one

    def discard(self) -> None:
        """End a bash that was never given its text."""
        with self._line:
            hang_up(self._line)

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

    def peek(self) -> tuple[bytes, int]:
        """The end of what it has printed since the last `peek`, and the size of all so far. `read` loses nothing."""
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
            if (told := os.read(status, 8)).isdigit():
                self._status = int(told)
            poll.unregister(status)
            deadline = time.monotonic() + _SECONDS_TO_DRAIN
            while is_open and poll.poll(max(deadline - time.monotonic(), 0) * 1000):
                is_open = self._collect(output)
                if time.monotonic() > deadline:
                    break
            if self._finish:
                self._finish(not told)
        finally:
            self._exited.set()
            os.close(status)
        while is_open and poll.poll():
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
