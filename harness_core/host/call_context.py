"""What goes with every call into a plugin: for whom and where it is made, and what lasts for the session."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import msgspec
from msgspec import field

from harness_core.cancel import CancelToken
from harness_core.denials import Denials
from harness_core.errors import Stopped
from harness_core.host.tracer import Tracer
from harness_core.redaction import Redactor
from harness_core.run_events import EventBody
from hookspecs import Caller, Usage
from hookspecs.context import Facts
from hookspecs.frozen import Frozen


class SessionResources:
    """What must be closed when a session ends, such as its workers and commands, and the session's redactor."""

    def __init__(self) -> None:
        self.redactor = Redactor()
        self._kept: dict[object, Any] = {}
        self._exits = ExitStack()
        self._lock = threading.RLock()

    def keep[T](self, key: object, make: Callable[[], T], close: Callable[[T], object] | None = None) -> T:
        """The thing under `key`, made on first use."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = made = make()
                if close:
                    self._exits.callback(close, made)
            kept: T = self._kept[key]
            return kept

    def find(self, key: object) -> Any:
        """The thing under `key`, or None if it was never needed."""
        return self._kept.get(key)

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
        self._progress_at = time.monotonic()

    def now(self) -> float:
        with self._lock:
            return (self._paused_at if self._pauses else time.monotonic()) - self._waited

    def note_progress(self) -> None:
        """The turn is calling its model, a tool or a hook, or is running a command."""
        self._progress_at = self.now()

    @property
    def stalled_for(self) -> float:
        return self.now() - self._progress_at

    @property
    def is_paused(self) -> bool:
        return bool(self._pauses)

    @property
    def paused_for(self) -> float:
        return time.monotonic() - self._paused_at if self._pauses else 0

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


class UsageMeter:
    """What a turn has consumed so far, with its child turns."""

    def __init__(
        self, usage: Usage | None = None, parent: UsageMeter | None = None, max_requests: int | None = None
    ) -> None:
        self.usage = usage or Usage()
        self._parent = parent
        self._max_requests = max_requests
        self._admitted = self.usage.requests
        self._lock = threading.Lock()

    def admit_request(self) -> None:
        """Count one before it is sent, so that child turns side by side cannot pass the limit together."""
        with self._lock:
            if self._max_requests is not None and self._admitted >= self._max_requests:
                raise Stopped(f"The turn has reached its limit of model requests, which is {self._max_requests}.")
            self._admitted += 1

    def spend(self, usage: Usage) -> None:
        with self._lock:
            self.usage += usage
        if self._parent:
            self._parent.spend(usage)


class RunningCall(msgspec.Struct, frozen=True):
    """A tool call whose commands' output is shown as it comes. One that `is_guarded` shows only how much there is."""

    id: str
    emit: Callable[[EventBody], object]
    is_guarded: bool


RUNNING_CALL: ContextVar[RunningCall | None] = ContextVar("running call", default=None)


def unheard(event: EventBody) -> None:
    """Outside a run there is no record to add to."""


class CallContext(Frozen, frozen=True, eq=False, weakref=True):
    """The host's side of a plugin's `ctx`: for whom and where it is called, in which run, and how to end the call.

    A turn has one. So has whatever else calls plugins, such as the delivery of an event, with only the first fields.
    """

    resources: SessionResources
    caller: Caller = field(default_factory=Caller)
    cwd: Path | None = None
    session_id: str | None = None
    run_id: str | None = None
    interactive: bool = False
    unattended: bool = False
    cancel: CancelToken = field(default_factory=CancelToken)
    clock: Clock = field(default_factory=Clock)
    meter: UsageMeter = field(default_factory=UsageMeter)
    emit: Callable[[EventBody], object] = unheard
    """Adds an event to the run's record."""
    denials: Callable[[str | None], Denials] = lambda tool: Denials()
    """What the deny rules close at this moment, to one tool or, for None, to any reader."""
    dirs: tuple[str, ...] = ()
    """The folders that were added to the working folder."""
    bare: bool = False
    """Whether `cwd` is only the scratch folder of a turn that named none."""
    defers: bool = False
    """Whether a question can be stored for a person to answer later. A child turn's cannot, since it is not kept."""
    notices: Counter[str] = field(default_factory=Counter)
    """How many each plugin has shown in this run."""
    deps: object = None
    """What the application gave the turn for its own tools."""
    tracer: Tracer = field(default_factory=Tracer)
    parent: CallContext | None = None

    @property
    def redactor(self) -> Redactor:
        return self.resources.redactor

    @property
    def project(self) -> Path | None:
        """Where to look for a project's instructions, skills and plugins. A scratch folder may lie inside a project."""
        return None if self.bare else self.cwd

    @property
    def folders(self) -> tuple[str, ...]:
        """The folders that the agent works in, the working folder first."""
        return (str(self.cwd), *self.dirs) if self.cwd else ()

    @property
    def can_ask(self) -> bool:
        return self.interactive or self.defers

    @property
    def usage(self) -> Usage:
        return self.meter.usage

    @property
    def root(self) -> CallContext:
        """The context of the top-level turn."""
        return self.parent.root if self.parent else self

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    def for_child(self, run_id: str, cancel: CancelToken, emit: Callable[[EventBody], object]) -> CallContext:
        meter, tracer = UsageMeter(parent=self.meter), self.tracer.for_child()
        return self.replace(
            run_id=run_id, cancel=cancel, meter=meter, emit=emit, tracer=tracer, defers=False, parent=self
        )

    def after_run(self) -> CallContext:
        """For a call once the run's record is closed, when nobody is there to answer."""
        return self.replace(
            interactive=False, defers=False, cancel=CancelToken(), emit=unheard, deps=None, tracer=Tracer()
        )

    def facts(self) -> Facts:
        cwd = str(self.cwd) if self.cwd else None
        return Facts(self.caller, cwd, self.session_id, self.run_id, self.can_ask, self.root.usage)
