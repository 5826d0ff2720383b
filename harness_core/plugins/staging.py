"""Building a folder out of sight, so that it appears whole or not at all, even if the process is killed."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from harness_core.storage.files import holding, locked, storing
from harness_core.storage.names import new_id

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
        """Delete the folder, once what an unfinished `publish` set aside is back. Until then it is the only copy."""
        try:
            for aside in (self.path / name for name in os.listdir(self.path) if name.startswith(_ASIDE)):
                if aside.is_dir() and (note := aside.with_suffix(".target")).exists():
                    target = self._state_dir / os.fsdecode(note.read_bytes())
                    if not target.exists():
                        aside.rename(target)
        except OSError:
            return
        for folder, _, names in self.path.walk(top_down=False):  # importing shutil would be a fortieth of an install
            with suppress(OSError):
                for name in names:
                    (folder / name).unlink()
                folder.rmdir()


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
