"""Where there is no supervisor to keep protected files from change: undoing each change when its command ends."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness_core.sandbox import places
from harness_core.sandbox.protected import IN_A_GIT_FOLDER
from harness_core.storage.names import new_id
from harness_core.worker.confine import git
from harness_core.worker.confine.bounds import Bounds, within


class ProtectedFiles:
    """The protected files as they were before a command.

    This is no bound: a change is there until the command ends, and a job can make one between commands.
    """

    def __init__(self, bounds: Bounds, *, mounted: bool) -> None:
        watched = [path for path in bounds.frozen if within(path, bounds.write) and path not in places.installation()]
        fresh = [f"{top}/.git" for top in bounds.write if not within(f"{top}/.git/config", bounds.frozen)]
        self._new_git = [f"{folder}/{name}" for folder in fresh for name in IN_A_GIT_FOLDER]
        self._tops = [path for path in watched if not (mounted and os.path.exists(path) and not os.path.islink(path))]
        self._before = self._look()

    def restore(self, aside: str) -> list[str]:
        """Undo each change and give its path. What is undone is kept in the folder `aside`: it may be the person's."""
        import shutil

        now = self._look()
        changed = sorted(path for path in {*now, *self._before} if now.get(path) != self._before.get(path))
        for path in changed:
            if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
                continue  # a link that was put on the way must not turn this into a write elsewhere
            with suppress(OSError):
                if os.path.lexists(path):
                    os.makedirs(aside, 0o700, exist_ok=True)
                    shutil.move(path, f"{aside}/{new_id()}-{os.path.basename(path)}")
                if path in self._before:
                    _put(path, *self._before[path])
        return [path for path in changed if not within(os.path.dirname(path), changed)]

    def _look(self) -> dict[str, _Content]:
        """Of a repository that is newer than the sandbox, only what git would run counts."""
        planted = {path: content for path, content in _contents(self._new_git) if _is_planted(path, content)}
        return dict(_contents(self._tops)) | planted


_Content = tuple[int, bytes]
"""A file's type and mode, and its bytes or a link's target."""


def _contents(tops: Iterable[str]) -> Iterator[tuple[str, _Content]]:
    for path in tops:
        with suppress(OSError):
            mode = os.lstat(path).st_mode
            if os.path.islink(path):
                yield path, (mode, os.fsencode(os.readlink(path)))
            elif os.path.isdir(path):
                yield path, (mode | 0o777, b"")
                names = set(os.listdir(path)) - {"worktrees", "node_modules"}  # other agents keep whole checkouts there
                yield from _contents(f"{path}/{name}" for name in names)
            elif os.path.isfile(path):
                yield path, (mode, Path(path).read_bytes())


def _is_planted(path: str, content: _Content) -> bool:
    if os.path.islink(path):
        return True
    return os.path.isfile(path) and git.is_run(path) and not (path.endswith("/config") and git.is_harmless(content[1]))


def _put(path: str, mode: int, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if stat.S_ISLNK(mode):
        os.symlink(content, path)
    elif stat.S_ISDIR(mode):
        os.mkdir(path)
    else:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(mode)), "wb") as file:
            file.write(content)
