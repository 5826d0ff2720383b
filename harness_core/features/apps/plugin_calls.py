"""`ctx.call`: a plugin calling a connected app."""

from contextvars import ContextVar
from typing import Any

from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.gate import Gate, SessionRules
from harness_core.agent.tools.pipeline import ToolPipeline
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import Turn
from harness_core.api.container import Container
from harness_core.errors import Refused
from harness_core.features.apps import CALL_TOOL
from harness_core.features.apps.app import App, Requester
from harness_core.features.apps.catalog import AppCatalog, find
from harness_core.features.apps.connections import normalised
from harness_core.features.apps.handle import AppHandle
from harness_core.features.apps.router import AppRouter, apps_of
from harness_core.features.apps.views import AppViews
from harness_core.features.secrets.broker import StoredSecrets
from harness_core.host.call_context import CallContext
from harness_core.host.dispatch import HookDispatcher
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.plugin import Plugin
from harness_core.ports.policy import ToolPolicy
from harness_core.storage.names import new_id
from hookspecs import Caller, ToolCall, ToolResult

_is_calling = ContextVar("a plugin is calling an app", default=False)


class PluginCalls:
    """Checks that a plugin may call an app, and sends its call through a tool pipeline of its own."""

    def __init__(
        self,
        catalog: AppCatalog,
        views: AppViews,
        secrets: StoredSecrets,
        host: PluginHost,
        policy: ToolPolicy,
        approvals: Approvals,
        container: Container,
    ) -> None:
        self._catalog = catalog
        self._views = views
        self._secrets = secrets
        self._host = host
        self._policy = policy
        self._approvals = approvals
        self._container = container

    def call(
        self,
        turn: Turn | None,
        context: CallContext,
        plugin: Plugin,
        connection: str,
        tool: str,
        args: dict[str, Any],
    ) -> ToolResult:
        """Call a tool for a plugin. No person is ever asked, so it must be one that needs no approval."""
        requester = Requester(plugin.id, context, turn.session) if turn else Requester.outside_turn(plugin.id, context)
        app = self._permitted(requester, turn, plugin, connection)
        handle = self._container.call(AppHandle, app=app, requester=requester)
        if handle.needs_approval(handle.tool(tool)):
            fix = None if app.source == "application" else f"Run: harness apps allow {app.name} {tool}"
            raise Refused(f"{app.call_name(tool)} needs approval, which a plugin cannot ask for.", fix)
        if _is_calling.get():
            raise Refused("A hook that hears of another plugin's ctx.call cannot make one of its own.")
        self._secrets.hide_from(context.redactor)
        router = AppRouter(self._container, requester, {app.name: app}, turn.request.gated if turn else ())
        pipeline = self._pipeline(requester, turn, plugin, router)
        outer = ToolCall(f"{plugin.id}_{new_id()}", CALL_TOOL, {"connection": app.name, "tool": tool, "args": args})
        with _is_calling.set(True):
            [message] = pipeline.answer([outer])
        return ToolResult(message.text, message.images, message.is_error)

    def _permitted(self, requester: Requester, turn: Turn | None, plugin: Plugin, connection: str) -> App:
        registry, caller = self._host.registry, requester.context.caller
        named = {normalised(name) for name in registry.grants.effective(plugin).connections}
        if plugin.third_party and normalised(connection) not in named:
            fix = f"Run: harness plugins grant {plugin.id} connections={normalised(connection)}"
            raise Refused(f"The permissions of {plugin.id} do not name the connection {connection[:100]!r}.", fix)
        known = self._catalog.known(requester.context.project)
        # A bare name is the person's app or the plugin's own server, never another stranger's.
        reachable = {name: a for name, a in known.items() if name in named or not a.plugin or a.plugin.id == plugin.id}
        app = find(self._catalog.own() | reachable, connection, "Run: harness apps list")
        if not registry.eligibility(Caller()).is_on(plugin):
            raise Refused(f"{plugin.id} is not attached everywhere.", f"Run: harness plugins attach {plugin.id}")
        for whom, where in ((Caller(), "everywhere"), (caller, "for this caller")):
            _, obstacle = self._views.availability(app, whom)
            if obstacle:
                raise Refused(f"{app.name} is {obstacle.reason} {where}.", f"Run: {obstacle.fix}")
        granted = apps_of(turn) if turn else self._catalog.narrowed(requester.session, [app])
        if app.name not in granted:
            raise Refused(f"This session has no grant for {app.name}.")
        return app

    def _pipeline(self, requester: Requester, turn: Turn | None, plugin: Plugin, router: AppRouter) -> ToolPipeline:
        """A pipeline with the gate and the other plugins' hooks. The caller's own would wait for this very call."""
        context = requester.context
        if turn is None:
            owner = self._host.activate(self._host.registry.catalog.get("apps"), context)
            rules = SessionRules(requester.session, self._approvals)
            gate = Gate(HookDispatcher(()), self._policy, rules, free_to_read=lambda path: False, ask=None)
            return ToolPipeline(_tools(owner, ()), router, gate, context)
        on = {one.plugin.id: one for one in turn.plugins.plugins if turn.plugins.eligibility.is_on(one.plugin)}
        gate = turn.pipeline.gate.unasked(HookDispatcher(loaded for id, loaded in on.items() if id != plugin.id))
        tools = _tools(on["apps"], turn.request.gated)
        return ToolPipeline(tools, router, gate, context, shorten=turn.pipeline.shorten)


def _tools(owner: LoadedPlugin, gated: tuple[str, ...]) -> dict[str, Tool]:
    return {info.name: Tool(owner, info, info.name in gated) for info in owner.registration.tools}
