"""`marketplaces.…`: the collections that `plugins.search` looks in and `plugins.install` takes names from."""

import builtins
from functools import cached_property
from pathlib import Path

from harness_core.api.table import method
from harness_core.errors import PluginError
from harness_core.plugins.plugin import fallback_id
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.sources.marketplaces import Marketplaces
from harness_core.redaction import without_credentials
from hookspecs.frozen import Frozen


class MarketplaceView(Frozen, frozen=True):
    name: str
    source: str
    description: str = ""
    plugins: int = 0
    problems: tuple[str, ...] = ()


class MarketplacesMethods:
    def __init__(self, registry: PluginRegistry) -> None:
        self._registry = registry

    @method
    def add(self, source: str | Path) -> MarketplaceView:
        """Add a folder, OWNER/NAME on GitHub, a git address or the URL of a marketplace.json. Nothing is installed."""
        with self._registry.job(Path.cwd()) as job:
            return self._view(self._known.add(str(source), job))

    @method
    def list(self) -> builtins.list[MarketplaceView]:
        """The marketplaces that have been added."""
        return [self._view(name) for name in self._known.names()]

    @method
    def update(self, name: str) -> MarketplaceView:
        """Fetch a marketplace again. Installed plugins stay as they are until `plugins.update`."""
        with self._registry.job(Path.cwd()) as job:
            return self._view(self._known.add(self._known.source(name).address, job, fallback_id(name)))

    @method
    def remove(self, name: str) -> None:
        """Forget a marketplace. What was installed from it stays."""
        with self._registry.job(Path.cwd()) as job:
            self._known.remove(name, job)

    @cached_property
    def _known(self) -> Marketplaces:
        return Marketplaces(self._registry.roots)

    def _view(self, name: str) -> MarketplaceView:
        source = without_credentials(self._known.source(name).address)
        try:
            listing = self._known.listing(name)
        except PluginError as error:
            return MarketplaceView(name, source, problems=(error.message,))
        return MarketplaceView(name, source, listing.description, len(listing.entries), tuple(listing.problems))
