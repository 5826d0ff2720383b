"""`checkpoints/SESSION/ID/` in the state folder: what one turn or rewind changed, and the contents on both sides."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from math import inf
from pathlib import Path

from harness_core.errors import StorageError
from harness_core.features.checkpoints import packs
from harness_core.features.checkpoints.reading import PLAINLY, entries_below, hash_of, status_of
from harness_core.features.checkpoints.steps import Step
from harness_core.host.guarded_files import parent_of
from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import create, remove_tree, storing, write_atomic
from harness_core.storage.journal import Journal, Writer
from harness_core.storage.names import file_name
from harness_core.storage.roots import Roots
from harness_core.storage.settings import SettingsFile

MAX_COPIED = 256 << 20
"""Bytes that are copied at one time: by a scan, or when a command ends."""
MAX_CHECKPOINTS = 2000
_LINKED_SHARE = 10
"""Linked files may fill this many times the limit on copies, since a link takes no new space."""
CACHE = "_cache"
"""Among a session's checkpoints, the folder of the copies that its scans keep from turn to turn."""
MAX_LOOSE, _MAX_PACKED = 50, 1 << 20
"""A checkpoint gives so many contents a file each. Later ones go in a pack, up to that size."""
_STEPS = "steps.jsonl"


class Contents:
    """A folder of files' contents. Each is named by its `PathState.content`: a hash, or an unread file's status.

    A kill or a power cut may leave one short. It is then refused when it is read, and mended when it is added again.
    """

    def __init__(self, folder: Path, loose: float = inf) -> None:
        self.folder = folder
        self.added = 0
        """How many bytes this object has written."""
        self._loose = loose
        """How many more small contents get a file each."""
        self._pack = packs.PackWriter(folder)

    def add(self, content: bytes) -> str:
        if (name := hash_of(content)) in self._packed:
            return name
        if self._loose <= 0 and len(content) <= _MAX_PACKED:
            self._packed[name] = self._pack.add(name, content)
        elif self.length(name) != len(content):
            with storing(path := f"{self.folder}/{name}"), open(create(path, os.O_WRONLY | os.O_TRUNC), "wb") as file:
                file.write(content)
            self._loose -= 1
        else:
            return name
        self.added += len(content)
        return name

    def has(self, name: str) -> bool:
        return self.length(name) >= 0

    def length(self, name: str) -> int:
        """Of a content's copy, or -1 if there is none."""
        if packed := self._packed.get(name):
            return packed.length
        return found.st_size if (found := status_of(f"{self.folder}/{name}")) else -1

    def link(self, path: bytes, name: str) -> bool:
        """Keep a file by a hard link. False if there can be none, as across file systems."""
        with suppress(OSError), parent_of(os.fsdecode(path)) as (folder, file):
            with suppress(FileExistsError):
                os.link(file, f"{self.folder}/{name}", src_dir_fd=folder, follow_symlinks=False)
            return True
        return False

    def copy(self, path: bytes, name: str) -> bool:
        """Keep a file of any size by a copy. False if that fails."""
        if not self.has(name):
            with suppress(OSError), parent_of(os.fsdecode(path)) as (folder, file):
                self._copy(os.open(file, PLAINLY, dir_fd=folder), name)
        return self.has(name)

    def read(self, name: str) -> Iterator[bytes]:
        """A content in pieces. A linked file may have been written since, by a program that had it open."""
        if (packed := self._packed.get(name)) and hash_of(content := packed.read()) == name:
            yield content
            return
        with storing(path := f"{self.folder}/{name}"), open(os.open(path, PLAINLY), "rb") as file:
            status = os.fstat(file.fileno())
            if name.endswith(f"-{status.st_size}-{status.st_mtime_ns}"):
                yield from iter(partial(file.read, 1 << 20), b"")
            elif not name.startswith("?") and hash_of(content := file.read()) == name:
                yield content
            else:
                raise StorageError(f"{path} is damaged.")

    def share(self, other: Contents, name: str) -> None:
        """Take a content from another folder, if that has it, without a second copy where there are hard links."""
        if packed := other._packed.get(name):
            self.add(packed.read())
        elif other.length(name) > self.length(name):
            try:
                os.link(f"{other.folder}/{name}", f"{self.folder}/{name}", follow_symlinks=False)
            except OSError:
                with storing(path := other.folder / name):
                    self._copy(os.open(path, PLAINLY), name)

    def names(self) -> list[str]:
        return [*self.files(), *self._packed]

    def files(self) -> list[str]:
        """There are none if another process has just deleted the folder."""
        with storing(self.folder), suppress(FileNotFoundError):
            return os.listdir(self.folder)
        return []

    def retain(self, wanted: set[str]) -> None:
        """Delete all but these contents and files. A pack that has any other is written anew."""
        unwanted, packed = set(self.files()) - wanted, dict(packs.packed_in(self.folder))
        if packed.keys() <= wanted:
            unwanted -= {os.path.basename(one.pack) for one in packed.values()}
        else:
            self._pack = packs.PackWriter(self.folder)
            self._packed = {name: self._pack.add(name, one.read()) for name, one in packed.items() if name in wanted}
        with storing(self.folder):
            for name in unwanted:
                os.unlink(self.folder / name)

    def sizes(self) -> tuple[int, int]:
        """The bytes that are copied, and those that are linked."""
        sizes = [0, 0]
        for entry in entries_below(bytes(self.folder)):
            with suppress(FileNotFoundError):
                sizes[entry.name.startswith(b"?")] += entry.stat(follow_symlinks=False).st_size
        return sizes[0], sizes[1]

    @cached_property
    def _packed(self) -> dict[str, packs.Packed]:
        return dict(packs.packed_in(self.folder))

    def _copy(self, source: int, name: str) -> None:
        """The copy keeps the date, by which `read` checks an unread file. `source` is closed."""
        import shutil  # it brings three compression libraries

        status, path = os.fstat(source), self.folder / name
        try:
            path.unlink(missing_ok=True)
            os.close(create(str(path), os.O_WRONLY))
            shutil.copyfile(f"/dev/fd/{source}", path)  # at no cost, where the file system can share the blocks
        except OSError:
            path.unlink(missing_ok=True)
            raise
        finally:
            os.close(source)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        self.added += status.st_size


