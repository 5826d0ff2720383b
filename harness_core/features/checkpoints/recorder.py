"""Recording a turn's checkpoint, and telling the agent's changes from the person's.

What changes while a call runs is the agent's, unless the sandbox shows that its command did not write it.
"""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from harness_core.agent.turn import Turn
from harness_core.errors import HarnessError, Interrupted, Stopped, StorageError
from harness_core.features.checkpoints import following
from harness_core.features.checkpoints.backups import Backups, UnreadFiles
from harness_core.features.checkpoints.calls import Reach
from harness_core.features.checkpoints.ignoring import ignores_itself
from harness_core.features.checkpoints.store import (
    CACHE,
    MAX_COPIED,
    CheckpointStore,
    Contents,
    PathChange,
    PathState,
    Step,
    has_writer,
    listed,
    read_entry,
    status_of,
)
from harness_core.features.checkpoints.timeline import Recorded, Timeline, Timelines
from harness_core.host.call_context import CallContext
from harness_core.host.guarded_files import resolve
from harness_core.run_events import CheckpointFailed
from harness_core.sandbox.notices import Subscribe
from harness_core.storage.document import Versioned, check_version
from harness_core.storage.files import storing
from harness_core.storage.journal import Journal
from harness_core.storage.roots import Roots
from harness_core.worker.confine.notices import NO_SPACE, enclosing
from harness_core.worker.letter_case import aliases, as_listed
from hookspecs import ToolError

if TYPE_CHECKING:
    from harness_core.features.checkpoints.tree import WorkTree

_NO_REPOSITORY = "Outside a repository, what commands do is recorded only in part: the files that they make stay."
_AUTHOR_UNKNOWN = (
    "These changed during a long call, whose writes cannot be told from yours: {}. If you saved one meanwhile,"
    " undoing the rewind brings it back."
)
_SCAN_AFTER = MAX_COPIED // 4
"""Bytes that a turn copies file by file. A scan knows which files git holds, and so what is worth the rest."""
_LONG_CALL = 1
"""Seconds in which the person may well have saved a file."""


class _Running(Versioned):
    """A line of `running.json`: what the next process needs to finish the checkpoint, if this one dies in a call.

    Its `files` add to those of the lines before.
    """

    run_id: str
    files: list[tuple[bytes, PathState | None]]
    top: bytes | None


def _running_calls(store: CheckpointStore, session_id: str) -> Journal[_Running]:
    return Journal(store.folder(session_id) / "running.json", _Running)


