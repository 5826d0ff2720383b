"""The bound on workers: idle sessions give way, and turns wait for room.

A turn waits only before it begins. From then on it starts what it needs and loses nothing, so its child turns and the
hooks that its plugins call never wait for it, and what a plugin keeps in memory lasts from `session_started` to
`session_ended`.
"""

import math
import resource
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from harness_core.host.call_context import CallContext, SessionResources
from harness_core.storage.forks import in_each_process

PERSON_SECONDS = 5
"""A turn that has waited this long for a person no longer keeps others waiting."""
STALL_SECONDS = 30
"""If no running turn gets a reply from its model for this long, they may be waiting for one in line, so one goes in."""
_TICK = 0.25
_TURN_DESCRIPTORS, _WORKER_DESCRIPTORS = 8, 4
_OUR_SHARE = 0.6
"""Of the process's descriptors. The rest are for the application, and one for each turn that waits."""

_depth: ContextVar[int] = ContextVar("turns", default=0)


class _Share:
    """One session's part of the workers."""

    def __init__(self, resources: SessionResources) -> None:
        self.resources = resources
        self.turn: CallContext | None = None
        self.reserved = 0
        self.close: Callable[[], object] | None = None
        """Closes the session. It is set while that is idle."""

    @property
    def workers(self) -> int:
        return max(self.reserved, len(self.resources.workers))


class WorkerLimit:
    """`most` gives the number of workers that all sessions together may have."""

    def __init__(self, most: Callable[[], int]) -> None:
        self._most = most
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._shares: dict[SessionResources, _Share] = {}
        """The one unused for longest comes first."""
        self._line: list[_Share] = []
        self._changed = threading.Condition()

    @contextmanager
    def for_turn(self) -> Iterator[None]:
        """A turn that an application starts inside this one does not wait, since this one waits for it."""
        token = _depth.set(_depth.get() + 1)
        try:
            yield
        finally:
            _depth.reset(token)

    def reserve(self, context: CallContext, workers: int) -> None:
        """Wait until a turn may have this many, and close the idle sessions that are in its way."""
        resources = context.resources
        share = resources.keep(_Share, lambda: _Share(resources), self._forget)
        with context.cancel.calling(self._wake), self._changed:
            share.close = None
            if self._shares.pop(resources, None) is None or workers > share.workers:
                self._shares[resources] = share
                self._wait_in_line(share, workers, context)
            self._shares[resources] = share
            share.turn, share.reserved = context, workers
            in_the_way = self._take_idle()
        for close in in_the_way:
            close()

    def release(self, resources: SessionResources, close: Callable[[], object]) -> None:
        """A session has become idle. From now on, `close` may be called to make room."""
        with self._changed:
            if share := resources.find(_Share):
                self._shares.pop(resources, None)
                self._shares[resources] = share
                share.turn, share.reserved, share.close = None, 0, close
                self._changed.notify_all()

    def _wait_in_line(self, share: _Share, workers: int, context: CallContext) -> None:
        progress, deadline = -1, math.inf
        self._line.append(share)
        try:
            while _depth.get() <= 1:
                context.cancel.check()
                if self._line[0] is share:
                    busy = [each for each in self._shares.values() if each is not share and _is_at_work(each)]
                    turns = [each.turn for each in busy if each.turn]
                    if not turns or self._fit(len(turns) + 1, sum(each.workers for each in busy) + workers):
                        return
                    if progress != (progress := sum(turn.usage.requests for turn in turns)):
                        deadline = time.monotonic() + STALL_SECONDS
                    if time.monotonic() > deadline:
                        return
                self._changed.wait(_TICK if self._line[0] is share else None)
        finally:
            self._line.remove(share)
            self._changed.notify_all()

    def _take_idle(self) -> list[Callable[[], object]]:
        turns = sum(share.turn is not None for share in self._shares.values())
        workers, taken = sum(share.workers for share in self._shares.values()), []
        for share in list(self._shares.values()):
            if share.close and share.workers and not self._fit(turns, workers):
                workers -= self._shares.pop(share.resources).workers
                taken.append(share.close)
        return taken

    def _fit(self, turns: int, workers: int) -> bool:
        limit, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[0], turns * _TURN_DESCRIPTORS
        return workers <= self._most() and (limit < 0 or needed + workers * _WORKER_DESCRIPTORS <= limit * _OUR_SHARE)

    def _forget(self, share: _Share) -> None:
        with self._changed:
            self._shares.pop(share.resources, None)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def _is_at_work(share: _Share) -> bool:
    """Whether its workers can neither give way nor be left out of account."""
    return share.close is None and not (share.turn and share.turn.clock.paused_for > PERSON_SECONDS)
