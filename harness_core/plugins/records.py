"""Where a plugin's files came from, in the record that lies beside them. It is not hashed, and grants nothing."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from harness_core.errors import StorageError
from harness_core.plugins import tree
from harness_core.plugins.plugin import Plugin, normalised
from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import strict_glob
from hookspecs.frozen import Frozen

NPM_NAME = r"(?:@\w[\w.-]*/)?\w[\w.-]*"
NPM_RANGE = r"[\w^~<>=*][\w.^~<>=*|+ -]*"
NPM_ARCHIVE = re.compile(r"\.(?:tgz|tar|tar\.gz)$", re.IGNORECASE)

type Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
_NPM_PACKAGE = f"{tree.NODE_MODULES}/{NPM_NAME}"
type NpmPlace = Annotated[str, msgspec.Meta(pattern=rf"\A(?:\.packages/[\w-]+/)?{_NPM_PACKAGE}(?:/{_NPM_PACKAGE})*\Z")]


def is_in_registry(name: str, version: str) -> bool:
    """npm also takes a folder, an archive or a git address as a dependency, and builds some of them."""
    is_range = re.fullmatch(rf"{NPM_NAME}@(?:npm:{NPM_NAME}@)?{NPM_RANGE}", f"{name}@{version}")
    return bool(is_range) and not NPM_ARCHIVE.search(version)


class NpmPin(Frozen, frozen=True, omit_defaults=True, rename="camel"):
    """One exact package, as npm's own lock file has it but for its address. `name` is there if it has an alias."""

    version: Annotated[str, msgspec.Meta(pattern=r"\A\d[\w.+-]*\Z")]
    integrity: str = ""
    name: Annotated[str, msgspec.Meta(pattern=rf"\A{NPM_NAME}\Z")] | None = None
    dependencies: dict[str, str] = {}
    optional_dependencies: dict[str, str] = {}
    bundle_dependencies: list[str] | bool = False
    in_bundle: bool = False
    optional: bool = False
    os: list[str] | str = ""
    cpu: list[str] | str = ""
    libc: list[str] | str = ""


type NpmPins = dict[NpmPlace, NpmPin]
"""By their place in a plugin's folder of dependencies."""


class SourceRef(Frozen, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where a plugin came from."""

    address: str
    """Fetching this again is an update."""
    pinned: str
    """Fetching this again gives the same files: it names one version or commit."""
    sha256: tuple[Digest, ...] = ()
    """The digests of that version's wheels, for all platforms."""
    extras: tuple[str, ...] = ()
    files: str = ""
    """The hash of the plugin's own files, where no wheel's digest vouches for them. It is filled in at install."""


class Pin(Frozen, frozen=True, forbid_unknown_fields=True):
    """One exact version, perhaps for some platforms only, with the digests of its files."""

    requirement: str
    sha256: tuple[Digest, ...]


class InstallRecord(Versioned):
    source: SourceRef | None = None
    packages: tuple[SourceRef, ...] = ()
    requirements: tuple[str, ...] = ()
    npm: NpmPins = {}
    hash: str | None = None
    """The plugin's hash when its files were put in place."""
    locked: str | None = None
    """Identifies the entry of a lock file that they were checked against."""


def record_of(plugin: Plugin) -> InstallRecord:
    folder = plugin.path if plugin.origin == "installed" else plugin.dependencies
    return Document(folder / tree.RECORD, InstallRecord).read() if folder else InstallRecord()


def record_or_blank(plugin: Plugin) -> InstallRecord:
    """For work that a damaged record must not stop, such as on other plugins, or replacing this one."""
    with suppress(StorageError):
        return record_of(plugin)
    return InstallRecord()


def versions_in(folder: Path | None) -> dict[str, str]:
    """The distributions in a folder of dependencies, by name."""
    names = sorted(path.stem.rpartition("-") for path in strict_glob(folder, "*.dist-info")) if folder else ()
    return {normalised(name): version for name, _, version in names}
