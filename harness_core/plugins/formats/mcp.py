"""MCP servers, in the `mcpServers` JSON that most tools share."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import msgspec

from harness_core.errors import PluginError
from harness_core.plugins.formats.bundle import Bundle
from harness_core.plugins.plugin import Contribution, McpServer, OAuth
from harness_core.plugins.servers import placeholder_problems
from harness_core.storage.text import as_text, means_off

_Scalar = str | int | float | bool

_KEYS = {"type", "timeout", "description", "disabled", "enabled"}
_LOCAL_KEYS = _KEYS | {"command", "args", "env", "cwd"}
_REMOTE_KEYS = _KEYS | {"url", "headers", "oauth"}


class _OAuthEntry(msgspec.Struct, rename="camel"):
    client_id: str | None = None
    client_secret: str | None = None
    callback_port: Annotated[int, msgspec.Meta(gt=0, lt=65_536)] | None = None
    redirect_uri: str | None = None
    scopes: str | tuple[str, ...] = ()

    def options(self) -> OAuth:
        redirect_uri = f"http://localhost:{self.callback_port}/callback" if self.callback_port else self.redirect_uri
        scopes = tuple(self.scopes.split()) if isinstance(self.scopes, str) else self.scopes
        return OAuth(self.client_id, self.client_secret, redirect_uri=redirect_uri, scopes=scopes or None)


class _ServerEntry(msgspec.Struct, rename="camel"):
    type: str | None = None
    command: str | None = None
    args: tuple[_Scalar, ...] = ()
    env: dict[str, _Scalar] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    headers_helper: str | None = None
    timeout: Any = None
    oauth: _OAuthEntry | bool | None = None


def server(entry: object) -> McpServer:
    """One entry of `mcpServers`, or `PluginError`."""
    try:
        given = msgspec.convert(entry, _ServerEntry)
    except msgspec.ValidationError as error:
        raise PluginError(f"{error}.") from error
    if not (given.type or given.command or given.url):
        raise PluginError("It has no command and no url.")
    transport = re.sub(r"^streamable[-_]?", "", (given.type or "").strip().lower())
    transport = transport or ("stdio" if given.command else "http")
    timeout = _seconds(given.timeout)
    if transport == "stdio" and given.command:
        env = {name: as_text(value) for name, value in given.env.items()}
        return McpServer(given.command, tuple(map(as_text, given.args)), env, given.cwd, timeout=timeout)
    if transport not in ("stdio", "http", "sse"):
        raise PluginError(f"Its type {given.type!r} is not supported.")
    if transport == "stdio" or not given.url:
        raise PluginError(f"It has no {'command' if transport == 'stdio' else 'url'}.")
    if given.headers_helper:
        raise PluginError("Its headersHelper is not supported.")
    oauth = given.oauth.options() if isinstance(given.oauth, _OAuthEntry) else OAuth()
    return McpServer(url=given.url, headers=given.headers, sse=transport == "sse", timeout=timeout, oauth=oauth)


def is_off(entry: object) -> bool:
    """A switch may be written as a text or a number too."""
    if not isinstance(entry, Mapping):
        return False
    return means_off(str(entry.get("enabled"))) or not means_off(str(entry.get("disabled") or False))


def problems(entry: Mapping[str, Any], read: McpServer) -> Iterator[str]:
    """What cannot work in an entry that was read as this server."""
    keys = _LOCAL_KEYS if read.command else _REMOTE_KEYS
    unused = [key for key, value in entry.items() if key not in keys and value not in (None, False, "", [], {})]
    if read.url and isinstance(oauth := entry.get("oauth"), dict):
        unused += [f"oauth.{key}" for key in oauth if key not in _OAuthEntry.__struct_encode_fields__]
    elif read.url and oauth is False:
        unused.append("oauth")
    yield from (f"Its key {key[:100]!r} is not used." for key in unused)
    if entry.get("timeout") is not None and read.timeout is None:
        yield "Its timeout is not used: it must be a number of milliseconds, from 1,000 to 86,400,000."
    yield from placeholder_problems(read)


def _seconds(timeout: object) -> float | None:
    """Most tools count milliseconds. Some count seconds, so a small number is ambiguous."""
    return timeout / 1000 if isinstance(timeout, int | float) and 1000 <= timeout <= 86_400_000 else None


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
            if name != "$schema" and not is_off(entry):
                bundle.add(Contribution("app", "-".join(name.split()), path, found := read(entry)))
                bundle.problems += (f"The MCP server {name} in {path}: {text}" for text in problems(entry, found))
        except PluginError as error:
            bundle.problems.append(f"The MCP server {name} in {path} is left out. {error}")
