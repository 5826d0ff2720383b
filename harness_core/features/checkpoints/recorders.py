"""Which recorder takes a write: that of its turn or, for a background job, that of the session's latest."""

import os
import threading
from collections.abc import Callable, Iterable
from functools import partial

from harness_core.agent.turn import Turn
from harness_core.features.checkpoints.following import Write
from harness_core.features.checkpoints.recorder import Recorder
from harness_core.features.checkpoints.store import CheckpointStore
from harness_core.features.checkpoints.timeline import Timelines
from harness_core.host.call_context import CallContext
from harness_core.host.features import Approval
from harness_core.run_events import CheckpointFailed
from harness_core.sandbox.notices import Subscribe
from harness_core.storage.roots import Roots


class Recorders:
    """The recorder of each running turn that has needed one. A child turn shares its parent's."""

    def __init__(self, roots: Roots, store: CheckpointStore, timelines: Timelines) -> None:
        self._roots = roots
        self._store = store
        self._timelines = timelines
        self._open: dict[str | None, Recorder] = {}
        self._lock = threading.Lock()

    def of(self, turn: Turn) -> Recorder | None:
        """None if checkpoints are off."""
        context, session_id = turn.context.root, turn.session.id
        assert context.run_id and context.cwd
        with self._lock:
            if context.run_id not in self._open and self._store.limit:
                made = Recorder(
                    self._roots, self._store, session_id, context.run_id, context.folders, context.cancel.check
                )
                made.open(self._timelines.of(session_id))
                self._open[context.run_id] = made
                _Latest.of(context).become(made)
            return self._open.get(context.run_id)

    def find(self, run_id: str | None) -> Recorder | None:
        return self._open.get(run_id)

    def follow(self, context: CallContext, call: object) -> Callable[[Approval, Subscribe | None], None] | None:
        """What a call's command gives its sandbox's notices to. What its jobs write later goes in the latest turn."""
        recorder = self.find(context.root.run_id)
        if not (recorder and recorder.awaits(call)):
            return None
        return partial(recorder.follow, call, _Latest.of(context).before_write)

    def end_turn(self, turn: Turn) -> None:
        if recorder := self._open.pop(turn.id, None):
            recorder.close()
            if recorder.failure:
                turn.context.emit(CheckpointFailed(recorder.failure))

    def keep_ahead(self, turn: Turn, path: str) -> bool:
        """False if the file at an absolute path ought to be kept, and cannot be."""
        recorder = self.of(turn) if os.path.isfile(path) else None
        return not recorder or recorder.keep_ahead(path)

    def unrecoverable(self, turn: Turn, paths: Iterable[str]) -> list[str]:
        """What is at or below these absolute paths, and no rewind could bring back if a command deleted it."""
        there = [os.fsencode(path) for path in paths if os.path.lexists(path)]
        recorder = self.of(turn) if there else None
        return list(map(os.fsdecode, recorder.unrecoverable(there) if recorder else there))


class _Latest:
    """The recorder of a session's latest turn, which takes the writes of jobs that earlier turns have left running."""

    def __init__(self) -> None:
        self._recorder: Recorder | None = None

    @classmethod
    def of(cls, context: CallContext) -> _Latest:
        return context.root.resources.keep(cls, cls, cls.close)

    def become(self, recorder: Recorder) -> None:
        earlier, self._recorder = self._recorder, recorder
        if earlier:
            earlier.account_for_jobs()

    def before_write(self, writes: list[Write], copies: list[bytes] | None) -> bytes | None:
        return self._recorder.before_write(writes, copies) if self._recorder else None

    def close(self) -> None:
        if self._recorder:
            self._recorder.account_for_jobs()
