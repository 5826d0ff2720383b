"""Finding the programs that the host and its own plugins run outside the sandbox, unasked."""

import os
import sys
from contextlib import suppress

_SYSTEM = ("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin")


def trusted_path(*folders: str) -> str:
    """PATH without what lies in these folders or the current one, and with the system's part first.

    An activated `.venv` puts a folder of the project on PATH, where a sandboxed command could leave its own `git`.
    The home folder is not left out, since all of a person's programs may be there.
    """
    home = os.path.realpath(os.path.expanduser("~"))
    with suppress(FileNotFoundError):
        folders += (os.getcwd(),)
    writable = tuple(top for folder in folders if not f"{home}/".startswith(top := os.path.join(folder, "")))
    entries = list(filter(os.path.isabs, os.get_exec_path()))
    others = [
        entry
        for entry in entries
        if entry not in _SYSTEM and not any(f"{way}/".startswith(writable) for way in (entry, os.path.realpath(entry)))
    ]
    return os.pathsep.join([entry for entry in entries if entry in _SYSTEM] + others) or "/nonexistent"


def python_environment() -> dict[str, str]:
    """For a Python that runs our code: its PYTHONPATH has only what this process has kept on its own path."""
    entries = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    return os.environ | {"PYTHONPATH": os.pathsep.join(entry for entry in entries if entry in sys.path)}
