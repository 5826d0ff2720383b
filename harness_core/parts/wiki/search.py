"""Searching pages, facts and blocks."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import date
from zlib import crc32

from harness_core.errors import HarnessError
from harness_core.inbox.authors import Reader
from harness_core.parts.wiki.paths import is_copy, kind_of, page_owner
from harness_core.parts.wiki.store import Store
from harness_core.parts.wiki.survey import Survey
from harness_core.search.candidates import Filter
from harness_core.search.corpus import Corpus, Entry, Source
from harness_core.search.index import Index
from harness_core.search.ranking import Weights, ranked
from harness_core.search.terms import date_in_words
from harness_core.sessions.core import Core
from harness_core.store import frontmatter
from harness_core.store.names import iso_time
from hookspecs.frozen import Frozen

CURRENT = ("page", "fact", "block")
SUPERSEDED = "superseded"

_WEIGHTS = Weights(length=0.75, asking=1, label=1.5, named=0, day=0.5, substance=0)
_HEADING = re.compile(r"^# +(.+)", re.MULTILINE)


class PageHit(Frozen, frozen=True):
    """`text` is the passage that fits best, which for a short page is all of it, and `neighbours` those beside it."""

    path: str
    kind: str
    title: str
    text: str
    at: str
    score: float
    neighbours: list[str]


class PageSearch:
    def __init__(self, core: Core) -> None:
        self._store = Store(core)
        self._survey = Survey(self._store.root)
        self._index = Index(core.roots.data)

    def search(self, query: str, reader: Reader, limit: int, kinds: Collection[str] = CURRENT) -> list[PageHit]:
        allowed = Filter(None if reader.sees_all else ("", reader.owner), kinds)

        def work(corpus: Corpus) -> list[PageHit]:
            self._catch_up(corpus)
            hits = []
            for found, score in ranked(corpus, query, allowed, limit, _WEIGHTS):
                beside = [near.text.strip() for step in (-1, 1) if (near := corpus.passage(found.id + step))]
                text = (found if found.kind == "page" else corpus.around(found, 0)[0]).text.strip()
                beside = beside if found.kind == "page" else []
                hits.append(PageHit(found.source, found.kind, found.name, text, found.at, score, beside))
            return hits

        return self._index.use("pages", work)

    def catch_up(self) -> int:
        """Bring the index up to date, and return the number of pages."""
        return self._index.use("pages", self._catch_up)

    def close(self) -> None:
        self._survey.close()

    def _catch_up(self, corpus: Corpus) -> int:
        self._store.recover()
        stamps = self._survey.stamps()
        mark = None if None in stamps.values() else hash((crc32("\0".join(stamps).encode()), *stamps.values()))
        if mark is None or mark != corpus.mark:
            known = corpus.stamps()
            stale = [path for path, stamp in stamps.items() if stamp is None or stamp != known.get(path)]
            corpus.remove([*(known.keys() - stamps.keys()), *(known.keys() & stale)])
            for path in sorted(stale, key=lambda path: (stamps[path] or math.inf, path)):
                corpus.add(path, stamps[path], Source(path, page_owner(path), self._entries(path)))
            corpus.mark = mark
        return len(stamps)

    def _entries(self, path: str) -> list[Entry]:
        if is_copy(path):
            return []
        try:
            page = frontmatter.read(file := self._store.root / path)
            at = iso_time(file.stat().st_mtime)
        except (HarnessError, OSError):  # it is still found by its name, and reading it says what is wrong
            page, at = frontmatter.Markdown({}, "This page cannot be read."), iso_time(0)
        kind: str = kind_of(path)
        title = page.text("title") or next(iter(_HEADING.findall(page.body)), "").strip()[:200]
        label = f"{title} {' '.join(page.words('tags'))} {path.removesuffix('.md').partition('/')[2] or path[:-3]}"
        if kind == "fact":
            kind, label = SUPERSEDED if page.text("superseded_by") else kind, ""
            with suppress(ValueError):
                at = date.fromisoformat(page.text("at")[:10]).isoformat() + page.text("at")[10:]
        return [Entry(page.body, kind, title, at, label, date_in_words(date.fromisoformat(at[:10])))]
