"""File systems on which a file answers to several names: a Mac's, a Windows drive in WSL, Docker Desktop's folders."""

import os
from collections.abc import Iterable
from contextlib import suppress


def ignores_case(folder: str) -> bool:
    """Whether names in a folder may match in any letter case. One that holds no letters is judged by its parent."""
    if os.path.isdir(folder) and not os.access(folder, os.R_OK):  # a command can make it so, with `chmod`
        return True
    with suppress(OSError), os.scandir(folder) as entries:
        for name in (entry.name for entry in entries if entry.name.isascii() and entry.name != entry.name.swapcase()):
            return os.path.lexists(f"{folder}/{name.swapcase()}") and name.swapcase() not in os.listdir(folder)
    return folder != (parent := os.path.dirname(folder)) and ignores_case(parent)


def as_listed(path: str, top: str = "/", seen: set[str] | None = None) -> str:
    """An absolute path, with each name below `top` that exists spelt as its folder lists it.

    `seen` gathers what each look at a folder has shown, so that a caller with many paths does not look for each.
    """
    seen = set() if seen is None else seen
    folder, name = os.path.split(path)
    if not name or path == top or f"{folder}/" in seen:
        return path
    has_spellings = name != name.swapcase() or not name.isascii() or "~" in name
    if has_spellings and path not in seen and os.path.lexists(path):
        if not os.path.lexists(f"{folder}/{name.swapcase()}"):  # so case counts here, as on most of Linux
            if name.isascii():  # a file system may pair other letters as Python does not
                seen.add(f"{folder}/")
            return path
        with suppress(OSError):
            names = os.listdir(folder)
            seen.update(f"{folder}/{each}" for each in names)
            name = name if name in names else _listed_for(folder, name, names)
    return os.path.join(as_listed(folder, top, seen), name)


def aliases(paths: Iterable[bytes]) -> dict[bytes, bytes]:
    """Those of the paths that are only another spelling of one of them, each with the one that is listed."""
    groups: dict[str, list[str]] = {}
    for path in map(os.fsdecode, paths):
        groups.setdefault(folded(path), []).append(path)
    return {
        os.fsencode(path): os.fsencode(listed)
        for group in groups.values()
        for path in (group if len(group) > 1 else ())
        if (listed := as_listed(path, os.path.commonpath(group))) != path and listed in group
    }


def without_short_names(path: str) -> str:
    """On a Windows drive, `.git` is also `GIT~1`."""
    return as_listed(path) if "~" in path else path


class Spellings:
    """Gives a path the spelling of the `places` that it leads to, so that comparing the two as text is enough."""

    def __init__(self, places: Iterable[str]) -> None:
        self._names: dict[str, str] = {}
        """The last name of each place and of each folder above one, by its folded path."""
        for place in places:
            while place != "/" and (key := folded(place)) not in self._names:
                place, self._names[key] = os.path.split(place)

    def of(self, path: str) -> str:
        names, folder, key = without_short_names(path).split("/"), "", ""
        for at in range(1, len(names)):
            if (known := self._names.get(key := f"{key}/{folded(names[at])}")) is None:
                break
            if known != names[at] and ignores_case(folder or "/"):
                names[at] = known
            folder += f"/{names[at]}"
        return "/".join(names)


def _listed_for(folder: str, name: str, names: list[str]) -> str:
    """A short name is known only by its inode, which on some file systems differs with the spelling."""
    wanted, status = folded(name), os.lstat(f"{folder}/{name}")
    by_inode = (each for each in names if os.path.samestat(os.lstat(f"{folder}/{each}"), status))
    return next((each for each in names if folded(each) == wanted), None) or next(by_inode, name)


def folded(text: str) -> str:
    """The same for all spellings of a name. A Mac also takes an accented letter for the letter and its accent."""
    if text.isascii():
        return text.lower()
    from unicodedata import normalize

    return normalize("NFC", normalize("NFD", text).casefold())
