"""The sessions that are open in this process."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from harness_core.errors import Conflict, Refused
from harness_core.host.hooks import Hooks
from harness_core.host.interrupt import Interrupt
from harness_core.host.occasion import Occasion, Resources
from harness_core.plugins.builtin import tools_plugin
from harness_core.plugins.plugin import Plugin
from harness_core.sessions.core import Core
from harness_core.sessions.listeners import Listeners
from harness_core.sessions.record import Listener, RunResult, markers
from harness_core.sessions.request import TurnRequest
from harness_core.sessions.run import Run
from harness_core.sessions.services import TurnServices
from harness_core.store.files import interruptible, locked_unless_busy, storing
from harness_core.store.forks import in_each_process
from hookspecs import Session

MAX_IDLE = 32
"""Beyond this many idle sessions, the one unused for longest is closed. It resumes like any other."""

_LAST_HOOKS = 5
"""Seconds for the `turn_ended` hooks of a turn whose session is being ended, before they are interrupted too."""

ToolProvider = Callable[[Session], Iterable[Callable[..., Any]]]


@dataclass
class _Open:
    resources: Resources = field(default_factory=Resources)
    running: Run | None = None
    last: tuple[Session, Hooks, Occasion] | None = None


class Sessions:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.providers: list[ToolProvider] = []
        self.around: list[Callable[[Run], AbstractContextManager[object]]] = []
        """Each wraps every top-level turn, from before `Run.prepare` to its end."""
        self.listeners = Listeners()
        self.closed = False
        self._closing = False
        in_each_process(self._reset)
        services = TurnServices(self)
        core.host.services.add("question", services.question)
        core.host.services.add("run", services.run)

    def _reset(self) -> None:
        self._runs: dict[str, Run] = {}
        self._open: dict[str, _Open] = {}
        self._busy: dict[str, threading.Thread] = {}
        self._changed = threading.Condition()

    def run(self, request: TurnRequest, listeners: Sequence[Listener] = ()) -> RunResult:
        self._check_open()
        self.recover()
        try:
            with self._holding(request.session_id) as held, ExitStack() as wrappers:
                held.running = run = Run(self.core, request, held.resources)
                wrappers.enter_context(interruptible(lambda: run.occasion.interrupt.check()))
                wrappers.enter_context(self.tracking(run))
                for wrapper in self.around:
                    wrappers.enter_context(wrapper(run))
                run.prepare(self.provided(run.session))
                if request.choice and request.choice.lock:
                    plugins = (active.plugin for active in run.roster.plugins)
                    wrappers.enter_context(self.core.events.locked_to(plugins, request.caller))
                opens_session = held.last is None
                if request.compact is None:
                    held.last = run.session, run.roster.hooks, run.occasion
                return run.execute([self.listeners, *listeners], opens_session=opens_session)
        finally:
            self.core.host.health.flush()
            with self._changed:
                surplus = [id for id in self._open if id not in self._busy][:-MAX_IDLE]
            for id in surplus:
                self._close(id)

    def recover(self) -> None:
        """Settle as interrupted the runs whose process died."""
        with storing(folder := markers(self.core.roots)):
            ids = os.listdir(folder) if folder.exists() else []
        if others := [folder / id for id in ids if id not in self._runs]:
            from harness_core.sessions.recovery import settle

            settle(self.core, others)

    def forget(self, session_id: str) -> None:
        core = self.core
        self._close(session_id)
        with self._holding(session_id):
            self.wipe_workspace(session_id)
            core.ports.conversations.forget(session_id)
            core.ports.transcripts.delete_parts(session_id)
            core.ports.sink.transcript_changed(session_id, 0)
            core.approvals.remove(lambda approval: approval.session_id == session_id)
            core.catalog.forget(session_id)

    def wipe_workspace(self, session_id: str) -> None:
        from harness_core.sessions.workspace import wipe

        wipe(self.core, session_id)

    def run_of(self, run_id: str | None) -> Run:
        """The run that a tool or hook is called in, given its `ctx.run_id`. It may be a child turn."""
        if (run := self._runs.get(run_id or "")) is None:
            raise Refused("This works only inside a turn.")
        return run

    @contextmanager
    def tracking(self, run: Run) -> Iterator[None]:
        if self._runs.setdefault(run.id, run) is not run:
            raise Conflict(f"The run id {run.id} is taken.")
        try:
            yield
        finally:
            del self._runs[run.id]

    def running(self, session_id: str) -> Run | None:
        held = self._open.get(session_id)
        return held.running if held else None

    def interrupt(self, session_id: str) -> bool:
        if run := self.running(session_id):
            run.occasion.interrupt.fire()
        return run is not None

    def end(self, session_id: str) -> None:
        """Interrupt the session's turn, tell its plugins, and end its workers and commands."""
        self._stop([session_id])
        self._close(session_id)

    def close(self) -> None:
        with self._changed:
            self._check_outside_turns(list(self._open))
            self._closing = True
        self._stop(list(self._open))
        for session_id in list(self._open):
            self.end(session_id)
        self.closed = True

    def _check_open(self) -> None:
        if self._closing:
            raise Refused("This harness is closed.", "Make a new Harness.")

    def _check_outside_turns(self, session_ids: list[str]) -> None:
        if threading.current_thread() in map(self._busy.get, session_ids):
            raise Conflict("A turn cannot wait for its own end.", "From inside a turn, call sessions.interrupt.")

    def _stop(self, session_ids: list[str]) -> None:
        """Interrupt their turns, and wait until those are over."""
        with self._changed:
            self._check_outside_turns(session_ids)
            while busy := [id for id in session_ids if id in self._busy]:
                all_reached = sum(map(self.interrupt, busy)) == len(busy)
                self._changed.wait_for(lambda: self._busy.keys().isdisjoint(busy), _LAST_HOOKS if all_reached else 0.05)

    def _close(self, session_id: str) -> None:
        with self._changed:
            held = None if session_id in self._busy else self._open.pop(session_id, None)
        if held:
            try:
                if held.last:
                    session, hooks, occasion = held.last
                    occasion.interrupt = Interrupt()  # the last turn's may have fired
                    hooks.announce("session_ended", session=session)
            finally:
                held.resources.close()

    @contextmanager
    def _holding(self, session_id: str) -> Iterator[_Open]:
        """A session runs one turn at a time, across all processes."""
        with ExitStack() as exits:
            refusal = f"The session {session_id} is in the middle of another turn."
            exits.enter_context(locked_unless_busy(self.core.catalog.folder(session_id) / "turn", refusal))
            with self._changed:
                self._check_open()
                held = self._open[session_id] = self._open.pop(session_id, _Open())
                self._busy[session_id] = threading.current_thread()
            try:
                yield held
            finally:
                with self._changed:
                    held.running = None
                    exits.close()  # whoever is woken may start the next turn at once
                    del self._busy[session_id]
                    self._changed.notify_all()

    def provided(self, session: Session) -> list[Plugin]:
        """The application's tools for this turn, as a plugin like any other."""
        functions = [function for provider in self.providers for function in provider(session)]
        return [tools_plugin("application", functions)] if functions else []
