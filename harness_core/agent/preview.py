"""What a caller's next turn would get, found without running any third party's code."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from harness_core.agent.prompt.compiler import Compiler, SectionSource
from harness_core.agent.prompt.library import Library
from harness_core.agent.prompt.sections import Launch, Section, joined
from harness_core.agent.prompt.system import ContextFile, views
from harness_core.agent.request import TurnRequest, caller_in, working_folder
from harness_core.agent.tools.pipeline import ToolRouter
from harness_core.agent.tools.rules import Rule
from harness_core.agent.tools.tool import ApplicationTools, Tool, offered, tool_name
from harness_core.agent.turn import tools_for
from harness_core.errors import PluginError
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.features import FeatureHooks
from harness_core.host.loaded_plugin import LoadedPlugin, NotRunning
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.eligibility import Eligibility, RunPlugins
from harness_core.plugins.plugin import Plugin
from harness_core.ports.descriptors import ProductName
from harness_core.storage.roots import Roots
from harness_core.worker.registration import Registration
from hookspecs import Caller, Prompt, Session, ToolSchema


class Preview:
    """What a caller's next turn would get: its plugins, tools, library and system prompt."""

    def __init__(
        self,
        roots: Roots,
        product_name: str,
        features: FeatureHooks,
        context: CallContext,
        plugins: list[LoadedPlugin],
        eligibility: Eligibility,
    ) -> None:
        self._features = features
        self._context = context
        self.active = ActivePlugins(plugins, [], eligibility, lambda _, text: self._compiler.notify(text))
        self._compiler: Compiler = Compiler(roots, product_name, self.active, context)
        self.library = Library(self.active, roots, context, self._compiler.notify)

    @cached_property
    def tools(self) -> list[ToolSchema]:
        return [tool.schema for tool in self._router_and_tools[1].values() if tool.offered]

    @property
    def routed_names(self) -> list[str]:
        """What rules may call the tools that are reached through others, such as a connected app's."""
        return list(self._router_and_tools[0].names())

    @cached_property
    def _router_and_tools(self) -> tuple[ToolRouter, dict[str, Tool]]:
        caller, cwd = self._context.caller, self._context.cwd
        assert cwd
        request = TurnRequest(prompt=Prompt(""), session_id="", cwd=cwd, caller=caller)
        return tools_for(self._features, request, Session("", str(cwd), caller), self._context, self.active)

    def check_names(self, tools: Sequence[str], rules: Iterable[Rule]) -> None:
        """Raise what a turn would for a tool that it lacks, unless a plugin that has never been loaded may have it."""
        strangers = (one for one in self.active.plugins if one.plugin.third_party and one.plugin.description.entries)
        if all(one.registration != Registration() for one in strangers):
            offered(self.active, tools, (), bare=False)
            qualified = [tool_name(loaded.plugin, info).qualified for loaded, info in self.active.tools.values()]
            for rule in rules:
                rule.check_name([*self.active.tools, *qualified, *self.routed_names])

    def prompt(self, launch: Launch) -> ContextFile:
        """The prompt of a new session, less the sections that only a third party's code can give."""
        names = [tool.name for tool in self.tools]
        try:
            compiled = [(source, self._compiled(source)) for source in self._compiler.sources(launch, names)]
        finally:
            self._context.resources.close()
        self.library.all("rule"), self.library.all("skill")  # to hear of those that are left out
        system = joined(section for _, section in compiled if section)
        return ContextFile(
            system, views(compiled), self.tools, notices=self._compiler.file_notices + self._compiler.notices
        )

    def _compiled(self, source: SectionSource) -> Section | None:
        unknown = source.computed and source.owner and source.owner.plugin.third_party
        return None if unknown else self._compiler.compile(source)


class Previews:
    """Makes previews."""

    def __init__(
        self, host: PluginHost, application_tools: ApplicationTools, features: FeatureHooks, product_name: ProductName
    ) -> None:
        self._host = host
        self._application_tools = application_tools
        self._features = features
        self._product_name = product_name

    def of(self, caller: Caller, cwd: Path, choice: RunPlugins | None = None) -> Preview:
        registry, context = self._host.registry, CallContext(SessionResources(), caller, cwd)
        named = self._learnt(choice, cwd) if choice else {}
        chosen = {plugin.key for plugin in named.values()}
        eligibility = registry.eligibility(caller, chosen=chosen, only_chosen=bool(choice and choice.lock))
        provided = self._application_tools.plugins(Session("", str(cwd), caller))
        found = (*provided, *(registry.catalog.discover(cwd) | named).values())
        plugins = list(self._loaded((plugin for plugin in found if not eligibility.obstacle(plugin)), context))
        return Preview(registry.roots, self._product_name, self._features, context, plugins, eligibility)

    def for_method(
        self,
        cwd: str | Path | None,
        agent_id: str | None,
        project_id: str | None,
        plugins: Sequence[str | Path] = (),
        locked: str | Path | None = None,
    ) -> Preview:
        """That of the caller whom a method's parameters name."""
        folder = working_folder(cwd)
        return self.of(caller_in(folder, agent_id, project_id), folder, RunPlugins.of(plugins, locked, folder))

    def _learnt(self, choice: RunPlugins, cwd: Path) -> dict[str, Plugin]:
        """Naming a folder is trusting it, so these alone are loaded to find what they register."""
        registry = self._host.registry
        named = registry.for_run(choice, registry.catalog.discover(cwd), lambda text: None)
        for plugin in named.values():
            self._host.learn(plugin)
        return named

    def _loaded(self, plugins: Iterable[Plugin], context: CallContext) -> Iterator[LoadedPlugin]:
        host = self._host
        for plugin in plugins:
            if plugin.third_party:
                yield LoadedPlugin(plugin, host.known_registration(plugin), NotRunning(), context, host.health, 0)
            else:
                with suppress(PluginError):
                    yield host.activate(plugin, context)
