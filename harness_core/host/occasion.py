"""For whom and where plugin code is being called."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from harness_core.host.denials import Denials
from harness_core.host.interrupt import Interrupt
from harness_core.ports.redaction import Redactor
from hookspecs import Caller, Usage
from hookspecs.context import Facts

T = TypeVar("T")


class Resources:
    """Workers, commands and whatever else lasts while a session is open."""

    def __init__(self) -> None:
        self.redactor = Redactor()
        self._kept: dict[object, Any] = {}
        self._exits = ExitStack()
        self._lock = threading.RLock()

    def keep(self, key: object, make: Callable[[], T], close: Callable[[T], object] | None = None) -> T:
        """The thing under `key`, made on first use."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = made = make()
                if close:
                    self._exits.callback(close, made)
            kept: T = self._kept[key]
            return kept

    def close(self) -> None:
        with self._lock:
            self._kept.clear()
            exits = self._exits.pop_all()
        exits.close()


class Clock:
    """Time that stands still while a person is being waited for."""

    def __init__(self) -> None:
        self._waited = self._paused_at = 0.0
        self._pauses = 0
        self._lock = threading.Lock()

    def now(self) -> float:
        with self._lock:
            return (self._paused_at if self._pauses else time.monotonic()) - self._waited

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._count_pause(1)
        try:
            yield
        finally:
            self._count_pause(-1)

    def _count_pause(self, change: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._waited += now - self._paused_at if self._pauses else 0
            self._paused_at = now
            self._pauses += change


def unheard(type: str, /, **data: Any) -> None:
    """Outside a run there is no record to add to."""


@dataclass(eq=False)
class Occasion:
    resources: Resources
    caller: Caller = field(default_factory=Caller)
    cwd: Path | None = None
    session_id: str | None = None
    run_id: str | None = None
    interactive: bool = False
    unattended: bool = False
    usage: Usage = field(default_factory=Usage)
    interrupt: Interrupt = field(default_factory=Interrupt)
    clock: Clock = field(default_factory=Clock)
    emit: Callable[..., object] = unheard
    """`emit(type, **data)` adds an event to the run's record."""
    shell_variables: list[Callable[[str], dict[str, str]]] = field(default_factory=list)
    """Each is given a shell command of the agent's, and adds variables for that command alone."""
    shell_sockets: list[Path] = field(default_factory=list)
    """Sockets of the harness that the agent's shell may reach."""
    denials: Callable[[str | None], Denials] = lambda tool: Denials()
    """What the deny rules close at this moment, to one tool or, for None, to any reader."""
    notices: Counter[str] = field(default_factory=Counter)
    parent: "Occasion | None" = None
    _spending: threading.Lock = field(default_factory=threading.Lock)

    @property
    def redactor(self) -> Redactor:
        return self.resources.redactor

    @property
    def root(self) -> "Occasion":
        """That of the top-level turn, whose `usage` includes its children's."""
        return self.parent.root if self.parent else self

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    def for_child(self, run_id: str) -> "Occasion":
        return replace(self, run_id=run_id, usage=Usage(), parent=self)

    def spend(self, usage: Usage) -> None:
        with self._spending:
            self.usage += usage
        if self.parent:
            self.parent.spend(usage)

    def facts(self) -> Facts:
        cwd = str(self.cwd) if self.cwd else None
        return Facts(self.caller, cwd, self.session_id, self.run_id, self.interactive, self.root.usage)
