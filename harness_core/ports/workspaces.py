"""A working folder of a session's own."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from msgspec.structs import force_setattr

from harness_core.errors import Refused, UsageError
from harness_core.storage.files import remove_tree, storing
from harness_core.storage.names import file_name
from harness_core.storage.roots import StrPath
from hookspecs.frozen import Frozen

Report = Callable[[str], object]


class Repository(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`ref` is a branch, a tag or a commit. `folder` is its name in the workspace, by default the repository's own."""

    url: str
    ref: str | None = None
    folder: str | None = None

    def __post_init__(self) -> None:
        if re.match(r"https?://[^/]*@|\w+://[^/@:]*+:[^/]*@", self.url, re.IGNORECASE):
            raise UsageError("A repository's address is stored, so it cannot hold a login.", "Use a credential helper.")


class Workspace(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a session is to work in. With no repositories it is an empty scratch folder."""

    repositories: Sequence[Repository] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "repositories", tuple(self.repositories))  # so that it equals its stored copy


class WorkspaceProvider(Protocol):
    """Calls for one session never overlap on one machine. Subclass it for the three defaults."""

    def prepare(self, session_id: str, workspace: Workspace, report: Report) -> Path:
        """Give the session's folder, which is its alone and has mode 0700. It is called before every turn.

        Say how it is going with `report`, which raises if the turn was interrupted. Raise `Refused` with the reason.
        """

    def environment(self, session_id: str) -> Mapping[str, str]:
        """Variables for the agent's shell commands."""
        return {}

    def take_note(self, session_id: str) -> str | None:
        """Something that the model should know as the next turn starts. Give each note only once."""
        return None

    def preserve_at_turn_end(self, session_id: str) -> None:
        """Back the work up, however the turn ended. If this raises, the turn's outcome stands."""
        return

    def release(self, session_id: str, *, force: bool = False) -> None:
        """Free what can be freed with no loss of work or, with `force`, all. An unknown session is no error."""


class ScratchWorkspaces(WorkspaceProvider):
    """An empty folder for each session, inside `folder`. No tool can write in the two roots, so keep it outside."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).expanduser().absolute()

    def prepare(self, session_id: str, workspace: Workspace, report: Report) -> Path:
        if workspace.repositories:
            raise Refused("This harness has only scratch workspaces.", "Pass Harness(workspaces=GitWorkspaces(…)).")
        with storing(path := self.path(session_id)):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.mkdir(mode=0o700, exist_ok=True)
            if path.is_symlink():
                raise Refused(f"The workspace {path} is a link.", "Remove it.")
            path.chmod(0o700)
        return path

    def release(self, session_id: str, *, force: bool = False) -> None:
        if force:
            return self.remove_local(session_id)
        with suppress(OSError):
            return self.path(session_id).rmdir()

    def remove_local(self, session_id: str) -> None:
        """Delete all that this machine holds of a session. A backup elsewhere stays."""
        remove_tree(self.path(session_id))

    def path(self, session_id: str) -> Path:
        return self.folder / file_name(session_id)
