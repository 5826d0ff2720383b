"""Trusting plugins."""

from pathlib import Path

from harness_core.agent.request import working_folder
from harness_core.api.methods.plugins.listing import Listing
from harness_core.api.methods.plugins.sources import OnProgress
from harness_core.api.plugin_views import PluginView
from harness_core.api.table import method
from harness_core.errors import Conflict, Refused
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.sources.job import job_in
from harness_core.plugins.trusting import scripts
from harness_core.plugins.trusting.review import Review, review
from harness_core.plugins.trusting.trust import looks_like_guard
from harness_core.sandbox.gaps import plugin_gaps


class Trusting(Listing):
    @method
    def review(self, plugin_id: str, *, cwd: str | Path | None = None, on_progress: OnProgress = None) -> Review:
        """What a person should see before trusting a plugin. Dependencies that it lacks are fetched first."""
        if (plugin := self._third_party(plugin_id, cwd)).unfetched:
            from harness_core.plugins.installing import install

            with job_in(self._roots, working_folder(cwd), on_progress) as job:
                install.fetch_dependencies(self._registry, plugin, job)
            plugin = self._third_party(plugin_id, cwd)
        return review(self._registry, plugin, working_folder(cwd)).replace(unconfined=tuple(plugin_gaps()))

    @method
    def trust(self, plugin_id: str, hash: str, *, cwd: str | Path | None = None) -> PluginView:
        """Trust the bytes with this hash, which the person has reviewed. The plugin then loads once, to register.

        A review's hash also stands for the scripts that it lists. If the plugin cannot load, `fault` says why.
        """
        plugin = self._third_party(plugin_id, cwd)
        if plugin.unfetched:
            raise Conflict(f"{plugin.id} lacks its dependencies.", f"Run: harness plugins update {plugin.id}")
        sealed = self._registry.sealed.copy_of(plugin)
        assert sealed.path and sealed.hash
        named = scripts.named_by(sealed.description, working_folder(cwd))
        if hash not in (sealed.hash, scripts.joint_hash(sealed.hash, named)):
            raise Conflict(
                f"{plugin.id} does not have the hash {hash}, so nothing was trusted. It may have changed.",
                f"Run: harness plugins trust {plugin.id}",
            )
        self._host.registrations.forget(plugin.key)
        self._host.health.forget(plugin.key)
        guard = sealed.description.guard or looks_like_guard(sealed.path, sealed.files)
        self._registry.trust.trust(plugin, guard=guard, scripts={} if hash == sealed.hash else named)
        self._registry.breaker.resume(plugin.key)
        self._host.learn(plugin)
        if plugin.origin != "loose":  # which is on this device alone
            self._registry.guards.note(plugin.key, self._registry.trust.read().guards.get(plugin.key, guard))
        self._registry.sealed.sweep()
        return self.show(plugin.id, cwd=cwd)

    @method
    def untrust(self, plugin_id: str, *, cwd: str | Path | None = None) -> PluginView:
        """Stop a plugin at once, in every process."""
        self._registry.trust.untrust(plugin := self._third_party(plugin_id, cwd))
        self._registry.sealed.release(plugin)
        self._registry.sealed.sweep()
        return self.show(plugin_id, cwd=cwd)

    def _third_party(self, plugin_id: str, cwd: str | Path | None) -> Plugin:
        if not (plugin := self._registry.catalog.get(plugin_id, working_folder(cwd))).third_party:
            raise Refused(f"{plugin.id} is part of the program, so trust does not apply to it.")
        return plugin
