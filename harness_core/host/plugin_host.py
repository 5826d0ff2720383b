"""Loading plugins: the harness's and the application's in this process, and all others in workers."""

import threading
from collections.abc import Callable, Collection, Generator
from contextlib import closing, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from harness_core.errors import Conflict, PluginError, StorageError
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.ctx_services import Services
from harness_core.host.features import FeatureHooks, core_hookimpl
from harness_core.host.in_process import InProcessLoader
from harness_core.host.loaded_plugin import LoadedPlugin, NotRunning, Runtime, Unavailable, trace_of
from harness_core.host.selection import Selection
from harness_core.plugins.application_events import ApplicationEvents
from harness_core.plugins.eligibility import RunPlugins
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.ports.secrets import SecretStore
from harness_core.run_events import RunResult
from harness_core.storage.forks import in_each_process
from harness_core.storage.settings import SettingsFile
from harness_core.worker.registration import Registration

if TYPE_CHECKING:
    from harness_core.host.compatibility import Compatibility
    from harness_core.host.workers.pool import WorkerPool

_within: ContextVar[tuple[object, ...]] = ContextVar("turns", default=())
"""A mark for each turn that the running code is in. An application's tool may start one inside another."""


class PluginHost:
    """Runs what the `PluginRegistry` keeps. What only a third party's plugin needs is imported when first used."""

    def __init__(
        self, registry: PluginRegistry, settings: SettingsFile, secrets: SecretStore, features: FeatureHooks
    ) -> None:
        self.registry = registry
        self.health = registry.health
        self.application_events = ApplicationEvents(registry.roots.state)
        self._services = Services(registry, features)
        self._settings = settings
        self._features = features
        self.in_process = InProcessLoader(registry.roots, self._services, secrets, features)
        self._pool: WorkerPool | None = None
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    @cached_property
    def compatibility(self) -> Compatibility:
        from harness_core.host.compatibility import Compatibility

        return Compatibility(self.registry, self.application_events, self.known_registration)

    @core_hookimpl(wrapper=True, tryfirst=True)
    def run_turn(self) -> Generator[None, RunResult, RunResult]:
        with self.registry.policies.for_turn(), _within.set((*_within.get(), object())):
            return (yield)

    def warm_up(self) -> None:
        """If a guard is attached, start the fork server now, so that it loads while the agent does."""
        with suppress(StorageError):  # a turn says what is wrong
            guards = [key for key, is_guard in self.registry.trust_file.read().guards.items() if is_guard]
            if guards and any(map(self.registry.attachments.read().everywhere.get, guards)):
                self._workers().fork_server.warm()

    def hook_timeout(self) -> float:
        return self._settings.read().hook_timeout

    def active_plugins(
        self,
        context: CallContext,
        extra: Collection[Plugin] = (),
        choice: RunPlugins | None = None,
        only: Callable[[Plugin], bool] | None = None,
        *,
        is_turn: bool = False,
    ) -> ActivePlugins:
        """The plugins as their files are now. If an attached guard cannot load, this raises `Stopped`.

        A session's turn waits here until there is room for its workers.
        """
        selection, timeout = Selection(self.registry, context, choice, extra), self.hook_timeout()
        for plugin in (*extra, *selection.wanted, *selection.unwanted):
            self._hide_secrets(plugin, context)  # even an unused key may lie in a file that the agent reads
        wanted = list(filter(only, selection.wanted))
        if in_workers := [plugin for plugin in wanted if plugin.third_party and plugin.description.entries]:
            workers = self._workers().expect(in_workers)
            if is_turn:
                self._workers().limit.reserve(context, workers, _within.get())

        candidates, plugins = list[LoadedPlugin](), list[LoadedPlugin]()
        for plugin in filter(selection.admits, (*extra, *wanted)):
            try:
                candidates.append(self._load(plugin, context, timeout))
            except (PluginError, Conflict) as error:
                selection.failed(plugin, error)
        for loaded in candidates:  # only now is it known which hooks they declare for each other
            try:
                plugins.append(self._checked(loaded, candidates))
            except PluginError as error:
                selection.failed(loaded.plugin, error)
        selection.warn_of(plugins)
        return ActivePlugins(plugins, selection.left_out, selection.eligibility, selection.notify)

    def session_idle(self, resources: SessionResources, close: Callable[[], object]) -> None:
        """A session's turn is over. From now on, `close` may be called to make room for another's workers."""
        if self._pool:
            self._pool.limit.release(resources, close)

    def check_required(self, plugins: ActivePlugins) -> None:
        """Raise `Stopped` if the policy, as it now is, would let no turn start with these plugins."""
        self.registry.policies.read().check_required(loaded.plugin for loaded in plugins.plugins)

    def activate(self, plugin: Plugin, context: CallContext) -> LoadedPlugin:
        """Make a plugin callable. A worker starts now only if what the plugin registers is not yet known."""
        self._hide_secrets(plugin, context)
        if obstacle := self.registry.unconfigured(plugin):
            raise Unavailable(f"is {obstacle.reason}", f"Run: {obstacle.fix}")
        return self._checked(self._load(plugin, context, self.hook_timeout()), [])

    def learn(self, plugin: Plugin) -> None:
        """Load a trusted plugin once, to record what it registers or why it cannot."""
        with closing(SessionResources()) as resources:
            try:
                loaded = self.activate(plugin, CallContext(resources))
                if loaded.rewrites and loaded.registration.guards(rewrites=True):  # a grant may just have made it one
                    self.registry.trust_file.note_guard(plugin, True)
            except PluginError:
                return
            finally:
                self.health.flush()

    def known_registration(self, plugin: Plugin) -> Registration:
        """What a plugin registers, as far as that is known without running a stranger's code."""
        if plugin.third_party:
            return self.registry.registrations.get(plugin, None) or Registration()
        return self.in_process.runtime(plugin, self.registry.settings.values(plugin)).registration

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self.in_process.close()
        self.health.flush()
        self.registry.close()

    def _workers(self) -> WorkerPool:
        from harness_core.host.workers.pool import WorkerPool

        with self._lock:
            if self._pool is None:
                needs = self.registry, self._services, self._features
                self._pool = WorkerPool(*needs, most=lambda: self._settings.read().max_workers)
            return self._pool

    def _hide_secrets(self, plugin: Plugin, context: CallContext) -> None:
        for name, value in self.registry.settings.secrets(plugin).items():
            context.redactor.add(name, value)

    def _load(self, plugin: Plugin, context: CallContext, timeout: float) -> LoadedPlugin:
        if plugin.origin == "run":
            self.health.echo(plugin.key)
        try:
            settings = self.registry.settings.values(plugin)
            runtime, registration = self._runtime(plugin, settings, timeout, context)
        except PluginError as error:
            self._note_failure(plugin, error)
            raise
        if plugin.third_party and plugin.description.contributions:
            plugin = self.registry.sealed.copy_of(plugin)
        permissions = self.registry.grants.effective(plugin) if plugin.third_party else plugin.description.permissions
        return LoadedPlugin(plugin, registration, runtime, context, self.health, timeout, permissions, settings)

    def _checked(self, loaded: LoadedPlugin, beside: list[LoadedPlugin]) -> LoadedPlugin:
        plugin, registration = loaded.plugin, loaded.registration
        if registration.depends_on_others:
            try:
                self.compatibility.check(plugin, registration, ((each.plugin, each.registration) for each in beside))
            except PluginError as error:
                self._note_failure(plugin, error)
                raise
            if plugin.third_party:
                self.registry.trust_file.note_guard(plugin, registration.guards(loaded.rewrites))
        return loaded

    def _note_failure(self, plugin: Plugin, error: PluginError) -> None:
        self.health.called(plugin.key, "load", 0, str(error), trace_of(error))

    def _runtime(
        self, plugin: Plugin, settings: dict[str, Any], timeout: float, context: CallContext
    ) -> tuple[Runtime, Registration]:
        if not plugin.third_party:
            in_process = self.in_process.runtime(plugin, settings)
            return in_process, in_process.registration
        if not plugin.description.entries:
            return NotRunning(), Registration()
        chosen = self._features.plugin_runtime(plugin=plugin, settings=settings)
        return cast("tuple[Runtime, Registration]", chosen) or self._workers().load(plugin, settings, timeout, context)
