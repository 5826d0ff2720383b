"""Reading the records under `runs/`."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness_core.agent.record import RunFile
from harness_core.errors import NotFound, StorageError
from harness_core.features.inbox.authors import Reader
from harness_core.run_events import RunEvent
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import load
from harness_core.storage.files import remove_tree, storing
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name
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
                if (path := self.folder / name / "run.json").exists() and file_name(
                    (run := load(path, RunFile)).id
                ) == name:
                    yield run

    def get(self, id: str, reader: Reader) -> RunFile:
        path = self.folder / file_name(id) / "run.json"
        if not path.exists() or not reader.sees_run((run := load(path, RunFile)).caller.agent_id):
            from difflib import get_close_matches

            near = self.readable(get_close_matches(id, self.names()[-2000:]))
            seen = (one.id for one in near if reader.sees_run(one.caller.agent_id))
            raise NotFound.among("run", id, seen, "Run: harness history list")
        return run

    def session_of(self, name: str) -> str | None:
        """The session of the run in a folder, if any file there still says. An imported run is one by itself."""
        with suppress(StorageError):
            run = load(self.folder / name / "run.json", RunFile)
            return run.session_id or run.id
        with suppress(StorageError):
            for event in Journal(self.folder / name / "events.jsonl", RunEvent).readable():
                return event.session_id or event.run_id
        return None

    def of_session(self, session_id: str, listed: Collection[str] = ()) -> list[str]:
        """The folders of a session's runs, child runs too. One that is `listed` counts even if it cannot be read."""
        return [
            name for name in self.names() if (self.session_of(name) or (name in listed and session_id)) == session_id
        ]

    def remove(self, name: str) -> None:
        """`run.json` goes last, so that a removal which is cut short can be finished."""
        with storing(folder := self.folder / name):
            for path in folder.glob("*"):
                if path.name != "run.json":
                    remove_tree(path) if path.is_dir() else path.unlink()
        remove_tree(folder)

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
