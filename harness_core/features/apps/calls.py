"""Calling the tools of an app, whether it is an MCP server or the application's own functions."""

from typing import Any, Protocol

from harness_core.agent.tools.tool import Tool
from harness_core.api.container import Container
from harness_core.errors import HarnessError, NotFound
from harness_core.features.apps.connections import Connections
from harness_core.features.apps.grants import AppTool, Grant, Requester, digest
from harness_core.features.apps.trace import Traced, Traces
from harness_core.features.secrets.broker import StoredSecrets
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.plugin import Plugin
from harness_core.storage.names import now
from hookspecs import ToolCall, ToolError, ToolResult


class AppClient(Protocol):
    """What is behind a connection. Its failures are `HarnessError`s, or a `ToolError` for wrong arguments."""

    @property
    def instructions(self) -> str: ...

    def tools(self, requester: Requester, *, fresh: bool) -> dict[str, AppTool]: ...

    def check(self, requester: Requester, tool: AppTool, args: dict[str, Any]) -> None: ...

    def call(self, requester: Requester, tool: AppTool, args: dict[str, Any]) -> ToolResult: ...


class AppCalls:
    """Finds a granted app's client and tools, says which of them ask, and traces the calls."""

    def __init__(
        self, connections: Connections, traces: Traces, secrets: StoredSecrets, host: PluginHost, container: Container
    ) -> None:
        self._connections = connections
        self._traces = traces
        self._secrets = secrets
        self._host = host
        self._container = container

    def client(self, requester: Requester, grant: Grant) -> AppClient:
        """A server is the session's own, starts when it is first asked something, and ends with the session."""
        if grant.server is None:
            assert grant.plugin
            return _ExposedClient(self._host, grant.plugin)
        from harness_core.features.apps.client.client import McpClient  # it loads the MCP SDK

        client = requester.context.resources.keep(
            ("app", grant.name), lambda: self._container.call(McpClient, grant=grant), McpClient.close
        )
        client.serve(grant, requester.context)
        return client

    def tool(self, requester: Requester, grant: Grant, name: str) -> AppTool:
        """A marked tool is looked up anew, since a server need not say that it has changed one."""
        client = self.client(requester, grant)
        tools = client.tools(requester, fresh=name in self._connections.get(grant.name).marks)
        if name not in tools and name not in (tools := client.tools(requester, fresh=True)):
            raise NotFound.among(f"{grant.name} tool", name, tools)
        return tools[name]

    def needs_approval(self, grant: Grant, tool: AppTool) -> bool:
        """What a server says of its own tools, such as that they only read, counts for nothing."""
        if grant.source == "application":
            return tool.name in grant.gated
        return self._connections.get(grant.name).marks.get(tool.name) != tool.digest

    def call_directly(self, requester: Requester, grant: Grant, tool: AppTool, args: dict[str, Any]) -> ToolResult:
        """The person's own call, which needs no gate."""
        context = requester.context
        self._secrets.hide_from(context.redactor)
        started = context.clock.now()
        try:
            client = self.client(requester, grant)
            client.check(requester, tool, args)
            result = client.call(requester, tool, args)
        except (HarnessError, ToolError) as error:
            result = ToolResult(str(error), is_error=True)
        result = result.replace(text=context.redactor.text(result.text))
        self.trace(requester, grant, tool.name, args, result, "person", context.clock.now() - started)
        return result

    def trace(
        self,
        requester: Requester,
        grant: Grant,
        tool: str,
        args: dict[str, Any],
        result: ToolResult,
        by: str,
        seconds: float,
        denied: bool = False,
    ) -> None:
        context = requester.context
        traced = Traced(
            at=now(),
            connection=grant.name,
            tool=tool,
            args=context.redactor.json(args),
            outcome="denied" if denied else "error" if result.is_error else "ok",
            result=result.text,
            seconds=round(seconds, 4),
            by=by,
            session_id=context.session_id,
            run_id=context.run_id,
        )
        self._traces.add(traced)


class _ExposedClient:
    """The application's own functions, which run in the host like those of `sessions.provide`."""

    instructions = ""

    def __init__(self, host: PluginHost, plugin: Plugin) -> None:
        self._host = host
        self._plugin = plugin

    def tools(self, requester: Requester, *, fresh: bool) -> dict[str, AppTool]:
        infos = self._host.known_registration(self._plugin).tools
        return {info.name: AppTool(info.name, info.description, info.schema, digest("", info)) for info in infos}

    def check(self, requester: Requester, tool: AppTool, args: dict[str, Any]) -> None:
        self._tool(requester, tool.name).check(ToolCall("", tool.name, args))

    def call(self, requester: Requester, tool: AppTool, args: dict[str, Any]) -> ToolResult:
        return self._tool(requester, tool.name).run(ToolCall("", tool.name, args))

    def _tool(self, requester: Requester, name: str) -> Tool:
        loaded = self._host.activate(self._plugin, requester.context)
        return Tool(loaded, next(info for info in loaded.registration.tools if info.name == name), False)
