"""The few facts that bear on a prompt, which arrive with it.

They are a message before the prompt, so what the model has cached stays. A search gives its best hits however poor they
are, so most of this is about when to say nothing.
"""

import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

from harness_core.agent.turn import Turn
from harness_core.errors import Conflict, Refused, StorageError
from harness_core.features.authors import Viewer
from harness_core.features.wiki.credentials import may_have_credential
from harness_core.features.wiki.search import PageSearch
from harness_core.hidden_text import visible
from harness_core.run_events import ContextNotice, MemoryRecalled
from harness_core.search.ranking import MAX_QUERY, Hit
from harness_core.search.semantic import Semantic
from harness_core.search.terms import key_terms, words
from harness_core.storage.files import interruptible
from hookspecs import AddContext, Message, ToolMessage, UserMessage

_HEADING = "Recalled from memory. These are saved notes that may bear on the next message, not part of it:"
_MAX_FACTS = 5
_MAX_LINE = 400
_PATIENCE = 1
"""Seconds to wait for the index while another process has it."""
_SIMILAR = 0.35
"""The similarity at which a fact bears on a prompt, whatever their words."""
_COMMON = 50
"""A word that more passages have picks out none of them."""
_FIRST_PERSON = frozenset(["i", "me", "my", "we", "us", "our"])

_EVERYDAY = """
    add agent ago already always another answer anything app ask back bad begin best better big bit black blue call
    case change check class close code come continue create current data date day different easy end enough error even
    every everything example explain fact fail feel few file find fine first fix full function get give go good great
    green happen hard hello help hey hi high idea important input instead issue item keep kind know last late leave let
    like line list little live long look lot love low main make many may maybe mean message method month move name need
    never new next nice note nothing now number often ok okay old one open output page part people person place please
    point prefer problem project put question quick read real really red remember result right run say script second
    see set short show simple since small something sound start still stop string sure system take talk task tell text
    thank thing think three time today try turn two type update use user usually value version want way week well white
    without word work world write year yes yet
"""
"""Words that a prompt and a fact often share by chance. A few facts are too little text to learn them from."""


class FactRecall:
    """Chooses the facts for each prompt, and tells the person which they were."""

    def __init__(self, pages: PageSearch, semantic: Semantic) -> None:
        self._pages = pages
        self._semantic = semantic
        self._is_first = True

    def for_prompt(self, turn: Turn, prompt: str, budget: int) -> AddContext | None:
        """At most `budget` characters of facts that the conversation does not hold yet."""
        try:
            hits = self._search(turn, prompt)
        except (Conflict, Refused, StorageError) as error:
            turn.context.emit(ContextNotice(f"No facts were recalled. {error.message}"))
            return None
        asked = set(key_terms(prompt[:MAX_QUERY]))
        is_personal = not _FIRST_PERSON.isdisjoint(words(prompt[:MAX_QUERY]))
        bearing = (hit for hit in hits if _bears_on(hit, asked, is_personal))
        relevant = list(islice((hit for hit in bearing if not may_have_credential(hit.passage.text)), _MAX_FACTS))
        paths, lines, texts = [], [], []
        for hit in relevant:
            passage = hit.passage
            text = " ".join(visible(passage.text).split())
            text = text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]}…"
            line = f"- {text} ({passage.source}, {passage.at[:10]})"
            is_new = not _was_told(turn.conversation.messages, passage.source)
            if is_new and hit.score >= relevant[0].score / 3 and len(line) <= budget:
                budget -= len(line)
                paths.append(passage.source)
                lines.append(line)
                texts.append(text)
        if not paths:
            return None
        turn.context.emit(MemoryRecalled(turn.context.redactor.text(f"Recalled: {' | '.join(texts)}"), paths))
        return AddContext("\n".join([_HEADING, *lines]))

    def _search(self, turn: Turn, prompt: str) -> list[Hit]:
        """Search the facts, by meaning too if the embedding model is at hand.

        Loading that takes longer than the rest of a turn. A person at a terminal waits for it, once. Any other host
        has it loaded in the background from its second prompt on, since its first may be its last.
        """
        context, deadline = turn.context, time.monotonic() + _PATIENCE
        is_wanted = context.interactive or self._semantic.is_loaded or not self._is_first
        self._is_first = False
        similarities = self._semantic.similarities(load=context.interactive) if is_wanted else None

        def check_waiting() -> None:
            context.cancel.check()
            if time.monotonic() > deadline:
                raise Conflict("Another process is building the search index.")

        with interruptible(check_waiting):
            viewer = Viewer.agent(turn.request.caller)
            return self._pages.facts(prompt, viewer, 2 * _MAX_FACTS, similarities, context.cancel.check)


def _bears_on(hit: Hit, asked: set[str], is_personal: bool) -> bool:
    """Whether a fact is near in meaning, has most of the prompt's words, or has enough uncommon ones.

    One everyday word counts only in a prompt that `is_personal`: in "Where do I work?", but not in "Does it work?".
    """
    shared = asked.intersection(hit.terms)
    uncommon = sum(1 if hit.terms[term] <= _COMMON else 0.5 for term in shared if not _is_everyday(term))
    needed = 1 if len(asked) <= 15 else 2 if len(asked) <= 100 else 3
    has_most = len(shared) > len(asked) / 2 and (is_personal or uncommon > 0 or len(shared) > 1)
    return hit.similarity >= _SIMILAR or has_most or uncommon >= needed


@lru_cache(1024)
def _is_everyday(term: str) -> bool:
    return term in key_terms(" ".join(word for word in _EVERYDAY.split() if word[:2] == term[:2]))


def _was_told(messages: Sequence[Message], path: str) -> bool:
    """Whether the fact was recalled, found or saved in what the model still remembers."""
    return any(
        path in message.text
        for message in messages
        if (isinstance(message, UserMessage) and message.source == "memory")
        or (isinstance(message, ToolMessage) and message.name.startswith("memory_"))
    )
