"""Looking at plugins."""

import builtins
from pathlib import Path

from harness_core.agent.preview import Previews
from harness_core.agent.request import caller_in, working_folder
from harness_core.agent.tools.approvals import Approvals
from harness_core.api.plugin_views import ContributionView, PluginView, descriptor_view, view
from harness_core.api.table import method
from harness_core.errors import Conflict, Refused
from harness_core.host.events.events import EventBus
from harness_core.host.features import FeatureHooks
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.eligibility import Eligibility
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.ports.descriptors import Descriptors, PluginDescriptor, ProductName, by_id
from harness_core.storage.roots import Roots
from hookspecs import Caller


class Listing:
    def __init__(
        self,
        registry: PluginRegistry,
        host: PluginHost,
        roots: Roots,
        bus: EventBus,
        approvals: Approvals,
        product_name: ProductName,
        features: FeatureHooks,
        previews: Previews,
        descriptors: Descriptors,
    ) -> None:
        self._registry = registry
        self._host = host
        self._roots = roots
        self._bus = bus
        self._approvals = approvals
        self._product_name = product_name
        self._features = features
        self._previews = previews
        self._descriptors = descriptors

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
            *(self._view(plugin, eligibility) for plugin in found.values()),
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
        if descriptor := self._descriptor(plugin_id, folder):
            return descriptor_view(self._host, descriptor, self._eligibility(folder, agent_id, project_id))
        plugin = self._registry.catalog.get(plugin_id, folder)
        return self._view(plugin, self._eligibility(folder, agent_id, project_id))

    @method
    def describe(self, descriptors: builtins.list[PluginDescriptor]) -> None:
        """List the application's own features among the plugins, in place of those that it described before."""
        described = by_id(descriptors)
        if taken := described.keys() & self._registry.catalog.discover().keys():
            raise Conflict(f"There is already a plugin {min(taken)}.", "Give the descriptor another id.")
        self._descriptors.by_id = described

    def _descriptor(self, id: str, cwd: Path) -> PluginDescriptor | None:
        """A descriptor never hides a real plugin, which may be a guard."""
        descriptor = self._descriptors.by_id.get(id)
        return None if descriptor is None or id in self._registry.catalog.discover(cwd) else descriptor

    def _refuse_descriptor(self, id: str, cwd: Path) -> None:
        if descriptor := self._descriptor(id.partition(":")[0], cwd):
            name = self._product_name
            raise Refused(f"{descriptor.id} is part of {name}, which alone switches and configures it.")

    def _view(self, plugin: Plugin, eligibility: Eligibility) -> PluginView:
        shown = view(self._host, plugin, eligibility)
        own = ((id, on) for id, on in self._switches(eligibility.caller).items() if id.startswith(f"{plugin.id}:"))
        added = [ContributionView(id, "app", id.split(":", 2)[2], on) for id, on in own] if plugin.required else []
        return shown.replace(contributions=[*shown.contributions, *added])

    def _switches(self, caller: Caller) -> dict[str, bool]:
        return {id: on for some in self._features.switches(caller=caller) for id, on in some.items()}

    def _eligibility(self, cwd: Path, agent_id: str | None, project_id: str | None) -> Eligibility:
        return Eligibility(self._registry, caller_in(cwd, agent_id, project_id), cwd=cwd)
