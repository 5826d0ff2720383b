"""Walking a folder as git would see it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness_core.storage.globs import IgnoreFile

_MAX_IGNORE_FILE = 1 << 20

_Rules = tuple[tuple[int, "IgnoreFile"], ...]
"""Each ignore file in force, outermost first, with the length of its folder's path."""


def walk(
    folder: str, verdict: Callable[[os.DirEntry[str]], bool | None], top: str | None = None
) -> Iterator[os.DirEntry[str]]:
    """Yield what is below a folder, in a fixed order, without following links. A folder comes before its contents.

    `verdict` keeps an entry (True), drops it (False) or leaves it to the `.gitignore` files (None), which count from
    `top` down, but for one that ignores `folder` itself. A folder that cannot be read is yielded and not entered.
    """
    rules: _Rules = ()
    for parent in reversed(Path(folder).parents):
        if top and parent.is_relative_to(top):
            rules += _rules_of(str(parent))
    pending = [(folder, tuple((start, file) for start, file in rules if not file.ignores(f"{folder[start:]}/")))]
    while pending:
        folder, rules = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except PermissionError, FileNotFoundError:
            continue
        if any(entry.name == ".gitignore" for entry in entries):
            rules += _rules_of(folder)
        kept = [entry for entry in entries if (keep := verdict(entry)) or (keep is None and not _ignored(entry, rules))]
        yield from kept
        pending += [(entry.path, rules) for entry in reversed(kept) if entry.is_dir(follow_symlinks=False)]


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Whether it is one, or a link to one. `is_dir` raises for a link that loops, or leads where we may not look."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def repository_of(folder: Path) -> Path | None:
    """The top of the git repository that holds a folder. git is not asked: a repository can make it run code."""
    path = str(folder)
    while not os.path.exists(f"{path}/.git"):
        if path == (path := os.path.dirname(path)) or not path:
            return None
    return Path(path)


def project_folders(cwd: Path) -> list[Path]:
    """From the top of the repository down. Outside one only the working folder counts: its parents may be anyone's."""
    if (top := repository_of(cwd) or cwd) == cwd:
        return [cwd]
    return [folder for folder in (*reversed(cwd.parents), cwd) if len(folder.parts) >= len(top.parts)]


def _rules_of(folder: str) -> _Rules:
    from harness_core.storage.globs import IgnoreFile

    path = Path(folder, ".gitignore")
    if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)) or path.stat().st_size > _MAX_IGNORE_FILE:
        return ()
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    return ((len(folder.rstrip("/")) + 1, IgnoreFile(lines)),)


def _ignored(entry: os.DirEntry[str], rules: _Rules) -> bool:
    suffix = "/" if entry.is_dir(follow_symlinks=False) else ""
    for start, file in reversed(rules):
        if (ignored := file.ignores(entry.path[start:] + suffix)) is not None:
            return ignored
    return False
