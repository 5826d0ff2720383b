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

from harness_core.errors import HarnessError, Interrupted, Stopped, StorageError
from harness_core.features.checkpoints.backups import Backups, UnreadFiles
from harness_core.features.checkpoints.calls import Reach
from harness_core.features.checkpoints.following import BeforeWrite, Checkout, Follower, PathClassifier, Write
from harness_core.features.checkpoints.ignoring import compile_ahead, ignores_itself
from harness_core.features.checkpoints.reading import has_writer, hash_of, read_entries, read_entry, status_of
from harness_core.features.checkpoints.steps import PathChange, PathState, Step, listed
from harness_core.features.checkpoints.store import CACHE, MAX_COPIED, CheckpointStore, Contents, OpenJournal
from harness_core.features.checkpoints.timeline import Recorded, Timeline
from harness_core.host.features import Approval
from harness_core.host.guarded_files import resolve
from harness_core.sandbox.notices import Irreversible, Subscribe
from harness_core.storage.document import Versioned, check_version
from harness_core.storage.files import storing
from harness_core.storage.roots import Roots
from harness_core.worker.confine.notices import enclosing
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


def _running_calls(store: CheckpointStore, session_id: str) -> OpenJournal[_Running]:
    return OpenJournal(store.folder(session_id) / "running.json", _Running)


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
        self._finish_earlier = partial(recover, roots, store, session_id)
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
        self._followers: dict[object, Follower] = {}
        """Those of the running calls. Commands that overlap in one sandbox have only the first's."""
        self._checkout = Checkout(folders, map(bytes, roots))
        self._unread = UnreadFiles(store, self._checkpoint)
        self._backups = Backups(store, self._checkpoint, self._unread, self._cwd)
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
        self.is_behind = False
        """Whether a full disk has left changes unrecorded. Then `running.json` stays as it is, for `recover`."""
        self._has_grown = False

    def open(self, timeline: Timeline) -> None:
        with self._guarded():
            timeline.add(Recorded(self._run_id))
            self._checkpoint.journal.append([])

    def begin(self, call: object, path: object, reach: Reach, *, outside: bool) -> None:
        """`outside` is whether the call can take files from beyond the working folder."""
        with self._guarded():
            self._catch_up()
        with self._guarded():
            if reach != "its path" and self._is_watching:  # a sandbox does not say whose each write is
                reach = "anything"
            try:
                self._collect()
                self._listed.clear()
                self._reaches_outside = outside or (self._reaches_outside and self._is_watching)
                if isinstance(path, str):
                    with suppress(ToolError):  # the tool refuses it too
                        self._files |= self._copy_named(resolve(path, self._cwd), "command")
                if reach != "its path":
                    self._begin_watching(reach)
            finally:  # even so its command must be followed, for what cannot be kept to be refused
                self._calls[call], self._began = reach, time.monotonic()
            self._mark_running()

    def keep_ahead(self, path: str) -> bool:
        """Keep a file that a tool is about to replace. False if that fails."""
        with self._lock, suppress(Irreversible, HarnessError, OSError):
            self._catch_up()
            self._copy_named(path, "none")
            return True
        return False

    def awaits(self, call: object) -> bool:
        """Whether this call's command must be given to `follow`."""
        return call in self._calls and call not in self._followers

    def follow(self, call: object, before_write: BeforeWrite, approval: Approval, subscribe: Subscribe | None) -> None:
        """The command starts when this returns. With no notices, it may write anything."""
        with self._guarded():
            if not self._followers:
                self._backups.begin()
            if not subscribe or self._reaches_outside:
                self._take(self._check)
        if subscribe and all(one.sandbox != subscribe for one in list(self._followers.values())):
            follower = Follower(self._checkout, approval, before_write, subscribe)
            subscribe(follower.answer)
            with self._lock:
                self._followers[call] = follower
        self._check()

    def before_write(self, writes: list[Write], copies: list[bytes] | None) -> bytes | None:
        """Keep what a write would take, and answer its notice. A job's may come after the turn has ended."""
        target, source = writes[0], writes[-1]
        with self._lock:
            if target.by_job and not self._checkpoint.journal.path.exists():  # it has made room for newer ones
                return None
            self._has_grown |= target.by_job
            try:
                is_copied = copies != [] and self._prepare(copies)
                unwanted, *_ = [self._keep(write, is_copied) for write in writes]
                for write in writes:
                    self._unread.keep_followed(write)
            except (HarnessError, OSError) as error:
                at_risk = (one for one in writes if one.kind not in ("private", "outside") and one.status)
                is_refused = target.approval == "none" or (target.approval == "command" and _is_disk_full(error))
                if is_refused and (first := next(at_risk, None)):
                    raise Irreversible(first.place) from error
                self._fail(error)
                return None
            finally:
                if target.by_job:
                    self._checkpoint.journal.close()
            if source.is_folder:  # it may come back in another letter case
                self._listed.clear()
            is_followed = self._unread.follows(unwanted or target.path, is_target=source.fate == "renamed")
            return None if is_followed else unwanted

    def end(self, call: object) -> None:
        if call in self._calls:
            if follower := self._followers.get(call):
                follower.end_command()
            with self._guarded():
                try:
                    if follower:
                        self._backups.settle(follower.ignored)
                    self._collect()
                finally:
                    del self._calls[call]
                    self._files = self._files if self._calls else {}
                    self._followers.pop(call, None)
                self._mark_running()

    def unrecoverable(self, paths: list[bytes]) -> list[bytes]:
        with self._guarded():
            if not self._has_scanned and PathClassifier(self._checkout).are_few_plain_files(paths):
                copies = {path: read_entry(path, self._checkpoint.add) for path in paths}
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
        for follower in (followers := list(self._followers.values())):
            follower.end_command()
        with self._guarded():
            if followers:
                self._backups.settle({place for follower in followers for place in follower.ignored})
            self._collect(unsure=unsure)
        with self._guarded():
            self._calls, self._files = {}, {}
            self._mark_running()
            if self._tree:
                self._tree.close()
            self._tree, self._followers, self._has_grown = None, {}, False
            if not self.is_behind:  # or `running.json` names copies that no step does yet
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

    def _begin_watching(self, reach: Reach) -> None:
        if not self._checkout.top:
            self._note(_NO_REPOSITORY)
        if self._tree and not self._is_watching:
            self._tree.skip()
        if reach == "anything":
            self._take(self._check)
        elif self._checkout.top:
            compile_ahead(self._checkout.top)

    def _copy_named(self, path: str, approval: Approval) -> dict[bytes, PathState | None]:
        """Copy the file that a tool names, and note the folders that it will make."""
        unmade = (str(folder) for folder in Path(path).parents if not os.path.lexists(folder))
        copies = self._copy(map(os.fsencode, (path, *unmade)))
        for unread in (one for one, before in copies.items() if before and before.is_unread):
            self._unread.keep(Write(unread, status_of(unread), "plain", unread, "discarded", approval=approval))
        return copies

    def _prepare(self, copies: list[bytes] | None) -> bool:
        """Copy the plain paths that a command is waiting to write, or else scan. True if they are in `_files` now."""
        self._catch_up()
        if copies is None or self._checkpoint.added > _SCAN_AFTER:
            with self._guarded():
                self._take(lambda: None)  # if an interrupt stopped it, the write would go unrecorded
        if copies is None or self._tree:
            return False
        if new := self._copy(copies):
            self._mark_running(new)
            self._files |= new
        return True

    def _keep(self, write: Write, is_copied: bool) -> bytes | None:
        """Keep what `_files` and the scan lack. The result is a path that needs no more notices, if there is one."""
        path = write.path
        if write.kind in ("private", "outside"):
            return write.place
        if is_copied:
            if (before := self._files.get(path)) and before.is_unread:
                self._unread.keep(write)
            return None
        if self._tree and self._is_watching and write.kind != "loose":  # it goes by the ignore rules that it first saw
            for ignored, place in self._tree.ignored_at(path, below=write.is_moved).items():
                unwanted = self._backups.keep(write.at(ignored)._replace(kind="ignored", place=place))
                if ignored == path:
                    return None if write.is_plain else unwanted
            if (write.is_plain or self._tree.has(path)) and not (write.by_job and self._followers):
                for unread in self._tree.uncopied(path, below=write.is_moved):
                    self._unread.keep(write.at(unread))
                return None
        return self._backups.keep(write._replace(path=self._as_listed(path)))

    def _catch_up(self) -> None:
        """Record what a full disk left unrecorded. It raises while the disk is still full."""
        if self.is_behind:
            self._checkpoint.journal.close()
            self._finish_earlier()
            self._files, self._is_marked, self.is_behind = {}, False, False

    def _copy(self, paths: Iterable[bytes]) -> dict[bytes, PathState | None]:
        """Copy the paths that `_files` lacks.

        Where letter case is ignored, a write to `A` may rename `a`. So `a` is copied, and `A` is noted as absent.
        """
        copies: dict[bytes, PathState | None] = {}
        for path in filterfalse(self._files.__contains__, paths):
            if (listed := self._as_listed(path)) not in self._files:
                copies[listed] = read_entry(listed, self._checkpoint.add)
            if listed != path and (given := os.path.dirname(listed) + path[path.rindex(b"/") :]) not in self._files:
                copies.setdefault(given, None)
        return copies

    def _as_listed(self, path: bytes) -> bytes:
        return os.fsencode(as_listed(os.fsdecode(path), os.fsdecode(self._checkout.top) or self._cwd, self._listed))

    def _take(self, check: Callable[[], None]) -> None:
        """Scan the whole repository, at most once in a turn, even if that fails."""
        if self._checkout.top and not (self._has_scanned or self.is_behind):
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
        ignored, unlisted = set(step.ignored), aliases({*self._files, *changes}) if changes else {}
        checkpoint, full = self._checkpoint, self._checkpoint.added + MAX_COPIED  # then a hash is enough for a rewind
        now = read_entries(
            [path for path in self._files if path not in unlisted],
            lambda content: checkpoint.add(content) if checkpoint.added < full else hash_of(content),
        )
        for path, before in self._files.items():
            self._files[path] = after = now.get(path)
            later = changes.pop(path, None)  # the scan came after the first write
            is_moved_in = later.unsure if later else path in ignored and "its path" not in self._calls.values()
            if after != before:
                changes[path] = PathChange(path, before, after, unsure=is_moved_in)
        made = (path for path, one in changes.items() if not one.before and one.after and one.after.is_folder)
        if self._is_watching and (hidden := set(filter(ignores_itself, made))):  # ignored now, though not when made
            changes = {path: change for path, change in changes.items() if not enclosing(path, hidden)}
            step = step.replace(ignored=[*hidden, *(path for path in step.ignored if not enclosing(path, hidden))])
        if changes or step.ignored:
            is_held = has_writer if self._followers else lambda _: False  # as a job holds its log
            found = [
                change.replace(unsure=unsure or change.unsure, soft=is_held(change.path)) for change in changes.values()
            ]
            for entry in (entry for change in found for entry in change.entries if entry.content and self._tree):
                checkpoint.share(self._cache, entry.content)
            checkpoint.journal.append([step.replace(changes=found)])
            self._unread.needless.update(change.path for change in found if not (change.before or change.unsure))

    def _found(self) -> Step:
        """What has changed anywhere in the repository, but for what the person is known to have."""
        tree, follower, outside = self._tree, next(iter(self._followers.values()), None), self._reaches_outside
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
        if self.is_behind:
            return
        tree = self._tree if self._is_watching else None
        if tree:
            tree.save()
        if tree or new or self._files:
            self._is_marked = True
            files = list((new or self._files).items())
            self._running.append([_Running(self._run_id, files, tree.top if tree else None)])
        elif self._is_marked:
            self._running.close()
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
                self.is_behind |= self._is_marked and _is_disk_full(error)
                tree, self._tree = self._tree, None
                if tree and not self.is_behind:
                    with suppress(HarnessError):
                        tree.close()
                if not isinstance(error, Interrupted | Stopped):
                    self._fail(error)
                if not isinstance(error, Exception):
                    raise
            finally:
                self._running.close()
                self._checkpoint.journal.close()

    def _fail(self, error: BaseException) -> None:
        self.failure = f"A checkpoint failed, so some changes cannot be rewound. {error}".strip()
        with suppress(HarnessError):
            self._note(self.failure)


def _is_disk_full(error: BaseException) -> bool:
    return any(getattr(each, "errno", 0) in (errno.ENOSPC, errno.EDQUOT) for each in (error, error.__cause__))


def recover(roots: Roots, store: CheckpointStore, session_id: str) -> None:
    """Finish the checkpoint of a call that outlived its process, or met a full disk. The session is held."""
    running = _running_calls(store, session_id)
    if lines := running.read():
        check_version(lines[-1].version, running.path)
        run_id = lines[-1].run_id
        recorder = Recorder(roots, store, session_id, run_id, ["/"], lambda: None)
        recorder.resume([line for line in lines if line.run_id == run_id])
        recorder.close(unsure=True)
        if recorder.is_behind:
            message = f"The disk is too full to finish the checkpoint of {run_id}."
            raise StorageError(message, "Free some space.") from OSError(errno.ENOSPC, "The disk is full")
