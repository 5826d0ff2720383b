"""Our messages, tool calls and models in the shapes that Pi gives them, and back."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from hookspecs import AssistantMessage, Image, Message, ToolCall, ToolMessage, ToolSchema, Usage, UserMessage

from .events import OTHER_TOOLS

type Json = dict[str, Any]

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]_][^\x07\x1b]*(?:\x07|\x1b\\))")


def our_name(tool: str) -> str:
    """An extension's tool gets a number if one of ours, which Pi lacks, has its name."""
    return f"{tool}_1" if tool in OTHER_TOOLS else tool


def their_name(tool: str) -> str:
    return plain_name if (plain_name := tool.removesuffix("_1")) in OTHER_TOOLS else tool


def their_input(call: ToolCall) -> Json:
    """Pi's tools have our names, and only `edit` and `grep` differ in their arguments."""
    args = call.args
    if call.name == "grep":
        return dict(_renamed(args, {"ignore_case": "ignoreCase"}))
    if call.name != "edit" or not isinstance(edits := args.get("edits") or [], list):
        return args
    single = {key: args[key] for key in ("old", "new") if key in args}  # beside `edits`, these only repeat their text
    pairs = [_renamed(edit, {"old": "oldText", "new": "newText"}) for edit in edits or filter(None, [single])]
    return {key: value for key, value in args.items() if key not in ("old", "new")} | {"edits": pairs}


def our_args(call: ToolCall, given: Json) -> Json:
    """The arguments for an input that an extension may have changed."""
    if given == their_input(call):
        return call.args
    if their_input(call) == call.args:  # the tool has Pi's arguments already
        return given
    if call.name == "grep":
        return dict(_renamed(given, {"ignoreCase": "ignore_case"}))
    edits = [_renamed(edit, {"oldText": "old", "newText": "new"}) for edit in given.get("edits") or ()]
    rest = {key: value for key, value in given.items() if key != "edits"}
    return rest | (edits[0] if len(edits) == 1 else {"edits": edits})


def _renamed(args: Any, names: dict[str, str]) -> Any:
    """A stray argument under the other name must not stand in for the one that the tool will use."""
    if not isinstance(args, dict):
        return args
    others = {key: value for key, value in args.items() if key not in names}
    return others | {new: args[old] for old, new in names.items() if old in args}


def content(text: str, images: Sequence[Image] = ()) -> list[Json]:
    pictures = [{"type": "image", "data": image.data, "mimeType": image.mime_type} for image in images]
    return [{"type": "text", "text": text}, *pictures] if text or not images else pictures


def text_of(blocks: str | Iterable[Json] | None) -> str:
    texts = [blocks] if isinstance(blocks, str) else (b.get("text") for b in blocks or () if b.get("type") == "text")
    return "\n".join(str(text or "") for text in texts)


def images_of(blocks: str | Iterable[Json] | None) -> tuple[Image, ...]:
    found = () if isinstance(blocks, str) else blocks or ()
    return tuple(Image(block["data"], block["mimeType"]) for block in found if block.get("type") == "image")


def plain(text: object) -> str:
    """Without the colours that Pi's themes add."""
    return _ESCAPE.sub("", str(text))


def their_message(message: Message, model: str = "", usage: Usage | None = None) -> Json:
    if isinstance(message, UserMessage):
        blocks = content(message.text, message.images)
        if message.source is None:
            return {"role": "user", "content": blocks, "timestamp": 0}
        custom = {"customType": message.source, "content": blocks if message.images else message.text}
        return {"role": "custom", **custom, "display": False, "timestamp": 0}
    if isinstance(message, ToolMessage):
        about = {"toolCallId": message.call_id, "toolName": their_name(message.name), "isError": message.is_error}
        return {"role": "toolResult", **about, "content": content(message.text, message.images), "timestamp": 0}
    blocks = [{"type": "thinking", "thinking": block.text} for block in message.reasoning]
    blocks += content(message.text) if message.text else []
    blocks += ({"type": "toolCall", "id": c.id, "name": c.name, "arguments": their_input(c)} for c in message.calls)
    provider, _, name = model.partition(":")
    about = {"api": "harness", "provider": provider, "model": name, "usage": _their_usage(usage or Usage())}
    stop = "toolUse" if message.calls else "stop"
    return {"role": "assistant", "content": blocks, **about, "stopReason": stop, "timestamp": 0}


def our_message(given: Json, original: Message | None = None) -> Message:
    """`original` supplies what Pi's shape has no room for."""
    blocks = given.get("content", given.get("summary"))
    text, images = text_of(blocks), images_of(blocks)
    if given["role"] == "toolResult":
        name = original.name if isinstance(original, ToolMessage) else given["toolName"]
        return ToolMessage(given["toolCallId"], name, text, images, bool(given.get("isError")))
    if given["role"] != "assistant":
        said = original if isinstance(original, UserMessage) else UserMessage("")
        return said.replace(text=text, images=images)
    base = original if isinstance(original, AssistantMessage) else AssistantMessage()
    known, calls = {call.id: call for call in base.calls}, []
    for block in () if isinstance(blocks, str) else blocks or ():
        if block.get("type") == "toolCall":
            call = known.get(block["id"]) or ToolCall(block["id"], block["name"], block["arguments"])
            calls.append(call.replace(args=our_args(call, block["arguments"])))
    return base.replace(text=text, calls=tuple(calls))


def their_tool(tool: ToolSchema) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def their_model(model: str, window: int | None = None) -> Json:
    provider, _, name = model.partition(":")
    cost = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
    limits = {"contextWindow": window or 128_000, "maxTokens": 16_384, "cost": cost, "input": ["text", "image"]}
    names = {"provider": provider, "id": name, "name": name, "api": "harness", "baseUrl": ""}
    return {**names, **limits, "reasoning": False}


def _their_usage(usage: Usage) -> Json:
    cached = {"cacheRead": usage.cache_read_tokens, "cacheWrite": usage.cache_write_tokens}
    counts = {"input": usage.input_tokens - sum(cached.values()), "output": usage.output_tokens, **cached}
    return counts | {"totalTokens": usage.total_tokens, "cost": dict.fromkeys(counts, 0) | {"total": usage.cost or 0}}


def our_usage(given: Json) -> Usage:
    read, written = given.get("cacheRead", 0), given.get("cacheWrite", 0)
    return Usage(1, given.get("input", 0) + read + written, given.get("output", 0), read, written)
