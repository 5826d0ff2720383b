"""Calling the tools of an app, whether it is an MCP server or the application's own functions."""

from functools import partial
from typing import TYPE_CHECKING, Any

from harness_core.agent.tools.tool import Tool
from harness_core.api.container import Container
from harness_core.errors import NotFound
from harness_core.features.apps.connections import Connections
from harness_core.features.apps.grants import AppTool, Grant, Requester, digest
from harness_core.features.apps.trace import Traced, Traces
from harness_core.host.plugin_host import PluginHost
from harness_core.storage.names import now
from hookspecs import ToolCall, ToolResult

if TYPE_CHECKING:
    from harness_core.features.apps.client.client import McpClient


class App:
    """A granted app, as one requester uses it. It fails with a `HarnessError`, or a `ToolError` for wrong arguments."""

    def __init__(
        self,
        connections: Connections,
        traces: Traces,
        host: PluginHost,
        container: Container,
        grant: Grant,
        requester: Requester,
    ) -> None:
        self.grant = grant
        self.requester = requester
        self._connections = connections
        self._traces = traces
        self._host = host
        self._container = container

    def client(self) -> McpClient:
        """A server is the session's own, starts when it is first asked something, and ends with the session."""
        from harness_core.features.apps.client.client import McpClient  # it loads the MCP SDK

        make, context = partial(self._container.call, McpClient, grant=self.grant), self.requester.context
        client = context.resources.keep(("app", self.grant.name), make, McpClient.close)
        client.update_grant(self.grant, context)
        return client

    def tools(self, *, fresh: bool = False) -> dict[str, AppTool]:
        if self.grant.server:
            return self.client().tools(self.requester, fresh=fresh)
        assert self.grant.plugin
        infos = self._host.known_registration(self.grant.plugin).tools
        return {info.name: AppTool(info.name, info.description, info.schema, digest("", info)) for info in infos}

    def tool(self, name: str) -> AppTool:
        """A marked tool is looked up anew, since a server need not say that it has changed one."""
        tools = self.tools(fresh=name in self._marks())
        if name not in tools:
            tools = self.tools(fresh=True)
        if name not in tools:
            raise NotFound.among(f"{self.grant.name} tool", name, tools)
        return tools[name]

    def needs_approval(self, tool: AppTool) -> bool:
        """What a server says of its own tools, such as that they only read, counts for nothing."""
        if self.grant.source == "application":
            return tool.name in self.grant.gated
        return self._marks().get(tool.name) != tool.digest

    def check(self, tool: AppTool, args: dict[str, Any]) -> None:
        if self.grant.server:
            return self.client().check(tool, args)
        return self._exposed(tool).check(ToolCall("", tool.name, args))

    def call(self, tool: AppTool, args: dict[str, Any]) -> ToolResult:
        if self.grant.server:
            return self.client().call(self.requester, tool, args)
        return self._exposed(tool).run(ToolCall("", tool.name, args))

    def trace(self, tool: str, args: dict[str, Any], result: ToolResult, seconds: float, denied: bool = False) -> None:
        context = self.requester.context
        traced = Traced(
            at=now(),
            connection=self.grant.name,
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
        return self._connections.get(self.grant.name).marks

    def _exposed(self, tool: AppTool) -> Tool:
        """One of the application's own functions, which run in the host like those of `sessions.provide`."""
        assert self.grant.plugin
        loaded = self._host.activate(self.grant.plugin, self.requester.context)
        return Tool(loaded, next(info for info in loaded.registration.tools if info.name == tool.name), False)
