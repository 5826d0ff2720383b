"""What only the host can tell to be wrong in what a plugin has registered, since it depends on the other plugins."""

from collections.abc import Callable, Iterable

from harness_core.errors import NotFound, PluginError
from harness_core.plugins.application_events import ApplicationEvents
from harness_core.plugins.plugin import ANY_TOOL, Plugin, normalised
from harness_core.plugins.registry import PluginRegistry
from harness_core.worker.contract import is_built_in
from harness_core.worker.hook_checks import is_slip, no_such_hook, wrong_argument
from harness_core.worker.registration import Registration

_IRREPLACEABLE = ("ask_user", "mcp_call_tool")
"""The result of the first counts as the person's word, and the second only passes calls on to connected apps."""


class Compatibility:
    """Checks a plugin's stand-ins, and the hooks that it declares or borrows, against the other plugins.

    `registered` gives what a plugin registers, as far as that is known without running a stranger's code.
    """

    def __init__(
        self, registry: PluginRegistry, events: ApplicationEvents, registered: Callable[[Plugin], Registration]
    ) -> None:
        self._registry = registry
        self._events = events
        self._registered = registered

    def check(
        self, plugin: Plugin, registration: Registration, beside: Iterable[tuple[Plugin, Registration]] = ()
    ) -> None:
        """Raise `PluginError` unless it may take part. `beside` are the plugins that were loaded with it."""
        if registration.replaces:
            self._check_replacements(plugin, registration)
        if registration.specs or registration.has_added_hooks:
            loaded = {other.id: theirs for other, theirs in (*beside, (plugin, registration))}
            self._check_specs(plugin, loaded)
            self._check_hooks(plugin, registration, self._known() | loaded)

    def added_hooks(self, plugins: dict[str, Registration] | None = None) -> dict[str, tuple[str, ...]]:
        """The parameters of each hook that the application or a plugin has added to the contract."""
        specs = (spec for each in (self._known() if plugins is None else plugins).values() for spec in each.specs)
        return {spec.name: spec.parameters for spec in specs} | dict.fromkeys(self._events.hooks(), ("event",))

    def _check_replacements(self, plugin: Plugin, registration: Registration) -> None:
        built_in = (each for each in self._in_process() if each.origin == "builtin")
        known = {tool.name for each in built_in for tool in self._registered(each).tools}
        for name in registration.replaces:
            if name in _IRREPLACEABLE:
                raise PluginError(f"Nothing can stand in for {name}.")
            if name not in known:
                raise PluginError(NotFound.among("built-in tool to replace named", name, known).message)
            if plugin.third_party and {name, ANY_TOOL}.isdisjoint(plugin.description.replaces):
                raise PluginError(
                    f"It replaces {name}, which could not be shown when it was trusted. "
                    f'Put `replaces = ["{name}"]` in its harness.toml.'
                )

    def _check_specs(self, plugin: Plugin, loaded: dict[str, Registration]) -> None:
        """Refuse a declared hook whose name is taken. Whoever could declare one of the host's could call it."""
        for name in (spec.name for spec in loaded[plugin.id].specs):
            if is_built_in(name) or name in self._events.hooks():
                raise PluginError(f"It declares {name}, which is a hook of the harness or the application.")
            if (first := next(id for id, each in loaded.items() if name in each.declared)) != plugin.id:
                raise PluginError(f"It declares the hook {name}, as {first} does. Detach one of them.")

    def _check_hooks(self, plugin: Plugin, registration: Registration, known: dict[str, Registration]) -> None:
        """A hook that nobody has declared is a slip, unless it may be that of a plugin that is not here yet."""
        added = self.added_hooks(known)
        waits = any(normalised(id) not in known for id in plugin.description.extends)
        for info in (info for info in registration.hooks if not is_built_in(info.hook)):
            if info.hook in added:
                if fault := wrong_argument(info.hook, info.needs, [*added[info.hook], "ctx"]):
                    raise PluginError(fault)
            elif not waits or is_slip(info.hook):
                raise PluginError(no_such_hook(info.hook, added))

    def _known(self) -> dict[str, Registration]:
        """Every plugin that has loaded on this device, whether or not it is switched on."""
        own = {each.id: self._registered(each) for each in self._in_process()}
        return self._registry.registrations.latest() | own

    def _in_process(self) -> list[Plugin]:
        return [each for each in self._registry.catalog.discover(installed=()).values() if not each.third_party]
