"""`ctx.call`: a plugin calling a connected app."""

import threading
from typing import Any

from harness_core.agent.tools.gate import Gate, SessionRules
from harness_core.agent.tools.pipeline import ToolPipeline
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import Turn
from harness_core.errors import Refused
from harness_core.features.apps import CALL_TOOL
from harness_core.features.apps.access import Access
from harness_core.features.apps.apps import Apps
from harness_core.features.apps.connections import normalised
from harness_core.features.apps.grants import Grant, find
from harness_core.features.apps.router import AppRouter, grants_of
from harness_core.features.apps.views import view
from harness_core.host.context import CallContext
from harness_core.host.dispatch import HookDispatcher
from harness_core.host.runtime import LoadedPlugin
from harness_core.plugins.eligibility import Eligibility
from harness_core.plugins.plugin import Plugin
from harness_core.storage.names import new_id
from hookspecs import Caller, ToolCall, ToolResult

_calling = threading.local()


def call(
    apps: Apps,
    turn: Turn | None,
    context: CallContext,
    plugin: Plugin,
    connection: str,
    tool: str,
    args: dict[str, Any],
) -> ToolResult:
    """No person is ever asked, so only what needs no approval can be called."""
    access = Access(apps, context, turn.session) if turn else Access.outside_turn(apps, context)
    grant = _granted(access, turn, plugin, connection)
    if access.needs_approval(grant, access.tool(grant, tool)):
        fix = None if grant.source == "application" else f"Run: harness apps allow {grant.name} {tool}"
        raise Refused(f"{grant.call_name(tool)} needs approval, which a plugin cannot ask for.", fix)
    if getattr(_calling, "active", False):
        raise Refused("A hook that hears of another plugin's ctx.call cannot make one of its own.")
    access.apps.secrets.hide_from(access.redactor)
    pipeline = _pipeline(
        access, turn, plugin, AppRouter(access, {grant.name: grant}, turn.request.gated if turn else (), plugin.id)
    )
    outer = ToolCall(f"{plugin.id}_{new_id()}", CALL_TOOL, {"connection": grant.name, "tool": tool, "args": args})
    _calling.active = True
    try:
        [message] = pipeline.answer([outer])
    finally:
        _calling.active = False
    return ToolResult(message.text, message.images, message.is_error)


def _granted(access: Access, turn: Turn | None, plugin: Plugin, connection: str) -> Grant:
    apps, caller = access.apps, access.context.caller
    registry = apps.host.registry
    named = {normalised(name) for name in registry.grants.effective(plugin).connections}
    if plugin.third_party and normalised(connection) not in named:
        fix = f"Run: harness plugins grant {plugin.id} connections={normalised(connection)}"
        raise Refused(f"The permissions of {plugin.id} do not name the connection {connection[:100]!r}.", fix)
    known = apps.known(access.context.cwd)
    # A bare name is the person's app or the plugin's own server, never another stranger's.
    reachable = {name: g for name, g in known.items() if name in named or not g.plugin or g.plugin.id == plugin.id}
    grant = find(apps.own() | reachable, connection, "Run: harness apps list")
    if not Eligibility(registry, Caller()).is_on(plugin):
        raise Refused(f"{plugin.id} is not attached everywhere.", f"Run: harness plugins attach {plugin.id}")
    for whom, where in ((Caller(), "everywhere"), (caller, "for this caller")):
        if obstacle := view(apps, grant, whom).obstacle:
            raise Refused(f"{grant.name} is {obstacle.reason} {where}.", f"Run: {obstacle.fix}")
    granted = grants_of(turn) if turn else apps.narrowed(access.session, [grant])
    if grant.name not in granted:
        raise Refused(f"This session has no grant for {grant.name}.")
    return grant


def _pipeline(access: Access, turn: Turn | None, plugin: Plugin, router: AppRouter) -> ToolPipeline:
    """Past the other plugins' hooks and the gate. The caller's own hooks would wait for the call that woke them."""
    apps, context = access.apps, access.context
    if turn is None:
        owner = apps.host.activate(apps.host.registry.catalog.get("apps"), context)
        gate = Gate(
            HookDispatcher(()), apps.policy, SessionRules(access.session, apps.approvals), lambda path: False, None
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
