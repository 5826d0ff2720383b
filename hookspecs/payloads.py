"""What session hooks are given."""

from collections.abc import Sequence
from typing import Any, Literal

from hookspecs.frozen import Frozen
from hookspecs.messages import Image, Message, ToolCall, Usage
from hookspecs.models import ModelErrorKind, ToolSchema

Status = Literal["running", "waiting", "done", "failed", "stopped", "interrupted"]
Purpose = Literal["turn", "child", "compaction", "consolidation"]


class Caller(Frozen, frozen=True, forbid_unknown_fields=True):
    """Whom a turn is for. The ids are the application's; sessions and memory belong to the agent and user together."""

    agent_id: str | None = None
    agent_name: str | None = None
    actor: str | None = None
    project_id: str | None = None
    user_id: str | None = None


class Session(Frozen, frozen=True):
    """A conversation. `resumed` says that it had messages before this process opened it."""

    id: str
    cwd: str
    caller: Caller
    resumed: bool = False


class SessionInfo(Frozen, frozen=True):
    """How a session stands. `active_tools` are those of `tools` that `set_tools` has left on.

    `context_tokens` is the provider's last count, and 0 if there is none since a compaction. `busy` says that a turn
    is running.
    """

    title: str
    model: str
    mode: str
    tools: tuple[str, ...]
    active_tools: tuple[str, ...]
    commands: tuple[str, ...]
    context_tokens: int
    context_window: int | None
    busy: bool


class RunEvent(Frozen, frozen=True):
    """Something that happened in a run. `seq` counts from 1 in each; the keys of `data` are camelCase."""

    seq: int
    at: str
    type: str
    run_id: str
    session_id: str
    data: dict[str, Any]


class Prompt(Frozen, frozen=True, tag="prompt"):
    """A message before it is stored or reaches the model. `source` is None for the person, or else who sent it.

    Where a slash command wrote `text`, `typed` is the person's line. `origin` is the id of the prompt file or skill
    that was filled in or, in an agent's task, of the agent, as in "PLUGIN:skill:NAME".
    """

    text: str
    images: tuple[Image, ...] = ()
    source: str | None = None
    typed: str | None = None
    origin: str | None = None


class Turn(Frozen, frozen=True):
    """One prompt on its way to an answer. `continuations` counts the times that a plugin has kept it going."""

    run_id: str
    session_id: str
    prompt: str
    answer: str = ""
    status: Status = "running"
    usage: Usage = Usage()
    continuations: int = 0


class Request(Frozen, frozen=True, tag="request"):
    """A model request that is about to be sent. `usage` is the run's so far.

    `system`, `messages` and `tools` are empty without `[permissions] conversation`. `reasoning` is a level, such as
    "low", or a number of tokens; None leaves it to the settings. `purpose` is "turn", "child", "compaction" or
    "consolidation".
    """

    model: str
    usage: Usage
    message_count: int
    system: str = ""
    messages: Sequence[Message] = ()
    tools: Sequence[ToolSchema] = ()
    reasoning: str | int | None = None
    purpose: Purpose = "turn"


class Response(Frozen, frozen=True, tag="response"):
    """The model's whole reply to one request, with what that consumed and how long it took.

    `text`, `thinking` and `calls` are empty without `[permissions] conversation`.
    """

    model: str
    usage: Usage
    seconds: float
    text: str = ""
    thinking: str = ""
    calls: Sequence[ToolCall] = ()
    purpose: Purpose = "turn"


class Failure(Frozen, frozen=True):
    """A model request that failed. `kind` is "overflow", "auth", "limit", "unavailable" or "other".

    `attempt` counts from 1 for each request. `message` may quote the conversation, so it needs that permission.
    """

    model: str
    kind: ModelErrorKind
    attempt: int
    message: str = ""
    purpose: Purpose = "turn"


class PendingCall(Frozen, frozen=True):
    """A call that waits for approval, as it will run. The answers "session" and "always" save `rule` for `caller`.

    `diff` has the hunks of a unified diff, if the tool can tell what the call would change.
    """

    id: str
    tool: str
    args: dict[str, Any]
    reason: str = ""
    rule: str | None = None
    caller: Caller = Caller()
    diff: str | None = None
    covers: str = ""
    """What the rule covers, in words, where it leaves arguments open that its text does not show."""


class Question(Frozen, frozen=True):
    """Something that waits for a person. `source` is the plugin that asks, or "gate" for an approval."""

    id: str
    kind: Literal["approval", "select", "confirm", "input", "editor"]
    title: str
    detail: str = ""
    options: tuple[str, ...] = ()
    default: str | None = None
    source: str = ""
    session_id: str | None = None
    run_id: str | None = None
    expires_at: str | None = None
    call: PendingCall | None = None
    user_id: str | None = None

    @property
    def is_plan(self) -> bool:
        """Whether `detail` is the agent's plan, in Markdown, and the options are the ways to go on."""
        return (self.source, self.kind) == ("modes", "select")
