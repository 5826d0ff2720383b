"""`directory.…`: readable names for the application's ids."""

from harness_core.api.table import method
from harness_core.ports.directory import NameKind, Names

_Names = dict[str, str] | None


class DirectoryMethods:
    def __init__(self, names: Names) -> None:
        self._names = names

    @method
    def set(self, *, agents: _Names = None, actors: _Names = None, projects: _Names = None) -> None:
        """Give names by id, for as long as this harness is open. Each kind that is given replaces its earlier names."""
        given: dict[NameKind, _Names] = {"agent": agents, "actor": actors, "project": projects}
        for kind, names in given.items():
            if names is not None:
                self._names.set(kind, names)

    @method
    def name(self, kind: NameKind, id: str) -> str:
        """What people call an agent, an actor or a project; its id if it has no name."""
        return self._names.name(kind, id) or id
