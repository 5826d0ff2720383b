"""What the agent is told when it searches its memory."""

from harness_core.features.inbox.authors import Reader
from harness_core.features.memory.facts import FactStore
from harness_core.features.wiki.search import PageSearch
from hookspecs import Caller


def search(facts: FactStore, pages: PageSearch, caller: Caller, query: str) -> str:
    """The best hits, or without a query the newest facts."""
    reader = Reader.agent(caller.agent_id)
    if query.strip():
        found = [(hit.path, hit.at, hit.text) for hit in pages.search(query, reader, 8)]
    else:
        found = [(fact.path, fact.at, fact.text) for fact in facts.all(reader) if not fact.superseded_by]
    return "\n\n".join(f"{path} ({at[:10]})\n{text}" for path, at, text in found[:50]) or "Nothing was found."
