"""A turn's steps as spans, by the GenAI conventions in open-telemetry/semantic-conventions-genai."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
from opentelemetry import trace
from opentelemetry.trace import SpanKind, StatusCode

from harness_core.agent.request import TurnRequest
from harness_core.host.tracer import Tracer
from harness_core.redaction import Redactor
from harness_core.run_events import RunResult
from hookspecs import (
    AssistantMessage,
    Caller,
    Finish,
    Message,
    ModelError,
    Request,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)

_CAPTURE = ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
"""The conventions' variable, and the one that instrumentations used before it. The first that is set decides."""
_PROVIDERS = {
    "openai-chat": "openai",
    "azure": "azure.ai.openai",
    "azure-chat": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-mantle": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
"""The conventions' names, where they differ from ours."""
_FINISH_REASONS = {"refusal": "content_filter", "malformed": "error", "other": "error"}


def tracer_for(request: TurnRequest, redactor: Redactor) -> Tracer | None:
    """None unless the program has set a provider."""
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    mode = next(filter(None, map(os.environ.get, _CAPTURE)), "")
    captures = mode.strip().upper() in ("SPAN_ONLY", "SPAN_AND_EVENT", "TRUE")
    return _Spans(provider.get_tracer("harness"), request.session_id, request.caller, redactor, captures)


@dataclass(frozen=True)
class _Spans(Tracer):
    otel: trace.Tracer
    session_id: str
    caller: Caller
    redactor: Redactor
    captures: bool
    is_child: bool = False
    spent: list[Usage] = field(default_factory=list)
    """By the turn's own requests. The conventions leave a child's out of its parent's span."""

    def for_child(self) -> Tracer:
        return replace(self, is_child=True, spent=[])

    @contextmanager
    def turn(self, run_id: str, model: str) -> Iterator[Callable[[str, RunResult], None]]:
        def ended(prompt: str, result: RunResult) -> None:
            span.set_attributes({"harness.run.status": result.status, **_usage(sum(self.spent, Usage()))})
            if result.status in ("failed", "stopped"):
                _fail(span, result.status)
            self._content(span, "gen_ai.input.messages", lambda: [_message(UserMessage(prompt))])
            self._content(span, "gen_ai.output.messages", lambda: [_message(AssistantMessage(result.answer))])

        agent = None if self.is_child else self.caller.agent_name or self.caller.agent_id
        attributes = {
            "gen_ai.agent.name": agent,
            "gen_ai.agent.invocation.root": None if self.is_child else True,
            "gen_ai.request.model": model.partition(":")[2] or None,
            "harness.run.id": run_id,
        }
        with self._operation("invoke_agent", agent, attributes) as span:
            yield ended

    @contextmanager
    def request(
        self, request: Request, *, is_typed: bool
    ) -> Iterator[Callable[[Usage, Finish, AssistantMessage | None], None]]:
        def ended(usage: Usage, finish: Finish, reply: AssistantMessage | None) -> None:
            self.spent.append(usage)
            has_calls = finish.reason == "stop" and reply and reply.calls
            reason = "tool_call" if has_calls else _FINISH_REASONS.get(finish.reason, finish.reason)
            span.set_attributes({"gen_ai.response.finish_reasons": [reason], **_usage(usage)})
            if reply:
                self._content(span, "gen_ai.output.messages", lambda: [_message(reply)])

        provider, _, model = request.model.partition(":")
        attributes = {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
            "gen_ai.request.stream": True,
            "gen_ai.request.reasoning.level": request.reasoning if isinstance(request.reasoning, str) else None,
            "gen_ai.output.type": "json" if is_typed else None,
            "harness.request.purpose": request.purpose,
        }
        with self._operation("chat", model, attributes, SpanKind.CLIENT) as span:
            self._content(span, "gen_ai.system_instructions", lambda: [_text(request.system)])
            self._content(span, "gen_ai.input.messages", lambda: list(map(_message, request.messages)))
            yield ended

    @contextmanager
    def tool(self, call: ToolCall, *, exists: bool) -> Iterator[Callable[[str | None, str | None], None]]:
        def ended(error: str | None, text: str | None) -> None:
            if error:
                _fail(span, error)
            elif text is not None and self.captures:
                span.set_attribute("gen_ai.tool.call.result", self.redactor.text(text))

        name = call.name if exists else "unknown"  # a name that the model made up is content
        attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id, "gen_ai.tool.type": "function"}
        with self._operation("execute_tool", name, attributes) as span:
            self._content(span, "gen_ai.tool.call.arguments", lambda: call.args)
            yield ended

    @contextmanager
    def hook(self, name: str, plugin_id: str) -> Iterator[Callable[[object], None]]:
        def ended(result: object) -> None:
            if result is not None:
                span.set_attribute("harness.hook.result", type(result).__name__)

        with self._span(f"hook {name}", {"harness.hook.name": name, "harness.plugin.id": plugin_id}) as span:
            yield ended

    @contextmanager
    def _operation(
        self, operation: str, subject: str | None, attributes: dict[str, Any], kind: SpanKind = SpanKind.INTERNAL
    ) -> Iterator[trace.Span]:
        common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self.session_id}
        with self._span(f"{operation} {subject}" if subject else operation, common | attributes, kind) as span:
            yield span

    @contextmanager
    def _span(self, name: str, attributes: dict[str, Any], kind: SpanKind = SpanKind.INTERNAL) -> Iterator[trace.Span]:
        """Of an exception only the kind is recorded, since its text may quote the conversation."""
        known = {key: value for key, value in attributes.items() if value is not None}
        with self.otel.start_as_current_span(
            name, kind=kind, attributes=known, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except Exception as error:
                _fail(span, error.kind if isinstance(error, ModelError) else type(error).__name__)
                raise

    def _content(self, span: trace.Span, attribute: str, value: Callable[[], Any]) -> None:
        if self.captures and span.is_recording():
            span.set_attribute(attribute, msgspec.json.encode(self.redactor.json(value())).decode())


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _usage(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
    }


def _message(message: Message) -> dict[str, Any]:
    """Images and reasoning are left out."""
    if isinstance(message, ToolMessage):
        response = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [response]}
    parts = [_text(message.text)] if message.text else []
    if isinstance(message, UserMessage):
        return {"role": "user", "parts": parts}
    calls = [{"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.args} for call in message.calls]
    return {"role": "assistant", "parts": [*parts, *calls]}


def _text(content: str) -> dict[str, Any]:
    return {"type": "text", "content": content}
