"""Finding the programs that the host and its own plugins run outside the sandbox, unasked."""

import os
import sys
from contextlib import suppress

_SYSTEM = ("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin")


def trusted_path(*folders: str) -> str:
    """PATH without what lies in these folders or the current one, and with the system's part first."""
    return os.pathsep.join(sorted(_entries_outside(*folders), key=lambda entry: entry not in _SYSTEM))


def trusted_environment() -> dict[str, str]:
    """This process's variables, with nothing on PATH or PYTHONPATH that lies in the current folder.

    PATH keeps its order, since the person's own `node` or `npm` is meant to come before the system's.
    """
    modules = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    kept = {"PATH": _entries_outside(), "PYTHONPATH": [entry for entry in modules if entry in sys.path]}
    return os.environ | {name: os.pathsep.join(entries) for name, entries in kept.items()}


def _entries_outside(*folders: str) -> list[str]:
    """An activated `.venv` puts a folder of the project on PATH, where a sandboxed command could leave its own `git`.

    The home folder is not left out, since all of a person's programs may be there.
    """
    home = os.path.realpath(os.path.expanduser("~"))
    with suppress(FileNotFoundError):
        folders += (os.getcwd(),)
    writable = tuple(top for folder in folders if not f"{home}/".startswith(top := os.path.join(folder, "")))
    return [
        entry
        for entry in filter(os.path.isabs, os.get_exec_path())
        if entry in _SYSTEM or not any(f"{way}/".startswith(writable) for way in (entry, os.path.realpath(entry)))
    ] or ["/nonexistent"]
