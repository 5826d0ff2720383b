"""Settling the runs whose process died."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from harness_core.errors import HarnessError
from harness_core.sessions.core import Core
from harness_core.sessions.record import RunEvent, RunFile, RunRecord
from harness_core.store.document import load
from harness_core.store.folders import remove_tree
from harness_core.store.journal import Journal
from hookspecs import Usage


def settle(core: Core, markers: Iterable[Path]) -> None:
    """A record that cannot be settled stays marked, and keeps nothing else from starting."""
    for marker in markers:
        with suppress(OSError, HarnessError):
            folder = core.roots.run_folder(marker.name)  # not where the link leads, since the home may have moved
            if not marker.is_symlink() and marker.is_dir():  # a tool that copied the home followed the link
                remove_tree(marker)
                marker.symlink_to(folder)
            if folder.exists():
                _settle(core, marker, folder)
            elif marker.readlink() == folder:  # any other is of another data root that shares this state folder
                marker.unlink()


def _settle(core: Core, marker: Path, folder: Path) -> None:
    journal = Journal(folder / "events.jsonl", RunEvent)
    with journal.writing(wait=False) as writer:  # a live owner holds this lock
        if not marker.is_symlink():
            return None
        if not (folder / "run.json").exists():
            return marker.unlink()
        run, events = load(folder / "run.json", RunFile), journal.read()
        record = RunRecord(folder, marker, run, writer, len(events))
        if run.status == "running":
            run.status, run.error = "interrupted", "The process that ran this turn died."
            run.answer, run.usage = _progress(events)
            record.end([], core.events)
        elif not events or events[-1].type != "run.ended":
            record.close([])
        return marker.unlink(missing_ok=True)


def _progress(events: list[RunEvent]) -> tuple[str, Usage]:
    answer, usage = "", Usage()
    for event in events:
        if event.type == "message.assistant":
            answer = event.data["text"]
        if event.type in ("message.assistant", "compaction.request", "child.ended"):
            usage += msgspec.convert(event.data["usage"], Usage)
    return answer, usage
