"""`inbox/ID.json`, one file for each item that waits."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Protocol

import msgspec
from blake3 import blake3

from harness_core.errors import NotFound, Refused, StorageError
from harness_core.features.authors import Author
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import Versioned, find, save
from harness_core.storage.files import locked, names_in, storing, strict_glob
from harness_core.storage.names import now
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

MAX_WAITING = 1000
MAX_OF_A_USER = 50
"""So that no one user fills the Inbox."""

_ID = re.compile(r"[0-9a-f]{16}")

Kind = Literal["memory", "page", "plugin"]


class Evidence(Frozen, frozen=True):
    """A quotation that was found in a run's record. `source` is "person", or the name of the tool that gave it."""

    run_id: str
    quote: str
    source: str


class Item(Versioned):
    """One proposed change. The feature that proposes its `kind` gives `change` its meaning."""

    id: str
    kind: Kind
    title: str
    created_at: str
    by: str
    author: Author
    reason: str
    """Why it waits for the person."""
    change: dict[str, Any]
    evidence: Evidence | None = None

    def change_as[T](self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.change, kind)
        except msgspec.ValidationError as error:
            raise StorageError(f"The item is damaged: {error}.", f"Run: harness inbox reject {self.id}") from error


class ItemHandler(Protocol):
    """What the items of one kind do. The data root may be synced, so a handler checks an item afresh."""

    def preview(self, item: Item) -> Iterable[tuple[str, str | None, str | None]]:
        """Each file that accepting would change, with its text before and after."""

    def accept(self, item: Item) -> str:
        """Make the change, and return the page's path or the plugin's id."""


class Inbox:
    """The changes that agents have proposed, and that wait for the person."""

    def __init__(self, roots: Roots) -> None:
        self._folder = roots.data / "inbox"

    def propose(
        self,
        kind: Kind,
        title: str,
        change: Frozen,
        author: Author,
        reason: str,
        evidence: Evidence | None = None,
        same_as: object = None,
    ) -> Item:
        """Add an item, or return the author's waiting one for the same change, or with the same `same_as`."""
        user_id = author.caller.user_id
        identity = [kind, author.caller.agent_id, same_as or change, *([user_id] if user_id else [])]
        id = blake3(msgspec.json.encode(identity)).hexdigest(8)
        if waiting := self.find(id):
            return waiting
        count = self.count()
        if count >= MAX_WAITING:
            raise Refused(f"The Inbox is full: {MAX_WAITING} items wait for the person.", "Run: harness inbox list")
        if user_id and count >= MAX_OF_A_USER and len(self.waiting(user_id)) >= MAX_OF_A_USER:
            raise Refused(f"{MAX_OF_A_USER} proposals of this user's are already waiting for the person.")
        title = " ".join(title.split())[:120]
        item = Item(id, kind, title, now(), author.readable(), author, reason, msgspec.to_builtins(change), evidence)
        save(self._path(id), item)
        return item

    def find(self, id: str) -> Item | None:
        return find(self._path(id), Item) if _ID.fullmatch(id) else None

    def get(self, id: str) -> Item:
        item = self.find(id)
        if item is None:
            raise self._missing(id)
        return item

    def waiting(self, user_id: str | None = None) -> list[Item]:
        """The items, or one user's, oldest first. One that is damaged is skipped with a warning."""
        items = []
        for id in self._ids():
            with skipping_damage():
                item = self.find(id)
                if item and user_id in (None, item.author.caller.user_id):
                    items.append(item)
        return sorted(items, key=lambda item: item.created_at)

    def count(self) -> int:
        return len(self._ids())

    def accept[T](self, id: str, apply: Callable[[Item], T]) -> T:
        """Apply an item once. If that fails, it keeps waiting."""
        with locked(self._folder / "deciding"):
            item = self.get(id)
            item.author = item.author.replace(accepted=True)
            result = apply(item)
            self._remove(id)
        return result

    def reject(self, id: str) -> None:
        with locked(self._folder / "deciding"):
            self._remove(id)

    def erase(self, chosen: Callable[[bytes], bool]) -> None:
        """Delete each item whose bytes are chosen, be it whole, damaged, half written or a sync's copy."""
        if self._folder.exists():
            with locked(self._folder / "deciding"), storing(self._folder):
                for path in (*strict_glob(self._folder, "*.json"), *strict_glob(self._folder, ".*.tmp")):
                    with suppress(FileNotFoundError, IsADirectoryError):
                        if chosen(path.read_bytes()):
                            path.unlink()

    def _remove(self, id: str) -> None:
        """Delete an item unread, so that a damaged one can be rejected too."""
        if not (_ID.fullmatch(id) and self._path(id).exists()):
            raise self._missing(id)
        with storing(self._path(id)):
            self._path(id).unlink()

    def _missing(self, id: str) -> NotFound:
        return NotFound.among("waiting item", id, self._ids(), "Run: harness inbox list")

    def _path(self, id: str) -> Path:
        return self._folder / f"{id}.json"

    def _ids(self) -> list[str]:
        return [name[:-5] for name in names_in(self._folder) if name.endswith(".json") and _ID.fullmatch(name[:-5])]
