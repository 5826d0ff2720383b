"""inotify says which folders have changed, so that a scan of a large repository need not list them all."""

import re
import sys
import threading
from contextlib import suppress
from pathlib import Path

_LOCAL = {b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"zfs", b"f2fs", b"bcachefs", b"tmpfs", b"overlay"}
"""On any other, such as a share or a virtual machine's view of its host, a change may come with no event."""


class Watcher:
    """Watches folders for changes.

    It may give up at any time, as at the system's limit of watches. Listing every folder gives the same answer.
    """

    def __init__(self, top: bytes) -> None:
        self._notifier = None
        self._folders: dict[int, bytes] = {}
        if sys.platform == "linux":
            from inotify_simple import INotify, flags, masks

            self._mask = int(masks.MOVE | flags.CREATE | flags.DELETE | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB)
            with suppress(OSError):
                self._notifier = INotify() if _is_local(top) else None

    def add(self, folder: bytes) -> None:
        if self._notifier:
            try:
                self._folders[self._notifier.add_watch(folder, self._mask)] = folder
            except FileNotFoundError:
                return
            except OSError:
                self.close()

    def changed(self) -> set[bytes] | None:
        """The folders in which something has happened since the last call, or None if that is not known."""
        if not self._notifier:
            return None
        watches = {event.wd for event in self._notifier.read(timeout=0)}
        return {self._folders[watch] for watch in watches} if watches <= self._folders.keys() else None  # -1: too many

    def close(self) -> None:
        if self._notifier:  # the kernel takes its time over thousands of watches
            threading.Thread(target=self._notifier.close, name="unwatch", daemon=True).start()
        self._notifier = None


def _is_local(top: bytes) -> bool:
    """Whether the file system of a folder is, and all that are mounted below it."""
    kinds = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, point, kind, *_ = line.split(b" ")
        kinds[re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), point).rstrip(b"/") + b"/"] = kind
    own = max((point for point in kinds if (top + b"/").startswith(point)), key=len, default=b"")
    return bool(own) and all(kind in _LOCAL for point, kind in kinds.items() if point == own or point.startswith(top))
