"""`wiki.…`: the pages, as the person reads and writes them."""

import builtins

from harness_core.api.table import method
from harness_core.features.authors import Author, Viewer
from harness_core.features.wiki.revisions import WikiChange
from harness_core.features.wiki.search import PageHit, PageSearch
from harness_core.features.wiki.wiki import Wiki, WikiPage
from hookspecs.frozen import Frozen


class Saved(Frozen, frozen=True):
    """`change` is the id that `wiki.undo` takes."""

    path: str
    revision: int
    change: str


class WikiMethods:
    """`harness.wiki`: pages and their history, which the person changes without the evidence gate."""

    def __init__(self, wiki: Wiki, pages: PageSearch) -> None:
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
        return self._wiki.undo(Author.person(), change, path)

    @method
    def log(self, path: str | None = None, limit: int = 50) -> builtins.list[WikiChange]:
        """The changes, newest first."""
        return self._wiki.log(path)[: max(limit, 0)]

    @method
    def search(
        self, query: str, limit: int = 10, agent_id: str | None = None, *, user_id: str | None = None
    ) -> builtins.list[PageHit]:
        """The pages, facts and blocks that fit a query best. Any text is a valid query."""
        return self._pages.search(query, Viewer.person(agent_id, user_id), limit, patient=True)

    @method
    def backlinks(self, path: str) -> builtins.list[str]:
        """The pages that link to this one."""
        return self._wiki.backlinks(path)

    @method
    def list(self, folder: str = "", agent_id: str | None = None, *, user_id: str | None = None) -> builtins.list[str]:
        """The paths of the pages."""
        return self._wiki.paths(Viewer.person(agent_id, user_id), folder)


def _saved(change: WikiChange) -> Saved:
    [(path, revision)] = change.pages.items()
    return Saved(path, revision, change.id)
