"""Finding the programs that the host and its own plugins run outside the sandbox, unasked.

An activated `.venv` puts a folder of the project on PATH, where a sandboxed command could leave its own `git`. So the
host skips the entries that lie in the current folder or in any turn's, and the sandbox cannot write the others.
"""

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

_SYSTEM = ("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin")
_OURS = os.path.dirname(os.path.dirname(__file__))

_skipped: set[str] = set()
"""It belongs to the process, as PATH does."""


def skip(*folders: str) -> None:
    """From now on, trust no entry of PATH or `sys.path` that lies in these folders."""
    _skipped.update(_exposed(folders, (*os.environ.get("PATH", "").split(os.pathsep), *sys.path)))


def trusted_path(*folders: str) -> str:
    """PATH without what is skipped or lies in these folders, and with the system's part first."""
    return os.pathsep.join(sorted(trusted_programs(*folders), key=lambda entry: entry not in _SYSTEM))


def trusted_programs(*folders: str) -> list[str]:
    return _trusted(os.get_exec_path(), _SYSTEM, *folders) or ["/nonexistent"]


def trusted_modules() -> list[str]:
    """The interpreter's own entries are kept even in a project, since no command can write them."""
    installed = [entry for entry in sys.path if f"{entry}/".startswith((f"{sys.prefix}/", f"{sys.base_prefix}/"))]
    return _trusted(sys.path, installed)


def trusted_environment() -> dict[str, str]:
    """This process's variables, with only the trusted entries on PATH and PYTHONPATH.

    PATH keeps its order, since the person's own `node` or `npm` is meant to come before the system's.
    """
    modules = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    kept = {"PATH": trusted_programs(), "PYTHONPATH": filter(trusted_modules().__contains__, modules)}
    return os.environ | {name: os.pathsep.join(entries) for name, entries in kept.items()}


def trusted_python(*words: str) -> tuple[list[str], dict[str, str]]:
    """The command and the variables for a Python that imports nothing from a project, even by an editable install."""
    modules = os.pathsep.join([*trusted_modules(), _OURS])
    return [sys.executable, "-P", "-S", *words], trusted_environment() | {"PYTHONPATH": modules}


def _trusted(entries: list[str], always: Collection[str], *folders: str) -> list[str]:
    with suppress(FileNotFoundError):
        folders += (os.getcwd(),)
    left_out = _skipped.union(_exposed(folders, tuple(entries))).difference(always)
    return [entry for entry in entries if os.path.isabs(entry) and entry not in left_out]


@lru_cache(32)
def _exposed(folders: tuple[str, ...], entries: tuple[str, ...]) -> list[str]:
    """The entries that lie in these folders, or hold the home folder, which is too much to close to the sandbox.

    Working in the home folder exposes no others, since all of a person's programs may be there.
    """
    home = os.path.realpath(os.path.expanduser("~"))
    tops = tuple(top for folder in folders if not f"{home}/".startswith(top := os.path.join(folder, "")))
    ways = ((each, os.path.join(way, "")) for each in entries for way in (each, os.path.realpath(each)))
    return [each for each, way in ways if way.startswith(tops) or f"{home}/".startswith(way)]
