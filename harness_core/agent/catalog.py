"""`sessions/ID/session.json`: whose a session is, where it works and how it stands."""

import os
from pathlib import Path
from typing import Literal

import msgspec

from harness_core.agent.conversation import Conversation
from harness_core.agent.record import stored_run
from harness_core.errors import NotFound, UsageError
from harness_core.ports.conversations import Checkpoint, ConversationStore, FileConversationStore
from harness_core.ports.workspaces import Workspace
from harness_core.run_events import (
    AssistantSaid,
    Listener,
    ModelChanged,
    RunEnded,
    RunEvent,
    RunStarted,
    SessionCompacted,
    SessionRenamed,
    Spending,
    UserSaid,
)
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import Versioned, find, save
from harness_core.storage.files import Stamp, names_in, remove_tree, stamp, strict_glob
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name
from harness_core.storage.roots import Roots, given_path
from hookspecs import Caller, Message
from hookspecs.frozen import Frozen
from hookspecs.messages import TurnMark
from hookspecs.payloads import Status
from hookspecs.text import well_formed

MAX_TITLE = 200
_TITLE = 100


class SessionFile(Versioned):
    """`cwd` and `caller` are the latest turn's. `model` is the last that answered, so a mistyped one never sticks."""

    id: str
    created_at: str = ""
    updated_at: str = ""
    title: str = ""
    cwd: str = ""
    caller: Caller = Caller()
    model: str | None = None
    last_run_id: str | None = None
    context_tokens: int = 0
    workspace: Workspace | None = None
    cost: float | None = None
    parent_id: str | None = None
    """The session that it is a fork of."""
    reasoning: str | int | None = None
    bare: bool = False
    """Its latest turn named no folder, so `cwd` is a scratch folder."""


class _Whose(Frozen, frozen=True):
    caller: Caller = Caller()


class _Started(Frozen, frozen=True):
    v: Literal[1]
    run_id: str


class SessionView(Frozen, frozen=True):
    """`status` is that of the latest run that was no mistyped command.

    `cost` is in US dollars, for all of its requests whose price is known.
    """

    id: str
    title: str
    cwd: str
    caller: Caller
    model: str | None
    created_at: str
    updated_at: str
    last_run_id: str | None
    context_tokens: int
    status: Status
    workspace: Workspace | None = None
    cost: float | None = None
    messages: tuple[Message, ...] = ()
    parent_id: str | None = None
    reasoning: str | int | None = None
    bare: bool = False


