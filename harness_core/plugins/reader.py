"""Making a `Plugin` of a folder and its dependencies, at the cost of one `stat` a file while nothing changes."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from blake3 import blake3

from harness_core.errors import PluginError, StorageError
from harness_core.plugins import tree, workspace
from harness_core.plugins.plugin import (
    FEW_FINDINGS,
    Description,
    Layout,
    Origin,
    Plugin,
    combined,
    fallback_id,
)
from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import is_settled, stamp, write_atomic
from harness_core.storage.forks import in_each_process
from hookspecs.frozen import Frozen

_SEARCHED = ("project", "workspace", "pi-workspace")
"""The layouts that have findings: not libraries, and not the person's own loose files."""
_THIS_ABI = f"cp{sys.version_info.major}{sys.version_info.minor}{sys.abiflags}"
_EARLIER_PYTHONS = [f"cpython-3{minor}" for minor in range(11, sys.version_info.minor)]

type Needed = Callable[[Plugin], bool]


class Scan(Frozen, frozen=True, omit_defaults=True):
    """What a folder held when it was read. With an `error` it is no usable plugin."""

    description: Description
    hash: str | None = None
    files: tuple[str, ...] = ()
    error: str | None = None
    abis: tuple[str, ...] = ()
    """The versions of Python that its wheels were compiled for, such as `cp311`."""

    @property
    def fits_this_python(self) -> bool:
        return all(abi == _THIS_ABI for abi in self.abis)


class _Remembered(Frozen, frozen=True):
    scan: Scan
    folders: tuple[str, ...]
    signature: str
    """Empty if the files were too new for `stat` to show a further change."""
    content: str = ""
    """For one of the harness's own copies, what stands for all that the scan depends on."""


class _ScanCache(Versioned):
    installation: str = ""
    scans: dict[str, _Remembered] = {}


class Scanner:
    """Reads and hashes a plugin's folder, and remembers the result for as long as `stat` shows no change.

    The staged, installed and sealed copies of the same bytes are each hashed, and read only once. No other folder
    shares its reading, since whoever can write there could swap a file between the hashing and the reading.
    """

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "cache/plugin-scans.json"
        self._staging = f"{state_dir}/staging/"
        self._own_copies = self._staging, f"{state_dir}/installed/", f"{state_dir}/sealed/"
        self._installation = f"{__file__} {stamp(__file__)}"  # another release may read the same manifest differently
        stored = Document(self._path, _ScanCache, cache=True).read()
        self._scans = stored.scans if stored.installation == self._installation else {}
        self._by_content = {known.content: known.scan for known in self._scans.values() if known.content}
        self._unsaved = False
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def scan(
        self, folder: Path, layout: Layout = "project", *, sealed: bool = False, name: str = "", only: str = ""
    ) -> Scan:
        """In a `sealed` folder every file counts. With `only`, that one file does. `name` stands for the folder's."""
        key = f"{layout}\n{sealed} {name}\n{folder}\n{only}"
        if (known := self._scans.get(key)) and known.signature:
            with suppress(OSError):
                if _signature(str(folder), known.folders + known.scan.files)[0] == known.signature:
                    return known.scan
        try:
            return self._read(key, folder, layout, name or folder.name, sealed, only)
        except (OSError, PluginError) as error:
            return Scan(Description(fallback_id(Path(only).stem or folder.name)), error=str(error))

    def save(self) -> None:
        """Keep what was learnt for the next process."""
        with self._lock, suppress(StorageError):
            if self._unsaved:
                self._unsaved = False
                scans = {key: scan for key, scan in self._scans.copy().items() if _is_there(key)}
                content = msgspec.json.encode(_ScanCache(installation=self._installation, scans=scans))
                write_atomic(self._path, content, durable=False)

    def _read(self, key: str, folder: Path, layout: Layout, name: str, sealed: bool, only: str) -> Scan:
        started = time.time_ns()
        files, folders = _select(folder, layout, sealed, only)
        hash = tree.digest(folder, files)
        content = f"{layout} {hash} {name}" if str(folder).startswith(self._own_copies) else ""
        scan = self._by_content.get(content) or _described(folder, layout, name, files, hash)
        signature, changed = _signature(str(folder), folders + files)
        if changed >= started:
            return scan
        if content:
            self._by_content[content] = scan
        signature = signature if is_settled(changed, started) else ""
        if (signature or content) and not str(folder).startswith(self._staging):
            self._scans[key] = _Remembered(scan, tuple(folders), signature, content)
            self._unsaved = True
        return scan


