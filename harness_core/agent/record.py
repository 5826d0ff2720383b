"""Writing a run's folder: `run.json`, `events.jsonl`, the audit record, and the files that runs have in common."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec
from blake3 import blake3

from harness_core.agent.deltas import packed
from harness_core.errors import StorageError, log_current
from harness_core.host.call_context import unheard
from harness_core.host.events import EventBus
from harness_core.run_events import Denied, EventBody, Listener, RunEnded, RunEvent, RunResult, TextDelta, ThinkingDelta
from harness_core.storage.document import Versioned, find, save
from harness_core.storage.files import create, regular, storing, write_atomic
from harness_core.storage.journal import Journal, Writer
from harness_core.storage.names import new_id, now
from harness_core.storage.roots import Roots
from hookspecs import Caller, HistoryRunEnded, Usage
from hookspecs.frozen import Frozen
from hookspecs.models import FinishReason
from hookspecs.payloads import Status

_DELTA = 130
"""Bytes, about, that a delta's line takes besides its text."""


class RunFile(Versioned):
    """`run.json`. Its version is that of the whole folder."""

    id: str
    session_id: str
    started_at: str
    cwd: str = ""
    caller: Caller = Caller()
    model: str | None = None
    status: Status = "running"
    ended_at: str | None = None
    answer: str = ""
    usage: Usage = Usage()
    error: str | None = None
    parent_id: str | None = None
    finish_reason: FinishReason | None = None
    mistyped: bool = False
    """Whether its prompt named a command that does not exist, so that it says nothing of how its session stands."""


def stored_run(roots: Roots, run_id: str) -> RunFile | None:
    return find(roots.run_folder(run_id) / "run.json", RunFile)


def markers(roots: Roots) -> Path:
    """Has a file for each run that this device has not settled, which names its folder. A synced run has none."""
    return roots.state / "running"


def run_cache(roots: Roots) -> Path:
    """What this device knows of the runs in this data root. All of it can be worked out again."""
    return roots.state / f"cache/runs/{blake3(bytes(roots.data)).hexdigest(8)}"


class Listed(Frozen, frozen=True, array_like=True):
    """What a listing must know of a run to choose it. None of it ever changes."""

    id: str
    started_at: str
    agent_id: str | None
    user_id: str | None

    @classmethod
    def of(cls, run: RunFile) -> Listed:
        return cls(run.id, run.started_at, run.caller.agent_id, run.caller.user_id)


def listing(roots: Roots) -> Journal[Listed]:
    return Journal(run_cache(roots) / "list.jsonl", Listed)


def begin_run(roots: Roots, run: RunFile) -> None:
    """Write what makes a folder a run."""
    folder = roots.run_folder(run.id)
    with suppress(StorageError):
        listing(roots).append([Listed.of(run)])
    save_shared(roots, folder / "caller.json", run.caller)
    save(folder / "run.json", run, durable=False)


def save_shared(roots: Roots, path: Path, value: msgspec.Struct) -> None:
    """Save a file of a run or a session as a hard link to an earlier one's, if that is the same: it takes no room.

    One of 256 notes in the cache, chosen by the content, names the folder to try.
    """
    content = msgspec.json.encode(value)
    parent, folder, name = str(path).rsplit("/", 2)
    note = f"{run_cache(roots)}/{blake3(content).hexdigest(1)}-{name.removesuffix('.json')}"
    link = f"{path}.tmp"  # checked under this name, since the earlier file may be replaced at any time
    with suppress(OSError, ValueError), open(note, "rb", 0) as earlier:
        os.link(f"{parent}/{earlier.read().decode()}/{name}", link)
        with suppress(OSError), open(link, "rb", 0, opener=regular) as file:
            if file.read() == content and not os.path.exists(path):
                return os.rename(link, path)
        os.unlink(link)
    write_atomic(path, content, durable=False)
    with suppress(OSError), open(note, "w") as latest:
        latest.write(folder)
    return None


