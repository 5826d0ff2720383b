"""Installing, updating, locking and removing plugins."""

import builtins
from collections.abc import Callable
from pathlib import Path

from harness_core.agent.request import working_folder
from harness_core.api.methods.plugins.listing import Listing
from harness_core.api.plugin_views import PluginView
from harness_core.api.table import method
from harness_core.plugins import workspace
from harness_core.plugins.choice import chosen
from harness_core.plugins.eligibility import Eligibility, RunPlugins
from harness_core.plugins.installing.lockfile import LOCK_FILE, Locked
from harness_core.plugins.plugin import normalised
from harness_core.plugins.sources.job import job_in
from harness_core.storage.roots import given_path
from hookspecs import Caller

OnProgress = Callable[[str], object] | None


class Sources(Listing):
    @method
    def install(
        self, source: str | Path, *, cwd: str | Path | None = None, on_progress: OnProgress = None
    ) -> PluginView:
        """Install a folder, a wheel, a requirement or a git address. Nothing runs, is trusted or is attached."""
        from harness_core.plugins.installing import install

        with job_in(self._roots, folder := working_folder(cwd), on_progress) as job:
            id = install.install(self._registry, _address(source), job)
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
        from harness_core.plugins.installing import install

        plugin = self._registry.catalog.get(plugin_id, folder := working_folder(cwd))
        with job_in(self._roots, folder, on_progress) as job:
            install.update(self._registry, plugin, _address(source) if source else None, job)
        self._registry.sealed.release(plugin)
        self._registry.sealed.sweep()
        return self.show(plugin.id, cwd=folder)

    @method
    def remove(self, plugin_id: str, *, cwd: str | Path | None = None, on_progress: OnProgress = None) -> None:
        """Remove a plugin with its trust, grants, attachments and settings. Its data folder stays.

        An attached guard goes from this device alone: others that share the data root keep it until it is detached.
        """
        from harness_core.plugins.installing.install import remove

        registry, id, folder = self._registry, normalised(plugin_id), working_folder(cwd)
        eligibility, keys = Eligibility(registry, Caller()), registry.known_keys(id, folder)
        if not keys or id in registry.catalog.discover(folder):
            plugin = registry.catalog.get(plugin_id, folder)
            keys, guard = [plugin.key], plugin.third_party and not plugin.on_by_default and eligibility.is_guard(plugin)
            remove(registry, plugin)
        else:  # its files are gone, and only what was said of it is left
            guard = id != workspace.WORKSPACE and (
                eligibility.trust.guards.get(id) or registry.guards.read().get(id, True)
            )
        for key in keys:
            stays = guard and key in registry.attachments.read().attached()
            registry.trust.say_removed(key, stays)
            registry.guards.note(key, True if stays else None)
            if not stays:
                registry.attachments.forget(key)
                registry.settings.forget(key)
            elif on_progress:
                on_progress(f"Other devices that share this data root keep it, until: harness plugins detach {id}")
            for kept in (
                registry.trust,
                registry.grants,
                self._approvals,
                self._bus,
                self._host.registrations,
                self._host.health,
            ):
                kept.forget(key)
            registry.breaker.resume(key)
        registry.sealed.sweep()

    @method
    def lock(
        self, file: str | Path = LOCK_FILE, *, cwd: str | Path | None = None, on_progress: OnProgress = None
    ) -> dict[str, Locked]:
        """Write the third-party plugins' sources, exact versions and hashes to a lock file."""
        from harness_core.plugins.installing import locking

        with job_in(self._roots, folder := working_folder(cwd), on_progress) as job:
            return locking.lock(self._registry, given_path(file, folder), folder, job)

    @method
    def sync(
        self, file: str | Path = LOCK_FILE, *, cwd: str | Path | None = None, on_progress: OnProgress = None
    ) -> builtins.list[PluginView]:
        """Install exactly what a lock file names. Nothing is trusted or attached, and other plugins stay."""
        from harness_core.plugins.installing import locking

        with job_in(self._roots, folder := working_folder(cwd), on_progress) as job:
            ids = locking.sync(self._registry, given_path(file, folder), folder, job)
        self._registry.sealed.sweep()
        return [plugin for plugin in self.list(cwd=folder) if plugin.id in ids]

    def check_lock(self, file: str | Path = LOCK_FILE, *, cwd: str | Path | None = None) -> builtins.list[str]:
        """The ids in a lock file, or `Stopped` unless each of those plugins is here exactly as it was locked."""
        choice = RunPlugins(lock=given_path(file, working_folder(cwd)))
        return list(chosen(self._registry, choice, self._registry.catalog.discover(), lambda step: None))


def _address(source: str | Path) -> str:
    """A `Path` is never taken for a name in a package index."""
    return f"./{source}" if isinstance(source, Path) and not str(source).startswith(("/", "~")) else str(source)
