"""Writing a conversation's requests, whichever wire format they are in."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import msgspec
from blake3 import blake3

from hookspecs import (
    AssistantMessage,
    Image,
    Message,
    ModelError,
    ModelRequest,
    Reasoning,
    ToolCall,
    ToolSchema,
    UserMessage,
)
from plugins_builtin.models.reader import Reader
from plugins_builtin.models.schemas import argument_aliases, fitted
from plugins_builtin.models.services import Dialect
from plugins_builtin.models.transport import Body

_SIGNATURES = {"iVBORw0KGg": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
"""How each format starts, in base64. Anthropic refuses an image that is not what it is said to be."""
_GAP = b"\0"
"""Stands for the settled items while the rest of a body is encoded. JSON cannot hold it otherwise."""


class RequestWriter(ABC):
    """A conversation in one dialect. It only grows, so each message is encoded once.

    Only `provider`'s own reasoning goes back, and only from the message `reasons_from` on.
    """

    path: ClassVar[str]
    reader: ClassVar[type[Reader]]

    def __init__(self, dialect: Dialect, provider: str, reasons_from: int = 0) -> None:
        self.dialect = dialect
        self.provider = provider
        self.items: list[Any] = []
        """The format's messages that may yet change. All before them are settled."""
        self._settled = bytearray()
        self._messages: Sequence[Message] = ()
        self._added = 0
        self._reasons_from = reasons_from
        self._ids: dict[str, str] = {}
        self._tools: Sequence[ToolSchema] = ()
        self._encoded_tools = raw([])
        self._aliases: dict[str, dict[str, str]] = {}

    @abstractmethod
    def add(self, message: Message) -> None:
        """Append a message to `items`."""

    @abstractmethod
    def tool(self, tool: ToolSchema) -> dict[str, Any]:
        """A tool's declaration. Its schema is one that the dialect accepts."""

    @abstractmethod
    def body(self, request: ModelRequest, limit: int | None) -> dict[str, Any]:
        """The request for `settled` and `items`, without tools. `limit` is the most tokens that the reply may have."""

    @abstractmethod
    def with_output(self, body: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        """The request with its answer held to a schema, if the format has a way to say this one."""

    def settle(self, keep: int = 0) -> None:
        """Encode the items for good, but for the last few. No later request copies them."""
        while len(self.items) > keep:
            if self._settled:
                self._settled += b","
            self._settled += msgspec.json.encode(self.items.pop(0))

    @property
    def settled(self) -> list[msgspec.Raw]:
        """What a body holds in place of the settled items."""
        return [msgspec.Raw(_GAP)] if self._settled else []

    def encoded(self, body: dict[str, Any]) -> Body:
        before, _, after = msgspec.json.encode(body).partition(_GAP)
        return before, self._settled, after

    def leads_to(self, request: ModelRequest) -> bool:
        return request.messages[request.known : request.known + self._added] == self._messages

    def write(self, request: ModelRequest, limit: int) -> dict[str, Any]:
        """The body of a request that `leads_to` has accepted. A `limit` of 0 is the model's own."""
        self._check_prompt(request.messages)
        self._messages = request.messages[request.known :]
        for message in self._messages[self._added :]:
            self.add(self._fitted(message))
            self._added += 1
        if request.tools != self._tools:
            self._declare(request.tools)
        body = self.body(request, min(limit, self.dialect.max_output or limit) or None)
        body |= cache_key(request, self.dialect.cache_key_field)
        when = self.dialect.output_schemas
        if request.output_schema and (when == "always" or (when == "without_tools" and not request.tools)):
            body = self.with_output(body, request.output_schema)
        return body | ({"tools": self._encoded_tools} if request.tools else {})

    def restore(self, call: ToolCall) -> ToolCall:
        """A call with the real names of its arguments. One to a tool that takes none cannot have lost them."""
        if call.malformed == "" and any(
            t.name == call.name and not t.parameters.get("properties") for t in self._tools
        ):
            return call.replace(malformed=None)
        real = {alias: name for name, alias in self._aliases.get(call.name, {}).items()}
        return call.replace(args={real.get(name, name): value for name, value in call.args.items()}) if real else call

    def new_id(self, call: ToolCall) -> str:
        """The call's id, or a stand-in if it was used before or came from a service with other rules for ids."""
        fits = call.id not in self._ids and re.fullmatch(self.dialect.call_id, call.id)
        self._ids[call.id] = call.id if fits else blake3(f"{self._added} {call.id}".encode()).hexdigest()[:9]
        return self._ids[call.id]

    def id_of(self, call_id: str) -> str:
        return self._ids.get(call_id, call_id)

    def _declare(self, tools: Sequence[ToolSchema]) -> None:
        declared = []
        for tool in tools:
            schema = fitted(tool.parameters, self.dialect.schemas)
            aliases = self._aliases[tool.name] = argument_aliases(schema, self.dialect.argument_name)
            if aliases:
                schema["properties"] = {aliases.get(name, name): one for name, one in schema["properties"].items()}
                schema["required"] = [aliases.get(name, name) for name in schema.get("required", ())]
            declared.append(self.tool(tool.replace(parameters=schema)))
        self._tools, self._encoded_tools = tools, raw(declared)

    def _fitted(self, message: Message) -> Message:
        """The message without the reasoning and the images that the service would refuse."""
        if isinstance(message, AssistantMessage):
            wanted = self._added >= self._reasons_from and self.dialect.past_reasoning != "never"
            own = tuple(block for block in message.reasoning if wanted and block.provider == self.provider)
            return message.replace(reasoning=own)
        if not message.images:
            return message
        faults = [(image, self._fault_of(image)) for image in map(_rightly_typed, message.images)]
        notes = [f"[An image was left out. {fault}]" for _, fault in faults if fault]
        images = tuple(image for image, fault in faults if not fault)
        return message.replace(text="\n".join([message.text, *notes]).lstrip("\n"), images=images)

    def _check_prompt(self, messages: Sequence[Message]) -> None:
        """A person who asks about an image must be told that it cannot be sent, and not get an answer without it."""
        for message in reversed(messages):
            if not isinstance(message, UserMessage):
                return
            if message.turn:
                if faults := [fault for image in message.images if (fault := self._fault_of(_rightly_typed(image)))]:
                    raise ModelError(f"The prompt's picture cannot be sent. {faults[0]}")
                return

    def _fault_of(self, image: Image) -> str | None:
        types, most = self.dialect.image_types, self.dialect.max_image
        if image.mime_type not in types:
            names = ", ".join(type.removeprefix("image/") for type in types)
            return f"It is {image.mime_type.removeprefix('image/')}, and {self.provider} takes {names}."
        if most is not None and len(image.data) > most:
            return f"It is larger than the {most >> 20} MiB of base64 that {self.provider} takes."
        return None


def _rightly_typed(image: Image) -> Image:
    found = (type for start, type in _SIGNATURES.items() if image.data.startswith(start))
    return image.replace(mime_type=next(found, image.mime_type))


def in_order(message: AssistantMessage) -> Iterator[Reasoning | str | ToolCall]:
    """A reply's parts as they were made. A block's `at` counts the characters and calls that came before it.

    Reasoning that led to nothing is left out, since the services refuse it.
    """
    said = called = 0
    waiting: list[Reasoning] = []
    for block in (*message.reasoning, None):
        characters, calls = block.data.get("at", (0, 0)) if block else (len(message.text), len(message.calls))
        text = message.text[said:characters]
        parts: list[str | ToolCall] = [*([text] if text.strip() else []), *message.calls[called:calls]]
        if parts:
            yield from waiting
            yield from parts
            waiting = []
        if block:
            waiting.append(block)
        said, called = max(said, characters), max(called, calls)


def cache_key(request: ModelRequest, name: str | None) -> dict[str, str]:
    """The field or header of that name. A session's id may say who the person is, so only its hash is sent."""
    if not (name and request.session_id):
        return {}
    return {name: blake3(request.session_id.encode(errors="replace")).hexdigest(16)}


def filled(text: str) -> str:
    """Many services refuse a text that is empty or blank."""
    return text if text.strip() else "(no output)"


def raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


def name_of(call: ToolCall) -> str:
    """A model can make up a name that its own service would refuse ever after."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "_"


def arguments_of(call: ToolCall) -> str:
    return msgspec.json.encode(call.args).decode()


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"
