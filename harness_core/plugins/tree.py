"""A plugin's files: which ones count, their hash, and copying exactly those."""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from harness_core.errors import PluginError
from harness_core.storage.roots import SOURCE_RECORD
from harness_core.storage.walk import walk

MAX_FILES = 100_000
MAX_BYTES = 4 << 30

DEPENDENCIES = ".harness-deps"
RECORD = SOURCE_RECORD
"""Both are the harness's own, at the top of a plugin's folder. A source can never supply them."""

NODE_MODULES = "node_modules"
_OUR_NODE_MODULES = f"{DEPENDENCIES}/{NODE_MODULES}"

PACKAGES = ".packages"
"""Where the whole plugins lie among a workspace's dependencies."""

Verdict = Callable[[os.DirEntry[str]], bool | None]

_NEVER = {".git", ".hg", ".venv", "venv", ".tox", ".nox", ".DS_Store", "__pycache__", ".hypothesis"}
_NEVER_ENDING = (".pyc", ".pyo", ".egg-info", ".mypy_cache", ".pytest_cache", ".ruff_cache")
_LICENCE = r"(?i)(licen[cs]e|copying|notice)(-\w+)?(\.md|\.txt)?"
_ALWAYS = {
    *("pyproject.toml", "harness.toml", "mcp.json", ".mcp.json", ".gitignore", "package.json", "SKILL.md", "skill.md"),
    *(".claude-plugin", "plugin.json", "marketplace.json", "entry.json", "hooks", "hooks.json"),
}


class Selection(NamedTuple):
    """Relative paths. Adding or removing a file changes one of `folders`."""

    files: list[str]
    folders: list[str]


def as_source(entry: os.DirEntry[str]) -> bool | None:
    """What git would keep, and every manifest."""
    if entry.name in _NEVER or entry.name.endswith(_NEVER_ENDING):
        return False
    return True if entry.name in _ALWAYS else None


def as_unignored(entry: os.DirEntry[str]) -> bool:
    """As `as_source` with no ignore rules, so that a guard which a person keeps out of git still counts."""
    return as_source(entry) is not False


def as_wheel(entry: os.DirEntry[str]) -> bool:
    """All but bytecode, which would run in the place of the source that a person can read."""
    return entry.name != "__pycache__" and not entry.name.endswith((".pyc", ".pyo"))


def select(folder: Path, verdict: Verdict | None = None) -> Selection:
    """The files that count. By default, ignore rules apply unless the folder is an unpacked wheel."""
    selection, size, top = Selection([], ["."]), 0, str(folder)
    keeps = verdict or (as_wheel if _is_wheel(folder) else as_source)
    ours = {f"{top}/{name}".lower() for name in (DEPENDENCIES, RECORD)}
    if os.path.islink(link := f"{top}/{NODE_MODULES}") and os.readlink(link) == _OUR_NODE_MODULES:
        ours.add(link.lower())
    for entry in walk(top, lambda entry: entry.path.lower() not in ours and keeps(entry)):
        path = entry.path[len(top) + 1 :]
        if not path.isprintable():
            raise PluginError(f"The file name {path!r} has characters that cannot be shown.")
        if entry.is_dir(follow_symlinks=False):
            selection.folders.append(path)
        elif not (entry.is_symlink() or entry.is_file()):
            raise PluginError(f"{path} is not a regular file.")
        elif not entry.is_symlink() or keeps_link(Path(entry.path), folder):
            selection.files.append(path)
            size += entry.stat(follow_symlinks=False).st_size
        check_limits(len(selection.files) + len(selection.folders), size)
    selection.files.sort()
    return selection


def keeps_link(link: Path, folder: Path) -> bool:
    """Refuse a link that leads out of the plugin. One to a monorepo's shared licence is only left out."""
    if Path(os.path.realpath(link)).is_relative_to(os.path.realpath(folder)) and not link.readlink().is_absolute():
        return True
    if not re.fullmatch(_LICENCE, link.name):
        raise PluginError(f"The link {str(link.relative_to(folder))!r} leads out of the plugin's folder.")
    return False


def link_node_modules(folder: Path) -> None:
    """Link `node_modules` to the plugin's npm packages. The link is not hashed, but all that it leads to is."""
    if (folder / _OUR_NODE_MODULES).is_dir() and not os.path.lexists(folder / NODE_MODULES):
        (folder / NODE_MODULES).symlink_to(_OUR_NODE_MODULES)


def steps(path: str) -> Iterator[str]:
    """`a`, `a/b` and `a/b/c` for `a/b/c`."""
    return accumulate(path.split("/"), "{}/{}".format)


def check_limits(count: int, size: int) -> None:
    if count > MAX_FILES or size > MAX_BYTES:
        raise PluginError(f"A plugin may have at most {MAX_FILES:,} files and {MAX_BYTES >> 30} GiB.")


def digest(folder: Path, files: Iterable[str]) -> str:
    """The BLAKE3 hash of the files' relative paths, run bits and contents."""
    whole = blake3()
    for path in files:
        full, content = f"{folder}/{path}", blake3()
        mode = os.lstat(full).st_mode
        if stat.S_ISLNK(mode):
            content.update(os.fsencode(os.readlink(full)))
        else:
            for block in _blocks(full):
                content.update(block)
        kind = b"l" if stat.S_ISLNK(mode) else b"x" if mode & stat.S_IXUSR else b"-"
        whole.update(kind + os.fsencode(path) + b"\0" + content.digest())
    return whole.hexdigest()


def joined(own: str, dependencies: str | None) -> str:
    """A plugin's hash, from those of its own files and of its dependencies."""
    return blake3(f"+{own}{dependencies}".encode()).hexdigest() if dependencies else own


def copy(source: Path, files: Collection[str], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for folder in {os.path.dirname(path) for path in files}:
        os.makedirs(f"{target}/{folder}", exist_ok=True)
    for path in files:
        old, new = f"{source}/{path}", f"{target}/{path}"
        if stat.S_ISLNK(mode := os.lstat(old).st_mode):
            os.symlink(os.readlink(old), new)
        else:
            with open(new, "wb") as file:
                file.writelines(_blocks(old))
            os.chmod(new, 0o755 if mode & stat.S_IXUSR else 0o644)


def _is_wheel(folder: Path) -> bool:
    return any(name.endswith(".dist-info") and (folder / name / "WHEEL").exists() for name in os.listdir(folder))


def _blocks(path: str) -> Iterator[bytes]:
    """A link or a pipe that has taken the file's place is not followed or waited on."""
    with open(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            yield block
