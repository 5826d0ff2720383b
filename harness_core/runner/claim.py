"""A runner's hold on one job."""

import threading
from typing import Literal

from harness_core.cancel import CancelToken
from harness_core.errors import StorageError

Reason = Literal["cancelled", "leaving", "lost"]
_BY_WEIGHT = (None, "cancelled", "leaving", "lost")


class Lost(StorageError):
    def __init__(self) -> None:
        super().__init__("This runner no longer has the turn.")


class Claim:
    """`job` and `attempt` are what the database checks with every write. `reason` is why the turn must stop here."""

    def __init__(self, job: int, attempt: int) -> None:
        self.job = job
        self.attempt = attempt
        self.reason: Reason | None = None
        self.cancel = CancelToken()
        self._lock = threading.Lock()

    def stop(self, reason: Reason) -> None:
        with self._lock:
            self.reason = max(self.reason, reason, key=_BY_WEIGHT.index)
        self.cancel.cancel()

    @property
    def is_given_up(self) -> bool:
        return self.reason in ("lost", "leaving")
