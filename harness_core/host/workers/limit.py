"""The bound on workers: turns wait for room, and workers that nobody is calling are evicted.

A turn reserves all that it expects to need before it begins, so one that is at work neither waits nor loses a worker.
To make room, idle sessions are closed first. Then turns that are only waiting lose their spare workers, and go to the
front of the line when they need one again. A guard's is never spare: without its memory it might let more through.

Turns may wait for each other, as when an application's tool starts one. So the last eighth of the bound is used only
when nothing else can move, and a turn that would then wait for ever is refused.
"""

import math
import resource
import threading
from collections.abc import Callable
from contextlib import ExitStack

from harness_core.errors import Stopped
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.loaded_plugin import Unavailable
from harness_core.host.workers.slot import Slot
from harness_core.storage.forks import in_each_process

PERSON_SECONDS = 5
"""A turn that has waited this long for a person loses its spare workers."""
STALL_SECONDS = 30
"""So do all turns if none makes progress for this long, since they may be waiting for the line."""
DEADLOCK_SECONDS = 900
"""After a stall of this length, the turns in line are refused."""
_TICK = 0.25
_TURN_DESCRIPTORS, _WORKER_DESCRIPTORS = 8, 4
_OUR_SHARE = 0.6
"""The part of the process's descriptors that turns and workers may use. The rest are the application's."""
_RAISE_IT = "Raise max_workers in settings.toml."


class _Share:
    """One session's part of the workers."""

    def __init__(self) -> None:
        self.slots: set[Slot] = set()
        self.reserved = 0
        self.close: Callable[[], object] | None = None
        """Closes the session. It is set while that is idle."""
        self.turn: CallContext | None = None
        self.expected = 0
        """What its turn reserves as it begins, and again after it has lost its spare workers."""
        self.within: tuple[object, ...] = ()
        """The turns that its turn was started inside, and last that turn itself."""

    @property
    def workers(self) -> int:
        return max(self.reserved, len(self.slots))

    @property
    def stalled_for(self) -> float:
        return self.turn.clock.stalled_for if self.turn else 0

    @property
    def waits_for_person(self) -> bool:
        return self.turn is not None and self.turn.clock.paused_for > PERSON_SECONDS

    def spare_slots(self, held: ExitStack) -> set[Slot]:
        """The slots that can be evicted. No call begins in them until `held` is closed."""
        return {slot for slot in self.slots if held.enter_context(slot.if_idle()) and not slot.is_guard}


class WorkerLimit:
    """Shares out workers among sessions. `most` gives the number that they may have together."""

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
                share.turn = context
                return
        if not self._take_room(share, context, is_awaited=len(within) > 1):
            raise Stopped("The turn did not start: turns that cannot move hold all the plugin workers.", _RAISE_IT)

    def occupy(self, context: CallContext, slot: Slot) -> None:
        """A worker is about to start. If its turn has lost some, or needs more than it expected, wait for room."""
        share = self._share(context)
        while True:
            with self._changed:
                if share.turn is None or slot in share.slots or len(share.slots) < share.reserved:
                    share.slots.add(slot)
                    return
                share.expected = max(share.expected, len(share.slots) + 1)
            with context.clock.paused():
                if not self._take_room(share, context, is_awaited=True):
                    raise Unavailable("has no worker, since turns that cannot move hold them all.", _RAISE_IT)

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

    def _take_room(self, share: _Share, context: CallContext, *, is_awaited: bool) -> bool:
        """Wait in line, at its front if a turn that has begun depends on this. False if that would be a deadlock."""
        with ExitStack() as evictions, context.cancel.calling(self._wake), self._changed:
            self._line.insert(0 if is_awaited else len(self._line), share)
            try:
                while share.close is None:  # or else the turn is over, and this is a thread that it left behind
                    context.cancel.check()
                    if self._line[0] is share:
                        running = self._running()
                        if self._makes_room(share, running, evictions):
                            share.turn = share.turn or context
                            context.clock.note_progress()
                            break
                        if all(each.stalled_for > DEADLOCK_SECONDS for each in running):
                            return False
                    self._changed.wait(_TICK if self._line[0] is share else None)
            finally:
                self._line.remove(share)
                self._changed.notify_all()
        with self._changed:
            share.reserved = min(share.reserved, share.expected)
        return True

    def _makes_room(self, share: _Share, running: set[_Share], evictions: ExitStack) -> bool:
        """Whether a turn may go on. If so it has its room, and closing `evictions` ends the workers in its way."""
        at_work = {each for each in running if not each.waits_for_person}
        is_stalled = bool(at_work) and all(each.stalled_for > STALL_SECONDS for each in at_work)
        others = [each for each in self._shares if each is not share]
        idle = [each for each in others if each.close]

        def is_waiting(each: _Share) -> bool:
            return is_stalled or each not in running or each.waits_for_person

        waiting = [each for each in others if not each.close and is_waiting(each)]
        most = max(self._most(), share.expected)
        usual = min(most - most // 8, _room_in_descriptors(turns=1 + sum(each.turn is not None for each in others)))
        needed = sum(each.workers for each in others) + share.expected
        with ExitStack() as held:
            leaving, freed = _choose([*idle, *waiting], needed - usual, held, is_waiting)
            if needed - freed > (usual if running and not is_stalled else most):
                return False
            evictions.push(held.pop_all())
        for each, slots in leaving.items():
            self._evict(each, slots, evictions)
        share.reserved = max(share.expected, freed)  # what is left over is not free until it has ended
        return True

    def _running(self) -> set[_Share]:
        """The sessions whose turn is not in line, and is not waiting for one in line that it started."""
        in_line = {turn for each in self._line for turn in each.within}
        return {each for each in self._shares if each.turn and each.within[-1] not in in_line}

    def _evict(self, share: _Share, slots: set[Slot], evictions: ExitStack) -> None:
        if share.close:
            del self._shares[share]
            evictions.callback(share.close)
        else:
            share.reserved, share.slots = 0, share.slots - slots
            for slot in slots:
                evictions.callback(slot.evict)

    def _forget(self, share: _Share) -> None:
        with self._changed:
            self._shares.pop(share, None)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


def _room_in_descriptors(turns: int) -> float:
    if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < 0:
        return math.inf
    return (limit * _OUR_SHARE - turns * _TURN_DESCRIPTORS) // _WORKER_DESCRIPTORS


def _choose(
    shares: list[_Share], wanted: float, held: ExitStack, is_waiting: Callable[[_Share], bool]
) -> tuple[dict[_Share, set[Slot]], int]:
    """What the first of these can give up, until that frees so many workers, and how many it frees."""
    leaving, freed = {}, 0
    for share in shares:
        if freed < wanted and share.workers:
            slots = set(share.slots) if share.close else share.spare_slots(held)
            if share.close or is_waiting(share):  # its answer may have come before its slots were held
                leaving[share] = slots
                freed += share.workers - len(share.slots - slots)
    return leaving, freed
