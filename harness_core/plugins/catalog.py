"""Finding plugins, in the chosen places and never on `sys.path` at large."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness_core.errors import NotFound, StorageError
from harness_core.plugins import workspace
from harness_core.plugins.folders import Folders
from harness_core.plugins.plugin import Plugin, normalised
from harness_core.plugins.reading.reader import PluginReader
from harness_core.plugins.reading.scanner import Scanner
from harness_core.storage.files import storing
from harness_core.storage.names import is_conflict_copy
from harness_core.storage.roots import Roots
from hookspecs.text import well_formed


class Catalog:
    def __init__(self, roots: Roots, scanner: Scanner, in_process: Iterable[Plugin], folders: Folders) -> None:
        self._roots = roots
        self._scanner = scanner
        self._in_process = list(in_process)
        self.reader = PluginReader(roots.state, scanner)
        self._folders = folders

    def discover(self, cwd: Path | None = None, *, installed: Iterable[str] | None = None) -> dict[str, Plugin]:
        """Every plugin by id, as its files are now. Of two with one id, the first found wins and says so.

        With `installed`, only the folders of those names are read in `state/installed/`.
        """
        found: dict[str, Plugin] = {}
        for plugin in (*self._in_process, *self._folders(cwd), *self._third_party(cwd, installed)):
            while plugin.origin == "loose" and plugin.id in found:  # it is on unasked, and may be a guard
                plugin = _renamed(plugin, f"{plugin.id}-loose")
            if (first := found.setdefault(plugin.id, plugin)) is not plugin:
                problems = (*first.description.problems, f"{plugin.path} has the same id and is not used.")
                found[plugin.id] = first.replace(description=first.description.replace(problems=problems))
        self._scanner.save()
        return found

    def get(self, id: str, cwd: Path | None = None) -> Plugin:
        name = normalised(id)
        if name in _names_in(self._roots.state / "installed", folders=True):
            plugin = self.discover(cwd, installed=[name]).get(name)
            if plugin and plugin.origin == "installed":
                return plugin
        if (plugin := (found := self.discover(cwd)).get(name)) is None:
            raise NotFound.among("plugin", id, found, "Run: harness plugins list")
        return plugin

    def again(self, plugin: Plugin) -> Plugin:
        """That one plugin as its files are now. If they are gone, it has an `error`."""
        if plugin.path is None or not plugin.third_party:
            return plugin
        if plugin.origin in ("folder", "run"):
            return self.reader.in_place(plugin.path, plugin.origin).replace(vouched=plugin.vouched)
        if plugin.origin == "loose":
            return _renamed(self.reader.loose(plugin.path), plugin.id)
        return (self.reader.installed if plugin.origin == "installed" else self.reader.workspace)(plugin.path)

    def loose(self) -> list[Plugin]:
        """Their ids depend on those of all other plugins, which are read only if there is a loose file."""
        return [plugin for plugin in self.discover().values() if plugin.origin == "loose"] if self._loose() else []

    def _loose(self) -> list[Plugin]:
        folder = self._roots.state / "extensions"
        names = (name for name in _names_in(folder, folders=False) if name.endswith(".py") and name[0] != "_")
        return [_not_workspace(self.reader.loose(folder / name)) for name in names]

    def _third_party(self, cwd: Path | None, installed: Iterable[str] | None) -> Iterator[Plugin]:
        state, data = self._roots.state, self._roots.data
        if cwd and (place := workspace.find(cwd)) and place != state:
            yield self.reader.workspace(place)
        names = _names_in(state / "installed", folders=True) if installed is None else installed
        plugins = [_not_workspace(self.reader.installed(state / "installed" / name)) for name in names]
        yield from sorted(plugins, key=lambda plugin: plugin.path is None or plugin.path.name != plugin.id)
        for name in _names_in(data / "plugins", folders=True):
            if not is_conflict_copy(name):
                yield _not_workspace(self.reader.in_place(data / "plugins" / name, "folder"))
        yield from self._loose()


def _renamed(plugin: Plugin, id: str) -> Plugin:
    return plugin.replace(description=plugin.description.replace(id=id))


def _not_workspace(plugin: Plugin) -> Plugin:
    if plugin.id != workspace.WORKSPACE:
        return plugin
    return plugin.replace(error="The id workspace is kept for a working folder's .harness/. Rename it.", hash=None)


def _names_in(place: Path, *, folders: bool) -> list[str]:
    names = []
    with storing(place), suppress(FileNotFoundError), os.scandir(place) as entries:
        names = sorted(each.name for each in entries if each.is_dir() == folders and not each.name.startswith("."))
    for name in names:
        if well_formed(name) != name:  # it could be a guard, so it is not passed over
            raise StorageError(f"The name {name!r} in {place} is not UTF-8.", "Rename it.")
    return names
