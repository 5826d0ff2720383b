"""Keeping a write from reaching outside the bounds through a file's other names.

uv, pnpm and conda install a package as hard links to their caches, which all the person's projects share.
"""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from harness_core.worker.confine.bounds import Bounds
from harness_core.worker.confine.calls import Entry
from harness_core.worker.confine.notices import Notices
from harness_core.worker.confine.settings import PACKAGES

_MOST_FILES = 50_000
"""That are looked through for a file's other names."""
_CLOCK_TICK = 0.02
"""Seconds by which a file's times may lag behind the clock."""


class HardLinks:
    """Finds a file's other names in the writable folders. One listing of those serves many writes."""

    def __init__(self, bounds: Bounds, notices: Notices) -> None:
        self._bounds = bounds
        self._notices = notices
        self._paths: dict[int, set[str]] = {}
        """By inode."""
        self._listed_at = 0.0

    def note(self, old: Entry, new: Entry) -> None:
        """Remember a link that was just made, so that an install which links many files needs no listing for each."""
        self._paths.setdefault(os.lstat(new.name, dir_fd=new.folder).st_ino, set()).update((old.path, new.path))

    def before_write(self, entry: Entry, *, keep_content: bool) -> None:
        if not os.access(entry.name, os.W_OK, dir_fd=entry.folder):
            raise PermissionError(errno.EACCES, "The file is read-only")
        self.unshare(entry, keep_content=keep_content)

    def unshare(self, entry: Entry, *, keep_content: bool = True) -> None:
        """Put a copy in the place of a file that is about to change, unless each of its names may be written.

        In that case the write reaches them all, so the host is told of each.
        """
        status, bounds = os.lstat(entry.name, dir_fd=entry.folder), self._bounds
        if status.st_nlink < 2 or not stat.S_ISREG(status.st_mode) or bounds.is_own(entry.path):
            return
        if entry.path in bounds.write or not bounds.may_write(entry.path):  # granted by name, or shared memory
            return
        is_in_checkpoint = status.st_nlink > entry.links  # the host has just linked it
        if not is_in_checkpoint and self.may_write_all_names(status):
            for name in self._writable_names(status) - {entry.path}:
                self._notices.give(name)
        else:
            _replace_by_copy(f"/proc/self/fd/{entry.folder}", entry.name, status, keep_content)

    def may_write_all_names(self, status: os.stat_result) -> bool:
        """A name in the sandbox's own caches counts as closed, since later installs must find the file as it was."""
        if any(map(self._bounds.is_own, names := self._writable_names(status))):
            return False
        was_whole = len(self._paths.get(status.st_ino, ())) >= status.st_nlink
        if len(names) < status.st_nlink and (was_whole or status.st_ctime > self._listed_at - _CLOCK_TICK):
            self._paths, self._listed_at = {}, time.time()
            for file in islice(_files(self._bounds.write), _MOST_FILES):
                self._paths.setdefault(file.inode(), set()).add(file.path)
        return len(self._writable_names(status)) >= status.st_nlink

    def _writable_names(self, status: os.stat_result) -> set[str]:
        """Those in the listing that still lead to the file. A folder on the way may have become a link since."""
        names = set()
        for path in map(os.path.realpath, self._paths.get(status.st_ino, ())):
            with suppress(OSError):
                if os.path.samestat(os.lstat(path), status) and self._bounds.may_write(path):
                    names.add(path)
        return names


def may_hold_hard_links(entry: Entry) -> bool:
    """Whether it, or a file below it, has another name. So it may be if a part cannot be read."""
    pending = [f"/proc/self/fd/{entry.folder}/{entry.name}"]
    with suppress(OSError):
        for path in pending:  # it grows
            if stat.S_ISDIR((status := os.lstat(path)).st_mode):
                pending += (f"{path}/{name}" for name in os.listdir(path))
            elif status.st_nlink > 1:
                return True
        return False
    return True


def _files(folders: tuple[str, ...]) -> Iterator[os.DirEntry[str]]:
    """Installed packages come last, so that they cannot fill the listing."""
    pending, packages = list(folders), list[str]()
    while pending or packages:
        with suppress(OSError), os.scandir(pending.pop(0) if pending else packages.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif entry.name != ".git":
                    (packages if entry.name in PACKAGES else pending).append(entry.path)


def _replace_by_copy(folder: str, name: str, status: os.stat_result, keep_content: bool) -> None:
    temporary = f"{folder}/.{os.urandom(8).hex()}.tmp"
    with open(f"{folder}/{name}", "rb", 0) as old, open(temporary, "xb", 0) as new:
        try:
            with suppress(OSError):
                os.fchown(new.fileno(), status.st_uid, status.st_gid)
            os.fchmod(new.fileno(), stat.S_IMODE(status.st_mode) & 0o777)
            while keep_content and os.sendfile(new.fileno(), old.fileno(), None, 1 << 30):
                pass
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            os.rename(temporary, f"{folder}/{name}")
        except OSError:
            os.unlink(temporary)
            raise