class Recorder:
    """Records one turn's checkpoint, from each call's `begin` to its `end`. Calls may overlap, as when one delegates.

    It uses the cheapest of three ways that misses nothing. A file that a tool names, or that the sandbox reports a
    write to, is copied before and after (`_files`). If a call may write anything, or writes what is hard to copy, the
    repository is scanned (`_tree`). What neither covers, such as an ignored file, is backed up (`_backups`).
    In all three ways, a file that is too large or one too many is left to `_unread`.
    """

    def __init__(
        self,
        roots: Roots,
        store: CheckpointStore,
        session_id: str,
        run_id: str,
        folders: Sequence[str],
        check: Callable[[], None],
    ) -> None:
        self._store = store
        self._run_id = run_id
        self._cwd = folders[0]
        self._check = check
        self._checkpoint = store.checkpoint(session_id, run_id)
        self._cache = Contents(store.folder(session_id) / CACHE)
        self._running = _running_calls(store, session_id)
        self._is_marked = False
        """Whether `running.json` exists."""
        self._calls: dict[object, Reach] = {}
        """Those that are running."""
        self._began = time.monotonic()
        self._follower: following.Follower | None = None
        self._followed: object = None
        """The call whose command that is."""
        self._checkout = following.Checkout(folders, map(bytes, roots))
        self._unread = UnreadFiles(store, self._checkpoint)
        self._backups = Backups(self._checkpoint, self._unread, self._cwd)
        self._files: dict[bytes, PathState | None] = {}
        """The paths that running calls have named, with their folders."""
        self._listed: set[str] = set()
        """Paths whose spelling has been checked during this call."""
        self._tree: WorkTree | None = None
        self._has_scanned = False
        self._reaches_outside = False
        self._lock = threading.RLock()
        self._gaps: set[str] = set()
        self.failure: str | None = None
        self.is_disk_full = False
        """Then a write whose file has no copy is refused, and `running.json` stays, so `recover` can finish later."""
        self._has_grown = False

    def open(self, timeline: Timeline) -> None:
        with self._guarded():
            timeline.add(Recorded(self._run_id))
            self._checkpoint.journal.append([])

    def begin(self, call: object, path: object, reach: Reach, *, outside: bool) -> None:
        """`outside` is whether the call can take files from beyond the working folder."""
        with self._guarded():
            self._collect()
            self._listed.clear()
            self._reaches_outside = outside or (self._reaches_outside and self._is_watching)
            if isinstance(path, str):
                with suppress(ToolError):  # the tool refuses it too
                    named = Path(resolve(path, self._cwd))
                    unmade = (folder for folder in named.parents if not os.path.lexists(folder))
                    for copied, before in self._copy(map(bytes, (named, *unmade))).items():
                        if before and before.is_unread:
                            self._unread.keep(copied, "discarded", status_of(copied))
            if reach != "its path":
                if not self._checkout.top:
                    self._note(_NO_REPOSITORY)
                if self._is_watching:  # the sandbox tells of one command at a time
                    reach = "anything"
                elif self._tree:
                    self._tree.skip()
                if reach == "anything":
                    self._take(self._check)
            self._calls[call], self._began = reach, time.monotonic()
            self._mark_running()

    def awaits(self, call: object) -> bool:
        """Whether this call's command must be given to `follow`. The sandbox tells of one command at a time."""
        return call in self._calls and not self._follower

    def follow(self, call: object, back_up: following.BackUp, subscribe: Subscribe | None) -> None:
        """The command starts when this returns. With no notices, it may write anything."""
        with self._guarded():
            self._backups.begin()
            if not subscribe or self._reaches_outside:
                self._take(self._check)
        if subscribe:
            follower = following.Follower(self._checkout, self._prepare, back_up)
            subscribe(follower.answer)
            self._follower, self._followed = follower, call
        self._check()

    def back_up(self, writes: list[following.Write]) -> bytes | None:
        """Keep what a write would take, and answer its notice. A job's may come after the turn has ended."""
        answers = list(map(self._answer, writes))
        if os.path.isdir(writes[-1].path):  # it may go, and come back in another letter case
            self._listed.clear()
        if NO_SPACE in answers:
            return NO_SPACE
        is_followed = self._unread.follows(answers[0] or writes[0].path, is_target=writes[-1].fate == "renamed")
        return None if is_followed else answers[0]

    def end(self, call: object) -> None:
        if call in self._calls:
            follower = self._follower if call == self._followed else None
            if follower:
                follower.end_command()
            with self._guarded():
                try:
                    if follower:
                        self._backups.settle(follower.ignored)
                    self._collect()
                finally:
                    del self._calls[call]
                    self._files = self._files if self._calls else {}
                    self._follower = None if follower else self._follower
                self._mark_running()

    def unrecoverable(self, paths: list[bytes]) -> list[bytes]:
        with self._guarded():
            if not self._has_scanned and following.PathClassifier(self._checkout).are_few_plain_files(paths):
                copies = {path: read_entry(path, self._checkpoint) for path in paths}
                return [path for path, copy in copies.items() if copy and copy.is_unread]
            self._collect()
            if self._tree and not self._is_watching:
                self._tree.skip()
            self._take(self._check)
            if self._tree:
                return [one for path in paths for one in self._tree.unrecoverable(self._as_listed(path))]
        return paths

    def close(self, *, unsure: bool = False) -> None:
        """Finish the checkpoint, with any call that was interrupted and so has had no `end`."""
        if self._follower:
            self._follower.end_command()
        with self._guarded():
            if self._follower:
                self._backups.settle(self._follower.ignored)
            self._collect(unsure=unsure)
        with self._guarded():
            self._calls, self._files = {}, {}
            self._mark_running()
            if self._tree:
                self._tree.close()
            self._tree, self._follower, self._has_grown = None, None, False
            self._backups.trim()
            self._store.account([self._cache, self._checkpoint] if self._has_scanned else [self._checkpoint])

    def account_for_jobs(self) -> None:
        """Measure the checkpoint again, if jobs have added to it since its turn ended."""
        if self._has_grown:
            self.close()

    def resume(self, lines: Sequence[_Running]) -> None:
        """Take up the calls of a process that died."""
        self._files = {path: before for line in lines for path, before in line.files}
        self._calls, self._is_marked = {"dead": "anything"}, True
        with self._guarded():
            if (top := lines[-1].top) is not None:
                self._new_tree(top).reload()

    @property
    def _is_watching(self) -> bool:
        """Whether a running call may change more than the file that it names."""
        return any(reach != "its path" for reach in self._calls.values())

    def _answer(self, write: following.Write) -> bytes | None:
        """A path at and below which no notices are needed, if there is one, or `NO_SPACE` to refuse the write."""
        path, unwanted = write.path, None
        if write.classified.kind in ("private", "outside"):
            return write.classified.place
        with self._guarded():
            if self._checkpoint.journal.path.exists():
                self._has_grown |= write.by_job
                unwanted = self._back_up(write)
                self._unread.keep_if_renamed(path, write.fate)
        is_safe = unwanted or path in self._files or self._backups.is_copied.get(path)
        return NO_SPACE if self.is_disk_full and not is_safe and os.path.lexists(path) else unwanted

    def _back_up(self, write: following.Write) -> bytes | None:
        path, (kind, place), fate, is_moved, by_job = write
        if self._tree and self._is_watching and kind != "loose":  # it goes by the ignore rules that it first saw
            for ignored, outermost in self._tree.ignored_at(path, below=is_moved).items():
                unwanted = self._backups.keep(ignored, outermost, fate, is_moved=is_moved)
                if ignored == path:
                    return None if write.is_plain else unwanted
            if (write.is_plain or self._tree.has(path)) and not (by_job and self._follower):
                for unread in self._tree.uncopied(path, below=is_moved):
                    self._unread.keep(unread, fate, status_of(unread))
                return None
        if by_job or not write.is_plain:
            return self._backups.keep(self._as_listed(path), place, fate, is_moved=is_moved, is_plain=write.is_plain)
        return None

    def _prepare(self, paths: list[bytes] | None) -> None:
        """Copy what a command is waiting to write. An interrupt is ignored, since the write would go unrecorded."""
        with self._guarded():
            if paths is None or self._checkpoint.added > _SCAN_AFTER:
                self._take(lambda: None)
            elif not self._tree and (copies := self._copy(paths)):
                self._mark_running(copies)

    def _copy(self, paths: Iterable[bytes]) -> dict[bytes, PathState | None]:
        """Copy the paths that `_files` lacks.

        Where letter case is ignored, a write to `A` may rename `a`. So `a` is copied, and `A` is noted as absent.
        """
        copies: dict[bytes, PathState | None] = {}
        for path in filterfalse(self._files.__contains__, paths):
            if (listed := self._as_listed(path)) not in self._files:
                copies[listed] = read_entry(listed, self._checkpoint)
            if listed != path and (given := os.path.dirname(listed) + path[path.rindex(b"/") :]) not in self._files:
                copies.setdefault(given, None)
        self._files |= copies
        return copies

    def _as_listed(self, path: bytes) -> bytes:
        return os.fsencode(as_listed(os.fsdecode(path), os.fsdecode(self._checkout.top) or self._cwd, self._listed))

    def _take(self, check: Callable[[], None]) -> None:
        """Scan the whole repository, at most once in a turn, even if that fails."""
        if self._checkout.top and not self._has_scanned:
            self._new_tree(self._checkout.top).take(check)
            if self._is_watching:
                self._mark_running()

    def _new_tree(self, top: bytes) -> WorkTree:
        from harness_core.features.checkpoints.tree import WorkTree  # most turns never list the repository

        self._tree, self._has_scanned = WorkTree(top, self._cache, self._checkout.private), True
        return self._tree

    def _collect(self, *, unsure: bool = False) -> None:
        """Record what the running calls have changed so far."""
        step = self._found() if self._is_watching else Step(1)
        changes = {change.path: change for change in step.changes}
        ignored, full = set(step.ignored), self._checkpoint.added + MAX_COPIED
        unlisted = aliases({*self._files, *changes})
        for path, before in self._files.items():
            keep = self._checkpoint if self._checkpoint.added < full else None  # a rewind needs only its hash
            self._files[path] = after = None if path in unlisted else read_entry(path, keep)
            later = changes.pop(path, None)  # the scan came after the first write
            is_moved_in = later.unsure if later else path in ignored and "its path" not in self._calls.values()
            if after != before:
                changes[path] = PathChange(path, before, after, unsure=is_moved_in)
        made = (path for path, one in changes.items() if not one.before and one.after and one.after.is_folder)
        if self._is_watching and (hidden := set(filter(ignores_itself, made))):  # ignored now, though not when made
            changes = {path: change for path, change in changes.items() if not enclosing(path, hidden)}
            step = step.replace(ignored=[*hidden, *(path for path in step.ignored if not enclosing(path, hidden))])
        if changes or step.ignored:
            is_held = has_writer if self._follower else lambda _: False  # as a job holds its log
            found = [
                change.replace(unsure=unsure or change.unsure, soft=is_held(change.path)) for change in changes.values()
            ]
            self._checkpoint.record(step.replace(changes=found), self._cache)

    def _found(self) -> Step:
        """What has changed anywhere in the repository, but for what the person is known to have."""
        tree, follower, outside = self._tree, self._follower, self._reaches_outside
        if not tree:
            return Step(1, ignored=list(follower.ignored) if follower else [])
        made = follower.brought if follower and not outside else set()  # they can only come from its temporary folder
        if follower and follower.is_complete and "anything" not in self._calls.values():
            step = tree.changes(from_outside=outside, made=made, is_written=follower.has_written)
            return step.replace(ignored=[*follower.ignored, *filter(follower.has_written, step.ignored)])
        step = tree.changes(from_outside=outside, made=made)
        if step.changes and time.monotonic() - self._began > _LONG_CALL:
            self._note(_AUTHOR_UNKNOWN.format(listed([change.path for change in step.changes], self._cwd)))
        return step

    def _mark_running(self, new: dict[bytes, PathState | None] | None = None) -> None:
        """Write down the running calls' files, or only those that are `new`."""
        tree = self._tree if self._is_watching else None
        if tree:
            tree.save()
        if tree or self._files:
            self._is_marked = True
            files = list((new or self._files).items())
            self._running.append([_Running(self._run_id, files, tree.top if tree else None)])
        elif self._is_marked and not self.is_disk_full:
            with storing(self._running.path):
                self._running.path.unlink(missing_ok=True)
            self._is_marked = False

    def _note(self, gap: str) -> None:
        if gap not in self._gaps:
            self._gaps.add(gap)
            self._checkpoint.journal.append([Step(1, gap=gap)])

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Hold the lock, and note a failure rather than raise it. A scan that was cut short cannot be trusted."""
        with self._lock:
            try:
                yield
            except (HarnessError, OSError, KeyboardInterrupt, SystemExit) as error:
                self.is_disk_full |= getattr(error.__cause__ or error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
                tree, self._tree = self._tree, None
                if tree and not self.is_disk_full:
                    with suppress(HarnessError):
                        tree.close()
                if not isinstance(error, Interrupted | Stopped):
                    self.failure = f"A checkpoint failed, so some changes cannot be rewound. {error}".strip()
                    with suppress(HarnessError):
                        self._note(self.failure)
                if not isinstance(error, Exception):
                    raise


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

    def follow(self, context: CallContext, call: object) -> Callable[[Subscribe | None], None] | None:
        """What a call's command gives its sandbox's notices to. What its jobs write later goes in the latest turn."""
        recorder = self.find(context.root.run_id)
        if not (recorder and recorder.awaits(call)):
            return None
        return partial(recorder.follow, call, _Latest.of(context).back_up)

    def end_turn(self, turn: Turn) -> None:
        if recorder := self._open.pop(turn.id, None):
            recorder.close()
            if recorder.failure:
                turn.context.emit(CheckpointFailed(recorder.failure))

    def unrecoverable(self, turn: Turn, paths: Iterable[str]) -> list[str]:
        """What is at or below these absolute paths, and no rewind could bring back if a command deleted it."""
        there = [os.fsencode(path) for path in paths if os.path.lexists(path)]
        recorder = self.of(turn) if there else None
        return list(map(os.fsdecode, recorder.unrecoverable(there) if recorder else there))

    def recover(self, session_id: str) -> None:
        """Finish the checkpoint of a call that outlived its process. The session is held."""
        running = _running_calls(self._store, session_id)
        if lines := running.read():
            check_version(lines[-1].version, running.path)
            run_id = lines[-1].run_id
            recorder = Recorder(self._roots, self._store, session_id, run_id, ["/"], lambda: None)
            recorder.resume([line for line in lines if line.run_id == run_id])
            recorder.close(unsure=True)
            if recorder.is_disk_full:
                raise StorageError(f"The disk is too full to finish the checkpoint of {run_id}.", "Free some space.")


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

    def back_up(self, writes: list[following.Write]) -> bytes | None:
        return self._recorder.back_up(writes) if self._recorder else None

    def close(self) -> None:
        if self._recorder:
            self._recorder.account_for_jobs()
