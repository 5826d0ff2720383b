"""A turn in a folder that the `WorkspaceProvider` gives."""

from collections.abc import Generator
from contextlib import nullcontext
from pathlib import Path

from harness_core.agent.request import TurnRequest, working_folder
from harness_core.agent.turn import RunningTurns, Turn
from harness_core.errors import HarnessError, Refused
from harness_core.host.call_context import CallContext
from harness_core.host.features import ShellAccess, core_hookimpl
from harness_core.ports.observers import BackgroundSink, log_failure
from harness_core.ports.workspaces import WorkspaceProvider
from harness_core.redaction import safe_to_record
from harness_core.run_events import RunResult, WorkspaceFailed, WorkspaceStatus
from harness_core.storage.files import locked, locked_unless_busy
from harness_core.storage.roots import Roots, inside
from hookspecs import UserMessage


class WorkspacesHooks:
    """Prepares a session's workspace before a turn, backs it up after, and releases it with the session."""

    def __init__(self, roots: Roots, provider: WorkspaceProvider, sink: BackgroundSink, running: RunningTurns) -> None:
        self._roots = roots
        self._provider = provider
        self._sink = sink
        self._running = running

    @core_hookimpl(wrapper=True)
    def run_turn(self, request: TurnRequest) -> Generator[None, RunResult, RunResult]:
        with nullcontext() if request.workspace is None else locked(self._lock(request.session_id)):
            return (yield)

    @core_hookimpl
    def working_folder(self, request: TurnRequest, context: CallContext) -> Path | None:
        if request.workspace is None:
            return None
        from harness_core.sandbox.process import ended_by  # most turns start no process

        id = request.session_id

        def report(message: str) -> None:
            context.cancel.check()
            context.emit(WorkspaceStatus(message))  # listeners hear this only once the turn has begun
            self._sink.emit(WorkspaceStatus.TYPE, {"sessionId": id, "runId": context.run_id, "message": message})

        context.resources.keep("workspace", lambda: id, self._let_go)
        with ended_by(context.cancel):  # or a remote that has stalled would hold the turn for minutes
            folder = working_folder(self._provider.prepare(id, request.workspace, report))
        if any(inside(str(folder), root) for root in self._roots):
            raise Refused(f"The workspace {folder} is among the harness's own files, where no tool may write.")
        return folder

    @core_hookimpl(tryfirst=True)
    def turn_context(self, turn: Turn) -> list[UserMessage]:
        note = turn.request.workspace is not None and self._provider.take_note(turn.session.id)
        return [UserMessage(note, source="workspace")] if note else []

    @core_hookimpl(trylast=True)
    def shell_access(self, context: CallContext) -> ShellAccess | None:
        turn = self._running.find(context.run_id)
        if turn is None or turn.request.workspace is None:
            return None
        return ShellAccess(self._provider.environment(turn.session.id))

    @core_hookimpl
    def turn_finishing(self, turn: Turn) -> None:
        try:
            if turn.request.workspace is not None:
                self._provider.preserve_at_turn_end(turn.session.id)
        except Exception as error:
            reason = str(error) if isinstance(error, HarnessError) else safe_to_record(error)
            turn.context.emit(WorkspaceFailed(f"The workspace was not backed up. {turn.context.redactor.text(reason)}"))

    @core_hookimpl
    def session_discarded(self, session_id: str) -> None:
        with locked_unless_busy(self._lock(session_id), f"The workspace of the session {session_id} is in use."):
            self._provider.release(session_id, force=True)

    def _let_go(self, session_id: str) -> None:
        try:
            with locked(self._lock(session_id), wait=False):
                self._provider.release(session_id, force=False)
        except BlockingIOError:
            return  # another turn has it
        except Exception:
            log_failure(self._provider)

    def _lock(self, session_id: str) -> Path:
        """The workspace's lock. It is not the session's, so a turn that meets a release waits and does not fail."""
        return self._roots.session_folder(session_id) / "workspace"
