"""Where plugins come from: a folder, a wheel, a package index, git, npm or a marketplace. No source runs code."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from harness_core.plugins.staging import Scratch
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

Progress = Callable[[str], object]
Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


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


class Fetched(NamedTuple):
    """`folder` is only read. Its name is the plugin's id where no manifest gives one."""

    folder: Path
    source: SourceRef


class Job(NamedTuple):
    """One install, update or sync: where it builds, and who hears of its progress."""

    roots: Roots
    scratch: Scratch
    base: Path
    """What a relative path starts from."""
    check_source: Callable[[str], None]
    """Raises unless the policy lets code come from an address. It is called before that address is contacted."""
    progress: Progress
    sha256: tuple[str, ...] = ()
    """If there are any, a wheel must have one of these digests."""

    def path(self, address: str) -> Path:
        return Path(os.path.abspath(self.base / os.path.expanduser(address)))