def _select(folder: Path, layout: Layout, sealed: bool, only: str) -> tree.Selection:
    from harness_core.plugins import formats

    if not only:
        return tree.select(folder, lambda entry: True) if sealed else formats.select(folder, layout)
    if (folder / only).is_symlink() or not only.isprintable():
        raise PluginError(f"{only!r} must be a regular file with a plain name, not a link.")
    return tree.Selection([only], [])


def _described(folder: Path, layout: Layout, name: str, files: list[str], hash: str) -> Scan:
    from harness_core.plugins import formats
    from harness_core.plugins.review.findings import findings_in

    description = formats.describe(folder, files, layout, name)
    if layout in _SEARCHED:
        description = description.replace(findings=findings_in(folder, files, FEW_FINDINGS))
    return Scan(description, hash, tuple(files), abis=formats.abis_in(folder, files))


def _is_there(key: str) -> bool:
    return os.path.exists("/".join(key.split("\n")[2:]))


def _signature(folder: str, paths: Iterable[str]) -> tuple[str, int]:
    """A hash of what `stat` says of the paths, and the time of the latest change."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        statuses = [os.lstat(path, dir_fd=descriptor) for path in paths]
    finally:
        os.close(descriptor)
    stamps = [(status.st_ctime_ns, status.st_mtime_ns, status.st_ino, status.st_size) for status in statuses]
    return blake3(msgspec.json.encode(stamps)).hexdigest(16), max(stamps)[0]


class PluginReader:
    """Makes a `Plugin` of a folder and its dependencies.

    An installed plugin holds its dependencies. A folder that is used where it lies may be synced or cloned, so its
    dependencies are kept in the state folder, and those that it brings along are never believed.
    """

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self.scanner = Scanner(state_dir)

    def installed(self, path: Path, needed: Needed | None = None) -> Plugin:
        plugin = _plugin(own := self.scanner.scan(path), "installed", path)
        if needed and own.description.has_dependencies and not needed(plugin):
            return plugin.replace(hash=None)
        plugin = self._with_dependencies(plugin, f"{path}/{tree.DEPENDENCIES}")
        folder = plugin.dependencies
        if plugin.error or (own.fits_this_python and (not folder or self._fits(plugin, folder))):
            return plugin
        fix = f"Run: harness plugins update {plugin.id}"
        return plugin.replace(error=f"It was installed with code that is compiled for another version of Python. {fix}")

    def in_place(self, path: Path, origin: Origin) -> Plugin:
        return self._completed(_plugin(self.scanner.scan(path), origin, path))

    def loose(self, file: Path) -> Plugin:
        scan = self.scanner.scan(file.parents[1], "loose", only=f"{file.parent.name}/{file.name}")
        return _plugin(scan, "loose", file).replace(vouched=True, on_by_default=True)

    def workspace(self, path: Path, id: str) -> Plugin:
        scan = self.scanner.scan(path, workspace.KINDS[id].layouts[0])
        plugin = _plugin(scan, "workspace", path).replace(site=workspace.site_of(path), on_by_default=True)
        return self._completed(plugin.replace(description=scan.description.replace(id=id)))

    def place_for(self, plugin: Plugin, python: str = sys.implementation.cache_tag) -> Path:
        """Where the dependencies that a plugin now asks for belong. Asking for others leads to another place."""
        assert plugin.path
        asked = [python, *plugin.description.dependencies]
        asked += map("@".join, plugin.description.node_modules.items())
        if plugin.origin == "workspace":
            is_project = _is_python if plugin.id == workspace.WORKSPACE else Path.is_dir
            folders = (package_path(plugin.path, package) for package in plugin.description.dependencies)
            asked += [self.scanner.scan(f).hash or "" for f in folders if f and is_project(f)]
        return self.places_of(plugin) / blake3("\0".join(asked).encode()).hexdigest(12)

    def places_of(self, plugin: Plugin) -> Path:
        return self._state_dir / "dependencies" / plugin.cache_key

    def own(self, plugin: Plugin) -> Scan:
        """A plugin's own files, without its dependencies."""
        assert plugin.path
        return self.scanner.scan(plugin.path, layouts_of(plugin)[0])

    def with_dependencies_in(self, plugin: Plugin, folder: Path) -> Plugin:
        own = self.own(plugin)
        return self._with_dependencies(
            plugin.replace(description=own.description, hash=own.hash, error=own.error), folder
        )

    def _completed(self, plugin: Plugin) -> Plugin:
        """Dependencies that were fetched under an earlier Python still serve, unless they are compiled for it."""
        if not plugin.description.has_dependencies:
            return plugin
        if not os.path.isdir(place := self.place_for(plugin)):
            earlier = (self.place_for(plugin, python) for python in _EARLIER_PYTHONS)
            place = next((each for each in earlier if os.path.isdir(each) and self._fits(plugin, each)), place)
        return self._with_dependencies(plugin, place)

    def _fits(self, plugin: Plugin, dependencies: Path) -> bool:
        return self.scanner.scan(dependencies, layouts_of(plugin)[1]).fits_this_python

    def _with_dependencies(self, plugin: Plugin, folder: str | Path) -> Plugin:
        about = plugin.description
        if plugin.error:
            return plugin
        if os.path.isdir(folder):
            return joined(plugin, Path(folder), self.scanner.scan(Path(folder), layouts_of(plugin)[1]))
        if not about.has_dependencies:
            return plugin
        problem = f"Its dependencies are not fetched yet. Run: harness plugins update {plugin.id}"
        # A Claude Code plugin may have been installed, and locked, without its npm packages.
        unfetched = plugin.origin != "installed" or bool(about.dependencies or about.needs_node)
        return plugin.replace(unfetched=unfetched, description=about.replace(problems=(*about.problems, problem)))


