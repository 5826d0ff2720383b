"""All the facts and blocks of one user, with any agent: exporting and erasing them."""

from functools import partial

from harness_core.agent.forgetting import has_field
from harness_core.features.authors import Author, Viewer
from harness_core.features.memory.facts import without_links
from harness_core.features.wiki import erasing
from harness_core.features.wiki.paths import page_owner
from harness_core.features.wiki.revisions import Revision
from harness_core.features.wiki.store import PageStore
from harness_core.host.events import EventBus
from harness_core.storage.files import remove_tree
from hookspecs.frozen import Frozen


class UserPage(Frozen, frozen=True):
    """`text` is None for one that is deleted, and is still in its `revisions`."""

    path: str
    text: str | None
    revisions: list[Revision]


class UserPages:
    def __init__(self, store: PageStore, events: EventBus) -> None:
        self._store = store
        self._events = events

    def export(self, user_id: str) -> list[UserPage]:
        found = sorted(self._revisions(Viewer.person(user_id=user_id)).items())
        return [UserPage(path, self._store.read(path).text, revisions) for path, revisions in found]

    def forget(self, user_id: str) -> list[str]:
        """Each step can be repeated. Plugins hear of each deletion first, so that a mirror can follow."""
        store, viewer = self._store, Viewer.person(user_id=user_id)
        if paths := set(self._revisions(viewer)):
            store.revisions.log.read()  # a damaged log cannot be rewritten, so nothing is begun
            store.write(lambda current: dict.fromkeys(paths), Author.person(), erasing.FORGET)
            with store.writing():
                erasing.rewrite_facts(store, partial(without_links, paths=paths))
                erasing.erase(store, paths)
            self._events.erase(has_field("path", paths), partial(without_links, paths=paths))
        for kind in ("facts", "blocks"):
            for folder in store.root.glob(f"{kind}/{viewer.owner}"):
                remove_tree(folder)
        return sorted(paths)

    def _revisions(self, viewer: Viewer) -> dict[str, list[Revision]]:
        """By the path of each page that the user has, or had."""
        found: dict[str, list[Revision]] = {
            path: [] for path, _ in self._store.pages() if viewer.owns(page_owner(path))
        }
        for revision in sorted(self._store.revisions.all(), key=lambda one: one.number):
            if viewer.owns(page_owner(revision.path)):
                found.setdefault(revision.path, []).append(revision)
        return found
