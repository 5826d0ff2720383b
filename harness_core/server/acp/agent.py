"""The methods that an editor calls."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import msgspec

from harness_core import __version__
from harness_core.agent.request import Mode, in_project, working_folder
from harness_core.agent.sessions import check_owner, is_own
from harness_core.agent.slash_commands import CommandView
from harness_core.api.discovery import groups
from harness_core.api.harness import Harness
from harness_core.cancel import CancelToken
from harness_core.errors import Conflict, HarnessError, NotFound, UsageError
from harness_core.server.acp.connection import Connection, Json
from harness_core.server.acp.content import Block, EditorServer, Params, prompt_of, servers_of
from harness_core.server.acp.turn import EditorTurn
from harness_core.server.acp.updates import Updates, commands_offered
from harness_core.storage.names import new_id
from harness_core.storage.roots import given_path
from hookspecs import Caller, Prompt, Session

_PROTOCOL_VERSION = 1
_PAGE = 100
_STOPS = {
    None: "end_turn",
    "length": "max_tokens",
    "refusal": "refusal",
    "other": "refusal",
    "malformed": "max_turn_requests",
}
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
}


class _Greeting(Params, frozen=True):
    client_capabilities: Any = None


class _Opening(Params, frozen=True):
    cwd: str
    mcp_servers: list[EditorServer] | None = None


class _Reopening(_Opening, frozen=True, kw_only=True):
    session_id: str


class _Listing(Params, frozen=True):
    cwd: str | None = None
    cursor: str | None = None


class _OfSession(Params, frozen=True):
    session_id: str


class _Switching(_OfSession, frozen=True):
    mode_id: str


class _Prompting(_OfSession, frozen=True):
    prompt: list[Block]


class _Steering(_Prompting, frozen=True):
    meta: Any = msgspec.field(default=None, name="_meta")


@dataclass
class _Session:
    """A session that the editor has open."""

    cwd: str
    busy: threading.Lock = field(default_factory=threading.Lock)
    has_servers: bool = False
    commands: list[CommandView] | None = None
    """Those that the editor was last told of."""

    @contextmanager
    def held(self) -> Iterator[None]:
        if not self.busy.acquire(blocking=False):
            raise Conflict("The session is in the middle of another turn.")
        try:
            yield
        finally:
            self.busy.release()


class EditorAgent:
    """The agent's side of the protocol, for one editor. `methods` has each handler, and the type of its params."""

    def __init__(self, harness: Harness, editor: Connection, caller: Caller, options: dict[str, Any]) -> None:
        self._harness = harness
        self._editor = editor
        self._caller = caller
        self._options = options
        self._mode: Mode = options.pop("mode", None) or "ask"
        self._sessions: dict[str, _Session] = {}
        self._has_forms = False
        self.methods: dict[str, tuple[Callable[[Any, CancelToken], Json], type[Params]]] = {
            "initialize": (self._initialize, _Greeting),
            "session/new": (self._new, _Opening),
            "session/resume": (self._resume, _Reopening),
            "session/load": (self._load, _Reopening),
            "session/list": (self._list, _Listing),
            "session/close": (self._close, _OfSession),
            "session/prompt": (self._prompt, _Prompting),
            "_session/steering": (self._steer, _Steering),
        }
        if "modes" in groups():
            self.methods["session/set_mode"] = self._set_mode, _Switching

    def announce_commands(self, session_id: str) -> None:
        """What keeps the commands from being listed will keep a turn from starting, which says why."""
        if (session := self._sessions.get(session_id)) is None:
            return
        whose = {"agent_id": self._caller.agent_id, "project_id": self._caller.project_id}
        with suppress(HarnessError):
            commands = self._harness.commands.list(cwd=session.cwd, plugins=(), locked=self._options["locked"], **whose)
            if commands != session.commands:
                session.commands = commands
                self._editor.update(session_id, commands_offered(commands))

    def _initialize(self, given: _Greeting, cancel: CancelToken) -> Json:
        match given.client_capabilities:
            case {"elicitation": {"form": {}}}:
                self._has_forms = True
        self._harness.sessions.recover()
        self._harness.sessions.on_wake(lambda session_id: None)  # an editor shows no turn outside a prompt
        about = {"name": self._harness.product_name, "version": __version__}
        return {
            "protocolVersion": _PROTOCOL_VERSION,
            "agentCapabilities": _CAPABILITIES,
            "agentInfo": about,
            "authMethods": [],
            "_meta": {"steering": {"supported": True}},
        }

    def _new(self, given: _Opening, cancel: CancelToken) -> Json:
        opened = self._open(session_id := new_id(), given)
        self._harness.sessions.reserve(session_id, self._sessions[session_id].cwd, self._caller)
        return {"sessionId": session_id, **opened}

    def _resume(self, given: _Reopening, cancel: CancelToken) -> Json:
        self._check_stored(given.session_id)
        return self._open(given.session_id, given)

    def _load(self, given: _Reopening, cancel: CancelToken) -> Json:
        resumed, updates = self._resume(given, cancel), Updates(given.cwd)
        for part in self._harness.transcripts.get(given.session_id).parts:
            for update in updates.of_stored(part):
                self._editor.update(given.session_id, update)
        return resumed

    def _set_mode(self, given: _Switching, cancel: CancelToken) -> Json:
        self._opened(given.session_id)
        self._harness.modes.set(given.session_id, cast("Mode", given.mode_id))
        return {}

    def _list(self, given: _Listing, cancel: CancelToken) -> Json:
        if not (cursor := given.cursor or "0").isdecimal() or len(cursor) > 9:
            raise UsageError("That is not a cursor of this agent's.")
        folder, start = given.cwd and given_path(given.cwd), int(cursor)
        stored = self._harness.sessions.list(folder, agent_id=self._caller.agent_id, limit=sys.maxsize)
        found = [one for one in stored if is_own(self._caller, one.caller)]
        page = [
            {"sessionId": one.id, "cwd": one.cwd, "title": one.title, "updatedAt": one.updated_at}
            for one in found[start : start + _PAGE]
        ]
        return {"sessions": page, "nextCursor": str(start + _PAGE) if len(found) > start + _PAGE else None}

    def _close(self, given: _OfSession, cancel: CancelToken) -> Json:
        if (session := self._sessions.pop(given.session_id, None)) is not None:
            self._harness.sessions.end(given.session_id, keep_workspace=True)
            self._lend(given.session_id, session, [], session.cwd)
        return {}

    def _prompt(self, given: _Prompting, cancel: CancelToken) -> Json:
        session_id, session = given.session_id, self._opened(given.session_id)
        with session.held():
            cwd = session.cwd
            said = self._said(given, cwd)
            turn = EditorTurn(self._harness, self._editor, session_id, cwd, self._has_forms)
            sessions = self._harness.sessions
            options = {"session_id": session_id, "cwd": cwd, "caller": self._caller, **self._options}
            try:
                result = sessions.run(
                    said.text, images=said.images, interactive=True, on_event=turn.hear, cancel=cancel, **options
                )
                while result.status == "done" and (
                    later := sessions.wake(session_id, on_event=turn.hear, cancel=cancel)
                ):
                    result = later
                if result.status == "failed":
                    raise HarnessError(result.error or "The turn failed.")
            except HarnessError:
                if not cancel.cancelled:  # the protocol wants no error for a turn that was cancelled
                    raise
        return {"stopReason": "cancelled" if cancel.cancelled else _STOPS[result.finish_reason]}

    def _steer(self, given: _Steering, cancel: CancelToken) -> Json:
        """The protocol has no steering. This is the extension that the adapters for Claude Code and Codex share."""
        session = self._opened(given.session_id)
        said = self._said(given, session.cwd)
        if session.busy.locked() and self._inject(given.session_id, said):
            return {"outcome": "injected"}
        match given.meta:
            case {"steering": {"idleBehavior": "promptRequired"}}:
                return {"outcome": "promptRequired", "reason": "noRunningTurn"}
        raise Conflict("No turn is running, so there is none to steer.", "Send session/prompt.")

    def _inject(self, session_id: str, said: Prompt) -> bool:
        """Whether a turn takes the message. If the turn has just ended, it is taken back, and what else waits stays."""
        sessions = self._harness.sessions
        steered = sessions.steer(session_id, said.text, images=said.images)
        if steered.running:
            return True
        waiting = sessions.unsteer(session_id)
        for other in waiting:
            if other.id != steered.id:
                sessions.steer(session_id, other.text, images=other.images)
        return all(other.id != steered.id for other in waiting)

    def _open(self, session_id: str, given: _Opening) -> Json:
        if not Path(given.cwd).is_absolute():
            raise UsageError("The working folder must be an absolute path.")
        folder = str(working_folder(given.cwd))
        session = self._sessions.get(session_id) or _Session(folder)
        with session.held():
            self._lend(session_id, session, given.mcp_servers or [], folder)
            if session_id not in self._sessions and "modes" in groups():
                self._harness.modes.set(session_id, self._mode)
            session.cwd, session.commands, self._sessions[session_id] = folder, None, session
        return {"modes": self._modes_of(session_id)} if "modes" in groups() else {}

    def _lend(self, session_id: str, session: _Session, servers: list[EditorServer], folder: str) -> None:
        """Give a session the editor's MCP servers, in place of those that it had."""
        if servers and "apps" not in groups():
            raise UsageError("This agent takes no MCP servers.")
        if servers or session.has_servers:
            self._harness.apps.lend(session_id, servers_of(servers), folder)
            session.has_servers = bool(servers)

    def _modes_of(self, session_id: str) -> Json:
        usable = (one for one in self._harness.modes.list() if one.obstacle is None)
        offered = [{"id": one.name, "name": one.name.title(), "description": one.description} for one in usable]
        return {"currentModeId": self._harness.modes.get(session_id), "availableModes": offered}

    def _check_stored(self, session_id: str) -> None:
        if session_id not in self._sessions:
            if (stored := self._harness.sessions.find(session_id)) is None:
                raise NotFound(f"There is no session {session_id!r}.", "Run: harness sessions list --all")
            check_owner(session_id, self._caller, stored.caller)

    def _said(self, given: _Prompting, cwd: str) -> Prompt:
        """A file that the editor has put into a prompt is left out if a deny rule closes it."""
        session = Session(given.session_id, cwd, in_project(self._caller, working_folder(cwd)))
        rules = cache(partial(self._harness.approvals.denials, session, self._options["deny"]))
        return prompt_of(given.prompt, lambda path: rules().reading(path) or rules().reading(str(given_path(path))))

    def _opened(self, session_id: str) -> _Session:
        if (session := self._sessions.get(session_id)) is None:
            raise NotFound(f"The session {session_id!r} is not open.", "Send session/new or session/load first.")
        return session
