"""Turning a run's events into the parts that a user interface shows."""

import time
from collections import Counter
from collections.abc import Iterator

from msgspec import UNSET

from harness_core.agent.turn import Turn
from harness_core.host.features import core_hookimpl
from harness_core.ports.observers import BackgroundSink
from harness_core.ports.transcripts import PartUpdate, TranscriptStore
from harness_core.run_events import (
    ArtifactWritten,
    AssistantSaid,
    AttachmentSaved,
    Listener,
    ModelRetry,
    RunEnded,
    RunEvent,
    RunStarted,
    TextDelta,
    ToolFinished,
    ToolOutput,
    ToolStarted,
    UserSaid,
)
from harness_core.storage.names import file_name, new_id
from hookspecs import AssistantMessage, ToolMessage, UserMessage

_CHARACTERS_A_SECOND = 20_000
"""A growing part is rewritten whole, so the longer it is, the less often."""
_LIVE_OUTPUT = 4000
"""Characters. The part of a running command holds the end of its output. It is cut by half, so that it mostly grows."""
_CUT_SHORT = "[The turn ended before this call gave a result.]"


class Transcripts:
    """Keeps each top-level turn's transcript."""

    def __init__(self, store: TranscriptStore, sink: BackgroundSink) -> None:
        self._store = store
        self._sink = sink

    @core_hookimpl(tryfirst=True)
    def turn_listener(self, turn: Turn) -> Listener:
        return _Transcriber(self._store, self._sink, turn)

    @core_hookimpl
    def forget_session(self, session_id: str, keep_stores: bool) -> None:
        if not keep_stores:
            self._store.delete_parts(session_id)
            self._sink.transcript_changed(session_id, 0)


