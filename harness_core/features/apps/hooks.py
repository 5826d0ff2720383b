"""How connected apps join a turn. Every turn imports this; the rest loads only when there is an app."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from harness_core.agent.request import TurnRequest
from harness_core.agent.tools.pipeline import ToolRouter
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.api.container import Container
from harness_core.errors import Refused
from harness_core.features.apps import CALL_TOOL, LIST_TOOLS
from harness_core.features.apps.switches import AppsSwitches, SuppliedApps
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext
from harness_core.host.features import core_hookimpl
from harness_core.plugins.plugin import Plugin
from harness_core.ports.apps import TaskMcpProvider
from harness_core.redaction import Redactor
from hookspecs import Context, RegisterTool, Session, hookimpl


class AppsHooks:
    """Connected apps as a plugin: its two tools, a turn's router and `ctx.call`."""

    def __init__(
        self,
        switches: AppsSwitches,
        supplied: SuppliedApps,
        running: RunningTurns,
        task_mcp: TaskMcpProvider | None,
        container: Container,
    ) -> None:
        self._switches = switches
        self._supplied = supplied
        self._running = running
        self._task_mcp = task_mcp
        self._container = container

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self._list_tools, name=LIST_TOOLS)
        register(self._call_tool, name=CALL_TOOL)

    @core_hookimpl
    def tool_router(
        self, request: TurnRequest, session: Session, context: CallContext, plugins: ActivePlugins
    ) -> ToolRouter | None:
        if not (self._switches.any_exist() or self._task_mcp is not None or any(plugins.files("app"))):
            return None
        from harness_core.features.apps.router import router_for

        return self._container.call(router_for, request=request, session=session, context=context, plugins=plugins)

    @core_hookimpl
    def hide_secrets(self, redactor: Redactor) -> None:
        if self._switches.any_exist():
            from harness_core.features.apps.catalog import AppCatalog

            self._container.get(AppCatalog).hide_keys(redactor)

    @core_hookimpl
    def adjust_tools(self, router: ToolRouter, tools: dict[str, Tool]) -> None:
        if not (connected := router.destinations()):
            tools.pop(LIST_TOOLS, None)
            tools.pop(CALL_TOOL, None)
        elif LIST_TOOLS in tools:
            tools[LIST_TOOLS] = tools[LIST_TOOLS].with_note(f"Connected: {', '.join(connected)}.")

    @core_hookimpl
    def plugin_services(self) -> Mapping[str, Callable[..., Any]]:
        return {"call": self._call_for_plugin}

    @core_hookimpl
    def shell_plugin(self) -> str:
        return "apps"

    @core_hookimpl
    def shell_listings(self) -> Mapping[str, Callable[[Turn], object]]:
        return {"apps_list": self._list_for_shell}

    @core_hookimpl
    def forget_session(self, session_id: str) -> None:
        self._supplied.lent.pop(session_id, None)

    @core_hookimpl
    def forget_runs(self, session_id: str) -> None:
        from harness_core.features.apps.trace import Traces

        self._container.get(Traces).forget_session(session_id)

    def _list_for_shell(self, turn: Turn) -> object:
        """The turn's apps, without their commands and addresses, which may hold credentials."""
        from harness_core.features.apps.router import apps_of
        from harness_core.features.apps.views import AppViews

        views = self._container.get(AppViews)
        shown = (views.of(app, turn.session.caller) for app in apps_of(turn).values())
        return [view.replace(address="", permissions=None, refused=()) for view in shown]

    def _list_tools(self, ctx: Context, connection: str | None = None, search: str = "") -> str:
        """List a connected app's tools with their arguments, or with no connection, the apps."""
        from harness_core.features.apps.router import AppRouter

        router = self._running.get(ctx.run_id).pipeline.router
        assert isinstance(router, AppRouter)
        return router.listing(connection, search)

    def _call_tool(self, connection: str, tool: str, args: dict[str, Any] | None = None) -> None:
        """Call a tool of a connected app. Look it up with mcp_list_tools first."""
        raise AssertionError("The router puts the real call in the place of this one.")

    def _call_for_plugin(
        self, context: CallContext, plugin: Plugin, connection: str, tool: str, args: dict[str, Any]
    ) -> Any:
        from harness_core.features.apps.plugin_calls import PluginCalls

        turn = self._running.find(context.run_id)  # an event, or the end of a session, has none
        if turn is None and context.run_id in self._running:
            raise Refused("A plugin cannot call an app while it registers.")
        result = self._container.get(PluginCalls).call(turn, context, plugin, connection, tool, args)
        return msgspec.to_builtins(result)
