"""Plugins that a person names for one run: folders, or exactly those of a lock file. Naming them is trusting them."""

from pathlib import Path

from harness_core.errors import NotFound, PluginError, Refused, Stopped
from harness_core.plugins.eligibility import RunPlugins
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.sources.job import Progress, job_in
from harness_core.plugins.workspace import WORKSPACE


def chosen(
    registry: PluginRegistry, choice: RunPlugins, found: dict[str, Plugin], progress: Progress
) -> dict[str, Plugin]:
    """By id, as their files are now. Nothing is stored as trusted or attached."""
    plugins = locked_plugins(choice.lock, found) if choice.lock else {}
    for folder in dict.fromkeys(choice.folders):
        plugin = _in_folder(registry, folder, progress)
        if plugin.id in plugins:
            raise Refused(f"Two plugins for this run have the id {plugin.id}.")
        if plugin.id == WORKSPACE or (plugin.id in found and not found[plugin.id].third_party):
            raise Refused(f"{folder} cannot be used: {plugin.id} is the id of a part of the program.")
        if plugin.id in found and found[plugin.id].path != folder:
            progress(f"For this run, {folder} takes the place of the {plugin.id} in {found[plugin.id].path}.")
        plugins[plugin.id] = plugin
    for plugin in plugins.values():
        registry.sealed.copy_of(plugin)  # now, so that an edit in the middle of the turn cannot take it away
    untrusts = registry.trust.read().untrusts
    return {id: plugin.replace(vouched=True, untrusts=untrusts.get(plugin.key, 0)) for id, plugin in plugins.items()}


def locked_plugins(path: Path, found: dict[str, Plugin]) -> dict[str, Plugin]:
    from shlex import quote

    from harness_core.plugins.installing import lockfile

    entries = lockfile.read(path)
    for id, entry in entries.items():
        if id not in found or not entry.is_met_by(found[id]):
            fault = "is not as it was locked" if id in found else "is not installed"
            raise Stopped(f"The turn did not start: {id} {fault}.", f"Run: harness plugins sync {quote(str(path))}")
    return {id: found[id] for id in entries}


def _in_folder(registry: PluginRegistry, folder: Path, progress: Progress) -> Plugin:
    if not folder.is_dir():
        raise NotFound(f"There is no folder {folder}.")
    if (plugin := registry.catalog.reader.in_place(folder, "run")).unfetched:
        from harness_core.plugins.installing import install

        with job_in(registry.roots, folder, progress) as job:
            install.fetch_dependencies(registry, plugin, job)
        plugin = registry.catalog.reader.in_place(folder, "run")
    if plugin.error:
        raise PluginError(f"Cannot load {folder}. {plugin.error}")
    return plugin.replace(vouched=True)