class _Transcriber:
    """A listener for one run."""

    def __init__(self, store: TranscriptStore, sink: BackgroundSink, turn: Turn) -> None:
        self._store = store
        self._sink = sink
        self._conversation = turn.conversation
        self._redactor = turn.context.redactor
        self._has_failed = False
        self._unsent: list[PartUpdate] = []
        """What the store has just failed to take. It is offered once more, since the store may never take it."""
        self._started_at = ""
        self._pieces: list[str] = []
        self._streaming: str | None = None
        self._due = 0.0
        self._calls: dict[str, str] = {}
        """The part of each call that is running. Some servers use one call id again in a later reply."""
        self._output: dict[str, str] = {}
        self._earlier_calls: dict[str, str] = {}
        """By call id, the part that an earlier attempt left without a result. A retry of the call reuses it."""
        self._half_reply: list[PartUpdate] = []
        """The update that blanks an earlier attempt's unfinished reply. It is sent when the new reply begins."""
        self._attempt = f"{new_id()[-8:]}."  # `seq` starts again when another machine resumes the run

    def __call__(self, event: RunEvent) -> None:
        updates = [update] if (update := self._update(event)) else []
        self._started_at = self._started_at or event.at
        has_ended = event.type == RunEnded.TYPE
        if event.type == RunStarted.TYPE or (has_ended and self._has_failed):
            updates += self._mend(event)
        elif self._half_reply and event.type in (TextDelta.TYPE, AssistantSaid.TYPE):
            updates, self._half_reply = self._half_reply + updates, []
        if has_ended:
            updates += (_cut_short(id, self._output.get(id, "")) for id in self._calls.values())
        if updates or self._unsent:
            batch, self._unsent = self._unsent + updates, []
            try:
                upserted = self._store.upsert_parts(event.session_id, batch)
            except Exception:
                self._has_failed, self._unsent = True, updates
                raise
            self._sink.transcript_changed(event.session_id, upserted.max_rev)

    def _update(self, event: RunEvent) -> PartUpdate | None:
        id = f"{event.run_id}:{self._attempt}{event.seq}"
        match body := event.body:
            case TextDelta():
                self._streaming = self._streaming or id
                self._pieces.append(body.text)
                if time.monotonic() >= self._due:
                    text = "".join(self._pieces)
                    self._due = time.monotonic() + max(0.05, len(text) / _CHARACTERS_A_SECOND)
                    return PartUpdate(self._streaming, "assistant", "text", text, created_at=event.at)
            case ModelRetry() if self._streaming:
                self._pieces, self._due = [], 0
                return PartUpdate(self._streaming, content="")
            case AssistantSaid() | RunEnded() if self._streaming:
                id, text = self._streaming, "".join(self._pieces)
                self._streaming, self._pieces, self._due = None, [], 0
                return PartUpdate(id, "assistant", "text", text)
            case UserSaid() if not body.source:
                return PartUpdate(id, "user", "text", body.text, created_at=event.at)
            case ToolStarted():
                self._calls[body.call_id] = id = self._part_for(body.call_id, id)
                return PartUpdate(id, "assistant", "tool", "", body.name, body.args, event.at)
            case ToolOutput() if part := self._calls.get(body.call_id):
                text = self._output.get(part, "") + body.text
                self._output[part] = text if len(text) <= _LIVE_OUTPUT else text[-_LIVE_OUTPUT // 2 :]
                return PartUpdate(part, content=self._output[part])
            case ToolFinished():
                payload = UNSET if body.call_id in self._calls else self._arguments_of(body.call_id)
                id = self._calls.pop(body.call_id, "") or self._part_for(body.call_id, id)
                kind = "tool-error" if body.is_error else "tool"
                return PartUpdate(id, "assistant", kind, body.text, body.name, payload, event.at)
            case ArtifactWritten():
                return PartUpdate(id, "assistant", "artifact", body.name, payload=event.data, created_at=event.at)
            case AttachmentSaved():
                return PartUpdate(id, "user", "attachment", body.name, payload=event.data, created_at=event.at)
        return None

    def _part_for(self, call_id: str, event_id: str) -> str:
        return self._earlier_calls.pop(call_id, None) or f"{event_id}:{file_name(call_id)}"

    def _arguments_of(self, call_id: str) -> object:
        """Those of a call that never started, as when it was refused."""
        replies = (one for one in reversed(self._conversation.messages) if isinstance(one, AssistantMessage))
        calls = next(replies, AssistantMessage("")).calls
        return next((self._redactor.json(call.args) for call in calls if call.id == call_id), None)

    def _mend(self, event: RunEvent) -> Iterator[PartUpdate]:
        """Updates that make the transcript match the conversation, if its latest turn was cut short on any machine."""
        conversation = self._conversation
        if not ((opening := conversation.opening()) and opening.turn):
            return
        is_own = (run_id := opening.turn.run_id) == event.run_id
        if not is_own and conversation.answer() is not None:
            return
        parts = [part for part in self._store.get_parts(event.session_id) if part.id.startswith(f"{run_id}:")]
        messages = conversation.messages[conversation.messages.index(opening) :]
        reply = next((one for one in reversed(messages) if isinstance(one, AssistantMessage)), AssistantMessage(""))

        shown, last = {part.content for part in parts if (part.role, part.type) == ("user", "text")}, messages[-1]
        said = last if shown or opening.source else opening
        if isinstance(said, UserMessage) and not said.source and said.text not in shown:
            yield PartUpdate(f"{run_id}:{self._attempt}said", "user", "text", said.text, created_at=self._started_at)

        for part in parts[-1:]:
            if (part.role, part.type) == ("assistant", "text") and part.content != reply.text:
                if last is reply and reply.text.startswith(part.content):
                    yield PartUpdate(part.id, content=reply.text)
                elif is_own:
                    self._half_reply = [PartUpdate(part.id, content="")]

        answered = Counter(one.call_id for one in messages if isinstance(one, ToolMessage) and not one.is_error)
        for call in reply.calls:
            of_call = [part for part in parts if part.id.endswith(f":{file_name(call.id)}")]
            if sum(part.type == "tool" for part in of_call) > answered[call.id]:  # some servers use one id again
                yield _cut_short(of_call[-1].id, of_call[-1].content)
            if is_own and of_call and call in conversation.open_calls():
                self._earlier_calls[call.id] = of_call[-1].id


def _cut_short(id: str, output: str) -> PartUpdate:
    return PartUpdate(id, type="tool-error", content=f"{output}\n{_CUT_SHORT}".lstrip())
