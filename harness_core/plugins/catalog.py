"""Finding plugins, in the chosen places and never on `sys.path` at large."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from harness_core.errors import NotFound, StorageError
from harness_core.plugins import workspace
from harness_core.plugins.folders import Folders
from harness_core.plugins.plugin import Plugin, normalised
from harness_core.plugins.policy import Policies
from harness_core.storage.files import storing
from harness_core.storage.names import is_conflict_copy
from harness_core.storage.roots import Roots
from harness_core.storage.walk import is_folder, project_folders
from hookspecs.text import well_formed

if TYPE_CHECKING:
    from harness_core.plugins.reader import Needed, PluginReader

_RESERVED = {
    *("apps", "ask-user", "budget-guard", "coding", "delegation", "history", "memory", "models", "output-trim"),
    *("proposals", "skills", "web", "wiki"),
}
"""The ids that have always been ours. Somebody may have installed a plugin under that of any later built-in one."""


class Catalog:
    """The plugins that are there now: the program's own, the installed ones, and those used where they lie."""

    def __init__(self, roots: Roots, in_process: Iterable[Plugin], folders: Folders, policies: Policies) -> None:
        self.roots = roots
        self.policies = policies
        self._in_process = list(in_process)
        self._folders = folders
        self._installed, self._extensions = roots.state / "installed", roots.state / "extensions"
        self._synced = roots.data / "plugins"

    @cached_property
    def reader(self) -> PluginReader:
        """The reader of third parties' folders. A harness that has none never imports it."""
        from harness_core.plugins.reader import PluginReader

        return PluginReader(self.roots.state)

    def discover(
        self, cwd: Path | None = None, *, installed: Iterable[str] | None = None, needed: Needed | None = None
    ) -> dict[str, Plugin]:
        """Every plugin by id, as its files are now. Of two with one id, the first found wins and says so.

        With `installed`, only the folders of those names are read in `state/installed/`. One there that is not `needed`
        has no hash if it has dependencies, since those may be a great many files.
        """
        found: dict[str, Plugin] = {}
        project = project_folders(cwd) if cwd else []
        plugins = (*self._in_process, *self._folders(project), *self._third_party(project, installed, needed))
        taken = {plugin.id for plugin in plugins if not is_unreserved(plugin)}
        for plugin in plugins:
            if is_unreserved(plugin) and plugin.id in taken:
                plugin = _renamed(plugin, f"{plugin.id}-builtin")
            while plugin.origin == "loose" and plugin.id in found:  # it is on unasked, and may be a guard
                plugin = _renamed(plugin, f"{plugin.id}-loose")
            if (first := found.setdefault(plugin.id, plugin)) is not plugin:
                problems = (*first.description.problems, f"{plugin.path} has the same id and is not used.")
                found[plugin.id] = first.replace(description=first.description.replace(problems=problems))
        if "reader" in vars(self):
            self.reader.scanner.save()
        policy = self.policies.read()
        return {id: policy.applied(plugin) for id, plugin in found.items()} if policy.files else found

    def find(self, id: str, cwd: Path | None = None) -> Plugin | None:
        """The plugin with this id, if any. An installed one is found without reading the others."""
        name = normalised(id)
        if name in _names_in(self._installed, folders=True):
            plugin = self.discover(cwd, installed=[name]).get(name)
            if plugin and plugin.origin == "installed":
                return plugin
        return self.discover(cwd).get(name)

    def has(self, id: str) -> bool:
        """Whether a plugin has this id, spelt exactly so."""
        return id == normalised(id) and self.find(id) is not None

    def get(self, id: str, cwd: Path | None = None) -> Plugin:
        if (plugin := self.find(id, cwd)) is None:
            raise NotFound.among("plugin", id, self.discover(cwd), "Run: harness plugins list")
        return plugin

    def again(self, plugin: Plugin) -> Plugin:
        """A plugin that needs no working folder, as its files are now. If they are gone, it has an `error`."""
        match plugin.origin, plugin.path:
            case "installed", Path() as path:
                plugin = self.reader.installed(path)
            case "folder", Path() as path:
                plugin = self.reader.in_place(path, "folder")
            case "loose", Path() as path:
                plugin = _renamed(self.reader.loose(path), plugin.id)
        return self.policies.read().applied(plugin)

    def loose(self) -> list[Plugin]:
        """The loose files' plugins. Their ids depend on all others, which are read only if there is a loose file."""
        return [plugin for plugin in self.discover().values() if plugin.origin == "loose"] if self._loose() else []

    def managed(self) -> list[Plugin]:
        """The plugins that a policy requires or trusts, of which the person's own files may say nothing."""
        if not any(file.required or file.locked for file in self.policies.read().files):
            return []
        return [each for each in self.discover().values() if each.managed.required_by or each.managed.trusted_by]

    def _loose(self) -> list[Plugin]:
        names = (name for name in _names_in(self._extensions, folders=False) if name.endswith(".py") and name[0] != "_")
        return [_not_workspace(self.reader.loose(self._extensions / name)) for name in names]

    def _third_party(
        self, project: list[Path], installed: Iterable[str] | None, needed: Needed | None
    ) -> Iterator[Plugin]:
        found = set()
        for id, place in workspace.find(project):
            if id not in found and place != self.roots.state:
                plugin = self.reader.workspace(place, id)
                if id != workspace.CLAUDE_WORKSPACE or plugin.files or plugin.error:  # most `.claude/` hold only text
                    found.add(id)
                    yield plugin
        names = _names_in(self._installed, folders=True) if installed is None else installed
        plugins = {name: _not_workspace(self.reader.installed(self._installed / name, needed)) for name in names}
        yield from (plugin for name, plugin in plugins.items() if name == plugin.id)
        yield from (plugin for name, plugin in plugins.items() if name != plugin.id)  # no stray copy hides an original
        for name in _names_in(self._synced, folders=True):
            if not is_conflict_copy(name):
                yield _not_workspace(self.reader.in_place(self._synced / name, "folder"))
        yield from self._loose()


def is_unreserved(plugin: Plugin) -> bool:
    """Whether it is one of ours whose id is not reserved. Another with that id may be a guard, so it keeps it."""
    return plugin.origin == "builtin" and plugin.id not in _RESERVED


def _renamed(plugin: Plugin, id: str) -> Plugin:
    return plugin.replace(description=plugin.description.replace(id=id))


def _not_workspace(plugin: Plugin) -> Plugin:
    if plugin.id not in workspace.KINDS:
        return plugin
    return plugin.replace(error=f"The id {plugin.id} is kept for a working folder's own plugin. Rename it.", hash=None)


def _names_in(place: Path, *, folders: bool) -> list[str]:
    names = []
    with storing(place), suppress(FileNotFoundError), os.scandir(place) as entries:
        names = sorted(each.name for each in entries if is_folder(each) == folders and not each.name.startswith("."))
    for name in names:
        if well_formed(name) != name:  # it could be a guard, so it is not passed over
            raise StorageError(f"The name {name!r} in {place} is not UTF-8.", "Rename it.")
    return names
