"""A plugin's own files, fetched from their source and copied to a scratch folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness_core.errors import PluginError, Refused
from harness_core.plugins import formats, requirements, sources, tree
from harness_core.plugins.formats.bundle import ENTRY
from harness_core.plugins.plugin import Description
from harness_core.plugins.records import SourceRef
from harness_core.plugins.sources import Job
from harness_core.redaction import without_credentials
from hookspecs.frozen import Frozen

_MANIFESTS = (formats.CLAUDE_MANIFEST, "plugin.json", "pyproject.toml", "package.json", ENTRY)


class Package(Frozen, frozen=True):
    """A fetched plugin in a scratch folder. The `description` is of the original, so the copy is read before use."""

    folder: Path
    description: Description
    source: SourceRef
    requirements: tuple[str, ...]


def fetched(address: str, job: Job) -> Package:
    with explaining(address):
        original = sources.fetch(address, job)
        if not any((original.folder / name).exists() for name in _MANIFESTS):
            from harness_core.plugins.sources import entries

            original = entries.completed(original, job)
        source, files = original.source, tree.select(original.folder).files
        _keep_out_state(original.folder, files, job.roots.state)
        description = formats.describe(original.folder, files)
        tree.copy(original.folder, files, folder := job.scratch.folder(description.id))
        files = tree.select(folder).files  # its links may lead elsewhere from here
        needs = description.dependencies
        if source.extras and (infos := formats.wheel_infos(files)):
            from importlib_metadata import Distribution

            needs = requirements.needed(Distribution.at(folder / infos[0]).requires or (), source.extras)
        source = source if source.sha256 else source.replace(files=tree.digest(folder, files))
        return Package(folder, description, source, needs)


def fetched_exactly(source: SourceRef, job: Job) -> Package:
    """The very files that a lock file names."""
    package = fetched(source.pinned, job.replace(sha256=source.sha256))
    if package.source.files != source.files and "git+" in source.pinned:
        package = fetched(source.pinned, job.replace(keeps_gitignore=True))
    if (package.source.files, package.source.sha256 and source.sha256) != (source.files, source.sha256):
        raise Refused(f"{without_credentials(source.pinned)} does not have the hash that was locked.")
    address = package.source.address if source.address == source.pinned else source.address
    return package.replace(source=package.source.replace(address=address))


@contextmanager
def explaining(what: str) -> Iterator[None]:
    """Say what was being installed when the block fails."""
    try:
        yield
    except PluginError as error:
        raise PluginError(f"Cannot install {without_credentials(what)}. {error.message}", error.fix) from error


def _keep_out_state(folder: Path, files: list[str], state: Path) -> None:
    """Refuse a source that holds the state folder, since a plugin and the agent's tools could read its copy."""
    if state.is_relative_to(folder):
        inner = f"{state.relative_to(folder)}/".removeprefix("./")
        if any(path.startswith(inner) for path in files):
            raise PluginError(f"It holds the state folder {state}.", "Move that, or name it in .gitignore.")
