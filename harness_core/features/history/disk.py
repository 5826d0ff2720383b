"""How much room things take, and making some by pruning old runs."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from harness_core.agent.record import run_cache
from harness_core.agent.runs import Runs
from harness_core.errors import UsageError
from harness_core.features.authors import Viewer
from harness_core.features.history.runs import visible_runs
from harness_core.search.index import Index
from harness_core.storage.files import remove_tree
from harness_core.storage.names import file_name, iso_time
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

_MAX_DAYS = 36_500


class Pruned(Frozen, frozen=True):
    """The ids of the runs, and the bytes that they took."""

    runs: list[str]
    size: int

    @property
    def summary(self) -> str:
        return f"{len(self.runs):,} run{'s' * (len(self.runs) != 1)} ({shown_size(self.size)})"


def prune(roots: Roots, viewer: Viewer, days: float, *, dry_run: bool) -> Pruned:
    """A run that has not ended stays, however old it is."""
    if not 0 <= days <= _MAX_DAYS:
        raise UsageError(f"The age must be between 0 and {_MAX_DAYS:,} days.")
    runs, limit = Runs(roots.data), iso_time(time.time() - days * 86400)
    ended = (run for run in visible_runs(roots, viewer) if run.status not in ("running", "waiting"))
    old = [run for run in ended if _is_before(run.ended_at or run.started_at, limit)]
    size = size_of(roots.run_folder(run.id) for run in old)
    if old and not dry_run:
        old = list(filter(runs.prune, old))
        remove_tree(run_cache(roots))
        Index(roots.data).drop("runs", {file_name(run.id) for run in old})
    return Pruned([run.id for run in old], size)


def _is_before(time: str, limit: str) -> bool:
    """An imported run's time may be in any zone."""
    with suppress(ValueError, TypeError):
        return datetime.fromisoformat(time) <= datetime.fromisoformat(limit)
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
