"""Keeping the files that no scan has copied, each just before the sandbox lets it be changed.

`Backups` copies ignored files, files outside a repository, and all that background jobs write. What stays untouched,
such as most files of secrets, is never copied. `UnreadFiles` keeps those that are too large or too many for that.
A write that would destroy what neither can keep is refused, unless the person has approved its command.
"""

import os
from collections import Counter
from functools import cache

from harness_core.features.checkpoints.following import Write
from harness_core.features.checkpoints.net_changes import NetChanges
from harness_core.features.checkpoints.reading import (
    MAX_FILE,
    entries_below,
    has_writer,
    hash_of,
    read_entries,
    read_entry,
)
from harness_core.features.checkpoints.steps import UNKNOWN, PathChange, PathState, Step, shown
from harness_core.features.checkpoints.store import CheckpointStore, FileCheckpoint
from harness_core.sandbox.notices import Irreversible
from harness_core.worker.confine.notices import enclosing

MAX_PATHS = 100_000
"""How many files of one ignored folder a turn records."""
_COPIED_SHARE, _INTACT_SHARE = 16, 4
"""The parts of the store's limit that a turn fills with hashed backups, and with copies of files that stay intact."""
_REMADE = b"/__pycache__", b"/.git", b"/node_modules"
_REMADE_IF_HOLDING = b"/CACHEDIR.TAG", b"/pyvenv.cfg"
_TOO_LARGE = "Some files in {} have no copy, since the turn's changes there were too large."


class UnreadFiles:
    """Keeps files whole, with no hash: by a hard link if one is deleted, replaced or emptied, and else by a copy.

    A renamed file is only followed. With a second name, `gzip` would refuse it, and a write would go to a new copy,
    away from the programs that have it open. A huge file that stays intact, as a log does, is only followed too.
    """

    def __init__(self, store: CheckpointStore, checkpoint: FileCheckpoint) -> None:
        self._store = store
        self._checkpoint = checkpoint
        self._intact_room = store.limit // _INTACT_SHARE
        self._room = 0
        self.size = 0
        """Of all that it has kept."""
        self.needless: set[bytes] = set()
        """The paths whose content a rewind will not need: they are new in this turn, or their first has been kept."""
        self._followed: dict[int, str] = {}
        """The files that have no copy yet, each by its inode, with the content that a rewind will look for."""
        self._targets: set[bytes] = set()
        """The places to which those may have gone."""

    def keep(self, write: Write) -> None:
        if not ((status := write.status) and write.is_file):
            return
        if write.path in self.needless and status.st_ino not in self._followed:
            return
        name = self._followed.setdefault(status.st_ino, now := PathState.by_status(status).content)
        if write.fate == "renamed" or (write.fate == "discarded" and status.st_nlink > 1):
            return
        if name == now and self._has_room(status.st_size) and self._link_or_copy(write, name, status.st_size):
            self.size += status.st_size
        elif write.fate == "intact":
            return
        elif write.approval == "none":
            raise Irreversible(write.place or write.path)
        del self._followed[status.st_ino]
        self.needless.add(write.path)

    def keep_followed(self, write: Write) -> None:
        """Keep the followed files that a write reaches, whatever their names now are."""
        if self._followed:
            inner = entries_below(write.path) if write.is_moved and write.fate == "discarded" else ()
            for one in (write, *(write.at(entry.path) for entry in inner)):
                if one.status and one.status.st_ino in self._followed:
                    self.keep(one)

    def follows(self, place: bytes, *, is_target: bool) -> bool:
        """Whether a followed file may be in a place, whose notices are then needed. A rename's target becomes one."""
        if is_target and self._followed:
            self._targets.add(place)
        return bool(self._followed and enclosing(place, self._targets))

    def _has_room(self, size: int) -> bool:
        if self.size + size > self._room:  # space may have been freed
            self._room = self._store.linked_limit
        return self.size + size <= self._room

    def _link_or_copy(self, write: Write, name: str, size: int) -> bool:
        path, checkpoint = write.path, self._checkpoint
        may_link = write.fate == "discarded" and os.access(os.path.dirname(path), os.W_OK) and not has_writer(path)
        may_copy = write.fate != "intact" or checkpoint.added + size <= self._intact_room
        return (may_link and checkpoint.link(path, name)) or (may_copy and checkpoint.copy(path, name))