class SessionCatalog:
    """The sessions that are stored in the data root, whichever process or device ran them."""

    def __init__(self, roots: Roots, conversations: ConversationStore) -> None:
        self._roots = roots
        is_own = isinstance(conversations, FileConversationStore) and conversations.folder == roots.sessions
        self._shared = None if is_own else conversations
        self._users: dict[str, tuple[Stamp, str | None]] = {}
        """Whose each session was when its file was last read, so that one user's listing need not read the rest."""

    def folder(self, session_id: str) -> Path:
        return self._roots.session_folder(session_id)

    def get(self, session_id: str) -> SessionFile | None:
        return find(self.folder(session_id) / "session.json", SessionFile)

    def stored(self, session_id: str) -> SessionFile:
        if (session := self.get(session_id)) is None:
            known = (one.id for one in self.all())
            raise NotFound.among("session", session_id, known, "Run: harness sessions list --all")
        return session

    def check_user(self, session_id: str, user_id: str | None, *, ask_store: bool = True) -> None:
        """To a user, another's session is as one that does not exist. With no user, the application asks."""
        if user_id is None:
            return
        session = self.get(session_id)
        if not session or session.caller.user_id != user_id or (ask_store and self.is_anothers(session_id, user_id)):
            raise NotFound(f"There is no session {session_id[:200]!r}.")

    def is_anothers(self, session_id: str, user_id: str | None) -> bool:
        """Another machine may have forgotten the user, and given the id to someone else. Only the store then says."""
        if marked := self.marked_user(session_id):
            return marked != user_id
        return bool((turn := self._latest_shared(session_id)) and turn.user_id != user_id)

    def went_on_elsewhere(self, session_id: str) -> bool:
        return bool((turn := self._latest_shared(session_id)) and turn.run_id not in self.runs(session_id))

    def mark_user(self, session: SessionFile) -> None:
        """Name a session's user in the application's store, by a checkpoint of no provider's.

        Its messages say so too, but they can only be read whole, and a rewind may leave none.
        """
        if self._shared is not None and session.caller.user_id and not self._shared.get_checkpoint(session.id):
            self._shared.set_checkpoint(session.id, Checkpoint("", "", session.caller.user_id, ""))

    def marked_user(self, session_id: str) -> str | None:
        mark = None if self._shared is None else self._shared.get_checkpoint(session_id)
        return mark.owner if mark and not mark.provider else None

    def _latest_shared(self, session_id: str) -> TurnMark | None:
        """A session's latest turn by the application's store, which machines may share without their data roots."""
        opening = Conversation(self._shared, session_id).opening()
        return opening.turn if opening else None

    def save(self, session: SessionFile) -> None:
        """Whoever calls this holds the session."""
        save(self.folder(session.id) / "session.json", session, durable=False)

    def all(self, user_id: str | None = None) -> list[SessionFile]:
        """The latest first: all, or one user's. One that is damaged hides no other, and a copy is no session."""
        found = []
        for name in names_in(self._roots.sessions) if user_id is None else self._names_of(user_id):
            with skipping_damage():
                session = find(self._roots.sessions / name / "session.json", SessionFile)
                if session and file_name(session.id) == name and user_id in (None, session.caller.user_id):
                    found.append(session)
        return sorted(found, key=lambda session: (session.updated_at, session.last_run_id or ""), reverse=True)

    def _names_of(self, user_id: str) -> list[str]:
        """The folders that may be a user's sessions. One whose file cannot be read may be anyone's."""
        users, anyones, folder = {}, [], str(self._roots.sessions)
        for name in names_in(self._roots.sessions):
            try:
                if current := stamp(path := f"{folder}/{name}/session.json"):
                    known = self._users.get(name)
                    users[name] = known if known and known[0] == current else (current, _user_in(path))
            except OSError, msgspec.DecodeError, UnicodeError, RecursionError:
                anyones.append(name)
        self._users = users
        return [*anyones, *(name for name, (_, owner) in users.items() if owner == user_id)]

    def matching(self, cwd: str | Path | None, agent_id: str | None, user_id: str | None) -> list[SessionFile]:
        """Those of a working folder, an agent and a user, that have something to go on from. None is any."""
        folder = None if cwd is None else str(given_path(cwd))
        return [
            one
            for one in self.all(user_id)
            if folder in (None, one.cwd) and agent_id in (None, one.caller.agent_id) and not self._is_empty(one)
        ]

    def _is_empty(self, session: SessionFile) -> bool:
        """Whether it has never been used, or only for commands that were mistyped."""
        if not session.title:  # any other prompt gives it one, so this is rare
            with skipping_damage():
                runs = [stored_run(self._roots, id) for id in self.runs(session.id)]
                is_mistyped = bool(runs) and not session.parent_id and all(run and run.mistyped for run in runs)
                return is_mistyped or not session.updated_at
        return False

    def runs(self, session_id: str) -> list[str]:
        """The ids of its top-level runs, in order."""
        ids = (started.run_id for started in self._runs(session_id).readable())
        return [id for id in dict.fromkeys(ids) if file_name(id) == id]

    def view(self, session: SessionFile) -> SessionView:
        status: Status = "failed"  # if its latest run cannot be read
        with skipping_damage():
            run = stored_run(self._roots, session.last_run_id) if session.last_run_id else None
            if run and run.mistyped:
                earlier = (stored_run(self._roots, id) for id in reversed(self.runs(session.id)))
                run = next((one for one in earlier if one and not one.mistyped), None)
            status = run.status if run else "done"
        fields = {name: getattr(session, name) for name in session.__struct_fields__ if name != "version"}
        return SessionView(**fields, status=status)

    def forget(self, session_id: str) -> None:
        """Delete all of a session's files but its locks, which another process may be about to take."""
        for path in strict_glob(self.folder(session_id), "*"):
            if path.suffix != ".lock":
                remove_tree(path)

    def follower(self, session: SessionFile, model: str) -> Listener:
        """What keeps a session's file up to date through a turn, which holds the session's lock."""

        def follow(event: RunEvent) -> None:
            nonlocal model
            model = event.data["model"] if event.type == ModelChanged.TYPE else model
            self._follow(session, model, event)

        return follow

    def _follow(self, session: SessionFile, model: str, event: RunEvent) -> None:
        if isinstance(body := event.body, Spending) and body.usage.cost is not None:
            session.cost = (session.cost or 0) + body.usage.cost
        match body:
            case RunStarted():
                self._runs(session.id).append([_Started(1, event.run_id)])
                session.created_at = session.created_at or event.at
                session.cwd, session.last_run_id = body.cwd, event.run_id
            case UserSaid() if not session.title and not body.source:
                session.title = " ".join(body.text[: 10 * _TITLE].split())[:_TITLE]
            case AssistantSaid() if body.usage.requests:
                session.context_tokens = body.usage.total_tokens
                if session.model == model:
                    return
                session.model = model
            case ModelChanged():
                session.model = model
            case SessionRenamed():
                session.title = body.title
            case SessionCompacted():
                session.context_tokens = body.tokens_after
            case RunEnded():
                pass
            case _:
                return
        session.updated_at = event.at
        self.save(session)
        if isinstance(body, RunStarted | SessionCompacted):
            self.mark_user(session)

    def _runs(self, session_id: str) -> Journal[_Started]:
        return Journal(self.folder(session_id) / "runs.jsonl", _Started)


def _user_in(path: str) -> str | None:
    """A process's first listing does this for every session, and `open` would take as long as all the rest."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return msgspec.json.decode(os.read(descriptor, 1 << 14), type=_Whose).caller.user_id
    finally:
        os.close(descriptor)


def checked_title(title: str) -> str:
    if not 0 < len(title := " ".join(well_formed(title).split())) <= MAX_TITLE:
        raise UsageError(f"A title has 1 to {MAX_TITLE} characters.")
    return title
