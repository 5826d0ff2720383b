"""History's tool. Every turn imports this, so the rest loads when it is used."""

from harness_core.sessions.sessions import Sessions
from hookspecs import Context, RegisterTool, hookimpl


class Part:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.history_search, concurrent=True)

    def history_search(self, ctx: Context, query: str) -> str:
        """Search your past conversations by keywords, names or dates."""
        from harness_core.parts.history import tools

        interrupt = self._sessions.run_of(ctx.run_id).occasion.interrupt
        return tools.search(self._sessions.core.roots.data, ctx.caller, query, interrupt)
