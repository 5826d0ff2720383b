"""Apps as people and applications are shown them. No view holds a credential."""

import shlex
from collections.abc import Mapping
from typing import Any, Literal

from harness_core.agent.request import working_folder
from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.deny_rules import standing_denials
from harness_core.denials import Denials
from harness_core.features.apps.app import App, Source
from harness_core.features.apps.catalog import AppCatalog
from harness_core.features.apps.connections import Connections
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
    """Describes apps, without starting any."""

    def __init__(
        self, catalog: AppCatalog, connections: Connections, registry: PluginRegistry, approvals: Approvals
    ) -> None:
        self._catalog = catalog
        self._connections = connections
        self._registry = registry
        self._approvals = approvals

    def of(self, app: App, caller: Caller) -> AppView:
        transport, address = _address(app.server)
        enabled, obstacle = self.availability(app, caller)
        marked, allowed = sorted(self._connections.get(app.name).marks), self._catalog.permissions(app)
        view = AppView(app.name, app.id, app.source, app.description, transport, address, enabled, obstacle, marked)
        if app.source == "person" and transport == "stdio":
            view = view.replace(permissions=allowed)
        if allowed and app.source != "session" and (refusals := self.refusals(app)).size():
            denials = standing_denials(self._approvals, caller, working_folder(None))
            view = view.replace(refused=refusals.redacted(allowed, denials, self._secrets(app)))
        return view

    def availability(self, app: App, caller: Caller) -> tuple[bool, BlockedReason | None]:
        """Whether it is switched on for a caller, and what keeps it from them."""
        stored = self._connections.get(app.name)
        enabled, obstacle = stored.is_on(caller), None
        if app.source == "plugin" and app.plugin:
            eligibility = self._registry.eligibility(caller)
            enabled, obstacle = eligibility.is_on(app.plugin, app.id), eligibility.obstacle(app.plugin)
        if not enabled and not obstacle:
            option = scope_option(
                caller, by_agent=caller.agent_id in stored.agents, by_project=caller.project_id in stored.projects
            )
            obstacle = BlockedReason("not attached", f"harness plugins attach {app.id}{option}")
        return enabled, obstacle

    def refusal_behind(self, app: App, failure: str, denials: Denials, earlier: int | None = None) -> str | None:
        """What the sandbox refused a server, if that may be why it failed. Otherwise the server would seem at fault.

        Many servers hide their errors, so a write that was refused after the `earlier` refusals need not be named.
        """
        if not (allowed := self._catalog.permissions(app)):
            return None
        refusals = self.refusals(app)
        new = refusals.shown(allowed, denials, after=earlier) if earlier is not None else []
        for refusal in reversed(refusals.shown(allowed, denials)):
            if refusal.is_named_in(failure) or (refusal in new and refusal.kind in ("write", "protected")):
                if refusal.fix and app.source == "session":
                    refusal = refusal.replace(fix="harness apps add, since only an app that you add takes a grant")
                return f"The sandbox did not allow it to {refusal}"
        return None

    def refusals(self, app: App) -> Refusals:
        roots = self._registry.roots
        return Refusals.of_plugin(roots, app.plugin.key) if app.plugin else Refusals.of_app(roots, app.storage_key)

    def _secrets(self, app: App) -> Mapping[str, str | None]:
        if app.plugin:
            return self._registry.settings.secrets(app.plugin)
        return dict(credentials_in(self._connections.server_with_credentials(app.name)))


def _address(server: McpServer | None) -> tuple[Transport, str]:
    if server is None:
        return "in-process", ""
    hide_credentials(server, {}, redactor := Redactor())
    if server.command:
        return "stdio", shlex.join(map(redactor.text, (server.command, *server.args)))
    scheme, slashes, rest = (server.url or "").partition("?")[0].partition("//")
    host, slash, path = rest.partition("/")
    return "sse" if server.sse else "http", scheme + slashes + host.rpartition("@")[2] + slash + redactor.text(path)
