"""History's tool. Every turn imports this, so the rest loads when it is used."""

from harness_core.agent.turn import RunningTurns
from harness_core.storage.roots import Roots
from hookspecs import Context, RegisterTool, hookimpl


class HistoryHooks:
    def __init__(self, roots: Roots, running: RunningTurns) -> None:
        self._roots = roots
        self._running = running

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.history_search, concurrent=True)

    def history_search(self, ctx: Context, query: str) -> str:
        """Search your past conversations by keywords, names or dates."""
        from harness_core.features.history import recall

        cancel = self._running.get(ctx.run_id).context.cancel
        return recall.search(self._roots.data, ctx.caller, query, cancel)
