"""Writing a lock file from the plugins that are here, and installing those of a lock file."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness_core.errors import Conflict, Refused, StorageError
from harness_core.plugins.installing import assembly, install, lockfile
from harness_core.plugins.installing.lockfile import ANY_PLATFORM, Locked
from harness_core.plugins.installing.record import InstallRecord, Pin, record_of, versions_in
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.sources.job import Job, Source
from harness_core.sandbox.process import without_credentials
from harness_core.storage.files import locked


def lock(registry: PluginRegistry, path: Path, cwd: Path, job: Job) -> dict[str, Locked]:
    """Lock every third-party plugin that has a source, and the workspace if it is trusted."""
    try:
        earlier = lockfile.read(path) if path.exists() else {}
    except StorageError as error:
        raise StorageError(error.message, "It is not overwritten. To start afresh, move it away.") from error
    entries, trust = {}, registry.trust.read()
    for plugin in (plugin for plugin in registry.catalog.discover(cwd).values() if plugin.third_party):
        if plugin.origin == "loose":
            job.progress(f"{plugin.id} is left out: a loose file has no source to fetch it from")
        elif plugin.origin == "workspace" and trust.state(plugin) != "trusted":
            job.progress("workspace is left out: it is not trusted")
        else:
            entries[plugin.id] = _entry(registry, plugin, earlier.get(plugin.id), path.parent, job)
    lockfile.write(path, entries)
    return entries


def sync(registry: PluginRegistry, path: Path, cwd: Path, job: Job) -> list[str]:
    """Install what a lock file names, or nothing if any of it cannot be had. Other plugins stay."""
    entries, found = lockfile.read(path), registry.catalog.discover(cwd)
    steps = [
        _prepared(registry, id, entry, found.get(id), job._replace(base=path.parent))
        for id, entry in entries.items()
        if id not in found or not entry.is_met_by(found[id])
    ]
    for step in steps:
        step()
    return list(entries)


def _entry(registry: PluginRegistry, plugin: Plugin, earlier: Locked | None, base: Path, job: Job) -> Locked:
    record = record_of(plugin)
    if plugin.hash is None or plugin.unfetched or (plugin.origin == "installed" and record.hash != plugin.hash):
        why = plugin.error or "Its files are not as its source gives them."
        raise Conflict(f"Cannot lock {plugin.id}. {why}", f"Run: harness plugins update {plugin.id}")
    source, files = record.source, registry.catalog.reader.own(plugin).hash or ""
    if plugin.origin == "folder":
        source = Source(str(plugin.path), str(plugin.path), files=files)
    entry = Locked(
        version=plugin.description.version,
        source=source and _portable(source, base),
        files="" if source else files,
        packages=tuple(_portable(package, base) for package in record.packages),
    )
    if earlier and earlier.is_met_by(plugin) and earlier.replace(hashes={}, dependencies=()) == entry:
        entry = earlier
    elif record.requirements:
        entry = entry.replace(dependencies=_for_all_platforms(plugin, record, job))
    varies = record.requirements or any(len(each.sha256) > 1 for each in (source, *record.packages) if each)
    return entry.replace(hashes=entry.hashes | {lockfile.platform() if varies else ANY_PLATFORM: plugin.hash})


def _for_all_platforms(plugin: Plugin, record: InstallRecord, job: Job) -> tuple[Pin, ...]:
    """The versions that are installed here, and those that other platforms need besides."""
    from harness_core.plugins.installing import wheels

    job.progress(f"Resolving the dependencies of {plugin.id} for all platforms")
    here = [f"{name}=={version}" for name, version in versions_in(plugin.dependencies).items()]
    return tuple(wheels.resolve(record.requirements, job, "--universal", keeping=here))


def _portable(source: Source, base: Path) -> Source:
    """Without passwords, and with a path below the lock file as a relative one."""

    def portable(address: str) -> str:
        if os.path.isabs(address) and (path := Path(address).resolve()).is_relative_to(base):
            return f"./{path.relative_to(base)}"
        return without_credentials(address)

    return source.replace(address=portable(source.address), pinned=portable(source.pinned))


def _prepared(registry: PluginRegistry, id: str, entry: Locked, present: Plugin | None, job: Job) -> Callable[[], None]:
    """Fetch and check one entry. The result puts it in place."""
    if present and (not present.third_party or present.origin == "loose"):
        raise Conflict(f"The lock file names {id}, which here is the id of another plugin.")
    if present and present.origin != "installed":
        return _prepared_in_place(registry, entry, present, job)
    if entry.source is None:
        raise Conflict(f"The lock file has no source for {id}, and it is not here.", "Run this in its working folder.")
    package = assembly.fetched_exactly(entry.source, job)
    if package.description.id != id:
        raise Refused(f"The source of {id} in the lock file holds the plugin {package.description.id}.")
    record = assembly.complete(package, job, entry.dependencies)
    record.locked = entry.identity
    _check(entry, plugin := install.finished(registry, package.folder, record))

    def put_in_place() -> None:
        with locked(registry.roots.state / "installed"):
            install.put_in_place(registry, plugin, job, replacing=present)

    return put_in_place


def _prepared_in_place(registry: PluginRegistry, entry: Locked, plugin: Plugin, job: Job) -> Callable[[], None]:
    reader = registry.catalog.reader
    if reader.own(plugin).hash != (entry.source.files if entry.source else entry.files):
        raise Conflict(f"{plugin.path} is not as it was locked.", "Restore it, or run: harness plugins lock")
    if not plugin.description.dependencies:
        _check(entry, plugin)
        return lambda: None
    folder = assembly.dependencies_for(plugin, job, entry.dependencies, entry.packages)
    _check(entry, reader.with_dependencies_in(plugin, folder))
    return partial(install.put_dependencies, registry, plugin, folder, job, locked_as=entry.identity)


def _check(entry: Locked, plugin: Plugin) -> None:
    if entry.hash not in (None, plugin.hash):
        raise Refused(f"{plugin.id} does not have the hash that was locked, so nothing was installed.")
