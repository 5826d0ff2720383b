"""Following a run's events."""

from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from harness_core import run_events as events
from harness_core.api.harness import Harness
from harness_core.display import run_text
from harness_core.display.safe import one_line
from harness_core.errors import NotFound
from harness_core.terminal import questions
from harness_core.terminal.calls import CallView
from harness_core.terminal.dialogs import Dialog, Picked
from harness_core.terminal.page import ChatPage
from harness_core.terminal.screen import Screen
from hookspecs import Question, Usage

_STANDING = events.PluginSkipped | events.PluginNotice | events.ContextNotice
"""These come again with every turn, for as long as their cause stands, and are shown once."""
_LEVELS = {"warning": "warning", "error": "error"}
_THOUGHT = 40
"""Characters, which at 80 columns leave room for the way to interrupt."""


class EventRenderer:
    """Shows one session's run events on the page and in the status, and puts their questions to the person."""

    def __init__(self, harness: Harness, screen: Screen, page: ChatPage) -> None:
        self._harness = harness
        self._screen = screen
        self._status = screen.status
        self._page = page
        self._calls: dict[str, CallView] = {}
        self._dialogs: dict[str, Dialog] = {}
        self._told: set[str] = set()
        self._streamed = False
        self._thought = ""

    def show(self, event: events.RunEvent) -> None:
        page, status = self._page, self._status
        self._follow_calls(event.run_id, body := event.body)
        match body:
            case events.TextDelta():
                self._streamed = True
                status.activity = ""
                page.stream(body.text)
            case events.ThinkingDelta():
                self._thought = (self._thought + body.text)[-_THOUGHT:]
                status.activity = f"Thinking: {'…' * (len(self._thought) == _THOUGHT)}{one_line(self._thought)}"
            case events.UserSaid() if not body.source:
                page.prompt(body.text, body.images)
            case events.AssistantSaid():
                self._replied(body)
            case events.ChildEvent():
                self._follow_calls(body.child_id, body.body, indent="  ↳ ")
            case events.ChildEnded() | events.CompactionRequest() | events.ReplyRefused() | events.ReplyBroken():
                self._spend(body.usage)
            case events.QuestionAsked():
                self._ask(body)
            case events.QuestionClosed():
                self._screen.withdraw(self._dialogs.pop(body.id))
            case events.ExtensionNotice():
                self._notice(body)
            case events.ModeChanged():
                status.mode = body.mode
            case events.ModelRetry():
                self._retry(body)
            case events.SessionCompacted():
                status.tokens = body.tokens_after
                page.note(run_text.notice(body))
            case events.PluginSent() | events.ModelChanged():
                page.note(run_text.notice(body))
            case events.MemoryRecalled():
                page.note(body.message)
            case events.Notice() if body.message not in self._told:
                if isinstance(body, _STANDING):
                    self._told.add(body.message)
                page.note(body.message, "warning")
        self._screen.refresh()

    def settle(self) -> None:
        """Keep what an ended run left half done."""
        self._page.end_stream()
        for key in list(self._status.calls):
            self._page.call(self._calls[key]._replace(result="It did not finish.", is_error=True))
            self._status.end_call(key)
        self._calls, self._streamed = {}, False

    def _replied(self, reply: events.AssistantSaid) -> None:
        if not self._streamed:
            self._page.stream(reply.text)
        self._page.end_stream()
        self._streamed, self._thought, self._status.activity = False, "", ""
        if reply.usage.requests:
            self._status.tokens = reply.usage.input_tokens + reply.usage.output_tokens
            self._spend(reply.usage)

    def _spend(self, usage: Usage) -> None:
        if usage.cost is not None:
            self._status.cost = (self._status.cost or 0) + usage.cost

    def _follow_calls(self, run_id: str, body: events.EventBody | None, indent: str = "") -> None:
        """Show the tool calls of the turn, or of a child turn."""
        status, key = self._status, partial(run_text.call_id, run_id)
        match body:
            case events.AssistantSaid():
                self._calls |= {key(call.id): CallView(call.name, call.args) for call in body.calls}
            case events.ToolStarted(call_id=id):
                call = self._calls.get(key(id), CallView(body.name, {}))._replace(args=body.args)
                self._calls[key(id)], status.calls[key(id)] = call, f"{call.name} {call.subject}"
            case events.ToolOutput(call_id=id):
                status.add_output(key(id), body.text)
            case events.ToolProgress(call_id=id):
                status.add_output(key(id), f"\r{run_text.progress(body)}")
            case events.ToolFinished(call_id=id):
                status.end_call(key(id))
                status.activity = ""
                call = self._calls.pop(key(id), CallView(body.name, {}))
                self._page.call(call._replace(result=body.text, is_error=body.is_error, seconds=body.seconds), indent)

    def _ask(self, question: Question) -> None:
        self._screen.notify("it needs your approval" if question.call else "it has a question")
        if call := question.call:
            key = run_text.call_id(question.run_id, call.id)
            self._calls[key] = CallView(call.tool, call.args, was_shown=True, diff=call.diff)
        dialog = self._dialogs[question.id] = questions.dialog_for(question)
        dialog.answer.add_done_callback(partial(self._answer, question))
        if question.is_plan:
            self._page.answer(question.detail)
            question = question.replace(detail="")
        self._screen.offer(dialog, lead=self._page.painted(questions.lead_for(question)))

    def _answer(self, question: Question, answered: Future[questions.Decision | Picked | str | None]) -> None:
        given = answered.result()
        with suppress(NotFound):  # it has just expired
            if isinstance(given, questions.Decision):
                self._harness.questions.answer(question.id, **given._asdict())
            elif isinstance(given, Picked) and given.value not in question.options:
                self._screen.send(given.value)  # first, so that the model reads it with the lack of an answer
                self._harness.questions.answer(question.id, None)
            else:
                answer = given.value if isinstance(given, Picked) else given
                self._page.note("No answer." if answer is None else f"You answered: {one_line(answer[:200])}")
                self._harness.questions.answer(question.id, answer)

    def _notice(self, notice: events.ExtensionNotice) -> None:
        plugin_id, status = notice.plugin_id, self._status
        match notice:
            case events.PluginMessage():
                self._page.note(run_text.notice(notice), _LEVELS.get(notice.level, "muted"))
            case events.PluginProgress():
                share = "" if notice.fraction is None else f" {notice.fraction:.0%}"
                status.activity = f"{plugin_id}: {one_line(notice.message[:200])}{share}"
            case events.PluginStatus():
                status.said[plugin_id] = one_line((notice.text or "")[:200])
            case events.PluginWidget():
                status.widgets[plugin_id] = notice.lines

    def _retry(self, retry: events.ModelRetry) -> None:
        self._thought, self._status.activity = "", ""
        notice = run_text.notice(retry)
        if retry.discard and self._streamed:
            self._page.end_stream(keep=False)
            self._streamed = False
            notice = f"The reply so far is dropped. {notice}"
        self._page.note(notice, "warning")
