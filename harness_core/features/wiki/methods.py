"""`wiki.…`: the pages, as the person reads and writes them."""

import builtins
import shlex

from harness_core.api.table import method
from harness_core.errors import Conflict, NotFound
from harness_core.features.authors import Author, Viewer
from harness_core.features.wiki.paths import links_in, page_path
from harness_core.features.wiki.revisions import WikiChange
from harness_core.features.wiki.search import PageHit, PageSearch
from harness_core.features.wiki.store import EDITOR, PageStore
from harness_core.features.wiki.wiki import Wiki, WikiPage
from harness_core.storage.damage import skipping_damage
from harness_core.worker.letter_case import folded
from hookspecs.frozen import Frozen


class Saved(Frozen, frozen=True):
    """`change` is the id that `wiki.undo` takes."""

    path: str
    revision: int
    change: str


class WikiMethods:
    """`harness.wiki`: pages and their history, which the person changes without the evidence gate."""

    def __init__(self, wiki: Wiki, store: PageStore, pages: PageSearch) -> None:
        self._store = store
        self._wiki = wiki
        self._pages = pages

    @method
    def get(
        self, path: str, revision: int | None = None, agent_id: str | None = None, *, user_id: str | None = None
    ) -> WikiPage:
        """A page, as it is now or was at a revision. With `agent_id`, only what that agent may read."""
        return self._wiki.get(path, Viewer.person(agent_id, user_id), revision)

    @method
    def save(self, path: str, body: str, revision: int | None = None) -> Saved:
        """Write a page. With `revision`, it is a conflict unless the page is still at that one; 0 is for a new page."""
        return _saved(self._wiki.save(path, body, Author.person(), revision))

    @method
    def delete(self, path: str, revision: int | None = None) -> Saved:
        """Delete a page. Its revisions stay, so this can be undone."""
        return _saved(self._wiki.save(path, None, Author.person(), revision))

    @method
    def undo(self, change: str | None = None, path: str | None = None) -> WikiChange:
        """Take back a change of the log: by default the last that stands, in the whole Wiki or to one page."""
        store, revisions = self._store, self._store.revisions
        revisions.log.read()  # past a damaged line, the last change is not known
        changes = [one for one in self._changes(path) if one.pages]  # a forgotten fact has left nothing to undo
        chosen = _last_standing(changes) if change is None else next((one for one in changes if one.id == change), None)
        if chosen is None:
            problem = f"There is no change {change!r}." if change else "There is nothing to undo."
            raise NotFound(problem, "Run: harness wiki log")
        with store.writing():
            for page, number in chosen.pages.items():
                if store.current(page_path(page)).content != revisions.get(page, number).content:
                    raise Conflict(f"{page} has changed since then.", f"Run: harness wiki log {shlex.quote(page)}")
            before = {page: revisions.get(page, number - 1).content for page, number in chosen.pages.items()}
            return store.write(before, Author.person(), "undo", chosen.id)

    @method
    def log(self, path: str | None = None, limit: int = 50) -> builtins.list[WikiChange]:
        """The changes, newest first."""
        return self._changes(path)[: max(limit, 0)]

    @method
    def search(
        self, query: str, limit: int = 10, agent_id: str | None = None, *, user_id: str | None = None
    ) -> builtins.list[PageHit]:
        """The pages, facts and blocks that fit a query best. Any text is a valid query."""
        return self._pages.search(query, Viewer.person(agent_id, user_id), limit, waits=True)

    @method
    def backlinks(self, path: str) -> builtins.list[str]:
        """The pages that link to this one."""
        path, found = folded(page_path(path)), []
        for page in self.list():
            with skipping_damage():
                if path in map(folded, links_in(page, self._store.text(page) or "")):
                    found.append(page)
        return found

    @method
    def list(self, folder: str = "", agent_id: str | None = None, *, user_id: str | None = None) -> builtins.list[str]:
        """The paths of the pages."""
        return self._wiki.paths(Viewer.person(agent_id, user_id), folder)

    def _changes(self, path: str | None) -> builtins.list[WikiChange]:
        """The changes to one page or to all, newest first."""
        self._store.recover()
        if path is not None:
            path = self._store.path_of(path)
            self._store.read(path)  # logs an editor's change
        changes = reversed(self._store.revisions.log.readable())
        return [change for change in changes if path is None or path in change.pages]


def _last_standing(newest_first: list[WikiChange]) -> WikiChange | None:
    """The last change that has not been undone. An editor's is passed over, since it is logged only when noticed."""
    undone: set[str] = set()
    for change in newest_first:
        if change.id in undone:
            continue
        if change.undoes:
            undone.add(change.undoes)
        elif change.by != EDITOR:
            return change
    return None


def _saved(change: WikiChange) -> Saved:
    [(path, revision)] = change.pages.items()
    return Saved(path, revision, change.id)
