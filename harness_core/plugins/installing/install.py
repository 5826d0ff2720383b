"""Installing, updating and removing plugins. None of these runs any of their code."""

import shutil
from pathlib import Path

from harness_core.errors import Conflict, PluginError, Refused, UsageError
from harness_core.plugins.installing import assembly
from harness_core.plugins.installing.record import InstallRecord, record_in, record_of
from harness_core.plugins.installing.staging import scratch_in
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.reading import tree
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.sources.job import Job
from harness_core.plugins.workspace import WORKSPACE
from harness_core.storage.document import save
from harness_core.storage.files import locked
from harness_core.storage.names import new_id


def install(registry: PluginRegistry, address: str, job: Job) -> str:
    """Put a plugin into `state/installed/`, and give its id. It is neither trusted nor attached."""
    package = assembly.fetched(address, job)
    _check_free(registry, id := package.description.id)
    plugin = finished(registry, package.folder, assembly.complete(package, job))
    with locked(registry.roots.state / "installed"):
        _check_free(registry, id)
        put_in_place(registry, plugin, job)
    return id


def update(registry: PluginRegistry, plugin: Plugin, address: str | None, job: Job) -> None:
    """Fetch a plugin again or, if it is used where it lies, its dependencies. All that was said of it stays."""
    if not plugin.third_party or plugin.origin == "loose":
        raise Refused(f"{plugin.id} was not installed, so there is nothing to update it from.")
    if plugin.origin != "installed":
        if address:
            raise UsageError(f"{plugin.id} is used where it lies, in {plugin.path}, so it takes no source.")
        return fetch_dependencies(registry, plugin, job)
    if address is None and (source := record_of(plugin).source):
        address = source.address
    if address is None:
        raise UsageError(f"Where {plugin.id} came from is unknown.", f"Run: harness plugins update {plugin.id} SOURCE")
    if (package := assembly.fetched(address, job)).description.id != plugin.id:
        raise Conflict(f"That source holds the plugin {package.description.id}, not {plugin.id}.")
    newer = finished(registry, package.folder, assembly.complete(package, job))
    with locked(registry.roots.state / "installed"):
        return put_in_place(registry, newer, job, replacing=registry.catalog.get(plugin.id))


def fetch_dependencies(registry: PluginRegistry, plugin: Plugin, job: Job) -> None:
    if plugin.description.dependencies:
        put_dependencies(registry, plugin, assembly.dependencies_for(plugin, job), job)
    elif plugin.error:
        raise PluginError(f"{plugin.id} is broken. {plugin.error}")


def finished(registry: PluginRegistry, folder: Path, record: InstallRecord) -> Plugin:
    """The plugin that was assembled in a scratch folder, with its record written."""
    if (plugin := registry.catalog.reader.installed(folder)).error:
        raise PluginError(f"Cannot install {plugin.id}. {plugin.error}")
    record.hash = plugin.hash
    save(folder / tree.RECORD, record)
    return plugin


def put_in_place(registry: PluginRegistry, plugin: Plugin, job: Job, replacing: Plugin | None = None) -> None:
    assert plugin.path
    target = replacing.path if replacing and replacing.path else registry.roots.state / "installed" / plugin.id
    if replacing and replacing.hash not in (record_of(replacing).hash, plugin.hash):
        shutil.copytree(target, kept := _place_in_trash(registry, target), symlinks=True)
        job.progress(f"The installed copy had been edited, and is kept in {kept}")
    job.scratch.publish(plugin.path, target)


def put_dependencies(
    registry: PluginRegistry, plugin: Plugin, folder: Path, job: Job, *, locked_as: str | None = None
) -> None:
    """They take the place of all that were fetched for this plugin before."""
    reader, record = registry.catalog.reader, record_in(folder)
    record.hash, record.locked = reader.with_dependencies_in(plugin, folder).hash, locked_as
    save(folder / tree.RECORD, record)
    folder.rename((places := job.scratch.folder()) / reader.place_for(plugin).name)
    with locked(registry.roots.state / "installed"):
        job.scratch.publish(places, reader.places_of(plugin))


def remove(registry: PluginRegistry, plugin: Plugin) -> None:
    """Delete an installed plugin, or move a person's own to the trash. A workspace's files and all data stay."""
    if not plugin.third_party or plugin.path is None:
        raise Refused(f"{plugin.id} is part of the program.", f"Run: harness plugins detach {plugin.id}")
    with scratch_in(registry.roots.state) as scratch, locked(registry.roots.state / "installed"):
        if plugin.origin == "installed":
            scratch.discard(plugin.path)
        elif plugin.origin != "workspace":
            shutil.move(plugin.path, _place_in_trash(registry, plugin.path))
        if (places := registry.catalog.reader.places_of(plugin)).exists():
            scratch.discard(places)
    registry.settings.forget_secrets(plugin)
    registry.sealed.release(plugin)


def _check_free(registry: PluginRegistry, id: str) -> None:
    if id == WORKSPACE:
        raise Conflict(f"The id {WORKSPACE} is kept for a working folder's .harness/.")
    if (present := registry.catalog.discover(installed=()).get(id)) and not present.third_party:
        raise Conflict(f"{id} is the id of a part of the program.")
    if present or (registry.roots.state / "installed" / id).exists():
        raise Conflict(f"There is already a plugin {id}.", f"Run: harness plugins update {id} [SOURCE]")


def _place_in_trash(registry: PluginRegistry, path: Path) -> Path:
    (trash := registry.roots.data / "trash/plugins").mkdir(parents=True, exist_ok=True)
    return trash / f"{path.name}-{new_id()}"
