"""Settling the runs whose process died."""

import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from harness_core.agent.record import RunFile, RunRecord, markers
from harness_core.errors import HarnessError
from harness_core.host.events import EventBus
from harness_core.run_events import AssistantSaid, RunEnded, RunEvent, Spending
from harness_core.storage.document import load
from harness_core.storage.files import remove_tree, storing
from harness_core.storage.journal import Journal
from harness_core.storage.roots import Roots
from hookspecs import Usage


def settle_dead_runs(roots: Roots, bus: EventBus, living: Container[object]) -> None:
    """A record that cannot be settled stays marked, and keeps nothing else from starting."""
    with storing(marked := markers(roots)):
        ids = os.listdir(marked) if marked.exists() else []
    for marker in (marked / id for id in ids if id not in living):
        with suppress(OSError, HarnessError):
            folder = roots.run_folder(marker.name)  # not where the link leads, since the home may have moved
            if not marker.is_symlink() and marker.is_dir():  # a tool that copied the home followed the link
                remove_tree(marker)
                marker.symlink_to(folder)
            if folder.exists():
                _settle(bus, marker, folder)
            elif marker.readlink() == folder:  # any other is of another data root that shares this state folder
                marker.unlink()


def _settle(bus: EventBus, marker: Path, folder: Path) -> None:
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
            record.end([], bus)
        elif not events or events[-1].type != RunEnded.TYPE:
            record.close([])
        return marker.unlink(missing_ok=True)


def _progress(events: list[RunEvent]) -> tuple[str, Usage]:
    answer, usage = "", Usage()
    for body in (event.body for event in events):
        if isinstance(body, AssistantSaid):
            answer = body.text
        if isinstance(body, Spending):
            usage += body.usage
    return answer, usage
