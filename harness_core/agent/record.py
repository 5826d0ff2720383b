"""A run's folder: `run.json`, `caller.json`, and `events.jsonl`, the audit record."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec

from harness_core.errors import log_current
from harness_core.host.context import unheard
from harness_core.host.events import EventBus
from harness_core.run_events import Denied, EventBody, Listener, RunEnded, RunEvent, RunResult
from harness_core.storage.document import Versioned, load, save
from harness_core.storage.files import storing, write_atomic
from harness_core.storage.journal import Journal, Writer
from harness_core.storage.names import new_id, now
from harness_core.storage.roots import Roots
from hookspecs import Caller, HistoryRunEnded, Usage
from hookspecs.models import FinishReason
from hookspecs.payloads import Status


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
    path = roots.run_folder(run_id) / "run.json"
    return load(path, RunFile) if path.exists() else None


def markers(roots: Roots) -> Path:
    """Holds a link to each run that this device has not settled. One that was synced from elsewhere has none."""
    return roots.state / "running"


class RunRecord:
    """An open run's files.

    The owner of a run holds the lock on `events.jsonl` until it ends.
    """

    def __init__(
        self,
        folder: Path,
        marker: Path,
        run: RunFile,
        writer: Writer[RunEvent],
        seq: int,
        listeners: Iterable[Listener] = (),
    ) -> None:
        self.run = run
        self._listeners = tuple(listeners)
        self._path = folder / "run.json"
        self._marker = marker
        self._writer = writer
        self._seq = seq
        self._has_ended = False
        self._logged: set[str] = set()
        self._lock = threading.RLock()

    @classmethod
    @contextmanager
    def opened(cls, roots: Roots, run: RunFile, listeners: Iterable[Listener]) -> Iterator[RunRecord]:
        """Start a record, or add to that of an earlier attempt."""
        folder, marker = roots.run_folder(run.id), markers(roots) / run.id
        journal = Journal(folder / "events.jsonl", RunEvent)
        with journal.writing() as writer:
            with storing(marker), suppress(FileExistsError):
                marker.parent.mkdir(exist_ok=True)
                marker.symlink_to(folder)
            write_atomic(folder / "caller.json", msgspec.json.encode(run.caller), durable=False)
            save(folder / "run.json", run, durable=False)
            yield cls(folder, marker, run, writer, len(journal.read()) if writer.size else 0, listeners)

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
        self._marker.unlink(missing_ok=True)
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
