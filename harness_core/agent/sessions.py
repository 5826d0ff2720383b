"""The sessions that are open in this process, and a turn's way into one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from shlex import quote

import msgspec

from harness_core.agent.catalog import SessionCatalog, SessionFile
from harness_core.agent.conversation import Conversation
from harness_core.agent.loop import TurnRunner
from harness_core.agent.record import RunFile, stored_run
from harness_core.agent.recovery import settle_dead_runs
from harness_core.agent.request import TurnRequest
from harness_core.agent.steering import Steering
from harness_core.agent.turn import RunningTurns, Turn, TurnBuilder
from harness_core.cancel import CancelToken
from harness_core.errors import Conflict, NotFound, Refused
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import SessionResources
from harness_core.host.events import EventBus
from harness_core.host.features import FeatureHooks, core_hookimpl
from harness_core.host.plugin_host import PluginHost
from harness_core.ports.conversations import ConversationStore
from harness_core.ports.observers import log_failure
from harness_core.run_events import Listener, RunEvent, RunResult
from harness_core.storage.files import interruptible, locked, locked_unless_busy
from harness_core.storage.forks import in_each_process
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots
from hookspecs import Caller, Session, Usage
from hookspecs.messages import TurnMark

MAX_IDLE = 32
"""Beyond this many idle sessions, the one unused for longest is closed. It resumes like any other."""
_LAST_HOOKS = 5
"""Seconds for the `turn_ended` hooks of a turn whose session is being ended, before they are interrupted too."""


class Listeners:
    """Those who hear the events of this process's runs, whoever started them."""

    def __init__(self) -> None:
        self._by_session: dict[str | None, dict[object, Listener]] = {}
        self._lock = threading.Lock()

    def add(self, listener: Listener, session_id: str | None = None) -> Callable[[], None]:
        """From now on, in runs that have begun too. The result takes it off again."""
        key = object()

        def remove() -> None:
            with self._lock:
                others = {other: each for other, each in self._by_session.get(session_id, {}).items() if other != key}
                if others:
                    self._by_session[session_id] = others
                else:
                    self._by_session.pop(session_id, None)

        with self._lock:  # each table is replaced and never changed, so that telling takes no lock
            self._by_session[session_id] = self._by_session.get(session_id, {}) | {key: listener}
        return remove

    def __call__(self, event: RunEvent) -> None:
        for session_id in (None, event.session_id):
            for listener in self._by_session.get(session_id, {}).values():
                try:
                    listener(event)
                except Exception:
                    log_failure(listener)


class _OpenSession:
    """What a session keeps between its turns: its workers and commands, and whom to tell when it ends."""

    def __init__(self) -> None:
        self.resources = SessionResources()
        self.last: tuple[Session, ActivePlugins] | None = None

    def remember(self, turn: Turn) -> None:
        self.last = turn.session, turn.plugins.within(turn.context.after_run())

    def close(self) -> None:
        try:
            if self.last:
                session, plugins = self.last
                plugins.hooks.announce("session_ended", session=session)
        finally:
            self.resources.close()


class _Busy(msgspec.Struct):
    thread: threading.Thread
    cancel: CancelToken
    given: CancelToken | None
    """The caller's token. Unlike the turn's own, it stays cancelled while the turn clears up."""
    is_finishing: bool = False

    def is_about_to_end(self) -> bool:
        """Its caller has left it, as `async for` does without waiting, or a listener may have heard of its end."""
        is_left = bool(self.given and self.given.cancelled)
        return is_left or (self.is_finishing and self.thread is not threading.current_thread())


