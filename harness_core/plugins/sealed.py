"""Sealed copies: exactly the bytes that were hashed, and the only place that workers import from."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from harness_core.errors import Conflict, PluginError
from harness_core.plugins import tree
from harness_core.plugins.plugin import Description, Plugin
from harness_core.plugins.reader import Scan, Scanner, joined, layouts_of
from harness_core.plugins.staging import scratch_in
from harness_core.storage import forks
from harness_core.storage.document import Document, Versioned, save
from harness_core.storage.files import create, holding, locked, storing
from harness_core.storage.names import new_id


class _Compiled(Versioned):
    """Says that dependencies with the hash `plain` have the hash `compiled` with the bytecode that we made of them."""

    plain: str = ""
    compiled: str = ""
    python: str = ""


class SealedCopies:
    """The sealed copies, a folder for each hash. `wanted` gives the hashes whose copies must stay."""

    def __init__(self, state_dir: Path, scanner: Scanner, wanted: Callable[[], set[str]]) -> None:
        self._state_dir = state_dir
        self._folder = state_dir / "sealed"
        self._scanner = scanner
        self._wanted = wanted
        self._leases = Leases(state_dir / "run/sealed")

    def copy_of(self, plugin: Plugin) -> Plugin:
        """The plugin as its sealed copy describes it. The copy is checked, and made if it is missing or damaged."""
        if plugin.error or plugin.hash is None or plugin.path is None:
            raise PluginError(f"{plugin.id} is broken. {plugin.error}")
        self._leases.take(plugin.key, plugin.hash)
        if (copy := self.stored(plugin, plugin.hash)) is None:
            with locked(self._folder):
                copy = self.stored(plugin, plugin.hash) or self._seal(plugin, self._folder / plugin.hash)
            if plugin.vouched:  # each edit makes a new copy, with no command that would clear the old one
                self.sweep()
        self._scanner.save()
        return copy

    def folder_of(self, plugin: Plugin) -> Path:
        return self._folder / str(plugin.hash)

    def stored(self, plugin: Plugin, hash: str) -> Plugin | None:
        """The plugin as it was when it had this hash, if that copy is there and whole."""
        copy = self._read(plugin, self._folder / hash)
        return copy if copy.hash == hash else None

    def description_of(self, hash: str) -> Description:
        """What a copy's own files say. If there is no such copy, it says nothing."""
        return self._scanner.scan(self._folder / hash, sealed=True).description

    def release(self, plugin: Plugin) -> None:
        self._leases.drop(plugin.key)

    def sweep(self) -> None:
        """Clear the copies that are not trusted, not of a plugin as it is now, and not in use by any process."""
        with scratch_in(self._state_dir) as scratch, locked(self._folder):
            names = {path.name for path in self._folder.glob("*")}
            for name in names and names - self._wanted() - self._leases.held():
                scratch.discard(self._folder / name)

    def close(self) -> None:
        self._leases.close()

    def _read(self, plugin: Plugin, folder: Path) -> Plugin:
        own = self._scanner.scan(folder, layouts_of(plugin)[0], sealed=True, name=plugin.id)
        about = own.description.replace(id=plugin.id, title=plugin.description.title)
        copy = plugin.replace(description=about, path=folder, hash=own.hash, files=own.files, dependencies=None)
        scan = self._dependencies(plugin, folder)
        return joined(copy, folder / tree.DEPENDENCIES, scan) if scan else copy

    def _dependencies(self, plugin: Plugin, folder: Path) -> Scan | None:
        """A copy's dependencies, with the hash that they have without our bytecode, if neither has changed."""
        if not os.path.lexists(folder / tree.DEPENDENCIES):
            return None
        scan = self._scanner.scan(folder / tree.DEPENDENCIES, layouts_of(plugin)[1], sealed=True)
        note = Document(folder / tree.RECORD, _Compiled, cache=True).read()
        ours = (note.compiled, note.python) == (scan.hash, sys.implementation.cache_tag)
        return scan.replace(hash=note.plain) if ours else scan

    def _seal(self, plugin: Plugin, target: Path) -> Plugin:
        assert plugin.path
        with scratch_in(self._state_dir) as scratch:
            folder = scratch.folder(target.name)
            tree.copy(plugin.path.parents[1] if plugin.origin == "loose" else plugin.path, plugin.files, folder)
            if plugin.dependencies:
                self._copy_dependencies(plugin, plugin.dependencies, folder)
                tree.link_node_modules(folder)
            if (copy := self._read(plugin, folder)).hash != plugin.hash:
                raise Conflict(f"{plugin.id} changed while it was being read. {copy.error or ''}", "Try again.")
            scratch.publish(folder, target)
        return copy.replace(path=target, dependencies=copy.dependencies and target / tree.DEPENDENCIES)

    def _copy_dependencies(self, plugin: Plugin, source: Path, folder: Path) -> None:
        """Copy them with their bytecode, from another sealed copy if one has the same: an edit seldom changes them."""
        from harness_core.plugins.bytecode import compile_all

        target, layout = folder / tree.DEPENDENCIES, layouts_of(plugin)[1]
        scan = self._scanner.scan(source, layout)
        for other in self._folder.glob(f"*/{tree.RECORD}"):
            note = Document(other, _Compiled, cache=True).read()
            same = self._dependencies(plugin, other.parent) if note.plain == scan.hash else None
            if same and same.hash == scan.hash:
                tree.copy(other.parent / tree.DEPENDENCIES, same.files, target)
                save(folder / tree.RECORD, note, durable=False)
                return
        tree.copy(source, scan.files, target)
        plain = self._scanner.scan(target, layout, sealed=True)
        if plain.hash and compile_all(target, plain.files):
            compiled = self._scanner.scan(target, layout, sealed=True).hash or ""
            note = _Compiled(plain=plain.hash, compiled=compiled, python=sys.implementation.cache_tag)
            save(folder / tree.RECORD, note, durable=False)


class Leases:
    """The sealed copies that each process uses, in a file that it keeps locked, so that none is cleared under it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        forks.in_each_process(self._reset)

    def _reset(self) -> None:
        self._path = self._folder / new_id()
        self._hashes: dict[str, str] = {}
        self._held: ExitStack | None = None
        self._lock = threading.Lock()

    def take(self, key: str, hash: str) -> None:
        """Use this copy of a plugin, in the place of any earlier one."""
        with self._lock:
            if self._hashes.get(key) != hash:
                self._hashes[key] = hash
                self._write()

    def drop(self, key: str) -> None:
        with self._lock:
            if self._hashes.pop(key, None):
                self._write()

    def held(self) -> set[str]:
        """The hashes that any process uses. The lists of dead ones are deleted."""
        hashes: set[str] = set()
        with locked(self._folder):
            for path in self._folder.glob("*"):
                with suppress(FileNotFoundError):
                    try:
                        with holding(os.open(path, os.O_RDWR), wait=False):
                            path.unlink()
                    except BlockingIOError:
                        hashes.update(path.read_text().split())
        return hashes

    def close(self) -> None:
        with self._lock:
            held, self._held, self._hashes = self._held, None, {}
            if held:
                held.close()

    def _write(self) -> None:
        with locked(self._folder), storing(self._path):
            if self._held is None:
                with ExitStack() as held:
                    held.enter_context(holding(create(str(self._path), os.O_WRONLY)))
                    held.callback(self._path.unlink, missing_ok=True)
                    self._held = held.pop_all()
            self._path.write_text(" ".join(self._hashes.values()))
