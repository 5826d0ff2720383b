"""Following a run's events."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from harness_core.display import run_text
from harness_core.display.safe import one_line
from harness_core.errors import NotFound
from harness_core.terminal import questions
from harness_core.terminal.calls import Call
from harness_core.terminal.dialogs import Dialog, Picked
from harness_core.terminal.page import Page
from harness_core.terminal.screen import Screen
from harness_core.terminal.status import count
from hookspecs import Question

if TYPE_CHECKING:
    from harness_core.api.harness import Harness
    from harness_core.run_events import RunEvent

_LEVELS = {"warning": "warning", "error": "error"}
_THOUGHT = 40
"""Characters, which at 80 columns leave room for the way to interrupt."""


class Follower:
    """One for each session."""

    def __init__(self, harness: "Harness", screen: Screen, page: Page) -> None:
        self._harness = harness
        self._screen = screen
        self._status = screen.status
        self._page = page
        self._calls: dict[str, Call] = {}
        self._dialogs: dict[str, Dialog] = {}
        self._told: set[str] = set()
        self._streamed = False
        self._thought = ""

    def __call__(self, event: "RunEvent") -> None:
        data, page, status = event.data, self._page, self._status
        match event.type:
            case "message.delta":
                self._streamed, status.activity = True, ""
                return page.stream(data["text"])
            case "thinking.delta":
                self._thought = (self._thought + data["text"])[-_THOUGHT:]
                status.activity = f"Thinking: {'…' * (len(self._thought) == _THOUGHT)}{one_line(self._thought)}"
            case "message.user" if not data["source"]:
                page.prompt(data["text"], data["images"])
            case "message.assistant":
                self._replied(data)
            case "tool.started" | "tool.finished":
                self._tool(event.type, data)
            case "child.event" if data["type"] in ("tool.started", "tool.finished"):
                self._tool(data["type"], data["data"], data["childId"])
            case "child.ended" | "compaction.request":
                self._spend(data["usage"])
            case "question.asked":
                self._ask(msgspec.convert(data, Question))
            case "question.closed":
                self._screen.withdraw(self._dialogs.pop(data["id"]))
            case "extension.notice":
                self._notice(data)
            case "model.retry":
                self._retry(data)
            case "session.compacted":
                status.tokens = data["tokensAfter"]
                page.note(f"Compacted from about {count(data['tokensBefore'])} to {count(status.tokens)} tokens.")
            case notice if notice in run_text.NOTICES and data["message"] not in self._told:
                if notice in run_text.STANDING_NOTICES:
                    self._told.add(data["message"])
                page.note(data["message"], "warning")
        return self._screen.refresh()

    def settle(self) -> None:
        """Keep what an ended run left half done."""
        self._page.end_stream()
        for key in list(self._status.calls):
            self._page.call(self._calls[key]._replace(result="It did not finish.", is_error=True))
        self._status.calls, self._calls, self._streamed = {}, {}, False

    def _replied(self, data: dict[str, Any]) -> None:
        if not self._streamed:
            self._page.stream(data["text"])
        self._page.end_stream()
        self._streamed, self._thought, self._status.activity = False, "", ""
        self._calls |= {call["id"]: Call(call["name"], call["args"]) for call in data["calls"]}
        if (usage := data["usage"])["requests"]:
            self._status.tokens = usage["inputTokens"] + usage["outputTokens"]
            self._spend(usage)

    def _spend(self, usage: dict[str, Any]) -> None:
        if usage["cost"] is not None:
            self._status.cost = (self._status.cost or 0) + usage["cost"]

    def _tool(self, type: str, data: dict[str, Any], child_id: str = "") -> None:
        key = child_id + data["callId"]
        call = self._calls.pop(key, Call(data["name"], {}))
        if type == "tool.started":
            call = self._calls[key] = call._replace(args=data["args"])
            self._status.calls[key] = f"{call.name} {call.subject}"
        else:
            self._status.calls.pop(key, None)
            self._status.activity = ""
            done = call._replace(result=data["text"], is_error=data["isError"], seconds=data["seconds"])
            self._page.call(done, "  ↳ " * bool(child_id))

    def _ask(self, question: Question) -> None:
        if call := question.call:
            self._calls[call.id] = Call(call.tool, call.args, was_shown=True)
        dialog = self._dialogs[question.id] = questions.dialog_for(question)
        dialog.lead = self._page.painted(questions.lead_for(question))
        self._page.break_off()
        self._screen.offer(dialog, partial(self._answer, question))

    def _answer(self, question: Question, given: Picked | str | None) -> None:
        answer = given.value if isinstance(given, Picked) else given
        if not question.call:
            self._page.note("No answer." if answer is None else f"You answered: {one_line(answer[:200])}")
        with suppress(NotFound):  # it has just expired
            self._harness.questions.answer(question.id, answer)

    def _notice(self, data: dict[str, Any]) -> None:
        plugin_id, status = data["pluginId"], self._status
        match data["kind"]:
            case "notify":
                self._page.note(f"{plugin_id}: {data['message']}", _LEVELS.get(data["level"], "muted"))
            case "progress":
                share = "" if data["fraction"] is None else f" {data['fraction']:.0%}"
                status.activity = f"{plugin_id}: {one_line(data['message'][:200])}{share}"
            case "status":
                status.said[plugin_id] = one_line((data["text"] or "")[:200])
            case "widget":
                status.widgets[plugin_id] = data["lines"]

    def _retry(self, data: dict[str, Any]) -> None:
        self._thought, self._status.activity = "", ""
        dropped = "The reply so far is dropped. " * bool(data["discard"] and self._streamed)
        if dropped:
            self._page.end_stream(keep=False)
            self._streamed = False
        self._page.note(dropped + run_text.retry_line(data), "warning")
