"""Past runs as conversations: who may see one, and what was said in it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from operator import attrgetter

from msgspec import UNSET

from harness_core.agent.record import Listed, RunFile, listing
from harness_core.agent.runs import Runs
from harness_core.errors import NotFound, StorageError
from harness_core.features.authors import Viewer
from harness_core.run_events import AssistantSaid, RunEnded, RunEvent, RunStarted, UserSaid
from harness_core.storage.document import load
from harness_core.storage.names import file_name
from harness_core.storage.roots import Roots
from hookspecs import Caller
from hookspecs.frozen import Frozen


class RunMessage(Frozen, frozen=True):
    """A message of a run. `index` is its place among them, from 0."""

    index: int
    role: str
    name: str | None
    text: str
    at: str


def visible_run(runs: Runs, id: str, viewer: Viewer) -> RunFile:
    """The run of that id. One that the viewer may not see is not found, and is not suggested either."""
    path = runs.folder / file_name(id) / "run.json"
    run = load(path, RunFile) if path.exists() else None
    if run and viewer.sees_run(run.caller):
        return run
    near = runs.readable(get_close_matches(id, runs.names()[-2000:]))
    seen = (one.id for one in near if viewer.sees_run(one.caller))
    raise NotFound.among("run", id, seen, "Run: harness history list")


def visible_runs(roots: Roots, viewer: Viewer) -> Iterator[RunFile]:
    """The runs that the viewer may see, newest first. Each is read only when it is asked for."""
    sees = cache(lambda agent_id, user_id: viewer.sees_run(Caller(agent_id=agent_id, user_id=user_id)))
    names = (file_name(run.id) for run in newest_first(roots) if sees(run.agent_id, run.user_id))
    return (run for run in Runs(roots.data).listed(names) if viewer.sees_run(run.caller))


def newest_first(roots: Roots) -> list[Listed]:
    """Every run, from a cached list. Only those that the list lacks are read, such as what a sync has brought."""
    runs, journal, known = Runs(roots.data), listing(roots), list[Listed]()
    with suppress(StorageError):
        known = journal.read()
    names = set(runs.names())
    named = ((run.id if run.id in names else file_name(run.id), run) for run in known)
    by_name = {name: run for name, run in named if name in names}
    found = [*by_name.values(), *map(Listed.of, runs.listed(names.difference(by_name)))]
    if not len(known) == len(by_name) == len(found):
        with suppress(StorageError):
            journal.replace(found)
    return sorted(found, key=attrgetter("started_at", "id"), reverse=True)


def messages_in(events: Iterable[RunEvent]) -> list[RunMessage]:
    """What the person and the agent said, without tool calls and added context. Of an imported run, all."""
    found: list[RunMessage] = []
    for event in events:
        match event.body:
            case UserSaid(text, role=str(role), name=name) | AssistantSaid(text, role=str(role), name=name):
                found.append(RunMessage(len(found), role, None if name is UNSET else name, text, event.at))
            case UserSaid(text, source) if text and not source:
                found.append(RunMessage(len(found), "user", None, text, event.at))
            case AssistantSaid(text) if text:
                found.append(RunMessage(len(found), "assistant", None, text, event.at))
    return found


def is_whole(events: Sequence[RunEvent]) -> bool:
    """Whether these are all of a run's events. A sync may bring them after `run.json`, or bring an earlier state."""
    if not events:
        return False
    first, last = events[0].body, events[-1].body
    return isinstance(last, RunEnded) or (isinstance(first, RunStarted) and first.imported is True)
