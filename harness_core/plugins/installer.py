"""Putting plugins' files in place and taking them away, by hand or by a lock file. None of their code runs."""

from collections.abc import Callable
from pathlib import Path

from harness_core.errors import Conflict, PluginError, Refused, UsageError
from harness_core.plugins import lockfile, packages, tree
from harness_core.plugins.catalog import Catalog, is_unreserved
from harness_core.plugins.lockfile import Locked
from harness_core.plugins.packages import Package
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.records import InstallRecord, record_of, record_or_blank
from harness_core.plugins.review import FileChange
from harness_core.plugins.sources import Job
from harness_core.plugins.withdrawals import Withdrawals
from harness_core.plugins.workspace import KINDS
from harness_core.storage.document import save
from harness_core.storage.files import locked
from harness_core.storage.names import new_id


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
        plugin = self._finished(package, self._job)
        with locked(self._installed):
            self._check_free(id)
            self._put_in_place(plugin)
        return id

    def update(self, plugin: Plugin, address: str | None) -> tuple[FileChange, ...]:
        """Fetch a plugin again or, if it is used where it lies, its dependencies. Its switches and grants stay."""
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
        if address:
            package = packages.fetched(address, self._job)
        elif source := record_of(plugin).source:
            package = packages.fetched(source.address, self._job.for_update())
        else:
            raise UsageError(f"Where {id} came from is unknown.", f"Run: harness plugins update {id} SOURCE")
        if package.description.id != id:
            raise Conflict(f"That source holds the plugin {package.description.id}, not {id}.")
        newer = self._finished(package, self._job)
        with locked(self._installed):
            return self._put_in_place(newer, replacing=self._catalog.get(id))

    def fetch_dependencies(self, plugin: Plugin) -> None:
        if plugin.description.has_dependencies:
            self._prepared_dependencies(plugin, self._job)()
        elif plugin.error:
            raise PluginError(f"{plugin.id} is broken. {plugin.error}")

    def remove(self, plugin: Plugin) -> None:
        """Delete an installed plugin, or move a person's own to the trash. A workspace's files and all data stay."""
        assert plugin.path
        with locked(self._installed):
            if plugin.origin == "installed":
                self._job.scratch.discard(plugin.path)
            elif plugin.origin != "workspace":
                plugin.path.move(self._place_in_trash(plugin.path))
            if (places := self._reader.places_of(plugin)).exists():
                self._job.scratch.discard(places)

    def _check_free(self, id: str) -> None:
        if id in KINDS:
            raise Conflict(f"The id {id} is kept for a working folder's own plugin.")
        if (present := self._catalog.discover(installed=()).get(id)) and is_unreserved(present):
            present = None
        if present and not present.third_party:
            raise Conflict(f"{id} is the id of a part of the program.")
        if present or (self._installed / id).exists():
            raise Conflict(f"There is already a plugin {id}.", f"Run: harness plugins update {id} [SOURCE]")

    def _finished(self, package: Package, job: Job, entry: Locked | None = None) -> Plugin:
        """The plugin in a package's scratch folder, with its dependencies added and its record written."""
        folder, record = package.folder, InstallRecord(source=package.source, requirements=package.requirements)
        if package.requirements or package.description.node_modules or package.description.needs_node:
            from harness_core.plugins import dependencies

            record.npm = dependencies.add_to(package, job, entry)
        if (plugin := self._reader.installed(folder)).error:
            raise PluginError(f"Cannot install {plugin.id}. {plugin.error}")
        if plugin.id != package.description.id:
            raise Conflict(f"{package.description.id} changed while it was being read.", "Try again.")
        record.hash, record.locked = plugin.hash, entry.identity if entry else None
        save(folder / tree.RECORD, record)
        self._catalog.policies.read().check_allowed(plugin)
        if entry is None:
            self._withdrawals.check(plugin)
        return plugin

    def _put_in_place(self, plugin: Plugin, replacing: Plugin | None = None) -> tuple[FileChange, ...]:
        assert plugin.path
        if replacing is None:
            self._job.scratch.publish(plugin.path, self._installed / plugin.id)
            return ()
        from harness_core.plugins.review.diffs import instruction_changes

        assert replacing.path
        changes, target = instruction_changes(replacing, plugin), replacing.path
        if replacing.hash not in (record_or_blank(replacing).hash, plugin.hash):
            kept = target.copy(self._place_in_trash(target), follow_symlinks=False, preserve_metadata=True)
            self._job.progress(f"The installed copy had been edited, and is kept in {kept}")
        self._job.scratch.publish(plugin.path, target)
        return changes

    def _prepared_dependencies(self, plugin: Plugin, job: Job, entry: Locked | None = None) -> Callable[[], None]:
        """Fetch those of a plugin that is used where it lies. The result puts them in the place of all earlier ones."""
        from harness_core.plugins import dependencies

        folder, record = dependencies.folder_for(plugin, job, entry)
        complete, places = self._reader.with_dependencies_in(plugin, folder), job.scratch.folder()
        _check(entry, complete)
        record.hash, record.locked = complete.hash, entry.identity if entry else None
        save(folder / tree.RECORD, record)
        folder.rename(places / self._reader.place_for(plugin).name)

        def publish() -> None:
            with locked(self._installed):
                job.scratch.publish(places, self._reader.places_of(plugin))

        return publish

    def _place_in_trash(self, path: Path) -> Path:
        (trash := self._job.roots.data / "trash/plugins").mkdir(parents=True, exist_ok=True)
        return trash / f"{path.name}-{new_id()}"

    # Lock files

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

    def _prepared(
        self, id: str, entry: Locked, present: Plugin | None, file: Path
    ) -> Callable[[], tuple[FileChange, ...] | None]:
        """Fetch and check one entry of a lock file. The result puts it in place."""
        job = self._job.replace(base=file.parent)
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
        _check(entry, plugin := self._finished(package, job, entry))

        def publish() -> tuple[FileChange, ...]:
            with locked(self._installed):
                return self._put_in_place(plugin, replacing=present)

        return publish

    def _prepared_in_place(self, entry: Locked, plugin: Plugin, job: Job) -> Callable[[], None]:
        if (own := self._reader.own(plugin)).error:
            raise PluginError(f"Cannot check {plugin.id} against the lock file. {own.error}")
        if own.hash != (entry.source.files if entry.source else entry.files):
            raise Conflict(f"{plugin.path} is not as it was locked.", "Restore it, or run: harness plugins lock")
        if plugin.description.has_dependencies:
            return self._prepared_dependencies(plugin, job, entry)
        _check(entry, plugin)
        return lambda: None


def _check(entry: Locked | None, plugin: Plugin) -> None:
    if entry and entry.hash not in (None, plugin.hash):
        raise Refused(f"{plugin.id} does not have the hash that was locked, so nothing was installed.")
