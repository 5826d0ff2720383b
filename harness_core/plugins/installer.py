"""Putting plugins' files in place and taking them away, by hand or by a lock file. None of their code runs."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness_core.errors import Conflict, HarnessError, PluginError, Refused, StorageError, UsageError
from harness_core.plugins import lockfile, packages, tree
from harness_core.plugins.catalog import Catalog, gives_way
from harness_core.plugins.diffs import FileChange, instruction_changes
from harness_core.plugins.lockfile import ANY_PLATFORM, InstallRecord, Locked, record_in, record_of, versions_in
from harness_core.plugins.plugin import Plugin, fallback_id
from harness_core.plugins.settings import PluginSettings
from harness_core.plugins.sources import Job, SourceRef, wheels
from harness_core.plugins.sources.marketplaces import Marketplaces
from harness_core.plugins.trust import Trust
from harness_core.plugins.withdrawals import Withdrawals
from harness_core.plugins.workspace import KINDS
from harness_core.sandbox.process import without_credentials
from harness_core.storage.document import save
from harness_core.storage.files import locked
from harness_core.storage.names import new_id
from hookspecs.frozen import Frozen

type Diff = tuple[FileChange, ...]
"""What has changed in the text that instructs the model."""


class Outdated(Frozen, frozen=True):
    """A plugin that has a newer version, was withdrawn or revoked, or whose source cannot be asked."""

    id: str
    version: str
    latest: str | None = None
    """The version that `update` would give, if its files differ. It may have the same number, or none."""
    warning: str | None = None
    """Why this version should not be used."""
    error: str | None = None


class Installer:
    """The steps that fetch or move plugins' files, for the length of one `job`."""

    def __init__(self, catalog: Catalog, job: Job) -> None:
        self._catalog = catalog
        self._reader = catalog.reader
        self._job = job
        self._installed = job.roots.state / "installed"
        self._withdrawals = Withdrawals(job.roots.state)

    def install(self, address: str) -> str:
        """Put a plugin into `state/installed/`, and give its id. It is neither trusted nor attached."""
        package = packages.fetched(address, self._job)
        self._check_free(id := package.description.id)
        plugin = self._finished(package.folder, packages.complete(package, self._job))
        with locked(self._installed):
            self._check_free(id)
            self._put_in_place(plugin)
        return id

    def update(self, plugin: Plugin, address: str | None) -> Diff:
        """Fetch a plugin again or, if it is used where it lies, its dependencies. All that was said of it stays."""
        id = plugin.id
        if not plugin.third_party or plugin.origin == "loose":
            raise Refused(f"{id} was not installed, so there is nothing to update it from.")
        if plugin.origin != "installed":
            if address:
                raise UsageError(f"{id} is used where it lies, in {plugin.path}, so it takes no source.")
            self.fetch_dependencies(plugin)
            return ()
        if address is None and (file := self._catalog.policies.read().lock_of(id)):
            entry = lockfile.read(file)[id]
            if entry.is_met_by(plugin) and not plugin.managed.refusal:
                return ()
            return self._prepared(id, entry, plugin, file)() or ()
        if address is None and (source := record_of(plugin).source):
            address = source.address
        if address is None:
            raise UsageError(f"Where {id} came from is unknown.", f"Run: harness plugins update {id} SOURCE")
        if (package := packages.fetched(address, self._job)).description.id != id:
            raise Conflict(f"That source holds the plugin {package.description.id}, not {id}.")
        newer = self._finished(package.folder, packages.complete(package, self._job))
        with locked(self._installed):
            return self._put_in_place(newer, replacing=self._catalog.get(id))

    def fetch_dependencies(self, plugin: Plugin) -> None:
        if plugin.description.has_dependencies:
            self._put_dependencies(plugin, packages.dependencies_for(plugin, self._job))
        elif plugin.error:
            raise PluginError(f"{plugin.id} is broken. {plugin.error}")

    def remove(self, plugin: Plugin) -> None:
        """Delete an installed plugin, or move a person's own to the trash. A workspace's files and all data stay."""
        if not plugin.third_party or plugin.path is None:
            raise Refused(f"{plugin.id} is part of the program.", f"Run: harness plugins detach {plugin.id}")
        with locked(self._installed):
            if plugin.origin == "installed":
                self._job.scratch.discard(plugin.path)
            elif plugin.origin != "workspace":
                shutil.move(plugin.path, self._place_in_trash(plugin.path))
            if (places := self._reader.places_of(plugin)).exists():
                self._job.scratch.discard(places)

    def _check_free(self, id: str) -> None:
        if id in KINDS:
            raise Conflict(f"The id {id} is kept for a working folder's own plugin.")
        if (present := self._catalog.discover(installed=()).get(id)) and gives_way(present):
            present = None
        if present and not present.third_party:
            raise Conflict(f"{id} is the id of a part of the program.")
        if present or (self._installed / id).exists():
            raise Conflict(f"There is already a plugin {id}.", f"Run: harness plugins update {id} [SOURCE]")

    def _finished(self, folder: Path, record: InstallRecord) -> Plugin:
        """The plugin that was assembled in a scratch folder, with its record written."""
        if (plugin := self._reader.installed(folder)).error:
            raise PluginError(f"Cannot install {plugin.id}. {plugin.error}")
        record.hash = plugin.hash
        save(folder / tree.RECORD, record)
        self._catalog.policies.read().check_allowed(plugin)
        if record.locked is None and (withdrawn := self._withdrawals.of(plugin)):
            raise Refused(withdrawn, "To look for a later version, run: harness plugins marketplace update")
        return plugin

    def _put_in_place(self, plugin: Plugin, replacing: Plugin | None = None) -> Diff:
        assert plugin.path
        changes = instruction_changes(replacing, plugin) if replacing else ()
        target = replacing.path if replacing and replacing.path else self._installed / plugin.id
        if replacing and replacing.hash not in (record_of(replacing).hash, plugin.hash):
            shutil.copytree(target, kept := self._place_in_trash(target), symlinks=True)
            self._job.progress(f"The installed copy had been edited, and is kept in {kept}")
        self._job.scratch.publish(plugin.path, target)
        return changes

    def _put_dependencies(self, plugin: Plugin, folder: Path, locked_as: str | None = None) -> None:
        """They take the place of all that were fetched for this plugin before."""
        record, places = record_in(folder), self._job.scratch.folder()
        record.hash, record.locked = self._reader.with_dependencies_in(plugin, folder).hash, locked_as
        save(folder / tree.RECORD, record)
        folder.rename(places / self._reader.place_for(plugin).name)
        with locked(self._installed):
            self._job.scratch.publish(places, self._reader.places_of(plugin))

    def _place_in_trash(self, path: Path) -> Path:
        (trash := self._job.roots.data / "trash/plugins").mkdir(parents=True, exist_ok=True)
        return trash / f"{path.name}-{new_id()}"

    # Newer versions

    def refreshed(self) -> list[tuple[Plugin, str | None]]:
        """The installed plugins, once their marketplaces are fetched again, each with why its own could not be."""
        plugins = [plugin for plugin in self._catalog.discover().values() if plugin.origin == "installed"]
        sources = {plugin.id: source.address for plugin in plugins if (source := record_of(plugin).source)}
        known, failures = Marketplaces(self._job.roots), dict[str, str]()
        for name in known.names():
            ids = [id for id, address in sources.items() if fallback_id(address.partition("@")[2]) == name]
            try:
                if ids:
                    known.add(known.source(name).address, self._job, name)
            except HarnessError as error:
                failures |= dict.fromkeys(ids, f"Cannot fetch the marketplace {name}. {error.message}")
        return [(plugin, failures.get(plugin.id)) for plugin in plugins]

    def outdated(self) -> Iterator[Outdated]:
        """Only a plugin's own files are fetched and compared, not its dependencies. Nothing is installed."""
        for plugin, error in self.refreshed():
            try:
                latest = None if error else self._newer(plugin)
            except HarnessError as cause:
                latest, error = None, cause.message
            warning = f"It is {refusal}." if (refusal := plugin.managed.refusal) else self._withdrawals.of(plugin)
            if latest is not None or warning or error:
                yield Outdated(plugin.id, plugin.description.version, latest, warning, error)

    def _newer(self, plugin: Plugin) -> str | None:
        if file := self._catalog.policies.read().lock_of(plugin.id):
            return None if (entry := lockfile.read(file)[plugin.id]).is_met_by(plugin) else entry.version
        if (have := record_of(plugin).source) is None:
            raise HarnessError("Where it came from is unknown.")
        package = packages.fetched(have.address, self._job)
        is_same = set(have.sha256) & set(package.source.sha256) if have.sha256 else have.files == package.source.files
        return None if is_same else package.description.version

    # Lock files

    def lock(self, file: Path, trust: Trust, settings: PluginSettings) -> dict[str, Locked]:
        """Lock every third-party plugin that has a source, and the workspace if it is trusted."""
        try:
            earlier = lockfile.read(file) if file.exists() else {}
        except StorageError as error:
            raise StorageError(error.message, "It is not overwritten. To start afresh, move it away.") from error
        entries = {}
        for plugin in (plugin for plugin in self._catalog.discover(self._job.base).values() if plugin.third_party):
            if plugin.origin == "loose":
                self._job.progress(f"{plugin.id} is left out: a loose file has no source to fetch it from")
            elif plugin.origin == "workspace" and trust.state(plugin) != "trusted":
                self._job.progress(f"{plugin.id} is left out: it is not trusted")
            else:
                entry = self._entry(plugin, earlier.get(plugin.id), file.parent)
                entries[plugin.id] = entry.replace(settings=settings.to_pin(plugin))
        lockfile.write(file, entries)
        return entries

    def sync(self, file: Path) -> list[str]:
        """Install what a lock file names, or nothing if any of it cannot be had. Other plugins stay."""
        entries, found = lockfile.read(file), self._catalog.discover(self._job.base)
        steps = [
            self._prepared(id, entry, found.get(id), file)
            for id, entry in entries.items()
            if id not in found or not entry.is_met_by(found[id]) or found[id].managed.refusal
        ]
        for step in steps:
            step()
        return list(entries)

    def _entry(self, plugin: Plugin, earlier: Locked | None, base: Path) -> Locked:
        record = record_of(plugin)
        if plugin.hash is None or plugin.unfetched or (plugin.origin == "installed" and record.hash != plugin.hash):
            why = plugin.error or "Its files are not as its source gives them."
            raise Conflict(f"Cannot lock {plugin.id}. {why}", f"Run: harness plugins update {plugin.id}")
        source, files = record.source, self._reader.own(plugin).hash or ""
        if plugin.origin == "folder":
            source = SourceRef(str(plugin.path), str(plugin.path), files=files)
        entry = Locked(
            version=plugin.description.version,
            source=source and _portable(source, base),
            files="" if source else files,
            packages=tuple(_portable(package, base) for package in record.packages),
            npm=record.npm,
        )
        still_holds = earlier and earlier.is_met_by(plugin)
        if earlier and still_holds and earlier.replace(hashes={}, dependencies=(), settings=None) == entry:
            entry = earlier
        elif record.requirements:  # the versions that are installed here, and those that other platforms need besides
            self._job.progress(f"Resolving the dependencies of {plugin.id} for all platforms")
            here = [f"{name}=={version}" for name, version in versions_in(plugin.dependencies).items()]
            pins = wheels.resolve(record.requirements, self._job, "--universal", keeping=here)
            entry = entry.replace(dependencies=tuple(pins))
        varies = record.requirements or any(len(each.sha256) > 1 for each in (source, *record.packages) if each)
        varies = varies or any(pin.os or pin.cpu or pin.libc for pin in record.npm.values())
        return entry.replace(hashes=entry.hashes | {lockfile.platform_tag() if varies else ANY_PLATFORM: plugin.hash})

    def _prepared(self, id: str, entry: Locked, present: Plugin | None, file: Path) -> Callable[[], Diff | None]:
        """Fetch and check one entry of a lock file. The result puts it in place."""
        job = self._job._replace(base=file.parent)
        if present and (not present.third_party or present.origin == "loose"):
            raise Conflict(f"The lock file names {id}, which here is the id of another plugin.")
        if present and present.origin != "installed":
            return self._prepared_in_place(entry, present, job)
        if entry.source is None:
            fix = "Run this in its working folder."
            raise Conflict(f"The lock file has no source for {id}, and it is not here.", fix)
        package = packages.fetched_exactly(entry.source, job)
        if package.description.id != id:
            raise Refused(f"The source of {id} in the lock file holds the plugin {package.description.id}.")
        record = packages.complete(package, job, entry.dependencies, entry.npm)
        record.locked = entry.identity
        _check(entry, plugin := self._finished(package.folder, record))

        def publish() -> Diff:
            with locked(self._installed):
                return self._put_in_place(plugin, replacing=present)

        return publish

    def _prepared_in_place(self, entry: Locked, plugin: Plugin, job: Job) -> Callable[[], None]:
        if self._reader.own(plugin).hash != (entry.source.files if entry.source else entry.files):
            raise Conflict(f"{plugin.path} is not as it was locked.", "Restore it, or run: harness plugins lock")
        if not plugin.description.has_dependencies:
            _check(entry, plugin)
            return lambda: None
        folder = packages.dependencies_for(plugin, job, entry.dependencies, entry.packages, entry.npm)
        _check(entry, self._reader.with_dependencies_in(plugin, folder))
        return partial(self._put_dependencies, plugin, folder, entry.identity)


def _check(entry: Locked, plugin: Plugin) -> None:
    if entry.hash not in (None, plugin.hash):
        raise Refused(f"{plugin.id} does not have the hash that was locked, so nothing was installed.")


def _portable(source: SourceRef, base: Path) -> SourceRef:
    """Without passwords, and with a path below the lock file as a relative one."""

    def portable(address: str) -> str:
        if os.path.isabs(address) and (path := Path(address).resolve()).is_relative_to(base):
            return f"./{path.relative_to(base)}"
        return without_credentials(address)

    return source.replace(address=portable(source.address), pinned=portable(source.pinned))
