"""Ending work from another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from harness_core.errors import HarnessError, Interrupted


class CancelToken:
    """A request to stop. Pass one to `sessions.run` and call `cancel` from any thread, even before the turn begins."""

    def __init__(self) -> None:
        self.exit: BaseException | None = None
        """What `cancel_for` was given."""
        self._cause: HarnessError | None = None
        self._callbacks: list[Callable[[], object]] = []

    @property
    def cancelled(self) -> bool:
        return self._cause is not None

    def cancel(self, cause: HarnessError | None = None) -> None:
        """The first cause is the one that the work ends with. By default it is `Interrupted`."""
        self._cause = self._cause or cause or Interrupted("The turn was interrupted.")
        for callback in self._callbacks.copy():
            with suppress(Exception):
                callback()

    def cancel_for(self, exit: BaseException) -> None:
        """The program is on its way out, as by `KeyboardInterrupt`. That is raised again once the turn has ended."""
        self.exit = exit
        self.cancel()

    @contextmanager
    def deferring_exit(self) -> Iterator[None]:
        """Ctrl-C or `sys.exit` ends only the block, and the rest of the turn as an interrupt would."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit) as exit:
            self.cancel_for(exit)

    def check(self) -> None:
        """Raise the cause, if there is one."""
        if self._cause:
            raise self._cause

    def sleep(self, seconds: float) -> None:
        self.check()
        if seconds > 0:  # a search passes 0 for each folder, only to hear of an interrupt
            woken = threading.Event()
            with self.on_cancel(woken.set):
                woken.wait(seconds)

    @contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Have `callback` unblock the block. Whatever then comes out of it, the cause is what is raised."""
        self._callbacks.append(callback)
        try:
            self.check()
            yield
        finally:
            self._callbacks.remove(callback)
            self.check()

    @contextmanager
    def calling(self, callback: Callable[[], object]) -> Iterator[None]:
        """Have `callback` called if the token is cancelled during the block, or already is. Nothing is raised."""
        self._callbacks.append(callback)
        try:
            if self.cancelled:
                callback()
            yield
        finally:
            self._callbacks.remove(callback)

    @contextmanager
    def child(self) -> Iterator[CancelToken]:
        """A token that follows this one during the block, and can also be cancelled alone."""
        child = CancelToken()
        with self.calling(lambda: child.cancel(self._cause)):
            yield child

    def reset(self) -> None:
        """Let clean-up run after the work was cancelled. Cancelling again ends that too."""
        self._cause = None
