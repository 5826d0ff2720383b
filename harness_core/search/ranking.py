"""The second step of a search: BM25 over the candidates, with their meaning and what is known of conversations."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

from harness_core.errors import UsageError
from harness_core.search.candidates import Effort, candidates, frequencies, is_label
from harness_core.search.index import REPLY, Corpus, Filter, Passage
from harness_core.search.terms import query_terms, terms
from hookspecs.frozen import Frozen

MAX_LIMIT = 1000
MAX_QUERY = 20_000
"""Characters of a query that are read."""

_THOROUGH, _QUICK = Effort(4000, 60_000), Effort(300, 1000)
_SHORT = 200
"""Characters of terms. A sentence or two leans on those round it, and is no better a match for its brevity."""
_CHANCE = 0.1
"""The similarity that unrelated texts reach. Only what is above it counts."""
_RELATED = 0.25
"""The similarity at which a passage is found with no word of the query."""
_COMPLETE = 3
"""Replies with every word of the query that keep their whole score."""
_ABOUT_THE_AGENT = (
    r"(?i)\b(?<!can )(?<!could )(?<!would )(?<!will )(?<!do )(?:your?|(?:the|my) (?:assistant|agent))\b"
    r"|\b(?:summari[sz]e|summary|recap|sum up)\b"
)
"""In "what did you suggest?", but not in "can you tell me?". A summary is of what both sides said."""

Similarities = Callable[[Corpus, str, Filter], Mapping[int, float]]
"""How near in meaning each passage is to a text, as a cosine."""


class Weights(Frozen, frozen=True):
    """What each kind of match counts for, where a word in the passage itself is 1. The defaults suit conversations."""

    saturation: float = 1.2
    length: float = 0.5
    """BM25's k1 and b."""
    pair: float = 0.3
    """For two words side by side in the query and in the passage, which are often one name."""
    near: float = 0.3
    """For a word up to two passages from a short one, which seldom repeats its subject."""
    asked: float = 0.7
    """For a word, or the meaning, of the question just before a short passage, which may be only "Biscuit"."""
    source: float = 0.2
    """For a word anywhere in the run or page, which keeps to a subject."""
    label: float = 0.5
    day: float = 2.0
    """For a word of the speaker, title or tags, and of the date. Whoever gives a date means it."""
    named: float = 0.6
    """The gain of a message whose speaker the query names. The name is too common to count for much as a word."""
    asking: float = 0.15
    """The loss of a short message that only asks, since it is the answer that holds the fact."""
    exchange: float = 0.3
    """The share that a prompt and its reply have in each other's score, since they are about one thing."""
    reply: float = 0.5
    """For all but the best replies, unless the query is about the agent. They are long, and repeat one another."""
    meaning: float = 2.0
    """For the cosine, where the best match in words has 1. Cosines seldom span more than a half."""


class Hit(Frozen, frozen=True):
    passage: Passage
    score: float
    terms: dict[str, int]
    """The terms of the query that its text or label has, each with the number of passages that have it."""
    similarity: float


class _Row(Frozen, frozen=True):
    """What scoring needs to know of a passage."""

    entry: tuple[str, int]
    """Its source, and its place there."""
    is_reply: bool
    found: dict[str, float]
    """How often it has each term of the query, for its length."""
    pairs: set[tuple[str, str]]
    label: set[str]
    day: set[str]
    asks: bool
    leaning: float
    """How much its neighbours count: 1 if it is short, and soon nothing."""


def ranked(
    corpus: Corpus,
    query: str,
    allowed: Filter,
    limit: int,
    weights: Weights,
    similarities: Similarities | None = None,
    *,
    quick: bool = False,
) -> list[Hit]:
    """The best passage of each of the best entries. Of two that are equal, the newer comes first.

    A `quick` search reads less of the index. That suits short entries, which no neighbour can lift from far down.
    """
    if not 1 <= limit <= MAX_LIMIT:
        raise UsageError(f"The limit must be between 1 and {MAX_LIMIT}.")
    query = query[:MAX_QUERY]
    wanted, effort = (limit + 10, _QUICK) if quick else (50 + 3 * limit, _THOROUGH)
    counts = frequencies(corpus, asked := query_terms(query), effort.scanned)
    ids = candidates(corpus, counts, allowed, wanted, effort) if counts else []
    similar = similarities(corpus, _topic(corpus, query, weights), allowed) if similarities and asked else {}
    ids += (id for id in heapq.nlargest(wanted, similar, key=similar.__getitem__) if similar[id] >= _RELATED)
    rows = dict(_rows(corpus, ids, set(counts), set(pairwise(asked)), weights))
    total = corpus.totals()[0]
    rarity = {term: math.log(1 + (total - count + 0.5) / (count + 0.5)) for term, count in counts.items()}
    scores = _by_entry(rows, dict(_by_words(rows, rarity, weights)), similar, weights)
    repeating = _lesser_replies(rows, scores, set(asked))
    scores = _with_exchanges(rows, scores, weights)
    if repeating and not re.search(_ABOUT_THE_AGENT, query):
        scores |= {id: scores[id] * weights.reply for id in repeating}
    hits = [
        Hit(passage, round(score, 4), {t: counts[t] for t in (*rows[id].found, *rows[id].label)}, similar.get(id, 0))
        for score, id in heapq.nlargest(limit, ((score, id) for id, score in scores.items() if score))
        if (passage := corpus.passage(id))
    ]
    return sorted(hits, key=lambda hit: (hit.score, hit.passage.at), reverse=True)