class RunRecord:
    """An open run's files.

    The owner of a run holds the lock on `events.jsonl` until it ends.
    """

    def __init__(
        self, roots: Roots, run: RunFile, writer: Writer[RunEvent], listeners: Iterable[Listener] = ()
    ) -> None:
        self.run = run
        self._listeners = tuple(listeners)
        self._journal = Journal(writer.path, RunEvent)
        self._path = writer.path.with_name("run.json")
        self._marker = markers(roots) / run.id
        self._writer = writer
        earlier = self._journal.read() if writer.size else []
        self._seq = earlier[-1].seq if earlier else 0
        self._deltas = sum(event.type in (TextDelta.TYPE, ThinkingDelta.TYPE) for event in earlier)
        self._has_ended = False
        self._logged: set[str] = set()
        self._lock = threading.RLock()

    @classmethod
    @contextmanager
    def opened(cls, roots: Roots, run: RunFile, listeners: Iterable[Listener]) -> Iterator[RunRecord]:
        """Start a record, or add to that of an earlier attempt."""
        folder = roots.run_folder(run.id)
        with Journal(folder / "events.jsonl", RunEvent).writing() as writer:
            record = cls(roots, run, writer, listeners)
            if not os.path.lexists(marker := str(record._marker)):
                with storing(marker), open(create(marker, os.O_WRONLY), "wb", 0) as file:
                    file.write(bytes(folder))
            begin_run(roots, run)
            yield record

    def emit(self, body: EventBody) -> None:
        """Save an event, and only then tell the listeners. One that raises does not hurt the run."""
        with self._lock:
            if self._has_ended:  # a plugin's thread may outlive the run
                return
            self._has_ended = isinstance(body, RunEnded)
            event = RunEvent(
                self._seq + 1, now(), body.TYPE, self.run.id, self.run.session_id, msgspec.to_builtins(body)
            )
            self._writer.append([event])
            self._seq += 1
            self._deltas += isinstance(body, TextDelta | ThinkingDelta)
            for listener in self._listeners:
                try:
                    listener(event)
                except Exception as error:
                    if (failure := repr(error)) not in self._logged:
                        self._logged.add(failure)
                        log_current(f"A listener failed on {event.type}")

    def end(self, denied: list[Denied], events: EventBus, output: object = None) -> RunResult:
        """Save the outcome that `run` now holds. Plugins hear only of top-level runs."""
        run = self.run
        run.ended_at = now()
        ended = HistoryRunEnded(new_id(), now(), run.caller, run.id, run.status, run.answer, run.usage, run.session_id)
        mark = f'"status": "{run.status}"'
        with nullcontext() if run.parent_id else events.announcing(ended, commit_marker=self._path, mark=mark):
            save(self._path, run)
            return self.close(denied, output)

    def close(self, denied: list[Denied], output: object = None) -> RunResult:
        run = self.run
        result = RunResult(
            run.id, run.session_id, run.status, run.answer, run.usage, denied, run.error, run.finish_reason, output
        )
        self.emit(RunEnded(*msgspec.structs.astuple(result)))
        self._marker.unlink(missing_ok=True)  # first, since a packed file has a new lock
        if self._deltas * _DELTA > max(4096, self._writer.size // 8):  # enough to be worth writing it all again
            with suppress(StorageError):
                self._journal.replace(packed(self._journal.read()))
        return result


class EventStream:
    """A turn's events on their way to its record. Those that come while the turn is being built wait here."""

    def __init__(self) -> None:
        self._early: list[EventBody] = []
        self._sink: Callable[[EventBody], None] = self._early.append

    def emit(self, body: EventBody) -> None:
        self._sink(body)

    @contextmanager
    def going_to(self, record: RunRecord) -> Iterator[None]:
        """Events that come after the block, from a thread that has outlived the turn, are dropped."""
        for body in self._early:
            record.emit(body)
        self._sink = record.emit
        try:
            yield
        finally:
            self._sink = unheard
