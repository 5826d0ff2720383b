"""What each observer hears of a turn."""

import sys
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from harness_core.agent.request import TurnRequest
from harness_core.agent.tools.tool import Tool
from harness_core.agent.turn import Turn
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.features import core_hookimpl
from harness_core.host.guarded_files import resolve
from harness_core.host.tracer import Tracer
from harness_core.ports.directory import Names
from harness_core.ports.observers import ArtifactInspector, Background, BackgroundSink, Notifier, Telemetry, log_failure
from harness_core.run_events import (
    ArtifactWritten,
    AssistantSaid,
    CompactionRequest,
    EventBody,
    ExtensionNotice,
    Listener,
    QuestionAsked,
    QuestionClosed,
    ReplyBroken,
    ReplyRefused,
    RunEnded,
    RunEvent,
    RunResult,
    RunStarted,
    ToolFinished,
)
from hookspecs import ToolCall

_CHANNELS = RunStarted | RunEnded | QuestionAsked | QuestionClosed | ExtensionNotice | ArtifactWritten
"""The events that the sink is sent."""
_BODY = 200


class ObserversHooks:
    """Tells the application's observers of each turn. One that fails never harms the turn."""

    def __init__(
        self,
        sink: BackgroundSink,
        notifier: Background[Notifier],
        telemetry: Background[Telemetry],
        artifacts: ArtifactInspector,
        names: Names,
    ) -> None:
        self._sink = sink
        self._notifier = notifier
        self._telemetry = telemetry
        self._artifacts = artifacts
        self._names = names

    @core_hookimpl(wrapper=True, tryfirst=True)
    def run_turn(self, request: TurnRequest) -> Generator[None, RunResult, RunResult]:
        notifier, awake = self._notifier.port, ExitStack()
        try:
            if notifier is not None:
                with _harmless(notifier):
                    awake.enter_context(notifier.keep_awake(request.session_id))
            return (yield)
        finally:
            with _harmless(notifier):
                awake.close()

    @core_hookimpl
    def tracer(self, request: TurnRequest, resources: SessionResources) -> Tracer | None:
        """Spans, if the program has imported OpenTelemetry, as it must have to set a provider. No other pays for it."""
        if "opentelemetry.trace" not in sys.modules:
            return None
        from harness_core.features.observers.spans import tracer_for

        return tracer_for(request, resources.redactor)

    @core_hookimpl
    def turn_listener(self, turn: Turn) -> Listener | None:
        if all(observer.port is None for observer in (self._sink, self._notifier, self._telemetry)):
            return None
        return partial(self._tell, turn, time.monotonic())

    @core_hookimpl
    def tool_succeeded(self, context: CallContext, tool: Tool, call: ToolCall) -> None:
        """Report a file that one of our own tools wrote. What a command or a third party's tool writes is not known."""
        written = call.args.get(tool.info.subject or "")
        if tool.info.effect != "write" or tool.owner.plugin.third_party or not isinstance(written, str):
            return
        assert context.cwd
        with _harmless(self._artifacts):
            if found := self._artifacts.inspect(path := Path(resolve(written, context.cwd))):
                context.root.emit(
                    ArtifactWritten(call.id, str(path), found.name, found.mime_type, found.size, found.extras)
                )

    def _tell(self, turn: Turn, started: float, event: RunEvent) -> None:
        body, ids = event.body, {"sessionId": event.session_id, "runId": event.run_id}
        if isinstance(body, _CHANNELS):
            self._sink.emit(event.type, ids | event.data)
        if self._telemetry.port is not None and (measured := _measure(turn, started, body)):
            name, properties = measured
            properties |= ids | {"agentId": turn.request.caller.agent_id, "model": turn.model.name}
            self._telemetry.post(lambda telemetry: telemetry.record(name, properties))
        if self._notifier.port is not None and (news := _news(turn, body)):
            title, text = self._title(turn, news[0]), " ".join(news[1].split())[:_BODY]
            clicked = partial(self._sink.emit, "notification.clicked", ids)
            self._notifier.post(lambda notifier: notifier.notify(title, text, clicked))

    def _title(self, turn: Turn, what: str) -> str:
        caller = turn.request.caller
        project = caller.project_id and self._names.name("project", caller.project_id)
        return f"{caller.agent_name or caller.agent_id or 'The agent'} {what}" + (f" in {project}" if project else "")


def _measure(turn: Turn, started: float, body: EventBody | None) -> tuple[str, dict[str, Any]] | None:
    match body:
        case AssistantSaid() | CompactionRequest() | ReplyRefused() | ReplyBroken() if body.usage.requests:
            return "model.request", msgspec.to_builtins(body.usage)
        case ToolFinished():
            tool = body.name if body.name in turn.pipeline.tools or body.name.startswith("mcp__") else None
            return "tool.call", {"tool": tool, "isError": body.is_error, "denied": body.denied, "seconds": body.seconds}
        case RunEnded():
            seconds = round(time.monotonic() - started, 4)
            return "turn", {"status": body.status, "seconds": seconds, **msgspec.to_builtins(body.usage)}
    return None


def _news(turn: Turn, body: EventBody | None) -> tuple[str, str] | None:
    """What the agent did, and a text to show. The person knows of a turn that they interrupted."""
    match body:
        case QuestionAsked():
            return "needs you", body.title
        case RunEnded() if body.status not in ("interrupted", "waiting") and turn.request.compact is None:
            return ("has finished", body.answer) if body.status == "done" else ("could not finish", body.error or "")
    return None


@contextmanager
def _harmless(port: object) -> Iterator[None]:
    try:
        yield
    except Exception:
        log_failure(port)
