"""Connections as people and applications are shown them. No view holds a credential."""

import shlex
from collections.abc import Mapping
from typing import Any, Literal

from harness_core.agent.request import working_folder
from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.deny_rules import standing_denials
from harness_core.features.apps.connections import Connections
from harness_core.features.apps.grants import Grant, Source
from harness_core.plugins.eligibility import BlockedReason, scope_option
from harness_core.plugins.plugin import McpServer, Permissions
from harness_core.plugins.refusals import Refusals, RefusalView
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.servers import credentials_in, hide_credentials
from harness_core.redaction import Redactor
from hookspecs import Caller
from hookspecs.frozen import Frozen

Transport = Literal["stdio", "http", "sse", "in-process"]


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
    transport: Transport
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


class AppViews:
    """Describes connections, without starting any."""

    def __init__(self, connections: Connections, registry: PluginRegistry, approvals: Approvals) -> None:
        self._connections = connections
        self._registry = registry
        self._approvals = approvals

    def of(self, grant: Grant, caller: Caller) -> AppView:
        registry, stored = self._registry, self._connections.get(grant.name)
        transport, address = _address(grant.server)
        enabled, obstacle = self.availability(grant, caller)
        marked = sorted(stored.marks)
        view = AppView(
            grant.name, grant.id, grant.source, grant.description, transport, address, enabled, obstacle, marked
        )
        secrets: Mapping[str, str | None]
        if grant.source == "person" and transport == "stdio" and not stored.unconfined:
            allowed, refusals = self._connections.permissions(grant.name), Refusals.of_app(registry.roots, grant.name)
            variables = self._connections.credentials(grant.name).env if refusals.size() else {}
            view, secrets = view.replace(permissions=allowed), dict(credentials_in(McpServer(env=variables)))
        elif grant.source == "plugin" and grant.plugin:
            allowed, refusals = (
                registry.grants.effective(grant.plugin),
                Refusals.of_plugin(registry.roots, grant.plugin.key),
            )
            secrets = registry.settings.secrets(grant.plugin)
        else:
            return view
        if not refusals.size():
            return view
        denials = standing_denials(self._approvals, caller, working_folder(None))
        return view.replace(refused=refusals.redacted(allowed, denials, secrets))

    def availability(self, grant: Grant, caller: Caller) -> tuple[bool, BlockedReason | None]:
        """Whether it is switched on for a caller, and what keeps it from them."""
        stored = self._connections.get(grant.name)
        enabled, obstacle = stored.is_on(caller), None
        if grant.source == "plugin" and grant.plugin:
            eligibility = self._registry.eligibility(caller)
            enabled, obstacle = eligibility.is_on(grant.plugin, grant.id), eligibility.obstacle(grant.plugin)
        if not enabled and not obstacle:
            option = scope_option(
                caller, by_agent=caller.agent_id in stored.agents, by_project=caller.project_id in stored.projects
            )
            obstacle = BlockedReason("not attached", f"harness plugins attach {grant.id}{option}")
        return enabled, obstacle


def _address(server: McpServer | None) -> tuple[Transport, str]:
    if server is None:
        return "in-process", ""
    hide_credentials(server, {}, redactor := Redactor())
    if server.command:
        return "stdio", shlex.join(map(redactor.text, (server.command, *server.args)))
    scheme, slashes, rest = (server.url or "").partition("?")[0].partition("//")
    host, slash, path = rest.partition("/")
    return "sse" if server.sse else "http", scheme + slashes + host.rpartition("@")[2] + slash + redactor.text(path)
