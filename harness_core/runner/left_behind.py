"""Noticing that a session's files did not come with it from another runner."""

import os
from contextlib import suppress
from itertools import islice

from harness_core.storage.walk import walk
from hookspecs import UserMessage

_COMPARED = 1000
_NAMED = 20


def sizes_in(folder: str) -> dict[str, int]:
    """Of the first files that git would not ignore, by relative path."""
    sizes = {}
    for entry in islice(walk(folder, lambda entry: False if entry.name == ".git" else None), _COMPARED):
        with suppress(OSError):
            if entry.is_file(follow_symlinks=False) and entry.path.isprintable():
                sizes[os.path.relpath(entry.path, folder)] = entry.stat().st_size
    return sizes


def note_on(folder: str, earlier: dict[str, int]) -> list[UserMessage]:
    """What the model must know so as not to take this folder for the one that it left."""
    if not (lost := [path for path, size in earlier.items() if _size(os.path.join(folder, path)) != size]):
        return []
    names = ", ".join(map(repr, lost[:_NAMED])) + f" and {len(lost) - _NAMED} more" * (len(lost) > _NAMED)
    text = f"These files are missing here, or not as the last turn left them, which may have run elsewhere: {names}."
    return [UserMessage(f"{text} Tell the person if that matters.", source="workspace")]


def _size(path: str) -> int | None:
    with suppress(OSError, ValueError):
        return os.lstat(path).st_size
    return None
