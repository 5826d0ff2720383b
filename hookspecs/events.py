"""What event hooks are given: news of a write that is already done."""

from typing import Any, ClassVar

from hookspecs.frozen import Frozen
from hookspecs.messages import Usage
from hookspecs.payloads import Caller, Status


class Event(Frozen, frozen=True):
    """An event can arrive more than once, always with the same `id`. `at` is an ISO 8601 time in UTC."""

    name: ClassVar[str]
    id: str
    at: str
    caller: Caller


class MemorySaved(Event, frozen=True):
    """`text` is the fact. It is a page of the Wiki too, and `body` is that page's whole file."""

    name = "memory.saved"
    text: str
    path: str = ""
    revision: int = 0
    body: str = ""


class MemoryBlockChanged(Event, frozen=True):
    """For a block that was removed, `text` is empty and `body`, the page's whole file, is None."""

    name = "memory.block.changed"
    text: str
    label: str = ""
    path: str = ""
    revision: int = 0
    body: str | None = None


class WikiPageSaved(Event, frozen=True):
    """Any other write to the Wiki, such as a fact being superseded. `body` is None for a page that was deleted."""

    name = "wiki.page.saved"
    path: str
    revision: int
    body: str | None = None


class HistoryRunEnded(Event, frozen=True):
    name = "history.run.ended"
    run_id: str
    status: Status
    answer: str
    usage: Usage
    session_id: str = ""


class ApplicationEvent(Event, frozen=True):
    """One that the application has added. `type` is its name, such as "order.shipped", and `payload` is JSON."""

    type: str
    payload: Any = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.type
