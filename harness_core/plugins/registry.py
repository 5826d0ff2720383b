"""All that is stored about plugins."""

from collections.abc import Iterable
from pathlib import Path

from harness_core.plugins import workspace
from harness_core.plugins.attachments import AttachmentsFile, GuardsFile
from harness_core.plugins.catalog import Catalog
from harness_core.plugins.folders import Folders
from harness_core.plugins.installing.staging import clear_abandoned
from harness_core.plugins.pauses import CircuitBreaker
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.reading.scanner import Scanner
from harness_core.plugins.settings import PluginSettings
from harness_core.plugins.trusting.grants import Grants
from harness_core.plugins.trusting.sealed import Sealed
from harness_core.plugins.trusting.trust import TrustFile
from harness_core.ports.secrets import SecretStore
from harness_core.storage.roots import Roots
from harness_core.storage.settings import SettingsFile


class PluginRegistry:
    def __init__(
        self, roots: Roots, settings: SettingsFile, secrets: SecretStore, in_process: Iterable[Plugin], folders: Folders
    ) -> None:
        self.roots = roots
        self.scanner = Scanner(roots.state / "cache/plugin-scans.json")
        self.catalog = Catalog(roots, self.scanner, in_process, folders)
        self.sealed = Sealed(roots.state, self.scanner, self._hashes_in_use)
        self.trust = TrustFile(roots.state)
        self.grants = Grants(roots.state)
        self.breaker = CircuitBreaker(roots.state)
        self.attachments = AttachmentsFile(roots.data)
        self.guards = GuardsFile(roots.data)
        self.settings = PluginSettings(settings, secrets)
        clear_abandoned(roots.state)

    def known_keys(self, id: str, cwd: Path) -> list[str]:
        """The keys that an id has had in a working folder, whether or not their plugins are still there."""
        known = {*self.trust.read().guards, *self.guards.read(), *self.attachments.read().attached()}
        return [key for key in workspace.keys_for(id, cwd) if key in known]

    def _hashes_in_use(self) -> set[str]:
        present = {plugin.hash for plugin in self.catalog.discover().values() if plugin.hash}
        return present | {record.hash for record in self.trust.read().trusted.values()}
