"""Putting plugins' files in place and taking them away, by hand or by a lock file. None of their code runs."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness_core.errors import Conflict, PluginError, Refused, StorageError, UsageError
from harness_core.plugins import layouts, lockfile, node_modules, pi_loader, requirements, sources, tree
from harness_core.plugins.catalog import Catalog, gives_way
from harness_core.plugins.formats import python
from harness_core.plugins.lockfile import ANY_PLATFORM, InstallRecord, Locked, Pin, record_in, record_of, versions_in
from harness_core.plugins.node_modules import NpmPins
from harness_core.plugins.plugin import Description, Plugin
from harness_core.plugins.reader import layouts_of, package_path
from harness_core.plugins.review import FileChange, instruction_changes
from harness_core.plugins.settings import PluginSettings
from harness_core.plugins.sources import wheels
from harness_core.plugins.sources.entries import completed
from harness_core.plugins.staging import Job, SourceRef, scratch_in
from harness_core.plugins.trust import Trust
from harness_core.plugins.withdrawals import Withdrawals
from harness_core.plugins.workspace import KINDS, PI_WORKSPACE
from harness_core.sandbox.process import without_credentials
from harness_core.storage.document import save
from harness_core.storage.files import locked
from harness_core.storage.names import new_id

type Diff = tuple[FileChange, ...]
"""What has changed in the text that instructs the model."""


def install(catalog: Catalog, address: str, job: Job) -> str:
    """Put a plugin into `state/installed/`, and give its id. It is neither trusted nor attached."""
    package = fetched(address, job)
    _check_free(catalog, id := package.description.id)
    plugin = finished(catalog, package.folder, complete(package, job))
    with locked(catalog.roots.state / "installed"):
        _check_free(catalog, id)
        put_in_place(catalog, plugin, job)
    return id


def update(catalog: Catalog, plugin: Plugin, address: str | None, job: Job) -> Diff:
    """Fetch a plugin again or, if it is used where it lies, its dependencies. All that was said of it stays."""
    if not plugin.third_party or plugin.origin == "loose":
        raise Refused(f"{plugin.id} was not installed, so there is nothing to update it from.")
    if plugin.origin != "installed":
        if address:
            raise UsageError(f"{plugin.id} is used where it lies, in {plugin.path}, so it takes no source.")
        fetch_dependencies(catalog, plugin, job)
        return ()
    if address is None and (file := catalog.policies.read().lock_of(plugin.id)):
        entry = lockfile.read(file)[plugin.id]
        if entry.is_met_by(plugin) and not plugin.managed.refusal:
            return ()
        return _prepared(catalog, plugin.id, entry, plugin, job._replace(base=file.parent))() or ()
    if address is None and (source := record_of(plugin).source):
        address = source.address
    if address is None:
        raise UsageError(f"Where {plugin.id} came from is unknown.", f"Run: harness plugins update {plugin.id} SOURCE")
    if (package := fetched(address, job)).description.id != plugin.id:
        raise Conflict(f"That source holds the plugin {package.description.id}, not {plugin.id}.")
    newer = finished(catalog, package.folder, complete(package, job))
    with locked(catalog.roots.state / "installed"):
        return put_in_place(catalog, newer, job, replacing=catalog.get(plugin.id))


def fetch_dependencies(catalog: Catalog, plugin: Plugin, job: Job) -> None:
    if plugin.description.has_dependencies:
        put_dependencies(catalog, plugin, dependencies_for(plugin, job), job)
    elif plugin.error:
        raise PluginError(f"{plugin.id} is broken. {plugin.error}")


def finished(catalog: Catalog, folder: Path, record: InstallRecord) -> Plugin:
    """The plugin that was assembled in a scratch folder, with its record written."""
    if (plugin := catalog.reader.installed(folder)).error:
        raise PluginError(f"Cannot install {plugin.id}. {plugin.error}")
    record.hash = plugin.hash
    save(folder / tree.RECORD, record)
    catalog.policies.read().check_allowed(plugin)
    if record.locked is None and (withdrawn := Withdrawals(catalog.roots.state).of(plugin)):
        raise Refused(withdrawn, "To look for a later version, run: harness plugins marketplace update")
    return plugin


def put_in_place(catalog: Catalog, plugin: Plugin, job: Job, replacing: Plugin | None = None) -> Diff:
    assert plugin.path
    changes = instruction_changes(replacing, plugin) if replacing else ()
    target = replacing.path if replacing and replacing.path else catalog.roots.state / "installed" / plugin.id
    if replacing and replacing.hash not in (record_of(replacing).hash, plugin.hash):
        shutil.copytree(target, kept := _place_in_trash(catalog, target), symlinks=True)
        job.progress(f"The installed copy had been edited, and is kept in {kept}")
    job.scratch.publish(plugin.path, target)
    return changes


def put_dependencies(catalog: Catalog, plugin: Plugin, folder: Path, job: Job, *, locked_as: str | None = None) -> None:
    """They take the place of all that were fetched for this plugin before."""
    reader, record = catalog.reader, record_in(folder)
    record.hash, record.locked = reader.with_dependencies_in(plugin, folder).hash, locked_as
    save(folder / tree.RECORD, record)
    folder.rename((places := job.scratch.folder()) / reader.place_for(plugin).name)
    with locked(catalog.roots.state / "installed"):
        job.scratch.publish(places, reader.places_of(plugin))


def remove(catalog: Catalog, plugin: Plugin) -> None:
    """Delete an installed plugin, or move a person's own to the trash. A workspace's files and all data stay."""
    if not plugin.third_party or plugin.path is None:
        raise Refused(f"{plugin.id} is part of the program.", f"Run: harness plugins detach {plugin.id}")
    with scratch_in(catalog.roots.state) as scratch, locked(catalog.roots.state / "installed"):
        if plugin.origin == "installed":
            scratch.discard(plugin.path)
        elif plugin.origin != "workspace":
            shutil.move(plugin.path, _place_in_trash(catalog, plugin.path))
        if (places := catalog.reader.places_of(plugin)).exists():
            scratch.discard(places)


def _check_free(catalog: Catalog, id: str) -> None:
    if id in KINDS:
        raise Conflict(f"The id {id} is kept for a working folder's own plugin.")
    if (present := catalog.discover(installed=()).get(id)) and gives_way(present):
        present = None
    if present and not present.third_party:
        raise Conflict(f"{id} is the id of a part of the program.")
    if present or (catalog.roots.state / "installed" / id).exists():
        raise Conflict(f"There is already a plugin {id}.", f"Run: harness plugins update {id} [SOURCE]")


def _place_in_trash(catalog: Catalog, path: Path) -> Path:
    (trash := catalog.roots.data / "trash/plugins").mkdir(parents=True, exist_ok=True)
    return trash / f"{path.name}-{new_id()}"


def lock(
    catalog: Catalog, trust: Trust, settings: PluginSettings, path: Path, cwd: Path, job: Job
) -> dict[str, Locked]:
    """Lock every third-party plugin that has a source, and the workspace if it is trusted."""
    try:
        earlier = lockfile.read(path) if path.exists() else {}
    except StorageError as error:
        raise StorageError(error.message, "It is not overwritten. To start afresh, move it away.") from error
    entries = {}
    for plugin in (plugin for plugin in catalog.discover(cwd).values() if plugin.third_party):
        if plugin.origin == "loose":
            job.progress(f"{plugin.id} is left out: a loose file has no source to fetch it from")
        elif plugin.origin == "workspace" and trust.state(plugin) != "trusted":
            job.progress(f"{plugin.id} is left out: it is not trusted")
        else:
            entry = _entry(catalog, plugin, earlier.get(plugin.id), path.parent, job)
            entries[plugin.id] = entry.replace(settings=settings.to_pin(plugin))
    lockfile.write(path, entries)
    return entries


def sync(catalog: Catalog, path: Path, cwd: Path, job: Job) -> list[str]:
    """Install what a lock file names, or nothing if any of it cannot be had. Other plugins stay."""
    entries, found = lockfile.read(path), catalog.discover(cwd)
    steps = [
        _prepared(catalog, id, entry, found.get(id), job._replace(base=path.parent))
        for id, entry in entries.items()
        if id not in found or not entry.is_met_by(found[id]) or found[id].managed.refusal
    ]
    for step in steps:
        step()
    return list(entries)


def _entry(catalog: Catalog, plugin: Plugin, earlier: Locked | None, base: Path, job: Job) -> Locked:
    record = record_of(plugin)
    if plugin.hash is None or plugin.unfetched or (plugin.origin == "installed" and record.hash != plugin.hash):
        why = plugin.error or "Its files are not as its source gives them."
        raise Conflict(f"Cannot lock {plugin.id}. {why}", f"Run: harness plugins update {plugin.id}")
    source, files = record.source, catalog.reader.own(plugin).hash or ""
    if plugin.origin == "folder":
        source = SourceRef(str(plugin.path), str(plugin.path), files=files)
    entry = Locked(
        version=plugin.description.version,
        source=source and _portable(source, base),
        files="" if source else files,
        packages=tuple(_portable(package, base) for package in record.packages),
        npm=record.npm,
    )
    if earlier and earlier.is_met_by(plugin) and earlier.replace(hashes={}, dependencies=(), settings=None) == entry:
        entry = earlier
    elif record.requirements:
        entry = entry.replace(dependencies=_for_all_platforms(plugin, record, job))
    varies = record.requirements or any(len(each.sha256) > 1 for each in (source, *record.packages) if each)
    varies = varies or any(pin.os or pin.cpu or pin.libc for pin in record.npm.values())
    return entry.replace(hashes=entry.hashes | {lockfile.platform_tag() if varies else ANY_PLATFORM: plugin.hash})


def _for_all_platforms(plugin: Plugin, record: InstallRecord, job: Job) -> tuple[Pin, ...]:
    """The versions that are installed here, and those that other platforms need besides."""
    job.progress(f"Resolving the dependencies of {plugin.id} for all platforms")
    here = [f"{name}=={version}" for name, version in versions_in(plugin.dependencies).items()]
    return tuple(wheels.resolve(record.requirements, job, "--universal", keeping=here))


def _portable(source: SourceRef, base: Path) -> SourceRef:
    """Without passwords, and with a path below the lock file as a relative one."""

    def portable(address: str) -> str:
        if os.path.isabs(address) and (path := Path(address).resolve()).is_relative_to(base):
            return f"./{path.relative_to(base)}"
        return without_credentials(address)

    return source.replace(address=portable(source.address), pinned=portable(source.pinned))


def _prepared(catalog: Catalog, id: str, entry: Locked, present: Plugin | None, job: Job) -> Callable[[], Diff | None]:
    """Fetch and check one entry. The result puts it in place."""
    if present and (not present.third_party or present.origin == "loose"):
        raise Conflict(f"The lock file names {id}, which here is the id of another plugin.")
    if present and present.origin != "installed":
        return _prepared_in_place(catalog, entry, present, job)
    if entry.source is None:
        raise Conflict(f"The lock file has no source for {id}, and it is not here.", "Run this in its working folder.")
    package = fetched_exactly(entry.source, job)
    if package.description.id != id:
        raise Refused(f"The source of {id} in the lock file holds the plugin {package.description.id}.")
    record = complete(package, job, entry.dependencies, entry.npm)
    record.locked = entry.identity
    _check(entry, plugin := finished(catalog, package.folder, record))

    def publish() -> Diff:
        with locked(catalog.roots.state / "installed"):
            return put_in_place(catalog, plugin, job, replacing=present)

    return publish


def _prepared_in_place(catalog: Catalog, entry: Locked, plugin: Plugin, job: Job) -> Callable[[], None]:
    reader = catalog.reader
    if reader.own(plugin).hash != (entry.source.files if entry.source else entry.files):
        raise Conflict(f"{plugin.path} is not as it was locked.", "Restore it, or run: harness plugins lock")
    if not plugin.description.has_dependencies:
        _check(entry, plugin)
        return lambda: None
    folder = dependencies_for(plugin, job, entry.dependencies, entry.packages, entry.npm)
    _check(entry, reader.with_dependencies_in(plugin, folder))
    return partial(put_dependencies, catalog, plugin, folder, job, locked_as=entry.identity)


def _check(entry: Locked, plugin: Plugin) -> None:
    if entry.hash not in (None, plugin.hash):
        raise Refused(f"{plugin.id} does not have the hash that was locked, so nothing was installed.")


class Package(NamedTuple):
    """A plugin's own files, copied to a scratch folder."""

    folder: Path
    description: Description
    source: SourceRef
    requirements: tuple[str, ...]


