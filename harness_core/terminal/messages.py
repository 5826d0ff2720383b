"""The way from the screen's thread to the one that runs turns."""

import threading
from collections.abc import Sequence


class Closed(Exception):
    """The person has left."""


class MessageQueue:
    """What the person has sent, waiting for its turn."""

    def __init__(self) -> None:
        self.waiting: list[str] = []
        self.is_closed = False
        self._is_woken = False
        self._changed = threading.Condition()

    def put(self, text: str) -> None:
        with self._changed:
            self.waiting.append(text)
            self._changed.notify()

    def put_first(self, texts: Sequence[str]) -> None:
        with self._changed:
            self.waiting[:0] = texts
            self._changed.notify()

    def wake(self) -> None:
        with self._changed:
            self._is_woken = True
            self._changed.notify()

    def take(self) -> str | None:
        """None if the person has sent nothing, and a plugin wants a turn."""
        with self._changed:
            self._changed.wait_for(lambda: self.waiting or self.is_closed or self._is_woken)
            if self.is_closed:
                raise Closed
            if self.waiting:
                return self.waiting.pop(0)
            self._is_woken = False
            return None

    def take_back(self) -> list[str]:
        with self._changed:
            taken, self.waiting = self.waiting, []
        return taken

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify()
