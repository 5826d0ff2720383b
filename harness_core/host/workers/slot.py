"""Where a session keeps one plugin's worker."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Literal

from harness_core.host.call_context import CallContext
from harness_core.host.loaded_plugin import Unavailable

if TYPE_CHECKING:
    from harness_core.host.workers.process import WorkerProcess


class Slot:
    """A plugin's place in a session. It holds at most one worker, which serves one thread at a time."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holds = 0
        self.is_guard = False
        self.worker: WorkerProcess | None = None
        self.told: Literal["session_started", "session_ended"] | None = None
        """What the plugin last heard of its session. It hears of the end early if its worker is evicted."""

    def take(self, context: CallContext, seconds: float) -> None:
        """Acquire the lock. The wait is bounded, since two plugins that delegate may each wait for the other's."""
        if not self._lock.acquire(blocking=False):
            deadline = context.clock.now() + seconds
            while not self._lock.acquire(timeout=0.1):
                context.cancel.check()
                if context.clock.now() > deadline:
                    raise Unavailable(f"was busy with another call for {seconds:g} s")
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        self._lock.release()

    @contextmanager
    def if_idle(self) -> Iterator[bool]:
        """Whether no call is under way. If so, no other thread begins one during the block."""
        if self._holds or not self._lock.acquire(blocking=False):
            yield False
            return
        self._holds += 1
        try:
            yield True
        finally:
            self.release()

    def evict(self) -> None:
        """End an idle worker, to make room for another session's."""
        if (worker := self.worker) and worker.connection.is_ready():
            with suppress(Unavailable):
                worker.end_session()
            self.told = "session_ended"
        self.vacate()

    def vacate(self) -> None:
        """Let the worker exit in good order or, if another thread is calling it, kill it."""
        worker, self.worker = self.worker, None
        if worker is None:
            return
        if not self._lock.acquire(blocking=False):
            worker.end(Unavailable("was ended with its session"))
            return
        try:
            with closing(worker.connection):
                if worker.registration:
                    worker.hang_up()
        finally:
            self._lock.release()
