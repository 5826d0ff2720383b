"""A search, in two steps.

FTS5 picks the passages to score, in a time that hardly grows with the corpus. Then BM25 scores each of them with its
neighbours, and with what is known of conversations.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from harness_core.errors import UsageError
from harness_core.search.index import Corpus, Passage
from harness_core.search.terms import query_terms

MAX_TERMS = 48
_LOOKED_UP = 256
_OF_ONE_ENTRY = 3
_SCANNED = 4000
"""Matches that FTS5 scores for one query. Beyond this, a word is too common to find anything by itself."""
_TELLING = 60_000
"""To score a word, FTS5 counts all of its matches. Words beyond this many are left to the second step."""


class Filter(NamedTuple):
    """Whose passages may be found, and of which kinds. None is any."""

    owners: Collection[str] | None = None
    kinds: Collection[str] | None = None


def frequencies(corpus: Corpus, terms: Iterable[str]) -> dict[str, int]:
    """How many passages hold each term, rarest first. A term that none holds gives way to those that it begins."""
    found: dict[str, int] = {}
    for term in list(dict.fromkeys(terms))[:_LOOKED_UP]:
        if count := _frequency(corpus, term):
            found[term] = count
        elif len(term) >= 4 and term.isalpha():
            longer = f"SELECT term, doc FROM {corpus.name}_terms WHERE term > ? AND term < ? LIMIT 3"
            found.update(corpus.db.execute(longer, [term, f"{term}\U0010ffff"]))
    return dict(sorted(found.items(), key=lambda item: item[1])[:MAX_TERMS])


def _frequency(corpus: Corpus, term: str) -> int:
    """Exact for a rare term. For a common one, it is estimated from how far back its newest matches reach."""
    fts, execute = f"{corpus.name}_fts", corpus.db.execute
    newest = f"SELECT rowid FROM {fts} WHERE {fts} MATCH ? ORDER BY rowid DESC LIMIT {_SCANNED + 1}"
    count, oldest = execute(f"SELECT count(*), min(rowid) FROM ({newest})", [_quoted([term], "OR")]).fetchone()
    if count <= _SCANNED:
        return int(count)
    first, last = (execute(f"SELECT {end}(id) FROM {corpus.name}").fetchone()[0] for end in ("min", "max"))
    return min(int(count * (last - first + 1) / (last - oldest + 1)), corpus.totals()[0])


def candidates(corpus: Corpus, counts: dict[str, int], allowed: Filter, wanted: int) -> list[int]:
    """The best of the passages that hold a rare term, then the newest that hold all the others, then any of them."""
    terms, totals = list(counts), list(accumulate(counts.values()))
    rare, telling = (terms[: bisect_right(totals, most)] for most in (_SCANNED, _TELLING))
    match = _quoted(rare or terms[:1], "OR")
    if telling[1:] and telling != rare:  # this adds no condition, and makes more terms count towards the score
        match += f" AND {_quoted(telling, 'OR')}"
    found = _matching(corpus, match, allowed, wanted, scored=bool(telling))
    if rare != terms and (not rare or len(found) < wanted):
        found += _matching(corpus, _quoted(terms[len(rare) :], "AND"), allowed, wanted, scored=False)
    if rare != terms and len(found) < wanted:
        found += _matching(corpus, _quoted(terms, "OR"), allowed, wanted, scored=False)
    return found


def _quoted(terms: Sequence[str], operator: str) -> str:
    """No term holds a quotation mark, so nothing that was typed is read as FTS5 syntax."""
    return "({})".format(f" {operator} ".join(f'"{term}"' for term in terms))


def _matching(corpus: Corpus, match: str, allowed: Filter, wanted: int, *, scored: bool) -> list[int]:
    """The newest matches, or the best among many of the newest."""
    fts, conditions, values = f"{corpus.name}_fts", "", [match]
    for column, among in (("owner", allowed.owners), ("kind", allowed.kinds)):
        if among is not None:
            conditions += f" AND {column} IN ({','.join('?' * len(among))})"
            values += among
    join = f"CROSS JOIN {corpus.name} ON id = {fts}.rowid" if conditions else ""
    newest = f"FROM {fts} {join} WHERE {fts} MATCH ?{conditions} ORDER BY {fts}.rowid DESC"
    query = f"SELECT {fts}.rowid {newest} LIMIT {_SCANNED}"
    if scored:
        scores = f"SELECT {fts}.rowid AS id, bm25({fts}) AS score {newest} LIMIT {_SCANNED}"
        query = f"SELECT id FROM ({scores}) ORDER BY score, id DESC"
    with closing(corpus.db.execute(query, values)) as ids:
        return list(islice(_spread(corpus, (id for (id,) in ids)), wanted))


def _spread(corpus: Corpus, ids: Iterable[int]) -> Iterator[int]:
    """A few passages of each entry, so that one long page cannot crowd out the rest."""
    taken: Counter[tuple[str, int]] = Counter()
    for id in ids:
        entry = corpus.db.execute(f"SELECT source, place FROM {corpus.name} WHERE id = ?", [id]).fetchone()
        taken[entry] += 1
        if taken[entry] <= _OF_ONE_ENTRY:
            yield id


MAX_LIMIT = 1000
MAX_QUERY = 20_000
"""Characters of a query that are read."""


class Weights(NamedTuple):
    saturation: float = 1.2
    length: float = 0.5
    """BM25's k1 and b."""
    near: tuple[tuple[int, float], ...] = ((-2, 0.3), (-1, 0.3), (1, 0.3), (2, 0.2))
    """What a word counts for when it stands so many passages away."""
    asked: float = 0.7
    """What a word counts for when it stands in the question just before."""
    asking: float = 0.8
    """What a word counts for in a passage that is itself a question."""
    label: float = 1.0
    named: float = 0.4
    """The gain of a passage whose speaker or title the query names."""
    day: float = 1.5
    pair: float = 0.3
    """For two words that stand side by side in the query and in the passage."""
    source: float = 0.3
    """For each word of the query that the run or page has anywhere."""
    complete: float = 0.6
    """The gain of a passage that itself has every word of the query."""
    substance: float = 0.1
    """The power of a passage's length: a longer message more often holds a fact."""


