"""Turns that a plugin starts, by sending a message to a session that is open in this process.

The message waits in the steering queue like any other, so if no turn can start, the session's next one gets it.
"""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import msgspec

from harness_core.agent.request import TurnRequest
from harness_core.agent.sessions import Sessions
from harness_core.agent.steering import SteeringMessage, enqueue
from harness_core.agent.turn import Turn
from harness_core.cancel import CancelToken
from harness_core.errors import Conflict, HarnessError, Refused, log_current
from harness_core.host.features import FeatureHooks, core_hookimpl
from harness_core.run_events import Listener, PluginSent, RunResult
from harness_core.storage.forks import in_each_process
from hookspecs import Prompt
from hookspecs.context import Delivery

MAX_UNASKED = 100
"""Messages and forks that plugins may make between two prompts of the person's, so that none works on for ever."""


class _Open(msgspec.Struct):
    request: TurnRequest
    """The latest, whose tools, rules and limits a plugin's turn has too. A mere compaction has none to lend."""
    is_busy: bool = False
    unasked: int = 0
    later: list[SteeringMessage] = []
    """Those that stay out of the queue until the running turn is over."""
    waking: set[str] = set()
    """The ids of those that start a turn, unless one has taken them."""


class Wakeups:
    """Starts such a turn in a thread, unless a face has asked to be told so that it can run and show it."""

    def __init__(self, sessions: Sessions, features: FeatureHooks) -> None:
        self.on_due: Callable[[str], object] = self._wake_in_thread
        self._sessions = sessions
        self._features = features
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._open: dict[str, _Open] = {}
        self._lock = threading.RLock()

    @core_hookimpl(wrapper=True)
    def run_turn(self, request: TurnRequest) -> Generator[None, RunResult, RunResult]:
        with self._lock:
            session = self._open.setdefault(request.session_id, _Open(request))
            session.is_busy = True
            if request.compact is None:
                session.request, session.unasked = request, session.unasked if request.source else 0
        result = None
        try:
            result = yield
            return result
        finally:
            with self._lock:
                session.is_busy = False
                while session.later:
                    self._features.steering_queue().put(request.session_id, session.later.pop(0))
                if not result or result.status != "done":  # whoever stopped the turn does not want another
                    session.waking.clear()
            self._announce(request.session_id)

    @core_hookimpl
    def turn_context(self, turn: Turn) -> None:
        if turn.request.source:
            turn.context.emit(PluginSent(turn.request.source))

    @core_hookimpl
    def session_closing(self, session_id: str) -> None:
        self._open.pop(session_id, None)

    def send(self, session_id: str, message: SteeringMessage, deliver: Delivery) -> None:
        with self._lock:
            self.count(session_id)
            session = self._open.get(session_id)
            if session and session.is_busy and deliver != "steer":
                session.later.append(message)
            else:
                enqueue(self._features.steering_queue(), session_id, message)
            if session and deliver != "next_turn" and session.request.compact is None:
                session.waking.add(message.id)
        self._announce(session_id)

    def count(self, session_id: str) -> None:
        """Note one more thing that a plugin does unasked, or refuse it."""
        with self._lock:
            if session := self._open.get(session_id):
                if session.unasked >= MAX_UNASKED:
                    raise Refused(f"Plugins have sent or forked {MAX_UNASKED} times since the person's last prompt.")
                session.unasked += 1

    def last_request(self, session_id: str) -> TurnRequest | None:
        return session.request if (session := self._open.get(session_id)) else None

    def amend(self, session_id: str, **options: object) -> None:
        """Change the options that a plugin's turn takes from the last one."""
        with self._lock:
            if session := self._open.get(session_id):
                session.request = session.request.replace(**options)

    def wake(
        self, session_id: str, model: str | None, cancel: CancelToken | None, on_event: Listener | None
    ) -> RunResult | None:
        """Run the turn that is due, if one is. The latest such message is its prompt, and the others come first."""
        queue = self._features.steering_queue()
        if self.due(session_id):  # it is announced just before the last turn lets go of the session
            self._sessions.wait_until_idle(session_id)
        with self._lock:
            if (message := self.due(session_id)) is None:
                return None
            session = self._open[session_id]
            session.waking.clear()
            self._features.session_changing(session_id=session_id)
            queue.remove(session_id, [message.id])
        request = session.request.replace(
            prompt=Prompt(message.text, message.images, message.source),
            source=message.source,
            model=model or session.request.model,
            attachments=(),
            output=None,
            run_id=None,
            resume=False,
        )
        try:
            return self._sessions.run(request, cancel, on_event)
        except HarnessError as error:
            queue.put(session_id, message)
            if isinstance(error, Conflict):  # another turn came first, and gets it
                return None
            raise

    def due(self, session_id: str) -> SteeringMessage | None:
        """The message that would be the prompt of a turn now."""
        with self._lock:
            if (session := self._open.get(session_id)) is None or session.is_busy or not session.waking:
                return None
            waiting = self._features.steering_queue().waiting(session_id)
            return next((message for message in reversed(waiting) if message.id in session.waking), None)

    def _announce(self, session_id: str) -> None:
        if self.due(session_id):
            with _logged(session_id):
                self.on_due(session_id)

    def _wake_in_thread(self, session_id: str) -> None:
        wake = _logged(session_id)(self.wake)
        threading.Thread(target=wake, args=[session_id, None, None, None], name="wake", daemon=True).start()


@contextmanager
def _logged(session_id: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        log_current(f"A plugin's message waits for the next turn of {session_id}, since none could start")
