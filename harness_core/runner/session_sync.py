"""The files of a session that go with it from runner to runner, and noticing those of its workspace that did not.

Those that go are from the data root, so they grant nothing.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec

from harness_core.agent.catalog import SessionCatalog, SessionFile
from harness_core.agent.request import TurnRequest
from harness_core.agent.turn import Turn
from harness_core.host.features import core_hookimpl
from harness_core.run_events import AssistantSaid, Listener, RunEvent, ToolFinished, ToolStarted, UserSaid
from harness_core.runner.database import Database, from_json
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import save
from harness_core.storage.files import Stamp, stamp, storing, write_atomic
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


class _Held(msgspec.Struct):
    """What an attempt knows of its session."""

    sent: list[Stamp | None]
    sizes: dict[str, int]
    """Of the workspace's files, as the last turn left them."""
    spent: dict[str, Usage]
    """By the latest run, under its id."""


class SessionSync:
    """Keeps a session's files in step with the database for the length of an attempt.

    They are `session.json` (model, workspace, size), `state.json` (`ctx.state`) and `prompt.json` (sections, launch).
    """

    def __init__(self, database: Database, catalog: SessionCatalog) -> None:
        self._database = database
        self._catalog = catalog
        self._held: dict[str, _Held] = {}

    @contextmanager
    def syncing(self, id: str) -> Iterator[SessionFile | None]:
        """Put the database's copies in place of this runner's, which another runner may have outdated."""
        rows = self._database.read_session(id, "SELECT files FROM harness_sessions WHERE session = %s")
        files = from_json(rows[0][0], _Files, "A session") if rows else _Files()
        for path, text in zip(self._paths(id), (files.state, files.prompt), strict=True):
            _put(path, text)
        self._put_session(id, files.session)
        self._held[id] = _Held(self._stamps(id), files.sizes, files.spent)
        try:
            yield files.session
            with skipping_damage():  # the turn has happened, and its result must say so
                self._send(id)
        finally:
            del self._held[id]

    @core_hookimpl
    def earlier_usage(self, request: TurnRequest) -> Usage | None:
        held = self._held.get(request.session_id)
        return held.spent.get(request.run_id or "") if held else None

    @core_hookimpl
    def turn_listener(self, turn: Turn) -> Listener | None:
        return partial(self._follow, turn) if turn.session.id in self._held else None

    @core_hookimpl
    def turn_context(self, turn: Turn) -> list[UserMessage]:
        held = self._held.get(turn.session.id)
        return _note_on(turn.session.cwd, held.sizes) if held and turn.request.workspace is not None else []

    @core_hookimpl(trylast=True)
    def turn_finishing(self, turn: Turn) -> None:
        """Only once the prompt is stored, so that a refused one does not use the note up."""
        held = self._held.get(turn.session.id)
        if held and turn.request.workspace is not None and turn.conversation.opening(turn.id):
            held.sizes = _sizes_in(turn.session.cwd)

    def _follow(self, turn: Turn, event: RunEvent) -> None:
        """Whoever continues the turn must find the state as it was at the last step."""
        held = self._held[id := turn.session.id]
        held.spent = {turn.id: turn.context.usage}
        goes_on = isinstance(event.body, AssistantSaid) and event.body.calls
        if goes_on or (isinstance(event.body, _STEPS) and self._stamps(id) != held.sent):
            self._send(id)

    def _send(self, id: str) -> None:
        held, stamps, (state, prompt) = self._held[id], self._stamps(id), map(_text, self._paths(id))
        files = _Files(self._catalog.get(id), state, prompt, held.sizes, held.spent)
        self._database.write_session(id, "harness_keep_files", msgspec.json.encode(files))
        held.sent = stamps

    def _put_session(self, id: str, theirs: SessionFile | None) -> None:
        """The last run stays this runner's own, since it is what an earlier attempt's record here is judged by."""
        ours, path = self._catalog.get(id), self._catalog.folder(id) / "session.json"
        if theirs is None:
            _put(path, None)
            return
        theirs = msgspec.structs.replace(theirs, id=id, last_run_id=ours and ours.last_run_id)
        if theirs != ours:
            save(path, theirs, durable=False)

    def _paths(self, id: str) -> list[Path]:
        return [self._catalog.folder(id) / name for name in ("state.json", "prompt.json")]

    def _stamps(self, id: str) -> list[Stamp | None]:
        return list(map(stamp, self._paths(id)))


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
