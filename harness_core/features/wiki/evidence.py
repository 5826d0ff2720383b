"""Checking a quotation against the record of a run, and a claim against the quotation."""

import re
from collections.abc import Iterable, Iterator

from harness_core.errors import Refused
from harness_core.features.inbox.inbox import Evidence
from harness_core.run_events import AssistantSaid, PromptExpanded, RunEvent, ToolFinished, ToolStarted, UserSaid
from harness_core.search.terms import claimed_terms, key_terms, phrase, term_set, terms
from hookspecs.frozen import Frozen

PERSON = "person"
MAX_QUOTE = 2000
_MAX_UNSAID = 8
_MAX_REMOVED = 20
"""Words that a saved text may add to the person's, and take from a page."""

_RECALLED = "recalled"
_OWN = "own"
_ADDED = "added"
_NO_EVIDENCE = {
    _RECALLED: "The quotation is recalled memory, which is no evidence. Quote the original words, with their `run`.",
    _OWN: "The quotation is of your own words, which are no evidence. Quote the person, or a tool's result.",
    _ADDED: "The quotation is of text that the harness or a plugin added. Quote the person, or a tool's result.",
}
RECALLING_TOOLS = ("memory_search", "memory_save", "wiki_read", "wiki_write", "history_search")
_RECALLING_COMMAND = re.compile(r"\bharness\s+(?:memory|wiki|history)\b")
_NEGATION = re.compile(r"\b(?:no|not|never|cannot|without|avoid\w*|dislike\w*|hate\w*)\b|n['\u2019]t\b", re.IGNORECASE)
_CLAUSE_END = re.compile(r"[.,;:!?]\s|\n|\s(?:and|but|so)\s")
_ASKING = r"(?:am|are|is|do|does|did|can|could|shall|should|will|would) (?:i|we|you|it)\b"
_SENTENCE_END = re.compile(
    rf"(?i)(?<=[.!?;])\s|(?<=[\u3002\uff1f\u061f])|\n|(?:[,\u2014]| -| so) (?=(?:what|which|how|any)\b|{_ASKING})"
)
_QUESTION = re.compile(
    r"(?i)(?!\W*(?:can|could) you (?:please )?(?:remember|note))"
    rf"(?:\W*(?:{_ASKING}|(?:is|are|does|did|should)\s)|.*[?\uff1f\u061f](?!\w))"
)
_QUOTED = re.compile(r"(?m)^[ \t]*+(?:>.*|(```|~~~)(?s:.*?)(?:\1|\Z))")
_MAX_TYPED = 2000
"""Characters. What follows the first paragraph of a longer message may well be pasted."""
_HEDGE = re.compile(
    r"(?i)\b(?:if|unless|whether|suppose|assuming|imagine|pretend|maybe|perhaps|might|i may|i could|thinking about"
    r"|wish|hope|want to|(?:would|(?<=['\u2019])d)(?! never| prefer| rather| like (?!to))"
    r"|(?<!\bi )(?:say|says|said|tells|told|wrote|thinks|claims)|heard|according to)\b"
)
"""What marks a condition, a wish or someone else's words."""


class Said(Frozen, frozen=True):
    run_id: str
    source: str
    """`PERSON`, `tool NAME`, or one of the sources that are no evidence."""
    text: str


class Verdict(Frozen, frozen=True):
    evidence: Evidence
    doubt: str | None
    """Why the person must look at it first. None when they said it themselves."""


def statements(events: Iterable[RunEvent]) -> Iterator[Said]:
    """Every text of a run, with whose word it is."""
    recalling, prompter = set(), PERSON
    for event in events:
        source, text = None, ""
        match event.body:
            case ToolStarted(call_id, args=args) if _RECALLING_COMMAND.search(str(args.get("command", ""))):
                recalling.add(call_id)
            case PromptExpanded():
                prompter = "tool a slash command"
            case UserSaid(text, added_by) if added_by:
                source = _ADDED
            case UserSaid(text, piped=True):
                typed, _, text = text.partition("\n\n")
                yield Said(event.run_id, prompter, typed)
                source, prompter = "tool a pipe", PERSON
            case UserSaid(text):
                source, prompter = prompter, PERSON  # what follows the prompt is steering, which is never expanded
            case AssistantSaid(text):
                source = _OWN
            case ToolFinished(call_id, name, text, is_error, denied=False):
                source = PERSON if name == "ask_user" and not is_error else f"tool {name}"
                if name in RECALLING_TOOLS or call_id in recalling:
                    source = _RECALLED
        if source and text:
            yield Said(event.run_id, source, text)


