"""Chat Completions, as OpenAI and the many compatible servers speak it."""

from typing import Any

import msgspec

from hookspecs import (
    AssistantMessage,
    Image,
    Message,
    ModelRequest,
    Reasoning,
    ToolCall,
    ToolMessage,
    ToolSchema,
    Usage,
)
from plugins_builtin.models import failures
from plugins_builtin.models.reader import Reader
from plugins_builtin.models.reasoning import effort_for
from plugins_builtin.models.schemas import openai_format
from plugins_builtin.models.services import Dialect
from plugins_builtin.models.writer import RequestWriter, arguments_of, data_url, filled, name_of, raw

_BRIDGE = raw({"role": "assistant", "content": "I have the results."})
"""Stands between a tool's message and a user's, for a server that wants a reply there."""

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini asks for on a call that another model made."""


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(msgspec.Struct):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_CallPiece] | None = None


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    object: str | None = None


_decode = msgspec.json.Decoder(_Event).decode


class _Call(msgspec.Struct):
    id: str | None = None
    name: str | None = None
    arguments: list[str] = []
    extra: Any = None


class _Reader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._thoughts: list[str] = []
        self._details: list[list[dict[str, Any]]] = []
        """OpenRouter streams each block of reasoning in pieces, and wants it back whole."""
        self._kept: dict[str, Any] = {}
        self._has_refused = False
        self._gave_no_reason = False

    def read(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            if self.reason is None and (self._said or self._calls):
                self._gave_no_reason = True
                self._finish("stop")
            return
        event = _decode(data)
        if event.usage:
            self.usage = _usage(event.usage)
        if event.error or event.object == "error":
            raise failures.in_stream(event.error or msgspec.json.decode(data))
        for choice in event.choices or ():
            if delta := choice.delta or choice.message:
                self._add(delta)
            if choice.error:
                raise failures.in_stream(choice.error)
            if "malformed" in (choice.native_finish_reason or "").lower():  # OpenRouter calls this "stop" or "error"
                self.finish("malformed_function_call")
            elif choice.finish_reason or (choice.message and not choice.delta):
                self._finish(choice.finish_reason or "stop")

    def close(self) -> None:
        if self._details:
            self._kept["details"] = list(map(_whole_detail, self._details))
        if any(call.extra for call in self._calls):
            self._kept["extras"] = [call.extra for call in self._calls]
        if self._thoughts or self._kept:
            self.chunks.append(Reasoning("".join(self._thoughts), data=self._kept))
        for call in self._calls:
            arguments = "".join(call.arguments)
            if self._gave_no_reason and not arguments.strip():  # a proxy also says [DONE] when its upstream breaks
                self.chunks.append(ToolCall(call.id or "", call.name or "", {}, malformed=""))
            else:
                self.call(call.id, call.name, arguments)

    def _finish(self, word: str) -> None:
        self.finish("refusal" if self._has_refused else word)

    def _add(self, delta: _Delta) -> None:
        self._has_refused |= bool(delta.refusal)
        if delta.reasoning_content:
            self._add_thought(delta.reasoning_content, "reasoning_content")
        elif delta.reasoning and isinstance(delta.reasoning, str):
            self._add_thought(delta.reasoning, "reasoning")
        for detail in delta.reasoning_details or ():
            self._add_detail(detail)
        if isinstance(delta.content, list):
            for part in delta.content:
                self.say(_text_of(part))
                self._add_thought(_text_of(part.get("thinking")), "content")
                if signature := part.get("signature"):
                    self._kept["signature"] = signature
        else:
            self.say(delta.content or delta.refusal or "")
        for piece in delta.tool_calls or ():
            self._add_to_call(piece, piece.function or _Function())

    def _add_thought(self, text: str, field: str) -> None:
        if text:
            self._kept["field"] = field
            self._thoughts.append(text)
            self.think(text)

    def _add_detail(self, piece: dict[str, Any]) -> None:
        first = self._details[-1][0] if self._details else None
        if first and "data" not in piece and all(first.get(key) == piece.get(key) for key in ("type", "index")):
            self._details[-1].append(piece)
        else:
            self._details.append([piece])

    def _add_to_call(self, piece: _CallPiece, function: _Function) -> None:
        """Some servers give every call the same index or none, and some give no ids."""
        call = self._open.get(piece.index)
        if piece.index is None and piece.id:
            call = next((known for known in self._calls if known.id == piece.id), None)
        if call is None or (function.name and call.name and _is_another(call, piece.id, function)):
            self._calls.append(call := _Call())
        self._open[piece.index] = call
        call.id, call.name = call.id or piece.id, call.name or function.name
        call.extra = call.extra or piece.extra_content
        if arguments := _arguments_in(function):
            call.arguments.append(arguments)
            self.drafted += len(arguments)


def _arguments_in(function: _Function) -> str:
    given = function.arguments
    return msgspec.json.encode(given).decode() if isinstance(given, dict) else given or ""


def _is_another(call: _Call, id: str | None, function: _Function) -> bool:
    """Whether a piece that has a name starts a call, since some servers repeat the name in every piece."""
    if function.name != call.name or (id and call.id and id != call.id):
        return True
    earlier = (piece.rstrip() for piece in reversed(call.arguments) if not piece.isspace())
    if not (_arguments_in(function).lstrip().startswith("{") and next(earlier, "").endswith("}")):
        return False  # without parsing all that came before, which at every piece would take quadratic time
    try:
        msgspec.json.decode("".join(call.arguments))
    except msgspec.DecodeError, RecursionError:
        return False
    return True


def _whole_detail(pieces: list[dict[str, Any]]) -> dict[str, Any]:
    detail = pieces[0] | {key: value for piece in pieces for key, value in piece.items() if value}
    for key in ("text", "summary"):
        if isinstance(detail.get(key), str):
            detail[key] = "".join(str(piece.get(key) or "") for piece in pieces)
    return detail


def _text_of(part: Any) -> str:
    if isinstance(part, list):
        return "".join(map(_text_of, part))
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else ""


def _usage(usage: dict[str, Any]) -> Usage:
    details = usage.get("prompt_tokens_details")
    given = usage | (details if isinstance(details, dict) else {})
    names = "prompt_tokens", "completion_tokens", "total_tokens", "cached_tokens", "cache_write_tokens"
    prompt, completion, total, read, written = (n if type(n := given.get(name)) is int else 0 for name in names)
    # Gemini and xAI count reasoning in the total alone.
    return Usage(1, prompt, max(completion, total - prompt if prompt else 0), read, written, _cost(usage))


def _cost(usage: dict[str, Any]) -> float | None:
    """With a person's own upstream key, OpenRouter's `cost` is only its fee, and the upstream bills the rest."""
    details = usage.get("cost_details")
    given = usage.get("cost"), details.get("upstream_inference_cost") if isinstance(details, dict) else None
    fee, upstream = (amount if type(amount) in (int, float) else None for amount in given)
    if usage.get("is_byok") or (upstream and not fee):
        return None if upstream is None else (fee or 0) + upstream
    return fee


class Writer(RequestWriter):
    """Writes requests for the Chat Completions API."""

    path = "/chat/completions"
    reader = _Reader

    def __init__(self, dialect: Dialect, provider: str, reasons_from: int = 0) -> None:
        super().__init__(dialect, provider, reasons_from)
        self._results_end: int | None = None
        """Where the next result goes, until a reply follows."""
        self._user_said: list[dict[str, Any]] = []
        """The parts of the last item, if it is a user's message."""

    def add(self, message: Message) -> None:
        if isinstance(message, AssistantMessage):
            if message.text.strip() or message.calls:  # several servers refuse an empty reply
                self.settle()
                self.items.append(raw(self._reply(message)))
                self._results_end = len(self.items) if message.calls else None
                self._user_said = []
        elif isinstance(message, ToolMessage):
            at = len(self.items) if self._results_end is None else self._results_end
            result = {"role": "tool", "tool_call_id": self.id_of(message.call_id), "content": filled(message.text)}
            self.items.insert(at, raw(result))
            self._results_end = at + 1
            if message.images:  # a result cannot hold them, so they follow the last of the results
                self._add_user(_parts(f"From the {message.name} call:", message.images), joins=True)
        else:
            self._add_user(_parts(message.text, message.images), joins=self.dialect.alternates)

    def tool(self, tool: ToolSchema) -> dict[str, Any]:
        function = msgspec.structs.asdict(tool)
        if "properties" not in tool.parameters:  # Gemini refuses an object that has none
            del function["parameters"]
        return {"type": "function", "function": function}

    def body(self, request: ModelRequest, limit: int | None) -> dict[str, Any]:
        dialect = self.dialect
        body: dict[str, Any] = {"model": request.model, "stream": True}
        if dialect.stream_options:
            body["stream_options"] = {"include_usage": True}
        if dialect.cache_control:
            body["cache_control"] = {"type": "ephemeral"}
        if limit:
            body[dialect.limit_field] = limit
        switch = "disabled" if request.reasoning == "none" else "enabled"
        if request.reasoning is not None and switch in dialect.thinking:
            body["thinking"] = {"type": switch}
        if (effort := effort_for(request.reasoning, dialect.efforts)) and body.get("thinking") != {"type": "disabled"}:
            body["reasoning_effort"] = effort
        system = [{"role": "system", "content": request.system}] if request.system.strip() else []
        return body | {"messages": [*system, *self.settled, *self.items]}

    def with_output(self, body: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        format = openai_format(schema)
        return body | {"response_format": {"type": "json_schema", "json_schema": format}} if format else body

    def _add_user(self, parts: list[dict[str, Any]], *, joins: bool) -> None:
        """Add a user's message. One that `joins` becomes part of a user's message that it follows."""
        if joins and self._user_said:
            self.items.pop()
            parts = self._user_said + parts
        elif self.dialect.alternates and self._results_end == len(self.items):
            self.items.append(_BRIDGE)
        self._user_said = parts
        is_text = all("text" in part for part in parts)
        content = "\n\n".join(part["text"] for part in parts) if is_text else parts
        self.items.append(raw({"role": "user", "content": content}))

    def _reply(self, message: AssistantMessage) -> dict[str, Any]:
        has_text = message.text.strip() and (self.dialect.text_with_calls or not message.calls)
        reply: dict[str, Any] = {"role": "assistant", "content": message.text if has_text else ""}
        calls = [
            {
                "id": self.new_id(call),
                "type": "function",
                "function": {"name": name_of(call), "arguments": arguments_of(call)},
            }
            for call in message.calls
        ]
        extras = [_UNSIGNED] if self.dialect.signs_calls else []
        for block in message.reasoning:
            extras = block.data.get("extras", extras)
            if details := block.data.get("details"):
                reply["reasoning_details"] = details
            elif (name := block.data.get("field")) == "content":
                reply[name] = [_thinking_part(block), *(_parts(message.text, ()) if has_text else ())]
            elif name:
                reply[name] = block.text
        if self.dialect.past_reasoning == "always":
            reply.setdefault("reasoning_content", "")
        for call, extra in zip(calls, extras, strict=False):
            if extra:
                call["extra_content"] = extra
        return reply | ({"tool_calls": calls} if calls else {})


def _thinking_part(block: Reasoning) -> dict[str, Any]:
    """Mistral's reasoning comes as a part of the content, and goes back as one."""
    signed = {"signature": block.data["signature"]} if "signature" in block.data else {}
    return {"type": "thinking", "thinking": [{"type": "text", "text": block.text}], **signed}


def _parts(text: str, images: tuple[Image, ...]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": filled(text)}] if text.strip() or not images else []
    return parts + [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
