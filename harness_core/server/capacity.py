"""Room for requests: threads to run them on, and a bound on how many may wait."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

MAX_REQUESTS = 10_000
MAX_BYTES = 256 << 20

_PAUSE = 1


class ThreadPool:
    """Threads for up to `width` jobs at once. Unlike an executor's, one that is stuck cannot keep the process alive."""

    def __init__(self, name: str, width: int) -> None:
        self._name = name
        self._width = width
        self._threads = 0
        self._idle = threading.Semaphore(0)
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def submit(self, job: Callable[[], None]) -> None:
        """Only one thread may submit. A job must not raise."""
        self._jobs.put(job)
        if not self._idle.acquire(blocking=False) and self._threads < self._width:
            self._threads += 1
            threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.release()


class RequestBudget:
    """A bound on the number and size of the requests that are received and not yet answered."""

    def __init__(self) -> None:
        self.requests = 0
        self._bytes = 0
        self._stuck = False
        self._freed = threading.Condition()

    def take(self, size: int) -> bool:
        """Waits for room only while requests are finishing, since replies and interrupts may be next in the input."""

        def has_room() -> bool:
            return self.requests < MAX_REQUESTS and self._bytes + size <= MAX_BYTES

        with self._freed:
            if not self._freed.wait_for(has_room, 0 if self._stuck else _PAUSE):
                self._stuck = True
                return False
            self.requests, self._bytes = self.requests + 1, self._bytes + size
            return True

    def give_back(self, size: int) -> None:
        with self._freed:
            self.requests, self._bytes, self._stuck = self.requests - 1, self._bytes - size, False
            self._freed.notify_all()

    def wait_until_empty(self, seconds: float) -> bool:
        with self._freed:
            return self._freed.wait_for(lambda: not self.requests, seconds)