class OpenJournal[T](Journal[T]):
    """A journal that stays open from an `append` until `close`, since it takes a line for each write of a command."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        super().__init__(path, kind)
        self._held = ExitStack()
        self._writer: Writer[T] | None = None

    def append(self, records: Iterable[T]) -> None:
        self._writer = self._writer or self._held.enter_context(self.writing())
        self._writer.append(records)

    def close(self) -> None:
        self._writer = None
        self._held.close()


class FileCheckpoint(Contents):
    """The steps of one turn or rewind, with the contents that they name."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, MAX_LOOSE)
        self.journal = OpenJournal(folder / _STEPS, Step)


class _Sizes(Versioned):
    folders: dict[str, int] = {}
    """The bytes in each `SESSION/ID`, the least recently written first."""
    linked: dict[str, int] = {}
    """The same for their linked files, which are limited apart, so that a large one costs no checkpoint its place."""


def _original(name: str) -> str:
    """What a `SESSION/ID` has in common with its copies."""
    return name if name.endswith(f"/{CACHE}") else name.partition("/")[2]


def _newest(old: dict[str, int], new: dict[str, int], limit: int) -> dict[str, int]:
    """The sizes of the new folders, and of as many of the latest old ones as the limits allow.

    A checkpoint and its copies in forks share their files, so they count once, and go together.
    """
    folders = {name: size for name, size in old.items() if name not in new} | new
    counted = {_original(name): size for name, size in reversed(folders.items())}
    excess, kept = sum(counted.values()) - limit, len(set(map(_original, new)))
    while len(counted) > kept and (excess > 0 or len(counted) > MAX_CHECKPOINTS):
        excess -= counted.popitem()[1]
    return {name: size for name, size in folders.items() if _original(name) in counted}


class CheckpointStore:
    """Every session's checkpoints, within one limit of space."""

    def __init__(self, roots: Roots, settings: SettingsFile) -> None:
        self._root = roots.state / "checkpoints"
        self._settings = settings
        self._sizes = Document(self._root / ".sizes.json", _Sizes, cache=True)

    @property
    def limit(self) -> int:
        return self._settings.read().checkpoint_megabytes << 20

    @property
    def linked_limit(self) -> int:
        """The bytes of unread files that are kept. It shrinks as the disk fills, so that deleting still frees space."""
        disk = os.statvfs(self._root)
        return min(self.limit * _LINKED_SHARE, disk.f_bavail * disk.f_frsize // 2)

    def folder(self, session_id: str) -> Path:
        return self._root / file_name(session_id)

    def checkpoint(self, session_id: str, id: str) -> FileCheckpoint:
        return FileCheckpoint(self.folder(session_id) / file_name(id))

    def copy(self, ids: Iterable[str], parent_id: str, fork_id: str) -> None:
        """Give a fork those of these checkpoints that its parent has."""
        copies = []
        for id in ids:
            if (theirs := self.checkpoint(parent_id, id)).journal.path.exists():
                copies.append(copy := self.checkpoint(fork_id, id))
                with storing(copy.folder):
                    copy.folder.mkdir(parents=True)
                    for name in set(theirs.files()) - {_STEPS}:
                        copy.share(theirs, name)
                    write_atomic(copy.journal.path, theirs.journal.path.read_bytes(), durable=False)
        if copies:
            self.account(copies)

    def account(self, written: Iterable[Contents]) -> None:
        """Note the size of folders that were just written, and delete the oldest others until all is within limits."""
        new = {str(one.folder.relative_to(self._root)): one.sizes() for one in written if one.folder.exists()}
        with self._sizes.edit() as sizes:
            if not sizes.folders:
                for folder in sorted(self._root.glob("*/*/"), key=os.path.getmtime):
                    name = str(folder.relative_to(self._root))
                    sizes.folders[name], sizes.linked[name] = Contents(folder).sizes()
            copied, linked = sizes.folders, sizes.linked
            sizes.folders = _newest(copied, {name: size for name, (size, _) in new.items()}, self.limit)
            for name in copied.keys() - sizes.folders.keys():
                with storing(self._root / name):
                    (self._root / name / _STEPS).unlink(missing_ok=True)  # no half of one is ever used
                remove_tree(self._root / name)
            linked = {name: size for name, size in linked.items() if size and name in sizes.folders}
            sizes.linked = _newest(linked, {name: size for name, (_, size) in new.items() if size}, self.linked_limit)
            for name in linked.keys() - sizes.linked.keys():
                with storing(self._root / name):
                    for path in (self._root / name).glob("[?]*"):
                        path.unlink()

    def forget(self, session_id: str) -> None:
        if self.folder(session_id).exists():
            with self._sizes.edit() as sizes:
                own = f"{file_name(session_id)}/"
                sizes.folders = {name: size for name, size in sizes.folders.items() if not name.startswith(own)}
            remove_tree(self.folder(session_id))
