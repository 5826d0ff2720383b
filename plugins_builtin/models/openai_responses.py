"""OpenAI's Responses API. Unless the account says otherwise, the service is told to store nothing."""

from collections.abc import Iterator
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
from plugins_builtin.models.writer import RequestWriter, arguments_of, data_url, filled, in_order, name_of, raw


class _Part(msgspec.Struct):
    text: str = ""
    refusal: str = ""


class _Item(msgspec.Struct):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None


class _Cached(msgspec.Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Cached | None = None


class _Event(msgspec.Struct):
    """An event, or a whole response."""

    type: str = ""
    delta: Any = None
    summary_index: int | None = None
    item: _Item | None = None
    response: _Event | None = None
    id: str | None = None
    status: str | None = None
    output: list[_Item] | None = None
    usage: _Usage | None = None
    incomplete_details: dict[str, Any] | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class _Reader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._streamed = 0
        """Characters that were said for an item that is not yet done."""
        self._done: set[str] = set()
        self._has_refused = False

    def read(self, data: bytes) -> None:
        event = _Event() if data == b"[DONE]" else _decode(data)
        match event.type.removeprefix("response."):
            case "output_text.delta" | "refusal.delta" if isinstance(event.delta, str):
                self._say(event.delta)
            case "reasoning_summary_text.delta" | "reasoning_text.delta" if isinstance(event.delta, str):
                self.think(event.delta)
            case "reasoning_summary_part.added" if event.summary_index:
                self.think("\n\n")
            case "function_call_arguments.delta" if isinstance(event.delta, str):
                self.drafted += len(event.delta)
            case "output_item.done" if event.item:
                self._done.add(event.item.type)
                self._add(event.item)
            case "completed" | "incomplete" | "failed" as status:
                self._end(event.response or event, status)
            case "error":
                raise failures.in_stream(event.error or msgspec.json.decode(data))
            case "" if event.error or event.output is not None:
                self._end(event, event.status or "completed")

    def close(self) -> None:
        """Items come whole."""

    def _say(self, text: str) -> None:
        """A reply may hold several messages, such as a comment and then the answer. Each starts a paragraph."""
        if text and self._said and not self._streamed:
            self.say("\n\n")
        self._streamed += len(text)
        self.say(text)

    def _add(self, item: _Item) -> None:
        if item.type == "message" and not self._streamed:
            self._say("".join(part.text or part.refusal for part in item.content or ()))
        at = self._said - self._streamed, self._called
        if item.type == "function_call":
            self.call(item.call_id or item.id, item.name, item.arguments or "")
        elif item.type == "reasoning":
            data = {"at": at, "id": item.id, "summary": [part.text for part in item.summary or ()]}
            text = "\n\n".join(part.text for part in item.summary or item.content or ())
            self.chunks.append(Reasoning(text, data=data | {"encrypted": item.encrypted_content}))
        elif item.type == "message":
            self._streamed = 0
            self._has_refused |= any(part.refusal for part in item.content or ())
            if item.phase:
                self.chunks.append(Reasoning("", data={"at": at, "phase": item.phase}))

    def _end(self, response: _Event, status: str) -> None:
        if usage := response.usage:
            cached = usage.input_tokens_details or _Cached()
            counts = usage.input_tokens, usage.output_tokens, cached.cached_tokens, cached.cache_write_tokens
            self.usage = Usage(1, *(count or 0 for count in counts))
        if response.error or status not in ("completed", "incomplete"):
            raise failures.in_stream(response.error or f"the response is {status}")
        for item in response.output or ():
            if item.type not in self._done:
                self._add(item)
        self.ended = True
        if "incomplete" in (status, response.status):
            self.finish(str((response.incomplete_details or {}).get("reason") or "length"))
        else:
            self.handle = response.id
            self.finish("refusal" if self._has_refused else "stop")


class Writer(RequestWriter):
    """Writes requests for the Responses API."""

    path = "/responses"
    reader = _Reader

    def add(self, message: Message) -> None:
        if isinstance(message, AssistantMessage):
            self.settle()
            self.items += map(raw, self._reply_items(message))
            return
        content = _content(message.text, message.images)
        if isinstance(message, ToolMessage):
            item = {"type": "function_call_output", "call_id": self.id_of(message.call_id), "output": content}
        else:
            item = {"type": "message", "role": "user", "content": content}
        self.items.append(raw(item))

    def tool(self, tool: ToolSchema) -> dict[str, Any]:
        return {"type": "function", "strict": False, **msgspec.structs.asdict(tool)}

    def body(self, request: ModelRequest, limit: int | None) -> dict[str, Any]:
        body: dict[str, Any] = {"model": request.model, "stream": True, "store": request.account.store}
        if request.handle:
            body["previous_response_id"] = request.handle
        if limit:
            body["max_output_tokens"] = limit
        if effort := effort_for(request.reasoning, self.dialect.efforts):
            summary = {"summary": "auto"} if self.dialect.summarises else {}
            body |= {"reasoning": {"effort": effort} | summary, "include": ["reasoning.encrypted_content"]}
        return body | {"instructions": request.system, "input": [*self.settled, *self.items]}

    def with_output(self, body: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
        format = openai_format(schema)
        return body | {"text": {"format": {"type": "json_schema"} | format}} if format else body

    def _reply_items(self, message: AssistantMessage) -> Iterator[dict[str, Any]]:
        phase: dict[str, str] = {}
        for part in in_order(message):
            if isinstance(part, str):
                yield {"type": "message", "role": "assistant", "content": part} | phase
            elif isinstance(part, ToolCall):
                id = self.new_id(part)
                yield {"type": "function_call", "call_id": id, "name": name_of(part), "arguments": arguments_of(part)}
            elif "phase" in part.data:
                phase = {"phase": part.data["phase"]}
            elif encrypted := part.data.get("encrypted"):
                summary = [{"type": "summary_text", "text": text} for text in part.data["summary"]]
                yield {"type": "reasoning", "id": part.data["id"], "summary": summary, "encrypted_content": encrypted}


def _content(text: str, images: tuple[Image, ...]) -> str | list[dict[str, str]]:
    pictures = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
    words = [{"type": "input_text", "text": text}] if text.strip() else []
    return words + pictures if images else filled(text)
