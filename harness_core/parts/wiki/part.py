"""The Wiki's tools and its section of the prompt. Every turn imports this, so the rest loads when it is used."""

import os
from typing import Annotated

from harness_core.sessions.sessions import Sessions
from hookspecs import Context, RegisterSection, RegisterTool, hookimpl


class Part:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._core = sessions.core

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.wiki_read, concurrent=True)
        register(self.wiki_write)

    @hookimpl
    def register_sections(self, register: RegisterSection) -> None:
        register(self._knowledge, id="knowledge", title="Knowledge", order=80, budget=2000)

    def wiki_read(self, ctx: Context, path: str = "") -> str:
        """Read a Wiki page, or list a folder of the Wiki."""
        from harness_core.parts.wiki import tools

        return tools.read(self._core, ctx.caller, path)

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
        from harness_core.parts.memory.gate import EvidenceGate

        return EvidenceGate.of(self._core, self._sessions.run_of(ctx.run_id)).edit_page(path, new, old, quote, run)

    def _knowledge(self, ctx: Context) -> str | None:
        if not os.path.isdir(self._core.roots.data / "wiki"):
            return None
        from harness_core.parts.wiki.prompt import knowledge, notifier

        return knowledge(self._core.roots.data / "wiki", ctx.caller, notifier(self._sessions, ctx))
