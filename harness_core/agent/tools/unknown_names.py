"""Restrictions that name a tool which a turn does not have. Tools come and go, so that need not be a mistake."""

from collections.abc import Callable, Sequence
from functools import cached_property

from harness_core.agent.tools.gate import SessionRules
from harness_core.agent.tools.pipeline import ToolRouter
from harness_core.agent.tools.rules import Rule, ToolName
from harness_core.agent.tools.tool import tool_name
from harness_core.host.active import ActivePlugins
from harness_core.worker.registration import HookInfo
from hookspecs import Ask
from hookspecs.specs import TOOL_HOOKS


class UnknownNames:
    """A slip in one of the turn's own rules is refused. Any other makes the tool that it resembles ask."""

    def __init__(self, rules: SessionRules, gated: Sequence[str], plugins: ActivePlugins, router: ToolRouter) -> None:
        self._rules = rules
        self._plugins = plugins
        self._router = router
        self._gated = gated

    def check(self, notify: Callable[[str], object]) -> None:
        """Raise `UsageError` for a slip in the turn's own rules, and tell of any other that denies nothing."""
        for rule in self._rules.allow:  # one that misses shows it, since the call then asks
            rule.check_name(self._plugins.tools)
        for rule in self._rules.deny:
            rule.check_name(known := self._known())
            if rule.is_idle(known):
                notify(f"The rule {rule} denies nothing, since this turn has no such tool.")

    def doubt(self, tool: ToolName) -> Ask | None:
        known = self._known() if self._unknown else []
        for rule, hook, what in self._unknown:
            meant = rule.meant(known)
            if meant and Rule(meant).denies_tool(tool) and not (hook and hook.covers(meant)):
                return Ask(f"{what} names {rule.tool}, which is no tool and may be meant for {meant}.")
        return None

    @cached_property
    def _unknown(self) -> list[tuple[Rule, HookInfo | None, str]]:
        """Each such name as a rule, with the guard that has it if one does, and words for where it stands."""
        plugins = self._plugins
        named: list[tuple[Rule, HookInfo | None, str]] = [(Rule(name), None, "`gated`") for name in self._gated]
        named += [(rule, None, f"The deny rule {rule}") for rule in self._rules.denying()]
        named += [
            (Rule(name), hook, f"The {event} hook of {loaded.plugin.id}")
            for event in TOOL_HOOKS
            for loaded, hook in plugins.hooks.listeners(event)
            if hook.guards(rewrites=False)
            for name in hook.tools or ()
        ]
        return [each for each in named if each[0].is_unknown(plugins.tools)]

    def _known(self) -> list[str]:
        tools = [tool_name(loaded.plugin, info) for loaded, info in self._plugins.tools.values()]
        return [*self._plugins.tools, *(tool.qualified for tool in tools), *self._router.names()]
