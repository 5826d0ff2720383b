"""The Wiki's tools and its section of the prompt. Every turn imports this, so the rest loads when it is used."""

import os
from collections.abc import Collection
from typing import Annotated

from harness_core.agent.turn import RunningTurns
from harness_core.api.container import Container
from harness_core.host.features import core_hookimpl
from harness_core.storage.roots import Roots
from hookspecs import Context, RegisterSection, RegisterTool, hookimpl


class WikiHooks:
    """The Wiki as a plugin: its two tools, its home pages in the prompt, and the search over its pages."""

    def __init__(self, roots: Roots, running: RunningTurns, container: Container) -> None:
        self._root = roots.data / "wiki"
        self._running = running
        self._container = container

    @core_hookimpl
    def shell_plugin(self) -> str:
        return "wiki"

    @core_hookimpl
    def index_pages(self) -> int:
        from harness_core.features.wiki.search import PageSearch

        return self._container.get(PageSearch).catch_up()

    @core_hookimpl
    def forget_runs(self, run_ids: Collection[str]) -> list[str]:
        from harness_core.features.wiki.store import PageStore

        return self._container.get(PageStore).written_by(run_ids)

    @core_hookimpl
    def inbox_handler(self, kind: str) -> object:
        if kind != "page":
            return None
        from harness_core.features.wiki.wiki import Wiki

        return self._container.get(Wiki)

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.wiki_read, concurrent=True)
        register(self.wiki_write)

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        register(self._knowledge, id="knowledge", title="Knowledge", order=80, budget=2000)

    def wiki_read(self, ctx: Context, path: str = "") -> str:
        """Read a Wiki page, or list a folder of the Wiki."""
        from harness_core.features.wiki.wiki import Wiki

        return self._container.get(Wiki).for_agent(ctx.caller, path)

    def wiki_write(
        self,
        ctx: Context,
        path: Annotated[str, "Such as library/tea.md"],
        new: str,
        quote: Annotated[str, "As in memory_save"],
        old: str = "",
        run: str | None = None,
    ) -> str:
        """Add `new` to a Wiki page, or put it in the place of `old`. Link pages with [[library/tea]]."""
        from harness_core.features.wiki.gate import EvidenceGate

        gate = EvidenceGate.of(self._container, self._running.get(ctx.run_id))
        return gate.edit_page(path, new, old, quote, run)

    def _knowledge(self, ctx: Context) -> str | None:
        if not os.path.isdir(self._root):
            return None
        from harness_core.features.wiki.prompt import knowledge, notifier

        return knowledge(self._root, ctx.caller, notifier(self._running.find(ctx.run_id)))
