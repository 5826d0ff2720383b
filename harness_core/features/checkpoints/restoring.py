"""Working out what a rewind does to each file, and doing it."""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from harness_core.errors import StorageError
from harness_core.features.checkpoints.net_changes import NetChanges, is_same
from harness_core.features.checkpoints.reading import has_writer, read_entries, status_of
from harness_core.features.checkpoints.steps import PathChange, PathState
from harness_core.features.checkpoints.store import FileCheckpoint
from harness_core.host.guarded_files import parent_of
from harness_core.worker.letter_case import aliases

_TEMPORARY = ".harness-rewind.tmp"
"""One name, so that finishing a rewind that was killed leaves none behind."""


class Plan(NamedTuple):
    """What a rewind does to files. Each of `changes` starts from what is there now.

    The `unrecoverable` lack a copy, and are left alone. So are the `busy`, which would be `conflicts` if their
    changes were not soft.
    """

    changes: list[PathChange]
    conflicts: list[bytes]
    busy: list[bytes]
    unrecoverable: list[bytes]


def plan(history: NetChanges, *, overwrite: bool) -> Plan:
    """With `overwrite`, a file that both have changed goes back too. What only the person has made never goes."""
    changes: dict[bytes, PathChange] = {}
    conflicts, unrecoverable = [], []
    firsts = (first.before for first, *_ in history.by_path.values())
    lost = {before.inode for before in firsts if before and not history.holds(before)}
    for path, now in read_entries(history.by_path).items():
        first, *others = history.by_path[path]
        if first.before in _states(path, now):
            continue
        is_only_copy = now and now.is_unread and (now.inode in lost or not stat.S_ISREG(now.mode))
        if (is_only_copy or not history.holds(first.before)) and not PathChange(path, now, first.before).keeps_content:
            unrecoverable.append(path)
            continue
        if is_shared := bool(others) or first.unsure or not _is_at(path, now, first.after):
            conflicts.append(path)
        if overwrite or not is_shared:
            changes[path] = PathChange(path, now, first.before, dated=first.dated)
    for path in () if overwrite else _held_back(history, changes, [*conflicts, *unrecoverable]):
        del changes[path]
        conflicts.append(path)
    for path in sorted(changes, reverse=True):  # what is in a folder comes before the folder
        if _is_occupied(change := changes[path], changes):
            del changes[path]
            if change.after:
                conflicts.append(path)
    for path, listed in aliases(history.by_path).items():
        if path in changes and (listed not in changes or changes[listed].after):  # what stays has this name too
            conflicts += [] if _is_folder(changes.pop(path).after) and os.path.isdir(path) else [path]
    for path in sorted(changes):
        if changes[path].after and _is_blocked(path, changes):
            del changes[path]
            conflicts.append(path)
    soft = {path for path in conflicts if any(change.soft for change in history.by_path[path])}
    ordered = [changes[path] for path in sorted(changes)]
    return Plan(ordered, sorted(set(conflicts) - soft), sorted(soft - changes.keys()), sorted(unrecoverable))


def _states(path: bytes, now: PathState | None) -> list[PathState | None]:
    """The ways in which a checkpoint may have recorded what is at a path `now`: by its hash, or unread."""
    status = status_of(path) if now and stat.S_ISREG(now.mode) else None
    return [now, PathState.by_status(status)] if status else [now]


def _is_at(path: bytes, now: PathState | None, state: PathState | None) -> bool:
    return now == state or any(is_same(each, state) for each in _states(path, now))


def _held_back(history: NetChanges, changes: dict[bytes, PathChange], staying: Collection[bytes]) -> list[bytes]:
    """An ignored folder goes back whole or not at all, as does an SQLite database, and neither under a program."""

    def whole_of(path: bytes) -> bytes:
        return re.sub(rb"-(?:wal|shm|journal)\Z", b"", history.place_of(path))

    ignored = [path for path, change in changes.items() if change.dated is not None and not change.keeps_content]
    logs = {path + end for path in ignored for end in (b"-wal", b"-journal")}
    added = {path for path in history.ignored if history.place_of(path) != path} - history.by_path.keys()
    in_the_way = filter(os.path.lexists, (logs | added) - changes.keys())
    held = set(map(whole_of, (*staying, *filter(has_writer, ignored), *in_the_way)))
    return [path for path in ignored if whole_of(path) in held]


