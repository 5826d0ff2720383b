"""Where the harness keeps things."""

import os
import stat
import sys
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from harness_core.errors import StorageError, UsageError
from harness_core.storage.damage import warn
from harness_core.storage.names import file_name

StrPath = str | os.PathLike[str]

READABLE_STATE = ("sealed", "extensions")
READABLE_DATA = ("registry", "plugins")
"""The folders in each root that tools may read."""
SOURCE_RECORD = ".harness-source.json"

SYSTEM_FOLDER = "/Library/Application Support/harness" if sys.platform == "darwin" else "/etc/harness"
"""No variable moves it, as `XDG_CONFIG_DIRS` would, since a person could then leave the policy behind."""


class Roots(NamedTuple):
    data: Path
    """A person's knowledge and choices. It may be synced, so nothing in it grants anything."""
    state: Path
    """This device's trust, approvals and secrets."""

    @classmethod
    def find(cls, data: StrPath | None = None, state: StrPath | None = None) -> Self:
        """Where both roots are, or would be."""
        return cls(_resolve(data, "data"), _resolve(state, "state"))

    @classmethod
    def open(cls, data: StrPath | None = None, state: StrPath | None = None) -> Self:
        """Find both roots and make them, readable by their owner alone."""
        roots = cls.find(data, state)
        if roots.state.is_relative_to(roots.data):
            raise StorageError(f"The state folder {roots.state} must lie outside the data root, which may be synced.")
        try:
            for root in roots:
                root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if roots.state.stat().st_mode & 0o077:
                roots.state.chmod(0o700)
        except OSError as error:
            fix = "To keep the harness's files elsewhere, set HARNESS_HOME."
            raise StorageError(f"Cannot use {error.filename}: {error.strerror}.", fix) from error
        _make_private(roots.data)
        return roots

    @property
    def runs(self) -> Path:
        return self.data / "runs"

    @property
    def sessions(self) -> Path:
        return self.data / "sessions"

    def run_folder(self, run_id: str) -> Path:
        return _folder(self.data, "runs", run_id)

    def session_folder(self, session_id: str) -> Path:
        return _folder(self.data, "sessions", session_id)

    def plugin_data(self, plugin_id: str) -> Path:
        return self.state / f"plugin-data/{plugin_id}"


@lru_cache(256)
def _folder(root: Path, kind: str, id: str) -> Path:
    """A turn asks for its folders dozens of times, and a `Path` is slow to make."""
    return root / f"{kind}/{file_name(id)}"


def named_policy() -> list[str]:
    """The policy file that `HARNESS_POLICY` names, if it is set."""
    return [os.path.abspath(os.path.expanduser(path))] if (path := os.environ.get("HARNESS_POLICY")) else []


def given_path(path: StrPath, base: StrPath = "") -> Path:
    """Where a path that someone gave leads from `base`. Nothing need be there."""
    if path == "":  # as from a variable that is not set, which must not open the current folder
        raise UsageError("A path is empty.", 'For the current folder, give ".".')
    return Path(real_path(path, base))


def real_path(path: StrPath, base: StrPath = "") -> str:
    whole = os.path.join(base, os.path.expanduser(path))
    if b"\0" in (content := whole.encode(errors="replace")):
        raise UsageError("A path cannot hold a NUL character.")
    if len(content) > 4000 or max(map(len, content.split(b"/"))) > 255:
        raise UsageError("A path may have at most 4,000 bytes, and a name in it 255.")
    return os.path.realpath(whole)


def _make_private(data: Path) -> None:
    """A root that cannot be closed, such as a mounted volume of another owner's, is still used: our files are 0600."""
    if not (mode := data.stat().st_mode) & 0o077:
        return
    try:
        if mode & stat.S_ISVTX:
            raise PermissionError(0, "It is a folder for everyone, as /tmp is")
        data.chmod(stat.S_IMODE(mode) & ~0o077)
    except OSError as error:
        warn(f"Other users can look into the data root {data}, and its mode cannot be changed: {error.strerror}.")


def _resolve(given: StrPath | None, kind: str) -> Path:
    if given is None and (home := os.environ.get("HARNESS_HOME")):
        given = Path(home, kind)
    elif given is None:
        import platformdirs

        folder = platformdirs.user_data_path if kind == "data" else platformdirs.user_state_path
        given = folder("harness") / kind
    return given_path(given)


def inside(path: str, folder: str | Path) -> bool:
    if sys.platform == "darwin":
        path, folder = path.casefold(), str(folder).casefold()
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")
