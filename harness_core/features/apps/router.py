"""Sending a turn's `mcp_call_tool` calls to the apps that it may use."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

import msgspec

from harness_core.agent.questions import Questions
from harness_core.agent.request import TurnRequest
from harness_core.agent.tools.pipeline import ToolRouter
from harness_core.agent.tools.rules import Rule, ToolName
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.api.container import Container
from harness_core.errors import HarnessError, NotFound
from harness_core.features.apps import CALL_TOOL
from harness_core.features.apps.app import App, AppTool, Requester
from harness_core.features.apps.catalog import AppCatalog, find, plugin_apps
from harness_core.features.apps.connections import TASKS
from harness_core.features.apps.handle import AppHandle
from harness_core.features.apps.switches import SuppliedApps
from harness_core.hidden_text import removal_notice, visible, visible_json
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext
from harness_core.host.loaded_plugin import PluginCall
from harness_core.plugins.plugin import McpServer
from harness_core.ports.apps import TaskMcpProvider, TaskScope
from harness_core.run_events import ContextNotice, PluginSkipped
from harness_core.worker.registration import ToolInfo
from hookspecs import Session, ToolCall, ToolError, ToolResult
from hookspecs.frozen import Frozen

_CLIENT = "harness_core.features.apps.client.client"
_HEAD_START = 0.1
"""Seconds that a turn has for sending its first request, before the MCP SDK is imported beside it."""

_FULL_LISTING = 30_000
"""Characters. Past this, a listing gives only each tool's name and first words."""


class AppRouter(ToolRouter):
    """Puts the real call to an app in the place of each `mcp_call_tool`."""

    def __init__(
        self, container: Container, requester: Requester, apps: dict[str, App], gated: tuple[str, ...]
    ) -> None:
        self.apps = apps
        self._container = container
        self._context = requester.context
        self._requester = requester
        self._gated = gated
        self._names = {f"mcp__{name}" for name in apps}
        self._routed: dict[str, tuple[AppHandle, str]] = {}

    def destinations(self) -> list[str]:
        return [_label(app) for app in self.apps.values()]

    def names(self) -> list[str]:
        return [*self._names]

    def route(self, call: ToolCall, tool: Tool) -> tuple[ToolCall, Tool]:
        if call.name != CALL_TOOL:
            return call, tool
        tool.check(call)
        with _as_tool_error(self._context):
            handle = self._handle(call.args["connection"])
            self._routed[call.id] = handle, call.args["tool"]
            found = handle.tool(call.args["tool"])
            self._names.update([handle.app.call_name(each) for each in handle.tools()])
        name = handle.app.call_name(found.name)
        info = ToolInfo(name, found.description, found.schema, subject=_first_property(found.schema))
        is_named = any(Rule(each).denies_tool(ToolName(name)) for each in self._gated)
        gated = tool.gated or is_named or handle.needs_approval(found)
        owner = tool.owner.replace(runtime=_AppRuntime(handle, found))
        routed = Tool(owner, info, gated, definition=handle.app.definition_of(found))
        return ToolCall(call.id, name, call.args.get("args") or {}), routed

    def finished(self, call: ToolCall, result: ToolResult, denied: bool, seconds: float) -> None:
        if call.id in self._routed:
            handle, tool = self._routed.pop(call.id)
            args = (call.args.get("args") or {}) if call.name == CALL_TOOL else call.args
            handle.trace(tool, args, result, seconds, denied)

    def listing(self, connection: str | None, search: str) -> str:
        """What `mcp_list_tools` answers."""
        if not connection:
            return "\n".join(self.destinations())
        handle = self._handle(connection)
        tools = handle.tools(fresh=True)
        chosen = [tools[search]] if search in tools else _matching(tools, search)
        if search and not chosen:
            raise NotFound.among(f"{handle.app.name} tool", search, map(visible, tools))
        if not chosen:
            raise NotFound("It has no tools.")
        instructions = handle.client().instructions if handle.app.server and not search else ""
        written = [[tool.name, tool.description, tool.schema] for tool in chosen]
        shown = visible_json(written)
        if shown != written or visible(instructions) != instructions:
            self._context.root.emit(ContextNotice(removal_notice(f"the tools of the app {handle.app.name}")))
        entries = [f"{name}: {about}\nargs: {msgspec.json.encode(schema).decode()}" for name, about, schema in shown]
        if len(chosen) > 1 and sum(map(len, entries)) > _FULL_LISTING:
            names = "\n".join(f"{name}: {' '.join(about[:100].split())}" for name, about, _ in shown)
            entries = [names, "For a tool's arguments, pass its name as `search`."]
        return "\n\n".join([visible(instructions)[:4000], *entries] if instructions else entries)

    def _handle(self, name: str) -> AppHandle:
        return self._container.call(AppHandle, app=find(self.apps, name), requester=self._requester)