def _topic(corpus: Corpus, query: str, w: Weights) -> str:
    """The query without the speakers that it names, or it would be nearest to whoever greets them."""

    def unless_speaker(word: re.Match[str]) -> str:
        return "" if any(is_label(corpus, term) for term in terms(word[1])) else word[0]

    if not w.named:
        return query
    return re.sub(r"(\w+)(?:['\u2019]s)? ?", unless_speaker, query[:2000]) or query


def _rows(
    corpus: Corpus, ids: list[int], wanted: set[str], pairs: set[tuple[str, str]], w: Weights
) -> Iterator[tuple[int, _Row]]:
    """The candidates, the passages round each, and those round the start of its entry. All are of its source."""
    total, size = corpus.totals()
    usual = max(size / max(total, 1), _SHORT)
    query = f"""
        SELECT id, source, place, kind, terms, label, day, asks FROM {corpus.name} WHERE id IN (
            SELECT near.id FROM {corpus.name} AS found CROSS JOIN {corpus.name} AS near
            WHERE found.id IN ({",".join(map(str, ids))}) AND (
                near.id BETWEEN found.id - 2 AND found.id + 2
                OR near.id BETWEEN found.id - found.part - 1 AND found.id - found.part
            )
        )
    """
    for id, source, place, kind, text, label, day, asks in corpus.db.execute(query):
        words, length = text.split(), max(len(text), _SHORT)
        each = 1 / (1 - w.length + w.length * length / usual)
        found = {term: words.count(term) * each for term in wanted.intersection(words)}
        adjacent = pairs.intersection(pairwise(words)) if len(found) > 1 else set()
        labels, days = wanted.intersection(label.split()), wanted.intersection(day.split())
        yield id, _Row((source, place), kind == REPLY, found, adjacent, labels, days, asks, (_SHORT / length) ** 2)


def _by_words(rows: dict[int, _Row], rarity: dict[str, float], w: Weights) -> Iterator[tuple[int, float]]:
    """Each passage's BM25 score, with what its label, its date, pairs of words and the rest of its source add."""
    in_source: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows.values():
        in_source[row.entry[0]].update(row.found)
    breadth = {source: sum(map(rarity.__getitem__, terms)) for source, terms in in_source.items()}
    for id, row in rows.items():
        seen = _with_neighbours(rows, id, w)
        score = sum(rarity[term] * n * (w.saturation + 1) / (n + w.saturation) for term, n in seen.items())
        score += w.label * sum(map(rarity.__getitem__, row.label)) + w.day * sum(map(rarity.__getitem__, row.day))
        score += w.pair * sum(min(rarity.get(first, 0), rarity.get(second, 0)) for first, second in row.pairs)
        yield id, score and score + w.source * breadth[row.entry[0]]


def _with_neighbours(rows: dict[int, _Row], id: int, w: Weights) -> dict[str, float]:
    """How much of each term there is in a passage and round it. A neighbour counts once, however long it is."""
    seen = dict(rows[id].found)
    for step in (-2, -1, 1, 2):
        if (other := rows.get(id + step)) and other.found:
            weight = (w.asked if step == -1 and other.asks else w.near) * rows[id].leaning
            for term, n in other.found.items():
                seen[term] = seen.get(term, 0) + min(n, 1) * weight
    return seen


def _by_entry(
    rows: dict[int, _Row], by_words: dict[int, float], similar: Mapping[int, float], w: Weights
) -> dict[int, float]:
    """Each entry's best score in words plus its best in meaning, under the id of the passage that fits best."""
    unit = max(by_words.values(), default=0) or 1
    passages: defaultdict[tuple[str, int], list[tuple[float, float, int]]] = defaultdict(list)
    for id, row in rows.items():
        meaning = max(similar.get(id, 0) - _CHANCE, 0)
        if (before := rows.get(id - 1)) and before.asks:
            meaning += w.asked * row.leaning * max(similar.get(id - 1, 0) - _CHANCE, 0)
        passages[row.entry].append((by_words[id], w.meaning * unit * meaning, id))
    scores = {}
    for parts in passages.values():
        words, meanings, _ = zip(*parts, strict=True)
        id = max(parts, key=lambda part: part[0] + part[1])[2]
        row = rows[id]
        gain = (1 + w.named * bool(row.label)) * (1 - w.asking * row.asks * row.leaning)
        scores[id] = (max(words) + max(meanings)) * gain
    return scores


def _lesser_replies(rows: dict[int, _Row], scores: dict[int, float], asked: set[str]) -> set[int]:
    """The replies to play down: all but the best one, and the best few that have every word of the query."""
    replies = sorted((id for id in scores if rows[id].is_reply), key=scores.__getitem__, reverse=True)
    complete = [id for id in replies if rows[id].found.keys() >= asked]
    return set(replies[1:]).difference(complete[:_COMPLETE])


def _with_exchanges(rows: dict[int, _Row], scores: dict[int, float], w: Weights) -> dict[int, float]:
    """The scores, once each prompt and its reply have supported each other."""
    ids = {rows[id].entry: id for id in scores}
    shared = dict(scores)
    for (source, place), id in ids.items():
        if rows[id].is_reply and (prompt := ids.get((source, place - 1))) and not rows[prompt].is_reply:
            shared[id] += w.exchange * scores[prompt]
            shared[prompt] += w.exchange * scores[id]
    return shared
