"""Reading a plugin's folder, at the cost of one `stat` for each file while nothing in it changes."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from blake3 import blake3

from harness_core.errors import PluginError, StorageError
from harness_core.plugins.plugin import Description, fallback_id
from harness_core.plugins.reading import tree
from harness_core.storage.document import Document, Versioned, save
from harness_core.storage.files import is_settled, stamp
from harness_core.storage.forks import in_each_process
from hookspecs.frozen import Frozen

Layout = Literal["project", "loose", "workspace", "dependencies", "packages"]
"""What a folder is read as. "packages" are the dependencies of a workspace, among which are whole plugins."""


class Scan(Frozen, frozen=True):
    """What a folder held when it was read. With an `error` it is no usable plugin."""

    description: Description
    hash: str | None = None
    files: tuple[str, ...] = ()
    error: str | None = None


class _Remembered(Frozen, frozen=True):
    scan: Scan
    folders: tuple[str, ...]
    signature: str


class _Cache(Versioned):
    installation: str = ""
    scans: dict[str, _Remembered] = {}


class Scanner:
    def __init__(self, cache: Path) -> None:
        self._path = cache
        self._installation = f"{__file__} {stamp(__file__)}"  # another release may read the same manifest differently
        stored = Document(cache, _Cache, cache=True).read()
        self._scans = stored.scans if stored.installation == self._installation else {}
        self._unsaved = False
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def scan(self, folder: Path, layout: Layout = "project", *, sealed: bool = False, only: str = "") -> Scan:
        """In a `sealed` folder every file counts. With `only`, that one file does."""
        key = f"{layout}\n{sealed}\n{folder}\n{only}"
        if known := self._scans.get(key):
            with suppress(OSError):
                if _signature(str(folder), known.folders + known.scan.files)[0] == known.signature:
                    return known.scan
        try:
            return self._read(key, folder, layout, sealed, only)
        except (OSError, PluginError) as error:
            return Scan(Description(fallback_id(Path(only).stem or folder.name)), error=str(error))

    def save(self) -> None:
        """Keep what was learnt for the next process."""
        with self._lock, suppress(StorageError):
            if self._unsaved:
                self._unsaved = False
                scans = {key: scan for key, scan in self._scans.copy().items() if _is_there(key)}
                save(self._path, _Cache(installation=self._installation, scans=scans), durable=False)

    def _read(self, key: str, folder: Path, layout: Layout, sealed: bool, only: str) -> Scan:
        from harness_core.plugins.reading import layouts

        started = time.time_ns()
        files, folders = layouts.select(folder, layout, sealed, only)
        description = layouts.describe(folder, layout, set(files))
        scan = Scan(description, tree.digest(folder, files), tuple(files))
        signature, changed = _signature(str(folder), folders + files)
        if is_settled(changed, started):
            self._scans[key] = _Remembered(scan, tuple(folders), signature)
            self._unsaved = True
        return scan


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
