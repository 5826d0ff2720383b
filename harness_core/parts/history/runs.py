"""Reading the records under `runs/`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness_core.errors import NotFound, StorageError
from harness_core.inbox.authors import Reader
from harness_core.sessions.record import RunEvent, RunFile
from harness_core.store.damage import skipping_damage
from harness_core.store.document import load
from harness_core.store.files import storing
from harness_core.store.journal import Journal
from harness_core.store.names import file_name
from hookspecs.frozen import Frozen


class Spoken(Frozen, frozen=True):
    """A message of a run. `index` is its place among them, from 0."""

    index: int
    role: str
    name: str | None
    text: str
    at: str


class Runs:
    def __init__(self, data_root: Path) -> None:
        self.folder = data_root / "runs"

    def names(self) -> list[str]:
        """The folders' names."""
        with storing(self.folder):
            return (
                [name for name in os.listdir(self.folder) if name[0] != "." and name.isprintable()]
                if self.folder.exists()
                else []
            )

    def readable(self, names: Iterable[str]) -> Iterator[RunFile]:
        """One that is damaged, or only just being made, hides no other."""
        for name in names:
            with suppress(StorageError):
                if file_name((run := load(self.folder / name / "run.json", RunFile)).id) == name:
                    yield run

    def listed(self) -> Iterator[RunFile]:
        """All that can be read. A warning names each of the others."""
        for name in self.names():
            with skipping_damage():
                if (path := self.folder / name / "run.json").exists() and file_name((run := load(path, RunFile)).id) == name:
                    yield run

    def get(self, id: str, reader: Reader) -> RunFile:
        path = self.folder / file_name(id) / "run.json"
        if not path.exists() or not reader.sees_run((run := load(path, RunFile)).caller.agent_id):
            from difflib import get_close_matches

            near = self.readable(get_close_matches(id, self.names()[-2000:]))
            seen = (one.id for one in near if reader.sees_run(one.caller.agent_id))
            raise NotFound.among("run", id, seen, "Run: harness history list")
        return run

    def events(self, id: str) -> list[RunEvent]:
        return Journal(self.folder / file_name(id) / "events.jsonl", RunEvent).read()


def spoken(events: Iterable[RunEvent]) -> list[Spoken]:
    """What the person and the agent said, without tool calls and added context. Of an imported run, all."""
    found: list[Spoken] = []
    for event in events:
        data, role = event.data, event.type.removeprefix("message.")
        if "role" in data or (role in ("user", "assistant") and data["text"] and not data.get("source")):
            found.append(Spoken(len(found), data.get("role", role), data.get("name"), data["text"], event.at))
    return found


def is_whole(events: Sequence[RunEvent]) -> bool:
    """Whether these are all of a run's events. A sync may bring them after `run.json`, or bring an earlier state."""
    return bool(events) and (events[-1].type == "run.ended" or "imported" in events[0].data)
