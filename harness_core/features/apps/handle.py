"""Calling the tools of an app, whether it is an MCP server or the application's own functions."""

from functools import partial
from typing import TYPE_CHECKING, Any

from harness_core.agent.tools.tool import Tool
from harness_core.api.container import Container
from harness_core.errors import NotFound
from harness_core.features.apps.app import App, AppTool, Requester, digest
from harness_core.features.apps.connections import Connections
from harness_core.features.apps.trace import Traced, Traces
from harness_core.host.plugin_host import PluginHost
from harness_core.storage.names import now
from hookspecs import ToolCall, ToolResult

if TYPE_CHECKING:
    from harness_core.features.apps.client.client import McpClient


class AppHandle:
    """An app as one requester uses it. It fails with a `HarnessError`, or a `ToolError` for wrong arguments."""

    def __init__(
        self,
        connections: Connections,
        traces: Traces,
        host: PluginHost,
        container: Container,
        app: App,
        requester: Requester,
    ) -> None:
        self.app = app
        self.requester = requester
        self._connections = connections
        self._traces = traces
        self._host = host
        self._container = container

    def client(self) -> McpClient:
        """The session's own client of the server, which starts on first use and ends with the session."""
        from harness_core.features.apps.client.client import McpClient  # it loads the MCP SDK

        make, context = partial(self._container.call, McpClient, app=self.app), self.requester.context
        client = context.resources.keep(("app", self.app.name), make, McpClient.close)
        client.update(self.app, context)
        return client

    def tools(self, *, fresh: bool = False) -> dict[str, AppTool]:
        if self.app.server:
            return self.client().tools(self.requester, fresh=fresh)
        assert self.app.plugin
        infos = self._host.known_registration(self.app.plugin).tools
        return {info.name: AppTool(info.name, info.description, info.schema, digest("", info)) for info in infos}

    def tool(self, name: str) -> AppTool:
        """A tool by name. An approved one is looked up anew, since a server need not say that it has changed."""
        tools = self.tools(fresh=name in self._marks())
        if name not in tools:
            tools = self.tools(fresh=True)
        if name not in tools:
            raise NotFound.among(f"{self.app.name} tool", name, tools)
        return tools[name]

    def needs_approval(self, tool: AppTool) -> bool:
        """What a server says of its own tools, such as that they only read, counts for nothing."""
        if self.app.source == "application":
            return tool.name in self.app.gated
        return self._marks().get(tool.name) != tool.digest

    def check(self, tool: AppTool, args: dict[str, Any]) -> None:
        if self.app.server:
            return self.client().check(tool, args)
        return self._exposed(tool).check(ToolCall("", tool.name, args))

    def call(self, tool: AppTool, args: dict[str, Any]) -> ToolResult:
        if self.app.server:
            return self.client().call(self.requester, tool, args)
        return self._exposed(tool).run(ToolCall("", tool.name, args))

    def trace(self, tool: str, args: dict[str, Any], result: ToolResult, seconds: float, denied: bool = False) -> None:
        context = self.requester.context
        traced = Traced(
            at=now(),
            connection=self.app.name,
            tool=tool,
            args=context.redactor.json(args),
            outcome="denied" if denied else "error" if result.is_error else "ok",
            result=result.text,
            seconds=round(seconds, 4),
            by=self.requester.name,
            session_id=context.session_id,
            run_id=context.run_id,
        )
        self._traces.add(traced)

    def _marks(self) -> dict[str, str]:
        return self._connections.get(self.app.name).marks

    def _exposed(self, tool: AppTool) -> Tool:
        """One of the application's own functions, which run in the host like those of `sessions.provide`."""
        assert self.app.plugin
        loaded = self._host.activate(self.app.plugin, self.requester.context)
        return Tool(loaded, next(info for info in loaded.registration.tools if info.name == tool.name), False)
