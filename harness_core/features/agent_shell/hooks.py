"""The variables that each shell command is given."""

import os
from collections.abc import Callable, Mapping
from functools import partial

from harness_core.agent.turn import Turn
from harness_core.api.container import Container
from harness_core.host.call_context import CallContext
from harness_core.host.features import ShellAccess, core_hookimpl

_NO_EDITOR = """sh -c 'echo "$NO_EDITOR_MESSAGE" >&2; exit 1' editor"""
_HEADLESS = {
    # It is not in the command itself, which git quotes back.
    "NO_EDITOR_MESSAGE": "Nobody is here to use an editor. Give the text on the command line (git: -m, -F, --no-edit), "
    "or set GIT_EDITOR=true or GIT_SEQUENCE_EDITOR for the one command.",
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GH_EDITOR", "HGEDITOR"), _NO_EDITOR),
    **dict.fromkeys(("JJ_EDITOR", "SVN_EDITOR", "KUBE_EDITOR", "SUDO_EDITOR", "SYSTEMD_EDITOR"), _NO_EDITOR),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER", "AWS_PAGER", "PSQL_PAGER"), "cat"),
    "VIMINIT": "autocmd VimEnter * cquit",  # vim warns that it has no terminal, and then waits all the same
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # an editor's terminal sets one that opens a window
    "GIT_MERGE_AUTOEDIT": "no",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
}
"""Under these, a program that would wait for a person goes on, or ends at once and says why."""


class AgentShellHooks:
    """Keeps commands from waiting for a person, and opens a session's socket for its first command."""

    def __init__(self, container: Container) -> None:
        self._container = container

    @core_hookimpl(trylast=True)
    def shell_access(self, context: CallContext) -> ShellAccess:
        if context.session_id is None:
            return ShellAccess(_HEADLESS)
        from harness_core.features.agent_shell.session_socket import SessionSocket

        make = partial(self._container.call, SessionSocket, session_id=context.session_id)
        opened = context.resources.keep(SessionSocket, make, SessionSocket.close)
        variables = {
            "HARNESS_SESSION_SOCKET": str(opened.path),
            "HARNESS_SESSION_TOKEN": opened.token,
            "HARNESS_SESSION_HOME": os.environ.get("HARNESS_HOME", ""),
        }
        return ShellAccess(_HEADLESS | variables, (opened.path,))

    @core_hookimpl
    def shell_listings(self) -> Mapping[str, Callable[[Turn], object]]:
        return {"plugins_list": self._list_plugins}

    def _list_plugins(self, turn: Turn) -> object:
        """Without logs and errors, which may hold credentials."""
        from harness_core.api.methods.plugins import PluginsMethods

        caller, methods = turn.session.caller, self._container.get(PluginsMethods)
        plugins = methods.list(cwd=turn.session.cwd, agent_id=caller.agent_id, project_id=caller.project_id)
        return [plugin.replace(log="", traceback=None, last_error=None, outcomes={}, refused=()) for plugin in plugins]