def fetched(address: str, job: Job) -> Package:
    from importlib_metadata import Distribution

    with explaining(address):
        original, source = completed(sources.fetch(address, job), job)
        _keep_out_state(original, files := tree.select(original).files, job.roots.state)
        id = layouts.describe_project(original, set(files)).id
        tree.copy(original, files, folder := job.scratch.folder(id))
        # The copy is what counts. The original may have changed since, and its links may lead elsewhere from here.
        description = layouts.describe_project(folder, set(files := tree.select(folder).files))
        needs = description.dependencies
        if source.extras and (info := python.wheel_info(files)):
            needs = requirements.needed(Distribution.at(folder / info).requires or (), source.extras)
        source = source if source.sha256 else source.replace(files=tree.digest(folder, files))
        return Package(folder, description, source, needs)


def fetched_exactly(source: SourceRef, job: Job) -> Package:
    """The very files that a lock file names."""
    package = fetched(source.pinned, job._replace(sha256=source.sha256))
    if (package.source.files, package.source.sha256 and source.sha256) != (source.files, source.sha256):
        raise Refused(f"{without_credentials(source.pinned)} does not have the hash that was locked.")
    address = package.source.address if source.address == source.pinned else source.address
    return package._replace(source=package.source.replace(address=address))


def complete(
    package: Package, job: Job, pins: Sequence[Pin] | None = None, npm: NpmPins | None = None
) -> InstallRecord:
    """Add a package's dependencies to its folder. Without `pins`, they are the newest that fit."""
    with explaining(package.description.id):
        if package.requirements:
            _libraries(package.requirements, package.folder / tree.DEPENDENCIES, job, pins)
        if package.description.needs_node:
            node_modules.check_built(package.folder, "it")
            pi_loader.fetch(job)
        npm = node_modules.install(package.description.node_modules, package.folder / tree.DEPENDENCIES, job, npm)
    return InstallRecord(source=package.source, requirements=package.requirements, npm=npm)


