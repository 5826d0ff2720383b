"""Keeping the files that no scan has copied, each just before the sandbox lets it be changed.

`Backups` copies ignored files, files outside a repository, and all that background jobs write. What stays untouched,
such as most files of secrets, is never copied. `UnreadFiles` keeps those that are too large or too many for that.
"""

import os
import stat
from collections import Counter
from functools import cache, cached_property

from harness_core.features.checkpoints.following import Fate
from harness_core.features.checkpoints.restoring import NetChanges
from harness_core.features.checkpoints.store import (
    MAX_FILE,
    UNKNOWN,
    CheckpointStore,
    FileCheckpoint,
    PathChange,
    PathState,
    Step,
    has_writer,
    read_entry,
    shown,
    status_of,
)
from harness_core.worker.confine.notices import enclosing

MAX_FILES, MAX_PATHS = 1000, 100_000
"""How many files of one ignored folder a turn copies, and how many it records."""
_SHARES = 4
"""A turn has room for so many full folders, so that `node_modules` cannot take the place of `.env`."""
_REMADE = b"/__pycache__", b"/.git", b"/node_modules"
_REMADE_IF_HOLDING = b"/CACHEDIR.TAG", b"/pyvenv.cfg"
_TOO_LARGE = "Some files in {} have no copy, since the turn's changes there were too large."


class UnreadFiles:
    """Keeps files whole, with no hash: by a hard link if one is deleted, replaced or emptied, and else by a copy.

    A renamed file is only followed. With a second name, `gzip` would refuse it, and a write would go to a new copy,
    away from the programs that have it open.
    """

    def __init__(self, store: CheckpointStore, checkpoint: FileCheckpoint) -> None:
        self._store = store
        self._checkpoint = checkpoint
        self.copy_room = store.limit // 4
        self._size = 0
        self.kept: set[bytes] = set()
        """The paths whose files were kept. What they hold later in the turn is not needed."""
        self._renamed: set[str] = set()
        """The contents that now have other names."""
        self._targets: set[bytes] = set()
        """The places to which those may have gone."""

    def keep(self, path: bytes, fate: Fate, status: os.stat_result | None) -> None:
        if path in self.kept or not (status and stat.S_ISREG(status.st_mode)):
            return
        name, checkpoint = PathState.by_status(status).content, self._checkpoint
        if fate == "renamed" or (fate == "discarded" and status.st_nlink > 1):
            self._renamed.add(name)
            return
        self._renamed.discard(name)
        if self._size + status.st_size > self._room:
            return
        may_link = fate == "discarded" and os.access(os.path.dirname(path), os.W_OK) and not has_writer(path)
        may_copy = checkpoint.added + status.st_size <= self.copy_room
        if (may_link and checkpoint.link(path, name)) or (may_copy and checkpoint.copy(path, name)):
            self._size += status.st_size
            self.kept.add(path)

    def keep_if_renamed(self, path: bytes, fate: Fate) -> None:
        if self._renamed and (status := status_of(path)) and PathState.by_status(status).content in self._renamed:
            self.kept.discard(path)
            self.keep(path, fate, status)

    def follows(self, place: bytes, *, is_target: bool) -> bool:
        """Whether a renamed file may be in a place, whose notices are then needed. A rename's target becomes one."""
        if is_target and self._renamed:
            self._targets.add(place)
        return bool(self._renamed and enclosing(place, self._targets))

    @cached_property
    def _room(self) -> int:
        return self._store.linked_limit


