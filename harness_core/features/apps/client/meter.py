"""How much a server may send for one request."""

from collections.abc import Callable

MAX_BYTES = 32 << 20
MAX_MESSAGES = 20_000


class Flood(Exception):
    pass


class Meter:
    """`stop(reason)` ends the connection."""

    def __init__(self, stop: Callable[[str], None]) -> None:
        self._stop = stop
        self.reset()

    def reset(self) -> None:
        self._bytes = self._messages = 0

    def count(self, size: int, messages: int = 0) -> None:
        self._bytes += size
        self._messages += messages
        if self._bytes > MAX_BYTES or self._messages > MAX_MESSAGES:
            limit = f"{MAX_BYTES >> 20} MiB" if self._bytes > MAX_BYTES else f"{MAX_MESSAGES:,} messages"
            self._stop(f"sent more than {limit} for one request, and was stopped.")
            raise Flood
