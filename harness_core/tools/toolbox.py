"""The tools that a turn offers the model."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from typing import NamedTuple

from harness_core.errors import HarnessError, NotFound, PluginError
from harness_core.host.active import Active
from harness_core.host.roster import Roster
from harness_core.host.runtime import Crash
from harness_core.plugins.plugin import Plugin
from harness_core.tools.rules import ToolName
from harness_core.worker.registration import ToolInfo
from hookspecs import ToolCall, ToolError, ToolResult, ToolSchema


class Tool(NamedTuple):
    owner: Active
    info: ToolInfo
    gated: bool
    """Whether it asks whatever its effect: it is a stranger's, or the application said so."""

    @property
    def schema(self) -> ToolSchema:
        redactor = self.owner.occasion.redactor
        return ToolSchema(self.info.name, redactor.text(self.info.description), redactor.json(self.info.schema))

    @property
    def name(self) -> ToolName:
        return tool_name(self.owner.plugin, self.info.name)

    def check(self, call: ToolCall) -> None:
        """Raise `ToolError` unless the arguments fit the schema."""
        try:
            self.owner.invoke("check", self.info.name, call.args, object)
        except PluginError as error:
            raise ToolError(self._failure(error)) from error

    def run(self, call: ToolCall) -> ToolResult:
        args = deepcopy(call.args)
        try:
            result: ToolResult = self.owner.invoke("tool", self.info.name, args, ToolResult, self.info.timeout)
        except (ToolError, HarnessError) as error:
            self.owner.occasion.interrupt.check()
            return ToolResult(self._failure(error) if isinstance(error, PluginError) else str(error), is_error=True)
        return result

    def reword_failure(self, raw: str, redacted: str, seconds: float) -> None:
        """What was taken out of a crash's result must not stay in the plugin's last error, or in its traceback."""
        if raw.startswith(prefix := self._failure("")):
            error = redacted.removeprefix(prefix)[:2000] or "failed"
            self.owner.health.called(self.owner.plugin.key, f"tool {self.info.name}", seconds, error)

    def _failure(self, error: Exception | str) -> str:
        """An application's exception may quote secrets that no redactor knows, so the model gets only its kind."""
        if isinstance(error, Crash) and self.owner.plugin.origin == "application":
            error = f"an unexpected {type(error.__cause__).__name__}."
        return f"The tool {self.info.name} of the plugin {self.owner.plugin.id} failed: {error}"


def tool_name(plugin: Plugin, name: str) -> ToolName:
    return ToolName(name, None if plugin.origin == "builtin" else plugin.key, plugin.third_party)


def offered(roster: Roster, names: Sequence[str] | None, gated: Collection[str]) -> dict[str, Tool]:
    """The named tools in that order, or all that reach the caller."""
    for name in (*(names or ()), *(name for name in gated if not name.startswith("mcp__"))):
        if name not in roster.tools:
            raise NotFound.among("tool", name, roster.tools, "Run: harness plugins list")
    chosen = (roster.tools[name] for name in (roster.tools if names is None else names))
    return {info.name: Tool(owner, info, owner.plugin.third_party or info.name in gated) for owner, info in chosen}
