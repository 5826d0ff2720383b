"""`outbox/`: the events that are not delivered yet, kept so that no crash comes between a write and its event."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from harness_core.errors import StorageError
from harness_core.storage.document import Document, Versioned, load, save
from harness_core.storage.files import holding, locked, storing
from hookspecs.frozen import Frozen

_SHOWN = 10
_ABANDONED = 3600
"""Seconds after which an empty intent is no longer taken for one that is just being made."""


class QueuedEvent(Versioned):
    """One event. `error` is why it was parked."""

    hook: str
    event: dict[str, Any]
    error: str | None = None


class PendingWrite(Versioned):
    """A write that is about to happen, with each of its events and the plugins that listen for it."""

    witness: bytes
    mark: str
    letters: list[tuple[QueuedEvent, list[str]]]

    def came_true(self) -> bool:
        with storing(path := Path(os.fsdecode(self.witness))):
            return path.is_file() and self.mark.encode() in path.read_bytes()


class _Sequence(Versioned):
    last: int | None = None


class Parked(Frozen, frozen=True):
    id: str
    hook: str
    error: str


class Backlog(Frozen, frozen=True):
    """What a plugin has not been delivered. `parked` counts all, and `failures` tells of the latest."""

    waiting: int = 0
    parked: int = 0
    failures: tuple[Parked, ...] = ()


class Queue:
    """One plugin's events, a file each, named so that they sort in the order of the writes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def waiting(self) -> list[Path]:
        return _files(self.folder / "waiting")

    def has_waiting(self) -> bool:
        """Every write asks this, so its cost must not grow with the queue."""
        with storing(self.folder), suppress(FileNotFoundError), os.scandir(self.folder / "waiting") as entries:
            return any(not entry.name.startswith(".") for entry in entries)
        return False

    def parked(self) -> list[Path]:
        return _files(self.folder / "parked")

    def backlog(self) -> Backlog:
        if not self.folder.exists():
            return Backlog()
        parked = self.parked()
        return Backlog(len(self.waiting()), len(parked), tuple(map(_failure, parked[-_SHOWN:])))

    def add(self, name: str, letter: QueuedEvent) -> None:
        save(self.folder / f"waiting/{name}.json", letter)

    def park(self, path: Path, error: str) -> None:
        with suppress(StorageError):  # a damaged one is kept as it is
            save(path, msgspec.structs.replace(load(path, QueuedEvent), error=error))
        self._move(path, "parked")

    def unpark(self) -> None:
        for path in self.parked():
            self._move(path, "waiting")

    def _move(self, path: Path, place: str) -> None:
        with storing(path), suppress(FileNotFoundError):
            (self.folder / place).mkdir(exist_ok=True)
            path.rename(self.folder / place / path.name)


class Outbox:
    def __init__(self, state_dir: Path) -> None:
        self._intents = state_dir / "outbox/intents"
        self._queues = state_dir / "outbox/plugins"
        self._sequence = Document(state_dir / "outbox/sequence.json", _Sequence, cache=True)

    def queue(self, plugin_id: str) -> Queue:
        return Queue(self._queues / plugin_id)

    def plugins(self) -> list[str]:
        """Those that have ever had an event."""
        return [path.name for path in _files(self._queues)]

    @contextmanager
    def recording(self, intent: PendingWrite) -> Iterator[None]:
        """Put the intent on disk before the block writes. Its lock tells other processes that the writer is alive."""
        path = self._intents / f"{self._next_name()}.json"
        with ExitStack() as held:
            with storing(path):
                self._intents.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                held.enter_context(holding(descriptor))
            with storing(path), open(descriptor, "wb", closefd=False) as file:
                file.write(msgspec.json.encode(intent) + b"\n")
                file.flush()
                os.fsync(descriptor)
            done = False
            try:
                yield
                done = True
            finally:
                with suppress(StorageError):  # the intent stays, and the next writer settles it
                    self._settle(path, intent, done or intent.came_true())

    def recover(self) -> None:
        """Settle what dead writers left. This comes before any new write, which might replace a witness."""
        if _files(self._intents):
            with locked(self._intents):
                for path in _files(self._intents):
                    with suppress(OSError, StorageError):  # its writer is alive, or it must wait for better times
                        self._recover(path)

    def erase(self, is_about: Callable[[bytes], bool], rewrite: Callable[[str], str]) -> None:
        """Delete the queued events whose JSON `is_about` accepts, and `rewrite` the page in each of the others."""
        for path in list(self._queues.glob("*/*/*")):
            with storing(path), suppress(FileNotFoundError):
                if is_about(path.read_bytes()):
                    path.unlink()
                else:
                    _rewrite_page(path, rewrite)

    def _next_name(self) -> str:
        """The time in microseconds or, if the clock has been set back, just after that of the write before."""
        with self._sequence.edit() as sequence:
            last = self._latest_stored() if sequence.last is None else sequence.last
            sequence.last = max(time.time_ns() // 1000, last + 1)
        return f"{sequence.last:013x}{os.urandom(4).hex()}"

    def _latest_stored(self) -> int:
        queues = [self.queue(plugin_id) for plugin_id in self.plugins()]
        paths = [*_files(self._intents), *(path for queue in queues for path in queue.waiting() + queue.parked())]
        return max((int(when[0], 16) for path in paths if (when := re.match("[0-9a-f]{13}", path.name))), default=0)

    def _recover(self, path: Path) -> None:
        with holding(os.open(path, os.O_RDONLY), wait=False):
            content, status = path.read_bytes(), path.stat()
            if content.endswith(b"\n"):
                intent = load(path, PendingWrite)
                self._settle(path, intent, intent.came_true())
            elif content or time.time() - status.st_mtime > _ABANDONED:
                path.unlink()

    def _settle(self, path: Path, intent: PendingWrite, happened: bool) -> None:
        for index, (letter, plugins) in enumerate(intent.letters if happened else ()):
            for plugin_id in plugins:
                self.queue(plugin_id).add(f"{path.stem}-{index:06}", letter)
        with storing(path):
            path.unlink()


def _rewrite_page(path: Path, rewrite: Callable[[str], str]) -> None:
    try:
        queued = load(path, QueuedEvent)
    except StorageError:
        return
    if isinstance(body := queued.event.get("body"), str) and (new := rewrite(body)) != body:
        queued.event["body"], queued.error = new, queued.error and "The plugin failed."
        save(path, queued)


def _failure(path: Path) -> Parked:
    try:
        letter = load(path, QueuedEvent)
    except StorageError as error:
        return Parked(path.stem, "unknown", error.message)
    return Parked(str(letter.event.get("id")), letter.hook, letter.error or "")


def _files(folder: Path) -> list[Path]:
    with storing(folder), suppress(FileNotFoundError):
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    return []
