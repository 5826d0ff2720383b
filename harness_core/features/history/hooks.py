"""History's tool. Every turn imports this, so the rest loads when it is used."""

from functools import cached_property
from typing import TYPE_CHECKING

from harness_core.agent.turn import RunningTurns
from harness_core.api.container import Container
from harness_core.host.features import core_hookimpl
from harness_core.storage.roots import Roots
from hookspecs import Context, RegisterTool, hookimpl

if TYPE_CHECKING:
    from harness_core.search.semantic import Semantic


class HistoryHooks:
    """History as a plugin: the tool `history_search`, and the index that forgetting empties."""

    def __init__(self, roots: Roots, running: RunningTurns, container: Container) -> None:
        self._roots = roots
        self._running = running
        self._container = container

    @cached_property
    def semantic(self) -> Semantic:
        """Take it from here, so that its thread ends when the harness closes."""
        from harness_core.search.semantic import Semantic

        return self._container.get(Semantic)

    @property
    def has_model(self) -> bool:
        """Whether the embedding model is loaded. Asking imports nothing."""
        return "semantic" in vars(self) and self.semantic.is_loaded

    @core_hookimpl(trylast=True)  # memory may still be searching
    def harness_closing(self) -> None:
        if "semantic" in vars(self):
            self.semantic.close()

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.history_search, concurrent=True)

    @core_hookimpl
    def shell_plugin(self) -> str:
        return "history"

    @core_hookimpl
    def runs_forgotten(self) -> None:
        from harness_core.search.index import Index

        Index(self._roots.data).clear()

    def history_search(self, ctx: Context, query: str) -> str:
        """Search your past conversations by keywords, names or dates."""
        from harness_core.features.history.search import for_agent

        cancel = self._running.get(ctx.run_id).context.cancel
        return for_agent(self._roots.data, ctx.caller, query, cancel, self.semantic.similarities())
