"""`plugins.…`: each step of a plugin's life, which the `PluginRegistry` takes, and the plugin as it then stands."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from harness_core.agent.prompt.sections import Launch
from harness_core.agent.request import caller_in, working_folder
from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.rules import Rule
from harness_core.agent.tools.tool import known_tools
from harness_core.api import discovery
from harness_core.api.container import Container
from harness_core.api.inventory import Inventory, inventory
from harness_core.api.plugin_views import PluginView, descriptor_view, views
from harness_core.api.table import method
from harness_core.errors import Conflict, HarnessError, NotFound, PluginError, Refused
from harness_core.host.active import contributions_of
from harness_core.host.events import EventBus
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.attachments import EVERYWHERE, Scope
from harness_core.plugins.authoring import CheckResult
from harness_core.plugins.eligibility import Eligibility, RunPlugins
from harness_core.plugins.lockfile import Locked
from harness_core.plugins.plugin import Permissions, Plugin, fallback_id
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.review import Review
from harness_core.plugins.sources import Offer
from harness_core.ports.descriptors import Descriptors, PluginDescriptor, ProductName
from harness_core.storage.damage import skipping_damage
from harness_core.storage.files import storing, write_atomic
from harness_core.storage.roots import given_path
from hookspecs import Caller
from hookspecs.frozen import Frozen

LOCK_FILE = "harness.lock"

OnProgress = Callable[[str], object] | None


class NewProject(Frozen, frozen=True):
    id: str
    path: str


class Outdated(Frozen, frozen=True):
    """A plugin that has a newer version, was withdrawn or revoked, or whose source cannot be asked."""

    id: str
    version: str
    latest: str | None = None
    """The version that `update` would give, if its files differ. It may have the same number, or none."""
    warning: str | None = None
    """Why this version should not be used."""
    error: str | None = None


class Updated(Frozen, frozen=True):
    plugin: PluginView
    changed: bool
    error: str | None


class Logs(Frozen, frozen=True):
    """`end` is the next call's `after`. `skipped` counts the characters since `after` that are no longer kept."""

    id: str
    text: str
    end: int
    skipped: int
    last_error: str | None
    traceback: str | None
    failed_at: str | None


class Switches(Protocol):
    """What a feature lets people attach and detach like a contribution. It is the class in its `switches.py`."""

    def states(self, caller: Caller) -> dict[str, bool]:
        """Whether each `PLUGIN:KIND:NAME` is on for a caller."""

    def switch(self, id: str, scope: Scope, on: bool | None) -> None:
        """None lets a wider scope decide."""


