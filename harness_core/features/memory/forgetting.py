"""Forgetting a fact, so that no file that the harness wrote in either root holds its text.

Each step can be repeated, so a call that was cut short is finished by calling it again.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

import msgspec

from harness_core.agent.catalog import SessionFile
from harness_core.agent.forgetting import has_field
from harness_core.agent.runs import Runs
from harness_core.errors import NotFound, StorageError
from harness_core.features.authors import Author
from harness_core.features.inbox.inbox import Inbox
from harness_core.features.memory.facts import identity_of, without_links
from harness_core.features.wiki import erasing
from harness_core.features.wiki.paths import is_copy, kind_of, page_path, pages_in
from harness_core.features.wiki.revisions import WikiChange
from harness_core.features.wiki.store import PageStore
from harness_core.host.events import EventBus
from harness_core.search.index import Index
from harness_core.search.terms import key_terms, terms, words
from harness_core.storage import frontmatter
from harness_core.storage.document import load
from harness_core.storage.roots import Roots

_SHARE = 0.75
"""Of a phrase's key words, which a line must hold to count. A fact is seldom in quite the words that were said."""
_DISTINCT = 3
"""Key words that make a part of a text worth looking for by itself."""
_CODE = re.compile(r"(?=.*\d).{6,}")
"""A word such as a password or an account's number, which counts by itself."""

_LINE_END = re.compile(r'\n|\\n|(?<!\\)"')
"""In Markdown or JSON, so that neither the keys nor the other values of a record count as a line's words."""
_ESCAPE = re.compile(r"\\[nrt]")


class ForgottenFact(WikiChange, frozen=True):
    """The deletion, and where the words still are. An imported run counts as a session."""

    sessions: list[str] = []
    other_pages: list[str] = []
    """Those that hold the words, now or in a revision."""


class Mentions:
    """Looks for the texts, their lines and the file names in Markdown or JSON, without regard to case or accents."""

    def __init__(self, texts: Iterable[str], names: Iterable[str] = ()) -> None:
        texts = set(texts)
        lines = {line for text in texts for line in text.splitlines() if len(key_terms(line)) >= _DISTINCT}
        self._keys = [keys for phrase in texts | lines if (keys := set(key_terms(phrase) or terms(phrase)))]
        self._keys += [{key} for keys in self._keys for key in keys if _CODE.fullmatch(key)]
        self._quotations = [_spaced(text) for text in texts if len(words(text)) >= _DISTINCT]
        self._names = [name.encode() for name in names]

    def are_quoted_in(self, content: bytes) -> bool:
        """Whether one of the names is there, or one of the longer texts word for word."""
        if any(name in content for name in self._names):
            return True
        spaced = _spaced(_ESCAPE.sub(" ", content.decode(errors="replace")))
        return any(quotation in spaced for quotation in self._quotations)

    def are_in(self, file: Path) -> bool:
        with suppress(OSError):
            return file.is_file() and self.are_said_in(file.read_bytes())
        return False

    def are_said_in(self, content: bytes) -> bool:
        """Whether a line says much the same, or a text is quoted."""
        text = content.decode(errors="replace")
        return any(name in content for name in self._names) or (
            self._are_among(text) and (any(map(self._are_among, _LINE_END.split(text))) or self.are_quoted_in(content))
        )

    def _are_among(self, text: str) -> bool:
        found = set(terms(_ESCAPE.sub(" ", text)))
        return any(len(keys & found) >= math.ceil(len(keys) * _SHARE) for keys in self._keys)


def forget_fact(roots: Roots, store: PageStore, events: EventBus, given: str) -> ForgottenFact:
    """Remove a fact with all of its past, even one that is already deleted."""
    path = page_path(given)
    store.recover()
    if kind_of(path) != "fact" or (store.content(path) is None and not store.revisions.folder_of(path).exists()):
        raise NotFound(f"There is no fact {given!r}. Give its path, as a search shows it.")
    store.revisions.log.read()  # a damaged log cannot be rewritten, so nothing is begun
    change = store.write(lambda current: {path: None}, Author.person(), erasing.FORGET)
    with store.writing():
        paths, versions = _versions(store, path)
        bodies = {version.body.strip() for version in versions}
        names = [page.removesuffix(".md") for page in paths if re.search(r"-[0-9a-f]{10}_*\.md$", page)]
        is_named = has_field("(?:path|supersedes)", paths)
        stated, is_stated = Mentions(bodies), has_field("text", bodies)
        Inbox(roots.data).erase(lambda item: is_named(item) or is_stated(item) or stated.are_quoted_in(item))
        erasing.rewrite_facts(store, partial(without_links, paths=paths))
        erasing.erase(store, paths)
    events.erase(has_field("path", paths), partial(without_links, paths=paths))
    Index(roots.data).clear()
    mentions = Mentions(bodies | {version.text("quote") for version in versions}, names)
    return ForgottenFact(
        **msgspec.structs.asdict(change),
        sessions=_sessions_with(roots, mentions, {version.text("run") for version in versions}),
        other_pages=_pages_with(store, mentions),
    )


def _versions(store: PageStore, path: str) -> tuple[set[str], list[frontmatter.Markdown]]:
    """The paths that a fact has, and its texts. A sync may have copied it, and an editor may have renamed it."""
    texts: dict[str, set[str]] = {path: set()}
    for revision in store.revisions.all():
        if kind_of(revision.path) == "fact" and revision.text:
            texts.setdefault(revision.path, set()).add(revision.text)
    original = PurePosixPath(path)
    copies = {
        page
        for page, _ in pages_in(str(store.root), f"{original.parent}/")
        if (rest := page.removeprefix(path[:-3])) != page
        and ((is_copy(rest) and rest[0] in " .") or re.fullmatch(r" \(?\d+\)?\.md", rest))
    }
    said = {identity_of(frontmatter.parse(text).body) for text in texts[path]}
    deleted = (page for page in texts if not (store.root / page).exists())
    renamed = {page for page in deleted if any(identity_of(frontmatter.parse(one).body) in said for one in texts[page])}
    paths = {path, *copies, *renamed}
    return paths, [frontmatter.parse(text) for page in paths for text in texts.get(page, ())]


def _sessions_with(roots: Roots, mentions: Mentions, sources: set[str]) -> list[str]:
    """`sources` are the runs that the fact quoted."""
    runs, found = Runs(roots.data), set()
    for name in runs.names():
        session_id = runs.session_of(name) or name
        if session_id not in found and (name in sources or any(map(mentions.are_in, (runs.folder / name).rglob("*")))):
            found.add(session_id)
    for folder in roots.sessions.glob("*/"):
        session_id = folder.name
        with suppress(StorageError):
            session_id = load(folder / "session.json", SessionFile).id
        if session_id not in found and any(map(mentions.are_in, folder.glob("*"))):
            found.add(session_id)
    return sorted(found)


def _pages_with(store: PageStore, mentions: Mentions) -> list[str]:
    past = {
        one.path for one in store.revisions.all() if mentions.are_said_in((one.text or "").encode(errors="replace"))
    }
    return sorted(past.union(path for path, _ in pages_in(str(store.root)) if mentions.are_in(store.root / path)))


def _spaced(text: str) -> str:
    return f" {' '.join(words(text))} "
