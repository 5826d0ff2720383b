"""`skills.…`: skills, prompts and rules, wherever they come from."""

import builtins
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from harness_core.agent.prompt.library import LibraryEntry, entries
from harness_core.agent.prompt.reading import read_within
from harness_core.agent.request import caller_in, working_folder
from harness_core.api.table import method
from harness_core.errors import Conflict, NotFound, UsageError
from harness_core.features.skills import importing
from harness_core.features.skills.importing import SkillFolder
from harness_core.plugins.attachments import EVERYWHERE, Scope
from harness_core.plugins.eligibility import Eligibility
from harness_core.plugins.folders import YOURS, boundary_of
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

TextKind = Literal["skill", "prompt", "rule"]


class SkillView(Frozen, frozen=True):
    """A skill, prompt or rule. `enabled` is its switch for the caller, whom it does not reach if it has an `error`."""

    id: str
    kind: TextKind
    name: str
    plugin_id: str
    description: str
    path: str
    enabled: bool
    problems: tuple[str, ...]
    error: str | None
    text: str | None = None


class SkillsMethods:
    """`harness.skills`: listing, switching and importing skills, prompts and rules."""

    def __init__(self, registry: PluginRegistry, roots: Roots) -> None:
        self._registry = registry
        self._roots = roots

    @method
    def list(
        self,
        *,
        kind: TextKind | None = "skill",
        cwd: str | Path | None = None,
        agent_id: str | None = None,
        project_id: str | None = None,
    ) -> builtins.list[SkillView]:
        """Every skill, on or off, and how it stands for that caller. A null `kind` adds prompts and rules."""
        folder = working_folder(cwd)
        plugins = self._registry.catalog.discover(folder).values()
        caller = caller_in(folder, agent_id, project_id)
        eligibility = self._registry.eligibility(caller)
        kinds: tuple[TextKind, ...] = (kind,) if kind else ("skill", "prompt", "rule")
        return [_view(kind, entry, eligibility) for kind in kinds for entry in self._entries([*plugins], kind)]

    @method
    def problems(self, *, cwd: str | Path | None = None) -> builtins.list[str]:
        """What lies in the folders for skills, prompts and rules and is none, each with the reason."""
        plugins = self._registry.catalog.discover(working_folder(cwd)).values()
        return [problem for plugin in plugins if plugin.origin == "library" for problem in plugin.description.problems]

    @method
    def show(
        self, id: str, *, cwd: str | Path | None = None, agent_id: str | None = None, project_id: str | None = None
    ) -> SkillView:
        """One skill, prompt or rule, with the `text` of its file. `id` may be just its name, if no other has that."""
        view = self._find(id, cwd, agent_id, project_id)
        plugin = self._registry.catalog.get(view.plugin_id, working_folder(cwd))
        return view.replace(text=read_within(Path(view.path), boundary_of(plugin), self._roots))

    @method
    def set_enabled(
        self, id: str, enabled: bool | None, scope: Scope = EVERYWHERE, *, cwd: str | Path | None = None
    ) -> SkillView:
        """Switch a skill, prompt or rule for a scope, from the next turn. Null lets a wider scope decide."""
        if scope.unattended:
            raise UsageError("Unattended turns are allowed for a whole plugin, not for one skill.")
        registry, view = self._registry, self._find(id, cwd, None, None)
        plugin = registry.catalog.get(view.plugin_id, working_folder(cwd))
        registry.attachments.say(plugin.keyed(view.id), scope, enabled)
        return self._find(view.id, cwd, scope.agent_id, scope.project_id)

    @method
    def import_(self, skills: Sequence[SkillFolder]) -> builtins.list[SkillView]:
        """Store skills in the person's registry, switched off. If one is refused, none is stored."""

        def switch_off(name: str) -> None:
            self._registry.attachments.switch_off(f"{YOURS}:skill:{name}")

        taken = {view.name for view in self.list() if view.plugin_id == YOURS}
        importing.store(skills, self._roots.data / "registry/skills", taken, switch_off)
        stored = {view.name: view for view in self.list() if view.plugin_id == YOURS}
        return [stored[skill.name] for skill in skills]

    def _entries(self, plugins: Sequence[Plugin], kind: TextKind) -> builtins.list[LibraryEntry]:
        files = (
            (plugin, item, plugin.path / item.path)
            for plugin in plugins
            for item in plugin.description.contributions
            if item.kind == kind and plugin.path and item.path
        )
        return entries(files, self._roots)

    def _find(self, id: str, cwd: str | Path | None, agent_id: str | None, project_id: str | None) -> SkillView:
        views = self.list(kind=None, cwd=cwd, agent_id=agent_id, project_id=project_id)
        named = [view for view in views if id.lower() in (view.name.lower(), f"{view.plugin_id}:{view.name}".lower())]
        found = [view for view in views if view.id == id] or named
        if not found:
            raise NotFound.among("skill", id, (view.name for view in views), "Run: harness skills list --all")
        ids = dict.fromkeys(view.id for view in found)
        if len(ids) > 1:
            raise Conflict(f"Several are called {id!r}.", f"Give one of: {', '.join(ids)}")
        return found[0]


def _view(kind: TextKind, entry: LibraryEntry, eligibility: Eligibility) -> SkillView:
    plugin, header = entry.plugin, entry.header
    enabled, error = eligibility.is_on(plugin, entry.id), header.error
    if enabled and not error and (obstacle := eligibility.obstacle(plugin)):
        error = f"{plugin.id} is {obstacle.reason}. Run: {obstacle.fix}"
    where = str(entry.path)
    problems = tuple(filter(None, (*header.problems, header.notice)))
    return SkillView(entry.id, kind, entry.item.name, plugin.id, header.description, where, enabled, problems, error)