class PluginsMethods:
    def __init__(
        self,
        registry: PluginRegistry,
        host: PluginHost,
        bus: EventBus,
        approvals: Approvals,
        product_name: ProductName,
        descriptors: Descriptors,
        container: Container,
    ) -> None:
        self._registry = registry
        self._host = host
        self._bus = bus
        self._approvals = approvals
        self._product_name = product_name
        self._descriptors = descriptors
        self._container = container
        self._of_features: builtins.list[Switches] = list(map(container.get, discovery.feature_classes("switches")))

    @method
    def list(
        self,
        *,
        cwd: str | Path | None = None,
        account_id: str | None = None,
        agent_id: str | None = None,
        project_id: str | None = None,
    ) -> builtins.list[PluginView]:
        """Every plugin, and how it stands for that caller, the same with any account. No third-party code runs."""
        folder = working_folder(cwd)
        eligibility = self._eligibility(folder, agent_id, project_id)
        found = self._registry.catalog.discover(folder)
        described = [descriptor for id, descriptor in self._descriptors.by_id.items() if id not in found]
        return [
            *views(self._host, self._approvals, found.values(), eligibility, self._switches(eligibility.caller)),
            *(descriptor_view(self._host, descriptor, eligibility) for descriptor in described),
        ]

    @method
    def show(
        self,
        plugin_id: str,
        *,
        cwd: str | Path | None = None,
        agent_id: str | None = None,
        project_id: str | None = None,
    ) -> PluginView:
        """One plugin, and how it stands for that caller."""
        folder = working_folder(cwd)
        eligibility = self._eligibility(folder, agent_id, project_id)
        if descriptor := self._descriptor(plugin_id, folder):
            return descriptor_view(self._host, descriptor, eligibility)
        plugin = self._registry.catalog.get(plugin_id, folder)
        return views(self._host, self._approvals, [plugin], eligibility, self._switches(eligibility.caller))[0]

    @method
    def logs(self, plugin_id: str, *, after: int | None = None, cwd: str | Path | None = None) -> Logs:
        """What a plugin has printed and logged, and its last failure. One that is not installed goes by its folder."""
        folder, catalog = working_folder(cwd), self._registry.catalog
        try:
            plugin = catalog.get(plugin_id, folder)
        except NotFound:
            if not (path := given_path(plugin_id, folder)).is_dir():
                raise
            if (plugin := catalog.reader.in_place(path, "run")).error:
                raise PluginError(f"Cannot read {path}. {plugin.error}") from None
        report = self._host.health.report(plugin.key)
        new = len(report.log) if after is None or after > report.logged else report.logged - after
        text = report.log[max(len(report.log) - new, 0) :]
        failed_at = max((outcome.at for outcome in report.outcomes.values() if outcome.error), default=None)
        return Logs(plugin.id, text, report.logged, new - len(text), report.last_error, report.traceback, failed_at)

    def on_output(self, listener: Callable[[str, str], object]) -> None:
        """Hear the id, and the prints and tracebacks, of each plugin whose folder a run names. No record has them."""
        self._host.health.subscribe(listener)

    @method
    def inventory(
        self,
        *,
        cwd: str | Path | None = None,
        agent_id: str | None = None,
        project_id: str | None = None,
        launch: Launch | None = None,
    ) -> Inventory:
        """Each section, tool group, tool, skill and rule that the caller gets. No third-party code runs."""
        from harness_core.agent.preview import Previews  # no other method here needs the agent

        preview = self._container.get(Previews).for_method(cwd, agent_id, project_id)
        claims = {item: id for id, descriptor in self._descriptors.by_id.items() for item in descriptor.items}
        return inventory(preview, launch or Launch(), claims)

    @method
    def describe(self, descriptors: builtins.list[PluginDescriptor]) -> None:
        """List the application's own features among the plugins, in place of those that it described before."""
        described = Descriptors(descriptors).by_id
        if taken := described.keys() & self._registry.catalog.discover().keys():
            raise Conflict(f"There is already a plugin {min(taken)}.", "Give the descriptor another id.")
        self._descriptors.by_id = described

    @method
    def install(
        self, source: str | Path, *, cwd: str | Path | None = None, on_progress: OnProgress = None
    ) -> PluginView:
        """Install a folder, a wheel, a requirement or a git address. Nothing runs, is trusted or is attached."""
        with self._registry.installer(folder := working_folder(cwd), on_progress) as installer:
            id = installer.install(_address(source))
        return self.show(id, cwd=folder)

    @method
    def update(
        self,
        plugin_id: str,
        source: str | Path | None = None,
        *,
        cwd: str | Path | None = None,
        on_progress: OnProgress = None,
    ) -> PluginView:
        """Fetch a plugin again, from its source or another. Attachments and settings stay; new code waits for trust."""
        from harness_core.plugins.updates import refreshed

        plugin = self._registry.catalog.get(plugin_id, folder := working_folder(cwd))
        with self._registry.job(folder, on_progress) as job:
            for _, failure in refreshed([] if source else [plugin], job):
                if failure:  # the plugin may come from elsewhere, or be pinned by a policy
                    job.progress(f"{failure}\nThe marketplace is used as it was last fetched.")
        return self._update(plugin, source, folder, on_progress)

    def _update(self, plugin: Plugin, source: str | Path | None, folder: Path, on_progress: OnProgress) -> PluginView:
        changes = self._registry.update(plugin, _address(source) if source else None, folder, on_progress)
        return self.show(plugin.id, cwd=folder).replace(changes=changes)

    @method
    def outdated(self, *, on_progress: OnProgress = None) -> builtins.list[Outdated]:
        """The installed plugins whose source has other files now, or that were withdrawn. Nothing is installed."""
        from harness_core.plugins.updates import newer_version, refreshed

        registry, found = self._registry, []
        with registry.job(working_folder(None), on_progress) as job:
            for plugin, failure in refreshed(registry.catalog.discover().values(), job):
                try:
                    latest = None if failure else newer_version(registry.catalog, job, plugin)
                except HarnessError as error:
                    latest, failure = None, error.message
                refusal = plugin.managed.refusal
                warning = f"It is {refusal}." if refusal else registry.withdrawals.of(plugin)
                if latest is not None or warning or failure:
                    found.append(Outdated(plugin.id, plugin.description.version, latest, warning, failure))
        return found

    @method
    def update_all(self, *, on_progress: OnProgress = None) -> builtins.list[Updated]:
        """Update every installed plugin, after its marketplace. One that fails stays as it was, and stops no other."""
        from harness_core.plugins.updates import refreshed

        with self._registry.job(folder := working_folder(None), on_progress) as job:
            plugins, done = refreshed(self._registry.catalog.discover().values(), job), []
        for plugin, failure in plugins:
            try:
                now = None if failure else self._update(plugin, None, folder, on_progress)
            except HarnessError as error:
                now, failure = None, error.message
            now = now or self.show(plugin.id)
            done.append(Updated(now, now.hash != plugin.hash, failure))
        return done

    @method
    def remove(self, plugin_id: str, *, cwd: str | Path | None = None, on_progress: OnProgress = None) -> None:
        """Remove a plugin with its trust, grants, attachments and settings. Its data folder stays.

        An attached guard goes from this device alone: others that share the data root keep it until it is detached.
        """
        self._registry.remove(plugin_id, working_folder(cwd), on_progress, self._forget)

    @method
    def lock(
        self, file: str | Path = LOCK_FILE, *, cwd: str | Path | None = None, on_progress: OnProgress = None
    ) -> dict[str, Locked]:
        """Write the third-party plugins' sources, exact versions, hashes and settings to a lock file."""
        from harness_core.plugins.locking import lock

        registry, folder = self._registry, working_folder(cwd)
        with registry.job(folder, on_progress) as job:
            return lock(registry.catalog, job, given_path(file, folder), registry.trust_file.read(), registry.settings)

    @method
    def sync(
        self, file: str | Path = LOCK_FILE, *, cwd: str | Path | None = None, on_progress: OnProgress = None
    ) -> builtins.list[PluginView]:
        """Install exactly what a lock file names. Nothing is trusted or attached, and other plugins stay."""
        folder = working_folder(cwd)
        ids = self._registry.sync(given_path(file, folder), folder, on_progress)
        return [plugin for plugin in self.list(cwd=folder) if plugin.id in ids]

    def check_lock(self, file: str | Path = LOCK_FILE, *, cwd: str | Path | None = None) -> builtins.list[str]:
        """The ids in a lock file, or `Stopped` unless each of those plugins is here exactly as it was locked."""
        choice = RunPlugins(lock=given_path(file, folder := working_folder(cwd)))
        found = self._registry.catalog.discover(None if cwd is None else folder)
        return list(self._registry.for_run(choice, found, lambda step: None))

    @contextmanager
    def holding_lock(self, file: str | Path, *, cwd: str | Path | None = None) -> Iterator[Path]:
        """A checked copy of a lock file where no tool can write, so that no turn can change what the next one runs."""
        from tempfile import TemporaryDirectory

        self.check_lock(path := given_path(file), cwd=cwd)
        with TemporaryDirectory(prefix="lock-", dir=self._registry.roots.state) as folder:
            with storing(path):
                write_atomic(copy := Path(folder, path.name), path.read_bytes(), durable=False)
            yield copy

    @method
    def review(self, plugin_id: str, *, cwd: str | Path | None = None, on_progress: OnProgress = None) -> Review:
        """What a person should see before trusting a plugin. Dependencies that it lacks are fetched first."""
        plugin = self._registry.catalog.get(plugin_id, folder := working_folder(cwd))
        return self._registry.review(plugin, folder, on_progress)

    @method
    def trust(self, plugin_id: str, hash: str, *, cwd: str | Path | None = None) -> PluginView:
        """Trust the bytes with this hash, which the person has reviewed. The plugin then loads once, to register.

        A review's hash also stands for the scripts that it lists. If the plugin cannot load, `fault` says why.
        """
        plugin = self._registry.catalog.get(plugin_id, folder := working_folder(cwd))
        self._registry.trust(plugin, hash, folder, self._host.learn)
        return self.show(plugin.id, cwd=folder)

    @method
    def untrust(self, plugin_id: str, *, cwd: str | Path | None = None) -> PluginView:
        """Stop a plugin at once, in every process."""
        plugin = self._registry.catalog.get(plugin_id, folder := working_folder(cwd))
        self._registry.untrust(plugin)
        return self.show(plugin.id, cwd=folder)

    @method
    def attach(self, id: str, scope: Scope = EVERYWHERE, *, cwd: str | Path | None = None) -> PluginView | None:
        """Switch a plugin or one contribution on for a scope, from the next turn."""
        return self._switch(id, scope, True, working_folder(cwd))

    @method
    def detach(self, id: str, scope: Scope = EVERYWHERE, *, cwd: str | Path | None = None) -> PluginView | None:
        """Switch a plugin or one contribution off for a scope, from the next turn."""
        return self._switch(id, scope, False, working_folder(cwd))

    @method
    def inherit(self, id: str, scope: Scope = EVERYWHERE, *, cwd: str | Path | None = None) -> PluginView | None:
        """Unset the switch of a scope, so that a wider one decides."""
        return self._switch(id, scope, None, working_folder(cwd))

    @method
    def configure(self, plugin_id: str, settings: dict[str, Any], *, cwd: str | Path | None = None) -> PluginView:
        """Set some of a plugin's settings. Null restores the default."""
        self._refuse_descriptor(plugin_id, folder := working_folder(cwd))
        plugin = self._registry.catalog.get(plugin_id, folder)
        self._registry.configure(plugin, settings, self._host.learn)
        return self.show(plugin.id, cwd=folder)

    @method
    def grant(self, plugin_id: str, permissions: Permissions, *, cwd: str | Path | None = None) -> PluginView:
        """Let a plugin reach more than it declared, on this device. Grants outlast updates."""
        plugin = self._registry.catalog.get(plugin_id, folder := working_folder(cwd))
        self._registry.grant(plugin, permissions, folder, self._host.learn)
        return self.show(plugin.id, cwd=folder)

    @method
    def revoke(
        self, plugin_id: str, permissions: Permissions | None = None, *, cwd: str | Path | None = None
    ) -> PluginView:
        """Take these permissions away, whether granted or declared. With none named, take back all grants."""
        plugin = self._registry.catalog.get(plugin_id, folder := working_folder(cwd))
        self._registry.revoke(plugin, permissions, folder)
        return self.show(plugin.id, cwd=folder)

    @method
    def retry(self, plugin_id: str, *, cwd: str | Path | None = None) -> PluginView:
        """End a plugin's pause, and deliver its parked and waiting events."""
        plugin = self._registry.catalog.get(plugin_id, folder := working_folder(cwd))
        self._registry.retry(plugin, self._host.learn)
        self._bus.retry(plugin.key)
        return self.show(plugin.id, cwd=folder)

    @method
    def search(self, text: str = "") -> builtins.list[Offer]:
        """The plugins of every marketplace that match each word of the text, those with it in their name first."""
        from harness_core.plugins.sources.marketplaces import search

        return search(self._registry.roots, text)

    @method
    def new(self, name: str | Path, *, cwd: str | Path | None = None) -> NewProject:
        """Make a plugin project, with a passing test, in a new folder of that name."""
        from harness_core.plugins.authoring.scaffold import scaffold

        folder = given_path(name, working_folder(cwd))
        if (id := fallback_id(folder.name)) in self._own_ids():
            raise Conflict(f"The harness has a plugin named {id}.", "Choose another name.")
        return NewProject(scaffold(folder), str(folder))

    @method
    def check(self, path: str | Path) -> CheckResult:
        """Validate a plugin's folder, and that its wheel would be whole. None of its code runs."""
        from harness_core.plugins.authoring.check import check

        if not (folder := given_path(path)).is_dir():
            raise NotFound(f"There is no folder {path}.")
        added, tools = self._host.compatibility.added_hooks(), [tool.name for tool in known_tools(self._host)]
        return check(folder, self._own_ids(), added, tools, lambda name: Rule(name).meant(tools))

    def _switch(self, id: str, scope: Scope, on: bool | None, cwd: Path) -> PluginView | None:
        """The plugin as it now stands in that scope; None for a guard that is gone and is being let go."""
        self._refuse_descriptor(id, cwd)
        if found := self._feature_switch(id):
            feature, switch = found
            feature.switch(switch, scope, on)
            plugin_id = switch.partition(":")[0]
        elif plugin := self._registry.switch(id, scope, on, cwd, self._contribution_ids):
            plugin_id = plugin.id
        else:
            return None
        return self.show(plugin_id, cwd=cwd, agent_id=scope.agent_id, project_id=scope.project_id)

    def _feature_switch(self, id: str) -> tuple[Switches, str] | None:
        """The switch of a feature's that an id stands for: `PLUGIN:KIND:NAME`, or a bare name that no plugin has."""
        for feature in self._of_features:
            for switch in _states(feature, Caller()):
                if id.lower() in (switch, switch.split(":", 2)[2]) and not self._registry.is_taken(id):
                    return feature, switch
        return None

    def _switches(self, caller: Caller) -> dict[str, bool]:
        return {id: on for feature in self._of_features for id, on in _states(feature, caller).items()}

    def _contribution_ids(self, plugin: Plugin) -> builtins.list[str]:
        return [item.id(plugin.id) for item in contributions_of(plugin, self._host.known_registration(plugin))]

    def _forget(self, key: str) -> None:
        self._approvals.forget(key)
        self._bus.forget(key)

    def _eligibility(self, cwd: Path, agent_id: str | None, project_id: str | None) -> Eligibility:
        return self._registry.eligibility(caller_in(cwd, agent_id, project_id), cwd=cwd)

    def _descriptor(self, id: str, cwd: Path) -> PluginDescriptor | None:
        """A descriptor never hides a real plugin, which may be a guard."""
        descriptor = self._descriptors.by_id.get(id)
        return None if descriptor is None or self._registry.catalog.find(id, cwd) else descriptor

    def _refuse_descriptor(self, id: str, cwd: Path) -> None:
        if descriptor := self._descriptor(id.partition(":")[0], cwd):
            name = self._product_name
            raise Refused(f"{descriptor.id} is part of {name}, which alone switches and configures it.")

    def _own_ids(self) -> set[str]:
        return {id for id, plugin in self._registry.catalog.discover().items() if not plugin.third_party}


def _states(feature: Switches, caller: Caller) -> dict[str, bool]:
    """A feature's damaged file must not keep any plugin from being listed, updated or switched off."""
    with skipping_damage():
        return feature.states(caller)
    return {}


def _address(source: str | Path) -> str:
    """A `Path` is never taken for a name in a package index."""
    return f"./{source}" if isinstance(source, Path) and not str(source).startswith(("/", "~")) else str(source)
