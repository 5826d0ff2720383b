"""What the steps of some checkpoints come to, and where the contents that they name are."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate

from harness_core.errors import StorageError
from harness_core.features.checkpoints.reading import entries_below, status_of
from harness_core.features.checkpoints.steps import PathChange, PathState
from harness_core.features.checkpoints.store import FileCheckpoint
from harness_core.worker.confine.notices import enclosing


class NetChanges:
    """What some checkpoints hold, taken together."""

    def __init__(self, checkpoints: Sequence[FileCheckpoint]) -> None:
        self.by_path: dict[bytes, list[PathChange]] = {}
        """For each path, the agent's net changes. Between one and the next, someone else changed it."""
        self.ignored: set[bytes] = set()
        self._uncopied: set[bytes] = set()
        self.gaps: list[str] = []
        self.holders: dict[str, FileCheckpoint] = {}
        """Where each content is. Of two copies it is the longer, since a kill or a full disk may leave one short."""
        for checkpoint in checkpoints:
            for name in checkpoint.names():
                if name not in self.holders or checkpoint.length(name) >= self.holders[name].length(name):
                    self.holders[name] = checkpoint
            steps = checkpoint.journal.read()
            self.ignored |= (ignored := {path for step in steps for path in step.ignored})
            backups = (change.path for step in steps for change in step.changes if change.is_backup)
            self._uncopied |= ignored - {enclosing(path, ignored) for path in backups}
            for step in steps:
                if step.gap and step.gap not in self.gaps:
                    self.gaps.append(step.gap)
                for change in step.changes:
                    self._add(change)

    @cached_property
    def moved(self) -> dict[str, bytes]:
        """Where each unread content is now. A file that the agent has only renamed needs no copy to go back."""
        inner = (entry.path for place in set(map(self.place_of, self.ignored)) for entry in entries_below(place))
        statuses = ((path, status_of(path)) for path in (*self.ignored, *inner, *self.by_path) if os.path.isfile(path))
        return {PathState.by_status(status).content: path for path, status in statuses if status}

    def holds(self, entry: PathState | None) -> bool:
        """Whether a rewind can make a path so."""
        if entry is None or entry.is_folder or entry.content in self.holders:
            return True
        return entry.is_unread and entry.content in self.moved

    def content(self, entry: PathState) -> bytes | None:
        """None if it is not kept, or is unread and so may be of any size."""
        with suppress(KeyError, StorageError):  # another process may have made room meanwhile
            return None if entry.is_unread else b"".join(self.holders[entry.content].read(entry.content))
        return None

    def place_of(self, path: bytes) -> bytes:
        """The outermost ignored folder that holds a path, or else the path."""
        return next(filter(self.ignored.__contains__, accumulate(path.split(b"/"), lambda a, b: a + b"/" + b)), path)

    def uncopied(self) -> set[bytes]:
        """The outermost ignored paths that were written, and of which nothing was recorded."""
        return set(map(self.place_of, self._uncopied - self.by_path.keys()))

    def _add(self, change: PathChange) -> None:
        segments = self.by_path.pop(change.path, [])
        if segments and is_same(segments[-1].after, change.before):
            if (last := segments.pop()).dated is None and change.dated is not None:
                last = last.replace(dated=0)  # what a command has added to it is not to be shown either
            change = last.replace(
                after=change.after, unsure=last.unsure or change.unsure, soft=last.soft or change.soft
            )
        if change.before != change.after:
            segments.append(change)
        if segments:
            self.by_path[change.path] = segments


def is_same(one: PathState | None, other: PathState | None) -> bool:
    """Equal but for the inode, since an unread file that a rewind has brought back has a new one."""
    if one and other and one.is_unread and other.is_unread:
        return (one.mode, one.content.removeprefix(one.inode)) == (other.mode, other.content.removeprefix(other.inode))
    return one == other
