"""How the files of two versions of a plugin differ."""

import filecmp
import os
import stat
from collections.abc import Collection, Iterator
from importlib.util import decode_source
from pathlib import Path

from harness_core.plugins.plugin import Plugin
from harness_core.plugins.review import FileChange
from harness_core.plugins.tree import steps
from hookspecs.diffs import unified_lines

MAX_FILE = 512 << 10
MAX_FILE_LINES = 5_000
MAX_LINES = 20_000
_INSTRUCTING = ("skill", "prompt", "rule", "agent")


def compare(
    old: Path, old_files: Collection[str], new: Path, new_files: Collection[str], room: int = MAX_LINES
) -> Iterator[FileChange]:
    """Code comes first, so that no amount of other text can use up the `room`, in lines, for it."""
    before, after = set(old_files), set(new_files)
    for path in sorted(before | after, key=lambda path: (not path.endswith(".py"), path)):
        was, now = (f"{old}/{path}" if path in before else None), (f"{new}/{path}" if path in after else None)
        if was and now and _same(was, now):
            continue
        change = _change(path, was, now, room)
        room -= len(change.diff)
        yield change


def instruction_changes(old: Plugin, new: Plugin) -> tuple[FileChange, ...]:
    """How the skills, with their other files, and the prompts, rules and agents of two versions differ."""
    assert old.path and new.path
    if not new.description.has_code:  # no review need follow, and a skill can point to any file
        return tuple(compare(old.path, old.files, new.path, new.files))
    items = [item for each in (old, new) for item in each.description.contributions if item.kind in _INSTRUCTING]
    places = {os.path.dirname(item.path) if item.kind == "skill" else item.path for item in items if item.path}

    def among(plugin: Plugin) -> list[str]:
        return [path for path in plugin.files if "" in places or not places.isdisjoint(steps(path))]

    return tuple(compare(old.path, among(old), new.path, among(new)))


def _same(old: str, new: str) -> bool:
    kind = _kind(old)
    return kind == _kind(new) and (kind.startswith("a link") or filecmp.cmp(old, new, shallow=False))


def _kind(path: str) -> str:
    if stat.S_ISLNK(mode := os.lstat(path).st_mode):
        return f"a link to {os.readlink(path)}"
    return "executable" if mode & stat.S_IXUSR else "not executable"


def _change(path: str, old: str | None, new: str | None, room: int) -> FileChange:
    if new is None:
        return FileChange(path, "removed", *_shown(old, None, room)[:2])
    diff, note, complete = _shown(old, new, room)
    if _kind(new) != (_kind(old) if old else "not executable"):
        note = ", ".join(filter(None, (f"now {_kind(new)}", note)))
    elif old and complete and not diff:
        note = "only line endings or the encoding differ"
    return FileChange(path, "changed" if old else "added", diff, note, complete)


def _shown(old: str | None, new: str | None, room: int) -> tuple[tuple[str, ...], str, bool]:
    if room <= 0:
        return (), "not shown: the diff is too long", False
    try:
        before, after = _lines(old), _lines(new)
    except ValueError, SyntaxError, LookupError:
        return (), "not shown: it is not text", False
    if before is None or after is None:
        return (), "not shown: it is too long", False
    return tuple(unified_lines(before, after)), "", True


def _lines(path: str | None) -> list[str] | None:
    """Python source is decoded as Python will decode it, so that an odd `coding` line hides nothing."""
    if path is None or os.path.islink(path):
        return []
    if os.path.getsize(path) > MAX_FILE:
        return None
    if b"\0" in (content := Path(path).read_bytes()):
        raise ValueError("not text")
    text = decode_source(content) if path.endswith(".py") else content.decode().replace("\r\n", "\n")
    lines = text.removesuffix("\n").split("\n") if text else []
    return lines if len(lines) <= MAX_FILE_LINES else None
