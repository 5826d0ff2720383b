"""Deciding which plugins take part, and loading them."""

import threading
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from harness_core.errors import Conflict, PluginError, Stopped, StorageError
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.compatibility import Compatibility
from harness_core.host.ctx_services import Services
from harness_core.host.features import FeatureHooks, core_hookimpl
from harness_core.host.host_access import HostAccess
from harness_core.host.in_process import InProcessRuntime, OwnRegistrations
from harness_core.host.loaded_plugin import LoadedPlugin, Runtime, Unavailable, trace_of
from harness_core.host.outbox import Outbox
from harness_core.host.workers.limit import WorkerLimit
from harness_core.plugins.application_events import ApplicationEvents
from harness_core.plugins.eligibility import BlockedReason, Eligibility, RunPlugins
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.policy import lacking
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.settings import unset_required
from harness_core.ports.secrets import SecretStore
from harness_core.run_events import PluginNotice, PluginSkipped, RunResult
from harness_core.storage.forks import in_each_process
from harness_core.storage.settings import SettingsFile
from harness_core.worker.awaiting import Awaiter
from harness_core.worker.registration import Registration
from hookspecs.specs import EVENT_HOOKS

if TYPE_CHECKING:
    from harness_core.host.workers.fork_server import ForkServerClient

_TOOL_WORKERS = 16
"""Of the plugins without hooks, a turn is expected to call at most this many."""


