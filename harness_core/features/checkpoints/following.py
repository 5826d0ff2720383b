"""Following a command's writes. The sandbox reports each one, and waits for our answer before making it.

So a command that changes a few plain files needs no scan of the whole repository, and what the person saves meanwhile
is known not to be the command's.
"""

import os
import socket
import stat
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from harness_core.errors import HarnessError, StorageError
from harness_core.features.checkpoints.ignoring import Ignores
from harness_core.sandbox.git import git_records
from harness_core.worker.confine.notices import MAX_MESSAGE, is_among

FEW_FILES = 100
"""Up to this many, copying files one by one is faster than scanning a large repository."""
_SMALL = 1 << 20
_GO_ON = b"\0"
_MAX_NOTICES = 2000
"""Each holds the command up for a moment."""


class _Classified(NamedTuple):
    """`path` is the outermost ignored or private folder, if there is one. A `complex` path needs a full scan."""

    kind: Literal["plain", "ignored", "private", "outside", "complex"]
    path: bytes


class PathClassifier:
    """What each path is to a checkpoint of the repository at `top`."""

    def __init__(self, top: bytes, private: Collection[bytes]) -> None:
        self.top = top
        self._private = {*private, top + b"/.git"}

    def of(self, path: bytes, is_folder: bool, ignores: Ignores) -> _Classified:
        if not path.startswith(self.top + b"/"):
            return _Classified("outside", path)
        so_far = self.top
        for name in path[len(self.top) + 1 :].split(b"/"):
            if (so_far := so_far + b"/" + name) in self._private:
                return _Classified("private", so_far)
            if name in (b".git", b".gitignore") or os.path.lexists(so_far + b"/.git"):
                return _Classified("complex", path)
            if ignores.match(so_far, is_folder or so_far != path):
                if (tracked := self._tracked) is None:
                    return _Classified("complex", path)
                if not any(b"\0" + so_far[len(self.top) + 1 :] + end in tracked for end in (b"\0", b"/")):
                    return _Classified("ignored", so_far)
        return _Classified("plain", path)

    def are_few_plain_files(self, paths: Collection[bytes]) -> bool:
        ignores = Ignores(self.top)
        return len(paths) < FEW_FILES and all(
            not os.path.isdir(path)
            and _is_easy_to_copy(_status(path))
            and self.of(path, False, ignores).kind == "plain"
            for path in paths
        )

    @cached_property
    def _tracked(self) -> bytes | None:
        """The names in the index, each between two NULs."""
        with suppress(StorageError):
            return os.fsencode("\0".join(["", *git_records(Path(os.fsdecode(self.top)), "ls-files", "-z"), ""]))
        return None


class Follower:
    """Answers one command's notices.

    `prepare` is given the paths to copy before a write, or None if the whole repository must be scanned.
    """

    def __init__(
        self, line: socket.socket, classifier: PathClassifier, prepare: Callable[[list[bytes] | None], None]
    ) -> None:
        self.ignored: list[bytes] = []
        """The ignored paths that it has written. No copy of them is kept."""
        self.brought: set[int] = set()
        """The inodes of the files that it has moved into the repository."""
        self.is_complete = True
        """Whether it has heard of all the command's writes."""
        self._line = line
        self._classifier = classifier
        self._prepare = prepare
        self._ignores = Ignores(classifier.top)
        self._written: set[bytes] = set()
        self._serving = threading.Thread(target=self._serve, name="checkpoint", daemon=True)
        self._serving.start()

    def has_written(self, path: bytes) -> bool:
        return is_among(path.lower(), self._written)

    def stop(self) -> None:
        """A notice that is on its way is still answered."""
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_RD)
        self._serving.join()

    def _serve(self) -> None:
        with self._line, suppress(ConnectionError):
            for count, notice in enumerate(iter(lambda: self._line.recv(MAX_MESSAGE), b"")):
                answer = None
                if self.is_complete and count < _MAX_NOTICES:
                    with suppress(HarnessError, OSError):  # a scan will meet the same trouble, and record it
                        answer = self._answer(*notice.split(b"\0"))
                if answer is None:
                    self.is_complete, answer = False, self._classifier.top
                    self._prepare(None)
                self._line.send(answer, socket.MSG_NOSIGNAL)

    def _answer(self, path: bytes, source: bytes) -> bytes:
        """Prepare for one write. The answer names a folder whose notices are not needed, or is `_GO_ON`."""
        statuses = {one.rstrip(b"/"): _status(one) for one in (path, source) if one}
        is_folder = path.endswith(b"/") or any(one and stat.S_ISDIR(one.st_mode) for one in statuses.values())
        places = [self._classifier.of(one, is_folder, self._ignores) for one in statuses]
        self._written |= {place.path.lower() for place in places if place.kind != "outside"}  # case may be ignored
        self.ignored += [place.path for place in places if place.kind == "ignored"]
        kinds = {place.kind for place in places}
        if places[-1].kind == "outside" and (moved := statuses.get(source)):
            self.brought.add(moved.st_ino)
        if kinds.isdisjoint(("plain", "complex")):
            return places[0].path if places[0].kind != "outside" else _GO_ON
        is_simple = kinds == {"plain"} and all(map(_is_easy_to_copy, statuses.values()))
        inner = self._carried(source, path) if is_simple and source and is_folder else []
        self._prepare([*statuses, *inner] if is_simple and inner is not None else None)
        return _GO_ON

    def _carried(self, folder: bytes, target: bytes) -> list[bytes] | None:
        """The old and new paths of all that moves with a folder. None unless they are few and plain."""
        entries = list(islice(_below(folder), FEW_FILES))
        if len(entries) == FEW_FILES or os.path.lexists(target):
            return None
        paths: list[bytes] = []
        for entry in entries:
            both = entry.path, target + entry.path[len(folder) :]
            kinds = {self._classifier.of(one, entry.is_dir(follow_symlinks=False), self._ignores).kind for one in both}
            if kinds != {"plain"} or not _is_easy_to_copy(_status(entry.path)):
                return None
            paths += both
        return paths


def _below(folder: bytes) -> Iterator[os.DirEntry[bytes]]:
    for entry in list(os.scandir(folder)):
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from _below(entry.path)


def _status(path: bytes) -> os.stat_result | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.lstat(path)
    return None


def _is_easy_to_copy(status: os.stat_result | None) -> bool:
    """Whether a copy of it is quick, and is all that a write to it calls for."""
    if status is None or stat.S_ISDIR(status.st_mode):
        return True
    return (
        stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK) and status.st_nlink == 1 and status.st_size < _SMALL
    )
