"""Restrictions that name a tool which a turn does not have. Tools come and go, so that need not be a mistake."""

from collections.abc import Callable, Iterator, Sequence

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
        self._slips: dict[frozenset[str], list[tuple[Rule, Ask]]] = {}

    def check(self, notify: Callable[[str], object]) -> None:
        """Raise `UsageError` for a slip in the turn's own rules, and tell of any other that denies nothing."""
        for rule in self._rules.allow:  # one that misses shows it, since the call then asks
            rule.check_name(self._plugins.tools)
        for rule in self._rules.deny:
            rule.check_name(known := self._known())
            if rule.is_idle(known):
                notify(f"The rule {rule} denies nothing, since this turn has no such tool.")

    def doubt(self, tool: ToolName) -> Ask | None:
        """The slips are sought once, and again when an app has started and its tools are known."""
        if (routed := frozenset(self._router.names())) not in self._slips:
            self._slips[routed] = list(self._find_slips())
        return next((ask for meant, ask in self._slips[routed] if meant.denies_tool(tool)), None)

    def _find_slips(self) -> Iterator[tuple[Rule, Ask]]:
        """For each, a rule with the name that was meant, and what to ask."""
        unknown = [each for each in self._restrictions() if each[0].is_unknown(self._plugins.tools)]
        known = self._known() if unknown else []
        for rule, hook, where in unknown:
            if (meant := rule.meant(known)) and not (hook and hook.covers(meant)):
                yield Rule(meant), Ask(f"{where} names {rule.tool}, which is no tool and may be meant for {meant}.")

    def _restrictions(self) -> Iterator[tuple[Rule, HookInfo | None, str]]:
        """Each as a rule, with the guard's hook that has it if one does, and words for where it stands."""
        yield from ((Rule(name), None, "`gated`") for name in self._gated)
        yield from ((rule, None, f"The deny rule {rule}") for rule in self._rules.denying())
        for event in TOOL_HOOKS:
            for loaded, hook in self._plugins.hooks.listeners(event):
                if hook.tools and hook.guards(rewrites=False):
                    yield from ((Rule(name), hook, f"The {event} hook of {loaded.plugin.id}") for name in hook.tools)

    def _known(self) -> list[str]:
        tools = [tool_name(loaded.plugin, info) for loaded, info in self._plugins.tools.values()]
        return [*self._plugins.tools, *(tool.qualified for tool in tools), *self._router.names()]
