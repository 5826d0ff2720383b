"""What a checkpoint records: for each call, what the paths that it changed held before and after.

Paths are absolute and in bytes, since a file's name need not be text.
"""

import os
import stat
from collections.abc import Sequence
from typing import Literal

from hookspecs.frozen import Frozen

_NAMED = 20


class PathState(Frozen, frozen=True):
    """What is at a path. `content` is the hash of a file's bytes or a link's target, and is empty for a folder."""

    mode: int
    content: str = ""

    @classmethod
    def unread(cls, mode: int, inode: int, size: int, modified: int) -> PathState:
        """A file that was not hashed, being too large or one too many, and so is known by its inode, size and date."""
        return cls(mode, f"?{inode}-{size}-{modified}")

    @classmethod
    def by_status(cls, status: os.stat_result) -> PathState:
        return cls.unread(status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def inode(self) -> str:
        """The part of an unread file's `content` that is the same after an edit, and differs in a copy."""
        return self.content.partition("-")[0]

    @property
    def is_unread(self) -> bool:
        return self.content.startswith("?")


UNKNOWN = PathState(0, "?")
"""What a write that has begun will leave."""


class PathChange(Frozen, frozen=True, omit_defaults=True):
    """What a path held before and after a change. None means that nothing was there.

    It is `unsure` if `after` may be the person's: it was moved in, or the harness died.
    A `soft` change never stops a rewind: the file is ignored or a job's, so other programs may well have changed it.
    An ignored file is `dated` with its old time of modification, lest a build take it for fresh when it comes back.
    """

    path: bytes
    before: PathState | None
    after: PathState | None
    unsure: bool = False
    soft: bool = False
    dated: int | None = None

    @property
    def is_backup(self) -> bool:
        return self.dated is not None or self.after == UNKNOWN

    @property
    def keeps_content(self) -> bool:
        """Whether only the permissions differ."""
        before, after = self.before, self.after
        return bool(before and after and before.content == after.content and not stat.S_IFMT(before.mode ^ after.mode))

    @property
    def entries(self) -> list[PathState]:
        return [entry for entry in (self.before, self.after) if entry]


class Step(Frozen, frozen=True, omit_defaults=True):
    """What one call did. `ignored` changed with no copy kept, and `gap` says why changes may have gone unseen."""

    v: Literal[1]
    changes: list[PathChange] = []
    ignored: list[bytes] = []
    gap: str | None = None


def shown(path: bytes, cwd: str) -> str:
    """A path as it is shown to a person."""
    return path.removeprefix(os.fsencode(cwd.rstrip("/") + "/")).decode(errors="backslashreplace")


def listed(paths: Sequence[bytes], cwd: str) -> str:
    """The first few paths, joined for a message."""
    names = ", ".join(shown(path, cwd) for path in paths[:_NAMED])
    return f"{names} and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else names
