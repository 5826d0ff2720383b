"""What `memory_search` and `memory_save` do, and what the agent is told."""

from contextlib import suppress

from harness_core.errors import StorageError
from harness_core.features.authors import Viewer
from harness_core.features.memory.facts import FactStore, NewFact, block_path, identity_of
from harness_core.features.wiki.credentials import has_credential, may_have_credential
from harness_core.features.wiki.gate import EvidenceGate
from harness_core.features.wiki.paths import page_owner
from harness_core.features.wiki.search import PageSearch
from harness_core.features.wiki.store import PageStore
from harness_core.features.wiki.wiki import Edit
from harness_core.search.semantic import Semantic
from harness_core.search.terms import claimed_terms, topics_of
from hookspecs import Caller

_MAX_TAGS = 8
_MAX_OLDER = 3
_SAME_SUBJECT = 0.45
"""A similarity."""


class MemoryTools:
    """An agent's use of its memory. Each change goes through the evidence gate of whoever makes it."""

    def __init__(self, facts: FactStore, store: PageStore, pages: PageSearch, semantic: Semantic) -> None:
        self._facts = facts
        self._store = store
        self._pages = pages
        self._semantic = semantic

    def search(self, caller: Caller, query: str) -> str:
        """The best hits, or without a query the newest facts."""
        viewer = Viewer.agent(caller)
        if query.strip():
            found = [(hit.path, hit.at, hit.text) for hit in self._pages.search(query, viewer, 8)]
        else:
            found = [(fact.path, fact.at, fact.text) for fact in self._facts.all(viewer) if not fact.superseded_by]
        return "\n\n".join(f"{path} ({at[:10]})\n{text}" for path, at, text in found[:50]) or "Nothing was found."

    def remember(
        self, gate: EvidenceGate, text: str, replaces: str, quote: str, run: str | None, tags: str = ""
    ) -> str:
        facts = self._facts
        tags = "" if has_credential(tags) else " ".join(tags[:200].replace(",", " ").split()[:_MAX_TAGS])
        fact = NewFact(text, facts.find(replaces, gate.viewer) if replaces else None, tags)
        verdict = gate.judge(text, quote, run, page_owner(fact.supersedes) if fact.supersedes else gate.viewer.owner)
        if verdict.doubt and not fact.supersedes and facts.is_known(fact, gate.viewer.owner):
            return "That is already in memory."

        def save() -> str:
            return facts.save(fact, gate.author, verdict.evidence).path

        told = gate.save_or_propose("memory", text, fact, verdict, save, same_as=[fact.identity, fact.supersedes])
        with suppress(StorageError):  # the fact is saved, even if the index cannot be written
            told += "" if fact.supersedes else self._older(fact, gate.viewer)
        return told

    def _older(self, fact: NewFact, viewer: Viewer) -> str:
        """The facts that a new one may make untrue. Only a model can tell whether it does."""
        query = " ".join([fact.text, fact.tags, *topics_of(fact.text)])
        subject = claimed_terms(query)
        similarities = self._semantic.similarities() if self._semantic.is_loaded else None
        rivals = [
            f"{hit.passage.source} ({hit.passage.at[:10]}): {' '.join(hit.passage.text.split())[:300]}"
            for hit in self._pages.facts(query, viewer, 10, similarities)
            if (hit.similarity >= _SAME_SUBJECT or not subject.isdisjoint(hit.terms))
            and identity_of(hit.passage.text) != fact.identity
            and not may_have_credential(hit.passage.text)
        ]
        advice = "\nIf this makes one of these older facts untrue, save it again with that path as `replaces`:"
        return "\n".join([advice, *rivals[:_MAX_OLDER]]) if rivals else ""

    def edit_block(self, gate: EvidenceGate, label: str, new: str, old: str, quote: str, run: str | None) -> str:
        own, shared = block_path(label, gate.author.owner), block_path(label, "")
        in_shared = old and old not in (self._store.text(own) or "") and old in (self._store.text(shared) or "")
        return gate.edit(Edit(shared if in_shared else own, new, old), quote, run)
