"""The trust screen. Whatever a plugin wrote is spelt out and indented, on wrapped lines too, so that it can hide
nothing and cannot pass for our own lines, which start at the margin."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from harness_core.display.amounts import counted
from harness_core.display.plugin_text import FINDING_KINDS, finding, permissions, replaced
from harness_core.display.safe import escape_invisible
from harness_core.plugins.plugin import Finding
from harness_core.plugins.review import MAX_FINDINGS, Changes, Difference, FileChange, Review
from harness_core.storage.text import as_text

_MAX_FILES = 200
_MAX_SUMMARY = 300
_OPENLY = "The search finds what is done openly. It cannot tell that a plugin is safe."


def lines(review: Review) -> Iterator[str]:
    """Changes of dependencies and permissions come first, and again last, where no length of diff can push them off."""
    yield from _field("Plugin", f"{review.id} {review.version[:40]}")
    yield from _list("From", review.sources)
    if changes := review.changes:
        yield from _field("Last trusted", f"{changes.version[:40]} {changes.hash[:12]}")
        yield from _list("Dependency changes", map(_change, changes.dependencies))
        yield from _list("Permission changes", map(_change, changes.permissions))
        yield from file_changes(changes.files)
        if changes.dependency_files:
            yield f"… and {changes.dependency_files} files of the dependencies."
    else:
        yield from _list(f"Files ({len(review.files)})", review.files[:_MAX_FILES])
        if len(review.files) > _MAX_FILES:
            yield f"… and {len(review.files) - _MAX_FILES} more files."
    yield from findings(review.findings, MAX_FINDINGS)
    yield ""
    yield from _summary(review)


def findings(found: Sequence[Finding], each_kind: int) -> Iterator[str]:
    """`each_kind` is where the search stopped listing."""
    yield from _list("Findings", map(finding, found))
    if each_kind in Counter(each.kind for each in found).values():
        yield f"Only the first {each_kind} of each kind are listed."
    yield _OPENLY


def file_changes(files: Sequence[FileChange]) -> Iterator[str]:
    yield f"File changes ({len(files)}):"
    for change in files:
        yield from _wrapped(_heading(change), "  ", "    ")
        for line in change.diff:
            yield from _wrapped(line[1:], f"  | {line[0]}", f"  : {line[0]}")


def _summary(review: Review) -> Iterator[str]:
    yield f"Read it in: {escape_invisible(review.path)}"  # like the hash, it is ours and is there to be copied
    yield from _list("Dependencies", (" ".join(item) for item in review.dependencies.items()))
    scripts = ("Scripts in this folder that it runs, which you trust too", review.scripts)
    for title, items in (("Problems", review.problems), ("Take care", review.cautions), scripts):
        if items:
            yield from _list(title, items)
    if review.findings:
        kinds = dict.fromkeys(FINDING_KINDS[each.kind] for each in review.findings)
        yield from _field("Findings above", ", ".join(kinds))
    if review.replaces:
        yield from _field("Replaces built-in tools", replaced(review.replaces))
    yield from _field("Permissions", permissions(review.permissions))
    if len(permissions(review.permissions)) > _MAX_SUMMARY:  # a long path must not push the rest off the screen
        yield from _field("In short, it asks for", ", ".join(msgspec.to_builtins(review.permissions)))
    if (granted := permissions(review.grants)) != "none":
        yield from _field("Granted by you", granted)
    if (revoked := permissions(review.revoked)) != "none":
        yield from _field("Revoked by you", revoked)
    if review.unconfined:
        yield from _list("NOT CONFINED on this system", review.unconfined)
    if review.changes:
        yield from _field("Changed", _tally(review.changes))
    elif review.new_powers:
        yield from _list("Its files are as you trusted them, but this release also gives it", review.new_powers)
    elif review.trust == "changed":
        yield "It has changed since it was trusted. The earlier copy is gone, so there is no diff."
    yield f"Hash: {review.hash}"


def _heading(change: FileChange) -> str:
    return f"{change.status} {change.path}" + (f" ({change.note})" if change.note else "")


def _tally(changes: Changes) -> str:
    unseen = sum(not change.complete for change in changes.files)
    named = (("permissions", changes.permissions), ("dependencies", changes.dependencies))
    parts = [f"{what} ({', '.join(item.name for item in items)[:_MAX_SUMMARY]})" for what, items in named if items]
    files = counted(len(changes.files), "file")
    return ", ".join([*parts, files + (f", of which {unseen} could not be shown" if unseen else "")])


def _change(change: Difference) -> str:
    before, after = as_text(change.before), as_text(change.after)
    if change.before is None or change.after is None:
        return f"+ {change.name} {after}" if change.before is None else f"- {change.name} {before}"
    return f"~ {change.name} {before} -> {after}"


def _field(name: str, value: str) -> Iterator[str]:
    return _wrapped(value, f"{name}: ", "    ")


def _list(name: str, items: Iterable[str]) -> Iterator[str]:
    shown = [line for item in items for line in _wrapped(item, "  ", "    ")]
    yield from (f"{name}:", *shown) if shown else (f"{name}: none",)


def _wrapped(text: str, first: str, further: str) -> Iterator[str]:
    """We break long lines ourselves, after a space if we can: the terminal would continue them at the margin."""
    text, start, indent = escape_invisible(text), 0, first
    width = max(shutil.get_terminal_size((120, 0)).columns, 40) - 1
    while True:
        piece = text[start : start + width - len(indent)]
        while len(indent) + _most_columns(piece) > width:
            piece = piece[:-1]
        if start + len(piece) < len(text) and " " in piece[len(piece) // 2 :]:
            piece = piece[: piece.rindex(" ") + 1]
        yield indent + piece
        if (start := start + len(piece)) == len(text):
            return
        indent = further


def _most_columns(text: str) -> int:
    return 2 * len(text) - len(text.encode("ascii", "ignore"))