def _is_occupied(change: PathChange, changes: dict[bytes, PathChange]) -> bool:
    """Whether a folder that is to go holds something that is to stay."""
    if not _is_folder(change.before) or _is_folder(change.after):
        return False
    try:
        inner = [changes.get(change.path + b"/" + name) for name in os.listdir(change.path)]
    except OSError:
        return True
    return any(one is None or one.after for one in inner)


def _is_blocked(path: bytes, changes: dict[bytes, PathChange]) -> bool:
    """Whether a file or a link will be where one of a path's folders must."""
    while (path := os.path.dirname(path)) != b"/":
        if path in changes:
            return not _is_folder(changes[path].after)
        if os.path.lexists(path):
            return os.path.realpath(path) != path or not os.path.isdir(path)
    return False


def apply(changes: Sequence[PathChange], contents: FileCheckpoint) -> set[bytes]:
    """Make the changes, or those that an earlier attempt has not. The result is the paths that could not be changed.

    A path that is neither as it was planned from nor on its way is somebody's newer work, and is left.
    """
    left, todo = list[bytes](), list[PathChange]()
    found = read_entries([change.path for change in changes])
    for change in changes:
        now = found[change.path]
        is_half_done = (now is None and _changes_kind(change)) or (_is_folder(now) and _is_folder(change.after))
        if now == change.before or is_half_done:
            todo.append(change.replace(before=now))
        elif not _is_at(change.path, now, change.after):
            left.append(change.path)

    def each(
        changes: Iterable[PathChange], step: Callable[[int, str, PathChange], object], *, make: bool = False
    ) -> None:
        for change in changes:
            try:
                with parent_of(os.fsdecode(change.path), make=make) as (folder, name):
                    step(folder, name, change)
            except OSError, StorageError:
                left.append(change.path)

    each((one for one in todo if _is_folder(one.before)), _make_writable)
    each((one for one in reversed(todo) if one.before and _changes_kind(one)), _remove)
    each((one for one in todo if one.after), partial(_put, contents), make=True)
    each((one for one in reversed(todo) if _is_folder(one.after)), _set_mode)
    return set(left)


def _make_writable(folder: int, name: str, change: PathChange) -> None:
    if change.before and ~change.before.mode & stat.S_IRWXU:
        _set_mode(folder, name, change.replace(after=PathState(change.before.mode | stat.S_IRWXU)))


def _remove(folder: int, name: str, change: PathChange) -> None:
    (os.rmdir if _is_folder(change.before) else os.unlink)(name, dir_fd=folder)


def _put(contents: FileCheckpoint, folder: int, name: str, change: PathChange) -> None:
    entry = change.after
    assert entry
    if change.keeps_content and not entry.is_folder:
        _set_mode(folder, name, change)
        return
    owner = os.lstat(name, dir_fd=folder) if change.before and not _changes_kind(change) else os.fstat(folder)
    if entry.is_folder:
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=folder)
            _give(folder, name, owner)
        return
    with suppress(FileNotFoundError):
        os.unlink(_TEMPORARY, dir_fd=folder)
    try:
        if stat.S_ISLNK(entry.mode):
            os.symlink(b"".join(contents.read(entry.content)), _TEMPORARY, dir_fd=folder)
            _give(folder, _TEMPORARY, owner)
        else:
            with open(os.open(_TEMPORARY, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.writelines(contents.read(entry.content))
                file.flush()  # a later write, or a new owner, would clear the setuid bit
                _give(folder, _TEMPORARY, owner)
                os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))
                if dated := os.stat(contents.folder / entry.content).st_mtime_ns if entry.is_unread else change.dated:
                    os.utime(file.fileno(), ns=(dated, dated))
        os.replace(_TEMPORARY, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(_TEMPORARY, dir_fd=folder)


def _give(folder: int, name: str, owner: os.stat_result) -> None:
    """What root restores, as in a container, must stay the person's: it is owned as what it replaces, or its folder."""
    with suppress(OSError):
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)


def _set_mode(folder: int, name: str, change: PathChange) -> None:
    assert change.after
    with suppress(ValueError, NotImplementedError):  # how Python reports that it has become a link
        os.chmod(name, stat.S_IMODE(change.after.mode), dir_fd=folder, follow_symlinks=False)


def _is_folder(entry: PathState | None) -> bool:
    return entry is not None and entry.is_folder


def _changes_kind(change: PathChange) -> bool:
    return change.after is None or _is_folder(change.before) != _is_folder(change.after)
