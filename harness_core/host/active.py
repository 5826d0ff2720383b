"""Everything that plugins bring to one turn."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from harness_core.hidden_text import removal_notice, visible, visible_json
from harness_core.host.call_context import CallContext
from harness_core.host.dispatch import HookDispatcher
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.plugins.eligibility import Eligibility
from harness_core.plugins.plugin import Contribution, Kind, Plugin
from harness_core.worker.registration import CommandInfo, ProviderInfo, Registration, SectionInfo, ToolInfo


class ActivePlugins:
    """The plugins that take part in one turn, and the tools, commands, sections and providers that they bring.

    The harness's own come first, then the application's, so no stranger can take the name of their tools unseen.
    """

    def __init__(
        self,
        plugins: list[LoadedPlugin],
        left_out: list[Plugin],
        eligibility: Eligibility,
        notify: Callable[[str, str], None],
    ) -> None:
        self.plugins = plugins
        self.left_out = left_out
        """Those that are switched on and cannot run."""
        self.eligibility = eligibility
        self._notify = notify
        # A built-in tool that is switched on alone still needs its plugin's gate, as `bash` does.
        self.hooks = HookDispatcher(
            each for each in plugins if each.plugin.origin == "builtin" or eligibility.is_on(each.plugin)
        )

    def within(self, context: CallContext) -> ActivePlugins:
        """The very same plugins, even if files or attachments have changed since, to be called in another context."""
        plugins = [loaded.replace(context=context) for loaded in self.plugins]
        return ActivePlugins(plugins, self.left_out, self.eligibility, lambda plugin_id, message: None)

    @cached_property
    def tools(self) -> dict[str, tuple[LoadedPlugin, ToolInfo]]:
        tools = self._switched_on("tool", lambda registration: registration.tools, _as_replacement)
        for key, name in self.eligibility.lone_tools_of_guards():
            is_missing = all(loaded.plugin.key != key for loaded in self.plugins)
            if is_missing and name in tools and tools[name][0].plugin.origin == "builtin":
                del tools[name]
                id = key.partition("@")[0]
                self._notify(id, f"The tool {name} is left out: {id}, which stands in for it, is not running.")
        if "ask_user" in tools and (asker := tools["ask_user"][0].plugin).third_party:
            del tools["ask_user"]
            self._notify(asker.id, f"The tool ask_user of {asker.id} is left out: its result would pass as your word.")
        return {name: (loaded, self._visible(loaded.plugin, info)) for name, (loaded, info) in tools.items()}

    @cached_property
    def commands(self) -> dict[str, tuple[LoadedPlugin, CommandInfo]]:
        return self._switched_on("command", lambda registration: registration.commands)

    @cached_property
    def sections(self) -> dict[str, tuple[LoadedPlugin, SectionInfo]]:
        return self._switched_on("section", lambda registration: registration.sections)

    @cached_property
    def providers(self) -> dict[str, tuple[LoadedPlugin, ProviderInfo]]:
        return self._switched_on("model", lambda registration: registration.providers)

    def files(self, kind: Kind) -> Iterator[tuple[Plugin, Contribution, Path]]:
        """The skills, prompts and the like that are switched on, each with its file."""
        for plugin in (loaded.plugin for loaded in self.plugins):
            for item in plugin.description.contributions:
                if (
                    item.kind == kind
                    and item.path
                    and plugin.path
                    and self.eligibility.is_on(plugin, item.id(plugin.id))
                ):
                    yield plugin, item, plugin.path / item.path

    def _visible(self, plugin: Plugin, tool: ToolInfo) -> ToolInfo:
        if plugin.origin == "builtin":
            return tool
        shown = tool.replace(description=visible(tool.description), schema=visible_json(tool.schema))
        if shown != tool:
            self._notify(plugin.id, removal_notice(f"the tool {tool.name} of {plugin.id}"))
        return shown

    def _switched_on[Info: (ToolInfo, CommandInfo, SectionInfo, ProviderInfo)](
        self,
        kind: Kind,
        infos: Callable[[Registration], Iterable[Info]],
        stand_in: Callable[[Info, Info], Info | None] = lambda own, built_in: None,
    ) -> dict[str, tuple[LoadedPlugin, Info]]:
        found: dict[str, tuple[LoadedPlugin, Info]] = {}
        for loaded in self.plugins:
            id = loaded.plugin.id
            for info in infos(loaded.registration):
                if not self.eligibility.is_on(loaded.plugin, f"{id}:{kind}:{info.name}"):
                    continue
                owner, held = found.setdefault(info.name, (loaded, info))
                if owner is loaded:
                    continue
                if owner.plugin.origin == "builtin" and (replacement := stand_in(info, held)):
                    found[info.name] = loaded, replacement
                else:
                    self._notify(id, f"The {kind} {info.name} of {id} is left out: {owner.plugin.id} has that name.")
        return found


def _as_replacement(own: ToolInfo, built_in: ToolInfo) -> ToolInfo | None:
    """A tool that replaces a built-in one. It keeps that one's effect and subject, for deny rules and modes."""
    if not own.replaces:
        return None
    return own.replace(
        max_result=own.max_result or built_in.max_result,
        description=own.description or built_in.description,
        effect=own.effect if built_in.effect == "none" else built_in.effect,
        subject=built_in.subject if built_in.subject in own.schema.get("properties", ()) else own.subject,
    )


def contributions_of(plugin: Plugin, registration: Registration) -> list[Contribution]:
    """What can be switched alone: what a plugin registered, then what its files bring."""
    return [
        *(Contribution("tool", info.name) for info in registration.tools),
        *(Contribution("command", info.name) for info in registration.commands),
        *(Contribution("section", info.name) for info in registration.sections),
        *(Contribution("model", info.name) for info in registration.providers),
        *plugin.description.contributions,
    ]
