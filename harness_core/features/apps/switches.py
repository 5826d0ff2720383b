"""The apps that no plugin brings, which `plugins attach` and `detach` switch. Every listing and turn imports this."""

from functools import cached_property
from typing import TYPE_CHECKING

from harness_core.api.container import Container
from harness_core.features.apps import CONNECTIONS_FILE, SWITCH_PREFIX
from harness_core.plugins.attachments import Scope
from harness_core.storage.roots import Roots
from hookspecs import Caller

if TYPE_CHECKING:
    from harness_core.features.apps.catalog import AppCatalog


class AppsSwitches:
    def __init__(self, roots: Roots, container: Container) -> None:
        self._connections_file = roots.state / CONNECTIONS_FILE
        self._container = container

    @cached_property
    def catalog(self) -> AppCatalog:
        """Take it from here, so that turns know that it may hold what no file tells of."""
        from harness_core.features.apps.catalog import AppCatalog

        return self._container.get(AppCatalog)

    def may_exist(self) -> bool:
        """Whether a person or the application may have added one."""
        return "catalog" in vars(self) or self._connections_file.exists()

    def states(self, caller: Caller) -> dict[str, bool]:
        if not self.may_exist():
            return {}
        on = {grant.name for grant in self.catalog.on_for(caller)}
        return {SWITCH_PREFIX + name: name in on for name in self.catalog.own()}

    def switch(self, id: str, scope: Scope, on: bool | None) -> None:
        from harness_core.features.apps.connections import Connections

        self._container.get(Connections).switch(id.removeprefix(SWITCH_PREFIX), scope, on)
