"""One prompt of an editor's: the turn runs in a thread, and the editor is spoken to from the event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import acp
import msgspec

from harness_core.api.harness import Harness
from harness_core.cancel import CancelToken
from harness_core.errors import NotFound
from harness_core.run_events import RunEvent, RunResult
from harness_core.server.acp.asking import Asking
from harness_core.server.acp.updates import Updates
from hookspecs import Question


class EditorTurn:
    def __init__(self, harness: Harness, client: acp.Client, session_id: str, cwd: str, has_forms: bool) -> None:
        self.cancel_token = CancelToken()
        self._harness = harness
        self._client = client
        self._session_id = session_id
        self._updates = Updates(cwd)
        self._asking = Asking(client, session_id, self._updates, has_forms)
        self._loop = asyncio.get_running_loop()
        self._questions: dict[str, asyncio.Task[None]] = {}

    async def run(self, start: Callable[..., RunResult]) -> RunResult:
        try:
            return await asyncio.to_thread(start, on_event=self._hear, cancel=self.cancel_token)
        except asyncio.CancelledError:
            self.cancel()
            raise

    def cancel(self) -> None:
        self.cancel_token.cancel()

    def _hear(self, event: RunEvent) -> None:
        """The turn waits, which keeps the updates in order and ahead of the prompt's response."""
        asyncio.run_coroutine_threadsafe(self._tell(event), self._loop).result()

    async def _tell(self, event: RunEvent) -> None:
        with suppress(ConnectionError):
            for update in self._updates.of(event):
                await self._client.session_update(self._session_id, update)
        if event.type == "question.asked":
            question = msgspec.convert(event.data, Question)
            self._questions[question.id] = asyncio.create_task(self._ask(question))
        elif event.type == "question.closed" and (task := self._questions.pop(event.data["id"], None)):
            task.cancel()

    async def _ask(self, question: Question) -> None:
        """An editor that fails, or picks what it was not offered, has dismissed the question."""
        answer = None
        try:
            with suppress(acp.RequestError, ConnectionError, ValueError):
                answer = await self._asking.answer(question)
        finally:
            with suppress(NotFound):
                is_valid = not question.options or answer in question.options
                self._harness.questions.answer(question.id, answer if is_valid else None)
