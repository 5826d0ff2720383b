"""The bound on workers: idle sessions give way, and turns wait for room.

A turn waits only before it begins. From then on it starts what it needs and loses nothing, so its child turns and the
hooks that its plugins call never wait for it, and what a plugin keeps in memory lasts from `session_started` to
`session_ended`.
"""

import math
import resource
import threading
import time
from collections.abc import Callable, Collection

from harness_core.host.call_context import CallContext, SessionResources
from harness_core.storage.forks import in_each_process

PERSON_SECONDS = 5
"""A turn that has waited this long for a person lets others pass, until the bound is exceeded by `_HEADROOM`."""
STALL_SECONDS = 30
"""If no running turn gets a reply from its model for this long, they may be waiting for one in line, so one goes in."""
_HEADROOM = 1.5
_TICK = 0.25
_TURN_DESCRIPTORS, _WORKER_DESCRIPTORS = 8, 4
_OUR_SHARE = 0.6
"""Of the process's descriptors. The rest are for the application, and one for each turn that waits."""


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

    @property
    def waits_for_person(self) -> bool:
        return self.turn is not None and self.turn.clock.paused_for > PERSON_SECONDS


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

    def reserve(self, context: CallContext, workers: int, *, wait: bool) -> None:
        """Wait until a turn may have this many, and close the idle sessions that are in its way."""
        resources = context.resources
        share = resources.keep(_Share, lambda: _Share(resources), self._forget)
        with context.cancel.calling(self._wake), self._changed:
            share.close = None
            has_room = self._shares.pop(resources, None) is not None and workers <= share.workers
            self._shares[resources] = share
            if wait and not has_room:
                self._wait_in_line(share, workers, context)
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
            while True:
                context.cancel.check()
                if self._line[0] is share:
                    others = [each for each in self._shares.values() if each is not share and each.close is None]
                    replies = sum(each.turn.usage.requests for each in others if each.turn)
                    if replies != progress:
                        progress, deadline = replies, time.monotonic() + STALL_SECONDS
                    if self._may_begin(workers, others) or time.monotonic() > deadline:
                        return
                self._changed.wait(_TICK if self._line[0] is share else None)
        finally:
            self._line.remove(share)
            self._changed.notify_all()

    def _may_begin(self, workers: int, others: list[_Share]) -> bool:
        """Whether a turn has room beside the sessions that cannot give way. One that is alone always has."""
        at_work = [each for each in others if not each.waits_for_person]
        for shares, factor in ((at_work, 1), (others, _HEADROOM)):
            turns = _turns(shares)
            if turns and _workers(shares) + workers > math.ceil(self._room(turns + 1) * factor):
                return False
        return True

    def _take_idle(self) -> list[Callable[[], object]]:
        shares, taken = list(self._shares.values()), []
        excess = _workers(shares) - self._room(_turns(shares))
        for share in shares:
            if excess > 0 and share.close and share.workers:
                excess -= self._shares.pop(share.resources).workers
                taken.append(share.close)
        return taken

    def _room(self, turns: int) -> int:
        """For how many workers there is room beside so many turns, by the setting and by descriptors."""
        if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < 0:
            return self._most()
        return min(self._most(), int(limit * _OUR_SHARE - turns * _TURN_DESCRIPTORS) // _WORKER_DESCRIPTORS)

    def _forget(self, share: _Share) -> None:
        with self._changed:
            self._shares.pop(share.resources, None)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def _turns(shares: Collection[_Share]) -> int:
    return sum(share.turn is not None for share in shares)


def _workers(shares: Collection[_Share]) -> int:
    return sum(share.workers for share in shares)
