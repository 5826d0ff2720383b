"""Following a command's writes. The sandbox reports each one, and waits for our answer before making it.

So a command that changes plain files needs no scan of the whole repository, and what the person saves meanwhile
is known not to be the command's. What is reported after the command has ended is a background job's.
"""

import os
import stat
import threading
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from harness_core.errors import HarnessError, StorageError
from harness_core.features.checkpoints.ignoring import Ignores
from harness_core.features.checkpoints.reading import entries_below, status_of
from harness_core.host.features import Approval
from harness_core.sandbox.git import git_records
from harness_core.sandbox.notices import Irreversible
from harness_core.sandbox.repositories import checkout_of
from harness_core.worker.confine.notices import Fate, enclosing

FEW_FILES = 100
"""Up to this many are copied in case they change, as when a folder moves. For more, the repository is scanned."""
_SMALL = 1 << 20

type Kind = Literal["plain", "complex", "ignored", "private", "loose", "outside"]
type BeforeWrite = Callable[[list[Write], list[bytes] | None], bytes | None]
"""Keeps what a write would take, and answers its notice. It is given the write's path and, for a move or a link, then
its source. With them come the plain paths to copy, or None if the whole repository must be scanned."""


class Classified(NamedTuple):
    """What a path is to a checkpoint.

    - `plain`: a file of the repository, of which a copy is enough.
    - `complex`: in an inner repository, or an ignore file, so that only a scan tells what a write does.
    - `ignored`, or `private` to git or the harness: then `place` is the outermost path that is so.
    - `loose`: in a working folder but in no repository. `place` is the entry of that folder which holds it.
    - `outside`: in neither. `place` is empty if it holds one of them.
    """

    kind: Kind
    place: bytes


class Write(NamedTuple):
    """A path that is about to change. If it `is_moved`, it is a folder, and all below it goes with it."""

    path: bytes
    status: os.stat_result | None
    kind: Kind
    place: bytes
    fate: Fate
    is_moved: bool = False
    by_job: bool = False
    approval: Approval = "command"

    def at(self, path: bytes) -> Write:
        """The same write, as it reaches another path."""
        return self._replace(path=path, status=status_of(path))

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_file(self) -> bool:
        return self.status is not None and stat.S_ISREG(self.status.st_mode)

    @property
    def is_plain(self) -> bool:
        """Whether it is in the repository and not ignored."""
        return self.kind in ("plain", "complex")


class Checkout:
    """A turn's working folders, and the top of their repository, which is empty if there is none."""

    def __init__(self, folders: Sequence[str], private: Iterable[bytes]) -> None:
        self.top = os.fsencode(checkout_of(Path(folders[0])) or "")
        self.folders = [os.fsencode(folder).rstrip(b"/") + b"/" for folder in folders]
        self.private = {*private, self.top + b"/.git"}

    def lies_in(self, path: bytes) -> bool:
        """Whether a working folder is at or below a path."""
        return any(folder.startswith(path + b"/") for folder in self.folders)

    def tracks(self, path: bytes) -> bool | None:
        """Whether git's index has the path, or any below it. None if git cannot tell."""
        if (names := self._index) is None:
            return None
        name = os.fsdecode(path[len(self.top) + 1 :]) + "/"
        return (at := bisect_left(names, name)) < len(names) and names[at].startswith(name)

    @cached_property
    def _index(self) -> list[str] | None:
        with suppress(StorageError):
            return sorted(f"{name}/" for name in git_records(Path(os.fsdecode(self.top)), "ls-files", "-z"))
        return None


