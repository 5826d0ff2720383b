"""bubblewrap: namespaces in which a sandbox has its own processes, network and `/tmp`, and sees only its bounds."""

import os
import sys
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from stat import S_ISREG

from harness_core.errors import StorageError
from harness_core.sandbox import places
from harness_core.sandbox.git import git_records
from harness_core.storage.walk import repository_of
from harness_core.worker.confine import landlock, seccomp
from harness_core.worker.confine.bounds import Bounds, holds, within
from harness_core.worker.letter_case import ignores_case
from hookspecs.programs import trusted_path

_NAMESPACES = ("--unshare-pid", "--as-pid-1", "--unshare-ipc", "--cap-drop", "ALL")
_FOR_ROOT = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_NET_BIND_SERVICE")
"""Root unpacks archives and works in other users' folders. None of these gets past a mount."""
_READ, _WRITE, _HIDE, _SHARED_TMP = "--ro-bind", "--bind", "hide", "tmp"
_UNREADABLE = "/sys/bus/cpu/uevent"
"""A regular file that even root cannot open to read. It has a size, or npm would pack it unread, as an empty one."""
_UNUSED_DEVICE = "/dev/full"
"""Not `/dev/null`: a dev server that watches a `.env` would take each write to that for a change, and restart."""
_MOST_STATUSES = 200
"""Of tracked files in hidden folders. Each costs an `lstat` before every command."""


@cache
def program() -> str | None:
    """Where it is installed, whether or not it can run."""
    found = places.find_program("bwrap", ["/usr/bin", *trusted_path().split(os.pathsep)])
    return os.path.realpath(found) if found and sys.platform == "linux" else None


def unmaskable(bounds: Bounds) -> str | None:
    """A hidden path that could be reached round its mask, since a mount covers only one spelling of a name."""
    in_sight = (path for path in bounds.hidden if within(path, (*bounds.read, *bounds.write)) and os.path.lexists(path))
    return next((path for path in in_sight if ignores_case(os.path.dirname(path))), None)


def with_tracked(bounds: Bounds) -> Bounds:
    """The bounds, with what they hide of a repository's files.

    Those look present and cannot be read, so that no commit or package is made without them. Anything else that is
    hidden looks like an empty folder or a device, which programs that try to load a `.env` pass over.
    """
    own = (*bounds.own_read, *bounds.own_write, *bounds.sockets, bounds.tmp)
    seen = {path for path in bounds.hidden if within(path, (*bounds.read, *bounds.write)) and not holds(path, own)}
    found = dict.fromkeys(_tracked(seen))
    inner = [path for path in found if path not in seen and ".." not in path.split("/")][:_MOST_STATUSES]
    return bounds._replace(tracked=tuple((path, seccomp.status(path)) for path in (*seen & found.keys(), *inner)))


def command(bounds: Bounds, shared_tmp: str) -> list[str]:
    """The words that start a program inside the bounds, with the folder `shared_tmp` as its `/tmp`."""
    capabilities = set(_FOR_ROOT if os.geteuid() == 0 else ())
    has_locked = any(os.path.isdir(path) for path, _ in bounds.tracked)
    if has_locked and all(os.stat(path).st_uid == 0 for path in bounds.write):
        capabilities.discard("CAP_DAC_OVERRIDE")  # it would open them, and root does without it in its own folders
    kept = [word for name in capabilities for word in ("--cap-add", name)]
    network = [] if bounds.network == "all" else ["--unshare-net"]
    mounts = [word for mount in _mounts(bounds, shared_tmp) for word in mount]
    return [program() or "bwrap", *_NAMESPACES, *kept, *network, *mounts, "--chdir", "/", "--"]


def seen_inside(bounds: Bounds) -> Bounds:
    """The bounds as the supervisor inside must know them, where `/tmp` and `/dev/shm` are the sandbox's own.

    They are not `own_write`, since Landlock's rule for one would reach the person's folders that are mounted below it.
    """
    scratch = ("/dev/shm",) if _has_real_tmp(bounds) else ("/dev/shm", "/tmp")
    return bounds._replace(write=(*bounds.write, *scratch), scratch=scratch)


def masked(bounds: Bounds, *, supervised: bool) -> dict[str, tuple[int, int]]:
    """The inodes under the mounts that close something, and when each tracked file was changed.

    A mount is gone once its file is replaced from outside.
    """
    found, tracked = {}, dict(bounds.tracked)
    for path in (*tracked, *bounds.hidden, *(() if supervised else bounds.frozen)):
        with suppress(OSError):
            status = os.lstat(path)
            found[path] = status.st_ino, status.st_ctime_ns if path in tracked and S_ISREG(status.st_mode) else 0
    return found


