"""Assembling a plugin in a scratch folder: its own files from their source, and then its dependencies."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness_core.errors import PluginError, Refused, UsageError
from harness_core.plugins import layouts, node_modules, requirements, tree
from harness_core.plugins.formats import python
from harness_core.plugins.lockfile import InstallRecord, Pin
from harness_core.plugins.node_modules import NpmPins
from harness_core.plugins.plugin import Description, Plugin
from harness_core.plugins.reader import layouts_of, package_path
from harness_core.plugins.sources import Fetched, Job, SourceRef, entries, git, npm, wheels
from harness_core.plugins.workspace import PI_WORKSPACE
from harness_core.sandbox.process import without_credentials
from harness_core.storage.document import save

_NPM = re.compile(r"npm:|@[\w.-]+/", re.IGNORECASE)
_MARKETPLACE = re.compile(r"marketplace:|(?!.*\.whl$)\w[\w.-]*@[\w.-]+$", re.IGNORECASE)
_GIT = re.compile(r"(?:[\w.-]+\s*@\s*)?git\+|(?:https?|ssh|git|file)://|github:|[\w.-]+@[\w.-]+:", re.IGNORECASE)
_PATH = re.compile(r"[./~]|[^@;]*/|[^@;]*\.(?:whl|zip|tar|tgz|tbz|txz|gz|bz2|xz|zst|egg|py|m?ts|mjs)$", re.IGNORECASE)


class Package(NamedTuple):
    """A plugin's own files, copied to a scratch folder."""

    folder: Path
    description: Description
    source: SourceRef
    requirements: tuple[str, ...]


def fetched(address: str, job: Job) -> Package:
    with _explaining(address):
        original, source = entries.completed(_from_source(address, job), job)
        _keep_out_state(original, files := tree.select(original).files, job.roots.state)
        id = layouts.describe_project(original, set(files)).id
        tree.copy(original, files, folder := job.scratch.folder(id))
        # The copy is what counts. The original may have changed since, and its links may lead elsewhere from here.
        description = layouts.describe_project(folder, set(files := tree.select(folder).files))
        needs = description.dependencies
        if source.extras and (info := python.wheel_info(files)):
            from importlib_metadata import Distribution

            needs = requirements.needed(Distribution.at(folder / info).requires or (), source.extras)
        source = source if source.sha256 else source.replace(files=tree.digest(folder, files))
        return Package(folder, description, source, needs)


def _git_address(match: re.Match[str]) -> str:
    return f"https://{match[1]}" if match[1] else ""


def _from_source(address: str, job: Job) -> Fetched:
    """Bring a plugin's own files to this machine, without its dependencies."""
    address = address.strip()
    if not address or address.startswith("-") or not address.isprintable() or len(address) > 2000:
        raise UsageError(f"{address[:100]!r} is not a folder, a wheel, a requirement or a git address.")
    if job.path(address).is_dir() or (address.endswith(".js") and job.path(address).is_file()):
        return wheels.fetch_local(address, job)
    address = re.sub(r"^git:(?!//)(?:(?=\w+://|[\w.-]+@[\w.-]+:)|([\w.-]+/))", _git_address, address)  # as Pi writes it
    if _NPM.match(address):
        return npm.fetch(address, job)
    if _MARKETPLACE.match(address):
        return entries.fetch(address, job)
    if _GIT.match(address):
        return git.fetch(address, job)
    return wheels.fetch_local(address, job) if _PATH.match(address) else wheels.fetch_requirement(address, job)


def fetched_exactly(source: SourceRef, job: Job) -> Package:
    """The very files that a lock file names."""
    package = fetched(source.pinned, job._replace(sha256=source.sha256))
    if (package.source.files, package.source.sha256 and source.sha256) != (source.files, source.sha256):
        raise Refused(f"{without_credentials(source.pinned)} does not have the hash that was locked.")
    address = package.source.address if source.address == source.pinned else source.address
    return package._replace(source=package.source.replace(address=address))


def complete(
    package: Package, job: Job, pins: Sequence[Pin] | None = None, npm_pins: NpmPins | None = None
) -> InstallRecord:
    """Add a package's dependencies to its folder. Without `pins`, they are the newest that fit."""
    with _explaining(package.description.id):
        if package.requirements:
            _libraries(package.requirements, package.folder / tree.DEPENDENCIES, job, pins)
        if package.description.needs_node:
            from harness_core.plugins import pi_loader

            node_modules.check_built(package.folder, "it")
            pi_loader.fetch(job)
        pinned = node_modules.install(
            package.description.node_modules, package.folder / tree.DEPENDENCIES, job, npm_pins
        )
    return InstallRecord(source=package.source, requirements=package.requirements, npm=pinned)


def dependencies_for(
    plugin: Plugin,
    job: Job,
    pins: Sequence[Pin] | None = None,
    packages: Sequence[SourceRef] | None = None,
    npm_pins: NpmPins | None = None,
) -> Path:
    """A folder with all that a plugin which is used where it lies asks for."""
    assert plugin.path
    parts = _packages_of(plugin.path, plugin.description, job, packages) if plugin.origin == "workspace" else []
    wanted = tuple(text for part in parts for text in part.requirements) if parts else plugin.description.dependencies
    with _explaining(plugin.id):
        _libraries(wanted, folder := job.scratch.folder(), job, pins)
        pinned = node_modules.install(plugin.description.node_modules, folder, job, npm_pins)
    shutil.rmtree(folder / tree.PACKAGES, ignore_errors=True)  # no wheel may pose as a package
    for part in parts:
        if (target := folder / tree.PACKAGES / part.description.id).exists():
            raise PluginError(f"The workspace lists {part.description.id} twice.")
        job.scratch.publish(part.folder, target)
        if plugin.id == PI_WORKSPACE:
            with _explaining(part.description.id):
                place = f"{tree.PACKAGES}/{part.description.id}/"
                pinned |= node_modules.install(part.description.node_modules, folder, job, npm_pins, place)
    layouts.describe(folder, layouts_of(plugin)[1], tree.select(folder, tree.as_wheel).files if parts else ())
    save(
        folder / tree.RECORD,
        InstallRecord(packages=tuple(part.source for part in parts), requirements=wanted, npm=pinned),
    )
    return folder


@contextmanager
def _explaining(what: str) -> Iterator[None]:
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
