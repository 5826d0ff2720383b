"""When a file was made, which neither a move nor an edit changes. Python 3.14 does not give it on Linux."""

import ctypes
import os
import struct
import sys
from contextlib import suppress

from harness_core.worker.processes import libc

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


def born(path: bytes) -> int | None:
    """In nanoseconds. None if the file system does not keep it."""
    with suppress(OSError, AttributeError):
        if sys.platform != "linux":
            return int(os.lstat(path).st_birthtime * 1e9)
        answer = ctypes.create_string_buffer(256)
        libc.statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer)
        given, seconds, nanoseconds = struct.unpack_from("I76xqI", answer)
        if given & _STATX_BTIME:
            return int(seconds * 1_000_000_000 + nanoseconds)
    return None