class Sessions:
    """Lets each session run one turn at a time, across all processes, and keeps it open for the next."""

    def __init__(
        self,
        roots: Roots,
        catalog: SessionCatalog,
        conversations: ConversationStore,
        builder: TurnBuilder,
        runner: TurnRunner,
        running: RunningTurns,
        listeners: Listeners,
        bus: EventBus,
        host: PluginHost,
        features: FeatureHooks,
    ) -> None:
        self.closed = False
        self._roots = roots
        self._catalog = catalog
        self._conversations = conversations
        self._builder = builder
        self._runner = runner
        self._running = running
        self._listeners = listeners
        self._bus = bus
        self._host = host
        self._features = features
        self._closing = False
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._open: dict[str, _OpenSession] = {}
        self._busy: dict[str, _Busy] = {}
        self._changed = threading.Condition()

    def run(self, request: TurnRequest, cancel: CancelToken | None, on_event: Listener | None) -> RunResult:
        """Hold the session, and run the turn inside whatever the features wrap round it."""
        self._check_open()
        self.recover()
        is_waiting = False
        try:
            with (
                (cancel or CancelToken()).child() as own,
                self._holding(request.session_id, own, cancel),
                interruptible(own.check),
            ):
                if stored := self._catalog.get(request.session_id):  # before any feature takes note of the request
                    check_owner(request.session_id, request.caller, stored.caller)
                result: RunResult = self._features.run_turn(request=request, cancel=own, on_event=on_event)
                is_waiting = result.status == "waiting"
                if own.exit:
                    raise own.exit
                return result
        finally:
            self._host.health.flush()
            if is_waiting:  # perhaps for days, so it keeps no worker
                self._close(request.session_id)
            while surplus := self._take_surplus():
                self._release(*surplus)

    def resources(self, session_id: str) -> SessionResources:
        """A session that is not open here has none: no shell, and no secrets that its redactor knows."""
        return (self._open.get(session_id) or _OpenSession()).resources

    @core_hookimpl(trylast=True)
    def run_turn(self, request: TurnRequest, cancel: CancelToken, on_event: Listener | None) -> RunResult:
        """Admit the turn, build it and run it."""
        held, id = self._open[request.session_id], request.run_id or new_id()
        conversation = Conversation(self._conversations, request.session_id)
        stored, earlier = self._admit(request, conversation)
        steering = Steering(self._features.steering_queue() if request.compact is None else None, request.session_id)
        with self._running.reserving(id), steering.opened():
            turn = self._builder.top_level(
                id,
                request.replace(model=request.model or stored.model),
                cancel,
                held.resources,
                conversation,
                steering,
                spent=self._spent(request, earlier),
                context_tokens=stored.context_tokens,
            )
            listeners = [
                self._catalog.follower(stored, turn.model.name),
                *self._features.turn_listener(turn=turn),
                self._listeners,
                *([on_event] if on_event else []),
            ]
            if request.compact is None:
                held.remember(turn)
            locked = [loaded.plugin for loaded in turn.plugins.plugins]
            with self._bus.locked_to(locked, request.caller) if request.is_locked else nullcontext():
                return self._runner.run(turn, listeners, earlier)

    @core_hookimpl(trylast=True)
    def turn_finishing(self, turn: Turn) -> None:
        self._busy[turn.session.id].is_finishing = True

    @core_hookimpl
    def forget_session(self, session_id: str, keep_stores: bool) -> None:
        if not keep_stores:
            self._conversations.forget(session_id)

    def recover(self) -> None:
        """Settle as interrupted the runs whose process died."""
        settle_dead_runs(self._roots, self._bus, self._running)

    def interrupt(self, session_id: str) -> bool:
        """Cancel the session's turn. The result says whether it had one."""
        if busy := self._busy.get(session_id):
            busy.cancel.cancel()
        return busy is not None

    def wait_until_idle(self, session_id: str) -> None:
        with self._changed:
            self._check_outside_turns([session_id])
            self._changed.wait_for(lambda: session_id not in self._busy)

    def end(self, session_id: str) -> None:
        """Interrupt the session's turn, tell its plugins, and end its workers and commands."""
        self._stop([session_id])
        self._close(session_id)

    @contextmanager
    def ended(self, session_id: str) -> Iterator[None]:
        """Close an idle session, and let no turn start in it during the block."""
        self._close(session_id)
        with self._holding(session_id, CancelToken()):
            yield

    @contextmanager
    def held(self, session_id: str) -> Iterator[SessionFile]:
        """Let no turn start in a stored session during the block. One that is running raises `Conflict`.

        Another such block, as of a second fork, is waited for.
        """
        self._features.session_changing(session_id=session_id)
        self.recover()
        self._catalog.stored(session_id)  # before the lock makes a folder for it
        queue = nullcontext() if self._is_held_here(session_id) else locked(self._catalog.folder(session_id) / "held")
        with queue, self._holding(session_id, CancelToken()):
            yield self._catalog.stored(session_id)

    def close(self) -> None:
        with self._changed:
            self._check_outside_turns(list(self._open))
            self._closing = True
        self._stop(list(self._open))
        for session_id in list(self._open):
            self._close(session_id)
        self.closed = True

    def _admit(self, request: TurnRequest, conversation: Conversation) -> tuple[SessionFile, RunFile | None]:
        """The session's file, and the record of an earlier attempt at this turn, if it may take its place here.

        The conversation is asked as well as the files, since it is all that another machine shares.
        """
        session = self._catalog.get(request.session_id)
        if (latest := conversation.opening()) and latest.turn:
            check_owner(request.session_id, request.caller, latest.turn)
        elif (user_id := self._catalog.marked_user(request.session_id)) is not None:
            check_owner(request.session_id, request.caller, request.caller.replace(user_id=user_id))
        earlier = stored_run(self._roots, request.run_id) if request.run_id else None
        if request.run_id and ((opening := conversation.opening(request.run_id)) or earlier):
            if not request.resume or (earlier and earlier.session_id != request.session_id):
                raise Conflict(f"The run id {request.run_id} is taken.")
            if opening is not latest and (opening or _is_overtaken(earlier, session)):
                raise Conflict(f"The turn {request.run_id} cannot be continued, because a later one has begun.")
        elif request.resume and request.is_empty:
            raise NotFound(f"There is no turn {request.run_id} to go on from.", "Check its id, or give its prompt.")
        self._check_deferred(request, conversation, earlier)
        session = session or SessionFile(request.session_id)
        session.caller, session.bare = request.caller, request.bare
        if request.workspace and not request.bare:
            session.workspace = request.workspace
        if request.compact is None:
            session.reasoning = request.reasoning
        return session, earlier

    def _spent(self, request: TurnRequest, earlier: RunFile | None) -> Usage:
        """A turn that waited here may since have gone on elsewhere."""
        if earlier and earlier.status != "waiting":
            return earlier.usage
        return self._features.earlier_usage(request=request) or (earlier.usage if earlier else Usage())

    def _check_deferred(self, request: TurnRequest, conversation: Conversation, earlier: RunFile | None) -> None:
        """Only its resumption or the person's message ends a turn's wait."""
        if not conversation.open_calls():
            return
        store, id = self._features.deferral_store(), request.session_id
        is_resumed = request.run_id and conversation.opening(request.run_id)
        if (request.compact is not None or request.source) and not is_resumed and store.questions(id):
            raise Conflict(f"The session {id} is waiting for an answer.", "Resume its turn, or send a new message.")
        if earlier and earlier.status == "waiting" and not store.turn(id):
            raise Conflict(f"The turn {earlier.id} waits on another device.", "Resume it there, or send a new message.")

    def _check_open(self) -> None:
        if self._closing:
            raise Refused("This harness is closed.", "Make a new Harness.")

    def _is_held_here(self, session_id: str) -> bool:
        """Whether this thread holds the session, and so must not wait for it."""
        return bool((busy := self._busy.get(session_id)) and busy.thread is threading.current_thread())

    def _check_outside_turns(self, session_ids: list[str]) -> None:
        if any(map(self._is_held_here, session_ids)):
            raise Conflict("A turn cannot wait for its own end.", "From inside a turn, call sessions.interrupt.")

    def _stop(self, session_ids: list[str]) -> None:
        """Interrupt their turns, and wait until those are over."""
        with self._changed:
            self._check_outside_turns(session_ids)
            while busy := [id for id in session_ids if self.interrupt(id)]:
                self._changed.wait_for(lambda: self._busy.keys().isdisjoint(busy), _LAST_HOOKS)

    def _close(self, session_id: str) -> None:
        with self._changed:
            held = None if session_id in self._busy else self._open.pop(session_id, None)
        if held:
            self._release(session_id, held)

    def _take_surplus(self) -> tuple[str, _OpenSession] | None:
        """The session idle for longest, if too many are. It is taken out, so that only one thread closes it."""
        with self._changed:
            idle = [id for id in self._open if id not in self._busy]
            return (idle[0], self._open.pop(idle[0])) if len(idle) > MAX_IDLE else None

    def _release(self, session_id: str, held: _OpenSession) -> None:
        self._features.session_closing(session_id=session_id, resources=held.resources)
        held.close()

    @contextmanager
    def _holding(self, session_id: str, cancel: CancelToken, given: CancelToken | None = None) -> Iterator[None]:
        with self._changed:
            if (busy := self._busy.get(session_id)) and busy.is_about_to_end():
                self._changed.wait_for(lambda: session_id not in self._busy, _LAST_HOOKS)
        with ExitStack() as exits:
            refusal = f"The session {session_id} is in the middle of another turn."
            exits.enter_context(locked_unless_busy(self._catalog.folder(session_id) / "turn", refusal))
            with self._changed:
                self._check_open()
                self._open[session_id] = held = self._open.pop(session_id, _OpenSession())  # now the latest used
                self._busy[session_id] = _Busy(threading.current_thread(), cancel, given)
            try:
                yield
            finally:
                with self._changed:
                    exits.close()  # whoever is woken may start the next turn at once
                    del self._busy[session_id]
                    self._host.session_idle(held.resources, partial(self._close, session_id))
                    self._changed.notify_all()


def _is_overtaken(run: RunFile | None, session: SessionFile | None) -> bool:
    """A run's record comes before the session's note of it, so one that was killed in between is still the latest."""
    return bool(run and session and session.last_run_id != run.id and session.updated_at > run.started_at)


def is_own(caller: Caller, owner: Caller) -> bool:
    return (owner.agent_id, owner.user_id) == (caller.agent_id, caller.user_id)


def check_owner(session_id: str, caller: Caller, owner: Caller | TurnMark) -> None:
    """A conversation holds what its agent remembers of its user."""
    if owner.user_id != caller.user_id:
        raise Refused(f"The session {session_id} belongs to another user.", "Start another session.")
    if (agent := owner.agent_id) != caller.agent_id:
        whose, fix = (
            (f"the agent {agent}", f"Pass --agent {quote(agent)}") if agent else ("no agent", "Leave out --agent")
        )
        raise Refused(f"The session {session_id} belongs to {whose}.", f"{fix}, or start another session.")
