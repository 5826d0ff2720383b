"""The files below a folder that git would not ignore, and those of them that may hold a match.

git does the slow parts, on every core: it says what is ignored and which files hold a pattern's prefilter. All that it
says only narrows a search. What the model is shown is read again through the host, which keeps closed files closed.
"""

import os
import re
from bisect import bisect_left
from collections import defaultdict, deque
from contextlib import ExitStack, suppress

import msgspec

from hookspecs import Host
from plugins_builtin.coding.git import GitCommand, empty_repository, top_of
from plugins_builtin.coding.reading import is_notebook

_GREP = ("grep", "--no-index", "--no-recurse-submodules", "--no-color", "-lazPe")
_HISTORIES = {".git", ".hg", ".svn", ".jj", ".sl"}
_FEW_FILES = 100
"""Up to this many, reading the files is faster than waiting for git."""
_PATIENCE = 5
"""Seconds that git gets once every folder has been listed here, which is more work than it has to do."""
_ESCAPED_IN_JSON = re.compile(r"\\x(?:09|22|5c|[89a-f])")
"""In a prefilter: a tab, a quote, a backslash or what is not ASCII, which a notebook's bytes may not hold."""


class _Entries(msgspec.Struct, frozen=True):
    files: list[str]
    folders: list[str]
    others: list[str]
    has_git: bool


class _Repository(msgspec.Struct, frozen=True):
    """What git knows of one work tree. Paths are absolute, and a folder's ends in a slash."""

    ignored: set[str] = set()
    tracked: set[str] = set()
    """The files that are tracked although a rule ignores them, and the folders that lead to them."""
    files: list[str] = []
    """The files that the walk has found and no rule ignores. Only these does `git grep` look at."""


class Tree:
    """The files below `folder`. `skipped` has what was left out, by reason; all paths are from the folder.

    `prefilter` is a PCRE that a file must hold to be among the `candidates`.
    """

    def __init__(self, host: Host, stack: ExitStack, folder: str, prefilter: str | None) -> None:
        self.files: list[str] = []
        self.skipped: dict[str, list[str]] = defaultdict(list)
        self._host = host
        self._stack = stack
        self._folder = folder
        self._is_closed = host.files.closed_below(folder)
        self._prefilter = prefilter
        self._listed: dict[str, _Entries] = {}
        self._greps: list[tuple[str, GitCommand, _Repository]] = []

    def walk(self) -> None:
        try:
            self._walk_with_git()
        except FileNotFoundError, TimeoutError:  # git is not installed, or waits on a pipe that it takes for a file
            self._start_over()
            self.files = [path.removeprefix(self._folder) for path in self._host.files.walk(self._folder)]

    def candidates(self, files: list[str]) -> list[str]:
        """Of these files, all that may hold a match."""
        ruled_out: set[str] = set()
        for top, grep, repository in self._greps if len(files) > _FEW_FILES else ():
            with suppress(TimeoutError):
                if (holding := grep.records()) is not None and not grep.had_errors:
                    ruled_out |= set(repository.files) - {(top + path)[len(self._folder) :] for path in holding}
        if _ESCAPED_IN_JSON.search(self._prefilter or ""):
            ruled_out = {file for file in ruled_out if not is_notebook(file)}
        return [file for file in files if file not in ruled_out]

    def _walk_with_git(self) -> None:
        top = top_of(self._folder) or self._folder
        self._walk(repository := self._repository(top, self._folder))
        if top != self._folder and self.skipped["ignored"] and not repository.files:  # an ignored folder was asked for
            tracked = self._start_over()
            self._walk(self._repository(self._folder, self._folder))
            self.files = list(dict.fromkeys(self.files + tracked))
        if self.skipped["ignored"] and not self.files:  # its own rules ignore all of it, as a `.venv`'s do
            self._start_over()
            self._walk(_Repository())

    def _start_over(self) -> list[str]:
        """Forget the walk so far, and give its files."""
        found, self.files, self.skipped, self._greps = self.files, [], defaultdict(list), []
        return found

    def _walk(self, repository: _Repository) -> None:
        pending = [(self._folder, repository)]
        while pending:
            self._host.sleep(0)
            pending += reversed(self._enter(*pending.pop()))

    def _enter(self, folder: str, repository: _Repository) -> list[tuple[str, _Repository]]:
        """Take in a folder's files, and return its folders."""
        start = len(self._folder)
        if (listing := self._listed.pop(folder, None) or _listing(folder)) is None:
            self.skipped["unreadable"].append(folder[start:] or "./")
            return []
        if listing.has_git and folder != self._folder:
            repository = self._repository(folder, folder)
        files, folders, others = kinds = listing.files, listing.folders, listing.others
        paths = files + folders + others
        ignored = set(paths) if folder in repository.ignored else repository.ignored.intersection(paths)
        repository.ignored.update(ignored)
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
        return [(path, repository) for path in folders]

    def _repository(self, top: str, folder: str) -> _Repository:
        """Ask git about a folder in the work tree at `top`, which need not be a repository."""
        found = self._ask_git(top, f"{top}.git", folder) if os.path.exists(f"{top}.git") else None
        return found or self._ask_git(top, self._stack.enter_context(empty_repository()), folder) or _Repository()

    def _ask_git(self, top: str, git_folder: str, folder: str) -> _Repository | None:
        """None of these commands compares a file with the index, so no filter runs."""

        def start(*arguments: str, **variables: str) -> GitCommand:
            below = "--exclude-standard", "--", folder.removeprefix(top) or "."
            variables["GIT_DIR"] = git_folder
            return GitCommand(self._host, self._stack, top, *arguments, *below, variables=variables)

        grep = self._prefilter and start(*_GREP, f"(*LF){self._prefilter}|\\x00")  # a prefilter cannot match UTF-16
        listing = start("ls-files", "-z", "--ignored", "--others", "--directory", GIT_INDEX_FILE="")  # tracked ones too
        index = start("ls-files", "-z") if os.path.exists(f"{top}.gitignore") else None  # it is likely to be needed
        self._list_ahead(folder, listing)
        ignored = listing.records(_PATIENCE)
        tracked = (index or start("ls-files", "-z")).records() if ignored != [] else []
        if ignored is None:
            if tracked is None or folder == top:
                return None
            ignored = [folder.removeprefix(top)]  # git fails on a folder inside an ignored one
        repository = _Repository({top + path for path in ignored})
        for path in _at_or_below(ignored, tracked or []):
            leading = (path[: at + 1] for at, character in enumerate(path) if character == "/")
            repository.tracked.update(top + one for one in (path, *leading))
        if grep:
            self._greps.append((top, grep, repository))
        return repository

    def _list_ahead(self, folder: str, command: GitCommand) -> None:
        """While git works, list the nearest folders. Some may turn out to be ignored."""
        pending = deque([folder])
        while pending and not command.is_ready:
            self._host.sleep(0)
            if listing := self._listed.get(folder := pending.popleft()) or _listing(folder):
                self._listed[folder] = listing
                pending += listing.folders


def _listing(folder: str) -> _Entries | None:
    files, folders, others, has_git = [], [], [], False
    try:
        for entry in os.scandir(folder):
            if entry.name in _HISTORIES:
                has_git |= entry.name == ".git"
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
    """Those of the paths that are one of the places or lie below one. A folder ends in a slash."""
    paths.sort()
    spans = ((place, place[:-1] + "0" if place.endswith("/") else place + "\0") for place in places)  # 0 follows /
    return [path for first, end in spans for path in paths[bisect_left(paths, first) : bisect_left(paths, end)]]
