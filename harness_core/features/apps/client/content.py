"""A server's result, as the model will read it."""

import binascii
import re

import msgspec
from mcp_types import CallToolResult, ContentBlock, EmbeddedResource, ImageContent, ResourceLink, TextContent

from hookspecs import Image, ToolResult

_MAX_IMAGES = 8
_MAX_IMAGE = 5 << 20
_SIGNATURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"(?s)RIFF....WEBP"}


def as_result(result: CallToolResult) -> ToolResult:
    texts, images = [], list[Image]()
    for block in result.content:
        if isinstance(block, ImageContent) and len(images) < _MAX_IMAGES and (image := _image(block.data)):
            images.append(image)
        else:
            texts.append(_text(block))
    if not texts and result.structured_content is not None:
        texts.append(msgspec.json.encode(result.structured_content).decode())
    return ToolResult("\n".join(texts) or ("" if images else "[No output]"), tuple(images), result.is_error)


def _text(block: ContentBlock) -> str:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ResourceLink):
        return f"[Resource {block.name}: {block.uri}]"
    if isinstance(block, EmbeddedResource):
        return f"[Resource {block.resource.uri}]\n{getattr(block.resource, 'text', '[Binary content is left out]')}"
    return f"[Content of type {block.mime_type[:100]} is left out]"


def _image(data: str) -> Image | None:
    """A provider refuses every later request of a conversation that holds a bad image."""
    try:
        raw = binascii.a2b_base64(data, strict_mode=True) if len(data) <= _MAX_IMAGE else b""
    except ValueError:
        return None
    return next((Image(data, f"image/{kind}") for kind, start in _SIGNATURES.items() if re.match(start, raw)), None)
