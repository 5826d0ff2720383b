"""Searching pages, facts and blocks."""

import math
import os
import re
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from datetime import date
from itertools import chain
from zlib import crc32

from harness_core.api.container import Container
from harness_core.errors import HarnessError
from harness_core.features.authors import Viewer
from harness_core.features.wiki.paths import (
    CURRENT,
    PENDING,
    SUPERSEDED,
    is_copy,
    kind_of,
    page_file,
    page_owner,
    pages_in,
)
from harness_core.features.wiki.watcher import PageWatcher, Stamps, page_stamp, stamps_of
from harness_core.search.index import Corpus, Entry, Filter, Index
from harness_core.search.ranking import MAX_LIMIT, Hit, Similarities, Weights, ranked
from harness_core.search.semantic import Semantic
from harness_core.search.terms import claimed_terms, date_in_words, topics_of
from harness_core.storage import frontmatter
from harness_core.storage.files import is_settled, stamp
from harness_core.storage.forks import in_each_process
from harness_core.storage.names import iso_time
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

_FACTS = ("fact",)
_WEIGHTS = Weights(label=1, named=0, asking=0, day=0.5)
"""A title says what a page is about, while its date is only when it was saved."""
_MANY_FACTS = 300
"""With more, a prompt checks only the folders and its hits for changes, and not every fact."""
_RIVALS = 10
"""Hits that are fetched past the limit, since one may be a newer fact that should take an older one's place."""


class PageHit(Frozen, frozen=True):
    """A page that a search found. `text` is the passage that fits best, and `neighbours` are those beside it."""

    path: str
    kind: str
    title: str
    text: str
    at: str
    score: float
    neighbours: list[str]


class PageSearch:
    """The search over pages. It brings the index up to date first, so an editor's changes are found too."""

    def __init__(self, roots: Roots, index: Index, semantic: Semantic, exits: ExitStack, container: Container) -> None:
        self._root = roots.data / "wiki"
        self._index = index
        self._semantic = semantic
        self._container = container
        in_each_process(self._reset)
        exits.callback(lambda: self._watcher.close())

    def _reset(self) -> None:
        self._watcher = PageWatcher(self._root)

    def search(
        self, query: str, viewer: Viewer, limit: int, kinds: Collection[str] = CURRENT, *, waits: bool = False
    ) -> list[PageHit]:
        """The best pages. With `waits`, new ones are first given a few seconds to be indexed by meaning."""
        if waits and self._semantic.is_on:
            self.catch_up()
            self._semantic.wait("pages", briefly=True)
        allowed, similarities = Filter(("", viewer.owner), kinds), self._semantic.similarities()

        def work(corpus: Corpus) -> list[PageHit]:
            self._catch_up(corpus)
            return [_page_hit(corpus, hit) for hit in _ranked(corpus, query, allowed, limit, similarities)]

        return self._index.use("pages", work)

    def facts(
        self,
        query: str,
        viewer: Viewer,
        limit: int,
        similarities: Similarities | None,
        check: Callable[[], None] = lambda: None,
    ) -> list[Hit]:
        """Search an agent's facts alone, fast enough for every prompt. `check` raises to give up a long indexing."""
        allowed, looked = Filter(("", viewer.owner), _FACTS), time.time_ns()
        folders = [stamp(self._root / "facts" / folder) or (0, 0, 0, 0) for folder in ("", viewer.owner)]
        fingerprint = hash(tuple(folders)) if all(is_settled(folder[3], looked) for folder in folders) else None
        page_file(self._root, f"facts/{viewer.owner}")  # refuses a link

        def work(corpus: Corpus) -> list[Hit]:
            self._recover()
            if corpus.has_fingerprint(fingerprint, viewer.owner) and corpus.has_more_than(_MANY_FACTS, "facts/"):
                hits = _ranked(corpus, query, allowed, limit, similarities)
                if all(self._is_current(corpus, hit.passage.source) for hit in hits):
                    return hits
            root, own = str(self._root), f"facts/{viewer.owner}/"  # an application has a folder for each user
            stamps = stamps_of(chain(pages_in(root, "facts/", sees=lambda owner: False), pages_in(root, own)), looked)
            if self._update(corpus, stamps, corpus.stamps("facts/", deep=False) | corpus.stamps(own), check):
                corpus.set_fingerprint(None)
            corpus.set_fingerprint(fingerprint, viewer.owner)
            return _ranked(corpus, query, allowed, limit, similarities)

        return self._index.use("pages", work)

    def catch_up(self) -> int:
        """Bring the index up to date, and return the number of pages."""
        return self._index.use("pages", self._catch_up)

    def _recover(self) -> None:
        """Finish a change that was cut short. Only then is the store imported, which would slow every prompt."""
        if (self._root / PENDING).exists():
            from harness_core.features.wiki.store import PageStore

            self._container.get(PageStore).recover()

    def _catch_up(self, corpus: Corpus) -> int:
        self._recover()
        stamps = self._watcher.stamps()
        paths = crc32("\0".join(stamps).encode())  # the hash of a string differs in each process
        fingerprint = None if None in stamps.values() else hash((paths, *stamps.values()))
        if not corpus.has_fingerprint(fingerprint):
            self._update(corpus, stamps, corpus.stamps(), lambda: None)
            corpus.set_fingerprint(fingerprint)
        return len(stamps)

    def _update(self, corpus: Corpus, stamps: Stamps, known: Stamps, check: Callable[[], None]) -> bool:
        """Index the pages that have changed, and say whether there were any."""
        stale = [path for path, stamp in stamps.items() if stamp is None or stamp != known.get(path)]
        gone = known.keys() - stamps.keys()
        corpus.remove([*gone, *(known.keys() & stale)])
        for path in sorted(stale, key=lambda path: (stamps[path] or math.inf, path)):
            check()
            corpus.add(path, stamps[path], path, page_owner(path), self._entries(path))
        return bool(stale or gone)

    def _is_current(self, corpus: Corpus, path: str) -> bool:
        with suppress(OSError):
            now = page_stamp(os.lstat(f"{self._root}/{path}"), time.time_ns())
            return now is not None and now == corpus.stamp(path)
        return False

    def _entries(self, path: str) -> list[Entry]:
        if is_copy(path):
            return []
        try:
            page, at = frontmatter.read(self._root / path), iso_time(os.stat(self._root / path).st_mtime)
        except HarnessError, OSError:  # it is still found by its name, and reading it says what is wrong
            page, at = frontmatter.Markdown({}, "This page cannot be read."), iso_time(0)
        kind: str = kind_of(path)
        title = page.text("title") or next(iter(re.findall(r"(?m)^# +(.+)", page.body)), "").strip()[:200]
        label = f"{title} {' '.join(page.words('tags'))} {path.removesuffix('.md').partition('/')[2] or path[:-3]}"
        if kind == "fact":
            kind = SUPERSEDED if page.text("superseded_by") else kind
            label = " ".join([*page.words("tags"), *topics_of(page.body)])
            with suppress(ValueError):
                at = date.fromisoformat(page.text("at")[:10]).isoformat() + page.text("at")[10:]
        return [Entry(page.body, kind, title, at, label, date_in_words(date.fromisoformat(at[:10])))]


