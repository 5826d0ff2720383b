"""Sending a turn's `mcp_call_tool` calls to the apps that it is granted."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec

from harness_core.agent.request import TurnRequest
from harness_core.agent.tools.pipeline import ToolRouter
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import Turn
from harness_core.errors import HarnessError, NotFound
from harness_core.features.apps import CALL_TOOL
from harness_core.features.apps.access import Access
from harness_core.features.apps.apps import Apps
from harness_core.features.apps.connections import TASKS
from harness_core.features.apps.grants import AppTool, Grant, find, plugin_grants
from harness_core.host.active import ActivePlugins
from harness_core.host.context import CallContext
from harness_core.host.runtime import PluginCall
from harness_core.plugins.plugin import McpServer
from harness_core.ports.apps import TaskScope
from harness_core.run_events import PluginSkipped
from harness_core.worker.registration import ToolInfo
from hookspecs import Session, ToolCall, ToolError, ToolResult

_FULL_LISTING = 30_000
"""Characters. Past this, a listing gives only each tool's name and first words."""


def router_for(
    apps: Apps, request: TurnRequest, session: Session, context: CallContext, plugins: ActivePlugins
) -> "AppRouter":
    ask = partial(apps.questions.ask, context, plugins.hooks) if context.interactive else None
    access = Access(apps, context, session, ask)
    grants = [
        *apps.on_for(session.caller),
        *brought_by(plugins),
        *_task_server(access, request),
        *apps.lent.get(session.id, ()),
    ]
    try:
        return AppRouter(access, apps.narrowed(session, grants), request.gated)
    except Exception as error:
        _left_out(context, "connected apps", "policy", error)
        return AppRouter(access, {}, request.gated)


def grants_of(turn: Turn) -> dict[str, Grant]:
    router = turn.pipeline.router
    return router.grants if isinstance(router, AppRouter) else {}


def brought_by(active: ActivePlugins) -> Iterator[Grant]:
    return plugin_grants((plugin, item) for plugin, item, _ in active.files("app"))


class AppRouter(ToolRouter):
    def __init__(self, access: Access, grants: dict[str, Grant], gated: tuple[str, ...], by: str = "agent") -> None:
        self.access = access
        self.grants = grants
        self._gated = gated
        self._by = by
        self._routed: dict[str, tuple[Grant, str]] = {}

    def destinations(self) -> list[str]:
        return [_label(grant) for grant in self.grants.values()]

    def route(self, call: ToolCall, tool: Tool) -> tuple[ToolCall, Tool]:
        if call.name != CALL_TOOL:
            return call, tool
        tool.check(call)
        try:
            grant = find(self.grants, call.args["connection"])
            self._routed[call.id] = grant, call.args["tool"]
            found = self.access.tool(grant, call.args["tool"])
        except HarnessError as error:
            self.access.context.cancel.check()
            raise ToolError(str(error)) from error
        name = grant.call_name(found.name)
        info = ToolInfo(name, found.description, found.schema, subject=_first_property(found.schema))
        gated = tool.gated or name in self._gated or self.access.needs_approval(grant, found)
        owner = tool.owner._replace(runtime=_Target(self.access, grant, found))
        return ToolCall(call.id, name, call.args.get("args") or {}), Tool(owner, info, gated)

    def finished(self, call: ToolCall, result: ToolResult, denied: bool, seconds: float) -> None:
        if routed := self._routed.pop(call.id, None):
            args = (call.args.get("args") or {}) if call.name == CALL_TOOL else call.args
            self.access.trace(*routed, args, result, self._by, seconds, denied)

    def listing(self, connection: str | None, search: str) -> str:
        if not connection:
            return "\n".join(map(_label, self.grants.values()))
        link = self.access.link(grant := find(self.grants, connection))
        tools = link.tools(self.access, fresh=True)
        if not (chosen := [tools[search]] if search in tools else list(_matching(tools, search))):
            raise NotFound.among(f"{grant.name} tool", search, tools) if search else NotFound("It has no tools.")
        entries = [
            f"{tool.name}: {tool.description}\nargs: {msgspec.json.encode(tool.schema).decode()}" for tool in chosen
        ]
        if len(chosen) > 1 and sum(map(len, entries)) > _FULL_LISTING:
            names = "\n".join(f"{tool.name}: {' '.join(tool.description[:100].split())}" for tool in chosen)
            entries = [names, "For a tool's arguments, pass its name as `search`."]
        return "\n\n".join(entries if search or not link.instructions else [link.instructions[:4000], *entries])


class _Target(NamedTuple):
    """Stands where a plugin's code would, so that an app's tool is a `Tool` like any other."""

    access: Access
    grant: Grant
    tool: AppTool

    def invoke(self, invocation: PluginCall, context: CallContext) -> Any:
        try:
            link = self.access.link(self.grant)
            return (link.check if invocation.kind == "check" else link.call)(self.access, self.tool, invocation.args)
        except HarnessError as error:
            context.cancel.check()
            raise ToolError(str(error)) from error


def _task_server(access: Access, request: TurnRequest) -> list[Grant]:
    if (provider := access.apps.task_mcp) is None or access.context.run_id is None:
        return []
    try:
        url = provider.url(access.session, request.task or TaskScope())
    except Exception as error:
        _left_out(access.context, "its task server", "TaskMcpProvider", error)
        return []
    return [Grant(TASKS, "application", server=McpServer(url=url), revision=url)] if url else []


def _left_out(context: CallContext, what: str, port: str, error: Exception) -> None:
    message = f"This turn runs without {what}: the application's {port} failed ({type(error).__name__})."
    context.emit(PluginSkipped(message, "apps"))


def _label(grant: Grant) -> str:
    return f"{grant.name} ({grant.description})" if grant.description else grant.name


def _matching(tools: dict[str, AppTool], search: str) -> Iterator[AppTool]:
    words = search.lower().split()
    return (tool for tool in tools.values() if all(word in f"{tool.name} {tool.description}".lower() for word in words))


def _first_property(schema: dict[str, Any]) -> str | None:
    return next(iter(properties), None) if isinstance(properties := schema.get("properties"), dict) else None
