"""Forgetting a fact, a user's memory or a run's words, so that no file that the harness wrote holds the text.

Each step can be repeated, so a call that was cut short is finished by calling it again.
"""

import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import PurePosixPath

import msgspec

from harness_core.agent.forgetting import Forgotten, has_field
from harness_core.errors import NotFound
from harness_core.features.authors import Author, Viewer
from harness_core.features.inbox.inbox import Inbox
from harness_core.features.memory.facts import header_line, identity_in
from harness_core.features.memory.mentions import Mentions, pages_with, sessions_with
from harness_core.features.wiki.paths import is_copy, kind_of, page_owner, pages_in
from harness_core.features.wiki.revisions import Revision, WikiChange
from harness_core.features.wiki.store import EDITOR, FORGET, PageStore
from harness_core.host.events import EventBus
from harness_core.search.index import Index
from harness_core.storage import frontmatter
from harness_core.storage.files import locked, remove_tree, stamp, strict_glob
from harness_core.storage.names import iso_time
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen


class ForgottenFact(WikiChange, frozen=True):
    """The change that deleted a fact, and where its words still are. An imported run counts as a session."""

    sessions: list[str] = []
    other_pages: list[str] = []
    """Those that hold the words, now or in a revision."""


class UserPage(Frozen, frozen=True):
    """A user's fact or block. `text` is None if it is deleted, and then it is still in its `revisions`."""

    path: str
    text: str | None
    revisions: list[Revision]


class MemoryEraser:
    """Takes text out of facts and blocks for good, with their revisions, the log and the events that wait."""

    def __init__(self, roots: Roots, store: PageStore, inbox: Inbox, index: Index, events: EventBus) -> None:
        self._roots = roots
        self._store = store
        self._inbox = inbox
        self._index = index
        self._events = events

    def forget_fact(self, given: str) -> ForgottenFact:
        """Remove a fact with all of its past, even one that is already deleted."""
        store, path = self._store, self._store.path_of(given)
        store.recover()
        if kind_of(path) != "fact" or (store.content(path) is None and not store.revisions.folder_of(path).exists()):
            raise NotFound(f"There is no fact {given!r}. Give its path, as a search shows it.")
        change = self._delete([path])
        paths, versions = _versions(store, path)
        bodies = {version.body.strip() for version in versions}
        tests = has_field("(?:path|supersedes)", paths), has_field("text", bodies), Mentions(bodies).are_quoted_in
        self._inbox.erase(lambda item: any(test(item) for test in tests))
        self._erase(paths)
        names = [page.removesuffix(".md") for page in paths if re.search(r"-[0-9a-f]{10}_*\.md$", page)]
        mentions = Mentions(bodies | {version.text("quote") for version in versions}, names)
        return ForgottenFact(
            **msgspec.structs.asdict(change),
            sessions=sessions_with(self._roots, mentions, {version.text("run") for version in versions}),
            other_pages=pages_with(store, mentions),
        )

    def forget_users(self, users: Forgotten) -> list[str]:
        """Remove their facts and blocks with any agent, and return the paths. One saved again since loses its past."""
        store = self._store

        def covers(owner: str, stored_at: str = "") -> bool:
            return users.covers_name(owner.partition("@")[2], stored_at)

        if not store.root.exists():
            return []
        with locked(store.revisions.folder / "forgetting"):  # runners that share the Wiki each do this
            pages = self._revisions(covers)
            kept = {path for path in pages if not covers(page_owner(path), self._saved_at(path, pages[path]))}
            if gone := pages.keys() - kept:
                self._delete(gone)
                self._erase(gone)
            if kept:
                with store.writing():
                    store.revisions.rewrite(lambda one: "" if covers(page_owner(one.path), one.at) else one.text)
            for folder in (*strict_glob(store.root, "facts/*@*"), *strict_glob(store.root, "blocks/*@*")):
                if covers(folder.name) and not any(folder in (store.root / path).parents for path in kept):
                    remove_tree(folder)
        return sorted(gone)

    def pages_of(self, user_id: str) -> list[UserPage]:
        """A user's facts and blocks with their revisions, which is what forgetting the user removes."""
        found = sorted(self._revisions(Viewer.person(user_id=user_id).owns).items())
        return [UserPage(path, self._store.read(path).text, revisions) for path, revisions in found]

    def drop_quotes(self, run_ids: Collection[str]) -> None:
        """Take what these runs said out of the facts that quote it."""
        if run_ids and self._store.root.exists():
            with self._store.writing():
                self._store.rewrite_facts(partial(without_quote, run_ids=run_ids))

    def _delete(self, paths: Collection[str]) -> WikiChange:
        """Delete pages as an ordinary change, so that plugins hear of it and a mirror can follow."""
        self._store.revisions.log.read()  # a damaged log cannot be rewritten, so nothing is begun
        with self._store.writing():
            return self._store.write(dict.fromkeys(paths), Author.person(), FORGET)

    def _erase(self, paths: Collection[str]) -> None:
        """Remove what is left of deleted pages. Their revisions go last, since a second try finds them by those."""
        unlinked = partial(_without_links, paths=paths)
        self._events.erase(has_field("path", paths), unlinked)
        self._index.clear()
        with self._store.writing():
            self._store.rewrite_facts(unlinked)
            self._store.erase(paths)

    def _revisions(self, is_theirs: Callable[[str], bool]) -> dict[str, list[Revision]]:
        """The revisions of each page whose owner passes the test, by its path. Deleted pages are among them."""
        self._store.recover()
        pages = pages_in(str(self._store.root), sees=lambda owner: not owner or is_theirs(owner))
        found = {path: list[Revision]() for path, _ in pages if is_theirs(page_owner(path))}
        for revision in sorted(self._store.revisions.all(), key=lambda one: one.number):
            if is_theirs(page_owner(revision.path)):
                found.setdefault(revision.path, []).append(revision)
        return found

    def _saved_at(self, path: str, revisions: list[Revision]) -> str:
        """When a page's latest text was saved. An editor's revision says only when it was noticed."""
        if saved := [one.at for one in revisions if one.text and one.by != EDITOR]:
            return saved[-1]
        return iso_time(file[2] / 1e9) if (file := stamp(self._store.root / path)) else ""


