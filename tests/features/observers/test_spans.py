import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from harness_core import AsyncHarness, Caller
from harness_core.testing.script import call

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT"


@pytest.fixture
def spans(home, monkeypatch):
    """Gives the finished spans whose names start so, in the order in which they began."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public way works once in a process
    monkeypatch.delenv(CAPTURE, raising=False)

    def lookup(name: str) -> str:
        with trace.get_tracer("shop").start_as_current_span("database"):
            return f"{name} lives in Leeds"

    def crash() -> None:
        raise ValueError("Alice lives in Leeds")

    home.harness.sessions.provide(lambda session: [lookup, crash])
    return lambda start="": sorted(
        (span for span in exporter.get_finished_spans() if span.name.startswith(start)), key=lambda s: s.start_time
    )


def path_to(span, spans):
    parent = next((other for other in spans() if span.parent and other.context.span_id == span.parent.span_id), None)
    return [*(path_to(parent, spans) if parent else ()), span.name]


def test_a_turns_steps_nest_under_the_callers_span(home, spans):
    home.plugin("guard", "@hookimpl\ndef tool_gate(call): return Deny('no') if call.name == 'crash' else None")
    with trace.get_tracer("shop").start_as_current_span("POST /chat"):
        run = home.run([call("lookup", name="Alice"), call("crash")], "Done.", caller=Caller(agent_id="desk"))
    top = ["POST /chat", "invoke_agent desk"]
    assert path_to(*spans("database"), spans) == [*top, "execute_tool lookup", "database"]
    assert [path_to(span, spans) for span in spans("chat")] == [[*top, "chat scripted"]] * 2
    gates = [span for span in spans("hook tool_gate") if span.attributes["harness.plugin.id"] == "guard"]
    assert [span.attributes.get("harness.hook.result") for span in gates] == [None, "Deny"]
    assert path_to(gates[0], spans)[:2] == top
    assert [span.attributes.get("error.type") for span in spans("execute_tool")] == [None, "denied"]
    first, [turn] = spans("chat")[0], spans("invoke_agent")
    assert first.kind is trace.SpanKind.CLIENT
    assert (
        dict(first.attributes).items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "scripted",
            "gen_ai.conversation.id": run.session_id,
            "gen_ai.response.finish_reasons": ("tool_call",),
            "gen_ai.usage.input_tokens": 100,
        }.items()
    )
    assert (turn.attributes["gen_ai.usage.output_tokens"], turn.attributes["harness.run.id"]) == (20, run.run_id)


def test_a_child_turn_comes_under_its_tool_and_keeps_its_own_tokens(home, spans):
    home.run(call("run_agent", agent="general", task="Look."), "Seen.", "Done.", cwd=".")
    parent, child = spans("invoke_agent")
    assert path_to(child, spans) == ["invoke_agent", "execute_tool run_agent", "invoke_agent"]
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in (parent, child)] == [200, 100]
    assert [span.attributes.get("gen_ai.agent.invocation.root") for span in (parent, child)] == [True, None]


def test_a_stream_and_an_async_tool_keep_the_callers_span(home, spans):
    async def fetch() -> None:
        trace.get_tracer("shop").start_span("http").end()

    async def main():
        async with AsyncHarness() as harness:
            harness.sessions.provide(lambda session: [fetch])
            with trace.get_tracer("shop").start_as_current_span("POST /chat"):
                stream = harness.sessions.stream("go")
            async for _ in stream:
                pass

    home.server.script.play(call("fetch"), "Done.")
    asyncio.run(main())
    assert path_to(*spans("http"), spans) == ["POST /chat", "invoke_agent", "execute_tool fetch", "http"]


def test_no_span_holds_content_unless_that_is_asked_for(home, spans):
    home.plugin("faulty", "@hookimpl\ndef turn_ended(turn): raise ValueError(turn.answer)")
    home.run([call("lookup", name="Alice"), call("crash"), call("Alice")], "Alice is in Leeds.", prompt="Alice?")
    exported = "".join(span.to_json() for span in spans())
    assert "Alice" not in exported and "Leeds" not in exported
    assert [span.attributes.get("error.type") for span in spans("execute_tool")] == [None, "tool_error", "tool_error"]
    assert "Crash" in [span.attributes.get("error.type") for span in spans("hook turn_ended")]


def test_content_is_there_when_asked_for(home, spans, monkeypatch):
    monkeypatch.setenv(CAPTURE, "span_only")
    home.run(call("lookup", name="Alice"), "In Leeds.", prompt="Where?")
    tool, last = spans("execute_tool")[0].attributes, spans("chat")[-1].attributes
    assert tool["gen_ai.tool.call.arguments"] == '{"name":"Alice"}'
    assert tool["gen_ai.tool.call.result"] == "Alice lives in Leeds"
    prompt, reply, result = json.loads(last["gen_ai.input.messages"])[-3:]
    assert prompt == {"role": "user", "parts": [{"type": "text", "content": "Where?"}]}
    assert (reply["parts"][0]["type"], result["parts"][0]["response"]) == ("tool_call", "Alice lives in Leeds")
    assert "In Leeds." in spans("invoke_agent")[0].attributes["gen_ai.output.messages"]


def test_content_that_a_guard_takes_out_is_in_no_span(home, spans, monkeypatch):
    monkeypatch.setenv(CAPTURE, "SPAN_ONLY")
    code = """
        def clean(it): return it.replace(text=it.text.replace("Leeds", "[place]"))
        @hookimpl
        def user_prompt(prompt): return clean(prompt)
        @hookimpl
        def tool_result(result): return clean(result)
        @hookimpl
        def model_response(response): return clean(response)
        """
    home.plugin("redactor", code, '[permissions]\nconversation = "write"')
    home.run(call("lookup", name="Alice"), "In Leeds.", prompt="In Leeds?")
    exported = "".join(span.to_json() for span in spans())
    assert "Alice lives in [place]" in exported and "Leeds" not in exported


def test_a_program_that_does_not_trace_imports_none_of_it(home):
    program = (
        "import sys, harness_core\n"
        "with harness_core.Harness() as harness: print(harness.sessions.run('go').status)\n"
        "print([name for name in sys.modules if 'opentelemetry' in name or name.endswith('observers.spans')])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "done\n[]\n"
