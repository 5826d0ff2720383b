"""Finding plugins to install, and writing new ones."""

import builtins
from pathlib import Path
from typing import TYPE_CHECKING

from harness_core.agent.request import working_folder
from harness_core.api.methods.plugins.listing import Listing
from harness_core.api.table import method
from harness_core.errors import Conflict, NotFound
from harness_core.plugins.plugin import fallback_id
from harness_core.storage.roots import given_path
from hookspecs.frozen import Frozen

if TYPE_CHECKING:
    from harness_core.plugins.authoring.check import Findings
    from harness_core.plugins.registries.search import Offer


class NewProject(Frozen, frozen=True):
    id: str
    path: str


class Finding(Listing):
    @method
    def search(self, text: str = "") -> builtins.list[Offer]:
        """The plugins of every marketplace that match each word of the text, those with it in their name first."""
        from harness_core.plugins.registries.search import search

        return search(self._roots, text)

    @method
    def new(self, name: str | Path, *, cwd: str | Path | None = None) -> NewProject:
        """Make a plugin project, with a passing test, in a new folder of that name."""
        from harness_core.plugins.authoring.scaffold import scaffold

        folder = given_path(name, working_folder(cwd))
        if (id := fallback_id(folder.name)) in self._own_ids():
            raise Conflict(f"The harness has a plugin named {id}.", "Choose another name.")
        return NewProject(scaffold(folder), str(folder))

    @method
    def check(self, path: str | Path) -> Findings:
        """Validate a plugin's folder, and that its wheel would be whole. None of its code runs."""
        from harness_core.plugins.authoring.check import check

        if not (folder := given_path(path)).is_dir():
            raise NotFound(f"There is no folder {path}.")
        return check(folder, self._own_ids(), self._host.application_events.hooks())

    def _own_ids(self) -> set[str]:
        return {id for id, plugin in self._registry.catalog.discover().items() if not plugin.third_party}
