"""`write` and `edit`."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from hookspecs import Context, Host, ToolError
from hookspecs.diffs import unified
from plugins_builtin.coding.encoding import MAX_CHANGED, is_binary
from plugins_builtin.coding.matching import changes_for, line_of, nearest
from plugins_builtin.coding.reading import notebook_in, open_or_suggest
from plugins_builtin.coding.seen import END, START, Seen, digest
from plugins_builtin.coding.text import Change, TextFile, plain_lines

if TYPE_CHECKING:
    from plugins_builtin.coding.notebooks import Notebook

_LISTED = 10
_PLACEHOLDER = (
    r"(?m)^\[Lines \d+-\d+ of .*\]$|^\[\d+ of \d+ characters are left out here\.|\[redacted [^\]\n]{0,300}+\]"
)
"""What the harness puts in a result beside a file's text, or in place of some."""


class Replacement(msgspec.Struct, forbid_unknown_fields=True):
    old: str
    new: str
    replace_all: bool = False


class _Identity(msgspec.Struct, frozen=True):
    """What a file has besides its text."""

    links: int
    owner: tuple[int, int]
    mode: int
    attributes: frozenset[str]


def write(ctx: Context, host: Host, path: str, content: str) -> str:
    """Create a file, with its folders, or replace all of one that you have read. Use edit to change a part."""
    seen, data, kept = Seen(ctx, host), content.encode(), ""
    old, identity = _existing(host, path)
    if old and old != data:
        _check_seen(seen, path, old)
        file = TextFile(path, old)
        if added := set(re.findall(_PLACEHOLDER, content)) - set(re.findall(_PLACEHOLDER, file.plain)):
            raise ToolError(f"{min(added)!r} is a note of the harness's, not the text of {path}. Use edit.")
        data = file.rewritten(content)
        kept = f" It keeps its {' and '.join(file.hidden)}." if data != content.encode() else ""
    lost = _replace(host, path, data, identity)
    seen.note(path, data)
    return f"Wrote {len(content)} character{'s' * (len(content) != 1)} to {path}.{kept}{lost}"


def edit(
    ctx: Context,
    host: Host,
    path: str,
    old: Annotated[str | None, "The exact text to replace"] = None,
    new: str | None = None,
    replace_all: Annotated[bool, "Replace every occurrence; otherwise there must be exactly one"] = False,
    edits: Annotated[list[Replacement], "Several replacements, in place of old and new. All are made or none"] = [],  # noqa: B006
) -> str:
    """Replace pieces of a text file, or of a notebook's cells."""
    before, identity = _read(host, path)
    replacements = _replacements(old, new, replace_all, edits)
    previewed = host.memo.pop(f"previewed {path}", None)
    if previewed and previewed != digest(before) and any(one.replace_all for one in replacements):
        raise ToolError(f"{path} has changed since this edit was shown for approval. Read it, and ask again.")
    after, done = _after_edit(path, before, replacements)
    lost, seen = _replace(host, path, after, identity), Seen(ctx, host)
    if (known := seen.of(path)) and known.digest == digest(before):
        seen.note(path, after, START, START if known.first_unseen else END)
    return f"{done}{lost}"


def preview_write(host: Host, path: str, content: str) -> str | None:
    with suppress(ToolError):  # the call itself will say what is wrong
        old = _existing(host, path)[0]
        return unified(f"[{len(old):,} bytes of data]\n" if is_binary(old) else TextFile(path, old).plain, content)
    return None


def preview_edit(
    host: Host, path: str, old: str | None, new: str | None, replace_all: bool, edits: list[Replacement]
) -> str | None:
    with suppress(ToolError):  # the call itself will say what is wrong
        before = _read(host, path)[0]
        host.memo[f"previewed {path}"] = digest(before)  # replace_all would reach what is added while the person reads
        after, _ = _after_edit(path, before, _replacements(old, new, replace_all, edits))
        return unified(TextFile(path, before).plain, TextFile(path, after).plain)
    return None


