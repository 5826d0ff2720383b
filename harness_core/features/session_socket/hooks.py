"""Opening a session's socket for its first shell command."""

import os
from collections.abc import Callable, Mapping
from functools import partial

from harness_core.agent.turn import Turn
from harness_core.api.container import Container
from harness_core.host.call_context import CallContext
from harness_core.host.features import ShellAccess, core_hookimpl


class SessionSocketHooks:
    """Gives each shell command the path and the token of its session's socket."""

    def __init__(self, container: Container) -> None:
        self._container = container

    @core_hookimpl
    def shell_access(self, context: CallContext) -> ShellAccess | None:
        if context.session_id is None:
            return None
        from harness_core.features.session_socket.server import SessionSocket

        make = partial(self._container.call, SessionSocket, session_id=context.session_id)
        opened = context.resources.keep(SessionSocket, make, SessionSocket.close)
        variables = {
            "HARNESS_SESSION_SOCKET": str(opened.path),
            "HARNESS_SESSION_TOKEN": opened.token,
            "HARNESS_SESSION_HOME": os.environ.get("HARNESS_HOME", ""),
        }
        return ShellAccess(variables, (opened.path,))

    @core_hookimpl
    def shell_listings(self) -> Mapping[str, Callable[[Turn], object]]:
        return {"plugins_list": self._list_plugins}

    def _list_plugins(self, turn: Turn) -> object:
        """Without logs and errors, which may hold credentials."""
        from harness_core.api.methods.plugins import PluginsMethods

        caller, methods = turn.session.caller, self._container.get(PluginsMethods)
        plugins = methods.list(cwd=turn.session.cwd, agent_id=caller.agent_id, project_id=caller.project_id)
        return [plugin.replace(log="", traceback=None, last_error=None, outcomes={}, refused=()) for plugin in plugins]
