"""The first step of a search. FTS5 picks the passages to score, in a time that hardly grows with the corpus."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate

from harness_core.search.index import REPLY, Corpus, Filter
from hookspecs.frozen import Frozen

MAX_TERMS = 48
"""Of a query's first `_LOOKED_UP` terms, the rarest that are searched for."""
_LOOKED_UP = 256
_PER_ENTRY = 3
_NEWEST = 10
_PASSED_OVER = 6
"""How many times the wanted number of replies are read in search of the person's own passages."""


class Effort(Frozen, frozen=True):
    """How much of the index a search may read."""

    scanned: int
    """Matches that FTS5 scores. Beyond this, a word is too common to find anything by itself."""
    counted: int
    """Matches that FTS5 counts to weigh the words. Words that would take it past this are left to the second step."""


def frequencies(corpus: Corpus, terms: Iterable[str], scanned: int) -> dict[str, int]:
    """How many passages hold each term, rarest first. A term that none holds gives way to those that it begins."""
    found: dict[str, int] = {}
    for term in list(dict.fromkeys(terms))[:_LOOKED_UP]:
        if count := _frequency(corpus, term, scanned):
            found[term] = count
        elif len(term) >= 4 and term.isalpha():
            longer = f"SELECT term, doc FROM {corpus.name}_terms WHERE term > ? AND term < ? LIMIT 3"
            found.update(corpus.db.execute(longer, [term, f"{term}\U0010ffff"]))
    return dict(sorted(found.items(), key=lambda item: item[1])[:MAX_TERMS])


def _frequency(corpus: Corpus, term: str, scanned: int) -> int:
    """How many passages hold a term. For a common one, that is estimated from how far back its newest reach."""
    fts, execute = f"{corpus.name}_fts", corpus.db.execute
    newest = f"SELECT rowid FROM {fts} WHERE {fts} MATCH ? ORDER BY rowid DESC LIMIT {scanned + 1}"
    count, oldest = execute(f"SELECT count(*), min(rowid) FROM ({newest})", [_quoted([term], "OR")]).fetchone()
    if count <= scanned:
        return int(count)
    first, last = (execute(f"SELECT {end}(id) FROM {corpus.name}").fetchone()[0] for end in ("min", "max"))
    return min(int(count * (last - first + 1) / (last - oldest + 1)), corpus.totals()[0])


def candidates(corpus: Corpus, counts: dict[str, int], allowed: Filter, wanted: int, effort: Effort) -> list[int]:
    """The best of the passages that hold a rare term, then the newest that hold all the others, then any of them."""
    matching = partial(_matching, corpus, allowed, effort.scanned)
    terms, rare, counted = list(counts), _rarest(counts, effort.scanned), _rarest(counts, effort.counted)
    match = _quoted(rare or terms[:1], "OR")
    if counted[1:] and counted != rare:  # this adds no condition, and makes more terms count towards the score
        match += f" AND {_quoted(counted, 'OR')}"
    found = matching(match, wanted, scored=bool(counted))
    if len(found) >= wanted:  # FTS5 prefers the shortest, which must not hide what has replaced them
        found += matching(match, _NEWEST, scored=False)
    if rare != terms and (not rare or len(found) < wanted):
        found += matching(_quoted(terms[len(rare) :], "AND"), wanted, scored=False)
    if rare != terms and len(found) < wanted:
        found += matching(_quoted(terms, "OR"), wanted, scored=False)
    return found


def _rarest(counts: dict[str, int], most: int) -> list[str]:
    """The rarest terms that have at most so many matches together."""
    return [term for term, total in zip(counts, accumulate(counts.values()), strict=True) if total <= most]


def _quoted(terms: Sequence[str], operator: str) -> str:
    """An FTS5 query. No term holds a quotation mark, so nothing that was typed is read as its syntax."""
    return "({})".format(f" {operator} ".join(f'"{term}"' for term in terms))


def _matching(corpus: Corpus, allowed: Filter, scanned: int, match: str, wanted: int, *, scored: bool) -> list[int]:
    """The newest matches, or the best among many of the newest."""
    fts, (conditions, values) = f"{corpus.name}_fts", allowed.sql()
    join = f"CROSS JOIN {corpus.name} ON id = {fts}.rowid" if conditions else ""
    newest = f"FROM {fts} {join} WHERE {fts} MATCH ?{conditions} ORDER BY {fts}.rowid DESC"
    query = f"SELECT {fts}.rowid {newest} LIMIT {scanned}"
    if scored:
        scores = f"SELECT {fts}.rowid AS id, bm25({fts}) AS score {newest} LIMIT {scanned}"
        query = f"SELECT id FROM ({scores}) ORDER BY score, id DESC"
    with closing(corpus.db.execute(query, [match, *values])) as ids:
        return list(_spread(corpus, (id for (id,) in ids), wanted))


def _spread(corpus: Corpus, ids: Iterable[int], wanted: int) -> Iterator[int]:
    """Up to `wanted` replies and as many other passages, with few from each entry, so that none crowds the rest."""
    query = f"SELECT source, place, kind = ? FROM {corpus.name} WHERE id = ?"
    of_entry: Counter[tuple[str, int]] = Counter()
    of_side: Counter[bool] = Counter()
    for id in ids:
        source, place, is_reply = corpus.db.execute(query, [REPLY, id]).fetchone()
        of_entry[source, place] += 1
        if of_entry[source, place] <= _PER_ENTRY:
            of_side[is_reply] += 1
            if of_side[is_reply] <= wanted:
                yield id
        if of_side[False] == wanted or of_side[True] == _PASSED_OVER * wanted:
            return


def is_label(corpus: Corpus, term: str) -> bool:
    fts = f"{corpus.name}_fts"
    return bool(corpus.db.execute(f"SELECT 1 FROM {fts} WHERE {fts} MATCH ? LIMIT 1", [f'label:"{term}"']).fetchone())
