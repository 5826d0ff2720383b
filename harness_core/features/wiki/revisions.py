"""`wiki/.history/`: each page's revisions, and the log of changes.

A revision starts as a file of its own, `N.json`. Older ones are packed, as JSON lines under Zstandard, into
`FIRST-LAST.zst`, where each costs about as much as it changed.
"""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, Self

import msgspec

from harness_core.errors import StorageError
from harness_core.storage.damage import warn
from harness_core.storage.document import Versioned, check_version, load, save
from harness_core.storage.files import regular, storing, strict_glob, sync_folder, write_atomic
from harness_core.storage.frontmatter import MAX_SIZE
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name
from hookspecs.frozen import Frozen

_SMALL_PACK, _LARGE_PACK = 8, 64
"""Revisions. Small packs keep few whole copies about, and become a large one once there are enough."""
_MAX_PACKED = 2 * MAX_SIZE
"""Bytes. A larger revision is of a file that is no page, and stays by itself."""
_FAR_BACK: dict[int, int] = {
    zstd.CompressionParameter.window_log: 23,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}

Content = str | bytes | None
"""What a page's file holds: its text, its bytes if they cannot be read as a page, or None if there is no file."""


class Revision(Versioned):
    """One version of a page. `text` is None where it was deleted. Revision 0 is the page before it existed."""

    path: str
    number: int = 0
    text: str | None = None
    at: str = ""
    by: str = ""
    raw: bytes | None = None
    """The file of a page that is not UTF-8 or is too large, for an undo. `text` is then only a likeness of it."""

    @classmethod
    def of(cls, path: str, number: int, content: Content, at: str, by: str) -> Self:
        if isinstance(content, bytes):
            return cls(path, number, content[:MAX_SIZE].decode(errors="replace"), at, by, content)
        return cls(path, number, content, at, by)

    @property
    def content(self) -> Content:
        return self.text if self.raw is None else self.raw


class WikiChange(Frozen, frozen=True):
    """A line of the log. `pages` gives the revision that it made of each."""

    id: str
    at: str
    by: str
    action: str
    pages: dict[str, int]
    run_id: str | None = None
    undoes: str | None = None
    v: Literal[1] = 1


class Revisions:
    """The revisions of every page, and the log."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = Journal(folder / "log.jsonl", WikiChange)
        self._warn_once = cache(warn)

    def latest(self, path: str) -> Revision:
        """A page's last revision. One that is damaged has no text, so that the page's own becomes the next."""
        number = max((last for last, _, _ in self._files(path)), default=0)
        try:
            return self.get(path, number)
        except StorageError as error:
            raise_unless_damage(error)
            self._warn_once(error.message)
        return Revision(path, number)

    def get(self, path: str, number: int) -> Revision:
        file = self.folder_of(path) / f"{number}.json"
        if number and not file.exists():
            packs = (self.folder_of(path) / name for last, first, name in self._files(path) if first <= number <= last)
            if found := [one for pack in packs for one in _read(pack) if one.number == number]:
                return found[-1]
        return load(file, Revision) if number else Revision(path)

    def before(self, revision: Revision) -> Iterator[Revision]:
        """The earlier revisions that can be read, newest first, down to 0. A sync may not have brought them all."""
        for _, first, name in reversed(self._files(revision.path)):
            held = _readable(self.folder_of(revision.path) / name) if first < revision.number else []
            yield from (one for one in reversed(held) if one.number < revision.number)
        yield Revision(revision.path)

    def all(self) -> Iterator[Revision]:
        return (revision for _, held in self._stored() for revision in held)

    def rewrite(self, change: Callable[[Revision], str | None]) -> None:
        """Give each revision that has a text the one that `change` makes of it."""
        for file, held in self._stored():
            changed = False
            for revision in held:
                if revision.text and (text := change(revision)) != revision.text:
                    revision.text, revision.raw, changed = text, None, True
            if changed:
                _write(file, held)

    def add(self, revision: Revision) -> None:
        _write(self.folder_of(revision.path) / f"{revision.number}.json", [revision])
        if revision.number % _SMALL_PACK == 1:
            self._pack(revision.path, revision.number - 1)

    def folder_of(self, path: str) -> Path:
        return self.folder / "pages" / file_name(path)

    def _stored(self) -> Iterator[tuple[Path, list[Revision]]]:
        """Each file of any page with its revisions, a sync's copies too."""
        files = strict_glob(self.folder, "pages/*/*")
        return ((file, _readable(file)) for file in files if file.suffix in (".json", ".zst"))

    def _files(self, path: str) -> list[tuple[int, int, str]]:
        """The files of a page's revisions, oldest first, each as its last number, its first and its name."""
        with storing(folder := self.folder_of(path)):
            names = os.listdir(folder) if folder.exists() else []
        matches = filter(None, (re.fullmatch(r"(\d+)(?:\.json|-(\d+)\.zst)", name) for name in names))
        return sorted((int(match[2] or match[1]), int(match[1]), match[0]) for match in matches)

    def _pack(self, path: str, until: int) -> None:
        """Pack a page's revisions up to number `until`. Files that cannot be read or packed stay as they are."""
        folder, packs = self.folder_of(path), defaultdict[str, list[Path]](list)
        for last, first, name in self._files(path):
            size = _LARGE_PACK if first <= until - until % _LARGE_PACK else _SMALL_PACK
            start = first - (first - 1) % size
            if last <= min(until, start + size - 1):
                packs[f"{start}-{start + size - 1}.zst"].append(folder / name)
        for name, files in packs.items():
            with suppress(StorageError, OSError):
                _merge(files, folder / name)


def _merge(files: list[Path], pack: Path) -> None:
    """Move the files' revisions into a pack. A file is deleted only once the pack is on the disk."""
    others = [file for file in files if file != pack and (file.suffix == ".zst" or file.stat().st_size <= _MAX_PACKED)]
    if not others:
        return
    sources = [pack, *others] if pack.exists() else others
    _write(pack, sorted((revision for file in sources for revision in _read(file)), key=lambda one: one.number))
    sync_folder(pack.parent)
    for file in others:
        file.unlink()


def raise_unless_damage(error: StorageError) -> None:
    """A file that is damaged or gone can be passed over. One that the system will not read may be whole."""
    if getattr(error.__cause__, "errno", None) not in (None, errno.ENOENT):
        raise error


def _readable(file: Path) -> list[Revision]:
    try:
        return _read(file)
    except StorageError as error:
        raise_unless_damage(error)
    return []


def _read(file: Path) -> list[Revision]:
    if file.suffix != ".zst":
        return [load(file, Revision)]
    try:
        with storing(file), open(file, "rb", opener=regular) as pack:
            revisions = msgspec.json.Decoder(Revision).decode_lines(zstd.decompress(pack.read()))
    except (zstd.ZstdError, msgspec.DecodeError, UnicodeError) as error:
        raise StorageError(f"{file} is damaged: {error}.") from error
    for revision in revisions:
        check_version(revision.version, file)
    return revisions


def _write(file: Path, revisions: Sequence[Revision]) -> None:
    if file.suffix != ".zst":
        return save(file, revisions[0])
    return write_atomic(file, zstd.compress(msgspec.json.Encoder().encode_lines(revisions), options=_FAR_BACK))