def dependencies_for(
    plugin: Plugin,
    job: Job,
    pins: Sequence[Pin] | None = None,
    packages: Sequence[SourceRef] | None = None,
    npm: NpmPins | None = None,
) -> Path:
    """A folder with all that a plugin which is used where it lies asks for."""
    assert plugin.path
    parts = _packages_of(plugin.path, plugin.description, job, packages) if plugin.origin == "workspace" else []
    wanted = tuple(text for part in parts for text in part.requirements) if parts else plugin.description.dependencies
    with explaining(plugin.id):
        _libraries(wanted, folder := job.scratch.folder(), job, pins)
        pinned = node_modules.install(plugin.description.node_modules, folder, job, npm)
    shutil.rmtree(folder / tree.PACKAGES, ignore_errors=True)  # no wheel may pose as a package
    for part in parts:
        if (target := folder / tree.PACKAGES / part.description.id).exists():
            raise PluginError(f"The workspace lists {part.description.id} twice.")
        job.scratch.publish(part.folder, target)
        if plugin.id == PI_WORKSPACE:
            with explaining(part.description.id):
                place = f"{tree.PACKAGES}/{part.description.id}/"
                pinned |= node_modules.install(part.description.node_modules, folder, job, npm, place)
    layouts.describe(folder, layouts_of(plugin)[1], tree.select(folder, tree.as_wheel).files if parts else ())
    save(
        folder / tree.RECORD,
        InstallRecord(packages=tuple(part.source for part in parts), requirements=wanted, npm=pinned),
    )
    return folder


