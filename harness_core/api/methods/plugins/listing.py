"""Looking at plugins."""

import builtins
from pathlib import Path

from harness_core.api.plugin_views import ContributionView, PluginView, descriptor_view, view
from harness_core.api.table import Group, method
from harness_core.errors import Conflict, Refused
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.shelf import Shelf
from harness_core.plugins.standing import Standing
from harness_core.ports.descriptors import PluginDescriptor, by_id
from harness_core.sessions.request import caller_in, working_folder


class Listing(Group):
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
        standing = self._standing(folder, agent_id, project_id)
        found = self._shelf.catalog.discover(folder)
        described = [descriptor for id, descriptor in self._harness.descriptors.items() if id not in found]
        return [
            *(self._view(plugin, standing) for plugin in found.values()),
            *(descriptor_view(self._core.host, descriptor, standing) for descriptor in described),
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
        if descriptor := self._descriptor(plugin_id, folder):
            return descriptor_view(self._core.host, descriptor, self._standing(folder, agent_id, project_id))
        plugin = self._shelf.catalog.get(plugin_id, folder)
        return self._view(plugin, self._standing(folder, agent_id, project_id))

    @method
    def describe(self, descriptors: builtins.list[PluginDescriptor]) -> None:
        """List the application's own features among the plugins, in place of those that it described before."""
        described = by_id(descriptors)
        if taken := described.keys() & self._shelf.catalog.discover().keys():
            raise Conflict(f"There is already a plugin {min(taken)}.", "Give the descriptor another id.")
        self._harness.descriptors = described

    def _descriptor(self, id: str, cwd: Path) -> PluginDescriptor | None:
        """A descriptor never hides a real plugin, which may be a guard."""
        descriptor = self._harness.descriptors.get(id)
        return None if descriptor is None or id in self._shelf.catalog.discover(cwd) else descriptor

    def _refuse_descriptor(self, id: str, cwd: Path) -> None:
        if descriptor := self._descriptor(id.partition(":")[0], cwd):
            name = self._core.product_name
            raise Refused(f"{descriptor.id} is part of {name}, which alone switches and configures it.")

    @property
    def _shelf(self) -> Shelf:
        return self._core.host.shelf

    def _view(self, plugin: Plugin, standing: Standing) -> PluginView:
        shown = view(self._core.host, plugin, standing)
        if plugin.id != "apps":
            return shown
        switches = self._harness.part("apps").switches(standing.caller)
        connections = [ContributionView(f"apps:app:{name}", "app", name, on) for name, on in switches.items()]
        return shown.replace(contributions=[*shown.contributions, *connections])

    def _standing(self, cwd: Path, agent_id: str | None, project_id: str | None) -> Standing:
        return Standing(self._shelf, caller_in(cwd, agent_id, project_id), cwd=cwd)
