"""Questions that wait for a person. Any face may answer them."""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar

import msgspec

from harness_core.agent.tools.rules import Rule
from harness_core.errors import Refused, UsageError
from harness_core.host.call_context import CallContext
from harness_core.host.dispatch import HookDispatcher
from harness_core.run_events import QuestionAsked, QuestionClosed
from harness_core.storage.forks import in_each_process
from harness_core.storage.names import iso_time, new_id
from harness_core.storage.settings import SettingsFile
from hookspecs import Deny, Question
from hookspecs.frozen import Frozen

_announcing = ContextVar("announcing", default=False)


class Answer(Frozen, frozen=True):
    """What a person said. To an approval they may add `rules` in place of those offered, or a `reason` for a no."""

    text: str
    rules: tuple[Rule, ...] = ()
    reason: str = ""
    refusal: Deny | None = None
    """A plugin's no, which came before the person was asked."""


class Deferring(msgspec.Struct, frozen=True):
    """Where a run's questions go during a step that can be taken again later."""

    run_id: str | None
    ask: Callable[[Question], Answer | None]


DEFERRING: ContextVar[Deferring | None] = ContextVar("deferring", default=None)
LOOP_THREAD: ContextVar[threading.Thread | None] = ContextVar("loop thread", default=None)
"""Within a tool that runs on the application's event loop, that loop's thread. No answer could come while it waited."""


class _Pending:
    def __init__(self, question: Question, seconds: float) -> None:
        self.question = question
        self.answer: Answer | None = None
        self._deadline = time.monotonic() + seconds
        self._settled = threading.Event()
        self._lock = threading.Lock()

    def is_open(self) -> bool:
        return not self._settled.is_set() and time.monotonic() < self._deadline

    def settle(self, answer: Answer | None = None) -> bool:
        """Only the first answer counts."""
        with self._lock:
            if was_open := self.is_open():
                self.answer = answer
            self._settled.set()
        return was_open

    def wait(self) -> None:
        self._settled.wait(self._deadline - time.monotonic())


class Questions:
    """The questions of this process that wait for an answer."""

    def __init__(self, settings: SettingsFile) -> None:
        self._settings = settings
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._pending: dict[str, _Pending] = {}

    def ask(
        self, context: CallContext, hooks: HookDispatcher, question: Question, timeout: float | None = None
    ) -> str | None:
        """The text of `reply`."""
        answer = self.reply(context, hooks, question, timeout)
        return answer.text if answer else None

    def reply(
        self, context: CallContext, hooks: HookDispatcher, question: Question, timeout: float | None = None
    ) -> Answer | None:
        """Wait for the answer. None when nobody is there, or the question is dismissed or expires."""
        question = question.replace(user_id=context.caller.user_id)
        if (deferring := DEFERRING.get()) and deferring.run_id == context.run_id and timeout is None:
            with DEFERRING.set(None):
                return deferring.ask(question)
        if not context.interactive:
            return None
        if LOOP_THREAD.get() is threading.current_thread():
            raise Refused("A question would stop the event loop.", "Call ctx's method with: await asyncio.to_thread(…)")
        seconds = self._settings.read().question_timeout
        seconds = min(seconds, timeout or seconds)
        expires_at = iso_time(time.time() + seconds)
        question = question.replace(
            id=new_id(), session_id=context.session_id, run_id=context.run_id, expires_at=expires_at
        )
        if refused := announce(hooks, question):
            return refused
        pending = _Pending(question, seconds)
        # The turn's own token is reset as it clears up, and an asker on another thread could miss the interrupt.
        with context.clock.paused(), context.cancel.child() as cancel, cancel.on_cancel(pending.settle):
            self._pending[question.id] = pending
            try:
                context.emit(QuestionAsked(*msgspec.structs.astuple(question)))
                pending.wait()
            finally:
                pending.settle()
                del self._pending[question.id]
                choice = pending.answer.text if pending.answer and question.kind == "approval" else None
                context.emit(QuestionClosed(question.id, pending.answer is not None, choice))
        return pending.answer

    def waiting(self) -> list[Question]:
        return [pending.question for pending in self._pending.copy().values() if pending.is_open()]

    def answer(self, id: str, answer: str | None, rule: str | None = None, reason: str | None = None) -> bool:
        """The result says whether the question was waiting here."""
        pending = self._pending.get(id)
        return pending is not None and pending.settle(checked(pending.question, answer, rule, reason))


def rules_for(question: Question, text: str) -> tuple[Rule, ...]:
    """The rules that a person has written in place of those that an approval offers. Empty if they are the same."""
    offered = (question.call.rule if question.call else None) or ""
    if text == offered:
        return ()
    rules, tool = Rule.parse_several(text), offered.partition("(")[0]
    if any(rule.tool != tool for rule in rules):
        raise UsageError(f"The rule must be for {tool}, as in {tool}(PATTERN).")
    return tuple(rules)


def checked(question: Question, answer: str | None, rule: str | None, reason: str | None) -> Answer | None:
    if answer is not None and question.options and answer not in question.options:
        raise UsageError(f"The answer must be one of: {', '.join(question.options)}.")
    if rule is not None and not (question.call and answer in ("session", "always")):
        raise UsageError("A rule goes only with the answers session and always to an approval.")
    if reason and not (question.call and answer == "no"):
        raise UsageError("A reason goes only with the answer no to an approval.")
    rules = () if rule is None else rules_for(question, rule)
    return None if answer is None else Answer(answer, rules, (reason or "").strip())


def announce(hooks: HookDispatcher, question: Question) -> Answer | None:
    """A hook may refuse an approval. A question that such a hook asks is not announced, or it would never end."""
    if _announcing.get():
        return None
    with _announcing.set(True):
        reasons = [f"{id}: {denial.reason}" for id, denial in hooks.results("input_needed", question=question)]
    return Answer("no", refusal=Deny("\n".join(reasons))) if reasons and question.kind == "approval" else None
