"""What plugins put into a prompt."""

from pathlib import Path

from harness_core.agent.prompt.sections import Launch
from harness_core.api.inventory import Inventory, inventory
from harness_core.api.methods.plugins.listing import Listing
from harness_core.api.table import method


class Inventorying(Listing):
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
        claims = {item: id for id, descriptor in self._descriptors.by_id.items() for item in descriptor.items}
        return inventory(self._previews.for_method(cwd, agent_id, project_id), launch or Launch(), claims)
