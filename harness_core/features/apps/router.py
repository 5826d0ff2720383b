"""Sending a turn's `mcp_call_tool` calls to the apps that it is granted."""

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
from harness_core.features.apps.app import App
from harness_core.features.apps.catalog import AppCatalog
from harness_core.features.apps.connections import TASKS
from harness_core.features.apps.grants import AppTool, Grant, Requester, find, plugin_grants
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
        self, container: Container, requester: Requester, grants: dict[str, Grant], gated: tuple[str, ...]
    ) -> None:
        self.grants = grants
        self._container = container
        self._context = requester.context
        self._requester = requester
        self._gated = gated
        self._names = {f"mcp__{name}" for name in grants}
        self._routed: dict[str, tuple[App, str]] = {}

    def destinations(self) -> list[str]:
        return [_label(grant) for grant in self.grants.values()]

    def names(self) -> list[str]:
        return [*self._names]

    def route(self, call: ToolCall, tool: Tool) -> tuple[ToolCall, Tool]:
        if call.name != CALL_TOOL:
            return call, tool
        tool.check(call)
        with _as_tool_error(self._context):
            app = self._app(call.args["connection"])
            self._routed[call.id] = app, call.args["tool"]
            found = app.tool(call.args["tool"])
            self._names.update([app.grant.call_name(each) for each in app.tools()])
        name = app.grant.call_name(found.name)
        info = ToolInfo(name, found.description, found.schema, subject=_first_property(found.schema))
        is_named = any(Rule(each).denies_tool(ToolName(name)) for each in self._gated)
        gated = tool.gated or is_named or app.needs_approval(found)
        owner = tool.owner.replace(runtime=_AppRuntime(app, found))
        routed = Tool(owner, info, gated, definition=app.grant.definition_of(found))
        return ToolCall(call.id, name, call.args.get("args") or {}), routed

    def finished(self, call: ToolCall, result: ToolResult, denied: bool, seconds: float) -> None:
        if call.id in self._routed:
            app, tool = self._routed.pop(call.id)
            args = (call.args.get("args") or {}) if call.name == CALL_TOOL else call.args
            app.trace(tool, args, result, seconds, denied)

    def listing(self, connection: str | None, search: str) -> str:
        """What `mcp_list_tools` answers."""
        if not connection:
            return "\n".join(self.destinations())
        app = self._app(connection)
        tools = app.tools(fresh=True)
        chosen = [tools[search]] if search in tools else _matching(tools, search)
        if search and not chosen:
            raise NotFound.among(f"{app.grant.name} tool", search, map(visible, tools))
        if not chosen:
            raise NotFound("It has no tools.")
        instructions = app.client().instructions if app.grant.server and not search else ""
        written = [[tool.name, tool.description, tool.schema] for tool in chosen]
        shown = visible_json(written)
        if shown != written or visible(instructions) != instructions:
            self._context.root.emit(ContextNotice(removal_notice(f"the tools of the app {app.grant.name}")))
        entries = [f"{name}: {about}\nargs: {msgspec.json.encode(schema).decode()}" for name, about, schema in shown]
        if len(chosen) > 1 and sum(map(len, entries)) > _FULL_LISTING:
            names = "\n".join(f"{name}: {' '.join(about[:100].split())}" for name, about, _ in shown)
            entries = [names, "For a tool's arguments, pass its name as `search`."]
        return "\n\n".join([visible(instructions)[:4000], *entries] if instructions else entries)

    def _app(self, name: str) -> App:
        return self._container.call(App, grant=find(self.grants, name), requester=self._requester)


def router_for(
    request: TurnRequest,
    session: Session,
    context: CallContext,
    plugins: ActivePlugins,
    catalog: AppCatalog,
    questions: Questions,
    task_mcp: TaskMcpProvider | None,
    running: RunningTurns,
    container: Container,
) -> AppRouter:
    """A turn's router, with the apps that its caller is granted."""
    others = [
        *plugin_grants((plugin, item) for plugin, item, _ in plugins.files("app")),
        *_task_server(task_mcp, request, session, context),
        *catalog.lent.get(session.id, ()),
    ]
    catalog.hide_keys(context.redactor, others)
    offered = [*catalog.on_for(session.caller), *others]
    try:
        grants = catalog.narrowed(session, offered)
    except Exception as error:
        _left_out(context, "connected apps", "policy", error)
        grants = {}
    if _CLIENT not in sys.modules and any(grant.server for grant in grants.values()):
        timer = threading.Timer(_HEAD_START, _import_client, [running, context.run_id])
        timer.daemon = True
        timer.start()
    ask = partial(questions.ask, context, plugins.hooks) if context.interactive else None
    return AppRouter(container, Requester("agent", context, session, ask), grants, request.gated)


def _import_client(running: RunningTurns, run_id: str | None) -> None:
    """It takes long, so it is done while the model thinks. If it fails, the first call says why."""
    if run_id in running:
        with suppress(Exception):
            import_module(_CLIENT)


def _task_server(
    provider: TaskMcpProvider | None, request: TurnRequest, session: Session, context: CallContext
) -> list[Grant]:
    if provider is None or context.run_id is None:
        return []
    try:
        url = provider.url(session, request.task or TaskScope())
    except Exception as error:
        _left_out(context, "its task server", "TaskMcpProvider", error)
        return []
    return [Grant(TASKS, "application", server=McpServer(url=url), revision=url)] if url else []


def grants_of(turn: Turn) -> dict[str, Grant]:
    router = turn.pipeline.router
    return router.grants if isinstance(router, AppRouter) else {}


class _AppRuntime(Frozen, frozen=True):
    """Stands where a plugin's code would, so that an app's tool is a `Tool` like any other."""

    app: App
    tool: AppTool

    def invoke(self, invocation: PluginCall, context: CallContext) -> Any:
        send = self.app.check if invocation.kind == "check" else self.app.call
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


def _label(grant: Grant) -> str:
    return f"{grant.name} ({visible(grant.description)})" if grant.description else grant.name


def _matching(tools: dict[str, AppTool], search: str) -> list[AppTool]:
    words = search.lower().split()
    return [tool for tool in tools.values() if all(word in f"{tool.name} {tool.description}".lower() for word in words)]


def _first_property(schema: dict[str, Any]) -> str | None:
    properties = schema.get("properties")
    return next(iter(properties), None) if isinstance(properties, dict) else None