class Backups:
    """The copies that one turn makes. A path's `place` is the outermost ignored path that holds it."""

    def __init__(self, store: CheckpointStore, checkpoint: FileCheckpoint, unread: UnreadFiles, cwd: str) -> None:
        self._checkpoint = checkpoint
        self._unread = unread
        self._cwd = cwd
        self._room = store.limit // _COPIED_SHARE
        self._paths = Counter[bytes]()
        """How many each place has had recorded."""
        self._incomplete: set[bytes] = set()
        """The places in which more have been changed."""
        self._is_copied: dict[bytes, bool] = {}
        """For each path that was recorded, whether what it first held has a copy."""
        self._made: set[bytes] = set()
        """What this turn's commands have made, which needs no copy."""
        self._added: list[bytes] = []
        """What the running command has made in folders that were there."""
        self._unsettled: dict[bytes, bytes] = {}
        """The paths that are being changed, each with its place."""
        self._is_cache = cache(_is_cache)

    def keep(self, write: Write) -> bytes | None:
        """Prepare for a write. The result is a path at and below which no write needs a copy, if there is one.

        A new path is left alone, unless it is plain, and so neither ignored nor outside the repository.
        """
        path, place = write.path, write.place
        if made := enclosing(path, self._made):
            return made
        if remade := self._remade(path, place, write.is_folder):
            return remade
        if not (write.status or write.is_plain or path in self._is_copied):
            self._made.add(path)
            self._added.append(path)
            return path
        if path not in self._unsettled and not self._record(write):
            return None if write.approval == "none" else place
        if not (is_copied := self._is_copied[path]):
            self._unread.keep(write)
        for name in os.listdir(path) if write.is_moved and write.is_folder else ():
            self.keep(write.at(path + b"/" + name))
        return path if write.is_file and is_copied and not write.is_plain else None

    def begin(self) -> None:
        """A command starts. What jobs have made of their files stays unknown."""
        self._unsettled, self._added = {}, []
        self._is_cache.cache_clear()

    def settle(self, ignored: set[bytes]) -> None:
        """Record what the command has left, and what it has added to these folders, which then cannot go back whole.

        Nor does a folder that is kept only in part go back unasked.
        """
        added = [path for path in self._added if enclosing(os.path.dirname(path), ignored) and os.path.lexists(path)]
        paths = [path for path, place in self._unsettled.items() if place not in self._incomplete]
        if paths or added:
            changes = [PathChange(path, UNKNOWN, after, soft=True) for path, after in read_entries(paths).items()]
            self._checkpoint.journal.append([Step(1, changes, added)])
        self.begin()

    def trim(self) -> None:
        """Delete the copies that no rewind needs, as of a database that was opened and not changed."""
        if self._is_copied or self._unread.size:
            changed = NetChanges([self._checkpoint]).by_path
            self._unread.needless &= changed.keys()  # a job may yet change the others
            wanted = {entry.content for changes in changed.values() for change in changes for entry in change.entries}
            self._checkpoint.retain({self._checkpoint.journal.path.name, *wanted})

    def _record(self, write: Write) -> bool:
        """Write down what is at a path, with a copy if there is room. False if its place has too many."""
        path, place, status = write.path, write.place, write.status
        if path in self._is_copied:  # a rewind needs what it first held, and this only to join the changes
            before = read_entry(path, self._checkpoint.add if self._is_copied[path] else hash_of)
        elif self._paths[place] >= MAX_PATHS:
            self._give_up(write)
            return False
        elif status and write.is_file and status.st_size > min(MAX_FILE, self._room):
            before = PathState.by_status(status)
        else:
            before = read_entry(path, self._checkpoint.add)
            self._room -= status.st_size if status and write.is_file else 0
        dated = None if write.is_plain else status.st_mtime_ns if status else 0
        self._checkpoint.journal.append([Step(1, [PathChange(path, before, UNKNOWN, soft=True, dated=dated)])])
        self._unsettled[path] = place
        self._paths[place] += path not in self._is_copied
        self._is_copied.setdefault(path, not (before and before.is_unread))
        return True

    def _give_up(self, write: Write) -> None:
        if write.approval == "none" and write.fate != "intact":
            raise Irreversible(write.place)
        if write.place not in self._incomplete:
            self._checkpoint.journal.append([Step(1, gap=_TOO_LARGE.format(shown(write.place, self._cwd)))])
            self._incomplete.add(write.place)

    def _remade(self, path: bytes, place: bytes, is_folder: bool) -> bytes | None:
        """The cache, install or git folder that holds a path. Its tool can make it again, and half of it is no use."""
        while len(path) >= len(place):
            if path.endswith(_REMADE) or (is_folder and self._is_cache(path)):
                return path
            path, is_folder = path.rpartition(b"/")[0], True
        return None


def _is_cache(folder: bytes) -> bool:
    return any(os.path.lexists(folder + mark) for mark in _REMADE_IF_HOLDING)