def _after_edit(path: str, before: bytes, replacements: list[Replacement]) -> tuple[bytes, str]:
    """The new bytes, and what to tell the model."""
    file, notebook = TextFile(path, before), notebook_in(path, before)
    if notebook and not _is_outside_cells(notebook, file, replacements):
        sources, done = _edited_cells(path, notebook, replacements)
        return file.rewritten(notebook.with_sources(sources)), done
    after, done = _edited(path, file, replacements)
    if notebook and not notebook_in(path, after):
        raise ToolError(f"That would leave {path} no longer a notebook. Give the text as its cells show it.")
    return after, done


def with_all_text(args: dict[str, Any]) -> dict[str, Any]:
    """An edit's arguments, with the text of all its `edits` in `old` and `new` too, where guards look for it."""
    edits = args.get("edits")
    if not isinstance(edits, list):
        return args
    if args.get("old"):
        first = {name: args[name] for name in ("old", "new", "replace_all") if name in args}
        edits = edits if first in edits else [first, *edits]
        args = args | {"replace_all": False}
    try:
        return args | _all_text(msgspec.convert(edits, list[Replacement])) | {"edits": edits}
    except msgspec.ValidationError:
        return args  # the check of the arguments says what is wrong


def _all_text(edits: list[Replacement]) -> dict[str, str]:
    return {"old": "\n".join(one.old for one in edits), "new": "\n".join(one.new for one in edits)}


def _replacements(old: str | None, new: str | None, replace_all: bool, edits: list[Replacement]) -> list[Replacement]:
    if edits and {"old": old, "new": new} != _all_text(edits):
        raise ToolError("A plugin has rewritten this call, which it can do only for one replacement. Make each alone.")
    if old is None or new is None:
        raise ToolError('Give old and new, or edits: [{"old": "…", "new": "…"}].')
    edits = edits or [Replacement(old, new)]
    if not all(one.old for one in edits):
        raise ToolError("old is empty. To add text, give a neighbouring line in both old and new, or use write.")
    if all(one.old == one.new for one in edits):
        raise ToolError("old and new are the same, so nothing would change.")
    return [Replacement(plain_lines(one.old), plain_lines(one.new), one.replace_all or replace_all) for one in edits]


def _edited(path: str, file: TextFile, replacements: list[Replacement]) -> tuple[bytes, str]:
    """Replacements are each sought in the file as it is or, if they do not fit so, in the result of the one before.

    Models write them in both ways.
    """
    with suppress(ToolError):
        changes = sorted(change for one in replacements for change in _changes(path, file.plain, one))
        if all(one.end <= other.start and one.start < other.start for one, other in pairwise(changes)):
            lines = [*map(str, dict.fromkeys(line_of(file.plain, change.start) for change in changes[:_LISTED]))]
            place = f", at line{'s' * (len(lines) > 1)} {', '.join(lines)}{' and more' * (len(changes) > _LISTED)}"
            return _changed(path, file, changes), _report(len(changes), path + place)
    count = 0
    for index, one in enumerate(replacements):
        with _naming(index, replacements):
            data = _changed(path, file, changes := _changes(path, file.plain, one))
        file, count = TextFile(path, data), count + len(changes)
    return data, _report(count, path)


def _changes(name: str, text: str, one: Replacement) -> list[Change]:
    return changes_for(name, text, one.old, one.new, everywhere=one.replace_all)


def _changed(path: str, file: TextFile, changes: list[Change]) -> bytes:
    if len(file.plain) + sum(len(new) - (end - start) for start, end, new in changes) > MAX_CHANGED:
        raise ToolError(f"{path} would be larger than {MAX_CHANGED >> 20} MiB.")
    return file.changed(changes)


def _is_outside_cells(notebook: Notebook, file: TextFile, replacements: list[Replacement]) -> bool:
    """Whether the text is the notebook's own JSON, as `grep` shows it."""
    first = replacements[0].old
    return first in file.plain and not any(first in source for source in notebook.sources)


