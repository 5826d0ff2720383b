"""One turn as an editor sees it: its events become updates, and its questions become requests."""

import threading
from contextlib import suppress

from harness_core.api.harness import Harness
from harness_core.cancel import CancelToken
from harness_core.display.run_text import call_id
from harness_core.errors import NotFound
from harness_core.run_events import QuestionAsked, QuestionClosed, RunEvent
from harness_core.server.acp.connection import Connection, Json
from harness_core.server.acp.updates import Updates, aside, call_changed, call_started, markdown, verbatim
from hookspecs import Question
from hookspecs.payloads import PendingCall

_APPROVALS = {
    "once": ("Allow once", "allow_once"),
    "session": ("Allow {rule} in this session", "allow_always"),
    "always": ("Always allow {rule}", "allow_always"),
    "no": ("Refuse", "reject_once"),
}


class EditorTurn:
    """The listener of one turn. `has_forms` says whether the editor takes `elicitation/create`."""

    def __init__(self, harness: Harness, editor: Connection, session_id: str, cwd: str, has_forms: bool) -> None:
        self._harness = harness
        self._editor = editor
        self._session_id = session_id
        self._has_forms = has_forms
        self._updates = Updates(cwd)
        self._questions: dict[str, CancelToken] = {}
        self._lock = threading.Lock()

    def hear(self, event: RunEvent) -> None:
        with self._lock:
            for update in self._updates.of(event):
                self._editor.update(self._session_id, update)
        match event.body:
            case QuestionAsked() as question:
                self._questions[question.id] = closed = CancelToken()
                threading.Thread(target=self._ask, args=[question, closed], name="question", daemon=True).start()
            case QuestionClosed(id=id) if id in self._questions:
                self._questions.pop(id).cancel()

    def _ask(self, question: Question, closed: CancelToken) -> None:
        """An editor that fails, or picks what it was not offered, has dismissed the question."""
        answer = None
        try:
            if question.call:
                answer = self._approve(question, question.call, closed)
            elif self._has_forms and not question.is_plan:
                answer = self._fill_in(question, closed)
            elif question.options:
                answer = self._choose(question, closed)
            else:
                unasked = f"{_wording(question)}\nThis editor has no forms, so that goes unanswered."
                self._editor.update(self._session_id, aside(unasked))
        finally:
            with suppress(NotFound):
                is_valid = not question.options or answer in question.options
                self._harness.questions.answer(question.id, answer if is_valid else None)

    def _approve(self, question: Question, call: PendingCall, closed: CancelToken) -> str | None:
        fields = self._updates.fields(call.tool, call.args, call.diff)
        if call.reason:
            fields["content"].insert(0, verbatim(call.reason))
        rule = f"{call.rule} ({call.covers})" if call.covers else call.rule
        options = [
            {"optionId": id, "name": name.format(rule=rule), "kind": kind}
            for id, (name, kind) in _APPROVALS.items()
            if id in question.options
        ]
        return self._permission({"toolCallId": call_id(question.run_id, call.id), **fields}, options, closed)

    def _choose(self, question: Question, closed: CancelToken) -> str | None:
        """A request for permission is the only choice that every editor can show."""
        options = [
            {"optionId": id, "name": id, "kind": "reject_once" if id == "no" else "allow_once"}
            for id in question.options
        ]
        fields: Json = {"title": _wording(question)}
        if question.is_plan:
            fields = {"title": question.title, "kind": "switch_mode", "content": [markdown(question.detail)]}
        self._editor.update(self._session_id, call_started(question.id, status="pending", **fields))
        answer = self._permission({"toolCallId": question.id, **fields}, options, closed)
        self._editor.update(self._session_id, call_changed(question.id, status="completed"))
        return answer

    def _permission(self, shown: Json, options: list[Json], closed: CancelToken) -> str | None:
        params = {"sessionId": self._session_id, "toolCall": shown, "options": options}
        match self._editor.request("session/request_permission", params, closed):
            case {"outcome": {"outcome": "selected", "optionId": str(choice)}}:
                return choice
        return None

    def _fill_in(self, question: Question, closed: CancelToken) -> str | None:
        given = {"title": question.title, "default": question.default, "enum": question.options}
        field = {"type": "string"} | {key: value for key, value in given.items() if value}
        form = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
        params = {"sessionId": self._session_id, "mode": "form", "message": _wording(question), "requestedSchema": form}
        match self._editor.request("elicitation/create", params, closed):
            case {"action": "accept", "content": {"answer": str(answer)}}:
                return answer
        return None


def _wording(question: Question) -> str:
    """It names who asks, so that a plugin's question cannot pass for the gate's."""
    return f"{question.source} asks: {question.title}\n{question.detail}".strip()
