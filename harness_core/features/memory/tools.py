"""What `memory_search` and `memory_save` do, and what the agent is told."""

from harness_core.features.authors import Viewer
from harness_core.features.memory.facts import FactStore, NewFact, block_path
from harness_core.features.wiki.gate import EvidenceGate
from harness_core.features.wiki.hooks import WikiHooks
from harness_core.features.wiki.paths import page_owner
from harness_core.features.wiki.store import PageStore
from harness_core.features.wiki.wiki import Edit
from hookspecs import Caller


class MemoryTools:
    """An agent's use of its memory. Each change goes through the evidence gate of whoever makes it."""

    def __init__(self, facts: FactStore, store: PageStore, wiki: WikiHooks) -> None:
        self._facts = facts
        self._store = store
        self._wiki = wiki

    def search(self, caller: Caller, query: str) -> str:
        """The best hits, or without a query the newest facts."""
        viewer = Viewer.agent(caller.agent_id)
        if query.strip():
            found = [(hit.path, hit.at, hit.text) for hit in self._wiki.pages.search(query, viewer, 8)]
        else:
            found = [(fact.path, fact.at, fact.text) for fact in self._facts.all(viewer) if not fact.superseded_by]
        return "\n\n".join(f"{path} ({at[:10]})\n{text}" for path, at, text in found[:50]) or "Nothing was found."

    def remember(self, gate: EvidenceGate, text: str, replaces: str, quote: str, run: str | None) -> str:
        facts = self._facts
        fact = NewFact(text, facts.find(replaces, gate.viewer) if replaces else None)
        verdict = gate.weigh(text, quote, run, page_owner(fact.supersedes) if fact.supersedes else gate.viewer.owner)
        if verdict.doubt and not fact.supersedes and facts.is_known(fact, gate.author.caller.agent_id):
            return "That is already in memory."

        def save() -> str:
            return facts.save(fact, gate.author, verdict.evidence).path

        return gate.settle("memory", text, fact, verdict, save, same_as=[fact.identity, fact.supersedes])

    def edit_block(self, gate: EvidenceGate, label: str, new: str, old: str, quote: str, run: str | None) -> str:
        own, shared = block_path(label, gate.author.owner), block_path(label, "")
        in_shared = old and old not in (self._store.text(own) or "") and old in (self._store.text(shared) or "")
        return gate.edit(Edit(shared if in_shared else own, new, old), quote, run)
