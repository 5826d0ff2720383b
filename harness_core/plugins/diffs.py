"""How the files of two versions of a plugin differ."""

import os
import stat
from collections.abc import Collection, Iterator
from importlib.util import decode_source
from pathlib import Path, PurePath
from typing import Literal

from harness_core.plugins.plugin import Plugin
from hookspecs.frozen import Frozen

MAX_FILE = 512 << 10
MAX_FILE_LINES = 5_000
MAX_LINES = 20_000
_INSTRUCTING = ("skill", "prompt", "rule", "agent")


class FileChange(Frozen, frozen=True):
    """`diff` holds the lines of a unified diff, as the plugin wrote them. `note` is ours, and says what they do not."""

    path: str
    status: Literal["added", "removed", "changed"]
    diff: tuple[str, ...] = ()
    note: str = ""
    complete: bool = True
    """Whether the diff and the note tell all of the change."""


def compare(
    old: Path, old_files: Collection[str], new: Path, new_files: Collection[str], room: int = MAX_LINES
) -> Iterator[FileChange]:
    """Code comes first, so that no amount of other text can use up the `room`, in lines, for it."""
    before, after = set(old_files), set(new_files)
    for path in sorted(before | after, key=lambda path: (not path.endswith(".py"), path)):
        pair = old / path if path in before else None, new / path if path in after else None
        if pair[0] and pair[1] and _same(pair[0], pair[1]):
            continue
        change = _change(path, *pair, room)
        room -= len(change.diff)
        yield change


def instruction_changes(old: Plugin, new: Plugin) -> tuple[FileChange, ...]:
    """How the skills, with their other files, and the prompts, rules and agents of two versions differ."""
    assert old.path and new.path
    if not new.description.has_code:  # no review need follow, and a skill can point to any file
        return tuple(compare(old.path, old.files, new.path, new.files))
    items = [item for each in (old, new) for item in each.description.contributions if item.kind in _INSTRUCTING]
    places = {
        PurePath(item.path).parent if item.kind == "skill" else PurePath(item.path) for item in items if item.path
    }

    def among(plugin: Plugin) -> list[str]:
        return [path for path in plugin.files if not places.isdisjoint((PurePath(path), *PurePath(path).parents))]

    return tuple(compare(old.path, among(old), new.path, among(new)))


def _same(old: Path, new: Path) -> bool:
    import filecmp

    if old.is_symlink() or new.is_symlink():
        return _kind(old) == _kind(new)
    return _kind(old) == _kind(new) and filecmp.cmp(old, new, shallow=False)


def _kind(path: Path) -> str:
    if path.is_symlink():
        return f"a link to {os.readlink(path)}"
    return "executable" if path.stat().st_mode & stat.S_IXUSR else "not executable"


def _change(path: str, old: Path | None, new: Path | None, room: int) -> FileChange:
    if new is None:
        return FileChange(path, "removed", *_shown(old, None, room)[:2])
    diff, note, complete = _shown(old, new, room)
    if _kind(new) != (_kind(old) if old else "not executable"):
        note = ", ".join(filter(None, (f"now {_kind(new)}", note)))
    elif old and complete and not diff:
        note = "only line endings or the encoding differ"
    return FileChange(path, "changed" if old else "added", diff, note, complete)


def _shown(old: Path | None, new: Path | None, room: int) -> tuple[tuple[str, ...], str, bool]:
    from hookspecs.diffs import unified_lines

    if room <= 0:
        return (), "not shown: the diff is too long", False
    try:
        before, after = _lines(old), _lines(new)
    except ValueError, SyntaxError, LookupError:
        return (), "not shown: it is not text", False
    if before is None or after is None:
        return (), "not shown: it is too long", False
    return tuple(unified_lines(before, after)), "", True


def _lines(path: Path | None) -> list[str] | None:
    """Python source is decoded as Python will decode it, so that an odd `coding` line hides nothing."""
    if path is None or path.is_symlink():
        return []
    if path.stat().st_size > MAX_FILE:
        return None
    if b"\0" in (content := path.read_bytes()):
        raise ValueError("not text")
    text = decode_source(content) if path.suffix == ".py" else content.decode().replace("\r\n", "\n")
    lines = text.removesuffix("\n").split("\n") if text else []
    return lines if len(lines) <= MAX_FILE_LINES else None
