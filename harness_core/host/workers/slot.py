"""Where a session keeps one plugin's worker."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec

from harness_core.host.call_context import CallContext
from harness_core.host.loaded_plugin import Unavailable
from harness_core.host.workers.connection import WorkerConnection
from harness_core.host.workers.deadline import Deadline
from harness_core.plugins.refusals import RefusalView
from harness_core.worker.mirror import Mirror
from harness_core.worker.registration import Registration, ToolInfo


class StartedWorker(msgspec.Struct):
    """One process of a plugin, and what the host knows of it."""

    connection: WorkerConnection
    code: object
    """The plugin's hash and settings."""
    terms: object
    """Its working folder and permissions."""
    exit_deadline: Callable[[], Deadline]
    end_session: Callable[[StartedWorker], None]
    refusals: list[RefusalView]
    """Those that were known at the last look, when their record had the size `refusals_size`."""
    refusals_size: int = 0
    registration: Registration | None = None
    """None until it has loaded."""
    late_tools: tuple[ToolInfo, ...] = ()
    """Those that it has registered since."""
    mirror: Mirror = msgspec.field(default_factory=Mirror)


class Slot:
    """A plugin's place in a session. It holds at most one worker, which serves one thread at a time."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holds = 0
        self.is_guard = False
        self.worker: StartedWorker | None = None
        self.latest: CallContext | None = None
        """That of the session's latest turn, in which the plugin's own threads are served."""
        self.told: Literal["session_started", "session_ended"] | None = None
        """What the plugin last heard of its session. It hears of the end early if its worker gives way."""

    def take(self, context: CallContext, seconds: float) -> None:
        """Acquire the lock. The wait is bounded, since two plugins that delegate may each wait for the other's."""
        if not self._lock.acquire(blocking=False):
            deadline = context.clock.now() + seconds
            while not self._lock.acquire(timeout=0.1):
                context.cancel.check()
                if context.clock.now() > deadline:
                    raise Unavailable(f"was busy with another call for {seconds:g} s")
        self._holds += 1

    def hold(self) -> bool:
        """Acquire the lock, unless another thread has it."""
        if has_it := self._lock.acquire(blocking=False):
            self._holds += 1
        return has_it

    def hold_if_spare(self) -> bool:
        """Let no call begin until `release`. False if one is under way, or this is a guard's."""
        return not (self._holds or self.is_guard) and self.hold()

    def release(self) -> None:
        self._holds -= 1
        self._lock.release()

    def give_way(self) -> None:
        """End the worker of a slot that is held, to make room for another session's."""
        if (worker := self.worker) and worker.registration and worker.connection.is_ready():
            with suppress(Unavailable):
                worker.end_session(worker)
            self.told = "session_ended"
        self.vacate()

    def vacate(self) -> None:
        """Let the worker exit in good order or, if it is in a call, kill it."""
        worker, self.worker = self.worker, None
        if worker is None:
            return
        try:
            if worker.registration and self.hold():
                try:
                    worker.connection.hang_up(worker.exit_deadline().check)
                finally:
                    self.release()
        finally:
            worker.connection.close()