class PathClassifier:
    """Classifies paths for the length of one command, since it judges each folder and reads each ignore file once."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._ignores = Ignores(checkout.top)
        self._folders = {checkout.top: Classified("plain", checkout.top)}

    def of(self, path: bytes, is_folder: bool = False) -> Classified:
        top = self._checkout.top
        if not (top and path.startswith(top + b"/")):
            for folder in filter(path.startswith, self._checkout.folders):
                return Classified("loose", folder + path.removeprefix(folder).partition(b"/")[0])
            return Classified("outside", b"" if self._checkout.lies_in(path) else path)
        found, end = self._folders[top], len(top)
        while found.kind == "plain" and (end := path.find(b"/", end + 1)) > 0:
            found = self._folders.get(folder := path[:end]) or self._in_plain_folder(folder, True)
            self._folders[folder] = found
        if found.kind == "plain":
            return self._in_plain_folder(path, is_folder)
        return Classified("complex", path) if found.kind == "complex" else found

    def are_few_plain_files(self, paths: Collection[bytes]) -> bool:
        return len(paths) < FEW_FILES and all(
            not os.path.isdir(path) and _is_easy_to_copy(status_of(path)) and self.of(path).kind == "plain"
            for path in paths
        )

    def _in_plain_folder(self, path: bytes, is_folder: bool) -> Classified:
        if path in self._checkout.private:
            return Classified("private", path)
        if self._ignores.match(path, is_folder) and not (is_tracked := self._checkout.tracks(path)):
            return Classified("complex" if is_tracked is None else "ignored", path)
        is_complex = path.endswith((b"/.git", b"/.gitignore")) or (is_folder and os.path.lexists(path + b"/.git"))
        return Classified("complex" if is_complex else "plain", path)


class Follower:
    """Answers one command's notices, and then its sandbox's jobs', until the next command there starts."""

    def __init__(self, checkout: Checkout, approval: Approval, before_write: BeforeWrite, sandbox: object) -> None:
        self.sandbox = sandbox
        """What stands for the one that it listens to."""
        self.ignored: set[bytes] = set()
        """The outermost ignored paths that it has written."""
        self.brought: set[int] = set()
        """The inodes of the files that it has moved into the repository."""
        self.is_complete = True
        """Whether it has heard of all the command's writes."""
        self._checkout = checkout
        self._classifier = PathClassifier(checkout)
        self._approval = approval
        self._before_write = before_write
        self._written: set[bytes] = set()
        self._has_ended = False
        self._answering = threading.Lock()

    def has_written(self, path: bytes) -> bool:
        return bool(enclosing(path.lower(), self._written))

    def end_command(self) -> None:
        with self._answering:
            self._has_ended = True
            if self._approval == "loss":
                self._approval = "none"

    def answer(self, path: bytes, source: bytes, fate: Fate) -> bytes | None:
        """Prepare for one write. The result is a path at and below which no notices are needed, if there is one."""
        with self._answering:
            try:
                writes = self._writes(path, source, fate)
                copies = [] if self._has_ended else self._note(writes[0], writes[-1])
            except HarnessError, OSError:  # a scan will meet the same trouble, and record it
                self.is_complete = False
                if self._approval == "none":
                    raise Irreversible(source or path) from None
                return None if self._has_ended else self._before_write([Write(path, None, "outside", b"", fate)], None)
            try:
                return self._before_write(writes, copies)
            except Irreversible as refused:
                if self._checkout.lies_in(refused.place):  # to need a working folder raises no question
                    at_risk = (one.path for one in writes if one.status and one.place == refused.place)
                    refused.place = next(at_risk, path)
                raise

    def _writes(self, path: bytes, source: bytes, fate: Fate) -> list[Write]:
        statuses = {one.rstrip(b"/"): status_of(one) for one in (path, source) if one}
        is_folder = path.endswith(b"/") or any(one and stat.S_ISDIR(one.st_mode) for one in statuses.values())
        writes = []
        for one, status in statuses.items():
            kind, place = self._classifier.of(one, is_folder)
            is_moved = is_folder and bool(source)
            writes.append(Write(one, status, kind, place, fate, is_moved, self._has_ended, self._approval))
            fate = "discarded" if kind == "outside" else "renamed"  # that of the source
        return writes

    def _note(self, target: Write, source: Write) -> list[bytes] | None:
        """Take in a write of the command's own, and give the plain paths to copy. None if only a scan will do."""
        for write in (target, source):
            if write.kind != "outside":
                self._written.add(write.place.lower())  # case may be ignored
            if write.kind == "ignored":
                self.ignored.add(write.place)
        if source is not target and source.kind == "outside" and source.status:
            self.brought.add(source.status.st_ino)
        if all(write.kind == "plain" and _is_easy_to_copy(write.status) for write in (target, source)):
            inner = self._carried(source.path, target.path) if target.is_moved else []
            return None if inner is None else [*dict.fromkeys((target.path, source.path)), *inner]
        return None if target.is_plain or source.is_plain else []

    def _carried(self, folder: bytes, target: bytes) -> list[bytes] | None:
        """The old and new paths of all that moves with a folder. None unless they are few and plain."""
        entries = list(islice(entries_below(folder), FEW_FILES))
        if len(entries) == FEW_FILES or os.path.lexists(target):
            return None
        paths: list[bytes] = []
        for entry in entries:
            both = entry.path, target + entry.path[len(folder) :]
            kinds = {self._classifier.of(one, entry.is_dir(follow_symlinks=False)).kind for one in both}
            if kinds != {"plain"} or not _is_easy_to_copy(status_of(entry.path)):
                return None
            paths += both
        return paths


def _is_easy_to_copy(status: os.stat_result | None) -> bool:
    """Whether a copy of it is quick, and is all that a write to it calls for."""
    if status is None or stat.S_ISDIR(status.st_mode):
        return True
    return (
        stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK) and status.st_nlink == 1 and status.st_size < _SMALL
    )
