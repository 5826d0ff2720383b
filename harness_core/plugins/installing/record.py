"""Where an installed plugin, or a folder of dependencies, came from. The record lies beside the files, unhashed."""

from pathlib import Path

from harness_core.plugins.plugin import Plugin, normalised
from harness_core.plugins.reading import tree
from harness_core.plugins.sources.job import Digest, Source
from harness_core.storage.document import Document, Versioned
from hookspecs.frozen import Frozen


class Pin(Frozen, frozen=True, forbid_unknown_fields=True):
    """One exact version, perhaps for some platforms only, with the digests of its files."""

    requirement: str
    sha256: tuple[Digest, ...]


class InstallRecord(Versioned):
    source: Source | None = None
    packages: tuple[Source, ...] = ()
    requirements: tuple[str, ...] = ()
    hash: str | None = None
    """The plugin's hash when its files were put in place."""
    locked: str | None = None
    """Identifies the entry of a lock file that they were checked against."""


def record_in(folder: Path) -> InstallRecord:
    return Document(folder / tree.RECORD, InstallRecord).read()


def record_of(plugin: Plugin) -> InstallRecord:
    folder = plugin.path if plugin.origin == "installed" else plugin.dependencies
    return record_in(folder) if folder else InstallRecord()


def versions_in(folder: Path | None) -> dict[str, str]:
    """The distributions in a folder of dependencies, by name."""
    names = sorted(path.stem.rpartition("-") for path in folder.glob("*.dist-info")) if folder else ()
    return {normalised(name): version for name, _, version in names}
