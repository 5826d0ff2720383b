"""Putting a plugin together in a scratch folder: its own files, its dependencies, and the record of both."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness_core.errors import PluginError, Refused
from harness_core.plugins import sources
from harness_core.plugins.formats import python
from harness_core.plugins.installing import requirements
from harness_core.plugins.installing.record import InstallRecord, Pin
from harness_core.plugins.plugin import Description, Plugin
from harness_core.plugins.reading import extensions, layouts, tree
from harness_core.plugins.reading.reader import package_path
from harness_core.plugins.registries.entries import completed
from harness_core.plugins.sources.job import Job, Source
from harness_core.sandbox.process import without_credentials
from harness_core.storage.document import save


class Package(NamedTuple):
    """A plugin's own files, copied to a scratch folder."""

    folder: Path
    description: Description
    source: Source
    requirements: tuple[str, ...]


def fetched(address: str, job: Job) -> Package:
    with explaining(address):
        original, source = completed(sources.fetch(address, job), job)
        _keep_out_state(original, files := tree.select(original).files, job.roots.state)
        id = _described(original, files).id
        tree.copy(original, files, folder := job.scratch.folder(id))
        # The copy is what counts. The original may have changed since, and its links may lead elsewhere from here.
        description = _described(folder, files := tree.select(folder).files)
        needs = description.dependencies
        if source.extras and (info := python.wheel_info(files)):
            from importlib_metadata import Distribution

            needs = requirements.needed(Distribution.at(folder / info).requires or (), source.extras)
        source = source if source.sha256 else source.replace(files=tree.digest(folder, files))
        return Package(folder, description, source, needs)


def fetched_exactly(source: Source, job: Job) -> Package:
    """The very files that a lock file names."""
    package = fetched(source.pinned, job._replace(sha256=source.sha256))
    if (package.source.files, package.source.sha256 and source.sha256) != (source.files, source.sha256):
        raise Refused(f"{without_credentials(source.pinned)} does not have the hash that was locked.")
    address = package.source.address if source.address == source.pinned else source.address
    return package._replace(source=package.source.replace(address=address))


def complete(package: Package, job: Job, pins: Sequence[Pin] | None = None) -> InstallRecord:
    """Add a package's dependencies to its folder. Without `pins`, they are the newest that fit."""
    with explaining(package.description.id):
        if package.requirements:
            _libraries(package.requirements, package.folder / tree.DEPENDENCIES, job, pins)
    return InstallRecord(source=package.source, requirements=package.requirements)


def dependencies_for(
    plugin: Plugin, job: Job, pins: Sequence[Pin] | None = None, packages: Sequence[Source] | None = None
) -> Path:
    """A folder with all that a plugin which is used where it lies asks for."""
    assert plugin.path
    parts = _packages_of(plugin.path, plugin.description, job, packages) if plugin.origin == "workspace" else []
    wanted = tuple(text for part in parts for text in part.requirements) if parts else plugin.description.dependencies
    with explaining(plugin.id):
        _libraries(wanted, folder := job.scratch.folder(), job, pins)
    shutil.rmtree(folder / extensions.PACKAGES, ignore_errors=True)  # no wheel may pose as a package
    for part in parts:
        if (target := folder / extensions.PACKAGES / part.description.id).exists():
            raise PluginError(f"The workspace lists {part.description.id} twice.")
        job.scratch.publish(part.folder, target)
    layouts.describe(folder, "packages", tree.select(folder, tree.as_wheel).files if parts else ())
    save(folder / tree.RECORD, InstallRecord(packages=tuple(part.source for part in parts), requirements=wanted))
    return folder


@contextmanager
def explaining(what: str) -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        raise PluginError(f"Cannot install {without_credentials(what)}. {error.message}", error.fix) from error


def _packages_of(place: Path, about: Description, job: Job, exactly: Sequence[Source] | None) -> list[Package]:
    if exactly is not None:
        return [fetched_exactly(source, job) for source in exactly]
    job = job._replace(base=place.parent)
    return [fetched(str(package_path(place, address) or address), job) for address in about.dependencies]


def _libraries(wanted: Sequence[str], target: Path, job: Job, pins: Sequence[Pin] | None) -> None:
    if not wanted:
        return
    from harness_core.plugins.installing import wheels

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


def _described(folder: Path, files: list[str]) -> Description:
    try:
        return layouts.describe_project(folder, set(files))
    except PluginError as error:
        if "setup.py" in files and "pyproject.toml" not in files:
            raise requirements.needs_building("only its setup.py says what it is") from error
        raise
