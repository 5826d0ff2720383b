"""When checkpoints are taken. Every turn imports this, so the rest loads at the first call that may change a file."""

from collections.abc import Generator
from typing import TYPE_CHECKING

from harness_core.agent.request import TurnRequest
from harness_core.agent.turn import Turn
from harness_core.api.container import Container
from harness_core.features.checkpoints.calls import has_writing_hook, reach
from harness_core.host.call_context import RUNNING_CALL, CallContext
from harness_core.host.features import ShellAccess, core_hookimpl
from harness_core.run_events import (
    ChildEvent,
    Listener,
    RunEvent,
    RunResult,
    SessionCompacted,
    ToolFinished,
    ToolStarted,
)
from harness_core.storage.names import file_name
from harness_core.storage.roots import Roots

if TYPE_CHECKING:
    from harness_core.features.checkpoints.recorders import Recorders
    from harness_core.features.checkpoints.rewinder import Rewinder
    from harness_core.features.checkpoints.timeline import Timelines

_FOLLOWED = {kind.TYPE for kind in (ToolStarted, ToolFinished, ChildEvent, SessionCompacted)}


class CheckpointsHooks:
    """Records what each call of a turn changes. A listener hears of a call before it runs, and cannot alter it."""

    def __init__(self, roots: Roots, container: Container) -> None:
        self._roots = roots
        self._container = container
        self._recorders: Recorders | None = None

    @property
    def recorders(self) -> Recorders:
        from harness_core.features.checkpoints.recorders import Recorders

        self._recorders = self._container.get(Recorders)
        return self._recorders

    @core_hookimpl(wrapper=True)
    def run_turn(self, request: TurnRequest) -> Generator[None, RunResult, RunResult]:
        """A turn starts from a whole state, even if a process died in a call or in a rewind."""
        if any((self._roots.state / "checkpoints" / file_name(request.session_id)).glob("*.json")):
            self._rewinder().recover(request.session_id)
        return (yield)

    @core_hookimpl(tryfirst=True)
    def turn_listener(self, turn: Turn) -> Listener:
        messages = turn.conversation.messages

        def follow(event: RunEvent) -> None:
            nonlocal messages
            body, run_id = event.body if event.type in _FOLLOWED else None, event.run_id
            if isinstance(body, ChildEvent):
                run_id, body = body.child_id, body.body
            match body:
                case ToolStarted():
                    self._begin_call(turn, (run_id, body.call_id), body)
                case ToolFinished() if self._recorders and (recorder := self._recorders.find(turn.id)):
                    recorder.end((run_id, body.call_id))
                case SessionCompacted():  # the conversation has a new list, so the old one is still whole
                    old, messages = messages, turn.conversation.messages
                    self._timelines().of(turn.session.id).keep_compacted(turn.id, old)

        return follow

    @core_hookimpl
    def shell_access(self, context: CallContext) -> ShellAccess | None:
        call = context.run_id, running.id if (running := RUNNING_CALL.get()) else None
        return ShellAccess(follow=self._recorders.follow(context, call)) if self._recorders else None

    @core_hookimpl(tryfirst=True)
    def turn_finishing(self, turn: Turn) -> None:
        if self._recorders:
            self._recorders.end_turn(turn)

    @core_hookimpl
    def unrecoverable_paths(self, turn: Turn, paths: list[str]) -> list[str]:
        return self.recorders.unrecoverable(turn, paths)

    @core_hookimpl
    def keep_file(self, turn: Turn, path: str) -> bool:
        return self.recorders.keep_ahead(turn, path)

    @core_hookimpl
    def forget_runs(self, session_id: str) -> None:
        self._rewinder().forget(session_id)

    def _begin_call(self, turn: Turn, call: object, started: ToolStarted) -> None:
        tool, args = turn.pipeline.tools.get(started.name), started.args
        if (extent := reach(tool, args)) == "nothing":
            return
        if extent == "what its command writes" and has_writing_hook(turn.plugins.hooks, started.name):
            extent = "anything"
        path = args.get(tool.info.subject or "") if tool and tool.info.effect == "write" else None
        outside = any((turn.context.folders[1:], args.get("needs"), args.get("unconfined")))
        if recorder := self.recorders.of(turn):
            recorder.begin(call, path, extent, outside=outside)

    def _rewinder(self) -> Rewinder:
        from harness_core.features.checkpoints.rewinder import Rewinder

        return self._container.get(Rewinder)

    def _timelines(self) -> Timelines:
        from harness_core.features.checkpoints.timeline import Timelines

        return self._container.get(Timelines)
