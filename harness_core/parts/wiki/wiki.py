"""Reading, saving and undoing, as methods and tools do it."""

from collections.abc import Callable

from harness_core.errors import Conflict, NotFound
from harness_core.inbox.authors import Author, Reader
from harness_core.parts.wiki.paths import links_in, page_owner, page_path
from harness_core.parts.wiki.revisions import Change, Revision
from harness_core.parts.wiki.store import OUTSIDE, Store, Texts
from harness_core.sessions.core import Core
from harness_core.store.damage import skipping_damage
from hookspecs.frozen import Frozen


class Page(Frozen, frozen=True):
    path: str
    body: str
    revision: int
    at: str
    by: str
    links: list[str]


class Wiki:
    def __init__(self, core: Core) -> None:
        self.store = Store(core)

    def paths(self, reader: Reader, folder: str = "") -> list[str]:
        folder = page_path(f"{folder.strip('/')}/_").removesuffix("_.md") if folder.strip("/.") else ""
        return sorted(path for path, _ in self.store.pages(folder) if reader.sees_page(page_owner(path)))

    def get(self, path: str, reader: Reader, revision: int | None = None) -> Page:
        path = page_path(path)
        is_seen = reader.sees_page(page_owner(path))
        found = self.store.read(path) if is_seen else Revision(path)
        if revision is None and found.raw is not None:
            self.store.text(path)  # raises what is wrong with it
        if revision is not None:
            if not (is_seen and 1 <= revision <= self.store.revisions.latest(path).number):
                raise NotFound(f"{path} has no revision {revision}.", "Run: harness wiki log")
            found = self.store.revisions.get(path, revision)
        if found.text is None:
            raise NotFound.among("page", path, self.paths(reader)[:2000])
        return Page(path, found.text, found.number, found.at, found.by, links_in(path, found.text))

    def backlinks(self, path: str) -> list[str]:
        path, found = page_path(path), []
        for page in self.paths(Reader.person()):
            with skipping_damage():
                if path in links_in(page, self.store.text(page) or ""):
                    found.append(page)
        return found

    def save(self, path: str, body: str | None, author: Author, revision: int | None = None) -> Change:
        """Write a page, or with None delete it. If `revision` is given, the page must still be at it."""
        path = page_path(path)

        def plan(current: Callable[[str], Revision]) -> Texts:
            page = current(path)
            if body is None and page.text is None:
                raise NotFound(f"There is no page {path!r}.", "Run: harness wiki list")
            if revision is not None and revision != (0 if page.text is None else page.number):
                raise Conflict(
                    f"{path} is at revision {page.number}, by {page.by or 'nobody'}, and this edit is of {revision}.",
                    "Read the page again, and make the edit to that.",
                )
            return {path: body}

        return self.store.write(plan, author, "delete" if body is None else "save")

    def log(self, path: str | None = None) -> list[Change]:
        """Newest first."""
        self.store.recover()
        if path is not None:
            self.store.read(path := page_path(path))
        return [
            change for change in reversed(self.store.revisions.log.readable()) if path is None or path in change.pages
        ]

    def undo(self, author: Author, id: str | None = None, path: str | None = None) -> Change:
        """Take back a change: by default the last that stands, so that each undo goes one step further back.

        An editor's is undone only by its id, since it is logged when it is noticed and not when it was made.
        """
        self.store.revisions.log.read()  # past a damaged line, the last change is not known
        changes = [change for change in self.log(path) if change.pages]  # a forgotten fact has left nothing to undo
        undone = {change.undoes for change in changes}
        standing = (change for change in changes if not (change.undoes or change.id in undone or change.by == OUTSIDE))
        if (change := next(standing if id is None else (c for c in changes if c.id == id), None)) is None:
            raise NotFound(
                f"There is no change {id!r}." if id else "There is nothing to undo.", "Run: harness wiki log"
            )
        revisions = self.store.revisions

        def plan(current: Callable[[str], Revision]) -> Texts:
            for page, number in change.pages.items():
                if current(page_path(page)).content != revisions.get(page, number).content:
                    raise Conflict(f"{page} has changed since then.", f"Run: harness wiki log {page}")
            return {page: revisions.get(page, number - 1).content for page, number in change.pages.items()}

        return self.store.write(plan, author, "undo", change.id)