class _Row(NamedTuple):
    source: str
    found: dict[str, float]
    """How often it has each term of the query, for its length."""
    pairs: set[tuple[str, str]]
    label: set[str]
    day: set[str]
    asks: bool
    size: float


def ranked(corpus: Corpus, query: str, allowed: Filter, limit: int, weights: Weights) -> list[tuple[Passage, float]]:
    """The best passage of each of the best entries, with its score. Of two that are equal, the newer comes first."""
    if not 1 <= limit <= MAX_LIMIT:
        raise UsageError(f"The limit must be between 1 and {MAX_LIMIT}.")
    terms = query_terms(query[:MAX_QUERY])
    if not (counts := frequencies(corpus, terms)):
        return []
    total, size = corpus.totals()
    rarity = {term: math.log(1 + (total - count + 0.5) / (count + 0.5)) for term, count in counts.items()}
    ids = candidates(corpus, counts, allowed, 50 + 3 * limit)
    rows = dict(_rows(corpus, ids, rarity, set(pairwise(terms)), max(size / total, 1), weights))
    best: dict[tuple[str, int], tuple[Passage, float]] = {}
    for score, id in sorted(_scores(rows, rarity, weights), reverse=True):
        if len(best) == limit:
            break
        if passage := corpus.passage(id):
            best.setdefault((passage.source, passage.place), (passage, round(score, 4)))
    return sorted(best.values(), key=lambda hit: (hit[1], hit[0].at), reverse=True)


def _rows(
    corpus: Corpus, ids: list[int], rarity: dict[str, float], pairs: set[tuple[str, str]], usual: float, w: Weights
) -> Iterator[tuple[int, _Row]]:
    """The candidates and their neighbours, which are of the same source and so have the same owner."""
    near = ",".join(map(str, {id + step for id in ids for step in range(-2, 3)}))
    query = f"SELECT id, source, terms, label, day, asks FROM {corpus.name} WHERE id IN ({near})"
    wanted = set(rarity)
    for id, source, terms, label, day, asks in corpus.db.execute(query):
        words, size = terms.split(), len(terms) / usual
        each = 1 / (1 - w.length + w.length * size)
        found = {term: words.count(term) * each for term in wanted.intersection(words)}
        adjacent = pairs.intersection(pairwise(words)) if len(found) > 1 else set()
        labels, days = wanted.intersection(label.split()), wanted.intersection(day.split())
        yield id, _Row(source, found, adjacent, labels, days, asks, size)


def _scores(rows: dict[int, _Row], rarity: dict[str, float], w: Weights) -> Iterator[tuple[float, int]]:
    in_source: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows.values():
        in_source[row.source].update(row.found)
    breadth = {source: sum(map(rarity.__getitem__, terms)) for source, terms in in_source.items()}
    for id, row in rows.items():
        score = sum(
            rarity[term] * n * (w.saturation + 1) / (n + w.saturation) for term, n in _seen(rows, id, w).items()
        )
        score += w.label * sum(map(rarity.__getitem__, row.label)) + w.day * sum(map(rarity.__getitem__, row.day))
        score += w.pair * sum(min(rarity.get(first, 0), rarity.get(second, 0)) for first, second in row.pairs)
        if score:
            complete = bool(row.found) and len(row.label.union(row.found, row.day)) == len(rarity)
            gain = (1 + w.named * bool(row.label)) * (1 + w.complete * complete)
            yield (score + w.source * breadth[row.source]) * gain * (0.2 + min(row.size, 3)) ** w.substance, id


def _seen(rows: dict[int, _Row], id: int, w: Weights) -> dict[str, float]:
    """How much of each term there is in a passage and round it."""
    own = rows[id]
    seen = {term: n * (w.asking if own.asks else 1) for term, n in own.found.items()}
    for step, weight in w.near:
        if (other := rows.get(id + step)) and other.found:
            weight = w.asked if step == -1 and other.asks else weight
            for term, n in other.found.items():
                seen[term] = seen.get(term, 0) + n * weight
    return seen
