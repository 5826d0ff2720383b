"""Memory's tools and its section of the prompt. Every turn imports this, so the rest loads when it is used."""

import os
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from harness_core.agent.forgetting import Forgotten
from harness_core.agent.turn import RunningTurns
from harness_core.api.container import Container
from harness_core.host.features import core_hookimpl
from harness_core.storage.forks import in_each_process
from harness_core.storage.roots import Roots
from hookspecs import AddContext, Context, RegisterSection, RegisterTool, Turn, hookimpl

if TYPE_CHECKING:
    from harness_core.features.memory.consolidation import IdleTimer
    from harness_core.features.memory.forgetting import MemoryEraser
    from harness_core.features.memory.tools import MemoryTools


class MemoryHooks:
    """Memory as a plugin: its two tools, the blocks and facts that a prompt gets, and consolidation while idle."""

    def __init__(self, roots: Roots, running: RunningTurns, container: Container) -> None:
        self._wiki = roots.data / "wiki"
        self._running = running
        self._container = container
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._turns: set[str | None] = set()
        self._lock_files: set[Path | None] = set()
        """The `harness.lock` of each turn so far. Consolidation keeps to it only if they all had the same."""
        self._idle: IdleTimer | None = None

    @core_hookimpl
    def inbox_handler(self, kind: str) -> object:
        if kind != "memory":
            return None
        from harness_core.features.memory.facts import FactStore

        return self._container.get(FactStore)

    @core_hookimpl
    def shell_plugin(self) -> str:
        return "memory"

    @core_hookimpl
    def forget_runs(self, run_ids: Collection[str]) -> None:
        self._eraser().drop_quotes(run_ids)

    @core_hookimpl
    def unquote_page(self, page: str, run_ids: Collection[str]) -> str:
        from harness_core.features.memory.forgetting import without_quote

        return without_quote(page, run_ids)

    @core_hookimpl
    def export_user(self, user_id: str) -> Mapping[str, object]:
        return {"pages": self._eraser().pages_of(user_id)}

    @core_hookimpl
    def forget_users(self, users: Forgotten) -> list[str]:
        return self._eraser().forget_users(users)

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.memory_search, concurrent=True)
        register(self.memory_save)

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        register(self._blocks, id="blocks", title="Memory blocks", order=30, budget=16_000, dynamic=True)

    @hookimpl
    def turn_started(self, turn: Turn, ctx: Context) -> AddContext | None:
        with self._lock:
            self._turns.add(ctx.run_id)
            if self._idle:
                self._idle.cancel()
        if ctx.settings["recall"] <= 0 or not _has_entries(self._wiki / "facts"):
            return None
        from harness_core.features.memory.recall import FactRecall

        recall = self._container.get(FactRecall)
        return recall.for_prompt(self._running.get(ctx.run_id), turn.prompt, ctx.settings["recall"])

    @hookimpl(tryfirst=True)  # an interrupt can cut the later hooks short
    def turn_ended(self, ctx: Context) -> None:
        with self._lock:
            self._turns.discard(ctx.run_id)
            minutes = ctx.settings["consolidate_after"]
            choice = self._running.get(ctx.run_id).request.plugins
            self._lock_files.add(lock := choice.lock if choice else None)
            if minutes > 0 and not self._turns:
                from harness_core.features.memory.consolidation import IdleTimer

                if self._idle:
                    self._idle.cancel()
                lock = lock if self._lock_files == {lock} else None
                model = ctx.settings["consolidate_model"]
                self._idle = self._container.call(IdleTimer, minutes=minutes, model=model, lock=lock)

    @core_hookimpl
    def harness_closing(self) -> None:
        if self._idle:
            self._idle.cancel()
            self._idle.join()

    def memory_search(self, ctx: Context, query: str) -> str:
        """Search saved facts and the Wiki by keywords."""
        return self._tools().search(ctx.caller, query)

    def memory_save(
        self,
        ctx: Context,
        text: str,
        quote: Annotated[str, "Exact words of the person, or of a tool result, that say it"],
        run: Annotated[str | None, "The run quoted, if not in this session"] = None,
        replaces: Annotated[str, "The path of a fact that this corrects, or the old text in the block"] = "",
        block: Annotated[str, "Add to the block with this label, which is always in your prompt"] = "",
        tags: Annotated[str, "A few other words that a prompt which needs it might have"] = "",
    ) -> str:
        """Remember a lasting fact, in words close to the quotation."""
        from harness_core.features.wiki.gate import EvidenceGate

        gate = EvidenceGate.of(self._container, self._running.get(ctx.run_id))
        if block:
            return self._tools().edit_block(gate, block, text, replaces, quote, run)
        return self._tools().remember(gate, text, replaces, quote, run, tags)

    def _tools(self) -> MemoryTools:
        from harness_core.features.memory.tools import MemoryTools

        return self._container.get(MemoryTools)

    def _eraser(self) -> MemoryEraser:
        from harness_core.features.memory.forgetting import MemoryEraser

        return self._container.get(MemoryEraser)

    def _blocks(self, ctx: Context) -> str | None:
        if not os.path.isdir(f"{self._wiki}/blocks"):
            return None
        from harness_core.features.wiki.prompt import blocks, notifier

        found = blocks(self._wiki, ctx.caller, notifier(self._running.find(ctx.run_id)))
        return "\n\n".join(f"## {block.label}\n{block.text}" for block in found if block.text) or None


def _has_entries(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entries)
    return False
