"""Memory's tools and its section of the prompt. Every turn imports this, so the rest loads when it is used."""

import os
import threading
from functools import partial
from typing import TYPE_CHECKING, Annotated

from harness_core.sessions.sessions import Sessions
from harness_core.store.forks import in_each_process
from hookspecs import Context, RegisterSection, RegisterTool, hookimpl

if TYPE_CHECKING:
    from harness_core.host.interrupt import Interrupt
    from harness_core.parts.memory.consolidation import Consolidated
    from harness_core.parts.memory.idle import Sleep
    from harness_core.parts.wiki.search import PageSearch


class Part:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._core = sessions.core
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._turns: set[str | None] = set()
        self._sleep: Sleep | None = None
        self._pages: PageSearch | None = None

    @property
    def pages(self) -> "PageSearch":
        """There is one for a harness, since it watches the Wiki's folders."""
        from harness_core.parts.wiki.search import PageSearch

        with self._lock:
            self._pages = self._pages or PageSearch(self._core)
            return self._pages

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.memory_search, concurrent=True)
        register(self.memory_save)

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        register(self._blocks, id="blocks", title="Memory blocks", order=30, budget=16_000, dynamic=True)

    @hookimpl
    def turn_started(self, ctx: Context) -> None:
        with self._lock:
            self._turns.add(ctx.run_id)
            if self._sleep:
                self._sleep.wake()

    @hookimpl(tryfirst=True)  # an interrupt can cut the later hooks short
    def turn_ended(self, ctx: Context) -> None:
        with self._lock:
            self._turns.discard(ctx.run_id)
            if not self._turns and (minutes := ctx.settings["consolidate_after"]) > 0:
                from harness_core.parts.memory.idle import Sleep

                if self._sleep:
                    self._sleep.wake()
                self._sleep = Sleep(
                    self._core.host.health, minutes, partial(self.consolidate, ctx.settings["consolidate_model"], None)
                )

    def consolidate(self, model: str | None, limit: int | None, interrupt: "Interrupt | None" = None) -> "Consolidated":
        from harness_core.parts.memory.consolidation import Consolidation

        return Consolidation(self._core, self.pages, model, interrupt).run(limit)

    def close(self) -> None:
        if self._sleep:
            self._sleep.wake()
            self._sleep.join()
        if self._pages:
            self._pages.close()

    def memory_search(self, ctx: Context, query: str) -> str:
        """Search saved facts and the Wiki by keywords."""
        from harness_core.parts.memory import tools

        return tools.search(self._core, self.pages, ctx.caller, query)

    def memory_save(
        self,
        ctx: Context,
        text: str,
        quote: Annotated[str, "Exact words of the person, or of a tool result, that say it"],
        run: Annotated[str | None, "The run quoted, if not in this session"] = None,
        replaces: Annotated[str, "The path of a fact that this corrects, or the old text in the block"] = "",
        block: Annotated[str, "Add to the block with this label, which is always in your prompt"] = "",
    ) -> str:
        """Remember a lasting fact, in words close to the quotation."""
        from harness_core.parts.memory.gate import EvidenceGate

        gate = EvidenceGate.of(self._core, self._sessions.run_of(ctx.run_id))
        return (
            gate.edit_block(block, text, replaces, quote, run) if block else gate.remember(text, replaces, quote, run)
        )

    def _blocks(self, ctx: Context) -> str | None:
        if not os.path.isdir(self._core.roots.data / "wiki/blocks"):
            return None
        from harness_core.parts.wiki.prompt import blocks, notifier

        found = blocks(self._core.roots.data / "wiki", ctx.caller.agent_id, notifier(self._sessions, ctx))
        return "\n\n".join(f"## {block.label}\n{block.text}" for block in found if block.text) or None
