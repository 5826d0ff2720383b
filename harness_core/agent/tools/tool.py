"""The tools that a turn offers the model."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from harness_core.agent.tools.arguments import right_form
from harness_core.agent.tools.rules import ToolName
from harness_core.errors import HarnessError, NotFound, PluginError
from harness_core.host.active import ActivePlugins
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.in_process import tools_plugin
from harness_core.plugins.plugin import Plugin
from harness_core.worker.copies import copy_of
from harness_core.worker.registration import ToolInfo
from hookspecs import Session, ToolCall, ToolError, ToolResult, ToolSchema
from hookspecs.frozen import Frozen

ToolProvider = Callable[[Session], Iterable[Callable[..., Any]]]


class Tool(Frozen, frozen=True):
    """A tool of one turn, with the plugin that runs it."""

    owner: LoadedPlugin
    info: ToolInfo
    gated: bool
    """Whether it asks whatever its effect: it is a stranger's, or the application said so."""
    offered: bool = True
    """Whether the model is told of it. One that cannot work is not, and says why if it is called all the same."""
    definition: str | None = None
    """As in `ToolName`."""

    @property
    def schema(self) -> ToolSchema:
        """As the model is told it. Redacting a schema is slow, so the session keeps the last of each."""
        info, redactor = self.info, self.owner.context.redactor
        kept = self.owner.context.resources.keep(ToolSchema, dict[str, tuple[ToolInfo, object, ToolSchema]])
        if (last := kept.get(info.name)) is None or last[0] != info or last[1] is not redactor.version:
            version = redactor.version
            schema = ToolSchema(info.name, redactor.text(info.description), redactor.json(info.schema))
            last = kept[info.name] = info, version, schema
        return last[2]

    @property
    def name(self) -> ToolName:
        name = tool_name(self.owner.plugin, self.info)
        return name.replace(definition=self.definition) if self.definition else name

    def with_note(self, note: str) -> Tool:
        """The same tool, with a sentence added to its description."""
        return self.replace(info=self.info.replace(description=f"{self.info.description} {note}"))

    def check(self, call: ToolCall) -> None:
        """Raise `ToolError` unless the arguments fit the schema."""
        try:
            self.owner.invoke("check", self.info.name, call.args, object)
        except PluginError as error:
            raise ToolError(self._failure(error)) from error
        except ToolError as error:
            raise ToolError(f"{error}\n{right_form(self.info.name, self.info.schema)}".rstrip()) from error

    def preview(self, call: ToolCall) -> str | None:
        """The diff of what a call would change, if the tool can tell."""
        with suppress(PluginError):
            if self.info.previews and not self.owner.plugin.third_party:
                diff: str | None = self.owner.invoke("preview", self.info.name, copy_of(call).args, str | None)
                return diff
        return None

    def run(self, call: ToolCall) -> ToolResult:
        args = copy_of(call).args
        try:
            result: ToolResult = self.owner.invoke("tool", self.info.name, args, ToolResult, self.info.timeout)
        except (ToolError, HarnessError) as error:
            self.owner.context.cancel.check()
            return ToolResult(self._failure(error) if isinstance(error, PluginError) else str(error), is_error=True)
        return result

    def reword_failure(self, raw: str, redacted: str, seconds: float) -> None:
        """What was taken out of a crash's result must not stay in the plugin's last error, or in its traceback."""
        if raw.startswith(prefix := self._failure("")):
            error = redacted.removeprefix(prefix)[:2000] or "failed"
            self.owner.health.called(self.owner.plugin.key, f"tool {self.info.name}", seconds, error)

    def _failure(self, error: Exception | str) -> str:
        return f"The tool {self.info.name} of the plugin {self.owner.plugin.id} failed: {error}"


class ApplicationTools:
    """The tools that the application gives with `sessions.provide`."""

    def __init__(self) -> None:
        self._providers: list[ToolProvider] = []
        self._last: tuple[list[Callable[..., Any]], list[Plugin]] = [], []

    def add(self, provider: ToolProvider) -> None:
        self._providers.append(provider)

    def plugins(self, session: Session) -> list[Plugin]:
        """Those for one turn, as a plugin like any other. The same functions give the same one, which stays loaded."""
        functions = [function for provider in self._providers for function in provider(session)]
        if (last := self._last)[0] != functions:
            self._last = last = functions, [tools_plugin("application", functions)] if functions else []
        return last[1]


def tool_name(plugin: Plugin, info: ToolInfo) -> ToolName:
    if plugin.origin == "builtin":
        return ToolName(info.name, built_in=plugin.id)
    return ToolName(info.name, plugin.key, plugin.third_party, info.replaces)


def known_tools(host: PluginHost) -> set[ToolName]:
    """The tools of all plugins, as far as is known without running a stranger."""
    tools: set[ToolName] = set()
    for plugin in host.registry.catalog.discover().values():
        with suppress(PluginError):  # its settings are wrong, which must not hold up the others
            tools.update(tool_name(plugin, info) for info in host.known_registration(plugin).tools)
    return tools


def offered(
    active: ActivePlugins, names: Sequence[str] | None, gated: Collection[str], *, bare: bool
) -> dict[str, Tool]:
    """The named tools in that order, or all that reach the caller. A bare turn gets some only by naming them."""
    for name in (*(names or ()), *(name for name in gated if not name.startswith("mcp__"))):
        if name not in active.tools:
            raise NotFound.among("tool", name, active.tools, "Run: harness plugins list")
    if names is None:
        names = [name for name, (owner, info) in active.tools.items() if not (bare and _reaches_out(owner, info))]
    chosen = (active.tools[name] for name in names)
    return {
        info.name: Tool(owner, info, owner.plugin.third_party or info.name in gated, _is_available(owner, info))
        for owner, info in chosen
    }


def _reaches_out(owner: LoadedPlugin, info: ToolInfo) -> bool:
    """Whether it is a file, shell or web tool. The application's own are not held to be, whatever their effect."""
    return owner.plugin.origin != "application" and (info.effect != "none" or info.name == "bash_job")


def _is_available(owner: LoadedPlugin, info: ToolInfo) -> bool:
    with suppress(PluginError):  # it is offered, so that a call can say what is wrong
        if info.is_conditional and not owner.plugin.third_party:
            return bool(owner.invoke("available", info.name, {}, object))
    return True
