"""Opening a session's socket for its first shell command."""

import os
from functools import partial

from harness_core.api.container import Container
from harness_core.host.context import CallContext
from harness_core.host.features import ShellAccess, core_hookimpl


class SessionSocketHooks:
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
