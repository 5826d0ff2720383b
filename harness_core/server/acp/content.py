"""What an editor sends, in the harness's terms."""

import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from harness_core.errors import UsageError
from hookspecs import Image, Prompt


class Params(msgspec.Struct, frozen=True, rename="camel"):
    """Part of a request. Fields that are not named here are passed over."""


class Resource(Params, frozen=True):
    uri: str
    text: str | None = None
    blob: str | None = None
    mime_type: str | None = None


class Block(Params, frozen=True):
    """A piece of a prompt, with the fields of its type."""

    type: str
    text: str | None = None
    data: str | None = None
    mime_type: str | None = None
    uri: str | None = None
    resource: Resource | None = None


class Pair(Params, frozen=True):
    name: str
    value: str


class EditorServer(Params, frozen=True):
    """An MCP server that the editor lends."""

    name: str
    type: str = "stdio"
    command: str | None = None
    args: list[str] | None = None
    env: list[Pair] | None = None
    url: str | None = None
    headers: list[Pair] | None = None


def prompt_of(blocks: Iterable[Block], rule_against: Callable[[str], str | None] = lambda path: None) -> Prompt:
    """A mention stays where it was typed, and what it embeds follows the person's words, unless a rule denies it."""
    words, embedded, images = [], [], []
    for block in blocks:
        uris = (uri for uri in (block.uri, block.resource and block.resource.uri) if uri and uri[:5].lower() == "file:")
        if denials := [(uri, rule) for uri in uris if (rule := rule_against(_path_in(uri)))]:
            words += [f"@{_place(uri)} (left out: the rule {rule} denies it)" for uri, rule in denials]
            continue
        match block:
            case Block(type="text", text=str(text)):
                words.append(text)
            case Block(type="image", data=str(data), mime_type=str(mime_type)):
                images.append(Image(data, mime_type))
            case Block(type="resource_link", uri=str(uri)):
                words.append(f"@{_place(uri)}")
            case Block(type="resource", resource=Resource(uri=uri, text=str(text))):
                words.append(f"@{_place(uri)}")
                embedded.append(f"{_place(uri)}:\n{fenced(text)}")
            case Block(type="resource", resource=Resource(blob=str(data), mime_type=str(kind))) if kind[:6] == "image/":
                images.append(Image(data, kind))
            case _:
                raise UsageError("A prompt may hold text, images, links and text files, but no sound or other data.")
    return Prompt("\n\n".join([_joined(words), *embedded]), tuple(images))


def servers_of(servers: Iterable[EditorServer]) -> dict[str, dict[str, Any]]:
    """As the usual `mcpServers` map."""
    entries: dict[str, dict[str, Any]] = {}
    for server in servers:
        env, headers = ({each.name: each.value for each in pairs or ()} for pairs in (server.env, server.headers))
        if server.type == "stdio" and server.command:
            entries[server.name] = {"command": server.command, "args": server.args or [], "env": env}
        elif server.type in ("http", "sse") and server.url:
            entries[server.name] = {"type": server.type, "url": server.url, "headers": headers}
        else:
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
    if not uri.lower().startswith("file:///"):
        return uri
    fragment = uri.partition("#")[2]
    return _path_in(uri) + (f"#{fragment}" if fragment else "")


def _path_in(uri: str) -> str:
    try:
        return unquote(urlsplit(uri).path)
    except ValueError as error:
        raise UsageError(f"{uri[:200]!r} is not the URI of a file: {error}.") from error
