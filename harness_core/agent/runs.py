"""Reading and deleting the records under `runs/`."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness_core.agent.record import RunFile
from harness_core.errors import StorageError
from harness_core.run_events import RunEvent
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import load
from harness_core.storage.files import remove_tree, storing
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name


class Runs:
    """The stored runs of a data root, each in a folder that is named after its id."""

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

    def listed(self, names: Iterable[str] | None = None) -> Iterator[RunFile]:
        """Those that can be read, of all by default. A warning names each of the others."""
        for name in self.names() if names is None else names:
            with skipping_damage():
                path = self.folder / name / "run.json"
                if path.exists() and file_name((run := load(path, RunFile)).id) == name:
                    yield run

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
        """A long reply's deltas are packed into one."""
        return Journal(self.folder / file_name(id) / "events.jsonl", RunEvent).read()
