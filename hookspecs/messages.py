"""A conversation, in the one form that every provider converts from."""

from typing import Any

from hookspecs.frozen import Frozen


class Image(Frozen, frozen=True, tag="image"):
    """A picture; `data` is base64."""

    data: str
    mime_type: str


class ToolCall(Frozen, frozen=True, tag="toolCall", omit_defaults=True):
    """The model's request to run a tool. `malformed` holds its arguments when they were not a JSON object."""

    id: str
    name: str
    args: dict[str, Any]
    malformed: str | None = None


class ToolResult(Frozen, frozen=True, tag="toolResult"):
    """What a tool call gave, as the model will read it."""

    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False


class Reasoning(Frozen, frozen=True, tag="reasoning"):
    """A finished block of the model's reasoning. `data` is opaque, and goes back only to the provider that made it."""

    text: str
    provider: str = ""
    data: dict[str, Any] = {}


class TurnMark(Frozen, frozen=True, omit_defaults=True):
    """Marks where a turn starts, so that a conversation alone says whose it is and which turn it is in."""

    run_id: str
    agent_id: str | None = None
    user_id: str | None = None


class UserMessage(Frozen, frozen=True, tag="user", tag_field="role", omit_defaults=True):
    """What the person said, or, when `source` names a plugin or the harness, context added on their behalf."""

    text: str
    images: tuple[Image, ...] = ()
    source: str | None = None
    turn: TurnMark | None = None


class AssistantMessage(Frozen, frozen=True, tag="assistant", tag_field="role", omit_defaults=True):
    """One reply of the model."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: tuple[Reasoning, ...] = ()


class ToolMessage(Frozen, frozen=True, tag="tool", tag_field="role", omit_defaults=True):
    """The answer to one tool call."""

    call_id: str
    name: str
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False


Message = UserMessage | AssistantMessage | ToolMessage


class Usage(Frozen, frozen=True):
    """What model requests have consumed. `input_tokens` includes cached ones; `cost` is in US dollars, if known."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            sum(costs) if costs else None,
        )
