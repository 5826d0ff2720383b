"""What happens in a run, as every face hears it and as `events.jsonl` keeps it.

Each kind of event is a class here, and its fields are the event's `data`. To read one, match on `event.body`.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import UNSET, UnsetType

import hookspecs
from hookspecs import Question, ToolCall, Usage
from hookspecs.frozen import Frozen
from hookspecs.models import FinishReason
from hookspecs.payloads import Status


class Denied(Frozen, frozen=True):
    """A call that was refused, and what the model was told."""

    call_id: str
    tool: str
    args: dict[str, Any]
    reason: str


class RunResult[Output = Any](Frozen, frozen=True):
    """How a run ended. `error` says why, unless it is done, and `finish_reason` if the model's reply was cut."""

    run_id: str
    session_id: str
    status: Status
    answer: str
    usage: Usage
    denied: list[Denied]
    error: str | None = None
    finish_reason: FinishReason | None = None
    output: Output | None = None
    """The checked answer of a turn that was given a type or a schema for it, and is done."""


class EventBody(Frozen, frozen=True):
    """The base of each kind of event. `TYPE` is its name in JSON."""

    TYPE: ClassVar[str]


class RunStarted(EventBody, frozen=True):
    """`imported` is set only for a conversation from elsewhere, whose messages then have a `role` and a `name`."""

    TYPE = "run.started"
    model: str = ""
    cwd: str = ""
    imported: bool | UnsetType = UNSET


class RunEnded(RunResult, EventBody, frozen=True):
    TYPE = "run.ended"


class PromptExpanded(EventBody, frozen=True):
    """A slash command, a prompt file or a skill wrote the next user message."""

    TYPE = "prompt.expanded"


class UserSaid(EventBody, frozen=True):
    """`source` is None for the person, and otherwise who added the text. `images` is a count.

    If it is `piped`, only its first paragraph is known to be the person's word.
    """

    TYPE = "message.user"
    text: str
    source: str | None = None
    images: int = 0
    role: str | UnsetType = UNSET
    name: str | UnsetType | None = UNSET
    piped: bool | UnsetType = UNSET


class SteeringDelivered(EventBody, frozen=True):
    """The user message before this is the one that `sessions.steer` gave `id`."""

    TYPE = "steering.delivered"
    id: str


class TextDelta(EventBody, frozen=True):
    TYPE = "message.delta"
    text: str


class ThinkingDelta(EventBody, frozen=True):
    TYPE = "thinking.delta"
    text: str


class AssistantSaid(EventBody, frozen=True):
    TYPE = "message.assistant"
    text: str
    calls: list[ToolCall] = []
    usage: Usage = Usage()
    role: str | UnsetType = UNSET
    name: str | UnsetType | None = UNSET


class ModelRetry(EventBody, frozen=True):
    """With `discard`, the deltas since the last `AssistantSaid` are void."""

    TYPE = "model.retry"
    attempt: int
    seconds: float
    reason: str
    discard: bool


class ModelChanged(EventBody, frozen=True):
    """A plugin chose the model for the rest of the turn, and for later ones that name none."""

    TYPE = "model.changed"
    model: str
    plugin_id: str


class PluginSent(EventBody, frozen=True):
    """The turn is one that a plugin started."""

    TYPE = "plugin.sent"
    plugin_id: str


class QuitRequested(EventBody, frozen=True):
    TYPE = "quit.requested"
    plugin_id: str


class SessionRenamed(EventBody, frozen=True):
    TYPE = "session.renamed"
    title: str
    plugin_id: str


class ReplyRefused(EventBody, frozen=True):
    """A `model_response` hook refused a reply, of which only the cost is recorded."""

    TYPE = "reply.refused"
    plugin_id: str
    usage: Usage


class ReplyBroken(EventBody, frozen=True):
    """A reply broke off or was interrupted. `usage` is estimated where the service had not yet reported it."""

    TYPE = "reply.broken"
    usage: Usage


class ToolStarted(EventBody, frozen=True):
    TYPE = "tool.started"
    call_id: str
    name: str
    args: dict[str, Any]


class ToolOutput(EventBody, frozen=True):
    """More of what a running command has printed, redacted."""

    TYPE = "tool.output"
    call_id: str
    text: str


class ToolProgress(EventBody, frozen=True):
    """In place of the output where a guard must pass that first: how many bytes there are so far."""

    TYPE = "tool.progress"
    call_id: str
    size: int


class ToolFinished(EventBody, frozen=True):
    TYPE = "tool.finished"
    call_id: str
    name: str
    text: str
    is_error: bool
    denied: bool
    seconds: float


class QuestionAsked(Question, EventBody, frozen=True):
    TYPE = "question.asked"


