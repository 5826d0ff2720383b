"""Keeping a write from reaching outside the bounds through a file's other names.

uv, pnpm and conda install a package as hard links to their caches, which all the person's projects share.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from harness_core.worker.confine.bounds import Bounds
from harness_core.worker.confine.calls import Entry
from harness_core.worker.confine.settings import PACKAGES

_MOST_FILES = 50_000
"""That are looked through for a file's other names."""


def unshare(entry: Entry, bounds: Bounds) -> None:
    """Put a copy in the place of a file that is about to be written, unless each of its names may be written."""
    status = os.lstat(entry.name, dir_fd=entry.folder)
    if status.st_nlink == 1 or bounds.is_own(entry.path):
        return
    if entry.path in bounds.write or not bounds.may_write(entry.path):  # it was granted by name, or is shared memory
        return
    if PACKAGES.isdisjoint(entry.path.split("/")):
        files = (file for file in islice(_files(bounds.write), _MOST_FILES) if file.inode() == status.st_ino)
        names = {file.path for file in files if os.path.samestat(file.stat(), status) and bounds.may_write(file.path)}
        if len(names) >= status.st_nlink:
            return
    if not os.access(entry.name, os.W_OK, dir_fd=entry.folder):
        raise PermissionError(errno.EACCES, "The file is read-only")
    _replace_by_copy(f"/proc/self/fd/{entry.folder}", entry.name, status)


def _files(folders: tuple[str, ...]) -> Iterator[os.DirEntry[str]]:
    pending = list(folders)
    for folder in pending:  # it grows
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif entry.name != ".git" and entry.name not in PACKAGES:
                    pending.append(entry.path)


def _replace_by_copy(folder: str, name: str, status: os.stat_result) -> None:
    temporary = f"{folder}/.{os.urandom(8).hex()}.tmp"
    with open(f"{folder}/{name}", "rb", 0) as old, open(temporary, "xb", 0) as new:
        try:
            with suppress(OSError):
                os.fchown(new.fileno(), status.st_uid, status.st_gid)
            os.fchmod(new.fileno(), stat.S_IMODE(status.st_mode) & 0o777)
            while os.sendfile(new.fileno(), old.fileno(), None, 1 << 30):
                pass
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            os.rename(temporary, f"{folder}/{name}")
        except OSError:
            os.unlink(temporary)
            raise
