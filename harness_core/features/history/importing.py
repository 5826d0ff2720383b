"""Conversations from elsewhere, stored as runs like any other."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from harness_core.agent.record import RunFile, begin_run
from harness_core.agent.runs import Runs
from harness_core.errors import Conflict, UsageError
from harness_core.redaction import Redactor
from harness_core.run_events import AssistantSaid, RunEvent, RunStarted, UserSaid
from harness_core.storage.files import locked, remove_tree, strict_glob, write_atomic
from harness_core.storage.names import file_name
from harness_core.storage.roots import Roots
from hookspecs import Caller
from hookspecs.frozen import Frozen
from hookspecs.text import well_formed

MAX_MESSAGE = 1 << 20
MAX_NAME = 256


class ImportedMessage(Frozen, frozen=True):
    role: str
    text: str
    name: str | None = None


class ImportedRun(Frozen, frozen=True):
    id: str
    started_at: str
    messages: list[ImportedMessage]


class Imported(Frozen, frozen=True):
    """`skipped` counts the runs that were there already."""

    imported: int
    skipped: int


def import_runs(roots: Roots, given: Sequence[ImportedRun], caller: Caller, redactor: Redactor) -> Imported:
    """Check every run, and only then store the new ones. After a failure half way, the same import finishes the job."""
    runs = Runs(roots.data)
    with locked(runs.folder):
        new: dict[str, list[RunEvent]] = {}
        for run in given:
            events = _redacted(_events(run), redactor)
            known = new[run.id] if run.id in new else _stored_events(runs, run.id, caller)
            if known is None:
                new[run.id] = events
            elif _redacted(known, redactor) != events:  # a secret may be newer than the stored run
                fix = "Give it another id."
                raise Conflict(f"There is already a different run {run.id!r}. Nothing was imported.", fix)
        for id, events in new.items():
            _store(roots, id, events, caller)
    return Imported(len(new), len(given) - len(new))


def remove_unfinished(roots: Roots) -> None:
    """Delete what a killed import left before it wrote `run.json`, since that may name a user.

    The folder of a turn that is just starting is told apart by its events, which come first.
    """
    runs = Runs(roots.data)
    with locked(runs.folder):
        for folder in (runs.folder / name for name in runs.names()):
            if not (folder / "run.json").exists():
                found = {path.name for path in strict_glob(folder, "*")}
                for name in found if found.isdisjoint(("run.json", "events.jsonl")) else ():
                    if name == "caller.json" or name.endswith(".tmp"):
                        remove_tree(folder / name)


def _events(run: ImportedRun) -> list[RunEvent]:
    """A run's record. Its keys must stay as they are, since a second import compares it with the stored one."""
    if not 0 < len(run.id) <= MAX_NAME:
        raise UsageError(f"A run's id has 1 to {MAX_NAME} characters.")
    try:
        started = datetime.fromisoformat(run.started_at.strip().upper())
        at = started.replace(tzinfo=started.tzinfo or UTC).isoformat(timespec="milliseconds")
        _in_utc(at)
    except ValueError, OverflowError:
        raise UsageError(f"The run {run.id!r} has a startedAt that is not ISO 8601: {run.started_at[:60]!r}.") from None
    events = [RunEvent(1, at, RunStarted.TYPE, run.id, "", {"imported": True})]
    for index, message in enumerate(run.messages):
        if len(message.text) > MAX_MESSAGE or max(len(message.role), len(message.name or "")) > MAX_NAME:
            limits = f"{MAX_MESSAGE:,} characters of text, and {MAX_NAME} of role or name"
            raise UsageError(f"Message {index} of the run {run.id!r} is too long. The limits are {limits}.")
        role = message.role.strip().lower()
        data = {"role": role, "name": message.name, "text": well_formed(message.text)}
        if role not in ("user", "assistant"):
            data["source"] = role or "unknown"
        type = AssistantSaid.TYPE if role == "assistant" else UserSaid.TYPE
        events.append(RunEvent(len(events) + 1, at, type, run.id, "", data))
    return events


def _in_utc(at: str) -> str:
    """A run's time in UTC, since runs are sorted by that text. A message keeps its zone, to be found by its day."""
    return datetime.fromisoformat(at).astimezone(UTC).isoformat(timespec="milliseconds")


def _stored_events(runs: Runs, id: str, caller: Caller) -> list[RunEvent] | None:
    """What an earlier import stored under an id. None if the id is free, and empty if it is some other run's."""
    if not (runs.folder / file_name(id) / "run.json").exists():
        return None
    stored = next(runs.readable([file_name(id)]), None)
    if not stored or stored.caller != caller or stored.session_id:
        return []
    return runs.events(id) or None  # that import was cut short


def _redacted(events: list[RunEvent], redactor: Redactor) -> list[RunEvent]:
    return [
        event.replace(data=event.data | {"text": redactor.text(event.data["text"])}) if "text" in event.data else event
        for event in events
    ]


def _store(roots: Roots, id: str, events: list[RunEvent], caller: Caller) -> None:
    """Write a run. `run.json` comes first, so that a killed import leaves no text that forgetting cannot find."""
    folder, at = roots.run_folder(id), _in_utc(events[0].at)
    begin_run(roots, RunFile(id, "", at, caller=caller, status="done", ended_at=at))
    write_atomic(folder / "events.jsonl", msgspec.json.Encoder().encode_lines(events), durable=False)
