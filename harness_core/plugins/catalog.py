"""Finding plugins, in the chosen places and never on `sys.path` at large."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import msgspec

from harness_core.errors import NotFound, PluginError, StorageError, UsageError
from harness_core.plugins import workspace
from harness_core.plugins.folders import Folders
from harness_core.plugins.manifest import ENTRY_POINT_GROUP, MANIFEST, Manifest, with_manifest
from harness_core.plugins.plugin import (
    Contribution,
    Description,
    Permissions,
    Plugin,
    fallback_id,
    normalised,
    plugin_id,
)
from harness_core.plugins.policy import Policies
from harness_core.plugins.reader import PluginReader, Scanner
from harness_core.storage.files import storing
from harness_core.storage.names import is_conflict_copy
from harness_core.storage.roots import Roots
from harness_core.storage.text import read_toml
from harness_core.worker.contract import carrier_of
from hookspecs import RegisterTool, hookimpl
from hookspecs.text import well_formed


class Catalog:
    """The plugins that are there now: the program's own, the installed ones, and those used where they lie."""

    def __init__(
        self, roots: Roots, scanner: Scanner, in_process: Iterable[Plugin], folders: Folders, policies: Policies
    ) -> None:
        self.roots = roots
        self.policies = policies
        self._scanner = scanner
        self._in_process = list(in_process)
        self.reader = PluginReader(roots.state, scanner)
        self._folders = folders

    def discover(self, cwd: Path | None = None, *, installed: Iterable[str] | None = None) -> dict[str, Plugin]:
        """Every plugin by id, as its files are now. Of two with one id, the first found wins and says so.

        With `installed`, only the folders of those names are read in `state/installed/`.
        """
        found: dict[str, Plugin] = {}
        plugins = (*self._in_process, *self._folders(cwd), *self._third_party(cwd, installed))
        taken = {plugin.id for plugin in plugins if not gives_way(plugin)}
        for plugin in plugins:
            if gives_way(plugin) and plugin.id in taken:
                plugin = _renamed(plugin, f"{plugin.id}-builtin")
            while plugin.origin == "loose" and plugin.id in found:  # it is on unasked, and may be a guard
                plugin = _renamed(plugin, f"{plugin.id}-loose")
            if (first := found.setdefault(plugin.id, plugin)) is not plugin:
                problems = (*first.description.problems, f"{plugin.path} has the same id and is not used.")
                found[plugin.id] = first.replace(description=first.description.replace(problems=problems))
        self._scanner.save()
        policy = self.policies.read()
        return {id: policy.applied(plugin) for id, plugin in found.items()} if policy.files else found

    def get(self, id: str, cwd: Path | None = None) -> Plugin:
        name = normalised(id)
        if name in _names_in(self.roots.state / "installed", folders=True):
            plugin = self.discover(cwd, installed=[name]).get(name)
            if plugin and plugin.origin == "installed":
                return plugin
        if (plugin := (found := self.discover(cwd)).get(name)) is None:
            raise NotFound.among("plugin", id, found, "Run: harness plugins list")
        return plugin

    def again(self, plugin: Plugin) -> Plugin:
        """That one plugin as its files are now. If they are gone, it has an `error`."""
        return self.policies.read().applied(self._read_again(plugin))

    def _read_again(self, plugin: Plugin) -> Plugin:
        if plugin.path is None or not plugin.third_party:
            return plugin
        if plugin.origin in ("folder", "run"):
            return self.reader.in_place(plugin.path, plugin.origin).replace(vouched=plugin.vouched)
        if plugin.origin == "loose":
            return _renamed(self.reader.loose(plugin.path), plugin.id)
        if plugin.origin == "workspace":
            return self.reader.workspace(plugin.path, plugin.id)
        return self.reader.installed(plugin.path)

    def loose(self) -> list[Plugin]:
        """Their ids depend on those of all other plugins, which are read only if there is a loose file."""
        return [plugin for plugin in self.discover().values() if plugin.origin == "loose"] if self._loose() else []

    def managed(self) -> list[Plugin]:
        """Those that a policy requires or trusts, of which the person's own files may say nothing."""
        if not any(file.required or file.locked for file in self.policies.read().files):
            return []
        return [each for each in self.discover().values() if each.managed.required_by or each.managed.trusted_by]

    def _loose(self) -> list[Plugin]:
        folder = self.roots.state / "extensions"
        names = (name for name in _names_in(folder, folders=False) if name.endswith(".py") and name[0] != "_")
        return [_not_workspace(self.reader.loose(folder / name)) for name in names]

    def _third_party(self, cwd: Path | None, installed: Iterable[str] | None) -> Iterator[Plugin]:
        state, data = self.roots.state, self.roots.data
        for id, place in workspace.find(cwd) if cwd else ():
            if place != state:
                plugin = self.reader.workspace(place, id)
                if id != workspace.CLAUDE_WORKSPACE or plugin.files or plugin.error:  # most `.claude/` hold only text
                    yield plugin
        names = _names_in(state / "installed", folders=True) if installed is None else installed
        plugins = [_not_workspace(self.reader.installed(state / "installed" / name)) for name in names]
        yield from sorted(plugins, key=lambda plugin: plugin.path is None or plugin.path.name != plugin.id)
        for name in _names_in(data / "plugins", folders=True):
            if not is_conflict_copy(name):
                yield _not_workspace(self.reader.in_place(data / "plugins" / name, "folder"))
        yield from self._loose()


