"""What a model provider is given, and what it yields."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta

from hookspecs.frozen import Frozen
from hookspecs.messages import Message, Reasoning, ToolCall, Usage

ReasoningLevel = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
REASONING_LEVELS: tuple[str, ...] = get_args(ReasoningLevel)
"""How hard a model may be asked to think, from the least up. A provider takes the nearest that its model has."""


def parse_reasoning(given: str | int | None) -> str | int | None:
    """A level or a number of tokens, from what a person typed, or else `ValueError`. None leaves it open."""
    word = "" if given is None else str(given).strip().lower()
    if word.isdecimal():
        return int(word) or "none"
    if word not in (*REASONING_LEVELS, "off", "default", ""):
        raise ValueError(f"reasoning is {given!r}, and must be {', '.join(REASONING_LEVELS)} or a number of tokens.")
    return {"off": "none", "default": None, "": None}.get(word, word)


class ToolSchema(Frozen, frozen=True):
    """A tool as the model is told of it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class Account(Frozen, frozen=True):
    """One of this provider's own accounts. `store` says that the service may keep the conversation.

    `headers` and `query` go with every request. A `bearer` key goes in `Authorization`, whatever the service's custom.
    """

    id: str = ""
    provider: str = ""
    url: str | None = None
    key: str | None = None
    store: bool = False
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    bearer: bool = False

    def __repr__(self) -> str:
        return f"Account({self.id!r}, {self.provider!r}, {self.url!r})"


class SignIn(Frozen, frozen=True):
    """How a person logs in to a provider's service: in a browser at `authorize_url`, or with a code from `device_url`.

    The host does it, renews the token, and gives the provider a current one as `account.key`. A relative address
    starts from the account's. `port` is that of the redirect to `http://127.0.0.1:PORT/callback`; 0 is any free one.
    The `flow` "key" is OpenRouter's, which needs no `client_id` and ends in a lasting key.
    """

    token_url: str
    authorize_url: str | None = None
    device_url: str | None = None
    client_id: str = ""
    scope: str = ""
    port: Annotated[int, Meta(ge=0, le=65_535)] = 0
    flow: Literal["oauth", "key"] = "oauth"


class ModelRequest(Frozen, frozen=True):
    """One request. `model` is the name after `PROVIDER:`.

    `handle` is that of an earlier `Finish`, if it may stand in for the first `known` of the messages. `reasoning`
    is how hard the person wants this model to think: one of `REASONING_LEVELS`, or a number of tokens. `notes` are
    those that a `Finish` gave for this account and model within the last week. `output_schema` is the JSON
    Schema of a final answer, for a service that can hold the model to one. The host tells the model of it, and checks.
    """

    model: str
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()
    account: Account = Account()
    session_id: str | None = None
    handle: str | None = None
    known: int = 0
    reasoning: str | int | None = None
    max_output_tokens: int | None = None
    notes: dict[str, Any] = {}
    output_schema: dict[str, Any] | None = None


class ModelInfo(Frozen, frozen=True):
    """What is known of a model; None where nothing is. A list of models gives each one's `name`."""

    context_window: int | None = None
    sees_images: bool | None = None
    name: str = ""


class Thinking(Frozen, frozen=True, tag="thinking"):
    """A piece of reasoning, to show while it streams."""

    text: str


FinishReason = Literal["stop", "length", "refusal", "malformed", "other"]
"""With "malformed" the service could not read the model's tool call, and the model is asked to try again."""


class Finish(Frozen, frozen=True, tag="finish"):
    """Why the reply ended, and what it consumed. Its tool calls run only after "stop".

    `handle` is the service's own id for the conversation so far, and `limits` holds its rate-limit headers.
    `detail` is what the service said about a reply that did not end well. `notes`, up to 4 KiB of JSON, hold what
    the provider has learnt of the model, and replace those that the request had.
    """

    reason: FinishReason = "stop"
    usage: Usage = Usage()
    handle: str | None = None
    limits: dict[str, str] = {}
    detail: str = ""
    notes: dict[str, Any] | None = None


Chunk = str | Thinking | Reasoning | ToolCall | Finish
"""A provider yields the reply's text in pieces, each whole tool call and reasoning block, and last `Finish`."""

ModelErrorKind = Literal["overflow", "auth", "limit", "unavailable", "other"]


class ModelError(Exception):
    """Raise this in a provider to fail the request. "overflow" means that the conversation is too long.

    "limit" and "unavailable" are tried again, after `retry_after` seconds if that is given.
    """

    def __init__(self, message: str, kind: ModelErrorKind = "other", retry_after: float | None = None) -> None:
        if kind not in (kinds := get_args(ModelErrorKind)):
            raise ValueError(f"The kind of a ModelError, its second argument, is one of: {', '.join(kinds)}.")
        super().__init__(message)
        self.kind = kind
        self.retry_after = None if retry_after is None else max(float(retry_after), 0)
