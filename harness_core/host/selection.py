"""Which plugins a turn wants, and what it means when one of them cannot take part."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial

from harness_core.errors import HarnessError, Stopped, StorageError
from harness_core.host.call_context import CallContext
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.plugins.eligibility import BlockedReason, RunPlugins
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.policy import lacking
from harness_core.plugins.registry import PluginRegistry
from harness_core.run_events import PluginNotice, PluginSkipped
from hookspecs.specs import EVENT_HOOKS


class Selection:
    """The plugins as their files and switches are now. If an attached guard is gone, making this raises `Stopped`."""

    def __init__(
        self, registry: PluginRegistry, context: CallContext, choice: RunPlugins | None, extra: Collection[Plugin]
    ) -> None:
        self.left_out: list[Plugin] = []
        self._extra = extra
        self._registry = registry
        self._context = context
        for_caller = partial(registry.eligibility, context.caller, unattended=context.unattended, cwd=context.cwd)
        eligibility, policy = for_caller(), registry.policies.read()
        policy.check()
        needed = None if choice or policy.files else eligibility.is_wanted  # those two name plugins by their hashes
        policy.check_present(found := registry.catalog.discover(context.project, needed=needed))
        named = registry.for_run(choice, found, self._tell) if choice else {}
        if choice:
            eligibility = for_caller(chosen={plugin.key for plugin in named.values()}, only_chosen=bool(choice.lock))
        self.eligibility = eligibility
        with suppress(StorageError):
            registry.share_guards(eligibility, found.values())
        self.wanted = list(filter(eligibility.is_wanted, (found | named).values()))
        keys = {plugin.key for plugin in self.wanted}
        self.unwanted = [plugin for plugin in found.values() if plugin.key not in keys]
        for key in eligibility.missing_guards(keys):
            raise self._no_guard(key, _absence(key))

    def admits(self, plugin: Plugin) -> bool:
        """Whether it may be loaded. If not, it is left out."""
        unconfigured = self._registry.unconfigured(plugin)
        if obstacle := self.eligibility.obstacle(plugin) or unconfigured:
            self._leave_out(plugin, obstacle, lacks_settings=unconfigured is not None)
        return obstacle is None

    def failed(self, plugin: Plugin, error: HarnessError) -> None:
        """Leave out one that could not load."""
        if plugin in self._extra:  # the application's tools, which no command shows or detaches
            raise Stopped(f"The turn did not start. {error}") from error
        self._leave_out(plugin, BlockedReason(f"failing to load: {error}", f"harness plugins show {plugin.id}"))

    def warn_of(self, plugins: Iterable[LoadedPlugin]) -> None:
        """Tell the person what is amiss with those that take part."""
        for loaded in plugins:
            plugin = loaded.plugin
            for warning in self._registry.warnings(plugin):
                self._tell(warning)
            if plugin.origin == "run" and any(info.hook in EVENT_HOOKS for info in loaded.registration.hooks):
                self.notify(plugin.id, f"The event hooks of {plugin.id} stay silent until it is installed.")

    def notify(self, plugin_id: str, message: str) -> None:
        """Say that a plugin, or a part of one, is left out."""
        self._context.emit(PluginSkipped(message, plugin_id))

    def _leave_out(self, plugin: Plugin, obstacle: BlockedReason, *, lacks_settings: bool = False) -> None:
        """Tell the person that the turn goes on without a plugin or, if it may not, raise `Stopped`."""
        if plugin.managed.required_by:
            raise lacking(plugin.id, plugin.managed.required_by, obstacle.reason, obstacle.fix)
        if plugin.vouched and plugin.origin != "loose":
            fix = f"Install it, and run: {obstacle.fix}" if lacks_settings else None
            raise Stopped(f"The turn did not start: {plugin.id}, which this run names, is {obstacle.reason}", fix)
        if self.eligibility.is_needed(plugin):
            raise self._no_guard(plugin.key, obstacle)
        self.left_out.append(plugin)
        reason = obstacle.reason if obstacle.reason.endswith((".", "?")) else f"{obstacle.reason}."
        self.notify(plugin.id, f"{plugin.id} is left out because it is {reason} Run: {obstacle.fix}")

    def _tell(self, message: str) -> None:
        self._context.emit(PluginNotice(message))

    def _no_guard(self, key: str, obstacle: BlockedReason) -> Stopped:
        id = key.partition("@")[0]
        option = " --unattended" if self._context.unattended else self.eligibility.deciding_option(key)
        return Stopped(
            f"The turn did not start: the guard {id} is attached but {obstacle.reason}",
            f"Run: {obstacle.fix}\nOr, to go on without it: harness plugins detach {id}{option}",
        )


def _absence(key: str) -> BlockedReason:
    if "@" in key:
        return BlockedReason("its files are gone, or hidden by nearer ones", "harness plugins list")
    return BlockedReason("missing from this device", "harness plugins install SOURCE")