def _edited_cells(path: str, notebook: Notebook, replacements: list[Replacement]) -> tuple[list[str], str]:
    sources, count = list(notebook.sources), 0
    for index, one in enumerate(replacements):
        with _naming(index, replacements):
            if not (cells := [at for at, source in enumerate(sources) if one.old in source]):
                raise ToolError(f"No cell of {path} holds that text. {nearest(notebook.shown(), one.old, one.new)}")
            if len(cells) > 1 and not one.replace_all:
                numbers = ", ".join(str(at + 1) for at in cells[:_LISTED])
                raise ToolError(f"{path} holds that text in cells {numbers}. Give more of it, or set replace_all.")
            for at in cells:
                cell = TextFile(name := f"Cell {at + 1} of {path}", sources[at].encode(errors="replace"))
                changes = _changes(name, cell.plain, one)
                sources[at], count = _changed(path, cell, changes).decode(), count + len(changes)
    return sources, _report(count, f"the cells of {path}. Their outputs are as they were")


@contextmanager
def _naming(index: int, replacements: list[Replacement]) -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        if len(replacements) == 1:
            raise
        raise ToolError(f"Nothing was changed. Replacement {index + 1} of {len(replacements)}: {error}") from error


def _report(count: int, place: str) -> str:
    return f"Replaced {count} occurrence{'s' * (count > 1)} in {place}."


def _check_seen(seen: Seen, path: str, data: bytes) -> None:
    if is_binary(data):
        raise ToolError(f"{path} is a binary file. To put text in its place, remove it first.")
    if (known := seen.of(path)) is None:
        raise ToolError(f"{path} already exists, and you have not read it. Read it first, or use edit.")
    if known.digest != digest(data):
        raise ToolError(f"{path} has changed since you read it. Read it again and keep those changes, or use edit.")
    if not known.spans:
        raise ToolError(f"You have not been shown all of {path} as it really is, so some would be lost. Use edit.")
    if unseen := known.first_unseen:
        onward = f"offset={unseen[0]}" + f", column={unseen[1]}" * (unseen[1] > 1)
        raise ToolError(f"You have read only a part of {path}. Read the rest, from {onward}, or use edit.")


def _existing(host: Host, path: str) -> tuple[bytes, _Identity | None]:
    return _read(host, path) if os.path.isfile(host.files.resolve(path)) else (b"", None)


def _read(host: Host, path: str) -> tuple[bytes, _Identity]:
    with open_or_suggest(host, path) as file:
        if (size := os.fstat(file.fileno()).st_size) > MAX_CHANGED:
            raise ToolError(f"{path} is larger than {MAX_CHANGED >> 20} MiB. Change it with a command.")
        return file.read(size + 1), _identity(file.fileno())


def _replace(host: Host, path: str, data: bytes, before: _Identity | None) -> str:
    """Write a file. The result names what it had besides its text and has no longer."""
    host.files.write(path, data)
    if before is None:
        return ""
    after = _identity(host.files.resolve(path))
    lost = []
    if before.links > 1:
        lost.append(f"its hard links (it had {before.links} names, and the others still have the old text)")
    if after.owner != before.owner:
        lost.append(f"its owner and group ({before.owner[0]}:{before.owner[1]})")
    if after.mode != before.mode:
        lost.append(f"its mode ({before.mode:o})")
    if attributes := before.attributes - after.attributes:
        lost.append(f"its extended attributes ({', '.join(sorted(attributes))})")
    return f" Not kept: {', '.join(lost)}." if lost else ""


def _identity(file: int | str) -> _Identity:
    status, attributes = os.stat(file), []
    if sys.platform == "linux":
        with suppress(OSError):
            attributes = os.listxattr(file)
    return _Identity(
        status.st_nlink, (status.st_uid, status.st_gid), stat.S_IMODE(status.st_mode), frozenset(attributes)
    )
