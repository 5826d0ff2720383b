"""What ends a worker's call, and with it whatever the host is doing for that worker."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from harness_core.errors import HarnessError
from harness_core.host.call_context import CallContext
from harness_core.host.loaded_plugin import TimedOut


class Watch:
    """Ends a wait at the time limit, on an interrupt, or when the plugin is no longer trusted."""

    def __init__(self, context: CallContext, limit: float, check_trust: Callable[[], None]) -> None:
        self._context = context
        self._limit = limit
        self._check_trust = check_trust
        self.restart()

    def restart(self) -> None:
        self._deadline = self._context.clock.now() + self._limit

    def seconds_left(self) -> float:
        self()
        return max(self._deadline - self._context.clock.now(), 0)

    def __call__(self) -> None:
        self._context.cancel.check()
        self._check_trust()
        if self._context.clock.now() > self._deadline:
            raise TimedOut(f"timed out after {self._limit:g} s and was killed")


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextmanager
def serving(watch: Watch) -> Iterator[None]:
    """Wrap the answering of a worker's request. `watch` raises once that worker's call must end."""
    token = _watch.set(watch)
    try:
        yield
    finally:
        _watch.reset(token)


def seconds_left() -> float:
    """Of the call whose worker is being served, if there is one."""
    return watch.seconds_left() if (watch := _watch.get()) else math.inf


@contextmanager
def limited(on_limit: Callable[[HarnessError], object]) -> Iterator[None]:
    """If a worker is being served and its call must end during the block, call `on_limit` from another thread."""
    watch, done = _watch.get(), threading.Event()

    def poll() -> None:
        try:
            while watch and not done.wait(0.1):
                watch()
        except HarnessError as error:
            on_limit(error)

    if watch:
        threading.Thread(target=poll, name="call limit", daemon=True).start()
    try:
        yield
    finally:
        done.set()
