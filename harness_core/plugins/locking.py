"""Writing a lock file for the plugins that are here."""

import os
from pathlib import Path

from harness_core.errors import Conflict, StorageError
from harness_core.plugins import lockfile
from harness_core.plugins.catalog import Catalog
from harness_core.plugins.lockfile import ANY_PLATFORM, Locked
from harness_core.plugins.plugin import Description, Plugin
from harness_core.plugins.powers import powers_beyond, powers_of
from harness_core.plugins.records import InstallRecord, SourceRef, record_of, versions_in
from harness_core.plugins.settings import PluginSettings
from harness_core.plugins.sources import Job, wheels
from harness_core.plugins.trust import Trust
from harness_core.redaction import without_credentials


def lock(catalog: Catalog, job: Job, file: Path, trust: Trust, settings: PluginSettings) -> dict[str, Locked]:
    """Lock every third-party plugin that has a source, and the workspace if it is trusted."""
    try:
        earlier = lockfile.read(file) if file.exists() else {}
    except StorageError as error:
        raise StorageError(error.message, "It is not overwritten. To start afresh, move it away.") from error
    entries = {}
    for plugin in (plugin for plugin in catalog.discover(job.base).values() if plugin.third_party):
        if plugin.origin == "loose":
            job.progress(f"{plugin.id} is left out: a loose file has no source to fetch it from")
        elif plugin.origin == "workspace" and trust.state(plugin) != "trusted":
            job.progress(f"{plugin.id} is left out: it is not trusted")
        else:
            entry = _entry(catalog, job, plugin, earlier.get(plugin.id), file.parent)
            entries[plugin.id] = entry.replace(settings=settings.to_pin(plugin), powers=_powers(plugin.description))
    lockfile.write(file, entries)
    return entries


def _entry(catalog: Catalog, job: Job, plugin: Plugin, earlier: Locked | None, base: Path) -> Locked:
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
    still_holds = earlier and earlier.is_met_by(plugin)
    if earlier and still_holds and earlier.replace(hashes={}, dependencies=(), settings=None, powers=None) == entry:
        entry = earlier
    elif record.requirements:  # the versions that are installed here, and those that other platforms need besides
        job.progress(f"Resolving the dependencies of {plugin.id} for all platforms")
        here = [f"{name}=={version}" for name, version in versions_in(plugin.dependencies).items()]
        pins = wheels.resolve(record.requirements, job, "--universal", keeping=here)
        entry = entry.replace(dependencies=tuple(pins))
    platform = lockfile.platform_tag() if _varies(record) else ANY_PLATFORM
    return entry.replace(hashes=entry.hashes | {platform: plugin.hash})


def _powers(about: Description) -> tuple[str, ...] | None:
    """A Python plugin's are in its own files, so the lock file need not repeat them."""
    return powers_of(about) if about.has_commands or powers_beyond(None, about) else None


def _varies(record: InstallRecord) -> bool:
    """Whether another platform may get other files."""
    has_wheels = any(len(source.sha256) > 1 for source in (record.source, *record.packages) if source)
    return bool(record.requirements) or has_wheels or any(pin.os or pin.cpu or pin.libc for pin in record.npm.values())


def _portable(source: SourceRef, base: Path) -> SourceRef:
    """Without passwords, and with a path below the lock file as a relative one."""

    def portable(address: str) -> str:
        if os.path.isabs(address) and (path := Path(address).resolve()).is_relative_to(base):
            return f"./{path.relative_to(base)}"
        return without_credentials(address)

    return source.replace(address=portable(source.address), pinned=portable(source.pinned))
