"""Using apps on one occasion: a turn, a plugin's call, or a person's command."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from harness_core.agent.tools.tool import Tool
from harness_core.errors import HarnessError, NotFound, Refused
from harness_core.features.apps.apps import Apps
from harness_core.features.apps.grants import AppTool, Grant, digest
from harness_core.host.context import CallContext
from harness_core.redaction import Redactor
from harness_core.storage.names import now
from hookspecs import Question, Session, ToolCall, ToolError, ToolResult


class AppLink(Protocol):
    """What is behind a connection. Its failures are `HarnessError`s, or a `ToolError` for wrong arguments."""

    @property
    def instructions(self) -> str: ...

    def tools(self, access: "Access", *, fresh: bool) -> dict[str, AppTool]: ...

    def check(self, access: "Access", tool: AppTool, args: dict[str, Any]) -> None: ...

    def call(self, access: "Access", tool: AppTool, args: dict[str, Any]) -> ToolResult: ...


class Access(NamedTuple):
    apps: Apps
    context: CallContext
    session: Session
    ask: Callable[[Question], str | None] | None = None
    """None when nobody is there to answer a server's questions."""

    @classmethod
    def outside_turn(cls, apps: Apps, context: CallContext) -> "Access":
        return cls(apps, context, Session(context.session_id or "", str(context.cwd or ""), context.caller))

    @property
    def redactor(self) -> Redactor:
        return self.context.redactor

    def link(self, grant: Grant) -> AppLink:
        """A server is the session's own, starts when it is first asked something, and ends with the session."""
        if grant.server is None:
            return _Exposed(grant)
        from harness_core.features.apps.client.link import McpLink

        link = self.context.resources.keep(("app", grant.name), lambda: McpLink(grant), McpLink.close)
        registry, plugin = self.apps.host.registry, grant.plugin
        if plugin and not self.is_trusted(grant):
            link.close()
            raise Refused(f"{grant.name} waits for trust.", f"Run: harness plugins trust {plugin.id}")
        limits = plugin and (registry.grants.effective(plugin), registry.settings.values(plugin))
        link.serve(grant, (grant.revision, self.context.cwd, limits))
        return link

    def is_trusted(self, grant: Grant) -> bool:
        return grant.plugin is None or self.apps.host.registry.trust.read().state(grant.plugin) == "trusted"

    def tool(self, grant: Grant, name: str) -> AppTool:
        """A marked tool is looked up anew, since a server need not say that it has changed one."""
        link = self.link(grant)
        tools = link.tools(self, fresh=name in self.apps.connections.get(grant.name).marks)
        if name not in tools and name not in (tools := link.tools(self, fresh=True)):
            raise NotFound.among(f"{grant.name} tool", name, tools)
        return tools[name]

    def needs_approval(self, grant: Grant, tool: AppTool) -> bool:
        """What a server says of its own tools, such as that they only read, counts for nothing."""
        if grant.source == "application":
            return tool.name in grant.gated
        return self.apps.connections.get(grant.name).marks.get(tool.name) != tool.digest

    def call_directly(self, grant: Grant, tool: AppTool, args: dict[str, Any]) -> ToolResult:
        """The person's own call, which needs no gate."""

        self.apps.secrets.hide_from(self.redactor)
        started = self.context.clock.now()
        try:
            link = self.link(grant)
            link.check(self, tool, args)
            result = link.call(self, tool, args)
        except (HarnessError, ToolError) as error:
            result = ToolResult(str(error), is_error=True)
        result = result.replace(text=self.redactor.text(result.text))
        self.trace(grant, tool.name, args, result, "person", self.context.clock.now() - started)
        return result

    def trace(
        self,
        grant: Grant,
        tool: str,
        args: dict[str, Any],
        result: ToolResult,
        by: str,
        seconds: float,
        denied: bool = False,
    ) -> None:
        from harness_core.features.apps.trace import Traced

        traced = Traced(
            at=now(),
            connection=grant.name,
            tool=tool,
            args=self.redactor.json(args),
            outcome="denied" if denied else "error" if result.is_error else "ok",
            result=result.text,
            seconds=round(seconds, 4),
            by=by,
            session_id=self.context.session_id,
            run_id=self.context.run_id,
        )
        self.apps.traces.add(traced)


class _Exposed:
    """The application's own functions, which run in the host like those of `sessions.provide`."""

    instructions = ""

    def __init__(self, grant: Grant) -> None:
        assert grant.plugin
        self._plugin = grant.plugin

    def tools(self, access: Access, *, fresh: bool) -> dict[str, AppTool]:
        infos = access.apps.host.known_registration(self._plugin).tools
        return {info.name: AppTool(info.name, info.description, info.schema, digest("", info)) for info in infos}

    def check(self, access: Access, tool: AppTool, args: dict[str, Any]) -> None:
        self._tool(access, tool.name).check(ToolCall("", tool.name, args))

    def call(self, access: Access, tool: AppTool, args: dict[str, Any]) -> ToolResult:
        return self._tool(access, tool.name).run(ToolCall("", tool.name, args))

    def _tool(self, access: Access, name: str) -> Tool:
        loaded = access.apps.host.activate(self._plugin, access.context)
        return Tool(loaded, next(info for info in loaded.registration.tools if info.name == name), False)