def layouts_of(plugin: Plugin) -> tuple[Layout, Layout]:
    """How a plugin's own files are read, and how its dependencies are."""
    if plugin.origin == "workspace":
        return workspace.KINDS[plugin.id].layouts
    return "loose" if plugin.origin == "loose" else "project", "dependencies"


def _is_python(folder: Path) -> bool:
    return os.path.isfile(folder / "pyproject.toml")


def package_path(place: Path, address: str) -> Path | None:
    """The file or folder that a workspace's package names, from beside `.harness/` or else from inside it."""
    paths = (os.path.abspath(base / os.path.expanduser(address)) for base in (place.parent, place))
    return next((Path(path) for path in paths if os.path.exists(path)), None) if address.isprintable() else None


def joined(plugin: Plugin, folder: Path, dependencies: Scan) -> Plugin:
    if dependencies.error or plugin.hash is None:
        return plugin.replace(hash=None, error=f"Its dependencies cannot be used. {dependencies.error}")
    return plugin.replace(
        description=combined(plugin.description, tree.DEPENDENCIES, dependencies.description),
        hash=tree.joined(plugin.hash, dependencies.hash if dependencies.files else None),
        dependencies=folder,
    )


def _plugin(scan: Scan, origin: Origin, path: Path) -> Plugin:
    return Plugin(scan.description, origin, path, scan.hash, scan.files, scan.error)
