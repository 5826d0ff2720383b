"""What a scan of a repository has found, and what that tells of a file which appears later."""

import ctypes
import os
import struct
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

import msgspec

from harness_core.features.checkpoints.reading import MAX_FILE
from harness_core.features.checkpoints.steps import PathState
from harness_core.storage.files import is_settled
from harness_core.worker.processes import AT_FDCWD, AT_SYMLINK_NOFOLLOW, libc

_STATX_BTIME = 0x800


class FileStatus(msgspec.Struct, array_like=True, gc=False):
    """`changed` is 0 if the file was read so soon after a write that a second one might leave its times as they are."""

    mode: int
    inode: int
    size: int
    modified: int
    changed: int
    links: int

    @property
    def identity(self) -> tuple[int, int, int]:
        """The fields that a rename does not change."""
        return self.inode, self.size, self.modified


class TreeState(msgspec.Struct, kw_only=True):
    """All that a `WorkTree` knows. A file that is neither ignored nor in `copies` is borrowed."""

    version: int = 1
    top: bytes
    looked: int = 0
    """When the latest scan began."""
    folders: dict[bytes, dict[bytes, FileStatus]] = {}
    copies: dict[bytes, tuple[FileStatus, PathState]] = {}
    ignored: dict[bytes, FileStatus] = {}
    repositories: list[bytes] = []


class Origins:
    """Tells whether a file that has appeared was there before, with no copy. A rewind must not take it for new."""

    def __init__(self, seen: TreeState, made: Collection[int]) -> None:
        self._made = made
        self._scanned = seen.looked
        self._listings = list(seen.folders.values())
        self._unrecoverable = {status.identity for status in seen.ignored.values()}
        unread = (status for status, entry in seen.copies.values() if entry.is_unread)
        self._unrecoverable |= {one.identity for one in unread if one.size <= MAX_FILE}  # a rewind finds larger ones

    def is_unrecoverable(self, status: FileStatus) -> bool:
        """An unknown file that is older than the last scan came with its folder, perhaps from an ignored one."""
        return status.identity in self._unrecoverable or (
            is_settled(status.changed, self._scanned) and status.inode not in self._known
        )

    def is_moved_in(self, path: bytes, status: FileStatus, *, from_outside: bool) -> bool:
        """Whether a file that has just got this name is older than that, and has no copy.

        A move `from_outside` may cross mounts, which makes a new file with the old one's time of modification.
        """
        made = _born(path)
        if status.identity in self._unrecoverable or (made is not None and is_settled(made, self._scanned)):
            return status.inode not in self._known
        may_be_older = (from_outside or made is None) and is_settled(status.modified, self._scanned)
        return may_be_older and (status.size, status.modified) not in self._stamps

    @cached_property
    def _stamps(self) -> set[tuple[int, int]]:
        return {(status.size, status.modified) for listing in self._listings for status in listing.values()}

    @cached_property
    def _known(self) -> set[int]:
        """The inodes that a rewind can bring back, or that the agent made."""
        listed = {status.inode for listing in self._listings for status in listing.values()}
        return listed.difference(inode for inode, _, _ in self._unrecoverable).union(self._made)


def _born(path: bytes) -> int | None:
    """When a file was made, in nanoseconds, if the file system keeps that. Python 3.14 does not give it on Linux."""
    with suppress(OSError, AttributeError):
        if sys.platform != "linux":
            return int(os.lstat(path).st_birthtime * 1e9)
        answer = ctypes.create_string_buffer(256)
        libc.statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer)
        given, seconds, nanoseconds = struct.unpack_from("I76xqI", answer)
        if given & _STATX_BTIME:
            return int(seconds * 1_000_000_000 + nanoseconds)
    return None
