"""Taking text out of the Wiki's past. The caller holds `PageStore.writing`, and every step can be repeated."""

import re
from collections.abc import Callable, Collection

from harness_core.features.wiki import revisions
from harness_core.features.wiki.paths import kind_of, pages_in
from harness_core.features.wiki.revisions import WikiChange
from harness_core.features.wiki.store import PageStore
from harness_core.storage.files import remove_tree, storing, write_atomic
from harness_core.storage.journal import Journal

FORGET = "forget"
"""The action of a change that stays in the log, with no page, once its page is erased."""


def rewrite_facts(store: PageStore, change: Callable[[str], str]) -> None:
    """Change each fact and each of its revisions in place, so that no revision keeps the text as it was."""
    for file, held in store.revisions.stored():
        facts = [one for one in held if kind_of(one.path) == "fact" and one.text and change(one.text) != one.text]
        for revision in facts:
            revision.text, revision.raw = change(revision.text or ""), None
        if facts:
            revisions.write(file, held)
    for path, _ in list(pages_in(str(store.root), "facts/")):
        if isinstance(old := store.content(path), str) and (text := change(old)) != old:
            write_atomic(store.root / path, text.encode())
    _remove_leftovers(store)


def erase(store: PageStore, paths: Collection[str]) -> None:
    """Remove pages with their revisions, and their paths from the log. The revisions go last, for a second try."""
    for file in store.revisions.folder.glob("log*.jsonl"):  # a sync's copies too
        log = Journal(file, WikiChange)
        kept = (one.replace(pages={p: n for p, n in one.pages.items() if p not in paths}) for one in log.read())
        log.replace([change for change in kept if change.pages or change.action == FORGET])
    for path in paths:
        with storing(file := store.root / path):
            file.unlink(missing_ok=True)
        remove_tree(store.revisions.folder_of(path))


def _remove_leftovers(store: PageStore) -> None:
    """What killed writers left, and a sync's copies of a pending change, may hold any text."""
    halves = (file for file in store.root.rglob(".*.tmp") if re.fullmatch(r"\.[0-9a-f]{16}\.tmp", file.name))
    for file in (*halves, *store.revisions.folder.glob("pending?*.json")):
        with storing(file):
            file.unlink(missing_ok=True)
