"""One prompt of an editor's: the turn runs in a thread, and the editor is told and asked from the event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import acp
from acp import schema

from harness_core.api.harness import Harness
from harness_core.cancel import CancelToken
from harness_core.errors import NotFound
from harness_core.run_events import QuestionAsked, QuestionClosed, RunEvent, RunResult
from harness_core.server.acp.updates import Updates, call_id, verbatim
from hookspecs import Question
from hookspecs.payloads import PendingCall

_APPROVALS: dict[str, tuple[str, schema.PermissionOptionKind]] = {
    "once": ("Allow once", "allow_once"),
    "session": ("Allow {rule} in this session", "allow_always"),
    "always": ("Always allow {rule}", "allow_always"),
    "no": ("Refuse", "reject_once"),
}


class EditorDialogs:
    """Puts questions to the person in the editor. `has_forms` says whether that takes `elicitation/create`."""

    def __init__(self, client: acp.Client, session_id: str, updates: Updates, has_forms: bool) -> None:
        self._client = client
        self._session_id = session_id
        self._updates = updates
        self._has_forms = has_forms

    async def answer(self, question: Question) -> str | None:
        if question.call:
            return await self._approve(question, question.call)
        if self._has_forms and not question.is_plan:
            return await self._fill_in(question)
        return await self._choose(question) if question.options else None

    async def _approve(self, question: Question, call: PendingCall) -> str | None:
        fields = self._updates.fields(call.tool, call.args, call.diff)
        if call.reason:
            fields["content"].insert(0, verbatim(call.reason))
        rule = f"{call.rule} ({call.covers})" if call.covers else call.rule
        options = [
            schema.PermissionOption(option_id=id, name=name.format(rule=rule), kind=kind)
            for id, (name, kind) in _APPROVALS.items()
            if id in question.options
        ]
        shown = schema.ToolCallUpdate(tool_call_id=call_id(question.run_id or "", call.id), **fields)
        return await self._request(shown, options)

    async def _choose(self, question: Question) -> str | None:
        """A request for permission is the only choice that every editor can show."""
        options = [
            schema.PermissionOption(option_id=id, name=id, kind="reject_once" if id == "no" else "allow_once")
            for id in question.options
        ]
        shown = schema.ToolCallStart(tool_call_id=question.id, title=_wording(question), status="pending")
        if question.is_plan:
            shown.title, shown.kind = question.title, "switch_mode"
            shown.content = [schema.ContentToolCallContent(content=schema.TextContentBlock(text=question.detail))]
        await self._client.session_update(self._session_id, shown)
        asked = schema.ToolCallUpdate(
            tool_call_id=question.id, title=shown.title, kind=shown.kind, content=shown.content
        )
        try:
            return await self._request(asked, options)
        finally:
            done = schema.ToolCallProgress(tool_call_id=question.id, status="completed")
            await self._client.session_update(self._session_id, done)

    async def _request(self, shown: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str | None:
        reply = await self._client.request_permission(session_id=self._session_id, tool_call=shown, options=options)
        return reply.outcome.option_id if isinstance(reply.outcome, schema.AllowedOutcome) else None

    async def _fill_in(self, question: Question) -> str | None:
        field = schema.ElicitationStringPropertySchema(
            type="string", title=question.title, default=question.default, enum=list(question.options) or None
        )
        form = schema.ElicitationSchema(type="object", properties={"answer": field}, required=["answer"])
        mode = schema.ElicitationFormSessionMode(session_id=self._session_id, requested_schema=form)
        reply = await self._client.create_elicitation(message=_wording(question), mode=mode)
        answer = (reply.content or {}).get("answer") if isinstance(reply, schema.AcceptElicitationResponse) else None
        return answer if isinstance(answer, str) else None


def _wording(question: Question) -> str:
    """It names who asks, so that a plugin's question cannot pass for the gate's."""
    return f"{question.source} asks: {question.title}\n{question.detail}".strip()


class EditorTurn:
    """One turn as an editor sees it: its events become updates, and its questions become requests."""

    def __init__(
        self, harness: Harness, client: acp.Client, session_id: str, cwd: str, has_forms: bool, cancel: CancelToken
    ) -> None:
        self._cancel = cancel
        self._harness = harness
        self._client = client
        self._session_id = session_id
        self._updates = Updates(cwd)
        self._dialogs = EditorDialogs(client, session_id, self._updates, has_forms)
        self._loop = asyncio.get_running_loop()
        self._questions: dict[str, asyncio.Task[None]] = {}

    async def run(self, start: Callable[..., RunResult]) -> RunResult:
        try:
            return await asyncio.to_thread(start, on_event=self._hear, cancel=self._cancel)
        except asyncio.CancelledError:
            self.cancel()
            raise

    def cancel(self) -> None:
        self._cancel.cancel()

    def _hear(self, event: RunEvent) -> None:
        """The turn waits, which keeps the updates in order and ahead of the prompt's response."""
        asyncio.run_coroutine_threadsafe(self._tell(event), self._loop).result()

    async def _tell(self, event: RunEvent) -> None:
        with suppress(ConnectionError):
            for update in self._updates.of(event):
                await self._client.session_update(self._session_id, update)
        match event.body:
            case QuestionAsked() as question:
                self._questions[question.id] = asyncio.create_task(self._ask(question))
            case QuestionClosed(id=id) if id in self._questions:
                self._questions.pop(id).cancel()

    async def _ask(self, question: Question) -> None:
        """An editor that fails, or picks what it was not offered, has dismissed the question."""
        answer = None
        try:
            with suppress(acp.RequestError, ConnectionError, ValueError):
                answer = await self._dialogs.answer(question)
        finally:
            with suppress(NotFound):
                is_valid = not question.options or answer in question.options
                self._harness.questions.answer(question.id, answer if is_valid else None)
