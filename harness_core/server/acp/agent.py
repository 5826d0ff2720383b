"""The methods that an editor calls."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import acp
from acp import schema

from harness_core.agent.request import Mode, in_project, working_folder
from harness_core.agent.sessions import check_owner, is_own
from harness_core.agent.slash_commands import CommandView
from harness_core.api.harness import Harness
from harness_core.cancel import CancelToken
from harness_core.errors import Conflict, HarnessError, NotFound, UsageError
from harness_core.plugins.in_process import DISTRIBUTION
from harness_core.server.acp.content import prompt_of, servers_of
from harness_core.server.acp.turn import EditorTurn
from harness_core.server.acp.updates import Updates
from harness_core.storage.names import new_id
from harness_core.storage.roots import given_path
from hookspecs import Caller, Session

_CODES = {"invalid": -32602, "not_found": -32002}
_INTERNAL = -32603
_PAGE = 100
_STOPS: dict[str | None, schema.StopReason] = {
    None: "end_turn",
    "length": "max_tokens",
    "refusal": "refusal",
    "other": "refusal",
    "malformed": "max_turn_requests",
}

_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        resume=schema.SessionResumeCapabilities(),
        close=schema.SessionCloseCapabilities(),
    ),
)


@dataclass
class _Session:
    """A session that the editor has open."""

    cwd: str
    turn: EditorTurn | None = None
    commands: list[CommandView] | None = None
    """Those that the editor was last told of."""


class Agent:
    """The agent's side of the protocol, for one editor. The SDK calls its methods by name."""

    _client: acp.Client

    def __init__(self, harness: Harness, caller: Caller, options: dict[str, Any]) -> None:
        self._harness = harness
        self._caller = caller
        self._options = options
        self._mode: Mode = options.pop("mode", None) or "ask"
        self._sessions: dict[str, _Session] = {}
        self._has_forms = False
        self._left = CancelToken()
        """Cancelled when the editor leaves. Every turn's token follows it."""
        self._announcing: set[asyncio.Task[None]] = set()

    def on_connect(self, conn: acp.Client) -> None:
        self._client = conn

    async def initialize(
        self, protocol_version: int, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        elicitation = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = elicitation is not None and elicitation.form is not None
        await _in_thread(lambda: self._harness.sessions.recover())
        about = schema.Implementation(name=self._harness.product_name, version=version(DISTRIBUTION))
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=_CAPABILITIES, agent_info=about, auth_methods=[]
        )

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        await _in_thread(self._open, session_id := new_id(), cwd, mcp_servers)
        return schema.NewSessionResponse(session_id=session_id, modes=await _in_thread(self._modes, session_id))

    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        await _in_thread(self._check_stored, session_id)
        await _in_thread(self._open, session_id, cwd, mcp_servers)
        self.announce_commands(session_id)
        return schema.ResumeSessionResponse(modes=await _in_thread(self._modes, session_id))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        resumed = await self.resume_session(session_id, cwd, mcp_servers)
        updates = Updates(cwd, replay=True)
        with await _in_thread(self._harness.runs.listen, session_id) as feed:
            while events := await _in_thread(feed.take):
                for update in (update for event in events for update in updates.of(event)):
                    await self._client.session_update(session_id, update)
        return schema.LoadSessionResponse(modes=resumed.modes)

    async def set_session_mode(self, session_id: str, mode_id: Mode, **_: Any) -> schema.SetSessionModeResponse:
        with _as_request_error():
            self._opened(session_id)
        await _in_thread(self._harness.modes.set, session_id, mode_id)
        return schema.SetSessionModeResponse()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        if not (cursor := cursor or "0").isdecimal() or len(cursor) > 9:
            raise acp.RequestError.invalid_params({"details": "That is not a cursor of this agent's."})
        folder, start, agent_id = cwd and str(Path(cwd).resolve()), int(cursor), self._caller.agent_id
        stored = await _in_thread(partial(self._harness.sessions.list, folder, agent_id=agent_id, limit=sys.maxsize))
        found = [one for one in stored if is_own(self._caller, one.caller)]
        page = [
            schema.SessionInfo(session_id=one.id, cwd=one.cwd, title=one.title, updated_at=one.updated_at)
            for one in found[start : start + _PAGE]
        ]
        return schema.ListSessionsResponse(
            sessions=page, next_cursor=str(start + _PAGE) if len(found) > start + _PAGE else None
        )

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        await self.cancel(session_id)
        if (session := self._sessions.pop(session_id, None)) is not None:
            await _in_thread(partial(self._harness.sessions.end, session_id, keep_workspace=True))
            await _in_thread(self._harness.apps.lend, session_id, {}, session.cwd)
        return schema.CloseSessionResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _as_request_error(), self._left.child() as cancel:
            session = self._idle(session_id)
            said = prompt_of(prompt, partial(self._rule_against, session_id, working_folder(session.cwd)))
            turn = EditorTurn(self._harness, self._client, session_id, session.cwd, self._has_forms, cancel)
            session.turn = turn
            options = {"session_id": session_id, "cwd": session.cwd, "caller": self._caller, **self._options}
            try:
                start = partial(self._harness.sessions.run, said.text, images=said.images, interactive=True, **options)
                result = await turn.run(start)
                if result.status == "failed":
                    raise HarnessError(result.error or "The turn failed.")
            except HarnessError:
                if not cancel.cancelled:  # the protocol wants no error for a turn that was cancelled
                    raise
            finally:
                session.turn = None
                self.announce_commands(session_id)
        return schema.PromptResponse(stop_reason="cancelled" if cancel.cancelled else _STOPS[result.finish_reason])

    async def cancel(self, session_id: str, **_: Any) -> None:
        if (session := self._sessions.get(session_id)) and session.turn:
            session.turn.cancel()

    def stop(self) -> None:
        """The editor has left."""
        self._left.cancel()

    def announce_commands(self, session_id: str) -> None:
        if (session := self._sessions.get(session_id)) and not self._left.cancelled:
            self._announcing.add(task := asyncio.create_task(self._announce(session_id, session)))
            task.add_done_callback(self._announcing.discard)

    async def _announce(self, session_id: str, session: _Session) -> None:
        """What keeps the commands from being listed will keep a turn from starting, which says why."""
        whose = {"agent_id": self._caller.agent_id, "project_id": self._caller.project_id}
        with suppress(HarnessError, ConnectionError):
            commands = await asyncio.to_thread(
                lambda: self._harness.commands.list(cwd=session.cwd, plugins=(), **whose)
            )
            if commands != session.commands:
                session.commands = commands
                update = schema.AvailableCommandsUpdate(available_commands=list(map(_offered, commands)))
                await self._client.session_update(session_id, update)

    def _open(self, session_id: str, cwd: str, mcp_servers: list[Any] | None) -> None:
        if not Path(cwd).is_absolute():
            raise UsageError("The working folder must be an absolute path.")
        if session_id in self._sessions:
            self._idle(session_id)
        folder = working_folder(cwd)
        if mcp_servers or session_id in self._sessions:
            self._harness.apps.lend(session_id, servers_of(mcp_servers or ()), folder)
        if session_id not in self._sessions:
            self._harness.modes.set(session_id, self._mode)
        self._sessions[session_id] = _Session(str(folder))

    def _modes(self, session_id: str) -> schema.SessionModeState:
        available = [
            schema.SessionMode(id=one.name, name=one.name.title(), description=one.description)
            for one in self._harness.modes.list()
            if one.obstacle is None
        ]
        return schema.SessionModeState(current_mode_id=self._harness.modes.get(session_id), available_modes=available)

    def _check_stored(self, session_id: str) -> None:
        if session_id not in self._sessions:
            if (stored := self._harness.sessions.find(session_id)) is None:
                raise NotFound(f"There is no session {session_id!r}.", "Run: harness sessions list --all")
            check_owner(session_id, self._caller, stored.caller)

    def _rule_against(self, session_id: str, cwd: Path, path: str) -> str | None:
        """The deny rule, if any, that closes a file which the editor has put into a prompt."""
        session = Session(session_id, str(cwd), in_project(self._caller, cwd))
        rules = self._harness.approvals.denials(session, self._options["deny"])
        return rules.reading(path) or rules.reading(str(given_path(path)))

    def _opened(self, session_id: str) -> _Session:
        if (session := self._sessions.get(session_id)) is None:
            raise NotFound(f"The session {session_id!r} is not open.", "Send session/new or session/load first.")
        return session

    def _idle(self, session_id: str) -> _Session:
        if (session := self._opened(session_id)).turn:
            raise Conflict(f"The session {session_id} is in the middle of another turn.")
        return session


def _offered(command: CommandView) -> schema.AvailableCommand:
    hint = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=command.argument_hint or "arguments"))
    return schema.AvailableCommand(name=command.name, description=command.description, input=hint)


@contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        raise acp.RequestError(_CODES.get(error.code, _INTERNAL), str(error), {"code": error.code}) from error


async def _in_thread[T](function: Callable[..., T], *args: Any) -> T:
    with _as_request_error():
        return await asyncio.to_thread(function, *args)