class QuestionClosed(EventBody, frozen=True):
    """Only an approval's `choice` is told, since any other answer may be private."""

    TYPE = "question.closed"
    id: str
    answered: bool
    choice: str | None


class ModeChanged(EventBody, frozen=True):
    """The turn's mode from here on. Until the first of these it is "ask"."""

    TYPE = "mode.changed"
    mode: str


class CompactionRequest(EventBody, frozen=True):
    TYPE = "compaction.request"
    usage: Usage


class SessionCompacted(EventBody, frozen=True):
    """`messages` is how many the summary covers."""

    TYPE = "session.compacted"
    reason: Literal["window", "overflow", "request"]
    summary: str
    messages: int
    tokens_before: int
    tokens_after: int


class ChildStarted(EventBody, frozen=True):
    TYPE = "child.started"
    child_id: str
    plugin_id: str
    model: str


class ChildEvent(EventBody, frozen=True):
    """A child turn's call or reply, as its parent's listeners hear it."""

    TYPE = "child.event"
    child_id: str
    type: str
    data: dict[str, Any]

    @property
    def body(self) -> EventBody | None:
        return _body(self.type, self.data)


class ChildEnded(EventBody, frozen=True):
    TYPE = "child.ended"
    child_id: str
    status: Status
    usage: Usage


class AttachmentSaved(EventBody, frozen=True):
    TYPE = "attachment.saved"
    name: str
    path: str
    mime_type: str
    size: int


class ArtifactWritten(EventBody, frozen=True):
    TYPE = "artifact.written"
    call_id: str
    path: str
    name: str
    mime_type: str
    size: int
    extras: dict[str, Any]


class WorkspaceStatus(EventBody, frozen=True):
    TYPE = "workspace.status"
    message: str


class Notice(EventBody, frozen=True):
    """The base of the harness's own warnings and remarks, which a face shows as they are."""

    message: str


class ContextNotice(Notice, frozen=True):
    TYPE = "context.notice"


class SteeringRefused(Notice, frozen=True):
    TYPE = "steering.refused"
    id: str


class MemoryRecalled(Notice, frozen=True):
    TYPE = "memory.recalled"
    paths: list[str]


class PluginNotice(Notice, frozen=True):
    TYPE = "plugin.notice"


class PluginSkipped(Notice, frozen=True):
    TYPE = "plugin.skipped"
    plugin_id: str


class PluginFailed(Notice, frozen=True):
    TYPE = "plugin.failed"
    plugin_id: str


class CompactionFailed(Notice, frozen=True):
    TYPE = "compaction.failed"


class CheckpointFailed(Notice, frozen=True):
    TYPE = "checkpoint.failed"


class SandboxFailed(Notice, frozen=True):
    TYPE = "sandbox.failed"


class AttachmentFailed(Notice, frozen=True):
    TYPE = "attachment.failed"
    name: str


class WorkspaceFailed(Notice, frozen=True):
    TYPE = "workspace.failed"


class ExtensionNotice(EventBody, frozen=True, tag_field="kind"):
    """The base of what a plugin shows through `ctx`."""

    TYPE = "extension.notice"
    plugin_id: str


class PluginMessage(ExtensionNotice, frozen=True, tag="notify"):
    message: str
    level: Literal["info", "warning", "error"]


class PluginProgress(ExtensionNotice, frozen=True, tag="progress"):
    message: str
    fraction: float | None


class PluginStatus(ExtensionNotice, frozen=True, tag="status"):
    text: str | None


class PluginWidget(ExtensionNotice, frozen=True, tag="widget"):
    lines: list[str]


Spending = AssistantSaid | ReplyRefused | ReplyBroken | CompactionRequest | ChildEnded
"""The events whose `usage` adds up to the run's."""

_KINDS: dict[str, Any] = {
    kind.TYPE: kind for kind in (*EventBody.__subclasses__(), *Notice.__subclasses__()) if kind is not Notice
} | {ExtensionNotice.TYPE: PluginMessage | PluginProgress | PluginStatus | PluginWidget}


class RunEvent(hookspecs.RunEvent, frozen=True, dict=True):
    """Something that happened in a run. `seq` counts from 1 in each; the keys of `data` are camelCase."""

    @cached_property
    def body(self) -> EventBody | None:
        """`data` as its type's class, or None for an event that this harness does not know."""
        return _body(self.type, self.data)

    @property
    def cursor(self) -> str:
        """Where to go on listening from."""
        return f"{self.run_id}:{self.seq}"


Listener = Callable[[RunEvent], object]


def _body(type: str, data: dict[str, Any]) -> EventBody | None:
    try:
        body: EventBody = msgspec.convert(data, _KINDS[type])
    except KeyError, msgspec.ValidationError:
        return None
    return body
