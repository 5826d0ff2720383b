"""Turning a run's events into the parts that a user interface shows."""

import time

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
    TextDelta,
    ToolFinished,
    ToolOutput,
    ToolStarted,
    UserSaid,
)
from harness_core.storage.names import new_id

_CHARACTERS_A_SECOND = 20_000
"""A growing part is rewritten whole, so the longer it is, the less often."""
_LIVE_OUTPUT = 4000
"""Characters. The part of a running command holds the end of its output. It is cut by half, so that it mostly grows."""


class Transcripts:
    """Keeps each top-level turn's transcript."""

    def __init__(self, store: TranscriptStore, sink: BackgroundSink) -> None:
        self._store = store
        self._sink = sink

    @core_hookimpl(tryfirst=True)
    def turn_listener(self) -> Listener:
        return _Transcriber(self._store, self._sink)

    @core_hookimpl
    def forget_session(self, session_id: str) -> None:
        self._store.delete_parts(session_id)
        self._sink.transcript_changed(session_id, 0)


class _Transcriber:
    """A listener for one run."""

    def __init__(self, store: TranscriptStore, sink: BackgroundSink) -> None:
        self._store = store
        self._sink = sink
        self._pieces: list[str] = []
        self._streaming: str | None = None
        self._due = 0.0
        self._calls: dict[str, str] = {}
        """The part of each call that is running. Some servers use one call id again in a later reply."""
        self._output: dict[str, str] = {}
        self._attempt = f"{new_id()[-8:]}."  # `seq` starts again when another machine resumes the run

    def __call__(self, event: RunEvent) -> None:
        if update := self._update(event):
            upserted = self._store.upsert_parts(event.session_id, [update])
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
                self._calls[body.call_id] = id
                return PartUpdate(id, "assistant", "tool", tool=body.name, payload=body.args, created_at=event.at)
            case ToolOutput() if part := self._calls.get(body.call_id):
                text = self._output.get(part, "") + body.text
                self._output[part] = text if len(text) <= _LIVE_OUTPUT else text[-_LIVE_OUTPUT // 2 :]
                return PartUpdate(part, content=self._output[part])
            case ToolFinished():
                id, kind = self._calls.pop(body.call_id, id), "tool-error" if body.is_error else "tool"
                return PartUpdate(id, "assistant", kind, body.text, body.name, created_at=event.at)
            case ArtifactWritten():
                return PartUpdate(id, "assistant", "artifact", body.name, payload=event.data, created_at=event.at)
            case AttachmentSaved():
                return PartUpdate(id, "user", "attachment", body.name, payload=event.data, created_at=event.at)
        return None
