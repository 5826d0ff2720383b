"""Reading and deleting the records under `runs/`."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from harness_core.agent.record import RunFile
from harness_core.errors import StorageError
from harness_core.run_events import RunEvent
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import find, load
from harness_core.storage.files import Stamp, locked, names_in, remove_tree, stamp, storing, strict_glob
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name
from hookspecs.frozen import Frozen


class _Pruned(Frozen, frozen=True):
    v: Literal[1]
    run_id: str
    session_id: str
    """An imported run is a session by itself."""
    user_id: str | None = None


class Runs:
    """The stored runs of a data root, each in a folder that is named after its id."""

    def __init__(self, data_root: Path) -> None:
        self.folder = data_root / "runs"
        self._pruned = Journal(self.folder / ".pruned.jsonl", _Pruned)
        """Facts and proposals may still quote a pruned run, and forgetting its session or user must find them."""
        self._removed = self.folder / ".removed"
        self._sessions: dict[str, tuple[Stamp | None, str]] = {}
        """Forgetting a user asks every run for its session, again for each session of theirs."""

    def names(self) -> list[str]:
        """The folders' names."""
        return list(filter(str.isprintable, names_in(self.folder)))

    def readable(self, names: Iterable[str]) -> Iterator[RunFile]:
        """One that is damaged, or only just being made, hides no other."""
        for name in names:
            with suppress(StorageError):
                yield from self._read(name)

    def listed(self, names: Iterable[str] | None = None) -> Iterator[RunFile]:
        """The same, of all runs by default, with a warning for each that is damaged."""
        for name in self.names() if names is None else names:
            with skipping_damage():
                yield from self._read(name)

    def session_of(self, name: str) -> str | None:
        """The session of the run in a folder, if any file there still says. An imported run is one by itself."""
        with storing(path := f"{self.folder}/{name}/run.json"):
            current = stamp(path)
        with suppress(StorageError):
            if (known := self._sessions.get(name)) is None or known[0] != current:
                run = load(self.folder / name / "run.json", RunFile)
                known = self._sessions[name] = current, run.session_id or run.id
            return known[1]
        with suppress(StorageError):
            for event in Journal(self.folder / name / "events.jsonl", RunEvent).readable():
                return event.session_id or event.run_id
        return None

    def of_session(self, session_id: str, listed: Collection[str] = ()) -> list[str]:
        """A session's runs, child and pruned runs too. One that is `listed` counts even if it cannot be read."""
        names = self.names()
        self._sessions = {name: known for name in names if (known := self._sessions.get(name))}
        own = [name for name in names if (self.session_of(name) or (name in listed and session_id)) == session_id]
        return [*own, *{file_name(run.run_id) for run in self.pruned() if run.session_id == session_id}]

    def pruned(self) -> list[_Pruned]:
        """But for those whose id another run has taken since."""
        return [run for run in self._pruned.readable() if not (self.folder / file_name(run.run_id)).exists()]

    def prune(self, run: RunFile) -> bool:
        """Remove a run's record alone. The result is false if it has just been resumed, or removed by another."""
        name = file_name(run.id)
        events = self.folder / name / "events.jsonl"
        with locked(self._pruned.path), suppress(BlockingIOError):
            if events.parent.exists():
                with Journal(events, RunEvent).writing(wait=False):
                    with storing(events):
                        events.write_bytes(b"")  # on a full disk, the note needs the room
                    self._pruned.append([_Pruned(1, run.id, run.session_id or run.id, run.caller.user_id)])
                    self._move_away(name)
                remove_tree(self._removed)  # NFS keeps a deleted file in its folder for as long as it is open
                return True
        return False

    def erase(self, names: Collection[str]) -> None:
        """Remove runs, and the note of any that was pruned."""
        with locked(self._pruned.path):
            for name in names:
                self._move_away(name)
            remove_tree(self._removed)
            if self._pruned.path.exists():
                self._pruned.replace(run for run in self._pruned.readable() if file_name(run.run_id) not in names)

    def events(self, id: str) -> list[RunEvent]:
        """A long reply's deltas are packed into one."""
        return Journal(self.folder / file_name(id) / "events.jsonl", RunEvent).read()

    def _read(self, name: str) -> Iterator[RunFile]:
        """A copy of a run's folder is no run."""
        run = find(self.folder / name / "run.json", RunFile)
        if run and file_name(run.id) == name:
            yield run

    def _move_away(self, name: str) -> None:
        """`run.json` goes last and in one step with its folder, so a removal that is cut short can be finished."""
        for path in strict_glob(folder := self.folder / name, "*"):
            if path.name != "run.json":
                remove_tree(path)
        remove_tree(self._removed)
        with storing(folder), suppress(FileNotFoundError):
            folder.rename(self._removed)
        self._sessions.pop(name, None)
