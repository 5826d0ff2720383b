"""`outbox/`: the events that are not delivered yet, kept so that no crash comes between a write and its event."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from harness_core.errors import StorageError
from harness_core.storage.document import Document, Versioned, load, save
from harness_core.storage.files import holding, locked, names_in, remove_tree, storing, strict_glob
from harness_core.storage.roots import Roots
from hookspecs import Event
from hookspecs.frozen import Frozen

_SHOWN = 10
_ABANDONED = 3600
"""Seconds after which an empty intent is no longer taken for one that is just being made."""


class QueuedEvent(Versioned):
    """One event. `error` is why it was parked."""

    hook: str
    event: dict[str, Any]
    error: str | None = None


Deliveries = list[tuple[QueuedEvent, list[str]]]
"""Events, each with the keys of the plugins that listen for it."""


class PendingWrite(Versioned):
    """A write that is about to happen, with its events."""

    commit_marker: bytes = msgspec.field(name="witness")
    """The path of the file that holds `mark` once the write is done."""
    mark: str
    deliveries: Deliveries = msgspec.field(name="letters")
    root: Literal["data", "state"] | None = None
    """The root that the path starts from, so that it still holds when that root has been moved."""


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

    def add(self, name: str, queued: QueuedEvent) -> None:
        save(self.folder / f"waiting/{name}.json", queued)

    def park(self, path: Path, error: str) -> None:
        with suppress(StorageError):  # a damaged one is kept as it is
            save(path, msgspec.structs.replace(load(path, QueuedEvent), error=error))
        self._move(path, "parked")

    def unpark(self) -> None:
        for path in self.parked():
            self._move(path, "waiting")

    def delete(self) -> None:
        with suppress(StorageError):
            remove_tree(self.folder)

    def _move(self, path: Path, place: str) -> None:
        with storing(path), suppress(FileNotFoundError):
            (self.folder / place).mkdir(exist_ok=True)
            path.rename(self.folder / place / path.name)


class Outbox:
    """The writes that are under way, and a queue of events for each plugin."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._pending = roots.state / "outbox/intents"
        self._queues = roots.state / "outbox/plugins"
        self._sequence = Document(roots.state / "outbox/sequence.json", _Sequence, cache=True)

    def queue(self, key: str) -> Queue:
        return Queue(self._queues / key)

    def plugins(self) -> list[str]:
        """The keys of the plugins that have ever had an event."""
        return names_in(self._queues)

    @contextmanager
    def recording(self, heard: list[tuple[Event, list[str]]], commit_marker: Path, mark: str) -> Iterator[None]:
        """Put the intent on disk before the block writes. Its lock tells other processes that the writer is alive."""
        deliveries = [(_queued(event), keys) for event, keys in heard]
        write = self._pending_write(deliveries, commit_marker.absolute(), mark)
        path = self._pending / f"{self._next_name()}.json"
        with ExitStack() as held:
            with storing(path):
                self._pending.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                held.enter_context(holding(descriptor))
            with storing(path), open(descriptor, "wb", closefd=False) as file:
                file.write(msgspec.json.encode(write) + b"\n")
                file.flush()
                os.fsync(descriptor)
            done = False
            try:
                yield
                done = True
            finally:
                with suppress(StorageError):  # the intent stays, and the next writer settles it
                    self._settle(path, write, done or self._is_done(write))

    def recover(self) -> None:
        """Settle what dead writers left. This comes before any new write, which might replace a commit marker."""
        if names_in(self._pending):
            with locked(self._pending):
                for path in _files(self._pending):
                    with suppress(OSError, StorageError):  # its writer is alive, or it must wait for better times
                        self._recover(path)

    def erase(self, is_about: Callable[[bytes], bool], rewrite: Callable[[str], str]) -> None:
        """Delete the queued events whose JSON `is_about` accepts, and `rewrite` the page in each of the others."""
        for path in strict_glob(self._queues, "*/*/*"):
            with storing(path), suppress(FileNotFoundError):
                if is_about(path.read_bytes()):
                    path.unlink()
                else:
                    _rewrite_page(path, rewrite)

    def _pending_write(self, deliveries: Deliveries, marker: Path, mark: str) -> PendingWrite:
        """One root may lie inside the other, and then the inner one counts."""
        write = PendingWrite(commit_marker=os.fsencode(marker), mark=mark, deliveries=deliveries)
        if root := max(filter(marker.is_relative_to, self._roots), default=None):
            write.root = "state" if root == self._roots.state else "data"
            write.commit_marker = os.fsencode(marker.relative_to(root))
        return write

    def _is_done(self, write: PendingWrite) -> bool:
        root = getattr(self._roots, write.root) if write.root else ""
        with storing(path := Path(root, os.fsdecode(write.commit_marker))):
            return path.is_file() and write.mark.encode() in path.read_bytes()

    def _next_name(self) -> str:
        """The time in microseconds or, if the clock has been set back, just after that of the write before."""
        with self._sequence.edit() as sequence:
            last = self._latest_stored() if sequence.last is None else sequence.last
            sequence.last = max(time.time_ns() // 1000, last + 1)
        return f"{sequence.last:013x}{os.urandom(4).hex()}"

    def _latest_stored(self) -> int:
        queues = [self.queue(key) for key in self.plugins()]
        paths = [*_files(self._pending), *(path for queue in queues for path in queue.waiting() + queue.parked())]
        return max((int(when[0], 16) for path in paths if (when := re.match("[0-9a-f]{13}", path.name))), default=0)

    def _recover(self, path: Path) -> None:
        with holding(os.open(path, os.O_RDWR), wait=False):
            content, status = path.read_bytes(), path.stat()
            if content.endswith(b"\n"):
                write = load(path, PendingWrite)
                self._settle(path, write, self._is_done(write))
            elif content or time.time() - status.st_mtime > _ABANDONED:
                path.unlink()

    def _settle(self, path: Path, write: PendingWrite, happened: bool) -> None:
        for index, (queued, plugins) in enumerate(write.deliveries if happened else ()):
            for key in plugins:
                self.queue(key).add(f"{path.stem}-{index:06}", queued)
        with storing(path):
            path.unlink()


def _queued(event: Event) -> QueuedEvent:
    return QueuedEvent(hook=event.name.replace(".", "_"), event=msgspec.to_builtins(event))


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
        queued = load(path, QueuedEvent)
    except StorageError as error:
        return Parked(path.stem, "unknown", error.message)
    return Parked(str(queued.event.get("id", path.stem)), queued.hook, queued.error or "")


def _files(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(names_in(folder))]
