"""Knowing which pages have changed."""

import os
import stat
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_core.features.wiki.paths import is_page_name, may_hold_pages, pages_in
from harness_core.storage.files import is_settled

Stamps = dict[str, int | None]
"""A value for each page that changes when the page does. None is for one that changed a moment ago."""

_TRUSTED_FOR = 60
"""Seconds between two walks. Nothing tells us of what another machine writes to a network folder."""


class PageWatcher:
    """Knows which pages have changed, by a `stat` of each. From its second use on, Linux says which to look at."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._stamps: Stamps = {}
        self._walked: tuple[float, tuple[int, int] | None] | None = None
        self._notifier: Any = None
        self._folders: dict[int, str] = {}

    def stamps(self) -> Stamps:
        """The stamp of each page, as of now. Only one thread at a time may call this."""
        looked = time.time_ns()
        if (changed := self._changed()) is None:
            self._walk(looked)
            return self._stamps
        for path in changed.union(path for path, stamp in self._stamps.items() if stamp is None):
            self._stamps.pop(path, None)
            with suppress(FileNotFoundError, NotADirectoryError):
                if stat.S_ISREG((status := os.lstat(f"{self._root}/{path}")).st_mode):
                    self._stamps[path] = page_stamp(status, looked)
        return self._stamps

    def close(self) -> None:
        if self._notifier:
            self._notifier.close()
        self._notifier, self._folders = None, {}

    def _changed(self) -> set[str] | None:
        """The pages that were touched since the last look, or None if that is not known."""
        if not self._notifier or not self._walked:
            return None
        from inotify_simple import flags

        if time.monotonic() - self._walked[0] > _TRUSTED_FOR or self._walked[1] != self._identity():
            return None
        events = self._notifier.read(timeout=0)
        made, others = flags.ISDIR | flags.CREATE, flags.ISDIR | flags.Q_OVERFLOW | flags.IGNORED
        if any(event.mask & others and event.mask != made for event in events):
            return None
        changed = set()
        for event, path in [(event, self._folders[event.wd] + event.name) for event in events]:
            if event.mask == made and may_hold_pages(path):  # as with each new user's first fact
                changed |= {page for page, _ in pages_in(self._root, f"{path}/", self._watch)}
            elif is_page_name(event.name):
                changed.add(path)
        return changed

    def _walk(self, looked: int) -> None:
        self.close()
        if self._walked and sys.platform == "linux":
            from inotify_simple import INotify

            with suppress(OSError):  # the system has a limit, and a walk gives the same answer
                self._notifier = INotify()
        self._walked, self._stamps, walked = None, {}, (time.monotonic(), self._identity())
        self._stamps = stamps_of(pages_in(self._root, "", self._watch), looked)
        self._walked = walked

    def _watch(self, folder: str) -> None:
        if self._notifier:
            from inotify_simple import flags

            mask = flags.MODIFY | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
            try:
                self._folders[self._notifier.add_watch(f"{self._root}/{folder}", mask)] = folder
            except OSError:
                self.close()

    def _identity(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = os.stat(self._root)
            return status.st_dev, status.st_ino
        return None


def stamps_of(pages: Iterable[tuple[str, os.DirEntry[str]]], looked: int) -> Stamps:
    stamps = {}
    for path, entry in pages:
        try:
            stamps[path] = page_stamp(entry.stat(), looked)
        except FileNotFoundError:  # `suppress` would slow a walk of thousands
            continue
    return stamps


def page_stamp(status: os.stat_result, looked: int) -> int | None:
    return status.st_ctime_ns ^ status.st_ino & 0xFFFFFFFF if is_settled(status.st_ctime_ns, looked) else None
