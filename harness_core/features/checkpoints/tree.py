"""A repository's files as they were last seen, and what has changed since.

The first scan takes each file's status, and copies only those whose bytes git does not already hold. A later scan lists
the folders that have changed, and copies what is new in them.
"""

import os
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import msgspec

from harness_core.cancel import CancelToken
from harness_core.errors import Refused, StorageError
from harness_core.features.checkpoints.borrowed import IndexCopy
from harness_core.features.checkpoints.ignoring import Ignores
from harness_core.features.checkpoints.listings import FileStatus, Origins, TreeState
from harness_core.features.checkpoints.reading import MAX_FILE, read_entry
from harness_core.features.checkpoints.steps import PathChange, PathState, Step
from harness_core.features.checkpoints.store import MAX_COPIED, Contents
from harness_core.features.checkpoints.watcher import Watcher
from harness_core.storage.files import is_settled, remove_tree, write_atomic
from harness_core.storage.names import file_name
from harness_core.worker.confine.notices import enclosing

MAX_ENTRIES = 500_000


class _Found(NamedTuple):
    """A path whose status has changed. `before` is None for a borrowed file too, until git has been asked."""

    path: bytes
    was: FileStatus | None
    before: PathState | None
    after: PathState | None


class WorkTree:
    """The files of the repository at `top`, scanned once in full and then for changes.

    `cache` keeps the copies from turn to turn. The folders in `private` are never scanned.
    """

    def __init__(self, top: bytes, cache: Contents, private: Collection[bytes]) -> None:
        self.top = top
        self._cache = cache
        self._private = private
        self._seen = TreeState(top=top)
        self._watcher = Watcher(top)
        self._borrowed: list[IndexCopy] = []
        self._tracked: dict[bytes, bytes] = {}
        self._is_saved = False
        self._begin_scan()

    def take(self, check: Callable[[], None]) -> None:
        """The first scan. `check` raises to give up."""
        earlier = self._load("copies")
        remove_tree(self._cache.folder / "git")
        try:
            paths = set(self._list_all(check, stop_diffs := CancelToken()))
        finally:
            stop_diffs.cancel()
        for size, path in sorted((found.size, path) for path in paths if (found := self._status(path))):
            check()
            known = earlier.copies.get(path)
            if known and known[0] == self._status(path) and self._has(known[1]):
                self._seen.copies[path] = known
            elif path not in self._seen.ignored:
                self._copy(path, size)

    def reload(self) -> None:
        """In place of the first scan: what a process that died had last saved."""
        self._seen = self._load("seen")
        if not self._seen.folders:
            raise StorageError("What the repository held before the command is no longer known.")
        self._watcher.close()
        for top in self._seen.repositories:
            self._borrow(IndexCopy(top, self._git_folder(top)))

    def save(self) -> None:
        if not self._is_saved:
            write_atomic(self._cache.folder / "seen", msgspec.msgpack.encode(self._seen), durable=False)
            self._is_saved = True

    def skip(self) -> None:
        """Accept what has changed as the person's, without recording it."""
        self._scan()

    def changes(self, *, from_outside: bool, made: set[int], is_written: Callable[[bytes], bool] = bool) -> Step:
        """What has changed since the last scan, of what `is_written`, with the contents of both sides in the cache.

        A file that was moved in may be the only copy. So it stays, or if it took another's place, the person decides.
        That is not so for the inodes that the agent is known to have `made`.
        """
        found, ignored = self._scan(made)
        found = [one for one in found if is_written(one.path) or self._is_linked(one)]
        lent = self._read_borrowed({one.path: one.was for one in found if one.was and not one.before})
        # A repository that has been moved lends nothing, but its files are still there.
        moved = {now.identity: one.after for one in found if (now := self._status(one.path)) and one.after}
        for path, was, *_ in found:
            if was and path in lent and lent[path].is_unread and was.identity in moved:
                lent[path] = PathState(was.mode, moved[was.identity].content)
        changes = []
        for path, was, before, after in found:
            now = self._status(path)
            is_other = now and not stat.S_ISDIR(now.mode) and not (was and was.inode == now.inode)
            is_moved = bool(now and is_other and self._origins.is_moved_in(path, now, from_outside=from_outside))
            if is_moved and not was:
                ignored.append(path)
            elif (before := before or lent.get(path)) != after:
                changes.append(PathChange(path, before, after, unsure=is_moved))
        return Step(1, changes, ignored)

    def unrecoverable(self, path: bytes) -> Iterator[bytes]:
        """What is at or below a path, and could not be brought back."""
        if not (path + b"/").startswith(self.top + b"/") or enclosing(path, self._seen.ignored):
            return filter(os.path.lexists, [path])
        return (one for one in self._below(path) if one in self._seen.ignored or not self._is_held(one))

    def uncopied(self, path: bytes, *, below: bool) -> list[bytes]:
        """The files at the path, or `below` it, that neither git nor the scan has copied, and that are not ignored."""
        paths = self._below(path) if below else [path]
        return [one for one in paths if one not in self._seen.ignored and not self._is_held(one)]

    def has(self, path: bytes) -> bool:
        return self._status(path) is not None

    def ignored_at(self, path: bytes, *, below: bool) -> dict[bytes, bytes]:
        """The path if it is ignored, or else what is ignored `below` it. Each has its outermost ignored path."""
        place = enclosing(path, self._seen.ignored)
        inner = (one for one in (self._seen.ignored if below else ()) if one.startswith(path + b"/"))
        found = {path: place} if place else {one: one for one in inner}
        return {one: place for one, place in found.items() if not self._is_private(place)}

    def close(self) -> None:
        """Keep only the copies that the next turn can use."""
        self._watcher.close()
        kept = TreeState(top=self.top, copies=self._seen.copies)
        write_atomic(self._cache.folder / "copies", msgspec.msgpack.encode(kept), durable=False)
        remove_tree(self._cache.folder / "git")
        self._cache.retain({"copies", *(entry.content for _, entry in kept.copies.values())})

    def _list_all(self, check: Callable[[], None], stop_diffs: CancelToken) -> Iterator[bytes]:
        """List every folder that is not ignored, and give the files whose bytes git may not hold."""
        seen, folders, count = self._seen, [self.top], 0
        diffs: list[threading.Thread] = []
        tracked, recent = self._tracked, seen.looked - 2_000_000_000
        while folders:
            check()
            if (listing := self._list(folder := folders.pop())) is None:
                seen.ignored[folder] = self._status(folder) or FileStatus(0, 0, 0, 0, 0, 0)  # what it holds is not new
                continue
            seen.folders[folder] = listing
            if (count := count + len(listing)) > MAX_ENTRIES:
                raise Refused(f"The repository has more than {MAX_ENTRIES:,} files.")
            if (attributes := listing.get(b".gitattributes")) and stat.S_ISFIFO(attributes.mode):
                stop_diffs.cancel()  # git would wait on it for ever
            if b".git" in listing and (borrowed := IndexCopy.of(folder, self._git_folder(folder))):
                self._borrow(borrowed)
                seen.repositories.append(folder)
                diffs.append(threading.Thread(target=borrowed.compare, args=[stop_diffs], name="git diff", daemon=True))
                diffs[-1].start()
            prefix = folder + b"/"
            for name, status in listing.items():
                path = prefix + name
                if status.mode & stat.S_IFREG and path in tracked:  # links have this bit too
                    if status.changed > recent and not is_settled(status.changed, seen.looked):
                        yield path
                elif self._is_ignored(path, status):
                    seen.ignored[path] = status
                elif stat.S_ISDIR(status.mode):
                    folders.append(path)
                else:
                    yield path
        for borrowed, diff in zip(self._borrowed, diffs, strict=True):
            yield from borrowed.mixed(self._size_if_held)
            diff.join()
            yield from borrowed.differing

    def _below(self, path: bytes) -> list[bytes]:
        found = [path.rstrip(b"/")]
        for one in found:  # it grows
            found += (one + b"/" + name for name in self._seen.folders.get(one, ()))
        return found

    def _is_held(self, path: bytes) -> bool:
        """Whether the cache or git has the content of a path that is not ignored, if it has any."""
        if (status := self._status(path)) is None or stat.S_ISDIR(status.mode):
            return True
        return self._has(copy[1]) if (copy := self._seen.copies.get(path)) else status.size <= MAX_FILE

    def _size_if_held(self, path: bytes) -> int:
        status = self._status(path)
        return status.size if status and stat.S_ISREG(status.mode) and status.size <= MAX_FILE else 0

    def _begin_scan(self, made: Collection[int] = ()) -> None:
        self._origins = Origins(self._seen, made)
        self._seen.looked, self._room, self._ignores = time.time_ns(), MAX_COPIED, Ignores(self.top)

    def _scan(self, made: Collection[int] = ()) -> tuple[list[_Found], list[bytes]]:
        seen, found, ignored = self._seen, list[_Found](), list(self._changed_ignored_folders())
        self._begin_scan(made)
        changed = self._watcher.changed()
        self._compare(set(seen.folders) if changed is None else changed, found, ignored)
        if changed is not None and any(map(self._is_linked, found)):
            self._compare(set(seen.folders), found, ignored)  # the folders of its other names have had no event
        first, last = {one.path: one for one in reversed(found)}, {one.path: one.after for one in found}
        return [first[path]._replace(after=after) for path, after in last.items()], ignored

    def _changed_ignored_folders(self) -> Iterator[bytes]:
        """Nothing below one is watched, so only its own times tell."""
        seen = self._seen
        for path, status in seen.ignored.items():
            with suppress(OSError):
                now = _status_of(path) if stat.S_ISDIR(status.mode) else None
                if now and now.inode == status.inode and now != status:
                    seen.ignored[path] = seen.folders[os.path.dirname(path)][os.path.basename(path)] = now
                    if not self._is_private(path):
                        yield path

    def _compare(self, folders: set[bytes], found: list[_Found], ignored: list[bytes]) -> None:
        """List these folders again, parents first, and any below them that have come, gone or changed."""
        seen, done = self._seen, set()
        pending = [(folder, True) for folder in sorted(folders & seen.folders.keys(), reverse=True)]
        while pending:
            folder, exists = pending.pop()
            if folder in done:
                continue
            done.add(folder)
            old, new = seen.folders.get(folder, {}), self._list(folder) if exists else {}
            if new is None or (new == old and exists and folder in seen.folders):
                continue
            self._is_saved, seen.folders[folder] = False, new
            if not exists:
                del seen.folders[folder]
            for name in old.keys() | new.keys():
                if (was := old.get(name)) == (now := new.get(name)):
                    continue
                path = folder + b"/" + name
                if path in seen.ignored or (now and not was and self._is_ignored(path, now)):
                    seen.ignored.pop(path, None)
                    if now:
                        seen.ignored[path] = now
                    if not (was and now and self._is_private(path)):
                        ignored.append(path)
                    continue
                is_folder = bool(now and stat.S_ISDIR(now.mode))
                if is_folder or path in seen.folders:
                    pending.append((path, is_folder))
                found.append(self._found(path, was, now))

    def _found(self, path: bytes, was: FileStatus | None, now: FileStatus | None) -> _Found:
        copy = self._seen.copies.pop(path, None)
        before = PathState(was.mode) if was and stat.S_ISDIR(was.mode) else copy[1] if copy else None
        return _Found(path, was, before, self._copy(path, now.size) if now else None)

    def _copy(self, path: bytes, size: int) -> PathState:
        status = self._status(path)
        assert status
        if stat.S_ISDIR(status.mode):
            return PathState(status.mode)
        entry = read_entry(path, self._cache.add) if size <= min(self._room, MAX_FILE) else None
        if entry and entry.content and not entry.is_unread:
            self._room -= size
            status.changed *= is_settled(status.changed, self._seen.looked)
        else:
            entry = PathState.unread(status.mode, *status.identity)
        self._seen.copies[path] = status, entry
        return entry

    def _read_borrowed(self, files: dict[bytes, FileStatus]) -> dict[bytes, PathState]:
        entries = {path: PathState.unread(status.mode, *status.identity) for path, status in files.items()}
        for borrowed in self._borrowed:
            own = [(path, status.size) for path, status in files.items() if path in borrowed.files]
            for batch in batched((file for file in own if file[1] <= MAX_FILE), 500, strict=False):
                for (path, _), content in zip(batch, borrowed.read(batch), strict=True):
                    if content is not None:
                        entries[path] = PathState(files[path].mode, self._cache.add(content))
        return entries

    def _list(self, folder: bytes) -> dict[bytes, FileStatus] | None:
        """None if it cannot be read. The watch comes first, so that no change falls between the two."""
        self._watcher.add(folder)
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError as error:
            return {} if isinstance(error, FileNotFoundError) else None
        listing = {}
        try:
            for name in os.listdir(folder):
                if status := _status_of(name, descriptor):
                    listing[name] = status
        except OSError:
            return None
        finally:
            os.close(descriptor)
        return listing

    def _is_ignored(self, path: bytes, status: FileStatus) -> bool:
        """Judged once, when a path appears, so that a change to the rules makes no file look new."""
        is_folder = stat.S_ISDIR(status.mode)
        if path.endswith(b"/.git") and stat.S_ISREG(status.mode) and path not in self._private:
            return False  # it only points to the git folder of a submodule or a worktree
        if self._is_private(path) or self._origins.is_unrecoverable(status):
            return True
        if path in self._tracked or (is_folder and any(path in one.folders for one in self._borrowed)):
            return False
        is_special = not (is_folder or stat.S_ISREG(status.mode) or stat.S_ISLNK(status.mode))
        return is_special or self._ignores.match(path, is_folder)

    def _is_linked(self, found: _Found) -> bool:
        """Whether it may have been written by another name."""
        return any(
            one and one.links > 1 and not stat.S_ISDIR(one.mode) for one in (found.was, self._status(found.path))
        )

    def _is_private(self, path: bytes) -> bool:
        return path.endswith(b"/.git") or path in self._private

    def _borrow(self, borrowed: IndexCopy) -> None:
        self._borrowed.append(borrowed)
        self._tracked |= borrowed.files

    def _status(self, path: bytes) -> FileStatus | None:
        folder, _, name = path.rpartition(b"/")
        return self._seen.folders.get(folder, {}).get(name)

    def _has(self, entry: PathState) -> bool:
        return not entry.is_unread and self._cache.has(entry.content)

    def _git_folder(self, top: bytes) -> Path:
        return self._cache.folder / "git" / file_name(os.fsdecode(top))

    def _load(self, name: str) -> TreeState:
        try:
            seen = msgspec.msgpack.decode((self._cache.folder / name).read_bytes(), type=TreeState)
        except OSError, msgspec.DecodeError:
            return TreeState(top=self.top)
        return seen if seen.version == 1 and seen.top == self.top else TreeState(top=self.top)


def _status_of(path: bytes, folder: int | None = None) -> FileStatus | None:
    try:
        s = os.lstat(path, dir_fd=folder)
    except FileNotFoundError:
        return None
    return FileStatus(s.st_mode, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_nlink)
