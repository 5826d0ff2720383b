"""Which plugins and contributions are switched on, and for whom."""

from collections.abc import Collection
from pathlib import Path

from harness_core.errors import UsageError
from harness_core.storage.document import Document, Versioned
from hookspecs import Caller
from hookspecs.frozen import Frozen

Words = dict[str, bool]
"""On or off, by the id of a plugin or a contribution. What is missing is unsaid."""


def set_word(words: Words, id: str, word: bool | None) -> None:
    if word is None:
        words.pop(id, None)
    else:
        words[id] = word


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

    everywhere: Words = {}
    projects: dict[str, Words] = {}
    agents: dict[str, Words] = {}

    def seen_by(self, caller: Caller) -> Switches:
        agent = {} if caller.agent_id is None else self.agents.get(caller.agent_id, {})
        project = {} if caller.project_id is None else self.projects.get(caller.project_id, {})
        return Switches((agent, project, self.everywhere))

    def scopes(self) -> tuple[Words, ...]:
        return self.everywhere, *self.projects.values(), *self.agents.values()

    def attached(self) -> set[str]:
        """The keys of the plugins that are switched on, as a whole, for some scope."""
        return {id for words in self.scopes() for id, on in words.items() if on and ":" not in id}

    def without(self, keys: Collection[str]) -> Attachments:
        """As if nothing had been said of these plugins."""

        def rest(words: Words) -> Words:
            return {id: on for id, on in words.items() if id.partition(":")[0] not in keys}

        return Attachments(
            everywhere=rest(self.everywhere),
            projects={id: rest(words) for id, words in self.projects.items()},
            agents={id: rest(words) for id, words in self.agents.items()},
        )

    def words(self, scope: Scope) -> Words:
        if scope.agent_id is not None:
            return self.agents.setdefault(scope.agent_id, {})
        if scope.project_id is not None:
            return self.projects.setdefault(scope.project_id, {})
        return self.everywhere


class Switches(Frozen, frozen=True):
    """The words that bear on one caller, strongest scope first."""

    scopes: tuple[Words, ...]

    def is_on(self, id: str, default: bool) -> bool:
        """The strongest scope with a word decides. Within it, a contribution's word beats its plugin's."""
        plugin_id = id.partition(":")[0]
        for words in self.scopes:
            if (word := words.get(id, words.get(plugin_id))) is not None:
                return word
        return default

    def lone_contributions(self) -> set[str]:
        """The plugins of which some contribution is switched on by a word of its own."""
        said = (id for words in self.scopes for id, on in words.items() if on and ":" in id)
        return {id.partition(":")[0] for id in said if self.is_on(id, False)}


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
                set_word(guards.plugins, key, guard)


class AttachmentsFile:
    """`plugin-attachments.json`, which the devices that share a data root all read."""

    def __init__(self, data_root: Path) -> None:
        self._document = Document(data_root / "config/plugin-attachments.json", Attachments)

    def read(self) -> Attachments:
        return self._document.read()

    def say(self, id: str, scope: Scope, word: bool | None) -> None:
        """Switch a plugin or a contribution on or off; None leaves it unsaid."""
        with self._document.edit() as attachments:
            set_word(attachments.words(scope), id, word)

    def switch_off(self, id: str) -> None:
        """Have a contribution off for every caller, whatever was said of it or of its plugin."""
        with self._document.edit() as attachments:
            for words in (*attachments.projects.values(), *attachments.agents.values()):
                words.pop(id, None)
                if words.get(id.partition(":")[0]):
                    words[id] = False
            attachments.everywhere[id] = False

    def forget(self, plugin_id: str) -> None:
        with self._document.edit() as attachments:
            for words in attachments.scopes():
                for id in [id for id in words if id.partition(":")[0] == plugin_id]:
                    del words[id]
