"""`ctx.run`, and the section `agents` and the tool `run_agent`, which a turn has only while some agent is on."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from harness_core.agent.preview import Previews
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import RunningTurns
from harness_core.api.container import Container
from harness_core.features.delegation import TOOL
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext
from harness_core.host.ctx_services import Long, Short
from harness_core.host.features import core_hookimpl
from harness_core.plugins.plugin import Plugin
from hookspecs import Context, RegisterSection, RegisterTool, hookimpl

if TYPE_CHECKING:
    from harness_core.features.delegation.child import ChildTurns

_INTRODUCTION = f"When a task fits one of these, you may hand it over with the `{TOOL}` tool."


class DelegationHooks:
    """Delegation as a plugin: the tool `run_agent`, the list of agents, and the service `ctx.run`."""

    def __init__(self, running: RunningTurns, previews: Previews, container: Container) -> None:
        self._running = running
        self._previews = previews
        self._container = container

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.run_agent, concurrent=True)

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        register(self._agents, id="agents", title="Agents", order=65, budget=30_000, dynamic=True, each_step=False)

    @core_hookimpl(trylast=True)
    def adjust_tools(self, context: CallContext, plugins: ActivePlugins, tools: dict[str, Tool]) -> None:
        if TOOL in tools and tools[TOOL].owner.plugin.origin == "builtin" and not any(plugins.files("agent")):
            del tools[TOOL]
        if context.parent:  # threads of a child would wait for the workers that the thread of its parent holds
            for name, tool in tools.items():
                tools[name] = tool.replace(info=tool.info.replace(concurrent=False))

    @core_hookimpl
    def plugin_services(self) -> Mapping[str, Callable[..., Any]]:
        return {"run": self._run_child}

    def run_agent(
        self, ctx: Context, agent: str, task: Annotated[str, "All that it needs: it sees nothing else"]
    ) -> str:
        """Have one of the listed agents do a task, and get its answer."""
        return self._children().run_agent(self._running.get(ctx.run_id), agent, task)

    def _agents(self, ctx: Context) -> str | None:
        if ctx.run_id is None:
            agents = self._previews.of(ctx.caller, ctx.cwd).library.all("agent")
        else:
            turn = self._running.get(ctx.run_id)
            agents = turn.library.all("agent") if TOOL in turn.pipeline.tools else []
        lines = [entry.listing for entry in agents if entry.listing]
        return "\n".join((_INTRODUCTION, *lines)) if lines else None

    def _run_child(
        self,
        context: CallContext,
        plugin: Plugin,
        prompt: Long,
        system: Long | None,
        tools: list[str] | None,
        model: Short | None,
    ) -> str:
        return self._children().run(self._running.get(context.run_id), plugin, prompt, system, tools, model)

    def _children(self) -> ChildTurns:
        from harness_core.features.delegation.child import ChildTurns

        return self._container.get(ChildTurns)
