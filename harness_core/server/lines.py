"""One JSON object a line: reading within limits, and writing to a reader that may be slow or gone."""

import os
import re
import select
import threading
import time
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import msgspec

from harness_core.display.safe import json_line
from harness_core.storage.text import MAX_DEPTH, is_too_deep, without_half_pairs

MAX_LINE = 64 << 20
MAX_BACKLOG = 32 << 20

_BLOCK = 1 << 16
_DECODER = msgspec.json.Decoder(dict[str, Any])
_TOO_DEEP = f"The line nests more than {MAX_DEPTH} deep."
_HEAD = re.compile(rb'\s*\{\s*(?:"(?:v|jsonrpc)"\s*:[^,]{1,9},\s*)?"id"\s*:\s*(-?\d{1,18}|"[ !#-\[\]-~]*")\s*,')


class Line(msgspec.Struct, frozen=True):
    """A line that was read, and its size in bytes."""

    message: dict[str, Any]
    size: int


class BadLine(NamedTuple):
    """A line that is refused. `id` is there if it started with one, so that whoever waits on it can be told."""

    problem: str
    id: str | int | None = None


def take_standard_streams() -> tuple[IO[bytes], int]:
    """Private copies of standard input and output. Whatever else prints, a child too, now reaches standard error."""
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    os.set_blocking(source, True)
    os.set_blocking(sink, True)
    return open(source, "rb", buffering=_BLOCK), sink


def read_lines(source: IO[bytes]) -> Iterator[Line | BadLine]:
    """Until the input ends or breaks. Blank lines are skipped."""
    with suppress(OSError):
        while line := source.readline(MAX_LINE + 1):
            if len(line) > MAX_LINE and not line.endswith(b"\n"):
                yield _bad(f"The line is longer than {MAX_LINE >> 20} MiB.", line)
                while line and not line.endswith(b"\n"):
                    line = source.readline(_BLOCK)
            elif (line := line.removeprefix(BOM_UTF8)) and not line.isspace():
                yield parse(line)


def parse(line: bytes) -> Line | BadLine:
    try:
        message = _DECODER.decode(without_half_pairs(line))
    except RecursionError:
        return _bad(_TOO_DEEP, line)
    except (msgspec.DecodeError, UnicodeError) as error:
        return _bad(f"The line is not a JSON object in UTF-8: {error}.", line)
    may_be_deep = len(line) > 2 * MAX_DEPTH
    return _bad(_TOO_DEEP, line) if may_be_deep and is_too_deep(message) else Line(message, len(line))


def _bad(problem: str, line: bytes) -> BadLine:
    head = _HEAD.match(line[:300])
    return BadLine(problem, (head[1][1:-1].decode() if head[1].startswith(b'"') else int(head[1])) if head else None)


class LineWriter:
    """Writes one JSON object a line, from any thread, to a reader that may be slow or gone.

    Senders wait only behind a full backlog. A reader that then takes nothing for `timeout` seconds is given up.
    """

    def __init__(self, descriptor: int, timeout: float) -> None:
        self.failure: str | None = None
        """Why nothing more is written."""
        self._descriptor = descriptor
        self._timeout = timeout
        self._lines: deque[bytes] = deque()
        self._size = 0
        self._moved_at = 0.0
        self._ready = select.poll()
        self._ready.register(descriptor, select.POLLOUT)
        lock = threading.Lock()
        self._filled, self._drained = threading.Condition(lock), threading.Condition(lock)
        threading.Thread(target=self._write, name="writer", daemon=True).start()

    def send(self, message: object) -> None:
        line = json_line(message)
        with self._filled:
            self._wait_until_within(MAX_BACKLOG)
            if self.failure is None and (line := self._write_at_once(line)):
                self._moved_at = self._moved_at if self._size else time.monotonic()
                self._lines.append(line)
                self._size += len(line)
                self._filled.notify()

    def flush(self) -> None:
        with self._drained:
            self._wait_until_within(0)

    def is_broken(self) -> bool:
        """Also notices a reader that has left while there was nothing to write."""
        with self._drained:
            if any(happened & (select.POLLERR | select.POLLHUP) for _, happened in self._ready.poll(0)):
                self._fail("The client closed standard output.")
        return self.failure is not None

    def _write_at_once(self, line: bytes) -> bytes:
        """What is left for the thread. A pipe that says that it is ready takes a short line without blocking."""
        if self._size or len(line) > select.PIPE_BUF or self._ready.poll(0) != [(self._descriptor, select.POLLOUT)]:
            return line
        try:
            return line[os.write(self._descriptor, line) :]
        except OSError:
            return line

    def _wait_until_within(self, size: int) -> None:
        while self._size > size and self.failure is None:
            if (left := self._moved_at + self._timeout - time.monotonic()) > 0:
                self._drained.wait(left)
            else:
                self._fail(f"The client has read nothing for {self._timeout:g} s.")

    def _fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self._lines.clear()
        self._drained.notify_all()

    def _write(self) -> None:
        try:
            while True:
                batch = memoryview(self._take())
                while batch:
                    written = os.write(self._descriptor, batch[:_BLOCK])
                    batch = batch[written:]
                    with self._drained:
                        self._size, self._moved_at = self._size - written, time.monotonic()
                        self._drained.notify_all()
        except OSError as error:
            with self._drained:
                self._fail(f"Cannot write to standard output: {error.strerror}.")

    def _take(self) -> bytes:
        with self._filled:
            self._filled.wait_for(lambda: self._lines)
            batch = b"".join(self._lines)
            self._lines.clear()
        return batch
