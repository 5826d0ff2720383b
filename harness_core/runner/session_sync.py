"""The files of a session that go with it from runner to runner, and noticing those of its workspace that did not.

Those that go are from the data root, so they grant nothing.
"""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from harness_core.agent.catalog import SessionCatalog, SessionFile
from harness_core.agent.turn import Turn
from harness_core.run_events import AssistantSaid, RunEvent, ToolFinished, ToolStarted, UserSaid
from harness_core.runner.database import Claim, Database, from_json
from harness_core.storage.document import save
from harness_core.storage.files import Stamp, stamp, storing, write_atomic
from harness_core.storage.names import file_name
from harness_core.storage.walk import walk
from hookspecs import Usage, UserMessage
from hookspecs.frozen import Frozen

_STEPS = UserSaid | AssistantSaid | ToolStarted | ToolFinished
_COMPARED = 1000
"""Files of a workspace."""
_NAMED = 20
"""Of those that differ."""


class _Files(Frozen, frozen=True):
    session: SessionFile | None = None
    state: str | None = None
    prompt: str | None = None
    sizes: dict[str, int] = {}
    spent: dict[str, Usage] = {}


class SessionSync:
    """Keeps one session's files in step with the database for the length of an attempt.

    They are `session.json` (model, workspace, size), `state.json` (`ctx.state`) and `prompt.json` (sections, launch).
    """

    def __init__(self, database: Database, claim: Claim, catalog: SessionCatalog, session_id: str) -> None:
        self._database = database
        self._claim = claim
        self._catalog = catalog
        self._id = session_id
        self._folder = catalog.folder(session_id)
        self._paths = self._folder / "state.json", self._folder / "prompt.json"
        self._sent: list[Stamp | None] = []
        self._spent: dict[str, Usage] = {}
        """By the latest run, under its id."""
        self._sizes: dict[str, int] = {}
        """Of the workspace's files, as the last turn left them."""

    def fetch(self) -> SessionFile | None:
        """Put the database's copies in place of this runner's, which another runner may have outdated."""
        query = "SELECT files FROM harness_sessions WHERE session = %s"
        rows = self._database.read(query, file_name(self._id), claim=self._claim)
        files = from_json(rows[0][0], _Files, "A session") if rows else _Files()
        for path, text in zip(self._paths, (files.state, files.prompt), strict=True):
            _put(path, text)
        self._sent, self._sizes, self._spent = self._stamps(), files.sizes, files.spent
        self._put_session(files.session)
        return files.session

    def spent_on(self, run_id: str | None) -> Usage | None:
        return self._spent.get(run_id or "")

    def compare_files(self, turn: Turn) -> list[UserMessage]:
        """What the model must be told of the workspace's files that did not come along."""
        return [] if turn.request.workspace is None else _note_on(turn.session.cwd, self._sizes)

    def note_files(self, turn: Turn) -> None:
        """Only once the prompt is stored, so that a refused one does not use the note up."""
        if turn.request.workspace is not None and turn.conversation.opening(turn.id):
            self._sizes = _sizes_in(turn.session.cwd)

    def follow(self, turn: Turn, event: RunEvent) -> None:
        """A listener, so that whoever continues the turn finds the state as it was at the last step."""
        self._spent = {turn.id: turn.context.usage}
        goes_on = isinstance(event.body, AssistantSaid) and event.body.calls
        if goes_on or (isinstance(event.body, _STEPS) and self._stamps() != self._sent):
            self.send()

    def send(self) -> None:
        stamps, (state, prompt) = self._stamps(), map(_text, self._paths)
        files = _Files(self._catalog.get(self._id), state, prompt, self._sizes, self._spent)
        self._database.write(self._claim, "harness_keep_files", file_name(self._id), msgspec.json.encode(files))
        self._sent = stamps

    def _put_session(self, theirs: SessionFile | None) -> None:
        """The last run stays this runner's own, since it is what an earlier attempt's record here is judged by."""
        ours, path = self._catalog.get(self._id), self._folder / "session.json"
        if theirs is None:
            _put(path, None)
            return
        theirs = msgspec.structs.replace(theirs, id=self._id, last_run_id=ours and ours.last_run_id)
        if theirs != ours:
            save(path, theirs, durable=False)

    def _stamps(self) -> list[Stamp | None]:
        return list(map(stamp, self._paths))


def _text(path: Path) -> str | None:
    with storing(path):
        return path.read_bytes().decode() if path.exists() else None


def _put(path: Path, text: str | None) -> None:
    if text is None:
        with storing(path):
            path.unlink(missing_ok=True)
    elif text != _text(path):
        write_atomic(path, text.encode(), durable=False)


def _sizes_in(folder: str) -> dict[str, int]:
    """Of the first files that git would not ignore, by relative path."""
    sizes = {}
    for entry in islice(walk(folder, lambda entry: False if entry.name == ".git" else None), _COMPARED):
        with suppress(OSError):
            if entry.is_file(follow_symlinks=False) and entry.path.isprintable():
                sizes[os.path.relpath(entry.path, folder)] = entry.stat().st_size
    return sizes


def _note_on(folder: str, earlier: dict[str, int]) -> list[UserMessage]:
    """What the model must know so as not to take this folder for the one that it left."""
    if not (lost := [path for path, size in earlier.items() if _size(os.path.join(folder, path)) != size]):
        return []
    names = ", ".join(map(repr, lost[:_NAMED])) + f" and {len(lost) - _NAMED} more" * (len(lost) > _NAMED)
    text = f"These files are missing here, or not as the last turn left them, which may have run elsewhere: {names}."
    return [UserMessage(f"{text} Tell the person if that matters.", source="workspace")]


def _size(path: str) -> int | None:
    with suppress(OSError, ValueError):
        return os.lstat(path).st_size
    return None
