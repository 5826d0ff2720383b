"""A connection as a session is given it, its tools, and who uses them."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Self

import msgspec
from blake3 import blake3

from harness_core.errors import NotFound
from harness_core.features.apps import SWITCH_PREFIX
from harness_core.features.apps.connections import PLUGIN_PREFIX, normalised
from harness_core.host.call_context import CallContext
from harness_core.plugins.plugin import Contribution, McpServer, Permissions, Plugin
from hookspecs import Question, Session
from hookspecs.frozen import Frozen

Source = Literal["person", "plugin", "application", "session"]


class Grant(Frozen, frozen=True):
    """An app that a session may use, whoever brought it."""

    name: str
    source: Source
    description: str = ""
    server: McpServer | None = None
    """None for the tools that the application exposes."""
    plugin: Plugin | None = None
    """What brings the server, or holds the exposed tools."""
    revision: str = ""
    """With another one, it is another server: it starts anew, and its marks have lapsed."""
    timeout: float | None = None
    gated: frozenset[str] = frozenset()
    """Those of the application's tools that ask."""
    contribution: str | None = None
    """A plugin's or an editor's own name for its server."""
    permissions: Permissions | None = None
    """What a lent command reaches, if it is confined."""

    @property
    def id(self) -> str:
        """What `plugins attach` and `detach` take."""
        if self.plugin and self.contribution:
            return f"{self.plugin.id}:app:{self.contribution}"
        return SWITCH_PREFIX + self.name

    def call_name(self, tool: str) -> str:
        return f"mcp__{self.name}__{re.sub(r'[^A-Za-z0-9_-]', '_', tool)}"

    def definition_of(self, tool: AppTool) -> str | None:
        """What an approval of the tool is bound to. The application's own tools may change freely."""
        if self.source == "application":
            return None
        owner = self.plugin.key if self.plugin else "apps"
        return f"{owner}:app:{self.name}@{digest(tool.name, (tool.description, tool.schema))[:16]}"


class AppTool(Frozen, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]
    digest: str
    """Of all that the server says of the tool."""


class Requester(Frozen, frozen=True):
    """Who is using an app: a turn, a plugin's call, or a person's command."""

    name: str
    """As the trace gives it: "agent", "person", or a plugin's id."""
    context: CallContext
    session: Session
    ask: Callable[[Question], str | None] | None = None
    """None when nobody is there to answer a server's questions."""

    @classmethod
    def outside_turn(cls, name: str, context: CallContext) -> Self:
        return cls(name, context, Session(context.session_id or "", str(context.cwd or ""), context.caller))


def digest(revision: str, definition: object) -> str:
    return blake3(msgspec.json.encode((revision, definition), order="sorted")).hexdigest(16)


def plugin_grants(brought: Iterable[tuple[Plugin, Contribution]]) -> Iterator[Grant]:
    """The names hold the plugin's id, so that no stranger inherits the approvals of a well-known name."""
    for plugin, item in brought:
        if item.server:
            name = f"{PLUGIN_PREFIX}{plugin.id}_{normalised(item.name) or 'server'}"
            yield Grant(name, "plugin", "", item.server, plugin, plugin.hash or "", contribution=item.name)


def find(grants: dict[str, Grant], name: str, fix: str | None = None) -> Grant:
    """A connection by its name or, where only one plugin has a server of that name, by that."""
    if grant := grants.get(normalised(name)):
        return grant
    if len(namesakes := [grant for grant in grants.values() if grant.contribution == name]) == 1:
        return namesakes[0]
    raise NotFound.among("connected app", name, grants, fix)