def gives_way(plugin: Plugin) -> bool:
    """Whether it is one of ours whose id is not reserved. Another with that id may be a guard, so it keeps it."""
    return plugin.origin == "builtin" and plugin.id in ("modes", "sandbox", "subagent", "tasks")


def _renamed(plugin: Plugin, id: str) -> Plugin:
    return plugin.replace(description=plugin.description.replace(id=id))


def _not_workspace(plugin: Plugin) -> Plugin:
    if plugin.id not in workspace.KINDS:
        return plugin
    return plugin.replace(error=f"The id {plugin.id} is kept for a working folder's own plugin. Rename it.", hash=None)


def _names_in(place: Path, *, folders: bool) -> list[str]:
    names = []
    with storing(place), suppress(FileNotFoundError), os.scandir(place) as entries:
        names = sorted(each.name for each in entries if each.is_dir() == folders and not each.name.startswith("."))
    for name in names:
        if well_formed(name) != name:  # it could be a guard, so it is not passed over
            raise StorageError(f"The name {name!r} in {place} is not UTF-8.", "Rename it.")
    return names


DISTRIBUTION = "harness-host"


class _OwnManifest(Manifest, frozen=True):
    """The keys that only the harness's own plugins may use."""

    required: str | None = None
    enabled: bool = True
    agents: tuple[str, ...] = ()
    """The files in its `agents/`. They are named so that start-up lists no folder."""


def own_plugin(id: str, folder: Path, objects: Callable[[], Sequence[object]], version: str = "") -> Plugin:
    manifest = read_toml(folder / MANIFEST, _OwnManifest, PluginError)
    agents = tuple(Contribution("agent", name.removesuffix(".md"), f"agents/{name}") for name in manifest.agents)
    description = with_manifest(Description(id, version=version, contributions=agents), manifest)
    return Plugin(
        description, "builtin", folder, objects=objects, required=manifest.required, on_by_default=manifest.enabled
    )


def builtin_plugins() -> Iterator[Plugin]:
    """The entry points of this distribution, and of no other."""
    from importlib_metadata import Distribution, distribution

    folders = [entry for entry in sys.path if os.path.isdir(entry or ".")]  # any other would be tried as a zip file
    ours = next(iter(Distribution.discover(name=DISTRIBUTION, path=folders)), None) or distribution(DISTRIBUTION)
    for point in ours.entry_points.select(group=ENTRY_POINT_GROUP):
        spec = find_spec(point.module)
        assert spec and spec.origin
        yield own_plugin(point.name, Path(spec.origin).parent, _importer(point.module))


def application_plugins(plugins: Mapping[str, object] | Iterable[object]) -> Iterator[Plugin]:
    """Modules or objects with hooks, each under the id given for it, or else its own name.

    One may carry its `[permissions]` table as `harness_permissions`.
    """
    named = plugins.items() if isinstance(plugins, Mapping) else ((_name(plugin), plugin) for plugin in plugins)
    for name, plugin in named:
        if isinstance(plugin, str | Path):
            raise UsageError(
                f"plugins= takes modules and objects with hooks, not {plugin!r}.",
                "For a folder, use harness.plugins.install(), or sessions.run(plugins=[FOLDER]).",
            )
        id, plugin = plugin_id(name), carrier_of(plugin, {})
        try:
            permissions = msgspec.convert(getattr(plugin, "harness_permissions", {}), Permissions)
        except msgspec.ValidationError as error:
            raise UsageError(f"The harness_permissions of {id} are wrong: {error}.") from error
        about = Description(id, id, permissions=permissions)
        yield Plugin(about, "application", objects=[plugin].copy, on_by_default=True)


def tools_plugin(id: str, functions: Sequence[Callable[..., Any]]) -> Plugin:
    """The application's functions as tools. One may carry the options for `register` as its `tool_options`."""

    @hookimpl
    def register_tools(register: RegisterTool) -> None:
        for function in functions:
            register(function, **getattr(function, "tool_options", {}))

    objects = [SimpleNamespace(register_tools=register_tools)]
    return Plugin(Description(id), "application", objects=objects.copy, on_by_default=True)


def _importer(module: str) -> Callable[[], Sequence[object]]:
    return lambda: [import_module(module)]


def _name(plugin: object) -> str:
    return fallback_id(
        plugin.__name__ if isinstance(plugin, ModuleType | FunctionType | type) else type(plugin).__name__
    )
