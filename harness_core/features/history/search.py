"""Searching the messages of the runs that have ended, and telling the agent what was found."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import date

from harness_core.agent.runs import Runs
from harness_core.cancel import CancelToken
from harness_core.errors import StorageError
from harness_core.features.authors import Viewer, owner_of
from harness_core.features.history.runs import RunMessage, is_whole, messages_in
from harness_core.run_events import RunEvent
from harness_core.search.index import Corpus, Entry, Filter, Index, Passage
from harness_core.search.ranking import Weights, ranked
from harness_core.search.semantic import Semantic
from harness_core.search.terms import date_in_words
from harness_core.storage.files import is_settled, stamp
from harness_core.storage.names import file_name
from harness_core.storage.roots import Roots
from hookspecs import Caller
from hookspecs.frozen import Frozen

_FINAL, _UNREAD = 0, -1
"""The stamps of a run that can no longer change, and of one that cannot be read yet. Any other's is its size."""
_NEIGHBOURS = 2
_SHOWN = 300
"""Characters that the agent is shown of the message before a hit and of the one after."""


class MessageHit(Frozen, frozen=True):
    run_id: str
    index: int
    role: str
    name: str | None
    text: str
    at: str
    score: float
    passage: str
    """The part of a long message that fits best."""
    neighbours: list[RunMessage]


class RunSearch:
    """The search over past runs. Indexing many takes seconds, so `cancel` is checked before each."""

    def __init__(self, roots: Roots, index: Index, semantic: Semantic, cancel: CancelToken) -> None:
        self._runs = Runs(roots.data)
        self._index = index
        self._semantic = semantic
        self._cancel = cancel

    def search(self, query: str, viewer: Viewer, limit: int, *, waits: bool = False) -> list[MessageHit]:
        """The best messages. With `waits`, new runs are first given a few seconds to be indexed by meaning."""
        if waits and self._semantic.is_on:
            self.catch_up()
            self._semantic.wait("runs", briefly=True)
        allowed, similarities = Filter([viewer.owner]), self._semantic.similarities()

        def work(corpus: Corpus) -> list[MessageHit]:
            self._catch_up(corpus)
            hits = ranked(corpus, query, allowed, limit, Weights(), similarities)
            return [_hit(corpus, hit.passage, hit.score) for hit in hits]

        return self._index.use("runs", work)

    def for_agent(self, caller: Caller, query: str) -> str:
        """What `history_search` answers."""
        hits = self.search(query, Viewer.agent(caller), 10)
        shown = {(hit.run_id, hit.index) for hit in hits}
        return "\n\n".join("\n".join(_lines(hit, shown)) for hit in hits) or "Nothing was found."

    def catch_up(self) -> int:
        """Bring the index up to date, and return the number of runs in it."""

        def work(corpus: Corpus) -> int:
            self._catch_up(corpus)
            return sum(stamp != _UNREAD for stamp in corpus.stamps().values())

        return self._index.use("runs", work)

    def _catch_up(self, corpus: Corpus) -> None:
        """Index what has changed. Of the runs that are known, only those that are not final are looked at."""
        changed = {name for name, size in corpus.nonzero_stamps().items() if size != self._size(name)}
        corpus.remove(changed)
        self._add(corpus, {name for name in changed if (self._runs.folder / name).exists()})
        looked, folder = time.time_ns(), stamp(self._runs.folder)
        fingerprint = hash(folder) if folder and is_settled(folder[3], looked) else None
        if not corpus.has_fingerprint(fingerprint):
            names, known = set(self._runs.names()), corpus.keys()
            corpus.remove(known - names)
            self._add(corpus, names - known)
            corpus.set_fingerprint(fingerprint)

    def _add(self, corpus: Corpus, names: set[str]) -> None:
        """Index the runs in these folders, oldest first."""
        sizes = {name: self._size(name) for name in names}
        for run in sorted(self._runs.readable(names), key=lambda run: (run.started_at, run.id)):
            self._cancel.check()
            if run.status != "running":
                with suppress(StorageError, KeyError, ValueError):
                    if events := self._runs.events(run.id):
                        entries, size = list(_entries(events)), sizes.pop(name := file_name(run.id))
                        is_final = run.status == "done" and is_whole(events) and self._ends_a_line(name, size)
                        corpus.add(name, _FINAL if is_final else size or _UNREAD, run.id, owner_of(run.caller), entries)
        for name in sizes:
            corpus.add(name, _UNREAD, name, "", [])

    def _size(self, name: str) -> int:
        try:
            return os.path.getsize(f"{self._runs.folder}/{name}/events.jsonl")
        except OSError:
            return 0

    def _ends_a_line(self, name: str, size: int) -> bool:
        """Whether a record ends in a newline. An imported one has no last event to show that it is all there."""
        with suppress(OSError), open(f"{self._runs.folder}/{name}/events.jsonl", "rb") as file:
            file.seek(size - 1)
            return file.read(2) == b"\n"
        return False


def _entries(events: list[RunEvent]) -> Iterator[Entry]:
    for message in messages_in(events):
        name, day = message.name or "", date_in_words(date.fromisoformat(message.at[:10]))
        yield Entry(message.text, message.role, name, message.at, name, day)


def _hit(corpus: Corpus, found: Passage, score: float) -> MessageHit:
    near = [
        RunMessage(one.place, one.kind, one.name or None, one.text, one.at) for one in corpus.around(found, _NEIGHBOURS)
    ]
    own = next(one for one in near if one.index == found.place)
    near.remove(own)
    return MessageHit(found.source, own.index, own.role, own.name, own.text, own.at, score, found.text, near)


def _lines(hit: MessageHit, shown: set[tuple[str, int]]) -> Iterator[str]:
    yield f"run {hit.run_id} ({hit.at[:10]})"
    lines = {hit.index: f"{hit.name or hit.role}: {hit.passage.strip()}"}
    for near in hit.neighbours:
        if abs(near.index - hit.index) == 1 and (hit.run_id, near.index) not in shown:
            shown.add((hit.run_id, near.index))
            text = near.text if len(near.text) <= _SHOWN else f"{near.text[:_SHOWN]}…"
            lines[near.index] = f"{near.name or near.role}: {text}"
    yield from (f"[{index}] {line}" for index, line in sorted(lines.items()))
