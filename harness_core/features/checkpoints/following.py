"""Following a command's writes. The sandbox reports each one, and waits for our answer before making it.

So a command that changes a few plain files needs no scan of the whole repository, and what the person saves meanwhile
is known not to be the command's. What is reported after the command has ended is a background job's.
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
from harness_core.features.checkpoints.store import status_of
from harness_core.sandbox.git import git_records
from harness_core.worker.confine.notices import MAX_MESSAGE, is_among

FEW_FILES = 100
"""Up to this many, copying files one by one is faster than scanning a large repository."""
_SMALL = 1 << 20
_GO_ON = b"\0"


class Classified(NamedTuple):
    """`path` is the outermost ignored or private folder, if there is one. A `complex` path needs a full scan.

    A `loose` one is in a working folder, outside the repository. One that is `outside` is in neither.
    """

    kind: Literal["plain", "ignored", "private", "loose", "outside", "complex"]
    path: bytes


class Write(NamedTuple):
    """A path that is about to change. If it `is_moved`, all below it goes with it."""

    path: bytes
    place: Classified
    is_moved: bool
    by_job: bool


class PathClassifier:
    """What each path is to a checkpoint of the repository at `top`, which is empty if there is none."""

    def __init__(self, top: bytes, folders: Collection[bytes], private: Collection[bytes]) -> None:
        self.top = top
        self._folders = [folder.rstrip(b"/") + b"/" for folder in folders]
        self._private = {*private, top + b"/.git"}

    def of(self, path: bytes, is_folder: bool, ignores: Ignores) -> Classified:
        if not (self.top and path.startswith(self.top + b"/")):
            for folder in filter(path.startswith, self._folders):
                return Classified("loose", folder + path.removeprefix(folder).partition(b"/")[0])
            return Classified("outside", path)
        so_far = self.top
        for name in path[len(self.top) + 1 :].split(b"/"):
            if (so_far := so_far + b"/" + name) in self._private:
                return Classified("private", so_far)
            if ignores.match(so_far, is_folder or so_far != path):
                if (tracked := self._tracked) is None:
                    return Classified("complex", path)
                if not any(b"\0" + so_far[len(self.top) + 1 :] + end in tracked for end in (b"\0", b"/")):
                    return Classified("ignored", so_far)
            if name in (b".git", b".gitignore") or os.path.lexists(so_far + b"/.git"):
                return Classified("complex", path)
        return Classified("plain", path)

    def are_few_plain_files(self, paths: Collection[bytes]) -> bool:
        ignores = Ignores(self.top)
        return len(paths) < FEW_FILES and all(
            not os.path.isdir(path)
            and _is_easy_to_copy(status_of(path))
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
    """Answers one command's notices, and then its sandbox's jobs', until the next command there takes the line.

    `prepare` is given the paths to copy before a write, or None if the whole repository must be scanned. `back_up`
    copies what that leaves out, and may name a path at and below which it needs no more notices.
    """

    def __init__(
        self,
        line: socket.socket,
        classifier: PathClassifier,
        prepare: Callable[[list[bytes] | None], None],
        back_up: Callable[[Write], bytes | None],
    ) -> None:
        self.ignored: set[bytes] = set()
        """The outermost ignored paths that it has written."""
        self.brought: set[int] = set()
        """The inodes of the files that it has moved into the repository."""
        self.is_complete = True
        """Whether it has heard of all the command's writes."""
        self._line = line
        self._classifier = classifier
        self._prepare = prepare
        self._back_up = back_up
        self._ignores = Ignores(classifier.top)
        self._written: set[bytes] = set()
        self._has_ended = False
        self._answering = threading.Lock()
        threading.Thread(target=self._serve, name="checkpoint", daemon=True).start()

    def has_written(self, path: bytes) -> bool:
        return is_among(path.lower(), self._written)

    def end_command(self) -> None:
        with self._answering:
            self._has_ended = True

    def _serve(self) -> None:
        with self._line, suppress(ConnectionError):
            for notice in iter(lambda: self._line.recv(MAX_MESSAGE), b""):
                with self._answering:
                    try:
                        answer = self._answer(*notice.split(b"\0"))
                    except HarnessError, OSError:  # a scan will meet the same trouble, and record it
                        self.is_complete, answer = False, None
                        if not self._has_ended:
                            self._prepare(None)
                self._line.send(answer or _GO_ON, socket.MSG_NOSIGNAL)

    def _answer(self, path: bytes, source: bytes) -> bytes | None:
        """Prepare for one write. The answer names a path at and below which no notices are needed."""
        statuses = {one.rstrip(b"/"): status_of(one) for one in (path, source) if one}
        is_folder = path.endswith(b"/") or any(one and stat.S_ISDIR(one.st_mode) for one in statuses.values())
        places = [self._classifier.of(one, is_folder, self._ignores) for one in statuses]
        kinds = {place.kind for place in places}
        if not self._has_ended:
            self._written |= {place.path.lower() for place in places if place.kind != "outside"}  # case may be ignored
            self.ignored |= {place.path for place in places if place.kind == "ignored"}
            if places[-1].kind == "outside" and (moved := statuses.get(source)):
                self.brought.add(moved.st_ino)
            if not kinds.isdisjoint(("plain", "complex")):
                is_simple = kinds == {"plain"} and all(map(_is_easy_to_copy, statuses.values()))
                inner = self._carried(source, path) if is_simple and source and is_folder else []
                self._prepare([*statuses, *inner] if is_simple and inner is not None else None)
        answers = [
            place.path if place.kind == "private" else self._back_up(Write(one, place, is_moved, self._has_ended))
            for one, place, is_moved in zip(statuses, places, [is_folder and bool(source)] * 2, strict=False)
            if place.kind != "outside"
        ]
        return next(iter(answers), None)

    def _carried(self, folder: bytes, target: bytes) -> list[bytes] | None:
        """The old and new paths of all that moves with a folder. None unless they are few and plain."""
        entries = list(islice(_below(folder), FEW_FILES))
        if len(entries) == FEW_FILES or os.path.lexists(target):
            return None
        paths: list[bytes] = []
        for entry in entries:
            both = entry.path, target + entry.path[len(folder) :]
            kinds = {self._classifier.of(one, entry.is_dir(follow_symlinks=False), self._ignores).kind for one in both}
            if kinds != {"plain"} or not _is_easy_to_copy(status_of(entry.path)):
                return None
            paths += both
        return paths


def _below(folder: bytes) -> Iterator[os.DirEntry[bytes]]:
    for entry in list(os.scandir(folder)):
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from _below(entry.path)


def _is_easy_to_copy(status: os.stat_result | None) -> bool:
    """Whether a copy of it is quick, and is all that a write to it calls for."""
    if status is None or stat.S_ISDIR(status.st_mode):
        return True
    return (
        stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK) and status.st_nlink == 1 and status.st_size < _SMALL
    )