class Backups:
    """The copies that one turn makes.

    A path's `place` is the outermost ignored path that holds it. All that has one place shares one limit.
    """

    def __init__(self, checkpoint: FileCheckpoint, unread: UnreadFiles, cwd: str) -> None:
        self._checkpoint = checkpoint
        self._unread = unread
        self._cwd = cwd
        self._used = Counter[bytes]()
        self._total = 0
        self._paths = Counter[bytes]()
        """How many each place has had recorded."""
        self.is_copied: dict[bytes, bool] = {}
        """For each path that was recorded."""
        self._made: set[bytes] = set()
        """What this turn's commands have made, which needs no copy."""
        self._added: list[bytes] = []
        """What the running command has made in folders that were there."""
        self._unsettled: dict[bytes, bytes] = {}
        """The paths that are being changed, each with its place."""
        self._is_cache = cache(_is_cache)

    def keep(
        self, path: bytes, place: bytes, fate: Fate, *, is_moved: bool = False, is_plain: bool = False
    ) -> bytes | None:
        """Prepare for a write. The result is a path at and below which no write needs a copy, if there is one.

        A new path is left alone, unless it `is_plain`, and so neither ignored nor outside the repository.
        """
        if self._paths[place] > MAX_PATHS:
            return place
        if made := enclosing(path, self._made):
            return made
        status = status_of(path)
        is_folder = status is not None and stat.S_ISDIR(status.st_mode)
        if remade := self._remade(path, place, is_folder):
            return remade
        if not (status or is_plain or path in self.is_copied):
            self._made.add(path)
            self._added.append(path)
            return path
        if path not in self._unsettled and not self._record(path, place, status, is_plain):
            return place
        if not (is_copied := self.is_copied[path]):
            self._unread.keep(path, fate, status)
        for name in os.listdir(path) if is_moved and is_folder else ():
            self.keep(path + b"/" + name, place, fate, is_moved=True, is_plain=is_plain)
        return path if status and stat.S_ISREG(status.st_mode) and is_copied and not is_plain else None

    def begin(self) -> None:
        """A command starts. What jobs have made of their files stays unknown."""
        self._unsettled, self._added = {}, []
        self._is_cache.cache_clear()

    def settle(self, ignored: set[bytes]) -> None:
        """Record what the command has left, and what it has added to these folders, which then cannot go back whole.

        Nor does a folder that is kept only in part go back unasked.
        """
        added = [path for path in self._added if enclosing(os.path.dirname(path), ignored) and os.path.lexists(path)]
        paths = [path for path, place in self._unsettled.items() if self._paths[place] <= MAX_PATHS]
        if paths or added:
            changes = [PathChange(path, UNKNOWN, read_entry(path), soft=True) for path in paths]
            self._checkpoint.journal.append([Step(1, changes, added)])
        self.begin()

    def trim(self) -> None:
        """Delete the copies that no rewind needs, as of a database that was opened and not changed."""
        if self.is_copied or self._unread.kept:
            history = NetChanges([self._checkpoint])
            changes = (change for changes in history.by_path.values() for change in changes)
            wanted = {self._checkpoint.journal.path.name, *(one.content for each in changes for one in each.entries)}
            for name in history.holders.keys() - wanted:
                os.unlink(self._checkpoint.folder / name)

    def _record(self, path: bytes, place: bytes, status: os.stat_result | None, is_plain: bool) -> bool:
        """Write down what is at a path, with a copy if there is room. False if its place has too many."""
        self._paths[place] += 1
        if self._paths[place] > MAX_PATHS:
            self._checkpoint.journal.append([Step(1, gap=_TOO_LARGE.format(shown(place, self._cwd)))])
            return False
        if path in self.is_copied:  # a rewind needs what it first held, and this only to join the changes
            before = read_entry(path, self._checkpoint if self.is_copied[path] else None)
        elif status and stat.S_ISREG(status.st_mode) and not self._take_room(place, status.st_size):
            before = PathState.by_status(status)
        else:
            before = read_entry(path, self._checkpoint)
        dated = None if is_plain else status.st_mtime_ns if status else 0
        self._checkpoint.journal.append([Step(1, [PathChange(path, before, UNKNOWN, soft=True, dated=dated)])])
        self._unsettled[path] = place
        self.is_copied[path] = self.is_copied.get(path, True) and not (before and before.is_unread)
        return True

    def _take_room(self, place: bytes, size: int) -> bool:
        room = self._unread.copy_room
        cost = max(size, room // _SHARES // MAX_FILES)
        if size > MAX_FILE or self._total + cost > room or self._used[place] + cost > room // _SHARES:
            return False
        self._used[place] += cost
        self._total += cost
        return True

    def _remade(self, path: bytes, place: bytes, is_folder: bool) -> bytes | None:
        """The cache, install or git folder that holds a path. Its tool can make it again, and half of it is no use."""
        while len(path) >= len(place):
            if path.endswith(_REMADE) or (is_folder and self._is_cache(path)):
                return path
            path, is_folder = path.rpartition(b"/")[0], True
        return None


def _is_cache(folder: bytes) -> bool:
    return any(os.path.lexists(folder + mark) for mark in _REMADE_IF_HOLDING)
