"""`modes.…`: a session's mode, and the one that a person has chosen for a repository."""

import builtins
from pathlib import Path

from harness_core.agent.request import Mode, check_mode, working_folder
from harness_core.api.table import method
from harness_core.errors import Refused
from harness_core.features.modes.state import Modes
from harness_core.sandbox.probe import proven
from harness_core.storage.document import Document, Versioned
from harness_core.storage.roots import Roots
from harness_core.storage.walk import repository_of
from hookspecs.frozen import Frozen

_ABOUT: dict[Mode, str] = {
    "ask": "Edits and commands ask first",
    "auto": "Edits and commands run without asking, inside the sandbox",
    "plan": "The working folder is read-only, and the agent presents a plan",
}


class ModeView(Frozen, frozen=True):
    """A mode. `obstacle` says why it cannot be chosen on this machine."""

    name: Mode
    description: str
    obstacle: str | None = None


class _Remembered(Versioned):
    repositories: dict[str, Mode] = {}


class ModesMethods:
    def __init__(self, roots: Roots, modes: Modes) -> None:
        self._roots = roots
        self._modes = modes
        self._remembered = Document(roots.state / "modes.json", _Remembered)

    @method
    def list(self) -> builtins.list[ModeView]:
        """The modes. The first call on a machine tries its sandbox, on which `auto` depends."""
        return [ModeView(name, about, self._obstacle(name)) for name, about in _ABOUT.items()]

    @method
    def get(self, session_id: str) -> Mode:
        """The mode of a session's turn or, if it has none at work, of its next one in this process."""
        return self._modes.of(session_id)

    @method
    def set(self, session_id: str, mode: Mode) -> None:
        """Change a session's mode in this process: at once, and for later turns that name none."""
        if obstacle := self._obstacle(mode):
            raise Refused(f"The mode {mode} is not available. {obstacle}", "Run: harness doctor")
        self._modes.choose(session_id, mode)

    @method
    def remember(self, mode: Mode, cwd: str | Path | None = None) -> None:
        """Save the mode in which the terminal starts in a folder's repository."""
        check_mode(mode)
        with self._remembered.edit() as saved:
            saved.repositories[_place(cwd)] = mode

    @method
    def remembered(self, cwd: str | Path | None = None) -> Mode | None:
        """The mode that was saved for a folder's repository."""
        mode = self._remembered.read().repositories.get(_place(cwd))
        return "ask" if mode and self._modes.forbidden(mode) else mode

    def _obstacle(self, mode: Mode) -> str | None:
        if why := self._modes.forbidden(mode):
            return why
        gaps = proven(self._roots).gaps if mode == "auto" else []
        return " ".join(gaps) or None


def _place(cwd: str | Path | None) -> str:
    folder = working_folder(cwd)
    return str(repository_of(folder) or folder)
