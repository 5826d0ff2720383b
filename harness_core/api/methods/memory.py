"""`memory.…`: facts and blocks, as the person sees them. With `agent_id` they are that agent's; without, shared."""

import builtins
from typing import TYPE_CHECKING

from harness_core.api.table import Group, method
from harness_core.inbox.authors import Author, Reader
from harness_core.parts.memory.blocks import block_path
from harness_core.parts.memory.facts import Fact, Facts, NewFact
from harness_core.parts.memory.part import Part
from harness_core.parts.wiki import prompt
from harness_core.parts.wiki.revisions import Change
from harness_core.parts.wiki.store import Store
from harness_core.parts.wiki.wiki import Wiki

if TYPE_CHECKING:
    from harness_core.api.forgetting import ForgottenFact
    from harness_core.parts.memory.consolidation import Consolidated
    from harness_core.parts.wiki.search import PageHit


class Methods(Group):
    @method
    def save(self, text: str, supersedes: str | None = None, agent_id: str | None = None) -> Fact:
        """Remember a fact. `supersedes` is the path of one that it corrects, which then leaves default search."""
        return Facts(Store(self._core)).save(NewFact(text, supersedes), Author.person(agent_id))

    @method
    def search(
        self, query: str, limit: int = 10, agent_id: str | None = None, superseded: bool = False
    ) -> "builtins.list[PageHit]":
        """The facts, blocks and pages that fit a query best. Any text is a valid query."""
        from harness_core.parts.wiki.search import CURRENT, SUPERSEDED

        kinds = (*CURRENT, SUPERSEDED) if superseded else CURRENT
        return self._part.pages.search(query, Reader.person(agent_id), limit, kinds)

    @method
    def forget(self, path: str) -> "ForgottenFact":
        """Delete a fact for good, with its revisions. The result says which sessions and pages still hold the words."""
        from harness_core.api.forgetting import forget_fact

        return forget_fact(self._core, path)

    @method
    def blocks(self, agent_id: str | None = None) -> builtins.list[prompt.Block]:
        """The blocks in an agent's prompt."""
        store = Store(self._core)
        store.recover()
        return prompt.blocks(store.root, agent_id)

    @method
    def set_block(self, label: str, text: str, agent_id: str | None = None) -> Change:
        """Write a block. An empty text removes it."""
        body = f"{text.strip()}\n" if text.strip() else None
        author = Author.person(agent_id)
        return Wiki(self._core).save(block_path(label, author.owner), body, author)

    @method
    def consolidate(self, model: str | None = None, limit: int | None = None) -> "Consolidated":
        """Have a model read the runs that it has not read, or `limit` of them, and propose facts to the Inbox."""
        return self._part.consolidate(model, None if limit is None else max(limit, 0))

    @method
    def list(self, agent_id: str | None = None, superseded: bool = False) -> builtins.list[Fact]:
        """The facts, newest first."""
        facts = Facts(Store(self._core)).all(Reader.person(agent_id))
        return [fact for fact in facts if superseded or not fact.superseded_by]

    @property
    def _part(self) -> Part:
        part: Part = self._harness.part("memory")
        return part