@contextmanager
def explaining(what: str) -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        raise PluginError(f"Cannot install {without_credentials(what)}. {error.message}", error.fix) from error


def _packages_of(place: Path, about: Description, job: Job, exactly: Sequence[SourceRef] | None) -> list[Package]:
    if exactly is not None:
        return [fetched_exactly(source, job) for source in exactly]
    job = job._replace(base=place.parent)
    return [fetched(str(package_path(place, address) or address), job) for address in about.dependencies]


def _libraries(wanted: Sequence[str], target: Path, job: Job, pins: Sequence[Pin] | None) -> None:
    if not wanted:
        return
    if pins is None:
        job.progress(f"Resolving {', '.join(wanted)}")
        pins = wheels.resolve(wanted, job)
    if pins:
        job.progress(f"Downloading {', '.join(pin.requirement.partition(' ;')[0] for pin in pins)}")
    wheels.install(pins, target, job)


def _keep_out_state(folder: Path, files: list[str], state: Path) -> None:
    """The copy would put the secrets where the plugin and the agent's tools may read them."""
    if state.is_relative_to(folder):
        inner = f"{state.relative_to(folder)}/".removeprefix("./")
        if any(path.startswith(inner) for path in files):
            raise PluginError(f"It holds the state folder {state}.", "Move that, or name it in .gitignore.")
