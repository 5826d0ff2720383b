"""`ctx.call`: a plugin calling a connected app."""

import threading
from typing import Any

from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.gate import Gate, SessionRules
from harness_core.agent.tools.pipeline import ToolPipeline
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import Turn
from harness_core.errors import Refused
from harness_core.features.apps import CALL_TOOL
from harness_core.features.apps.calls import AppCalls
from harness_core.features.apps.catalog import AppCatalog
from harness_core.features.apps.connections import normalised
from harness_core.features.apps.grants import Grant, Requester, find
from harness_core.features.apps.router import AppRouter, grants_of
from harness_core.features.secrets.broker import StoredSecrets
from harness_core.host.call_context import CallContext
from harness_core.host.dispatch import HookDispatcher
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.plugin import Plugin
from harness_core.ports.policy import ToolPolicy
from harness_core.storage.names import new_id
from hookspecs import Caller, ToolCall, ToolResult

_calling = threading.local()


class PluginCalls:
    """Checks that a plugin may call an app, and sends its call through a tool pipeline of its own."""

    def __init__(
        self,
        catalog: AppCatalog,
        calls: AppCalls,
        secrets: StoredSecrets,
        host: PluginHost,
        policy: ToolPolicy,
        approvals: Approvals,
    ) -> None:
        self._catalog = catalog
        self._calls = calls
        self._secrets = secrets
        self._host = host
        self._policy = policy
        self._approvals = approvals

    def call(
        self,
        turn: Turn | None,
        context: CallContext,
        plugin: Plugin,
        connection: str,
        tool: str,
        args: dict[str, Any],
    ) -> ToolResult:
        """No person is ever asked, so only what needs no approval can be called."""
        requester = Requester(context, turn.session) if turn else Requester.outside_turn(context)
        grant = self._granted(requester, turn, plugin, connection)
        if self._calls.needs_approval(grant, self._calls.tool(requester, grant, tool)):
            fix = None if grant.source == "application" else f"Run: harness apps allow {grant.name} {tool}"
            raise Refused(f"{grant.call_name(tool)} needs approval, which a plugin cannot ask for.", fix)
        if getattr(_calling, "active", False):
            raise Refused("A hook that hears of another plugin's ctx.call cannot make one of its own.")
        self._secrets.hide_from(context.redactor)
        router = AppRouter(self._calls, requester, {grant.name: grant}, turn.request.gated if turn else (), plugin.id)
        pipeline = self._pipeline(requester, turn, plugin, router)
        outer = ToolCall(f"{plugin.id}_{new_id()}", CALL_TOOL, {"connection": grant.name, "tool": tool, "args": args})
        _calling.active = True
        try:
            [message] = pipeline.answer([outer])
        finally:
            _calling.active = False
        return ToolResult(message.text, message.images, message.is_error)

    def _granted(self, requester: Requester, turn: Turn | None, plugin: Plugin, connection: str) -> Grant:
        registry, caller = self._host.registry, requester.context.caller
        named = {normalised(name) for name in registry.grants.effective(plugin).connections}
        if plugin.third_party and normalised(connection) not in named:
            fix = f"Run: harness plugins grant {plugin.id} connections={normalised(connection)}"
            raise Refused(f"The permissions of {plugin.id} do not name the connection {connection[:100]!r}.", fix)
        known = self._catalog.known(requester.context.project)
        # A bare name is the person's app or the plugin's own server, never another stranger's.
        reachable = {name: g for name, g in known.items() if name in named or not g.plugin or g.plugin.id == plugin.id}
        grant = find(self._catalog.own() | reachable, connection, "Run: harness apps list")
        if not registry.eligibility(Caller()).is_on(plugin):
            raise Refused(f"{plugin.id} is not attached everywhere.", f"Run: harness plugins attach {plugin.id}")
        for whom, where in ((Caller(), "everywhere"), (caller, "for this caller")):
            if obstacle := self._catalog.view(grant, whom).obstacle:
                raise Refused(f"{grant.name} is {obstacle.reason} {where}.", f"Run: {obstacle.fix}")
        granted = grants_of(turn) if turn else self._catalog.narrowed(requester.session, [grant])
        if grant.name not in granted:
            raise Refused(f"This session has no grant for {grant.name}.")
        return grant

    def _pipeline(self, requester: Requester, turn: Turn | None, plugin: Plugin, router: AppRouter) -> ToolPipeline:
        """Through the other plugins' hooks and the gate. The caller's own would wait for the call that woke them."""
        context = requester.context
        if turn is None:
            owner = self._host.activate(self._host.registry.catalog.get("apps"), context)
            gate = Gate(
                HookDispatcher(()),
                self._policy,
                SessionRules(requester.session, self._approvals),
                lambda path: False,
                None,
            )
            return ToolPipeline(_tools(owner, ()), router, gate, context)
        plugins = {
            loaded.plugin.id: loaded for loaded in turn.plugins.plugins if turn.plugins.eligibility.is_on(loaded.plugin)
        }
        gate = turn.pipeline.gate.unasked(HookDispatcher(loaded for id, loaded in plugins.items() if id != plugin.id))
        return ToolPipeline(
            _tools(plugins["apps"], turn.request.gated), router, gate, context, shorten=turn.pipeline.shorten
        )


def _tools(owner: LoadedPlugin, gated: tuple[str, ...]) -> dict[str, Tool]:
    return {info.name: Tool(owner, info, info.name in gated) for info in owner.registration.tools}
