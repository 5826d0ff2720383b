"""Reading, saving and editing, as methods and tools do it."""

from collections.abc import Iterator
from contextlib import suppress

from harness_core.errors import Conflict, NotFound
from harness_core.features.authors import Author, Viewer
from harness_core.features.inbox.inbox import Item
from harness_core.features.wiki.paths import links_in, page_owner
from harness_core.features.wiki.revisions import Revision, WikiChange
from harness_core.features.wiki.store import PageStore
from hookspecs import Caller
from hookspecs.frozen import Frozen

_LISTED = 200
"""Paths that an agent is shown of a folder."""


class WikiPage(Frozen, frozen=True):
    path: str
    body: str
    revision: int
    at: str
    by: str
    links: list[str]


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
            return f"{text.removesuffix('\n')}\n{added}\n" if text else f"{added}\n"
        if (count := text.count(self.old)) != 1:
            raise Conflict(f"The text to replace is in {self.path} {count} times, not once. Read the page again.")
        return text.replace(self.old, self.new)


class Wiki:
    """The pages as someone may see and change them. It is also the Inbox's handler for proposed edits."""

    def __init__(self, store: PageStore) -> None:
        self._store = store

    def paths(self, viewer: Viewer, folder: str = "") -> list[str]:
        return sorted(path for path, _ in self._store.pages(viewer, folder))

    def get(self, path: str, viewer: Viewer, revision: int | None = None) -> WikiPage:
        path = self._store.path_of(path)
        is_seen = viewer.sees_page(page_owner(path))
        found = self._store.read(path) if is_seen else Revision(path)
        if revision is None and found.raw is not None:
            self._store.text(path)  # raises what is wrong with it
        if revision is not None:
            if not (is_seen and 1 <= revision <= self._store.revisions.latest(path).number):
                raise NotFound(f"{path} has no revision {revision}.", "Run: harness wiki log")
            found = self._store.revisions.get(path, revision)
        if found.text is None:
            raise NotFound.among("page", path, self.paths(viewer)[:2000])
        return WikiPage(path, found.text, found.number, found.at, found.by, links_in(path, found.text))

    def for_agent(self, caller: Caller, path: str) -> str:
        """What `wiki_read` answers: a page, or else a folder's listing."""
        viewer = Viewer.agent(caller)
        if not path.strip("/.") or path.endswith("/"):
            return _listing(self.paths(viewer, path))
        try:
            return self.get(path, viewer).body
        except NotFound:
            if paths := self.paths(viewer, path):
                return _listing(paths)
            raise

    def save(self, path: str, body: str | None, author: Author, revision: int | None = None) -> WikiChange:
        """Write a page, or with None delete it. If `revision` is given, the page must still be at it."""
        path = self._store.path_of(path)
        with self._store.writing():
            page = self._store.current(path)
            if body is None and page.text is None:
                raise NotFound(f"There is no page {path!r}.", "Run: harness wiki list")
            if revision is not None and revision != (0 if page.text is None else page.number):
                raise Conflict(
                    f"{path} is at revision {page.number}, by {page.by or 'nobody'}, and this edit is of {revision}.",
                    "Read the page again, and make the edit to that.",
                )
            return self._store.write({path: body}, author, "delete" if body is None else "save")

    def apply(self, edit: Edit, author: Author) -> str:
        path = self._store.path_of(edit.path)
        with self._store.writing():
            self._store.write({path: edit.applied(self._store.text(path))}, author, "edit")
        return path

    def outcome(self, edit: Edit) -> tuple[str, str | None, str]:
        """The page, with its text now and after the edit. This raises if the edit could not be made."""
        path = self._store.path_of(edit.path)
        before = self._store.text(path)
        return path, before, self._store.checked(path, edit.applied(before))

    def preview(self, item: Item) -> Iterator[tuple[str, str | None, str | None]]:
        edit = item.change_as(Edit)
        try:
            yield self.outcome(edit)
        except Conflict:
            yield f"{edit.path} (has changed, so this no longer applies)", edit.old, edit.new

    def accept(self, item: Item) -> str:
        edit = item.change_as(Edit)
        with self._store.writing(), suppress(Conflict):  # an attempt that was cut short may have made the edit
            page = self._store.current(path := self._store.path_of(edit.path))
            is_theirs = page.by == item.author.readable() and page.at >= item.created_at
            if is_theirs and page.text == edit.applied(next(self._store.revisions.before(page)).text):
                return path
        return self.apply(edit, item.author)


def _listing(paths: list[str]) -> str:
    if len(paths) > _LISTED:
        paths = [*paths[:_LISTED], f"… and {len(paths) - _LISTED} more. Name a folder, or search."]
    return "\n".join(paths) or "There are no pages."
