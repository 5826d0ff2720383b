"""Deciding which plugins take part, and loading them."""

import threading
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from harness_core.errors import Conflict, PluginError, Stopped, StorageError
from harness_core.host.active import Active
from harness_core.host.events.application_events import ApplicationEvents
from harness_core.host.events.outbox import Outbox
from harness_core.host.facilities import Facilities
from harness_core.host.health import Health
from harness_core.host.local import Local
from harness_core.host.occasion import Occasion, Resources
from harness_core.host.registrations import Registrations
from harness_core.host.roster import Roster
from harness_core.host.runtime import Crash, Runtime
from harness_core.host.services import Services
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.shelf import Shelf
from harness_core.plugins.standing import Choice, Obstacle, Standing
from harness_core.plugins.trusting import scripts
from harness_core.ports.secrets import SecretStore
from harness_core.store.forks import in_each_process
from harness_core.store.settings import SettingsFile
from harness_core.worker.awaiting import Awaiter
from harness_core.worker.registration import Registration
from hookspecs.specs import EVENT_HOOKS

if TYPE_CHECKING:
    from harness_core.host.workers.forker import Forker


class PluginHost:
    def __init__(self, shelf: Shelf, settings: SettingsFile, secrets: SecretStore) -> None:
        self.shelf = shelf
        self.health = Health(shelf.roots.state)
        self.registrations = Registrations(shelf.roots.state)
        self.outbox = Outbox(shelf.roots.state)
        self.application_events = ApplicationEvents(shelf.roots.state)
        self.services = Services(shelf.roots, self.health)
        self.services.add("scripts.check", self._check_scripts)
        self._settings = settings
        self._facilities = partial(Facilities, shelf.roots, secrets)
        self._awaiter = Awaiter()  # shared, since the application's tools are loaded afresh for each turn
        self._local: dict[str, Local] = {}
        self._forker: Forker | None = None
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    @property
    def forker(self) -> "Forker":
        from harness_core.host.workers.forker import Forker

        with self._lock:
            self._forker = self._forker or Forker()
            return self._forker

    def hook_timeout(self) -> float:
        return self._settings.read().hook_timeout

    def roster(self, occasion: Occasion, extra: Iterable[Plugin] = (), choice: Choice | None = None) -> Roster:
        """The plugins for a turn, as their files are now. If an attached guard cannot load, this raises `Stopped`."""
        standing, wanted = self._wanted(occasion, choice)
        for key in standing.missing_guards({plugin.key for plugin in wanted}):
            raise _missing_guard(key, standing, occasion)

        if any(plugin.third_party and self.known_registration(plugin).hooks for plugin in wanted):
            self.forker.warm()

        def notify(plugin_id: str, message: str) -> None:
            occasion.emit("plugin.skipped", pluginId=plugin_id, message=message)

        plugins = []
        for plugin in (*extra, *wanted):
            if (obstacle := standing.obstacle(plugin)) is None:
                try:
                    plugins.append(self.activate(plugin, occasion))
                    continue
                except (PluginError, Conflict) as error:
                    obstacle = Obstacle(f"failing to load: {error}", f"harness plugins show {plugin.id}")
            if plugin.vouched and plugin.origin != "loose":
                raise Stopped(f"The turn did not start: {plugin.id}, which this run names, is {obstacle.reason}")
            if standing.is_needed(plugin):
                raise _no_guard(plugin.key, obstacle, standing, occasion)
            notify(
                plugin.id, f"{plugin.id} is left out because it is {obstacle.reason.rstrip('.')}. Run: {obstacle.fix}"
            )
        for fault in (fault for active in plugins for fault in self.shelf.settings.ignored(active.plugin)):
            occasion.emit("plugin.notice", message=fault)
        for active in plugins if choice else ():
            if active.plugin.origin == "run" and any(info.hook in EVENT_HOOKS for info in active.registration.hooks):
                notify(active.plugin.id, f"The event hooks of {active.plugin.id} stay silent until it is installed.")
        return Roster(plugins, standing, notify)

    def activate(self, plugin: Plugin, occasion: Occasion) -> Active:
        """Make a plugin callable. A worker starts now only if what the plugin registers is not yet known."""
        self._hide_secrets(plugin, occasion)
        try:
            runtime, registration = self._load(plugin, occasion)
            self.application_events.check(registration)
        except PluginError as error:
            self.health.called(plugin.key, "load", 0, str(error), error.trace if isinstance(error, Crash) else "")
            raise
        if plugin.third_party and plugin.description.contributions:
            plugin = self.shelf.sealed.copy_of(plugin)
        return Active(plugin, registration, runtime, occasion, self.health, self.hook_timeout())

    def learn(self, plugin: Plugin) -> None:
        """Load a trusted plugin once, to record what it registers or why it cannot."""
        with closing(Resources()) as resources:
            try:
                self.activate(plugin, Occasion(resources))
            except PluginError:
                return
            finally:
                self.health.flush()

    def known_registration(self, plugin: Plugin) -> Registration:
        """What a plugin registers, as far as that is known without running a stranger's code."""
        if plugin.third_party:
            return self.registrations.get(plugin, None) or Registration()
        return self._in_process(plugin, self.shelf.settings.values(plugin)).registration

    def registered(self, plugin: Plugin, settings: dict[str, Any], registration: Registration) -> None:
        self.shelf.trust.note_guard(plugin, registration.guards)
        if self.registrations.get(plugin, settings) != registration:
            self.registrations.put(plugin, settings, registration)
            self.health.listens(plugin.key, sorted({info.hook for info in registration.hooks}))

    def close(self) -> None:
        if self._forker:
            self._forker.close()
        self._awaiter.close()
        self.health.flush()
        self.shelf.sealed.close()

    def _wanted(self, occasion: Occasion, choice: Choice | None) -> tuple[Standing, list[Plugin]]:
        found, named = self.shelf.catalog.discover(occasion.cwd), {}
        if choice:
            from harness_core.plugins.choice import chosen

            named = chosen(self.shelf, choice, found, lambda text: occasion.emit("plugin.notice", message=text))
        standing = Standing(
            self.shelf,
            occasion.caller,
            unattended=occasion.unattended,
            cwd=occasion.cwd,
            chosen={plugin.key for plugin in named.values()},
            only_chosen=bool(choice and choice.lock),
        )
        for plugin in found.values():
            if not standing.is_wanted(plugin):  # its key may lie in a file that the agent reads
                self._hide_secrets(plugin, occasion)
        with suppress(StorageError):
            self._share_guards(standing, found.values())
        return standing, list(filter(standing.is_wanted, (found | named).values()))

    def _hide_secrets(self, plugin: Plugin, occasion: Occasion) -> None:
        for name, value in self.shelf.settings.secrets(plugin).items():
            occasion.redactor.add(name, value)

    def _share_guards(self, standing: Standing, plugins: Iterable[Plugin]) -> None:
        """Add to the data root what only this device knows of guards, as when the attachments were written by hand."""
        attached, shared = standing.attachments.attached(), self.shelf.guards.read()
        for plugin in plugins:
            guard = plugin.third_party and standing.trust.guards.get(plugin.key)
            if guard and (plugin.key in attached or plugin.origin == "workspace"):
                self.shelf.guards.note(plugin.key, True)
            elif plugin.key in attached and plugin.key not in shared and not plugin.error:
                self.shelf.guards.note(plugin.key, plugin.third_party and standing.is_guard(plugin))

    def _check_scripts(self, occasion: Occasion, plugin: Plugin, command: str) -> None:
        """What the command hooks' adapter asks just before it runs one."""
        if command not in scripts.commands_of(plugin.description):
            raise PluginError(f"That is not a command of {plugin.id}.")
        scripts.check(self.shelf.trust.read(), plugin, command, occasion.cwd)

    def _load(self, plugin: Plugin, occasion: Occasion) -> tuple[Runtime, Registration]:
        settings = self.shelf.settings.values(plugin)
        if not plugin.third_party:
            local = self._in_process(plugin, settings)
            return local, local.registration
        from harness_core.host.workers.remote import Remote

        remote = Remote(self, plugin, settings)
        if not plugin.description.entries:
            return remote, Registration()
        if (registration := self.registrations.get(plugin, settings)) is None:
            started = time.perf_counter()
            registration = remote.learn(occasion)
            self.health.called(plugin.key, "load", time.perf_counter() - started)
        return remote, registration

    def _in_process(self, plugin: Plugin, settings: dict[str, Any]) -> Local:
        with self._lock:
            local = self._local.get(plugin.id)
            if local is None or local.plugin.objects is not plugin.objects or local.settings != settings:
                data_dir = self.shelf.roots.plugin_data(plugin.id)
                local = Local(plugin, settings, data_dir, self.services, self._facilities, self._awaiter)
                self._local[plugin.id] = local
            return local


def _missing_guard(key: str, standing: Standing, occasion: Occasion) -> Stopped:
    if "@" in key:
        obstacle = Obstacle("its .harness/ is gone, or hidden by a nearer one", "harness plugins list")
    else:
        obstacle = Obstacle("missing from this device", "harness plugins install SOURCE")
    return _no_guard(key, obstacle, standing, occasion)


def _no_guard(key: str, obstacle: Obstacle, standing: Standing, occasion: Occasion) -> Stopped:
    id = key.partition("@")[0]
    option = " --unattended" if occasion.unattended else standing.deciding_option(key)
    return Stopped(
        f"The turn did not start: the guard {id} is attached but {obstacle.reason}",
        f"Run: {obstacle.fix}\nOr, to go on without it: harness plugins detach {id}{option}",
    )
