"""The service behind `ctx.hooks`."""

from collections.abc import Callable, Mapping
from typing import Any

from harness_core.agent.turn import RunningTurns
from harness_core.host.call_context import CallContext
from harness_core.host.features import core_hookimpl
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.plugin import Plugin
from harness_core.worker.registration import Name


class PluginHooksHooks:
    """Lets a plugin call a hook that a plugin has declared."""

    def __init__(self, host: PluginHost, running: RunningTurns) -> None:
        self._host = host
        self._running = running

    @core_hookimpl
    def plugin_services(self) -> Mapping[str, Callable[..., Any]]:
        return {"hooks": self._call}

    def _call(
        self, context: CallContext, plugin: Plugin, hook: Name, positional: list[Any], named: dict[str, Any]
    ) -> list[Any]:
        """A turn has its plugins. Outside one, as in an event hook, they are those that are on for the caller."""
        from harness_core.features.plugin_hooks import calls

        def takes_part(other: Plugin) -> bool:
            known = self._host.known_registration(other)
            names = *(spec.name for spec in known.specs), *(info.hook for info in known.hooks)
            return hook in names or bool(other.description.extends)  # nothing is known of one that has changed

        with calls.chained(plugin, hook) as chain:
            turn = self._running.find(context.run_id)
            plugins = turn.plugins.within(context) if turn else self._host.active_plugins(context, only=takes_part)
            return calls.results(plugins, hook, positional, named, chain)
