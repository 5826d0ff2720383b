"""A bundle in the Agent Plugins 1.0 format, whose specification asks for strict reading."""

import posixpath
import re
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated, Any, Literal
from unicodedata import normalize
from urllib.parse import urlsplit

import msgspec

from harness_core.errors import PluginError
from harness_core.plugins.formats import mcp
from harness_core.plugins.formats.bundle import Bundle
from harness_core.plugins.formats.commands import with_inferred_permissions
from harness_core.plugins.plugin import Description, McpServer
from harness_core.storage.frontmatter import Markdown

MANIFEST = "plugin.json"

_SCHEMA = "https://agent-plugins.org/schemas/1.0.0/{}.schema.json"
_NAME = r"\A(?!.*(?:--|\.\.))[a-z0-9](?:[a-z0-9.-]{0,62}[a-z0-9])?\Z"


class _Manifest(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=_NAME)]
    version: str = ""
    description: str = ""
    author: dict[Literal["name", "email", "url"], str] = {}
    homepage: str = ""
    repository: str = ""
    license: str = ""
    keywords: tuple[str, ...] = ()
    extensions: Any = {}


class _Local(msgspec.Struct, tag="stdio", forbid_unknown_fields=True):
    command: Annotated[str, msgspec.Meta(pattern=r"\A(?:\./.+|[^\s/]+)\Z")]
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: Annotated[str, msgspec.Meta(pattern=r"\A(?:\./|\$\{PLUGIN_(?:ROOT|DATA)\}(?:/|\Z))")] = "./"


class _Remote(msgspec.Struct, tag="streamable-http", forbid_unknown_fields=True):
    url: str
    headers: dict[str, str] = {}


class _Sse(_Remote, tag="sse"):
    pass


def describe(bundle: Bundle) -> Description:
    manifest = _manifest(bundle)
    for path in bundle.below("skills"):
        if (match := re.fullmatch(r"skills/([^/]+)/SKILL\.md", path)) and (page := bundle.markdown(path)):
            if fault := _skill_fault(page, match[1]):
                bundle.problems.append(f"The skill {path} is left out, as its format requires: {fault}.")
            else:
                bundle.add_file("skill", path, match[1])
    if "mcp.json" in bundle.files:
        _add_servers(bundle)
    if others := [f"{folder}/" for folder in ("commands", "agents", "hooks", "rules") if bundle.below(folder)]:
        bundle.problems.append(f"Its format has only skills and servers, so these are not used: {', '.join(others)}.")
    description = Description(bundle.id_for(manifest.name), version=manifest.version, summary=manifest.description)
    return with_inferred_permissions(description, bundle)


def _manifest(bundle: Bundle) -> _Manifest:
    table = bundle.json(MANIFEST)
    if table.pop("$schema", None) != _SCHEMA.format("plugin"):
        raise PluginError(f'{MANIFEST} is not Agent Plugins 1.0: its "$schema" must be {_SCHEMA.format("plugin")}.')
    try:
        manifest = msgspec.convert(table, _Manifest)
    except msgspec.ValidationError as error:
        raise PluginError(f"Cannot read {MANIFEST}: {error}.") from error
    for key in sorted(table.keys() - _Manifest.__struct_fields__):
        bundle.problems.append(f"The key {key!r} in {MANIFEST} is unknown, and is not used.")
    if not isinstance(manifest.extensions, dict):
        bundle.problems.append(f'"extensions" in {MANIFEST} is not an object, and is not used.')
    elif manifest.extensions:
        bundle.problems.append(f"Its extensions for other hosts are not used: {', '.join(manifest.extensions)}.")
    return manifest


def _skill_fault(page: Markdown, folder: str) -> str | None:
    name = normalize("NFKC", page.text("name"))
    if page.problem:
        return page.problem
    if not re.fullmatch(r"[^\W_]+(?:-[^\W_]+)*", name) or name != name.lower() or len(name) > 64:
        return "its name must be up to 64 lower-case letters, digits and single hyphens"
    if name != normalize("NFKC", folder):
        return "its name must be that of its folder"
    if not 0 < len(page.text("description")) <= 1024:
        return "it needs a description of up to 1024 characters"
    return "its compatibility is longer than 500 characters" if len(page.text("compatibility")) > 500 else None


def _add_servers(bundle: Bundle) -> None:
    try:
        table = bundle.json("mcp.json")
        if table.pop("$schema", None) != _SCHEMA.format("mcp") or not isinstance(table.get("mcpServers"), dict):
            raise PluginError(f'mcp.json needs "mcpServers", and a "$schema" of {_SCHEMA.format("mcp")}.')
        if len(table) > 1:
            raise PluginError('mcp.json may hold only "$schema" and "mcpServers".')
        mcp.add_servers(bundle, "mcp.json", table, _server)
    except PluginError as error:
        bundle.problems.append(f"Its MCP servers are left out. {error}")


def _server(entry: object) -> McpServer:
    try:
        given = msgspec.convert(entry, _Local | _Remote | _Sse)
        if isinstance(given, _Remote):
            _check_url(given.url)
            return McpServer(url=given.url, headers=given.headers, sse=isinstance(given, _Sse), literal=True)
    except (msgspec.ValidationError, ValueError) as error:
        raise PluginError(f"{error}.") from error
    if any(posixpath.normpath(path.partition("/")[2]).split("/")[0] == ".." for path in (given.command, given.cwd)):
        raise PluginError("Its command and cwd must stay inside the plugin.")
    if given.env.keys() & {"PLUGIN_ROOT", "PLUGIN_DATA"}:
        raise PluginError("Its env may not set PLUGIN_ROOT or PLUGIN_DATA.")
    return McpServer(given.command, given.args, given.env, given.cwd, literal=True)


def _check_url(url: str) -> None:
    parts = urlsplit(url)
    loopback = parts.hostname == "localhost"
    with suppress(ValueError):
        loopback = ip_address(parts.hostname or "").is_loopback
    if not parts.hostname or parts.scheme not in (("http", "https") if loopback else ("https",)):
        raise ValueError("Its url must use HTTPS, unless it is on this machine")
    if "@" in parts.netloc or "#" in url:
        raise ValueError("Its url may hold no user name and no fragment")
