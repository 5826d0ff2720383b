"""Following one session's runs."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Self

from harness_core.agent.catalog import SessionCatalog
from harness_core.agent.deltas import unpacked
from harness_core.agent.sessions import Listeners, Sessions
from harness_core.errors import NotFound
from harness_core.run_events import RunEvent
from harness_core.storage.journal import Journal, Place
from harness_core.storage.roots import Roots

_POLL = 0.25
"""Seconds between looks at the files, for the runs of other processes."""
_AHEAD = 1000
"""Events that are read at once, since each reading lists all of the session's runs."""


class Feed:
    """A session's events in order, after a cursor. It reads the records, so a slow reader holds nothing up.

    Iterating waits for more until the feed or the harness is closed. One thread reads; any may close.
    """

    def __init__(
        self,
        roots: Roots,
        catalog: SessionCatalog,
        sessions: Sessions,
        listeners: Listeners,
        session_id: str,
        cursor: str | None,
        user_id: str | None,
    ) -> None:
        self.cursor = cursor
        """That of the last event that was given out."""
        self._roots = roots
        self._catalog = catalog
        self._sessions = sessions
        self._listeners = listeners
        self._session_id = session_id
        self._user_id = user_id
        self._run_id: str | None = None
        self._place, self._seq = Place(), 0
        self._ready: deque[RunEvent] = deque()
        self._news = threading.Event()
        self._closed = False
        if user_id is not None and catalog.get(session_id):
            catalog.check_user(session_id, user_id)
        if cursor:
            self._run_id, _, seq = cursor.rpartition(":")
            if not seq.isdecimal() or len(seq) > 18 or self._run_id not in catalog.runs(session_id):
                raise NotFound(f"The session {session_id} has no event {cursor[:100]!r}.", "Listen with no cursor.")
            self._seq = int(seq)

    @property
    def closed(self) -> bool:
        return self._closed or self._sessions.closed

    def take(self, wait: float = 0, limit: int = 1000) -> list[RunEvent]:
        """The next events, waiting up to `wait` seconds for the first."""
        deadline = time.monotonic() + wait
        if not self._ready:
            stop = self._listeners.add(lambda event: self._news.set(), self._session_id)
            try:
                while not self._read(limit) and not self.closed and (left := deadline - time.monotonic()) > 0:
                    if not self._news.wait(min(left, _POLL)):
                        self._sessions.recover()
                    self._news.clear()
            finally:
                stop()
        events = [self._ready.popleft() for _ in range(min(limit, len(self._ready)))]
        self.cursor = events[-1].cursor if events else self.cursor
        return events

    def close(self) -> None:
        self._closed = True
        self._news.set()

    def __iter__(self) -> Iterator[RunEvent]:
        return self

    def __next__(self) -> RunEvent:
        if self._closed or not (events := self.take(float("inf"), 1)):
            raise StopIteration
        return events[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self, wanted: int) -> bool:
        """The runs are listed before the events are read, so a run is left only once it has no more to add."""
        runs = self._catalog.runs(self._session_id)
        for run_id in runs[runs.index(self._run_id) :] if self._run_id in runs else runs:
            if run_id != self._run_id:
                self._run_id, self._place, self._seq = run_id, Place(), 0
            journal = Journal(self._roots.run_folder(run_id) / "events.jsonl", RunEvent)
            events, self._place = journal.read_after(self._place)
            if events:  # the session may have begun, or become another's, only since the feed was opened
                self._catalog.check_user(self._session_id, self._user_id, ask_store=False)  # the events are here
                self._ready += (event for event in unpacked(events) if event.seq > self._seq)
                self._seq = max(self._seq, events[-1].seq)
            if len(self._ready) >= max(wanted, _AHEAD):
                break
        return bool(self._ready)