def without_quote(text: str, run_ids: Collection[str]) -> str:
    """A fact's page without its quotation, if that is from one of these runs."""
    if any(id in text for id in run_ids) and frontmatter.parse(text).text("run") in run_ids:
        return re.sub(r"(?m)^quote:.*\n(?:[ \t]+.*\n)*", "", text, count=1)
    return text


def _without_links(text: str, paths: Collection[str]) -> str:
    """A fact's page without the paths of these facts, which show their first words. A superseded one stays so."""

    def unlinked(line: re.Match[str]) -> str:
        return header_line(line[1], "a forgotten fact") if line[2].strip("\"' ") in paths else line[0]

    return re.sub(r"(?m)^(supersedes|superseded_by):(.*)\n", unlinked, text)


def _versions(store: PageStore, path: str) -> tuple[set[str], list[frontmatter.Markdown]]:
    """The paths that a fact has, and its texts. A sync may have copied it, and an editor may have renamed it."""
    texts: dict[str, set[str]] = {path: set()}
    for revision in store.revisions.all():
        if kind_of(revision.path) == "fact" and revision.text:
            texts.setdefault(revision.path, set()).add(revision.text)
    copies = {
        page for page, _ in pages_in(str(store.root), f"{PurePosixPath(path).parent}/") if _is_copy_of(page, path)
    }
    said = set(map(identity_in, texts[path]))
    deleted = (page for page in texts if not (store.root / page).exists())
    renamed = {page for page in deleted if not said.isdisjoint(map(identity_in, texts[page]))}
    paths = {path, *copies, *renamed}
    return paths, [frontmatter.parse(text) for page in paths for text in texts.get(page, ())]


def _is_copy_of(page: str, original: str) -> bool:
    rest = page.removeprefix(original[:-3])
    return rest != page and bool((is_copy(rest) and rest[0] in " .") or re.fullmatch(r" \(?\d+\)?\.md", rest))
