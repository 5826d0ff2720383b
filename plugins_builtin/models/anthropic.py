"""Anthropic's Messages API."""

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
from plugins_builtin.models.reasoning import Level, budget_for, effort_for
from plugins_builtin.models.schemas import closed
from plugins_builtin.models.services import Dialect
from plugins_builtin.models.writer import RequestWriter, filled, in_order, name_of, raw

_MAX_TOKENS = 32_000
"""For a model whose own limit is not known."""

_MIN_BUDGET = 1024
_CACHE = {"cache_control": {"type": "ephemeral"}}
_MARKED = 3
"""The last messages, of which the user's get a mark: one writes the cache, and one finds the last request's."""


class _Block(msgspec.Struct):
    """A content block, or a piece to add to one."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    data: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str = ""
    stop_reason: str | None = None
    stop_details: dict[str, Any] | None = None


class _Event(msgspec.Struct):
    """An event, or a whole message."""

    type: str = ""
    index: int = 0
    message: _Event | None = None
    content_block: _Block | None = None
    delta: _Block | None = None
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class _Reader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int, tuple[tuple[int, int], list[_Block]]] = {}
        self._counts: dict[str, int] = {}

    def read(self, data: bytes) -> None:
        event = _Event("message_stop") if data == b"[DONE]" else _decode(data)
        if event.error:
            raise failures.in_stream(event.error)
        if usage := (event.message or event).usage:
            self._count(usage)
        if event.content_block:
            self._add(event.index, event.content_block)
        elif event.type == "content_block_delta" and event.delta:
            self._add(event.index, event.delta)
        elif event.type == "content_block_stop":
            self._end(event.index)
        elif event.delta and event.delta.stop_reason:
            why = (event.delta.stop_details or {}).get("explanation")
            self.finish(f"{event.delta.stop_reason}: {why}" if why else event.delta.stop_reason)
        elif event.type == "message_stop":
            self.ended = True
            self.reason = self.reason or ("stop" if self.position != (0, 0) and not self._open else None)
        elif event.content is not None:
            for block in event.content:
                self._add(0, block)
                self._end(0)
            self.finish(event.stop_reason or "stop")

    def close(self) -> None:
        for index in list(self._open):
            self._end(index)

    def _add(self, index: int, piece: _Block) -> None:
        if index not in self._open:
            self._open[index] = self.position, [piece]
        elif not piece.text:
            self._open[index][1].append(piece)
        self.say(piece.text)
        self.think(piece.thinking)
        self.drafted += len(piece.partial_json)

    def _end(self, index: int) -> None:
        at, pieces = self._open.pop(index, (None, [_Block()]))
        first = pieces[0]
        if first.type == "tool_use":
            streamed = "".join(piece.partial_json for piece in pieces)
            self.call(first.id, first.name, streamed or msgspec.json.encode(first.input or {}).decode())
        elif first.type == "thinking":
            text, signature = "".join(p.thinking for p in pieces), "".join(p.signature or "" for p in pieces)
            self.chunks.append(Reasoning(text, data={"at": at, "signature": signature}))
        elif first.type == "redacted_thinking":
            self.chunks.append(Reasoning("", data={"at": at, "redacted": first.data}))

    def _count(self, usage: dict[str, Any]) -> None:
        self._counts |= {name: count for name, count in usage.items() if count and isinstance(count, int)}
        names = "input", "output", "cache_read_input", "cache_creation_input"
        fresh, output, read, written = (self._counts.get(f"{name}_tokens", 0) for name in names)
        self.usage = Usage(1, fresh + read + written, output, read, written)


class Writer(RequestWriter):
    """Writes requests for the Messages API."""

    path = "/messages"
    reader = _Reader

    def __init__(self, dialect: Dialect, provider: str, reasons_from: int = 0) -> None:
        super().__init__(dialect, provider, reasons_from)
        self._results = 0
        """How many results the last message starts with."""
        self._began_with_thinking = True
        """Whether the run of replies and results that is under way did."""

    def add(self, message: Message) -> None:
        """Roles must alternate, results must come first in their message, and no message or text may be empty."""
        if isinstance(message, AssistantMessage):
            if parts := list(in_order(message)):
                if not self._results:
                    self._began_with_thinking = isinstance(parts[0], Reasoning)
                self._content("assistant").extend(raw(self._reply_block(part)) for part in parts)
                self._results = 0
        elif isinstance(message, ToolMessage):
            self._add_result(message)
        else:
            self._content("user").extend(map(raw, _blocks(message.text, message.images)))

    def tool(self, tool: ToolSchema) -> dict[str, Any]:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def body(self, request: ModelRequest, limit: int | None) -> dict[str, Any]:
        limit = limit or self.dialect.max_output or _MAX_TOKENS
        body = {"model": request.model, "stream": True, "max_tokens": limit} | self._thinking(request.reasoning, limit)
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system} | _CACHE]
        return body | {"messages": [*self.settled, *map(_marked, self.items)]}

    def with_output(self, body: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        if (strict := closed(schema, all_required=False)) is None:
            return body
        format = {"format": {"type": "json_schema", "schema": strict}}
        return body | {"output_config": body.get("output_config", {}) | format}

    def _thinking(self, level: Level | None, limit: int) -> dict[str, Any]:
        """A model that always thinks says there what it is doing between calls, so it is always asked to show that."""
        types, effort = self.dialect.thinking, effort_for(level, self.dialect.efforts)
        with_effort = {"output_config": {"effort": effort}} if effort else {}
        if level is None and "disabled" in types:
            return {}
        if level == "none" and (off := [type for type in ("disabled", "between_tools") if type in types]):
            return {"thinking": {"type": off[0]}}
        if "adaptive" in types and not (isinstance(level, int) and "enabled" in types):
            return {"thinking": {"type": "adaptive", "display": "summarized"}} | with_effort
        if level is None or level == "none":
            return with_effort
        # A budget cannot be switched on in the middle of a run of calls, and must leave room for the answer.
        if "enabled" in types and limit > _MIN_BUDGET and (self._began_with_thinking or not self._results):
            budget = budget_for(level) if budget_for(level) < limit else limit * 3 // 4
            return {"thinking": {"type": "enabled", "budget_tokens": max(budget, _MIN_BUDGET)}}
        return with_effort

    def _add_result(self, message: ToolMessage) -> None:
        """An error may hold only text, so its images follow the results."""
        inside, after = ((), message.images) if message.is_error else (message.images, ())
        result = {"type": "tool_result", "tool_use_id": self.id_of(message.call_id), "is_error": message.is_error}
        content = self._content("user")
        content.insert(self._results, raw(result | {"content": _blocks(message.text, inside)}))
        self._results += 1
        if after:
            content.extend(map(raw, _blocks(f"That is from the {message.name} call that failed.", after)))

    def _content(self, role: str) -> list[msgspec.Raw]:
        if not self.items or self.items[-1]["role"] != role:
            self.items.append({"role": role, "content": []})
            self.settle(keep=_MARKED)
        content: list[msgspec.Raw] = self.items[-1]["content"]
        return content

    def _reply_block(self, part: Reasoning | str | ToolCall) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if isinstance(part, ToolCall):
            return {"type": "tool_use", "id": self.new_id(part), "name": name_of(part), "input": part.args}
        if "redacted" in part.data:
            return {"type": "redacted_thinking", "data": part.data["redacted"]}
        return {"type": "thinking", "thinking": part.text, "signature": part.data.get("signature", "")}


def _marked(item: dict[str, Any]) -> dict[str, Any]:
    if item["role"] != "user":
        return item
    *blocks, last = item["content"]
    return item | {"content": [*blocks, msgspec.Raw(bytes(last)[:-1] + b"," + bytes(raw(_CACHE))[1:])]}


def _blocks(text: str, images: tuple[Image, ...]) -> list[dict[str, Any]]:
    sources = [{"type": "base64", "media_type": image.mime_type, "data": image.data} for image in images]
    blocks: list[dict[str, Any]] = [{"type": "image", "source": source} for source in sources]
    return blocks if blocks and not text.strip() else [*blocks, {"type": "text", "text": filled(text)}]
