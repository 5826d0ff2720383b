"""`memory.…`: facts and blocks, as the person sees them. They are `agent_id`'s and `user_id`'s, or else shared."""

import builtins
from pathlib import Path

from harness_core.agent.request import working_folder
from harness_core.api.container import Container
from harness_core.api.table import method
from harness_core.cancel import CancelToken
from harness_core.features.authors import Author, Viewer
from harness_core.features.memory.consolidation import Consolidated, Consolidation
from harness_core.features.memory.facts import Fact, FactStore, NewFact, block_path
from harness_core.features.memory.forgetting import ForgottenFact, MemoryEraser
from harness_core.features.wiki import prompt
from harness_core.features.wiki.paths import CURRENT, SUPERSEDED
from harness_core.features.wiki.revisions import WikiChange
from harness_core.features.wiki.search import PageHit, PageSearch
from harness_core.features.wiki.store import PageStore
from harness_core.features.wiki.wiki import Wiki
from harness_core.plugins.eligibility import RunPlugins


class MemoryMethods:
    """`harness.memory`: facts and blocks, which the person changes without the evidence gate."""

    def __init__(
        self,
        wiki: Wiki,
        facts: FactStore,
        store: PageStore,
        pages: PageSearch,
        eraser: MemoryEraser,
        container: Container,
    ) -> None:
        self._wiki = wiki
        self._facts = facts
        self._store = store
        self._pages = pages
        self._eraser = eraser
        self._container = container

    @method
    def save(
        self, text: str, supersedes: str | None = None, agent_id: str | None = None, *, user_id: str | None = None
    ) -> Fact:
        """Remember a fact. `supersedes` is the path of one that it corrects, which then leaves default search."""
        return self._facts.save(NewFact(text, supersedes), Author.person(agent_id, user_id))

    @method
    def search(
        self,
        query: str,
        limit: int = 10,
        agent_id: str | None = None,
        superseded: bool = False,
        *,
        user_id: str | None = None,
    ) -> builtins.list[PageHit]:
        """The facts, blocks and pages that fit a query best. Any text is a valid query."""
        kinds = (*CURRENT, SUPERSEDED) if superseded else CURRENT
        return self._pages.search(query, Viewer.person(agent_id, user_id), limit, kinds, waits=True)

    @method
    def forget(self, path: str) -> ForgottenFact:
        """Delete a fact for good, with its revisions. The result says which sessions and pages still hold the words."""
        return self._eraser.forget_fact(path)

    @method
    def blocks(self, agent_id: str | None = None, *, user_id: str | None = None) -> builtins.list[prompt.Block]:
        """The blocks in an agent's prompt."""
        self._store.recover()
        return prompt.blocks(self._store.root, Author.person(agent_id, user_id).caller)

    @method
    def set_block(
        self, label: str, text: str, agent_id: str | None = None, *, user_id: str | None = None
    ) -> WikiChange:
        """Write a block. An empty text removes it."""
        body = f"{text.strip()}\n" if text.strip() else None
        author = Author.person(agent_id, user_id)
        return self._wiki.save(block_path(label, author.owner), body, author)

    @method
    def consolidate(
        self,
        model: str | None = None,
        limit: int | None = None,
        *,
        locked: str | Path | None = None,
        cancel: CancelToken | None = None,
    ) -> Consolidated:
        """Have a model read the runs that it has not read, or `limit` of them, and propose facts to the Inbox."""
        choice = RunPlugins.of((), locked, working_folder(None))
        consolidation = self._container.call(Consolidation, model=model, choice=choice, cancel=cancel or CancelToken())
        return consolidation.run(None if limit is None else max(limit, 0))

    @method
    def list(
        self, agent_id: str | None = None, superseded: bool = False, *, user_id: str | None = None
    ) -> builtins.list[Fact]:
        """The facts, newest first."""
        facts = self._facts.all(Viewer.person(agent_id, user_id))
        return [fact for fact in facts if superseded or not fact.superseded_by]
