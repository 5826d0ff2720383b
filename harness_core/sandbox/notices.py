"""The host's end of the line on which a supervisor reports each write, and waits for the answer before making it."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from harness_core.worker.confine import record
from harness_core.worker.confine.notices import GO_ON, MAX_MESSAGE, REFUSED, Fate

type Answer = Callable[[bytes, bytes, Fate], bytes | None]
"""Is given a notice's path, source and fate. It may name a path at and below which it needs no more notices."""
type Subscribe = Callable[[Answer], None]
"""Has each of a sandbox's writes given to an `Answer`, in place of the one before."""


class Irreversible(Exception):
    """An `Answer` raises this to refuse a write that could not be undone. `place` is the file or a folder above it."""

    def __init__(self, place: bytes) -> None:
        self.place = place


class NoticeReader:
    """Answers the notices on a line, which it owns, until the supervisor closes that. `refusals` is the record."""

    def __init__(self, line: socket.socket, answer: Answer, refusals: str) -> None:
        self._refusals = refusals
        self._answer = answer
        self._lock = threading.Lock()
        self._hears_all = True
        threading.Thread(target=self._serve, args=[line], name="sandbox notices", daemon=True).start()

    def hand_over(self, answer: Answer) -> bool:
        """Save the next command a new line. False if this one no longer tells of every write."""
        with self._lock:
            self._answer = answer if self._hears_all else self._answer
            return self._hears_all

    def _serve(self, line: socket.socket) -> None:
        with line, suppress(ConnectionError):
            for notice in iter(lambda: line.recv(MAX_MESSAGE), b""):
                with self._lock:
                    heard_all, self._hears_all = self._hears_all, False  # a failure here ends the line
                    reply = self._reply(*notice.split(b"\0"))
                    self._hears_all = heard_all and reply in (GO_ON, REFUSED)
                line.send(reply, socket.MSG_NOSIGNAL)
        self._hears_all = False  # the supervisor drops a line that fails, and goes on

    def _reply(self, path: bytes, source: bytes, fate: bytes) -> bytes:
        try:
            return self._answer(path, source, cast(Fate, fate.decode())) or GO_ON
        except Irreversible as refused:
            record.add(self._refusals, record.Refusal("irreversible", os.fsdecode(refused.place)))
            return REFUSED