class PluginHost:
    """Runs what the `PluginRegistry` keeps: it picks a turn's plugins, and loads each in a worker or in process."""

    def __init__(
        self, registry: PluginRegistry, settings: SettingsFile, secrets: SecretStore, features: FeatureHooks
    ) -> None:
        self.registry = registry
        self.health = registry.health
        self.outbox = Outbox(registry.roots)
        self.application_events = ApplicationEvents(registry.roots.state)
        self.compatibility = Compatibility(registry, self.application_events, self.known_registration)
        self.services = Services(registry.roots, self.health, features)
        self.worker_limit = WorkerLimit(lambda: settings.read().max_workers)
        self._settings = settings
        self._features = features
        self._facilities = partial(HostAccess, registry.roots, secrets, features)
        self._awaiter = Awaiter()  # shared, since the application's tools are loaded afresh for each turn
        self._runtimes: dict[str, InProcessRuntime] = {}
        self._own = OwnRegistrations(registry.roots.state)
        self._fork_server: ForkServerClient | None = None
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    @property
    def fork_server(self) -> ForkServerClient:
        from harness_core.host.workers.fork_server import ForkServerClient

        with self._lock:
            self._fork_server = self._fork_server or ForkServerClient()
            return self._fork_server

    @core_hookimpl
    def plugin_services(self) -> Mapping[str, Callable[..., Any]]:
        return {"scripts.check": self._check_scripts}

    @core_hookimpl(wrapper=True, tryfirst=True)
    def run_turn(self) -> Generator[None, RunResult, RunResult]:
        with self.registry.policies.for_turn(), self.worker_limit.for_turn():
            return (yield)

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
        eligibility, wanted = self._wanted(context, choice)
        for key in eligibility.missing_guards({plugin.key for plugin in wanted}):
            raise _missing_guard(key, eligibility, context)
        wanted = list(filter(only, wanted))
        if with_code := [plugin for plugin in wanted if plugin.third_party and plugin.description.entries]:
            fork_server, hooked = self.fork_server, sum(bool(self.known_registration(each).hooks) for each in with_code)
            if hooked:
                fork_server.warm()
            if is_turn:
                self.worker_limit.reserve(context, min(len(with_code), hooked + _TOOL_WORKERS))

        def notify(plugin_id: str, message: str) -> None:
            context.emit(PluginSkipped(message, plugin_id))

        def leave_out(plugin: Plugin, obstacle: BlockedReason) -> None:
            if plugin.managed.required_by:
                raise lacking(plugin.id, plugin.managed.required_by, obstacle.reason, obstacle.fix)
            if plugin.vouched and plugin.origin != "loose":
                fix = f"Install it, and run: {obstacle.fix}" if self.unconfigured(plugin) else None
                raise Stopped(f"The turn did not start: {plugin.id}, which this run names, is {obstacle.reason}", fix)
            if eligibility.is_needed(plugin):
                raise _no_guard(plugin.key, obstacle, eligibility, context)
            notify(
                plugin.id, f"{plugin.id} is left out because it is {obstacle.reason.rstrip('.')}. Run: {obstacle.fix}"
            )

        def attempt(plugin: Plugin, step: Callable[..., LoadedPlugin], *args: Any) -> list[LoadedPlugin]:
            try:
                return [step(*args)]
            except (PluginError, Conflict) as error:
                if plugin in extra:  # the application's tools, which no command shows or detaches
                    raise Stopped(f"The turn did not start. {error}") from error
                leave_out(plugin, BlockedReason(f"failing to load: {error}", f"harness plugins show {plugin.id}"))
                return []

        candidates: list[LoadedPlugin] = []
        for plugin in (*extra, *wanted):
            if obstacle := eligibility.obstacle(plugin) or self.unconfigured(plugin):
                leave_out(plugin, obstacle)
            else:
                candidates += attempt(plugin, self._loaded, plugin, context)
        # Only now is it known which hooks they declare for each other.
        plugins = [each for one in candidates for each in attempt(one.plugin, self._admitted, one, candidates)]
        for fault in (fault for loaded in plugins for fault in self.registry.warnings(loaded.plugin)):
            context.emit(PluginNotice(fault))
        for loaded in plugins if choice else ():
            if loaded.plugin.origin == "run" and any(info.hook in EVENT_HOOKS for info in loaded.registration.hooks):
                notify(loaded.plugin.id, f"The event hooks of {loaded.plugin.id} stay silent until it is installed.")
        return ActivePlugins(plugins, eligibility, notify)

    def check_required(self, plugins: ActivePlugins) -> None:
        """Raise `Stopped` if the policy, as it now is, would let no turn start with these plugins."""
        (policy := self.registry.policies.read()).check()
        present = {loaded.plugin.id: policy.applied(loaded.plugin) for loaded in plugins.plugins}
        policy.check_present(present)
        for id, managed in ((id, plugin.managed) for id, plugin in present.items()):
            if managed.required_by and managed.refusal:
                raise lacking(id, managed.required_by, managed.refusal, managed.fix)

    def activate(self, plugin: Plugin, context: CallContext) -> LoadedPlugin:
        """Make a plugin callable. A worker starts now only if what the plugin registers is not yet known."""
        return self._admitted(self._loaded(plugin, context), [])

    def unconfigured(self, plugin: Plugin) -> BlockedReason | None:
        """Whether it lacks a required setting. One whose settings are wrong fails to load, and says why then."""
        with suppress(PluginError):
            if any(setting.required for setting in plugin.description.settings.values()):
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
        needs = self.registry.roots.plugin_data(plugin.key), self.services, self._facilities, self._awaiter
        return self._own.load(plugin, settings, partial(InProcessRuntime, plugin, objects, settings, *needs))

    def close(self) -> None:
        if self._fork_server:
            self._fork_server.close()
        self._awaiter.close()
        self._own.save()
        self.health.flush()
        self.registry.close()

    def _wanted(self, context: CallContext, choice: RunPlugins | None) -> tuple[Eligibility, list[Plugin]]:
        found, named = self.registry.catalog.discover(context.project), {}
        (policy := self.registry.policies.read()).check()
        policy.check_present(found)
        if choice:
            named = self.registry.for_run(choice, found, lambda text: context.emit(PluginNotice(text)))
        eligibility = self.registry.eligibility(
            context.caller,
            unattended=context.unattended,
            cwd=context.cwd,
            chosen={plugin.key for plugin in named.values()},
            only_chosen=bool(choice and choice.lock),
        )
        for plugin in found.values():
            if not eligibility.is_wanted(plugin):  # its key may lie in a file that the agent reads
                self._hide_secrets(plugin, context)
        with suppress(StorageError):
            self.registry.share_guards(eligibility, found.values())
        return eligibility, list(filter(eligibility.is_wanted, (found | named).values()))

    def _hide_secrets(self, plugin: Plugin, context: CallContext) -> None:
        for name, value in self.registry.settings.secrets(plugin).items():
            context.redactor.add(name, value)

    def _check_scripts(self, context: CallContext, plugin: Plugin, command: str) -> None:
        """What the command hooks' adapter asks just before it runs one."""
        from harness_core.plugins import scripts

        if command not in scripts.commands_of(plugin.description):
            raise PluginError(f"That is not a command of {plugin.id}.")
        scripts.check(self.registry.trust_file.read(), plugin, command, context.cwd)

    def _loaded(self, plugin: Plugin, context: CallContext) -> LoadedPlugin:
        self._hide_secrets(plugin, context)
        if obstacle := self.unconfigured(plugin):
            raise Unavailable(f"is {obstacle.reason}", f"Run: {obstacle.fix}")
        if plugin.origin == "run":
            self.health.echo(plugin.key)
        with self._noting_failure(plugin):
            settings = self.registry.settings.values(plugin)
            runtime, registration = self._load(plugin, settings, context)
        if plugin.third_party and plugin.description.contributions:
            plugin = self.registry.sealed.copy_of(plugin)
        permissions = self.registry.grants.effective(plugin) if plugin.third_party else plugin.description.permissions
        timeout = self.hook_timeout()
        return LoadedPlugin(plugin, registration, runtime, context, self.health, timeout, permissions, settings)

    def _admitted(self, loaded: LoadedPlugin, beside: list[LoadedPlugin]) -> LoadedPlugin:
        plugin, registration = loaded.plugin, loaded.registration
        if registration.needs_admission:
            with self._noting_failure(plugin):
                self.compatibility.check(plugin, registration, ((each.plugin, each.registration) for each in beside))
            if plugin.third_party:
                self.registry.trust_file.note_guard(plugin, registration.guards(loaded.rewrites))
        return loaded

    @contextmanager
    def _noting_failure(self, plugin: Plugin) -> Iterator[None]:
        try:
            yield
        except PluginError as error:
            self.health.called(plugin.key, "load", 0, str(error), trace_of(error))
            raise

    def _load(self, plugin: Plugin, settings: dict[str, Any], context: CallContext) -> tuple[Runtime, Registration]:
        if not plugin.third_party:
            in_process = self._in_process(plugin, settings)
            return in_process, in_process.registration
        if chosen := self._features.plugin_runtime(plugin=plugin, settings=settings):
            return cast("tuple[Runtime, Registration]", chosen)
        from harness_core.host.workers.confinement import Confiner
        from harness_core.host.workers.runtime import WorkerRuntime

        confiner = Confiner(self.registry, self._features)
        runtime = WorkerRuntime(
            plugin, settings, self.registry, confiner, self.services, self.fork_server, self.hook_timeout
        )
        runtime.join(context)
        if not plugin.description.entries:
            return runtime, Registration()
        if (registration := self.registry.registrations.get(plugin, settings)) is None:
            started = time.perf_counter()
            registration = runtime.learn(context)
            self.health.called(plugin.key, "load", time.perf_counter() - started)
        return runtime, runtime.with_late_tools(registration, context)

    def _in_process(self, plugin: Plugin, settings: dict[str, Any]) -> InProcessRuntime:
        with self._lock:
            runtime = self._runtimes.get(plugin.key)
            if runtime is None or runtime.plugin.objects is not plugin.objects or runtime.settings != settings:
                assert plugin.objects
                runtime = self._runtimes[plugin.key] = self.runtime_in_process(plugin, settings, plugin.objects)
            return runtime


def _missing_guard(key: str, eligibility: Eligibility, context: CallContext) -> Stopped:
    if "@" in key:
        obstacle = BlockedReason("its files are gone, or hidden by nearer ones", "harness plugins list")
    else:
        obstacle = BlockedReason("missing from this device", "harness plugins install SOURCE")
    return _no_guard(key, obstacle, eligibility, context)


def _no_guard(key: str, obstacle: BlockedReason, eligibility: Eligibility, context: CallContext) -> Stopped:
    id = key.partition("@")[0]
    option = " --unattended" if context.unattended else eligibility.deciding_option(key)
    return Stopped(
        f"The turn did not start: the guard {id} is attached but {obstacle.reason}",
        f"Run: {obstacle.fix}\nOr, to go on without it: harness plugins detach {id}{option}",
    )
