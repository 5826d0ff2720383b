"""Loading plugins: the harness's and the application's in this process, and all others in workers."""

import threading
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing, suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from harness_core.errors import Conflict, PluginError, Stopped, StorageError
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.ctx_services import Services
from harness_core.host.features import FeatureHooks, core_hookimpl
from harness_core.host.host_access import HostAccess
from harness_core.host.in_process import InProcessRuntime, OwnRegistrations
from harness_core.host.loaded_plugin import LoadedPlugin, NotRunning, Runtime, Unavailable, trace_of
from harness_core.host.selection import Selection
from harness_core.plugins.application_events import ApplicationEvents
from harness_core.plugins.eligibility import BlockedReason, RunPlugins
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.policy import lacking
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.settings import unset_required
from harness_core.ports.secrets import SecretStore
from harness_core.run_events import RunResult
from harness_core.storage.forks import in_each_process
from harness_core.storage.settings import SettingsFile
from harness_core.worker.awaiting import Awaiter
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
        self._host_access = partial(HostAccess, registry.roots, secrets, features)
        self._awaiter = Awaiter()  # shared, since the application's tools are loaded afresh for each turn
        self._runtimes: dict[str, InProcessRuntime] = {}
        self._own = OwnRegistrations(registry.roots.state)
        self._pool: WorkerPool | None = None
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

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
        selection, timeout = Selection(self.registry, context, choice), self.hook_timeout()
        for plugin in (*extra, *selection.wanted, *selection.unwanted):
            self._hide_secrets(plugin, context)  # even an unused key may lie in a file that the agent reads
        wanted = list(filter(only, selection.wanted))
        self._prepare_workers(wanted, context, is_turn=is_turn)

        def attempt(plugin: Plugin, step: Callable[..., LoadedPlugin], *args: Any) -> list[LoadedPlugin]:
            try:
                return [step(*args)]
            except (PluginError, Conflict) as error:
                if plugin in extra:  # the application's tools, which no command shows or detaches
                    raise Stopped(f"The turn did not start. {error}") from error
                fix = f"harness plugins show {plugin.id}"
                selection.leave_out(plugin, BlockedReason(f"failing to load: {error}", fix))
                return []

        candidates: list[LoadedPlugin] = []
        for plugin in (*extra, *wanted):
            unconfigured = self.unconfigured(plugin)
            if obstacle := selection.eligibility.obstacle(plugin) or unconfigured:
                selection.leave_out(plugin, obstacle, lacks_settings=unconfigured is not None)
            else:
                candidates += attempt(plugin, self._load, plugin, context, timeout)
        # Only now is it known which hooks they declare for each other.
        plugins = [each for one in candidates for each in attempt(one.plugin, self._checked, one, candidates)]
        selection.warn_of(plugins)
        return ActivePlugins(plugins, selection.eligibility, selection.notify)

    def session_idle(self, resources: SessionResources, close: Callable[[], object]) -> None:
        """A session's turn is over. From now on, `close` may be called to make room for another's workers."""
        if self._pool:
            self._pool.limit.release(resources, close)

    def check_required(self, plugins: ActivePlugins) -> None:
        """Raise `Stopped` if the policy, as it now is, would let no turn start with these plugins."""
        policy = self.registry.policies.read()
        policy.check()
        present = {loaded.plugin.id: policy.applied(loaded.plugin) for loaded in plugins.plugins}
        policy.check_present(present)
        for id, plugin in present.items():
            if plugin.managed.required_by and plugin.managed.refusal:
                raise lacking(id, plugin.managed.required_by, plugin.managed.refusal, plugin.managed.fix)

    def activate(self, plugin: Plugin, context: CallContext) -> LoadedPlugin:
        """Make a plugin callable. A worker starts now only if what the plugin registers is not yet known."""
        self._hide_secrets(plugin, context)
        if obstacle := self.unconfigured(plugin):
            raise Unavailable(f"is {obstacle.reason}", f"Run: {obstacle.fix}")
        return self._checked(self._load(plugin, context, self.hook_timeout()), [])

    def unconfigured(self, plugin: Plugin) -> BlockedReason | None:
        """Whether it lacks a required setting. One whose settings are wrong fails to load, and says why then."""
        if any(setting.required for setting in plugin.description.settings.values()):
            with suppress(PluginError):
                lack = unset_required(plugin, self.registry.settings.values(plugin))
                return BlockedReason(*lack) if lack else None
        return None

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
        return self._in_process(plugin, self.registry.settings.values(plugin)).registration

    def runtime_in_process(
        self, plugin: Plugin, settings: dict[str, Any], objects: Callable[[], Sequence[object]]
    ) -> InProcessRuntime:
        needs = self.registry.roots.plugin_data(plugin.key), self._services, self._host_access, self._awaiter
        return self._own.load(plugin, settings, partial(InProcessRuntime, plugin, objects, settings, *needs))

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._awaiter.close()
        self._own.save()
        self.health.flush()
        self.registry.close()

    def _workers(self) -> WorkerPool:
        from harness_core.host.workers.pool import WorkerPool

        with self._lock:
            if self._pool is None:
                needs = self.registry, self._services, self._features
                self._pool = WorkerPool(*needs, most=lambda: self._settings.read().max_workers)
            return self._pool

    def _prepare_workers(self, plugins: list[Plugin], context: CallContext, *, is_turn: bool) -> None:
        if with_code := [plugin for plugin in plugins if plugin.third_party and plugin.description.entries]:
            pool = self._workers()
            workers = pool.expect(with_code)
            if is_turn:
                pool.limit.reserve(context, workers, _within.get())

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
            in_process = self._in_process(plugin, settings)
            return in_process, in_process.registration
        if not plugin.description.entries:
            return NotRunning(), Registration()
        chosen = self._features.plugin_runtime(plugin=plugin, settings=settings)
        return cast("tuple[Runtime, Registration]", chosen) or self._workers().load(plugin, settings, timeout, context)

    def _in_process(self, plugin: Plugin, settings: dict[str, Any]) -> InProcessRuntime:
        with self._lock:
            runtime = self._runtimes.get(plugin.key)
            if runtime is None or runtime.plugin.objects is not plugin.objects or runtime.settings != settings:
                assert plugin.objects
                runtime = self._runtimes[plugin.key] = self.runtime_in_process(plugin, settings, plugin.objects)
            return runtime
