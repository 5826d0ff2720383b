"""The files below a folder that git would not ignore, and those of them that may hold a match.

git does the slow parts, on every core: it says what is ignored and which files hold a pattern's outline. All that it
says only narrows a search. What the model is shown is read again through the host, which keeps closed files closed.
"""

import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from hookspecs import Host

_GIT_SECONDS = 30
_FEW_FILES = 100
"""So many are read sooner than git starts."""
_GIT = ("git", "--literal-pathspecs", "--no-optional-locks", "-c", "core.fsmonitor=false")
_GIT_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "",  # a partial clone fetches with a command that its own settings name
    "GIT_ALLOC_LIMIT": "256m",  # git holds each file whole, so it must give up on a huge one
    "LC_ALL": "C",
}


class _Git:
    """One git command that lists paths, started at once and running beside us."""

    def __init__(self, host: Host, stack: ExitStack, top: str, git_dir: str, *arguments: str) -> None:
        self._host = host
        self._output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        inherited = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
        self._process = stack.enter_context(
            subprocess.Popen(
                [*_GIT, *arguments],
                cwd=top,
                env=inherited | _GIT_VARIABLES | {"GIT_DIR": git_dir, "GIT_WORK_TREE": top},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.PIPE,
            )
        )
        stack.callback(self._process.kill)

    def paths(self) -> list[str] | None:
        """None if it failed."""
        try:
            with self._host.on_interrupt(self._process.kill):
                self._process.communicate(timeout=_GIT_SECONDS)
        except subprocess.TimeoutExpired:
            return None
        if self._process.returncode not in (0, 1):
            return None
        self._output.seek(0)
        return os.fsdecode(self._output.read()).split("\0")[:-1]


class _Repository(NamedTuple):
    """What git knows of one work tree. Paths are absolute, and a folder's ends in a slash."""

    ignored: set[str]
    tracked: set[str]
    """The files that are tracked although a rule ignores them, and the folders that lead to them."""
    files: list[str]
    """What the walk has found in it that the sieve has looked at."""


class Tree:
    """The files below `folder`. `skipped` has what was left out, by reason; all paths are from the folder.

    `outline` is a PCRE that a file must hold to be among the `candidates`.
    """

    def __init__(self, host: Host, stack: ExitStack, folder: str, outline: str | None) -> None:
        self.files: list[str] = []
        self.skipped: dict[str, list[str]] = defaultdict(list)
        self._host = host
        self._stack = stack
        self._folder = folder
        self._is_closed = host.files.closed_below(folder)
        self._outline = outline
        self._sieves: list[tuple[str, _Git, _Repository]] = []

    def walk(self) -> None:
        try:
            repository = self._repository(_top_of(self._folder), self._folder)
            if any(self._folder.startswith(path) for path in repository.ignored if path.endswith("/")):
                self._sieves.clear()
                repository = self._repository(self._folder, self._folder)  # an ignored folder that was asked for
        except FileNotFoundError:  # git is not installed
            self.files = [path.removeprefix(self._folder) for path in self._host.files.walk(self._folder)]
            return
        pending = [(self._folder, repository, False)]
        while pending:
            self._host.sleep(0)
            pending += reversed(self._enter(*pending.pop()))

    def candidates(self, files: list[str]) -> list[str]:
        """Of these files, all that may hold a match."""
        ruled_out: set[str] = set()
        for top, sieve, repository in self._sieves if len(files) > _FEW_FILES else ():
            if (holding := sieve.paths()) is not None:
                ruled_out |= set(repository.files) - {(top + path)[len(self._folder) :] for path in holding}
        return [file for file in files if file not in ruled_out]

    def _enter(self, folder: str, repository: _Repository, is_ignored: bool) -> list[tuple[str, _Repository, bool]]:
        """Take in a folder's files, and return its folders."""
        try:
            with os.scandir(folder) as listing:
                entries = {entry.path: entry for entry in listing}
        except OSError:
            self.skipped["unreadable"].append(folder[len(self._folder) :] or "./")
            return []
        if entries.pop(f"{folder}.git", None) and folder != self._folder:
            repository, is_ignored = self._repository(folder, folder), False
        folders = []
        for path, entry in sorted(entries.items()):
            path += "/" if entry.is_dir(follow_symlinks=False) else ""
            name, ignored = path[len(self._folder) :], is_ignored or path in repository.ignored
            if self._is_closed(path):
                self.skipped["closed"].append(name)
            elif ignored and path not in repository.tracked:
                self.skipped["ignored"].append(name)
            elif path[-1] == "/":
                folders.append((path, repository, ignored))
            elif entry.is_file(follow_symlinks=False):
                self.files.append(name)
                if not ignored:
                    repository.files.append(name)
            else:
                self.skipped["link" if entry.is_symlink() else "special"].append(name + "/" * os.path.isdir(path))
        return folders

    def _repository(self, top: str, folder: str) -> _Repository:
        """Ask git about a folder in the work tree at `top`, which need not be a repository."""
        below = ("--", folder.removeprefix(top) or ".")
        ours = self._stack.enter_context(_empty_repository(top))
        status = self._git(top, ours, "status", "--porcelain", "-z", "-uall", "--ignored=matching", *below)
        repository = _Repository(set(), set(), [])
        if self._outline:
            # A NUL picks out UTF-16 and UTF-32, which an outline cannot match.
            search = ("-P", "-e", f"(*LF){self._outline}|\\x00")
            sieve = self._git(top, ours, "grep", "--no-index", "--exclude-standard", "-laz", *search, *below)
            self._sieves.append((top, sieve, repository))
        repository.ignored.update(top + line[3:] for line in status.paths() or () if line.startswith("!!"))
        if repository.ignored and os.path.exists(theirs := f"{top}.git"):
            for path in self._git(top, theirs, "ls-files", "-ciz", "--exclude-standard", *below).paths() or ():
                leading = (path[: at + 1] for at, character in enumerate(path) if character == "/")
                repository.tracked.update(top + one for one in (path, *leading))
        return repository

    def _git(self, top: str, git_dir: str, *arguments: str) -> _Git:
        return _Git(self._host, self._stack, top, git_dir, *arguments)


def _top_of(folder: str) -> str:
    for parent in (Path(folder), *Path(folder).parents):
        if parent.name == ".git":
            break
        if os.path.exists(parent / ".git"):
            return os.path.join(parent, "")
    return folder


@contextmanager
def _empty_repository(top: str) -> Iterator[str]:
    """A git folder of ours for the work tree at `top`. The settings of a stranger's could have git run anything."""
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        Path(folder, "objects").mkdir()
        Path(folder, "refs").mkdir()
        Path(folder, "HEAD").write_text("ref: refs/heads/main\n")
        Path(folder, "info").symlink_to(f"{top}.git/info")
        yield folder
