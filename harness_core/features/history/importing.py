"""Conversations from elsewhere, stored as runs like any other."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from harness_core.agent.record import RunFile, begin_run
from harness_core.agent.runs import Runs
from harness_core.errors import Conflict, UsageError
from harness_core.redaction import Redactor
from harness_core.run_events import AssistantSaid, RunEvent, RunStarted, UserSaid
from harness_core.storage.files import locked, remove_tree, write_atomic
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
            events, known = [_redacted(event, redactor) for event in _events(run)], new.get(run.id)
            if stored := next(runs.readable([file_name(run.id)]), None):
                is_same = (stored.caller, stored.session_id) == (caller, "")
                known = (runs.events(run.id) or known) if is_same else []
            elif known is None and (runs.folder / file_name(run.id) / "run.json").exists():
                known = []
            if known is None:
                new[run.id] = events
            elif [_redacted(event, redactor) for event in known] != events:  # a secret may be newer than the run
                raise Conflict(
                    f"There is already a different run {run.id!r}. Nothing was imported.", "Give it another id."
                )
        for id, events in new.items():
            _store(roots, id, events, caller)
    return Imported(len(new), len(given) - len(new))


def remove_unfinished(roots: Roots) -> None:
    """Delete what imports left that were killed before `run.json`, which may name a user. A turn begins with events."""
    runs = Runs(roots.data)
    with locked(runs.folder):
        for folder in (runs.folder / name for name in runs.names()):
            if not (folder / "run.json").exists():
                found = {path.name for path in folder.glob("*")}
                for name in found if found.isdisjoint(("run.json", "events.jsonl")) else ():
                    if name == "caller.json" or name.endswith(".tmp"):
                        remove_tree(folder / name)


def _events(run: ImportedRun) -> list[RunEvent]:
    """They hold these keys and no others, since a run is known again by comparing them with the stored ones."""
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
    """Runs are put in order by their times as text. A message keeps its own zone, since it is searched by its day."""
    return datetime.fromisoformat(at).astimezone(UTC).isoformat(timespec="milliseconds")


def _redacted(event: RunEvent, redactor: Redactor) -> RunEvent:
    return event.replace(data=event.data | {"text": redactor.text(text)}) if (text := event.data.get("text")) else event


def _store(roots: Roots, id: str, events: list[RunEvent], caller: Caller) -> None:
    """`run.json` comes first, so that an import which is cut short leaves no text that forgetting cannot find."""
    folder, at = roots.run_folder(id), _in_utc(events[0].at)
    begin_run(roots, RunFile(id, "", at, caller=caller, status="done", ended_at=at))
    write_atomic(folder / "events.jsonl", msgspec.json.Encoder().encode_lines(events), durable=False)
