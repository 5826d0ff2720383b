"""What an editor sends, in the harness's terms."""

import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from harness_core.errors import UsageError
from hookspecs import Image, Prompt


def prompt_of(blocks: Iterable[object], rule_against: Callable[[str], str | None] = lambda path: None) -> Prompt:
    """A mention stays where it was typed, and what it embeds follows the person's words, unless a rule denies it."""
    words, embedded, images = [], [], []
    for block in blocks:
        uri = getattr(getattr(block, "resource", block), "uri", None)
        if uri and uri.startswith("file:") and (rule := rule_against(unquote(urlsplit(uri).path))):
            words.append(f"@{_place(uri)} (left out: the rule {rule} denies it)")
            continue
        match block:
            case schema.TextContentBlock(text=text):
                words.append(text)
            case schema.ImageContentBlock(data=data, mime_type=mime_type):
                images.append(Image(data, mime_type))
            case schema.ResourceContentBlock(uri=uri):
                words.append(f"@{_place(uri)}")
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri=uri, text=text)):
                words.append(f"@{_place(uri)}")
                embedded.append(f"{_place(uri)}:\n{fenced(text)}")
            case schema.EmbeddedResourceContentBlock(
                resource=schema.BlobResourceContents(blob=data, mime_type=str(mime_type))
            ) if mime_type.startswith("image/"):
                images.append(Image(data, mime_type))
            case _:
                raise UsageError("A prompt may hold text, images, links and text files, but no sound or other data.")
    return Prompt("\n\n".join([_joined(words), *embedded]), tuple(images))


def servers_of(servers: Iterable[object]) -> dict[str, dict[str, Any]]:
    """As the usual `mcpServers` map."""
    entries: dict[str, dict[str, Any]] = {}
    for server in servers:
        match server:
            case schema.McpServerStdio(name=name, command=command, args=args, env=env):
                entries[name] = {"command": command, "args": args, "env": {each.name: each.value for each in env}}
            case schema.HttpMcpServer() | schema.SseMcpServer():
                headers = {each.name: each.value for each in server.headers}
                entries[server.name] = {"type": server.type, "url": server.url, "headers": headers}
            case _:
                raise UsageError("An MCP server must be a command or a URL.")
    return entries


def fenced(text: str) -> str:
    """As a Markdown block that nothing in the text can end."""
    fence = "`" * (max(map(len, re.findall("`{3,}", text)), default=2) + 1)
    return f"{fence}\n{text}\n{fence}"


def _joined(pieces: list[str]) -> str:
    """Editors cut a sentence round its mentions, or send whole paragraphs; neither may run together."""
    joined: list[str] = []
    for piece in filter(None, pieces):
        joined += ["\n", piece] if joined and not (joined[-1][-1].isspace() or piece[0].isspace()) else [piece]
    return "".join(joined)


def _place(uri: str) -> str:
    if not uri.startswith("file:///"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")
