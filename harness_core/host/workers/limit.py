"""The bound on workers: turns wait for room, and workers that nobody is calling give way.

A turn reserves all that it expects to need before it begins, so one that is at work neither waits nor loses a worker.
To make room, idle sessions are closed first. Then turns that are only waiting lose their spare workers, and go to the
front of the line when they need one again. A guard's is never spare: without its memory it might let more through.
"""

import math
import resource
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.workers.slot import Slot
from harness_core.storage.forks import in_each_process

PERSON_SECONDS = 5
"""A turn that has waited this long for a person gives way."""
STALL_SECONDS = 30
"""If no turn gets a reply from its model for this long, they may be waiting for the line, and give way."""
_HEADROOM = 0.5
"""The part of the bound by which the workers that waiting turns keep may exceed it."""
_TICK = 0.25
_TURN_DESCRIPTORS, _WORKER_DESCRIPTORS = 8, 4
_OUR_SHARE = 0.6
"""Of the process's descriptors. The rest are for the application, and one for each turn that waits."""


class _Share:
    """One session's part of the workers."""

    def __init__(self) -> None:
        self.slots: set[Slot] = set()
        self.reserved = 0
        self.close: Callable[[], object] | None = None
        """Closes the session. It is set while that is idle."""
        self.turn: CallContext | None = None
        self.expected = 0
        """What its turn reserves as it begins, and again after it has given way."""
        self.within: tuple[object, ...] = ()
        """The turns that its turn was started inside, and last that turn itself."""
        self.stalled_at: int | None = None
        """The turn's count of requests when it was found to be stalled."""

    @property
    def workers(self) -> int:
        return max(self.reserved, len(self.slots))

    @property
    def waits_for_person(self) -> bool:
        return self.turn is not None and self.turn.clock.paused_for > PERSON_SECONDS

    @property
    def requests(self) -> int:
        return self.turn.usage.requests if self.turn else 0

    @property
    def is_waiting(self) -> bool:
        return self.waits_for_person or self.stalled_at == self.requests

    def spare_slots(self, held: ExitStack) -> set[Slot]:
        """Those that can give way. No call begins in them until `held` is closed."""
        return {slot for slot in self.slots if held.enter_context(slot.if_idle()) and not slot.is_guard}


