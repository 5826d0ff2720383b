"""Which sealed copies the living processes use. Each process holds a lock on a file that lists its own."""

import fcntl
import os
import threading
from contextlib import suppress
from pathlib import Path

from harness_core.storage import forks
from harness_core.storage.files import locked, storing
from harness_core.storage.names import new_id


class Leases:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        forks.in_each_process(self._reset)

    def _reset(self) -> None:
        self._path = self._folder / new_id()
        self._hashes: dict[str, str] = {}
        self._descriptor: int | None = None
        self._lock = threading.Lock()

    def take(self, key: str, hash: str) -> None:
        """Use this copy of a plugin, in the place of any earlier one."""
        with self._lock:
            if self._hashes.get(key) != hash:
                self._hashes[key] = hash
                self._write()

    def drop(self, key: str) -> None:
        with self._lock:
            if self._hashes.pop(key, None):
                self._write()

    def held(self) -> set[str]:
        """The hashes that any process uses. The lists of dead ones are deleted."""
        hashes: set[str] = set()
        with locked(self._folder):
            for path in self._folder.glob("*"):
                with suppress(FileNotFoundError), open(path) as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()
                    except BlockingIOError:
                        hashes.update(file.read().split())
        return hashes

    def close(self) -> None:
        with self._lock:
            descriptor, self._descriptor, self._hashes = self._descriptor, None, {}
            if descriptor is not None:
                self._path.unlink(missing_ok=True)
                forks.release(descriptor)
                os.close(descriptor)

    def _write(self) -> None:
        with locked(self._folder), storing(self._path):
            if self._descriptor is None:
                self._folder.mkdir(exist_ok=True)
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
                forks.keep_from_children(self._descriptor)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            os.ftruncate(self._descriptor, os.pwrite(self._descriptor, " ".join(self._hashes.values()).encode(), 0))
