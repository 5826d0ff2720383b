"""`wiki/.history/`: every text that a page has had, and the log of changes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from harness_core.errors import StorageError
from harness_core.store.document import Versioned, load, save
from harness_core.store.files import storing
from harness_core.store.frontmatter import MAX_SIZE
from harness_core.store.journal import Journal
from harness_core.store.names import file_name
from hookspecs.frozen import Frozen

Content = str | bytes | None
"""What a page's file holds: its text, its bytes if they cannot be read as a page, or None if there is no file."""


class Revision(Versioned):
    """`text` is None where the page was deleted. Revision 0 is the page before it existed."""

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


class Change(Frozen, frozen=True):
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
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = Journal(folder / "log.jsonl", Change)

    def latest(self, path: str) -> Revision:
        with storing(folder := self.folder_of(path)):
            names = os.listdir(folder) if folder.exists() else []
        numbers = [int(stem) for name in names if (stem := name.removesuffix(".json")).isdecimal()]
        return self.get(path, max(numbers, default=0))

    def get(self, path: str, number: int) -> Revision:
        return load(self.folder_of(path) / f"{number}.json", Revision) if number else Revision(path)

    def before(self, revision: Revision) -> Iterator[Revision]:
        """Those that can be read, newest first, down to revision 0. A sync may not have brought them all yet."""
        for number in reversed(range(revision.number)):
            with suppress(StorageError):
                yield self.get(revision.path, number)

    def add(self, revision: Revision) -> None:
        save(self.folder_of(revision.path) / f"{revision.number}.json", revision)

    def folder_of(self, path: str) -> Path:
        return self.folder / "pages" / file_name(path)
