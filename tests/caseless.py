"""A file system that keeps letter case and ignores it, as a Mac's does: `python caseless.py STORE MOUNT_POINT`.

As on a Windows drive, a name that starts with a dot also answers to a short one, such as `GIT~1`.
"""

import os
import sys

import mfusepy


def stored(path):
    found = sys.argv[1]
    for name in filter(None, path.split("/")):
        wanted = name.lower(), f".{name.lower().removesuffix('~1')}" * name.endswith("~1")
        names = os.listdir(found) if os.path.isdir(found) else ()
        found += "/" + next((each for each in names if each.lower() in wanted), name)
    return found


def on_stored(function):
    return staticmethod(lambda path, *more: function(stored(path), *more))


class Caseless(mfusepy.Operations):
    use_ns = True
    chmod, chown, mkdir, open = map(on_stored, (os.chmod, os.lchown, os.mkdir, os.open))
    readlink, rmdir, unlink = map(on_stored, (os.readlink, os.rmdir, os.unlink))

    def getattr(self, path, fh=None):
        status = os.lstat(stored(path))
        times = {f"st_{name}": getattr(status, f"st_{name}_ns") for name in ("atime", "mtime", "ctime")}
        return times | {f"st_{name}": getattr(status, f"st_{name}") for name in ("ino", "mode", "nlink", "size", "uid")}

    def readdir(self, path, fh):
        return [(name, self.getattr(f"{path}/{name}"), 0) for name in os.listdir(stored(path))]

    def create(self, path, mode, flags):
        return os.open(stored(path), os.O_RDWR | os.O_CREAT, mode)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def truncate(self, path, length, fh=None):
        os.truncate(stored(path), length)

    def utimens(self, path, times=None):
        os.utime(stored(path), ns=times)

    def release(self, path, fh):
        os.close(fh)

    def rename(self, old, new):
        os.rename(stored(old), replaced := stored(new))
        os.rename(replaced, f"{os.path.dirname(replaced)}/{os.path.basename(new)}")


if __name__ == "__main__":
    uncached = dict.fromkeys(("entry_timeout", "attr_timeout"), 0)
    mfusepy.FUSE(Caseless(), sys.argv[2], foreground=True, nothreads=True, use_ino=True, **uncached)