def _page_hit(corpus: Corpus, hit: Hit) -> PageHit:
    """A hit as it is shown: a page's passage with its neighbours, or the whole of a fact or a block."""
    found = hit.passage
    if found.kind == "page":
        neighbours = (corpus.passage(found.id + step) for step in (-1, 1))
        text, beside = found.text, [near.text.strip() for near in neighbours if near]
    else:
        text, beside = corpus.around(found, 0)[0].text, []
    return PageHit(found.source, found.kind, found.name, text.strip(), found.at, hit.score, beside)


def _ranked(corpus: Corpus, query: str, allowed: Filter, limit: int, similarities: Similarities | None) -> list[Hit]:
    """The best hits. A newer fact that may have replaced an older one is put in its place."""
    wanted = max(limit, min(limit + _RIVALS, MAX_LIMIT)) if limit > 0 else limit
    hits = ranked(corpus, query, allowed, wanted, _WEIGHTS, similarities, quick=allowed.kinds == _FACTS)
    for place in range(min(limit, len(hits))):
        for later in range(place + 1, min(place + 1 + _RIVALS, len(hits))):
            old, new = hits[place], hits[later]
            if _may_replace(new, old):
                hits[place], hits[later] = new.replace(score=old.score), old.replace(score=new.score)
    return hits[:limit]


def _may_replace(new: Hit, old: Hit) -> bool:
    """Whether two facts share a subject, and the query asks for nothing that only the older one says."""
    return (
        new.passage.kind == old.passage.kind == "fact"
        and new.passage.at > old.passage.at
        and new.terms.keys() >= old.terms.keys()
        and new.similarity >= old.similarity * 0.6
        and not claimed_terms(new.passage.text).isdisjoint(claimed_terms(old.passage.text))
    )
