"""The apps that no plugin brings, which `plugins attach` and `detach` switch. Every listing and turn imports this."""

from typing import TYPE_CHECKING

from harness_core.api.container import Container
from harness_core.features.apps import CONNECTIONS_FILE, SWITCH_PREFIX
from harness_core.plugins.attachments import Scope
from harness_core.storage.roots import Roots
from hookspecs import Caller

if TYPE_CHECKING:
    from harness_core.features.apps.app import App
    from harness_core.features.apps.connections import Connections


class SuppliedApps:
    """The apps that the application supplies. They are never stored."""

    def __init__(self) -> None:
        self.exposed: dict[str, App] = {}
        """By name."""
        self.lent: dict[str, list[App]] = {}
        """By session."""


class AppsSwitches:
    def __init__(self, roots: Roots, supplied: SuppliedApps, container: Container) -> None:
        self._connections_file = roots.state / CONNECTIONS_FILE
        self._supplied = supplied
        self._container = container

    def any_exist(self) -> bool:
        """Whether a person or the application has ever added an app."""
        return bool(self._supplied.exposed or self._supplied.lent) or self._connections_file.exists()

    def states(self, caller: Caller) -> dict[str, bool]:
        if not self.any_exist():
            return {}
        connections = self._connections()
        names = [*connections.added(), *self._supplied.exposed]
        return {SWITCH_PREFIX + name: connections.get(name).is_on(caller) for name in names}

    def switch(self, id: str, scope: Scope, on: bool | None) -> None:
        self._connections().switch(id.removeprefix(SWITCH_PREFIX), scope, on)

    def _connections(self) -> Connections:
        from harness_core.features.apps.connections import Connections

        return self._container.get(Connections)