def _tracked(paths: set[str]) -> Iterator[str]:
    """Those of the files and folders that git tracks, each folder with all that it tracks there."""
    files: list[str] = []
    for top in filter(None, {repository_of(Path(path).parent) for path in paths}):
        with suppress(StorageError):
            files += (f"{top}/{name}/" for name in git_records(top, "ls-files", "-z"))
    files.sort()
    for path in paths:
        for file in files[bisect_left(files, f"{path}/") : bisect_left(files, f"{path}0")]:  # 0 follows the slash
            while len(file := os.path.dirname(file)) >= len(path):
                yield file


def _has_real_tmp(bounds: Bounds) -> bool:
    return within("/tmp", (*bounds.read, *bounds.write))


def _mounts(bounds: Bounds, shared_tmp: str) -> Iterator[tuple[str, ...]]:
    """Outer places first. The folders that only lead to them are empty and read-only, so a write there fails."""
    made: dict[str, str] = {}
    sealed, tracked = ["/"], dict(bounds.tracked)

    def around(path: str) -> str | None:
        while path != "/":
            if (path := os.path.dirname(path)) in made:
                return made[path]
        return None

    def lead_to(path: str) -> Iterator[tuple[str, ...]]:
        if around(path) == _SHARED_TMP and len(parts := Path(path).parts) > 3:
            made[top := os.path.join(*parts[:3])] = _HIDE
            sealed.append(top)
            yield "--tmpfs", top

    for path, kind in sorted(_wanted(bounds).items(), key=lambda item: item[0].split("/")):
        outer = around(path)
        if kind == _HIDE and outer not in (_READ, _WRITE):
            continue  # it is out of sight already
        if kind in ("--dev", "--proc"):
            yield kind, path
        elif kind == _SHARED_TMP:
            yield _WRITE, shared_tmp, path
        elif kind == _HIDE and os.path.isdir(path):
            sealed.append(path)
            yield ("--perms", "0", "--tmpfs", path) if path in tracked else ("--tmpfs", path)
        elif kind == _HIDE:
            yield _READ, _UNREADABLE if path in tracked and os.path.isfile(_UNREADABLE) else _UNUSED_DEVICE, path
        elif kind != outer or kind == _WRITE:
            yield from lead_to(path)
            yield kind, path, path
        made[path] = kind
    for link, target in bounds.links:
        if around(link) not in (_READ, _WRITE) and link not in made and not within(link, ["/proc", "/dev"]):
            yield from lead_to(link)
            yield "--symlink", target, link
    if around(places.home()) not in (_READ, _WRITE) and places.home() not in made:
        yield from lead_to(f"{places.home()}/.keep")
        yield "--dir", places.home()
    yield from (("--remount-ro", path) for path in sealed if made.get(path, _HIDE) == _HIDE)


def _wanted(bounds: Bounds) -> dict[str, str]:
    """Each place with the kind of its mount. Of two entries for one place, the later counts."""
    granted = dict.fromkeys(bounds.read, _READ) | dict.fromkeys(bounds.write, _WRITE)
    wanted = {path: kind for path, kind in granted.items() if kind == _WRITE or not within(path, bounds.write)}
    frozen = [path for path in bounds.frozen if path not in bounds.append_only]
    closed = [path for path in (*frozen, *bounds.hidden) if within(path, bounds.write)]
    if _may_be_unsupervised():  # a folder that is a mount point cannot be moved aside
        holders = (str(parent) for path in filter(os.path.lexists, closed) for parent in Path(path).parents)
        wanted |= dict.fromkeys(filter(bounds.may_write, holders), _WRITE)
    wanted |= {path: _READ for path in (*wanted, *closed) if within(path, frozen)}
    wanted = {path: kind for path, kind in wanted.items() if not within(path, bounds.hidden)}
    wanted |= dict.fromkeys(bounds.hidden, _HIDE) | dict.fromkeys((*bounds.own_read, *bounds.sockets), _READ)
    wanted |= dict.fromkeys((*bounds.own_write, bounds.tmp, bounds.record), _WRITE)
    there = {path: kind for path, kind in wanted.items() if os.path.exists(path) and not os.path.islink(path)}
    there = {path: kind for path, kind in there.items() if not within(path, ["/proc"])}
    there |= {"/dev": "--dev", "/proc": "--proc"}
    return there if _has_real_tmp(bounds) else there | {"/tmp": _SHARED_TMP}


def _may_be_unsupervised() -> bool:
    """A process has one seccomp listener, and another program can hold it only if a filter is loaded."""
    return not (landlock.abi() and seccomp.library()) or "\nSeccomp:\t0" not in places.text_of("/proc/self/status")
