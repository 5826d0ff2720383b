"""Sealed copies: exactly the bytes that were hashed, and the only place that workers import from."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from harness_core.errors import Conflict, PluginError
from harness_core.plugins.installing.staging import scratch_in
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.reading import tree
from harness_core.plugins.reading.reader import joined, layouts_of
from harness_core.plugins.reading.scanner import Scan, Scanner
from harness_core.plugins.trusting.leases import Leases
from harness_core.storage.document import Document, Versioned, save
from harness_core.storage.files import locked


class _Compiled(Versioned):
    """Says that dependencies with the hash `plain` have the hash `compiled` with the bytecode that we made of them."""

    plain: str = ""
    compiled: str = ""
    python: str = ""


class Sealed:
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

    def stored(self, plugin: Plugin, hash: str) -> Plugin | None:
        """The plugin as it was when it had this hash, if that copy is there and whole."""
        copy = self._read(plugin, self._folder / hash)
        return copy if copy.hash == hash else None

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
        own = self._scanner.scan(folder, layouts_of(plugin)[0], sealed=True)
        about = own.description.replace(id=plugin.id, title=plugin.description.title)
        copy = plugin.replace(description=about, path=folder, hash=own.hash, files=own.files, dependencies=None)
        scan = self._dependencies(plugin, folder)
        return joined(copy, folder / tree.DEPENDENCIES, scan) if scan else copy

    def _dependencies(self, plugin: Plugin, folder: Path) -> Scan | None:
        """With the hash that they have without our bytecode, as long as neither has changed."""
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
            if (copy := self._read(plugin, folder)).hash != plugin.hash:
                raise Conflict(f"{plugin.id} changed while it was being read. {copy.error or ''}", "Try again.")
            scratch.publish(folder, target)
        return copy.replace(path=target, dependencies=copy.dependencies and target / tree.DEPENDENCIES)

    def _copy_dependencies(self, plugin: Plugin, source: Path, folder: Path) -> None:
        from harness_core.plugins.trusting import bytecode

        target, layout = folder / tree.DEPENDENCIES, layouts_of(plugin)[1]
        scan = self._scanner.scan(source, layout)
        for other in self._folder.glob(f"*/{tree.RECORD}"):  # an edit or an update seldom changes the dependencies
            note = Document(other, _Compiled, cache=True).read()
            if (
                note.plain == scan.hash
                and (same := self._dependencies(plugin, other.parent))
                and same.hash == scan.hash
            ):
                tree.copy(other.parent / tree.DEPENDENCIES, same.files, target)
                return save(folder / tree.RECORD, note, durable=False)
        tree.copy(source, scan.files, target)
        plain = self._scanner.scan(target, layout, sealed=True)
        if plain.hash and bytecode.compile_all(target, plain.files):
            compiled = self._scanner.scan(target, layout, sealed=True).hash or ""
            note = _Compiled(plain=plain.hash, compiled=compiled, python=sys.implementation.cache_tag)
            save(folder / tree.RECORD, note, durable=False)
        return None