class WorkerLimit:
    """`most` gives the number of workers that all sessions together may have."""

    def __init__(self, most: Callable[[], int]) -> None:
        self._most = most
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._shares: dict[_Share, None] = {}
        """The one unused for longest comes first."""
        self._line: list[_Share] = []
        self._changed = threading.Condition()

    def reserve(self, context: CallContext, workers: int, within: tuple[object, ...]) -> None:
        """Wait until a turn may have this many. `within` stands for the turns that the caller is in, its own last."""
        share = self._share(context)
        with self._changed:
            has_room = share in self._shares and workers <= len(share.slots)
            self._use(share)
            share.close, share.expected, share.within = None, workers, within
            if has_room:
                share.turn, share.stalled_at = context, None
                return
        self._take_room(share, context, is_awaited=len(within) > 1)

    def occupy(self, context: CallContext, slot: Slot) -> None:
        """A worker is about to start. If its turn has given way, or needs more than it expected, wait for room."""
        share = self._share(context)
        while True:
            with self._changed:
                if share.turn is None or slot in share.slots or len(share.slots) < share.reserved:
                    share.slots.add(slot)
                    return
                share.expected = max(share.expected, len(share.slots) + 1)
            with context.clock.paused():
                self._take_room(share, context, is_awaited=True)

    def release(self, resources: SessionResources, close: Callable[[], object]) -> None:
        """A session has become idle. From now on, `close` may be called to make room."""
        with self._changed:
            if share := resources.find(_Share):
                self._use(share)
                share.turn, share.reserved, share.close = None, 0, close
                self._changed.notify_all()

    def _share(self, context: CallContext) -> _Share:
        return context.resources.keep(_Share, _Share, self._forget)

    def _use(self, share: _Share) -> None:
        self._shares.pop(share, None)
        self._shares[share] = None

    def _take_room(self, share: _Share, context: CallContext, *, is_awaited: bool) -> None:
        """Wait in line, at its front if a turn that has begun depends on this, and then end what is in the way."""
        with ExitStack() as in_the_way, context.cancel.calling(self._wake), self._changed:
            self._line.insert(0 if is_awaited else len(self._line), share)
            progress, deadline = -1, math.inf
            try:
                while share.close is None:  # or else the turn is over, and this is a thread that it left behind
                    context.cancel.check()
                    if self._line[0] is share:
                        if (replies := sum(each.requests for each in self._shares)) != progress:
                            progress, deadline = replies, time.monotonic() + STALL_SECONDS
                        if self._makes_room(share, in_the_way, is_stalled=time.monotonic() > deadline):
                            share.turn, share.stalled_at = share.turn or context, None
                            break
                    self._changed.wait(_TICK if self._line[0] is share else None)
            finally:
                self._line.remove(share)
                self._changed.notify_all()
        with self._changed:
            share.reserved = min(share.reserved, share.expected)

    def _makes_room(self, share: _Share, in_the_way: ExitStack, *, is_stalled: bool) -> bool:
        """Whether a turn may go on. If so it has its room, and closing `in_the_way` ends the workers that gave way."""
        others = [each for each in self._shares if each is not share]
        running = self._running(others)
        stalled = [each for each in running if is_stalled and not each.waits_for_person]
        for each in stalled:
            each.stalled_at = each.requests
        waiting = [each for each in others if not each.close and (each.is_waiting or each not in running)]

        room = self._room(share, others)
        excess = sum(each.workers for each in others) + share.expected - room
        with ExitStack() as held:
            leaving, freed = _choose([*(each for each in others if each.close), *waiting], excess, held)
            staying = sum(len(each.slots - leaving.get(each, set())) for each in waiting)
            fits = excess - freed <= min(staying, math.ceil(room * _HEADROOM))
            if not fits and running and not stalled:  # with none that will make room, to wait would be a deadlock
                return False
            in_the_way.push(held.pop_all())
        for each, slots in leaving.items():
            self._evict(each, slots, in_the_way)
        share.reserved = max(share.expected, freed)  # what is left over is not free until it has ended
        return True

    def _running(self, shares: list[_Share]) -> set[_Share]:
        """Those with a turn that is not in line, and is not waiting for one in line that it started."""
        in_line = {turn for each in self._line for turn in each.within}
        return {each for each in shares if each.turn and each.within[-1] not in in_line}

    def _room(self, share: _Share, others: list[_Share]) -> int:
        """For how many workers there is room, by the setting and by descriptors."""
        most, turns = max(self._most(), share.expected), 1 + sum(each.turn is not None for each in others)
        if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < 0:
            return most
        return min(most, int(limit * _OUR_SHARE - turns * _TURN_DESCRIPTORS) // _WORKER_DESCRIPTORS)

    def _evict(self, share: _Share, slots: set[Slot], in_the_way: ExitStack) -> None:
        if share.close:
            del self._shares[share]
            in_the_way.callback(share.close)
        else:
            share.reserved, share.slots = 0, share.slots - slots
            for slot in slots:
                in_the_way.callback(slot.evict)

    def _forget(self, share: _Share) -> None:
        with self._changed:
            self._shares.pop(share, None)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def _choose(shares: list[_Share], wanted: int, held: ExitStack) -> tuple[dict[_Share, set[Slot]], int]:
    """What the first of these can give up, until that frees so many workers, and how many it frees."""
    leaving, freed = {}, 0
    for share in shares:
        if freed < wanted and share.workers:
            leaving[share] = set(share.slots) if share.close else share.spare_slots(held)
            freed += share.workers - len(share.slots - leaving[share])
    return leaving, freed