def judge(claim: str, quote: str, said: list[Said], foreign: Iterable[str], kept: str) -> Verdict:
    """Raise `Refused` for a claim that is unfounded.

    `foreign` is what else tools have shown the agent, and `kept` the text being replaced, whose words claim nothing.
    """
    found = _locate(quote, said)
    claimed = (claimed_terms(claim) or term_set(claim)) - term_set(kept)
    if claimed and claimed.isdisjoint(terms(quote)):
        raise Refused("The quotation does not support the text. Quote the words that say it, and keep close to them.")
    evidence = Evidence(found.run_id, " ".join(quote.split()), found.source.removeprefix("tool "))
    if found.source != PERSON:
        return Verdict(evidence, f"It rests on the output of {evidence.source}, not on the person's word.")
    if not claimed or len(set(key_terms(kept)).difference(terms(claim))) > _MAX_REMOVED:
        return Verdict(evidence, "It mostly removes or rearranges text.")
    if _hides_text(claim, found.text) or _adds_to(claimed, said, foreign):
        return Verdict(evidence, "It says more than the person did.")
    if _reverses(claim, claimed, found.text):
        return Verdict(evidence, "It may say the opposite of what the person did.")
    if not _is_stated(claim, claimed, found.text):
        return Verdict(evidence, "It rests on a question, a condition, a wish or someone else's words.")
    return Verdict(evidence, None)


def _adds_to(claimed: set[str], said: list[Said], foreign: Iterable[str]) -> bool:
    """Whether a claim has much that the person never said, or anything unsaid that a tool or a page has shown."""
    unsaid = claimed.difference(*(term_set(one.text) for one in said if one.source == PERSON))
    if len(unsaid) > min(len(claimed) / 2, _MAX_UNSAID) or any(map(_is_figure, unsaid)):
        return True
    shown = {*foreign, *(one.text for one in said if one.source.startswith("tool "))}
    return bool(unsaid) and any(not unsaid.isdisjoint(term_set(text)) for text in shown)


def _hides_text(claim: str, message: str) -> bool:
    """Whether a claim adds invisible characters, which are no words here and yet a model can read them."""
    return not all(character.isprintable() or character.isspace() for character in set(claim) - set(message))


def _reverses(claim: str, claimed: set[str], message: str) -> bool:
    """Whether the claim adds a negation to the message, or drops that of the clause which it is closest to."""
    if _NEGATION.search(claim):
        return not _NEGATION.search(message)
    closest = max(_CLAUSE_END.split(message), key=lambda clause: len(claimed.intersection(terms(clause))))
    return bool(_NEGATION.search(closest))


def _is_stated(claim: str, claimed: set[str], message: str) -> bool:
    """Whether the claim takes its words only from plain statements, or keeps their hedges and question marks."""
    own = term_set(claim)
    typed = message if len(message) <= _MAX_TYPED else message.partition("\n\n")[0]
    stated = (
        sentence
        for sentence in _SENTENCE_END.split(_QUOTED.sub("", typed))
        if own.issuperset(terms(" ".join(_HEDGE.findall(sentence)))) and ("?" in claim or not _QUESTION.match(sentence))
    )
    return claimed.intersection(terms(message)).issubset(terms(" ".join(stated)))


def _locate(quote: str, said: list[Said]) -> Said:
    """The statement that holds a quotation, ignoring case and punctuation. The person's comes before a tool's."""
    if len(quote) > MAX_QUOTE:
        raise Refused(f"A quotation has at most {MAX_QUOTE} characters. Quote only the words that matter.")
    wanted = phrase(quote)
    if not wanted.strip():
        raise Refused("Give in `quote` the exact words that the text rests on.")
    by_weight = sorted(said, key=lambda one: (one.source != PERSON, one.source in _NO_EVIDENCE))
    found = next((one for one in by_weight if wanted in phrase(one.text)), None)
    if found is None:
        raise Refused(
            "The quotation is not in the record. Copy one unbroken passage exactly, from the person or a tool's result."
            " If it is from another session, give its `run`, which history_search shows."
        )
    if found.source in _NO_EVIDENCE:
        raise Refused(_NO_EVIDENCE[found.source])
    return found


def _is_figure(term: str) -> bool:
    return any(character.isdigit() for character in term)
