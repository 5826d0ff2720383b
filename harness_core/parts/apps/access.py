"""Using apps on one occasion: a turn, a plugin's call, or a person's command."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from harness_core.errors import HarnessError, NotFound, Refused
from harness_core.host.occasion import Occasion
from harness_core.parts.apps.apps import Apps
from harness_core.parts.apps.grants import AppTool, Grant, digest
from harness_core.ports.redaction import Redactor
from harness_core.store.names import now
from harness_core.tools.toolbox import Tool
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
    occasion: Occasion
    session: Session
    ask: Callable[[Question], str | None] | None = None
    """None when nobody is there to answer a server's questions."""

    @classmethod
    def outside_turn(cls, apps: Apps, occasion: Occasion) -> "Access":
        return cls(apps, occasion, Session(occasion.session_id or "", str(occasion.cwd or ""), occasion.caller))

    @property
    def redactor(self) -> Redactor:
        return self.occasion.redactor

    def hide_stored_secrets(self) -> None:
        """Those that this caller is not given may still lie in a file that it reads."""
        if self.apps.stores_secrets:
            for name, value in self.apps.secrets.values().items():
                self.redactor.add(name, value)

    def link(self, grant: Grant) -> AppLink:
        """A server is the session's own, starts when it is first asked something, and ends with the session."""
        if grant.server is None:
            return _Exposed(grant)
        from harness_core.parts.apps.client.link import McpLink

        link = self.occasion.resources.keep(("app", grant.name), lambda: McpLink(grant), McpLink.close)
        shelf, plugin = self.apps.core.host.shelf, grant.plugin
        if plugin and not self.is_trusted(grant):
            link.close()
            raise Refused(f"{grant.name} waits for trust.", f"Run: harness plugins trust {plugin.id}")
        limits = plugin and (shelf.grants.effective(plugin), shelf.settings.values(plugin))
        link.serve(grant, (grant.revision, self.occasion.cwd, limits))
        return link

    def is_trusted(self, grant: Grant) -> bool:
        return grant.plugin is None or self.apps.core.host.shelf.trust.read().state(grant.plugin) == "trusted"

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

        self.hide_stored_secrets()
        started = self.occasion.clock.now()
        try:
            link = self.link(grant)
            link.check(self, tool, args)
            result = link.call(self, tool, args)
        except (HarnessError, ToolError) as error:
            result = ToolResult(str(error), is_error=True)
        result = result.replace(text=self.redactor.text(result.text))
        self.trace(grant, tool.name, args, result, "person", self.occasion.clock.now() - started)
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
        from harness_core.parts.apps.trace import Traced

        traced = Traced(
            at=now(),
            connection=grant.name,
            tool=tool,
            args=self.redactor.json(args),
            outcome="denied" if denied else "error" if result.is_error else "ok",
            result=result.text,
            seconds=round(seconds, 4),
            by=by,
            session_id=self.occasion.session_id,
            run_id=self.occasion.run_id,
        )
        self.apps.traces.add(traced)


class _Exposed:
    """The application's own functions, which run in the host like those of `sessions.provide`."""

    instructions = ""

    def __init__(self, grant: Grant) -> None:
        assert grant.plugin
        self._plugin = grant.plugin

    def tools(self, access: Access, *, fresh: bool) -> dict[str, AppTool]:
        infos = access.apps.core.host.known_registration(self._plugin).tools
        return {info.name: AppTool(info.name, info.description, info.schema, digest("", info)) for info in infos}

    def check(self, access: Access, tool: AppTool, args: dict[str, Any]) -> None:
        self._tool(access, tool.name).check(ToolCall("", tool.name, args))

    def call(self, access: Access, tool: AppTool, args: dict[str, Any]) -> ToolResult:
        return self._tool(access, tool.name).run(ToolCall("", tool.name, args))

    def _tool(self, access: Access, name: str) -> Tool:
        active = access.apps.core.host.activate(self._plugin, access.occasion)
        return Tool(active, next(info for info in active.registration.tools if info.name == name), False)
