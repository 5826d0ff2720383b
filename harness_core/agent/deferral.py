"""A turn with `defer`: where it would wait for a person, it stores the question and ends as `waiting`.

A reply's calls are stored as unstarted before the reply is, and each is struck off in the instant before it runs. So
whenever a process dies, a call either goes through the pipeline again or never does, and none runs twice.

Only what can be done again may wait: a call's way to the gate, with its hooks, and `ask_user`.
"""

import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial

import msgspec

from harness_core.agent.deferral_store import DeferralStore, DeferredTurn, Options, StoredQuestion, question_id
from harness_core.agent.questions import DEFERRING, Answer, Deferring, announce, checked
from harness_core.agent.request import TurnRequest
from harness_core.agent.tools.pipeline import CallTracker, Prepared
from harness_core.agent.tools.tool import Tool
from harness_core.errors import NotFound
from harness_core.host.call_context import CallContext
from harness_core.host.dispatch import HookDispatcher
from harness_core.run_events import QuestionAsked, QuestionClosed
from hookspecs import Question, ToolCall


class Waiting(Exception):
    """Ends a turn that needs an answer."""


class Deferral(CallTracker):
    """One turn's side of the store. The pipeline tells it of each of the model's calls."""

    def __init__(self, store: DeferralStore, request: TurnRequest, context: CallContext, hooks: HookDispatcher) -> None:
        assert context.run_id
        self._store = store
        self._context = context
        self._hooks = hooks
        self._session_id = request.session_id
        self._turn = DeferredTurn(context.run_id, Options.of(request))
        self._asked: list[StoredQuestion] = []
        self._is_waiting = self._call_waits = False
        self._lock = threading.Lock()

    def check_tools(self, tools: Collection[str], routes: Collection[str]) -> None:
        """A process that lacks the tool of a waiting call would use up its approval, and run nothing."""
        earlier = self._store.turn(self._session_id)
        if earlier and earlier.run_id == self._turn.run_id:
            unrefused = (one for one in self._store.questions(self._session_id) if not _is_refused(one))
            asked = {one.call_id: one.question.call for one in unrefused}
            for call in (call for call in earlier.unstarted if call.id in asked):
                name = shown.tool if (shown := asked[call.id]) else call.name  # an app's tool, if it was routed
                is_routable = name == call.name or any(f"{name}__".startswith(f"{route}__") for route in routes)
                if call.name not in tools or not is_routable:
                    raise NotFound(
                        f"The turn waits to call {name}, which is not among its tools here.",
                        "Provide or register that tool, and resume again.",
                    )

    def take_over(self, open_calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Of the calls that an earlier attempt left with no result, those that it never began, as it stored them."""
        earlier, ids = self._store.turn(self._session_id), {call.id for call in open_calls}
        if earlier and earlier.run_id == self._turn.run_id:
            self._turn = msgspec.structs.replace(earlier, options=self._turn.options)
            self._save([call for call in earlier.unstarted if call.id in ids], earlier.hidden)
        else:
            self._save((), ())
        return list(self._turn.unstarted)

    @property
    def stored(self) -> DeferredTurn:
        return self._turn

    @property
    def hidden(self) -> Collection[str]:
        return self._turn.hidden

    @property
    def unstarted(self) -> Sequence[ToolCall]:
        return self._turn.unstarted

    def expect(self, calls: Sequence[ToolCall], hidden: Collection[str]) -> None:
        """Call this before the reply is stored."""
        if calls:
            self._save(calls, hidden)

    def keep(self, **fields: object) -> None:
        """Store what the turn is to have back when it is resumed."""
        if (turn := msgspec.structs.replace(self._turn, **fields)) != self._turn:
            self._store.save_turn(self._session_id, turn)
            self._turn = turn

    def begin(self) -> None:
        self._is_waiting = False

    def prepare(self, call: ToolCall, tool: Tool | None, prepare: Callable[[bool], Prepared]) -> Prepared | None:
        """The calls after one that waits keep their place, and are prepared only so that all is asked at once."""
        self._asked = [one for one in self._store.questions(self._session_id) if one.call_id == call.id]
        self._call_waits = False
        ask = partial(self._ask, call, tool.owner.plugin.key if tool else "")
        with DEFERRING.set(Deferring(self._context.run_id, ask)):
            prepared = prepare(any(one.question.call for one in self._asked))
            if isinstance(ready := prepared.outcome, Tool) and ready.name.is_own("ask_user") and not self._call_waits:
                prepared = prepared.replace(outcome=ready.run(prepared.call))
        self._is_waiting |= self._call_waits
        if self._is_waiting:
            return None
        for one in self._asked:
            self._context.emit(closing(one))
        return prepared

    def starting(self, call_id: str) -> None:
        with self._lock:
            if any(call.id == call_id for call in self.unstarted):
                self._save([call for call in self.unstarted if call.id != call_id], self.hidden)

    def settle(self, call_id: str) -> None:
        """The call's result is stored, so whatever was answered about it is used up."""
        self.starting(call_id)
        if ids := [one.question.id for one in self._store.questions(self._session_id) if one.call_id == call_id]:
            self._store.remove(self._session_id, ids)

    def _ask(self, call: ToolCall, plugin: str, question: Question) -> Answer | None:
        """The stored answer. With none the call waits, and what its asker makes of that is dropped."""
        if self._call_waits:
            return None
        if question.call and self._context.unattended:  # a runner's approvals are its own
            question = question.replace(options=("once", "no"), call=question.call.replace(rule=None, covers=""))
        for one in self._asked:
            if (question.call and _is_refused(one)) or (one.plugin == plugin and _is_same(one.question, question)):
                self._call_waits = one.answer is None
                return _answer(one, question)
        self._withdraw([one for one in self._asked if not one.answer or (one.question.call and question.call)])
        question = question.replace(
            id=question_id(self._session_id), session_id=self._session_id, run_id=self._context.run_id
        )
        if refused := announce(self._hooks, question):
            return refused
        self._store.add(self._session_id, StoredQuestion(question, call.id, plugin))
        self._call_waits = True
        self._context.emit(QuestionAsked(*msgspec.structs.astuple(question)))
        return None

    def _withdraw(self, outdated: list[StoredQuestion]) -> None:
        if outdated:
            self._store.remove(self._session_id, [one.question.id for one in outdated])
        for one in outdated:
            self._context.emit(closing(one.replace(answer=None)))

    def _save(self, unstarted: Sequence[ToolCall], hidden: Collection[str]) -> None:
        turn = msgspec.structs.replace(self._turn, unstarted=tuple(unstarted), hidden=tuple(hidden))
        self._store.save_turn(self._session_id, turn)
        self._turn = turn


def closing(stored: StoredQuestion) -> QuestionClosed:
    text = stored.answer.text if stored.answer else None
    return QuestionClosed(stored.question.id, text is not None, text if stored.question.call else None)


def _is_refused(stored: StoredQuestion) -> bool:
    return bool(stored.question.call and stored.answer and stored.answer.text in ("no", None))


def _is_same(asked: Question, now: Question) -> bool:
    """An approval holds for the call as it was shown, unless there is now a reason to ask where there was none."""
    if not (asked.call and now.call):
        return asked.replace(id="", session_id=None, run_id=None) == now
    shown, current = (msgspec.json.encode((one.tool, one.args), order="sorted") for one in (asked.call, now.call))
    return shown == current and bool(asked.call.reason or not now.call.reason)


def _answer(stored: StoredQuestion, now: Question) -> Answer | None:
    """No rule is saved but one that the person saw or wrote."""
    if (answer := stored.answer) is None:
        return None
    if stored.question.call and now.call and answer.text in ("session", "always"):
        is_offered = now.call.rule and now.call.rule == stored.question.call.rule
        return checked(now, answer.text, answer.rule, None) if is_offered else Answer("once")
    return checked(now, answer.text, answer.rule, answer.reason)
