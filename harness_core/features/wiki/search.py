"""Searching pages, facts and blocks."""

import math
import os
import re
import stat
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any
from zlib import crc32

from harness_core.errors import HarnessError
from harness_core.features.authors import Viewer
from harness_core.features.wiki.paths import CURRENT, SUPERSEDED, is_copy, is_page_name, kind_of, page_owner, pages_in
from harness_core.features.wiki.store import PageStore
from harness_core.search.index import Corpus, Entry, Index, IndexedSource
from harness_core.search.ranking import Filter, Weights, ranked
from harness_core.search.terms import date_in_words
from harness_core.storage import frontmatter
from harness_core.storage.files import is_settled
from harness_core.storage.forks import in_each_process
from harness_core.storage.names import iso_time
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

Stamps = dict[str, int | None]
"""A value for each page that changes when the page does. None is for one that changed a moment ago."""

_TRUSTED_FOR = 60
"""Seconds between two walks. Nothing tells us of what another machine writes to a network folder."""


class PageWatcher:
    """Knows which pages have changed, by a `stat` of each. From its second use on, Linux says which to look at."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._stamps: Stamps = {}
        self._walked: tuple[float, tuple[int, int] | None] | None = None
        self._notifier: Any = None
        self._folders: dict[int, str] = {}

    def stamps(self) -> Stamps:
        """One thread at a time may call this."""
        looked = time.time_ns()
        if (changed := self._changed()) is None:
            self._walk(looked)
            return self._stamps
        for path in changed.union(path for path, stamp in self._stamps.items() if stamp is None):
            self._stamps.pop(path, None)
            with suppress(FileNotFoundError, NotADirectoryError):
                if stat.S_ISREG((status := os.lstat(f"{self._root}/{path}")).st_mode):
                    self._stamps[path] = _stamp(status, looked)
        return self._stamps

    def close(self) -> None:
        if self._notifier:
            self._notifier.close()
        self._notifier, self._folders = None, {}

    def _changed(self) -> set[str] | None:
        """The pages that were touched since the last look, or None if that is not known."""
        if not self._notifier or not self._walked:
            return None
        from inotify_simple import flags

        if time.monotonic() - self._walked[0] > _TRUSTED_FOR or self._walked[1] != self._identity():
            return None
        events = self._notifier.read(timeout=0)
        if any(event.mask & (flags.ISDIR | flags.Q_OVERFLOW | flags.IGNORED) for event in events):
            return None
        return {self._folders[event.wd] + event.name for event in events if event.name and is_page_name(event.name)}

    def _walk(self, looked: int) -> None:
        self.close()
        if self._walked and sys.platform == "linux":
            from inotify_simple import INotify

            with suppress(OSError):  # the system has a limit, and a walk gives the same answer
                self._notifier = INotify()
        self._walked, self._stamps, walked = None, {}, (time.monotonic(), self._identity())
        for path, entry in pages_in(self._root, "", self._watch):
            try:
                self._stamps[path] = _stamp(entry.stat(), looked)
            except FileNotFoundError:
                continue
        self._walked = walked

    def _watch(self, folder: str) -> None:
        if self._notifier:
            from inotify_simple import flags

            mask = flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
            try:
                self._folders[self._notifier.add_watch(f"{self._root}/{folder}", mask)] = folder
            except OSError:
                self.close()

    def _identity(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = os.stat(self._root)
            return status.st_dev, status.st_ino
        return None


def _stamp(status: os.stat_result, looked: int) -> int | None:
    return status.st_ctime_ns ^ status.st_ino & 0xFFFFFFFF if is_settled(status.st_ctime_ns, looked) else None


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
    """The search over pages. It brings the index up to date first, so an editor's changes are found too."""

    def __init__(self, roots: Roots, store: PageStore) -> None:
        self._store = store
        self._index = Index(roots.data)
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._watcher = PageWatcher(self._store.root)

    def search(self, query: str, viewer: Viewer, limit: int, kinds: Collection[str] = CURRENT) -> list[PageHit]:
        allowed = Filter(None if viewer.sees_all else ("", viewer.owner), kinds)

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
        self._watcher.close()

    def _catch_up(self, corpus: Corpus) -> int:
        self._store.recover()
        stamps = self._watcher.stamps()
        mark = None if None in stamps.values() else hash((crc32("\0".join(stamps).encode()), *stamps.values()))
        if mark is None or mark != corpus.mark:
            known = corpus.stamps()
            stale = [path for path, stamp in stamps.items() if stamp is None or stamp != known.get(path)]
            corpus.remove([*(known.keys() - stamps.keys()), *(known.keys() & stale)])
            for path in sorted(stale, key=lambda path: (stamps[path] or math.inf, path)):
                corpus.add(path, stamps[path], IndexedSource(path, page_owner(path), self._entries(path)))
            corpus.mark = mark
        return len(stamps)

    def _entries(self, path: str) -> list[Entry]:
        if is_copy(path):
            return []
        try:
            page = frontmatter.read(file := self._store.root / path)
            at = iso_time(file.stat().st_mtime)
        except HarnessError, OSError:  # it is still found by its name, and reading it says what is wrong
            page, at = frontmatter.Markdown({}, "This page cannot be read."), iso_time(0)
        kind: str = kind_of(path)
        title = page.text("title") or next(iter(_HEADING.findall(page.body)), "").strip()[:200]
        label = f"{title} {' '.join(page.words('tags'))} {path.removesuffix('.md').partition('/')[2] or path[:-3]}"
        if kind == "fact":
            kind, label = SUPERSEDED if page.text("superseded_by") else kind, ""
            with suppress(ValueError):
                at = date.fromisoformat(page.text("at")[:10]).isoformat() + page.text("at")[10:]
        return [Entry(page.body, kind, title, at, label, date_in_words(date.fromisoformat(at[:10])))]
