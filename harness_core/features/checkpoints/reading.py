"""Reading what is at a path of the person's, which a command may be changing meanwhile."""

import errno
import fcntl
import os
import signal
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from itertools import filterfalse, groupby

from blake3 import blake3

from harness_core.features.checkpoints.steps import PathState
from harness_core.host.guarded_files import parent_of
from harness_core.worker.letter_case import aliases

MAX_FILE = 32 << 20
_ABSENT = errno.ENOENT, errno.ENOTDIR, errno.ELOOP
PLAINLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_UNREADABLE = PathState.unread(0, 0, 0, 0)

type Keep = Callable[[bytes], str]
"""Gives a content's hash, and may store the content."""


def hash_of(content: bytes) -> str:
    return blake3(content).hexdigest(20)


def read_entry(path: bytes, keep: Keep = hash_of) -> PathState | None:
    """What is at a path now. No link is followed, on the way there either."""
    return _read_neighbours([path], keep)[path]


def read_entries(paths: Collection[bytes], keep: Keep = hash_of) -> dict[bytes, PathState | None]:
    """As `read_entry`. Where letter case is ignored, nothing is at a path that is another of them spelt differently."""
    found = dict[bytes, PathState | None].fromkeys(paths)
    for _, neighbours in groupby(filterfalse(aliases(paths).__contains__, paths), os.path.dirname):
        found |= _read_neighbours(list(neighbours), keep)
    return found


def _read_neighbours(paths: list[bytes], keep: Keep) -> dict[bytes, PathState | None]:
    """The paths are in one folder, which is opened once."""
    with ExitStack() as stack:
        try:
            folder, _ = stack.enter_context(parent_of(os.fsdecode(paths[0])))
        except OSError as error:
            return dict.fromkeys(paths, None if error.errno in _ABSENT else _UNREADABLE)
        return {path: _read(folder, path.rpartition(b"/")[2], keep) for path in paths}


def _read(folder: int, name: bytes, keep: Keep) -> PathState | None:
    content = None
    try:
        mode = (status := os.lstat(name, dir_fd=folder)).st_mode
        if stat.S_ISLNK(mode):
            content = os.readlink(name, dir_fd=folder)
        elif stat.S_ISREG(mode) and status.st_size <= MAX_FILE:
            with suppress(PermissionError), open(os.open(name, PLAINLY, dir_fd=folder), "rb") as file:
                content = file.read(status.st_size + 1)  # room for the largest file is slow to allocate
                content += file.read(MAX_FILE) if len(content) > status.st_size else b""
    except OSError as error:
        return None if error.errno in _ABSENT else _UNREADABLE
    if content is not None:
        return PathState(mode, keep(content))
    return PathState(mode) if stat.S_ISDIR(mode) else PathState.by_status(status)


def entries_below(folder: bytes) -> Iterator[os.DirEntry[bytes]]:
    """All that a folder holds, at any depth. Nothing, if it is not a folder or cannot be listed."""
    pending = [] if os.path.islink(folder) else [folder]
    while pending:
        with suppress(OSError):
            for entry in list(os.scandir(pending.pop())):
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)


def status_of(path: bytes | str) -> os.stat_result | None:
    """None if nothing is there, as below a link that loops."""
    try:
        return os.lstat(path)
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
    return None


def has_writer(path: bytes) -> bool:
    """Whether a process has a file open for writing, in which case Linux gives no lease on it."""
    if sys.platform == "linux":
        with suppress(OSError), open(os.open(path, PLAINLY), "rb", 0) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # if a writer comes meanwhile, SIGIO would end us
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False
