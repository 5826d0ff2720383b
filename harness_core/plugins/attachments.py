"""Which plugins and contributions are switched on, and for whom."""

from collections.abc import Collection
from pathlib import Path

from harness_core.errors import UsageError
from harness_core.storage.document import Document, Versioned
from hookspecs import Caller
from hookspecs.frozen import Frozen

Switches = dict[str, bool]
"""On or off, by the id of a plugin or a contribution. Where one is unset, a wider scope decides."""


def set_switch(switches: Switches, id: str, on: bool | None) -> None:
    if on is None:
        switches.pop(id, None)
    else:
        switches[id] = on


class Scope(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One agent, one project, this device's unattended turns or, when empty, everywhere."""

    agent_id: str | None = None
    project_id: str | None = None
    unattended: bool = False

    def __post_init__(self) -> None:
        if (self.agent_id is not None) + (self.project_id is not None) + self.unattended > 1:
            raise UsageError("A scope is one agent, one project or unattended turns, not several of them.")
        if "" in (self.agent_id, self.project_id):
            raise UsageError("The id of an agent or a project cannot be empty.")


EVERYWHERE = Scope()


class Attachments(Versioned, forbid_unknown_fields=True):
    """What has been switched on or off, at each scope."""

    everywhere: Switches = {}
    projects: dict[str, Switches] = {}
    agents: dict[str, Switches] = {}

    def seen_by(self, caller: Caller) -> CallerSwitches:
        agent = {} if caller.agent_id is None else self.agents.get(caller.agent_id, {})
        project = {} if caller.project_id is None else self.projects.get(caller.project_id, {})
        return CallerSwitches((agent, project, self.everywhere))

    def scopes(self) -> tuple[Switches, ...]:
        return self.everywhere, *self.projects.values(), *self.agents.values()

    def attached(self) -> set[str]:
        """The keys of the plugins that are switched on, as a whole, for some scope."""
        return {id for switches in self.scopes() for id, on in switches.items() if on and ":" not in id}

    def remove(self, keys: Collection[str]) -> None:
        """Unset every switch of these plugins."""
        for switches in self.scopes():
            for id in [id for id in switches if id.partition(":")[0] in keys]:
                del switches[id]

    def at(self, scope: Scope) -> Switches:
        if scope.agent_id is not None:
            return self.agents.setdefault(scope.agent_id, {})
        if scope.project_id is not None:
            return self.projects.setdefault(scope.project_id, {})
        return self.everywhere


class CallerSwitches(Frozen, frozen=True):
    """The switches that bear on one caller, strongest scope first."""

    scopes: tuple[Switches, ...]

    def is_on(self, id: str, default: bool) -> bool:
        """The strongest scope that has a switch decides. Within it, a contribution's beats its plugin's."""
        plugin_id = id.partition(":")[0]
        for switches in self.scopes:
            if (on := switches.get(id, switches.get(plugin_id))) is not None:
                return on
        return default

    def lone_contributions(self) -> set[str]:
        """The plugins of which some contribution is switched on by itself."""
        named = (id for switches in self.scopes for id, on in switches.items() if on and ":" in id)
        return {id.partition(":")[0] for id in named if self.is_on(id, False)}


class _Guards(Versioned, forbid_unknown_fields=True):
    plugins: dict[str, bool] = {}


class GuardsFile:
    """Whether each plugin is a guard, by key. It lies beside the attachments, for a device that lacks the plugin."""

    def __init__(self, data_root: Path) -> None:
        self._document = Document(data_root / "config/plugin-guards.json", _Guards)

    def read(self) -> dict[str, bool]:
        return self._document.read().plugins

    def note(self, key: str, guard: bool | None) -> None:
        """None forgets it."""
        if self.read().get(key) != guard:
            with self._document.edit() as guards:
                set_switch(guards.plugins, key, guard)


class AttachmentsFile(Document[Attachments]):
    """`plugin-attachments.json`, which the devices that share a data root all read."""

    def __init__(self, data_root: Path) -> None:
        super().__init__(data_root / "config/plugin-attachments.json", Attachments)

    def say(self, id: str, scope: Scope, on: bool | None) -> None:
        """Switch a plugin or a contribution on or off; None unsets it."""
        with self.edit() as attachments:
            set_switch(attachments.at(scope), id, on)

    def switch_off(self, id: str) -> None:
        """Have a contribution off for every caller, however it or its plugin was switched."""
        with self.edit() as attachments:
            for switches in (*attachments.projects.values(), *attachments.agents.values()):
                switches.pop(id, None)
                if switches.get(id.partition(":")[0]):
                    switches[id] = False
            attachments.everywhere[id] = False

    def forget(self, key: str) -> None:
        with self.edit() as attachments:
            attachments.remove([key])
