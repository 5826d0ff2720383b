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
from harness_core.storage.files import names_in, remove_tree
from harness_core.storage.journal import Journal
from harness_core.storage.roots import Roots
from hookspecs import Usage


def settle_dead_runs(roots: Roots, bus: EventBus, living: Container[object]) -> None:
    """A record that cannot be settled stays marked, and keeps nothing else from starting."""
    marked = markers(roots)
    for marker in (marked / id for id in names_in(marked) if id not in living):
        with suppress(OSError, HarnessError):
            folder = roots.run_folder(marker.name)  # not the one that it names, since the home may have moved
            if not marker.is_symlink() and marker.is_dir():  # it was a link, which a tool that copied the home followed
                remove_tree(marker)
                marker.write_bytes(bytes(folder))
            if folder.exists():
                _settle(roots, bus, marker, folder)
            elif _named_by(marker) in (folder, Path()):  # any other is of a data root that shares this state folder
                marker.unlink()


def _named_by(marker: Path) -> Path:
    return marker.readlink() if marker.is_symlink() else Path(os.fsdecode(marker.read_bytes()))


def _settle(roots: Roots, bus: EventBus, marker: Path, folder: Path) -> None:
    journal = Journal(folder / "events.jsonl", RunEvent)
    with journal.writing(wait=False) as writer:  # a live owner holds this lock
        if not marker.exists(follow_symlinks=False):
            return
        if not (folder / "run.json").exists():
            if not writer.size:  # it died as its record opened, and what is there may name a user
                remove_tree(folder)
            marker.unlink()
            return
        run, events = load(folder / "run.json", RunFile), journal.read()
        record = RunRecord(roots, run, writer)
        if run.status == "running":
            run.status, run.error = "interrupted", "The process that ran this turn died."
            run.answer, run.usage = _progress(events)
            record.end([], bus)
        elif not events or events[-1].type != RunEnded.TYPE:
            record.close([])
        else:
            marker.unlink(missing_ok=True)


def _progress(events: list[RunEvent]) -> tuple[str, Usage]:
    answer, usage = "", Usage()
    for body in (event.body for event in events):
        if isinstance(body, AssistantSaid):
            answer = body.text
        if isinstance(body, Spending):
            usage += body.usage
    return answer, usage
