"""Fetching what a plugin needs: wheels, npm packages and, for a workspace, whole plugins."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from harness_core.errors import PluginError
from harness_core.plugins import formats, node_modules, pi_loader, tree
from harness_core.plugins.lockfile import Locked
from harness_core.plugins.packages import Package, explaining, fetched, fetched_exactly
from harness_core.plugins.plugin import Description, Plugin
from harness_core.plugins.reader import layouts_of, package_path
from harness_core.plugins.records import InstallRecord, NpmPins, Pin, SourceRef
from harness_core.plugins.sources import Job, wheels
from harness_core.plugins.workspace import PI_WORKSPACE


def add_to(package: Package, job: Job, locked: Locked | None) -> NpmPins:
    """Put a package's dependencies into its folder, and give npm's. They are as `locked`, or else the newest."""
    about, target = package.description, package.folder / tree.DEPENDENCIES
    with explaining(about.id):
        _libraries(package.requirements, target, job, locked.dependencies if locked else None)
        if about.needs_node:
            node_modules.check_built(package.folder, "it")
            pi_loader.fetch(job)
        return node_modules.install(about, package.folder, target, job, locked.npm if locked else None)


def folder_for(plugin: Plugin, job: Job, locked: Locked | None) -> tuple[Path, InstallRecord]:
    """A folder with all that a plugin which is used where it lies asks for, as `locked` or else the newest."""
    pins, packages, npm_pins = (locked.dependencies, locked.packages, locked.npm) if locked else (None, None, None)
    assert plugin.path
    parts = _packages_of(plugin.path, plugin.description, job, packages) if plugin.origin == "workspace" else []
    wanted = tuple(text for part in parts for text in part.requirements) if parts else plugin.description.dependencies
    with explaining(plugin.id):
        _libraries(wanted, folder := job.scratch.folder(), job, pins)
        pinned = node_modules.install(plugin.description, plugin.path, folder, job, npm_pins)
    shutil.rmtree(folder / tree.PACKAGES, ignore_errors=True)  # no wheel may pose as a package
    for part in parts:
        if (target := folder / tree.PACKAGES / part.description.id).exists():
            raise PluginError(f"The workspace lists {part.description.id} twice.")
        job.scratch.publish(part.folder, target)
        if plugin.id == PI_WORKSPACE:
            with explaining(part.description.id):
                place = f"{tree.PACKAGES}/{part.description.id}/"
                pinned |= node_modules.install(part.description, target, folder, job, npm_pins, place)
    if parts:  # a package that a workspace cannot have is refused here
        formats.describe(folder, tree.select(folder, tree.as_wheel).files, layouts_of(plugin)[1])
    return folder, InstallRecord(packages=tuple(part.source for part in parts), requirements=wanted, npm=pinned)


def _packages_of(place: Path, about: Description, job: Job, exactly: Sequence[SourceRef] | None) -> list[Package]:
    if exactly is not None:
        return [fetched_exactly(source, job) for source in exactly]
    job = job.replace(base=place.parent)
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
