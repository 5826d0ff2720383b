"""What a source is given, and what it gives back."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from harness_core.plugins.installing.staging import Scratch, scratch_in
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

Progress = Callable[[str], object]
Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Source(Frozen, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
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
    source: Source


def unwatched(step: str) -> None:
    """Nobody follows the progress."""


class Job(NamedTuple):
    roots: Roots
    scratch: Scratch
    base: Path
    """What a relative path starts from."""
    progress: Progress = unwatched
    sha256: tuple[str, ...] = ()
    """If there are any, a wheel must have one of these digests."""

    def path(self, address: str) -> Path:
        return Path(os.path.abspath(self.base / os.path.expanduser(address)))


@contextmanager
def job_in(roots: Roots, base: Path, progress: Progress | None = None) -> Iterator[Job]:
    with scratch_in(roots.state) as scratch:
        yield Job(roots, scratch, base, progress or unwatched)
