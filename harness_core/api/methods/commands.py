"""`commands.…`: what `/name args` can call. To call one, send that line with `sessions.run`."""

import builtins
from collections.abc import Sequence
from pathlib import Path

from harness_core.agent.preview import Previews
from harness_core.agent.slash_commands import CommandView, SlashCommands
from harness_core.api.table import method


class CommandsMethods:
    def __init__(self, previews: Previews) -> None:
        self._previews = previews

    @method
    def list(
        self,
        *,
        cwd: str | Path | None = None,
        agent_id: str | None = None,
        project_id: str | None = None,
        plugins: Sequence[str | Path] = (),
        locked: str | Path | None = None,
    ) -> builtins.list[CommandView]:
        """The caller's commands, prompts and skills, by the name that follows the slash.

        No third-party code runs, but for `plugins` and `locked`, which are loaded as `sessions.run` loads them.
        """
        preview = self._previews.for_method(cwd, agent_id, project_id, plugins, locked)
        return sorted(SlashCommands(preview.active, preview.library).views(), key=lambda view: view.name)
