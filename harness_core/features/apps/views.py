"""Connections as people and applications are shown them. No view holds a credential."""

import shlex
from typing import Any, Literal

from harness_core.features.apps.connections import Connection
from harness_core.features.apps.grants import Grant, Source
from harness_core.plugins.eligibility import BlockedReason, scope_option
from harness_core.plugins.plugin import Permissions
from harness_core.plugins.refusals import RefusalView
from harness_core.plugins.registry import PluginRegistry
from hookspecs import Caller
from hookspecs.frozen import Frozen


class AppToolView(Frozen, frozen=True):
    name: str
    call: str
    """The name that hooks, the gate and rules see."""
    description: str
    schema: dict[str, Any]
    needs_approval: bool
    lapsed: bool
    """Whether it was marked, and its definition has changed since."""


class AppView(Frozen, frozen=True):
    name: str
    id: str
    source: Source
    description: str
    transport: Literal["stdio", "http", "sse", "in-process"]
    address: str
    """The command, or the URL without its query and user."""
    enabled: bool
    obstacle: BlockedReason | None
    marked: list[str]
    permissions: Permissions | None = None
    """What a command that a person added reaches, beside the system and the toolchains. None if it is unconfined."""
    refused: tuple[RefusalView, ...] = ()
    tools: list[AppToolView] | None = None
    """Only `show` asks the server. If that fails, `error` says why."""
    error: str | None = None
    problems: tuple[str, ...] = ()
    """What cannot work in its definition. Only adding it says so."""


def view_of(grant: Grant, stored: Connection, registry: PluginRegistry, caller: Caller) -> AppView:
    server, obstacle = grant.server, None
    enabled = stored.is_on(caller)
    if grant.source == "plugin" and grant.plugin:
        eligibility = registry.eligibility(caller)
        enabled, obstacle = eligibility.is_on(grant.plugin, grant.id), eligibility.obstacle(grant.plugin)
    if not enabled and not obstacle:
        option = scope_option(
            caller, by_agent=caller.agent_id in stored.agents, by_project=caller.project_id in stored.projects
        )
        obstacle = BlockedReason("not attached", f"harness plugins attach {grant.id}{option}")
    return AppView(
        grant.name,
        grant.id,
        grant.source,
        grant.description,
        "in-process" if not server else "stdio" if server.command else "sse" if server.sse else "http",
        "" if not server else shlex.join([server.command, *server.args]) if server.command else _bare(server.url or ""),
        enabled,
        obstacle,
        sorted(stored.marks),
    )


def _bare(url: str) -> str:
    scheme, slashes, rest = url.partition("?")[0].partition("//")
    host, slash, path = rest.partition("/")
    return scheme + slashes + host.rpartition("@")[2] + slash + path
