"""What ends a worker's call, and with it whatever the host is doing for that worker."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from harness_core.errors import HarnessError
from harness_core.host.call_context import CallContext
from harness_core.host.loaded_plugin import TimedOut


class Deadline:
    """Ends a wait at the time limit, on an interrupt, or when the plugin may no longer run."""

    def __init__(self, context: CallContext, seconds: float, check_allowed: Callable[[], None]) -> None:
        self._context = context
        self._seconds = seconds
        self._check_allowed = check_allowed
        self.restart()

    def restart(self) -> None:
        self._end = self._context.clock.now() + self._seconds

    def seconds_left(self) -> float:
        self.check()
        return max(self._end - self._context.clock.now(), 0)

    def check(self) -> None:
        self._context.cancel.check()
        self._check_allowed()
        if self._context.clock.now() > self._end:
            raise TimedOut(f"timed out after {self._seconds:g} s and was killed")


SERVED: ContextVar[Deadline | None] = ContextVar("deadline", default=None)
"""While the host answers a worker's request, the deadline of that worker's call."""


def seconds_left() -> float:
    """The time that is left for the call whose worker is being served, if there is one."""
    deadline = SERVED.get()
    return deadline.seconds_left() if deadline else math.inf


@contextmanager
def limited(on_limit: Callable[[HarnessError], object]) -> Iterator[None]:
    """If a worker is being served and its call must end during the block, call `on_limit` from another thread."""
    done = threading.Event()

    def poll(deadline: Deadline) -> None:
        try:
            while not done.wait(0.1):
                deadline.check()
        except HarnessError as error:
            on_limit(error)

    if deadline := SERVED.get():
        threading.Thread(target=poll, args=[deadline], name="call limit", daemon=True).start()
    try:
        yield
    finally:
        done.set()
