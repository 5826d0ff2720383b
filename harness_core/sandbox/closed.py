"""The files that deny rules close. A kernel knows paths and no patterns, so they are looked for before each command."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from harness_core.denials import Denials
from harness_core.sandbox import places, toolchains
from harness_core.sandbox.repositories import checkout_of
from harness_core.storage.files import is_settled
from harness_core.storage.walk import is_folder
from harness_core.worker.confine.bounds import within

type Closed = tuple[tuple[str, ...], tuple[str, ...]]
"""What may not be read, and what may not be written."""


class _Listing(NamedTuple):
    changed: int
    folders: list[str]
    closed: list[str]


class ClosedPaths:
    """Remembers what it found in each folder, and lists again only those that have changed."""

    def __init__(self) -> None:
        self._key: object = None
        self._listings: dict[str, _Listing] = {}

    def find(self, denials: Denials, folders: Sequence[str]) -> Closed:
        """The working folder is the first of `folders`."""
        if not (rules := denials.path_rules):
            return (), ()
        if self._key != (key := (rules, folders[0])):
            self._key, self._listings = key, {}
        starts = [_start_of(pattern, folders[0]) for pattern in rules.values()]
        tops = [*folders, str(checkout_of(Path(folders[0])) or folders[0])]
        if outside := [start for start in places.real(starts) if not within(start, tops)]:
            visible = places.real((*places.system(), *toolchains.in_home()))
            tops += [start for start in outside if within(start, visible)]
        found = [start for start in starts if denials.writing(_as_tested(start)) and start != folders[0]]
        found += [path for path in folders[1:] if denials.writing(_as_tested(path))]
        below, unlisted = self._below(places.outermost(tops), denials)
        unreadable = [path for path in (*found, *below) if denials.reading(_as_tested(path))]
        unreadable += unlisted if denials.closes_paths else []
        found += below + unlisted
        return tuple(sorted(places.real(unreadable))), tuple(sorted({*found, *places.real(found)}))

    def _below(self, tops: Iterable[str], denials: Denials) -> tuple[list[str], list[str]]:
        """What the rules close there, and the folders that cannot be listed, which may hold anything."""
        pending, closed, unlisted = list(tops), list[str](), list[str]()
        while pending:
            try:
                listing = self._listing(folder := pending.pop(), denials)
            except FileNotFoundError, NotADirectoryError:
                continue
            except OSError:
                unlisted.append(folder)
            else:
                closed += listing.closed
                pending += listing.folders
        return closed, unlisted

    def _listing(self, folder: str, denials: Denials) -> _Listing:
        looked, changed = time.time_ns(), os.stat(f"{folder}/.").st_ctime_ns  # it raises unless we may go in
        if (known := self._listings.get(folder)) and known.changed == changed:
            return known
        listing = _Listing(changed, [], [])
        with os.scandir(folder) as entries:
            for entry in entries:
                tested = entry.path + "/" * is_folder(entry)
                if denials.writing(tested):
                    listing.closed.append(entry.path)
                if entry.is_dir(follow_symlinks=False) and denials.reaches_into(tested) and not denials.reading(tested):
                    listing.folders.append(entry.path)
        if is_settled(changed, looked):
            self._listings[folder] = listing
        return listing


def _start_of(pattern: str, cwd: str) -> str:
    """The part of a pattern before its first wildcard, as an absolute path."""
    plain = re.sub(r"(?<![^/])[^/]*[*?\[].*", "", pattern.strip())
    return os.path.normpath(os.path.join(cwd, os.path.expanduser(re.sub("^//", "/", plain))))


def _as_tested(path: str) -> str:
    return path + "/" * os.path.isdir(path)
