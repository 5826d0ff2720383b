"""Building a folder out of sight, so that it appears whole or not at all, even if the process is killed."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from harness_core.storage.files import holding, locked, storing
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

_STAGING = "staging"
_ASIDE = "set-aside"


class Scratch:
    """A temporary folder on the state folder's file system."""

    def __init__(self, state_dir: Path, path: Path) -> None:
        self._state_dir = state_dir
        self.path = path

    def folder(self, name: str = "files") -> Path:
        """A new, empty folder with this name."""
        (folder := self.path / new_id() / name).mkdir(parents=True)
        return folder

    def publish(self, folder: Path, target: Path) -> None:
        """Put a folder in the place of `target`, which lies in the state folder and may exist."""
        target.parent.mkdir(parents=True, exist_ok=True)
        note = self.path / f"{_ASIDE}-{new_id()}.target"
        if target.exists():
            note.write_bytes(os.fsencode(target.relative_to(self._state_dir)))
            target.rename(note.with_suffix(""))
        folder.rename(target)
        note.unlink(missing_ok=True)

    def discard(self, folder: Path) -> None:
        """Take a folder away at once. Its files are deleted with the scratch folder."""
        folder.rename(self.path / new_id())

    def clear(self) -> None:
        import shutil

        for note in self.path.glob(f"{_ASIDE}-*.target"):  # a `publish` that was cut short
            with suppress(OSError):
                note.with_suffix("").rename(self._state_dir / os.fsdecode(note.read_bytes()))
        shutil.rmtree(self.path, ignore_errors=True)


@contextmanager
def scratch_in(state_dir: Path) -> Iterator[Scratch]:
    """A scratch folder for the length of the block. Its lock tells other processes that it is not abandoned."""
    scratch = Scratch(state_dir, state_dir / _STAGING / new_id())
    with storing(state_dir), ExitStack() as held:
        with locked(state_dir / _STAGING):
            scratch.path.mkdir(parents=True)
            held.enter_context(_holding(scratch.path))
        try:
            yield scratch
        except OSError as error:
            with storing(error.filename or state_dir):
                raise
        finally:
            scratch.clear()


def clear_abandoned(state_dir: Path) -> None:
    """Undo what killed processes left."""
    with suppress(OSError):
        for name in os.listdir(state_dir / _STAGING):
            with suppress(OSError), ExitStack() as held:
                with locked(state_dir / _STAGING):
                    held.enter_context(_holding(path := state_dir / _STAGING / name))
                Scratch(state_dir, path).clear()


def _holding(folder: Path) -> AbstractContextManager[None]:
    return holding(os.open(folder, os.O_RDONLY | os.O_DIRECTORY), wait=False)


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


def unwatched(step: str) -> None:
    """Nobody follows the progress."""


class Job(NamedTuple):
    """One install, update or sync: where it builds, and who hears of its progress."""

    roots: Roots
    scratch: Scratch
    base: Path
    """What a relative path starts from."""
    check_source: Callable[[str], None]
    """Raises unless the policy lets code come from an address. It is called before that address is contacted."""
    progress: Progress = unwatched
    sha256: tuple[str, ...] = ()
    """If there are any, a wheel must have one of these digests."""

    def path(self, address: str) -> Path:
        return Path(os.path.abspath(self.base / os.path.expanduser(address)))


@contextmanager
def job_in(roots: Roots, base: Path, check_source: Callable[[str], None], progress: Progress | None) -> Iterator[Job]:
    with scratch_in(roots.state) as scratch:
        yield Job(roots, scratch, base, check_source, progress or unwatched)
