"""How much room things take, and making some by pruning old runs and sessions."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness_core.agent.catalog import SessionCatalog, SessionFile
from harness_core.agent.record import RunFile, run_cache
from harness_core.agent.runs import Runs
from harness_core.agent.sessions import Sessions
from harness_core.agent.tools.approvals import Approvals
from harness_core.display.amounts import counted
from harness_core.errors import Conflict, UsageError
from harness_core.features.authors import Viewer
from harness_core.features.history.runs import visible_runs
from harness_core.host.features import FeatureHooks
from harness_core.models.models import Models
from harness_core.search.index import Index
from harness_core.storage.files import remove_files
from harness_core.storage.names import file_name
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

_MAX_DAYS = 36_500


class Pruned(Frozen, frozen=True):
    """The ids of the runs and the sessions, and the bytes that they took."""

    runs: list[str]
    sessions: list[str]
    size: int

    @property
    def summary(self) -> str:
        also = f" and {counted(len(self.sessions), 'session')}" if self.sessions else ""
        return f"{counted(len(self.runs), 'run')}{also} ({shown_size(self.size)})"


class Pruning:
    """Deletes old runs and sessions that have ended. Unlike forgetting, it leaves quotations and the Inbox alone."""

    def __init__(
        self,
        roots: Roots,
        catalog: SessionCatalog,
        sessions: Sessions,
        approvals: Approvals,
        models: Models,
        features: FeatureHooks,
    ) -> None:
        self._roots = roots
        self._catalog = catalog
        self._sessions = sessions
        self._approvals = approvals
        self._models = models
        self._features = features

    def prune(self, viewer: Viewer, days: float, *, with_sessions: bool, dry_run: bool) -> Pruned:
        if not 0 <= days <= _MAX_DAYS:
            raise UsageError(f"The age must be between 0 and {_MAX_DAYS:,} days.")
        roots, limit = self._roots, datetime.now(UTC) - timedelta(days)
        ended = (run for run in visible_runs(roots, viewer) if not self._is_open(run))
        runs = [run for run in ended if _is_before(run.ended_at or run.started_at, limit)]
        seen = (one for one in (self._catalog.all() if with_sessions else ()) if viewer.sees_run(one.caller))
        sessions = [one.id for one in seen if self._is_idle(one, limit)]
        size = size_of([*(roots.run_folder(run.id) for run in runs), *map(roots.session_folder, sessions)])
        if not dry_run:
            sessions = [id for id in sessions if self._remove_session(id, limit)]
            if runs := list(filter(Runs(roots.data).prune, runs)):
                remove_files(run_cache(roots))
                Index(roots).drop("runs", {file_name(run.id) for run in runs})
        return Pruned([run.id for run in runs], sessions, size)

    def _is_open(self, run: RunFile) -> bool:
        """Whether a run may still go on. One that is `waiting` never will, once its session has had a later turn."""
        if run.status == "waiting":
            return self._catalog.runs(run.session_id)[-1:] == [run.id]
        return run.status == "running"

    def _is_idle(self, session: SessionFile | None, limit: datetime) -> bool:
        """Whether a session may go. One with a workspace stays, since that may hold work that is nowhere else."""
        if not session or session.workspace or not _is_before(session.updated_at, limit):
            return False
        is_open = self._catalog.view(session).status in ("running", "waiting")
        return not is_open and not self._catalog.went_on_elsewhere(session.id)

    def _remove_session(self, id: str, limit: datetime) -> bool:
        with suppress(Conflict), self._sessions.ended(id):
            if self._is_idle(self._catalog.get(id), limit):  # it may have had a turn since
                self._features.session_discarded(session_id=id)
                self._features.forget_session(session_id=id, keep_stores=False)
                self._features.forget_runs(session_id=id, run_ids=set())  # what goes by session, such as checkpoints
                self._approvals.remove(lambda approval: approval.session_id == id)
                self._models.assignments.forget(id)
                self._catalog.forget(id)
                return True
        return False


def _is_before(time: str, limit: datetime) -> bool:
    """Whether a time has come by the limit. It is parsed, since an imported run's may be in any zone."""
    with suppress(ValueError, TypeError):
        return datetime.fromisoformat(time) <= limit
    return False


def shown_size(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB" if size >> 20 else f"{size >> 10} KiB"


def size_of(paths: Iterable[Path]) -> int:
    """Bytes on the disk, as `du` counts them: a file with several names once, and no link followed."""
    pending, blocks = list(map(str, paths)), {}
    while pending:
        with suppress(OSError):
            status = os.lstat(path := pending.pop())
            blocks[status.st_ino] = status.st_blocks
            if stat.S_ISDIR(status.st_mode):
                pending += (f"{path}/{name}" for name in os.listdir(path))
    return 512 * sum(blocks.values())
