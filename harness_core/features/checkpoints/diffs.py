"""Changes as a person reads them."""

from collections.abc import Callable, Sequence

from harness_core.features.checkpoints.results import FileDiff
from harness_core.features.checkpoints.steps import PathChange, PathState, shown
from hookspecs.diffs import unified

_MAX_LINES = 100_000

type Reader = Callable[[bytes, PathState], bytes | None]
"""Gives the content that a path had, if that is kept."""


def file_diff(changes: Sequence[PathChange], read: Reader, cwd: str) -> FileDiff | None:
    """Of one path's changes, in order. A folder has none."""
    changes = [change.replace(before=_file(change.before), after=_file(change.after)) for change in changes]
    if not (changes := [change for change in changes if change.entries]):
        return None
    name = shown(changes[0].path, cwd)
    diff = "".join(_unified(name, change, read) for change in changes)
    return FileDiff(name, "deleted" if not changes[-1].after else "modified" if changes[0].before else "added", diff)


def _file(entry: PathState | None) -> PathState | None:
    return None if entry and entry.is_folder else entry


def _unified(name: str, change: PathChange, read: Reader) -> str:
    before, after = change.before, change.after
    label = name.lstrip("/") if name.isprintable() else ascii(name)[1:-1]
    head = f"--- {f'a/{label}' if before else '/dev/null'}\n+++ {f'b/{label}' if after else '/dev/null'}\n"
    if before and after and before.mode != after.mode:
        head = f"old mode {before.mode:o}\nnew mode {after.mode:o}\n{head}"
    if change.dated is not None:  # it may hold secrets
        return f"{head}The contents are not shown.\n"
    old, new = (read(change.path, entry) if entry else b"" for entry in (before, after))
    if old is None or new is None:
        return f"{head}The contents are not kept.\n"
    if old == new:
        return head
    if b"\0" in old or b"\0" in new:
        return f"{head}Binary files differ.\n"
    if max(old.count(b"\n"), new.count(b"\n")) > _MAX_LINES:
        return f"{head}The file has more than {_MAX_LINES:,} lines, so its changes are not shown.\n"
    return head + unified(old.decode(errors="backslashreplace"), new.decode(errors="backslashreplace"))
