"""The files below a folder that git would not ignore, and those of them that may hold a match.

git does the slow parts, on every core: it says what is ignored and which files hold a pattern's outline. All that it
says only narrows a search. What the model is shown is read again through the host, which keeps closed files closed.
"""

import os
import re
from bisect import bisect_left
from collections import defaultdict, deque
from contextlib import ExitStack

import msgspec

from hookspecs import Host
from plugins_builtin.coding.git import NO_SETTINGS, GitCommand, empty_repository, top_of
from plugins_builtin.coding.reading import is_notebook

_FEW_FILES = 100
"""So many are read sooner than git starts."""
_ESCAPED_IN_JSON = re.compile(r"\\x(?:09|22|5c|[89a-f])")
"""In an outline: a tab, a quote, a backslash or what is not ASCII, which a notebook's bytes may not hold."""


class _Entries(msgspec.Struct, frozen=True):
    files: list[str]
    folders: list[str]
    others: list[str]
    has_git: bool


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
        self._listed: dict[str, _Entries] = {}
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
            if (holding := sieve.records()) is not None and not sieve.has_complained:
                ruled_out |= set(repository.files) - {(top + path)[len(self._folder) :] for path in holding}
        if _ESCAPED_IN_JSON.search(self._outline or ""):
            ruled_out = {file for file in ruled_out if not is_notebook(file)}
        return [file for file in files if file not in ruled_out]

    def _enter(self, folder: str, repository: _Repository, is_ignored: bool) -> list[tuple[str, _Repository, bool]]:
        """Take in a folder's files, and return its folders."""
        start = len(self._folder)
        if (listing := self._listed.pop(folder, None) or _listing(folder)) is None:
            self.skipped["unreadable"].append(folder[start:] or "./")
            return []
        if listing.has_git and folder != self._folder:
            repository, is_ignored = self._repository(folder, folder), False
        files, folders, others = kinds = listing.files, listing.folders, listing.others
        paths = files + folders + others
        ignored = set(paths) if is_ignored else repository.ignored.intersection(paths)
        left_out = dict.fromkeys(ignored - repository.tracked, "ignored")
        if left_out := left_out | dict.fromkeys(filter(self._is_closed, paths), "closed"):
            for path in sorted(left_out):
                self.skipped[left_out[path]].append(path[start:])
            files, folders, others = ([path for path in some if path not in left_out] for some in kinds)
        names = [path[start:] for path in files]
        self.files += names
        repository.files.extend([path[start:] for path in files if path not in ignored] if ignored else names)
        for path in others:
            self.skipped["link" if os.path.islink(path) else "special"].append(path[start:] + "/" * os.path.isdir(path))
        return [(path, repository, path in ignored) for path in folders]

    def _repository(self, top: str, folder: str) -> _Repository:
        """Ask git about a folder in the work tree at `top`, which need not be a repository."""
        below = ("--", folder.removeprefix(top) or ".")
        ours = self._stack.enter_context(empty_repository(top))
        status = self._git(top, ours, "status", "--porcelain", "-z", "-unormal", "--ignored=matching", *below)
        index = self._git(top, theirs, "ls-files", "-z", *below) if os.path.exists(theirs := f"{top}.git") else None
        repository = _Repository(set(), set(), [])
        if self._outline:
            # A NUL picks out UTF-16 and UTF-32, which an outline cannot match.
            search = ("-P", "-e", f"(*LF){self._outline}|\\x00")
            sieve = self._git(top, ours, "grep", "--no-index", "--exclude-standard", "-laz", *search, *below)
            self._sieves.append((top, sieve, repository))
        self._list_ahead(folder, status)
        ignored = [line[3:] for line in status.records() or () if line.startswith("!!")]
        repository.ignored.update(top + path for path in ignored)
        for path in _at_or_below(ignored, index.records() or []) if ignored and index else ():
            leading = (path[: at + 1] for at, character in enumerate(path) if character == "/")
            repository.tracked.update(top + one for one in (path, *leading))
        return repository

    def _list_ahead(self, folder: str, command: GitCommand) -> None:
        """While git works, list the nearest folders. Some may turn out to be ignored."""
        pending = deque([folder])
        while pending and not command.has_spoken:
            self._host.sleep(0)
            if listing := self._listed.get(folder := pending.popleft()) or _listing(folder):
                self._listed[folder] = listing
                pending += listing.folders

    def _git(self, top: str, git_dir: str, *arguments: str) -> GitCommand:
        return GitCommand(self._host, self._stack, top, *arguments, variables=NO_SETTINGS | {"GIT_DIR": git_dir})


def _listing(folder: str) -> _Entries | None:
    files, folders, others, has_git = [], [], [], False
    try:
        for entry in os.scandir(folder):
            if entry.name == ".git":
                has_git = True
            elif entry.is_file(follow_symlinks=False):
                files.append(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(f"{entry.path}/")
            else:
                others.append(entry.path)
    except OSError:
        return None
    return _Entries(sorted(files), sorted(folders), sorted(others), has_git)


def _at_or_below(places: list[str], paths: list[str]) -> list[str]:
    """Of these paths. A place that is a folder ends in a slash."""
    paths.sort()
    ends = (place[:-1] + "0" if place.endswith("/") else place + "\0" for place in places)  # 0 follows the slash
    spans = (
        paths[bisect_left(paths, place) : bisect_left(paths, end)] for place, end in zip(places, ends, strict=True)
    )
    return [path for span in spans for path in span]
