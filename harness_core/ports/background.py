"""Calling the application's ports so that a slow or failing one never hurts a turn."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from harness_core.errors import log_current
from harness_core.store.forks import in_each_process

P = TypeVar("P")

_BACKLOG = 10_000


class Background(Generic[P]):
    """Calls one of the application's ports, if there is one, in order from a thread. A stuck one loses the oldest."""

    def __init__(self, port: P | None) -> None:
        self.port = port
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._backlog: deque[Callable[[P], object]] = deque(maxlen=_BACKLOG)
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def post(self, call: Callable[[P], object]) -> None:
        if self.port is None:
            return
        with self._lock:
            self._backlog.append(call)
            if self._thread is None:
                thread = threading.Thread(target=self._drain, args=[self.port], name="port", daemon=True)
                thread.start()
                self._thread = thread

    def close(self) -> None:
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join(1)

    def _drain(self, port: P) -> None:
        while True:
            with self._lock:
                if not self._backlog:
                    self._thread = None
                    return
                call = self._backlog.popleft()
            try:
                call(port)
            except BaseException:
                log_failure(port)


def log_failure(port: object) -> None:
    """Call this while handling the exception."""
    log_current(f"The application's {type(port).__name__} failed")
