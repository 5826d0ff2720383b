"""What an app is, whoever brought it, with its tools and who uses them."""

import os
import re
from collections.abc import Callable
from typing import Any, Literal, Self

import msgspec
from blake3 import blake3

from harness_core.features.apps import SWITCH_PREFIX
from harness_core.host.call_context import CallContext
from harness_core.plugins.plugin import McpServer, Permissions, Plugin
from hookspecs import Question, Session
from hookspecs.frozen import Frozen

Source = Literal["person", "plugin", "application", "session"]


class App(Frozen, frozen=True):
    """An MCP server, or some of the application's functions, under the name that sessions know it by."""

    name: str
    source: Source
    description: str = ""
    server: McpServer | None = None
    """None for the tools that the application exposes."""
    plugin: Plugin | None = None
    """What brings the server, or holds the exposed tools."""
    revision: str = ""
    """When this changes it counts as another server: it restarts, and its tools need approval again."""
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

    @property
    def storage_key(self) -> str:
        """What its caches and refusals are stored under. Two repositories may each lend a server of one name."""
        if self.server and self.source == "session":
            return f"{self.name}.{blake3(os.fsencode(self.server.cwd or '')).hexdigest(8)}"
        return self.name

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
    """A hash of all that the server says of the tool."""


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
