"""MCP servers, in the `mcpServers` JSON that most tools share."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec

from harness_core.errors import PluginError
from harness_core.plugins.formats.bundle import Bundle, with_cautions
from harness_core.plugins.plugin import Contribution, Description, McpServer
from harness_core.storage.text import as_text

_Scalar = str | int | float | bool


class _ServerEntry(msgspec.Struct, rename="camel"):
    type: str | None = None
    command: str | None = None
    args: tuple[_Scalar, ...] = ()
    env: dict[str, _Scalar] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    headers_helper: str | None = None


def server(entry: object) -> McpServer:
    """One entry of `mcpServers`, or `PluginError`."""
    try:
        given = msgspec.convert(entry, _ServerEntry)
    except msgspec.ValidationError as error:
        raise PluginError(f"{error}.") from error
    if not (given.type or given.command or given.url):
        raise PluginError("It has no command and no url.")
    transport = given.type or ("stdio" if given.command else "http")
    if transport == "stdio" and given.command:
        env = {name: as_text(value) for name, value in given.env.items()}
        return McpServer(given.command, tuple(map(as_text, given.args)), env, given.cwd)
    if transport not in ("stdio", "http", "streamable-http", "sse"):
        raise PluginError(f"Its type {transport!r} is not supported.")
    if transport == "stdio" or not given.url:
        raise PluginError(f"It has no {'command' if transport == 'stdio' else 'url'}.")
    if given.headers_helper:
        raise PluginError("Its headersHelper is not supported.")
    return McpServer(url=given.url, headers=given.headers, sse=transport == "sse")


def with_servers(description: Description, folder: Path, files: Collection[str], path: str) -> Description:
    """Add the servers of a plugin that declares its own permissions."""
    add_file(bundle := Bundle(folder, files), path)
    description = description.replace(
        contributions=(*description.contributions, *bundle.contributions.values()),
        problems=(*description.problems, *bundle.problems),
    )
    return with_cautions(description, bundle)


def add_file(bundle: Bundle, path: str, read: Callable[[object], McpServer] = server) -> None:
    """Add the servers of a file, which holds `mcpServers` or the bare map. A fault costs only what it spoils."""
    try:
        add_servers(bundle, path, bundle.json(path), read)
    except PluginError as error:
        bundle.problems.append(f"Its MCP servers are left out. {error}")


def add_servers(
    bundle: Bundle, path: str, table: Mapping[str, Any], read: Callable[[object], McpServer] = server
) -> None:
    entries = table["mcpServers"] if isinstance(table.get("mcpServers"), dict) else table
    for name, entry in entries.items():
        try:
            if name != "$schema":
                bundle.add(Contribution("app", "-".join(name.split()), path, read(entry)))
        except PluginError as error:
            bundle.problems.append(f"The MCP server {name} in {path} is left out. {error}")
