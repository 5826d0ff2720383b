"""History's tool. Every turn imports this, so the rest loads when it is used."""

from harness_core.agent.turn import RunningTurns
from harness_core.api.container import Container
from harness_core.host.features import core_hookimpl
from hookspecs import Context, RegisterTool, hookimpl


class HistoryHooks:
    """History as a plugin: the tool `history_search`, and the index that forgetting empties."""

    def __init__(self, running: RunningTurns, container: Container) -> None:
        self._running = running
        self._container = container

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.history_search, concurrent=True)

    @core_hookimpl
    def shell_plugin(self) -> str:
        return "history"

    @core_hookimpl
    def runs_forgotten(self) -> None:
        from harness_core.search.index import Index

        self._container.get(Index).clear()

    @core_hookimpl
    def forget_users(self) -> None:
        from harness_core.features.history.importing import remove_unfinished

        self._container.call(remove_unfinished)

    def history_search(self, ctx: Context, query: str) -> str:
        """Search your past conversations by keywords, names or dates."""
        from harness_core.features.history.search import RunSearch

        cancel = self._running.get(ctx.run_id).context.cancel
        return self._container.call(RunSearch, cancel=cancel).for_agent(ctx.caller, query)
