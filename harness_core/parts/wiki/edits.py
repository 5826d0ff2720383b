"""An agent's change to a page or a block. It says what to replace, so it still fits when the rest has changed."""

from collections.abc import Iterator

from harness_core.errors import Conflict
from harness_core.inbox.authors import Author
from harness_core.inbox.inbox import Item
from harness_core.parts.wiki.paths import page_path
from harness_core.parts.wiki.store import Store
from hookspecs.frozen import Frozen


class Edit(Frozen, frozen=True):
    """Put `new` in the place of `old`, or without `old` at the end."""

    path: str
    new: str
    old: str = ""

    def applied(self, text: str | None) -> str:
        text = text or ""
        if not self.old:
            added = self.new.strip("\n")
            if f"\n{added}\n" in f"\n{text}\n":
                return text
            return text + "\n" * (text[-1:] not in ("", "\n")) + added + "\n"
        if (count := text.count(self.old)) != 1:
            raise Conflict(f"The text to replace is in {self.path} {count} times, not once. Read the page again.")
        return text.replace(self.old, self.new)


class Edits:
    def __init__(self, store: Store) -> None:
        self._store = store

    def apply(self, edit: Edit, author: Author) -> str:
        path = page_path(edit.path)
        self._store.write(lambda _: {path: edit.applied(self._store.text(path))}, author, "edit")
        return path

    def outcome(self, edit: Edit) -> tuple[str, str | None, str]:
        """The page, with its text now and after the edit. This raises if the edit could not be made."""
        before = self._store.text(path := page_path(edit.path))
        return path, before, self._store.checked(path, edit.applied(before))

    def preview(self, item: Item) -> Iterator[tuple[str, str | None, str | None]]:
        edit = item.change_as(Edit)
        try:
            yield self.outcome(edit)
        except Conflict:
            yield f"{edit.path} (has changed, so this no longer applies)", edit.old, edit.new

    def accept(self, item: Item) -> str:
        return self.apply(item.change_as(Edit), item.author)
