"""Past runs as conversations: who may see one, and what was said in it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from msgspec import UNSET

from harness_core.agent.record import RunFile
from harness_core.agent.runs import Runs
from harness_core.errors import NotFound
from harness_core.features.authors import Viewer
from harness_core.run_events import AssistantSaid, RunEnded, RunEvent, RunStarted, UserSaid
from harness_core.storage.document import load
from harness_core.storage.names import file_name
from hookspecs.frozen import Frozen


class Spoken(Frozen, frozen=True):
    """A message of a run. `index` is its place among them, from 0."""

    index: int
    role: str
    name: str | None
    text: str
    at: str


def visible_run(runs: Runs, id: str, viewer: Viewer) -> RunFile:
    """The run of that id. One that the viewer may not see is not found, and is not suggested either."""
    path = runs.folder / file_name(id) / "run.json"
    if not path.exists() or not viewer.sees_run((run := load(path, RunFile)).caller):
        near = runs.readable(get_close_matches(id, runs.names()[-2000:]))
        seen = (one.id for one in near if viewer.sees_run(one.caller))
        raise NotFound.among("run", id, seen, "Run: harness history list")
    return run


def spoken(events: Iterable[RunEvent]) -> list[Spoken]:
    """What the person and the agent said, without tool calls and added context. Of an imported run, all."""
    found: list[Spoken] = []
    for event in events:
        match event.body:
            case UserSaid(text, role=str(role), name=name) | AssistantSaid(text, role=str(role), name=name):
                found.append(Spoken(len(found), role, None if name is UNSET else name, text, event.at))
            case UserSaid(text, source) if text and not source:
                found.append(Spoken(len(found), "user", None, text, event.at))
            case AssistantSaid(text) if text:
                found.append(Spoken(len(found), "assistant", None, text, event.at))
    return found


def is_whole(events: Sequence[RunEvent]) -> bool:
    """Whether these are all of a run's events. A sync may bring them after `run.json`, or bring an earlier state."""
    if not events:
        return False
    first, last = events[0].body, events[-1].body
    return isinstance(last, RunEnded) or (isinstance(first, RunStarted) and first.imported is True)
