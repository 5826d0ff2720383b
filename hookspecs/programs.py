"""Finding the programs and modules that the host and its own plugins run outside the sandbox, unasked.

A search path may lead into a project, as an activated `.venv` does, and a sandboxed command could leave its own `git`
there. So each entry is either a project's, and the host skips it, or trusted, and no sandbox can write it.
"""

import os
import sys
from contextlib import suppress
from functools import lru_cache

SEARCH_PATHS = (
    *("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"),
    *("DYLD_INSERT_LIBRARIES", "NODE_PATH", "PERL5LIB", "RUBYLIB", "CLASSPATH", "GIT_EXEC_PATH", "BASH_ENV"),
)
"""The variables that tell programs where to load code from. For PYTHONPATH there is `trusted_modules`."""

_SYSTEM = ("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin")
_ENVIRONMENTS = (".venv", "venv", "env", "node_modules", ".pixi", ".direnv")
_OURS = os.path.dirname(os.path.dirname(__file__))


def trusted_entries(variable: str = "PATH") -> list[str]:
    """The entries of a search path that are no project's."""
    entries = os.get_exec_path() if variable == "PATH" else os.environ.get(variable, "").split(os.pathsep)
    return list(filter(_is_trusted, filter(os.path.isabs, entries)))


def trusted_path() -> str:
    """The trusted entries of PATH, with the system's first."""
    return os.pathsep.join(sorted(trusted_entries(), key=lambda entry: entry not in _SYSTEM)) or "/nonexistent"


def trusted_modules() -> list[str]:
    """The standard library, installed packages and our own folder. Any other entry may be a project's."""
    return [*filter(_is_installed, sys.path), _OURS]


def trusted_environment() -> dict[str, str]:
    """This process's variables, with only the trusted entries on each search path.

    PATH keeps its order, since the person's own `node` or `npm` is meant to come before the system's.
    """
    modules = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    kept = {name: trusted_entries(name) for name in SEARCH_PATHS}
    kept["PYTHONPATH"] = list(filter(trusted_modules().__contains__, modules))
    others = {name: value for name, value in os.environ.items() if name not in kept}
    return {"PATH": "/nonexistent"} | others | {name: os.pathsep.join(each) for name, each in kept.items() if each}


def trusted_python(*words: str) -> tuple[list[str], dict[str, str]]:
    """The command and the variables for a Python that imports nothing from a project, even by an editable install."""
    modules = os.pathsep.join(trusted_modules())
    return [sys.executable, "-P", "-S", *words], trusted_environment() | {"PYTHONPATH": modules}


def _is_installed(entry: str) -> bool:
    is_standard = entry == os.path.dirname(os.__file__)  # Homebrew's `sys.base_prefix` is another path
    return is_standard or entry.endswith(("/lib-dynload", "/site-packages", "/dist-packages"))


def _is_trusted(entry: str) -> bool:
    cwd = "/"
    with suppress(FileNotFoundError):
        cwd = os.getcwd()
    return entry in _SYSTEM or not _is_a_projects(entry, cwd, os.path.expanduser("~"))


@lru_cache(256)
def _is_a_projects(entry: str, cwd: str, home: str) -> bool:
    """Whether it lies in this process's folder or its repository, or in any project's environment.

    The home folder is no project, since all of a person's programs may be there. An entry that holds it counts as a
    project's all the same, since that is too much to close to the sandbox.
    """
    home, real = os.path.realpath(home), os.path.realpath(entry)
    projects = [cwd, *(folder for folder in _parents(cwd) if os.path.exists(f"{folder}/.git"))]
    for folder in (entry, *_parents(entry), *_parents(real)):
        project, name = os.path.split(folder)
        if name in _ENVIRONMENTS and not project.endswith(("/opt", "/lib")) and folder != sys.prefix:
            projects.append(project)
    apart = [top for top in projects if not _holds(os.path.realpath(top), home)]
    return _holds(real, home) or any(_holds(top, way) for top in apart for way in (entry, real))


def _holds(folder: str, path: str) -> bool:
    return f"{path}/".startswith(os.path.join(folder, ""))


def _parents(path: str) -> list[str]:
    return [path[:at] for at, character in enumerate(path) if character == "/" and at]