def router_for(
    request: TurnRequest,
    session: Session,
    context: CallContext,
    plugins: ActivePlugins,
    catalog: AppCatalog,
    supplied: SuppliedApps,
    questions: Questions,
    task_mcp: TaskMcpProvider | None,
    running: RunningTurns,
    container: Container,
) -> AppRouter:
    """A turn's router, with the apps that its caller may use."""
    others = [
        *plugin_apps((plugin, item) for plugin, item, _ in plugins.files("app")),
        *_task_server(task_mcp, request, session, context),
        *supplied.lent.get(session.id, ()),
    ]
    catalog.hide_keys(context.redactor, others)
    offered = [*catalog.on_for(session.caller), *others]
    try:
        apps = catalog.narrowed(session, offered)
    except Exception as error:
        _left_out(context, "connected apps", "policy", error)
        apps = {}
    if _CLIENT not in sys.modules and any(app.server for app in apps.values()):
        timer = threading.Timer(_HEAD_START, _import_client, [running, context.run_id])
        timer.daemon = True
        timer.start()
    ask = partial(questions.ask, context, plugins.hooks) if context.interactive else None
    return AppRouter(container, Requester("agent", context, session, ask), apps, request.gated)


def _import_client(running: RunningTurns, run_id: str | None) -> None:
    """Import the MCP SDK, which is slow, while the model thinks. If that fails, the first call says why."""
    if run_id in running:
        with suppress(Exception):
            import_module(_CLIENT)


def _task_server(
    provider: TaskMcpProvider | None, request: TurnRequest, session: Session, context: CallContext
) -> list[App]:
    if provider is None or context.run_id is None:
        return []
    try:
        url = provider.url(session, request.task or TaskScope())
    except Exception as error:
        _left_out(context, "its task server", "TaskMcpProvider", error)
        return []
    return [App(TASKS, "application", server=McpServer(url=url), revision=url)] if url else []


def apps_of(turn: Turn) -> dict[str, App]:
    router = turn.pipeline.router
    return router.apps if isinstance(router, AppRouter) else {}


class _AppRuntime(Frozen, frozen=True):
    """Stands where a plugin's code would, so that an app's tool is a `Tool` like any other."""

    handle: AppHandle
    tool: AppTool

    def invoke(self, invocation: PluginCall, context: CallContext) -> Any:
        send = self.handle.check if invocation.kind == "check" else self.handle.call
        with _as_tool_error(context):
            return send(self.tool, invocation.args)


@contextmanager
def _as_tool_error(context: CallContext) -> Iterator[None]:
    """An app's failure is its call's result, unless the turn was interrupted."""
    try:
        yield
    except HarnessError as error:
        context.cancel.check()
        raise ToolError(str(error)) from error


def _left_out(context: CallContext, what: str, port: str, error: Exception) -> None:
    message = f"This turn runs without {what}: the application's {port} failed ({type(error).__name__})."
    context.emit(PluginSkipped(message, "apps"))


def _label(app: App) -> str:
    return f"{app.name} ({visible(app.description)})" if app.description else app.name


def _matching(tools: dict[str, AppTool], search: str) -> list[AppTool]:
    words = search.lower().split()
    return [tool for tool in tools.values() if all(word in f"{tool.name} {tool.description}".lower() for word in words)]


def _first_property(schema: dict[str, Any]) -> str | None:
    properties = schema.get("properties")
    return next(iter(properties), None) if isinstance(properties, dict) else None
