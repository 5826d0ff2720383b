"""The files below a folder that git would not ignore, and those of them that may hold a match.

git does the slow parts, on every core: it says what is ignored and which files hold a pattern's outline. All that it
says only narrows a search. What the model is shown is read again through the host, which keeps closed files closed.
"""

import os
from collections import defaultdict
from contextlib import ExitStack

import msgspec

from hookspecs import Host
from plugins_builtin.coding.git import NO_SETTINGS, GitCommand, empty_repository, top_of

_FEW_FILES = 100
"""So many are read sooner than git starts."""


class _Repository(msgspec.Struct, frozen=True):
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
        self._sieves: list[tuple[str, GitCommand, _Repository]] = []

    def walk(self) -> None:
        try:
            repository = self._repository(top_of(self._folder) or self._folder, self._folder)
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
            if (holding := sieve.records()) is not None:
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
        ours = self._stack.enter_context(empty_repository(top))
        status = self._git(top, ours, "status", "--porcelain", "-z", "-uall", "--ignored=matching", *below)
        repository = _Repository(set(), set(), [])
        if self._outline:
            # A NUL picks out UTF-16 and UTF-32, which an outline cannot match.
            search = ("-P", "-e", f"(*LF){self._outline}|\\x00")
            sieve = self._git(top, ours, "grep", "--no-index", "--exclude-standard", "-laz", *search, *below)
            self._sieves.append((top, sieve, repository))
        repository.ignored.update(top + line[3:] for line in status.records() or () if line.startswith("!!"))
        if repository.ignored and os.path.exists(theirs := f"{top}.git"):
            for path in self._git(top, theirs, "ls-files", "-ciz", "--exclude-standard", *below).records() or ():
                leading = (path[: at + 1] for at, character in enumerate(path) if character == "/")
                repository.tracked.update(top + one for one in (path, *leading))
        return repository

    def _git(self, top: str, git_dir: str, *arguments: str) -> GitCommand:
        return GitCommand(self._host, self._stack, top, *arguments, variables=NO_SETTINGS | {"GIT_DIR": git_dir})
