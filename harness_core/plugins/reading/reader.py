"""Making a `Plugin` of a folder and its dependencies, wherever each of the two lies."""

import os
import sys
from pathlib import Path, PurePosixPath

from blake3 import blake3

from harness_core.plugins import workspace
from harness_core.plugins.plugin import Description, Origin, Plugin
from harness_core.plugins.reading import tree
from harness_core.plugins.reading.scanner import Layout, Scan, Scanner


class PluginReader:
    """An installed plugin holds its dependencies. A folder that is used where it lies may be synced or cloned, so its
    dependencies are kept in the state folder, and those that it brings along are never believed."""

    def __init__(self, state_dir: Path, scanner: Scanner) -> None:
        self._state_dir = state_dir
        self._scanner = scanner

    def installed(self, path: Path) -> Plugin:
        return self._with_dependencies(_plugin(self._scanner.scan(path), "installed", path), path / tree.DEPENDENCIES)

    def in_place(self, path: Path, origin: Origin) -> Plugin:
        return self._completed(_plugin(self._scanner.scan(path), origin, path))

    def loose(self, file: Path) -> Plugin:
        scan = self._scanner.scan(file.parents[1], "loose", only=f"{file.parent.name}/{file.name}")
        return _plugin(scan, "loose", file).replace(vouched=True, on_by_default=True)

    def workspace(self, path: Path) -> Plugin:
        scan = self._scanner.scan(path, "workspace")
        plugin = _plugin(scan, "workspace", path).replace(site=workspace.site_of(path), on_by_default=True)
        return self._completed(plugin.replace(description=scan.description.replace(id=workspace.WORKSPACE)))

    def place_for(self, plugin: Plugin) -> Path:
        """Where the dependencies that a plugin now asks for belong. Asking for others leads to another place."""
        assert plugin.path
        if plugin.origin == "installed":
            return plugin.path / tree.DEPENDENCIES
        asked = [sys.implementation.cache_tag, *plugin.description.dependencies]
        if plugin.origin == "workspace":
            folders = (package_path(plugin.path, package) for package in plugin.description.dependencies)
            asked += [self._scanner.scan(f).hash or "" for f in folders if f and os.path.isfile(f / "pyproject.toml")]
        return self.places_of(plugin) / blake3("\0".join(asked).encode()).hexdigest(12)

    def places_of(self, plugin: Plugin) -> Path:
        return self._state_dir / "dependencies" / (f"{plugin.id}@run" if plugin.origin == "run" else plugin.key)

    def own(self, plugin: Plugin) -> Scan:
        """A plugin's own files, without its dependencies."""
        assert plugin.path
        return self._scanner.scan(plugin.path, layouts_of(plugin)[0])

    def with_dependencies_in(self, plugin: Plugin, folder: Path) -> Plugin:
        own = self.own(plugin)
        return self._with_dependencies(
            plugin.replace(description=own.description, hash=own.hash, error=own.error), folder
        )

    def _completed(self, plugin: Plugin) -> Plugin:
        return self._with_dependencies(plugin, self.place_for(plugin)) if plugin.description.dependencies else plugin

    def _with_dependencies(self, plugin: Plugin, folder: Path) -> Plugin:
        about = plugin.description
        if plugin.error:
            return plugin
        if os.path.isdir(folder):
            return joined(plugin, folder, self._scanner.scan(folder, layouts_of(plugin)[1]))
        if not about.dependencies:
            return plugin
        problem = f"Its dependencies are not fetched yet. Run: harness plugins update {plugin.id}"
        return plugin.replace(unfetched=True, description=about.replace(problems=(*about.problems, problem)))


def layouts_of(plugin: Plugin) -> tuple[Layout, Layout]:
    """How a plugin's own files are read, and how its dependencies are."""
    if plugin.origin == "workspace":
        return "workspace", "packages"
    return "loose" if plugin.origin == "loose" else "project", "dependencies"


def package_path(place: Path, address: str) -> Path | None:
    """The file or folder that a workspace's package names, from beside `.harness/` or else from inside it."""
    paths = (os.path.abspath(base / os.path.expanduser(address)) for base in (place.parent, place))
    return next((Path(path) for path in paths if os.path.exists(path)), None) if address.isprintable() else None


def joined(plugin: Plugin, folder: Path, dependencies: Scan) -> Plugin:
    if dependencies.error or plugin.hash is None:
        return plugin.replace(hash=None, error=f"Its dependencies cannot be used. {dependencies.error}")
    return plugin.replace(
        description=including(plugin.description, tree.DEPENDENCIES, dependencies.description),
        hash=tree.joined(plugin.hash, dependencies.hash if dependencies.files else None),
        dependencies=folder,
    )


def including(whole: Description, folder: str, part: Description) -> Description:
    """A plugin with what another, in one of its folders, brings. Permissions are never taken over."""
    moved = (item.replace(path=item.path and str(PurePosixPath(folder, item.path))) for item in part.contributions)
    return whole.replace(
        entries=(*whole.entries, *part.entries),
        import_paths=(*whole.import_paths, *(str(PurePosixPath(folder, path)) for path in part.import_paths)),
        settings=part.settings | whole.settings,
        contributions=(*whole.contributions, *moved),
        guard=whole.guard or part.guard,
        problems=(*whole.problems, *part.problems),
    )


def _plugin(scan: Scan, origin: Origin, path: Path) -> Plugin:
    return Plugin(scan.description, origin, path, scan.hash, scan.files, scan.error)
