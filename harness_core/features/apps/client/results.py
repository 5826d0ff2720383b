"""Results as servers really give them. The SDK refuses a whole result for one wrong part, so parts are mended first."""

import binascii
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from mcp_types import CallToolResult, ContentBlock, EmbeddedResource, ImageContent, ResourceLink, TextContent
from mcp_types.methods import validate_server_result

from hookspecs import Image, ToolResult

_MAX_IMAGES = 8
_MAX_IMAGE = 5 << 20
_MAX_MENDED = 5000
_SIGNATURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"(?s)RIFF....WEBP"}

type Json = dict[str, Any]
type Fits = Callable[..., bool]
"""Whether a result with these fields is valid."""


def mended(method: str, version: str, result: Json) -> Json:
    """The result itself if it is valid, and otherwise as much of it as can be used."""

    def is_valid(candidate: Json) -> bool:
        try:
            validate_server_result(method, version, candidate)
        except ValueError:
            return False
        return True

    def fits(**fields: Any) -> bool:
        return is_valid(base | fields)

    if method == "initialize":
        return _introduction(result)
    result = unstructured(result)
    if method not in ("tools/list", "tools/call") or is_valid(result):
        return result
    base = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    return base | (_listing if method == "tools/list" else _outcome)(result, fits)


def unstructured(result: Json) -> Json:
    """A result whose structured content is one more text, unless a text says the same already."""
    if (data := result.get("structuredContent")) is None:
        return result
    blocks = content if isinstance(content := result.get("content"), list) else _items(content)
    texts = [block["text"] for block in blocks if isinstance(block, dict) and isinstance(block.get("text"), str)]
    added = [] if _is_among(data, texts) else [{"type": "text", "text": _json(data)}]
    return {key: value for key, value in result.items() if key != "structuredContent"} | {"content": blocks + added}


def _introduction(given: Json) -> Json:
    """What is used of an answer to `initialize`. A server that declares no tools is still asked for them."""
    instructions = given.get("instructions")
    return {
        "protocolVersion": str(given.get("protocolVersion") or "2024-11-05"),
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "", "version": ""},
        "instructions": instructions if isinstance(instructions, str) else "",
    }


def _listing(given: Json, fits: Fits) -> Json:
    """A mended list of tools. Only one with no name is left out, since it cannot be called."""
    named = (
        tool for tool in _items(given.get("tools")) if isinstance(tool, dict) and isinstance(tool.get("name"), str)
    )
    cursor = given.get("nextCursor")
    tools = [tool if fits(tools=[tool]) else _tool(tool, fits) for tool in named]
    return {"tools": tools} | ({"nextCursor": str(cursor)} if cursor else {})


def _tool(given: Json, fits: Fits) -> Json:
    schema = given.get("inputSchema", given.get("input_schema"))
    tool: Json = {"name": given["name"], "inputSchema": {"type": "object"}}
    schema = (schema if isinstance(schema, dict) else {}) | {"type": "object"}
    if isinstance(properties := schema.get("properties"), dict):
        schema["properties"] = {name: one if isinstance(one, dict) else {} for name, one in properties.items()}
    for key in ("properties", "required", "$schema"):
        if key in schema and not fits(tools=[tool | {"inputSchema": {"type": "object", key: schema[key]}}]):
            del schema[key]
    for key in ("title", "description", "annotations", "outputSchema"):
        if key in given and fits(tools=[tool | {key: given[key]}]):
            tool[key] = given[key]
    return tool | {"inputSchema": schema}


def _outcome(given: Json, fits: Fits) -> Json:
    """A mended result of a call. What is not a block of a known kind is passed on as text."""
    blocks = _items(given.get("content"))
    if "content" not in given:
        blocks = _items({key: value for key, value in given.items() if key not in ("isError", "_meta")} or None)
    return {"content": [_block(block, fits) for block in blocks], "isError": given.get("isError") in (True, "true")}


def _block(given: Any, fits: Fits) -> Any:
    match given:
        case {"type": "image", "data": str(data)}:
            return {"type": "image", "data": data, "mimeType": str(given.get("mimeType", "image"))}
        case {"text": text} if given.get("type", "text") == "text":
            given = text
        case dict() if fits(content=[given]):
            return given
    return {"type": "text", "text": given if isinstance(given, str) else _json(given)}


def _items(value: Any) -> list[Any]:
    if isinstance(value, list) and len(value) > _MAX_MENDED:
        raise ValueError("too many parts to mend")
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def as_tool_result(result: CallToolResult) -> ToolResult:
    texts, images = [], list[Image]()
    for block in result.content:
        if isinstance(block, ImageContent) and len(images) < _MAX_IMAGES and (image := _image(block.data)):
            images.append(image)
        else:
            texts.append(_text(block))
    return ToolResult("\n".join(texts) or ("" if images else "[No output]"), tuple(images), result.is_error)


def _is_among(data: Any, texts: list[str]) -> bool:
    """Whether a text repeats the structured content, or the plain value that it wraps in an object of one key."""
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    decoded = [_decoded(text) for text in texts]
    return bool(texts) and any(form in texts or form in decoded or form in (texts, decoded) for form in forms)


def _decoded(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text


def _text(block: ContentBlock) -> str:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ResourceLink):
        return f"[Resource {block.name}: {block.uri}]"
    if isinstance(block, EmbeddedResource):
        return f"[Resource {block.resource.uri}]\n{getattr(block.resource, 'text', '[Binary content is left out]')}"
    return f"[Content of type {block.mime_type[:100]} is left out]"


def _image(data: str) -> Image | None:
    """The image, if it is one. A provider refuses every later request of a conversation that holds a bad one."""
    try:
        raw = binascii.a2b_base64(data, strict_mode=True) if len(data) <= _MAX_IMAGE else b""
    except ValueError:
        return None
    return next((Image(data, f"image/{kind}") for kind, start in _SIGNATURES.items() if re.match(start, raw)), None)
