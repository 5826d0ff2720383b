import asyncio
import inspect
import subprocess
import sys
import threading
from annotationlib import get_annotations

import pytest

from harness_core import AsyncHarness, CancelToken
from harness_core.api.typed import AsyncGroups, Groups
from harness_core.errors import NotFound, UsageError
from harness_core.testing.script import call
from support import ROOT

SLOW = {"session_id": "s", "tools": ["wait", "pay"]}


@pytest.fixture
def paid(home):
    """The model waits until it is interrupted, and would then pay."""
    calls = []

    def wait(host) -> None:
        interrupted = threading.Event()
        with host.on_interrupt(interrupted.set):
            interrupted.wait(20)

    def pay() -> None:
        calls.append(1)

    home.harness.sessions.provide(lambda session: [wait, pay])
    home.server.script.play(call("wait"), call("pay"), "Paid.")
    return calls


def test_a_stream_has_the_turns_events_and_result(home):
    home.server.script.play("Hello there.")
    stream = home.harness.sessions.stream("go", session_id="s", on_event=home.events.append)
    with pytest.raises(UsageError, match="not begun"):
        _ = stream.result
    assert list(stream) == home.events == home.harness.runs.events("s").events
    assert (home.events[-1].type, stream.result.answer) == ("run.ended", "Hello there.")
    with pytest.raises(UsageError, match="only once"):
        list(stream)
    sessions = home.harness.sessions
    parameters = [inspect.signature(one).parameters for one in (sessions.stream, sessions.run)]
    assert parameters[0] == parameters[1]


def test_a_turn_that_cannot_start_raises_in_the_loop(home):
    async def read():
        return [event async for event in home.harness.sessions.stream("go", tools=["nothing"])]

    with pytest.raises(NotFound):
        list(home.harness.sessions.stream("go", tools=["nothing"]))
    with pytest.raises(NotFound):
        asyncio.run(read())


def test_leaving_the_loop_interrupts_the_turn_and_not_the_callers_token(home, paid):
    stream = home.harness.sessions.stream("go", cancel=(token := CancelToken()), **SLOW)
    for event in stream:
        if event.type == "tool.started":
            break
    assert (stream.result.status, paid, token.cancelled) == ("interrupted", [], False)


def test_the_callers_token_ends_a_stream(home, paid):
    for event in home.harness.sessions.stream("go", cancel=(token := CancelToken()), **SLOW):
        if event.type == "tool.started":
            token.cancel()
    assert event.data["status"] == "interrupted"


def test_leaving_an_async_loop_frees_the_session_for_the_next_turn(home, paid):
    async def main():
        stream = home.harness.sessions.stream("go", **SLOW)
        async for event in stream:
            if event.type == "tool.started":
                break
        assert home.run("Next.", session_id="s").answer == "Next."  # the loop has had no time to clear up
        return stream.result.status

    assert (asyncio.run(main()), paid) == ("interrupted", [])


def test_cancelling_the_reader_interrupts_the_turn_and_its_async_tool(home):
    async def main():
        started, cancelled, heard = asyncio.Event(), asyncio.Event(), []

        async def forever() -> None:
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async def on_event(event):
            heard.append(event)

        async with AsyncHarness() as harness:
            harness.sessions.provide(lambda session: [forever])
            home.server.script.play(call("forever"))

            async def read():
                async for _ in harness.sessions.stream("go", on_event=on_event):
                    pass

            reader = asyncio.create_task(read())
            await asyncio.wait_for(started.wait(), 20)
            reader.cancel()
            with pytest.raises(asyncio.CancelledError):
                await reader
            assert heard[-1].data["status"] == "interrupted"
            await asyncio.wait_for(cancelled.wait(), 5)

    asyncio.run(main())


def test_a_question_can_be_answered_from_the_loop(home):
    home.harness.sessions.provide(lambda session: [pay])

    def pay() -> str:
        return "Paid."

    home.server.script.play(call("pay"), str)
    for event in home.harness.sessions.stream("go", gated=["pay"], interactive=True):
        if event.type == "question.asked":
            home.harness.questions.answer(event.data["id"], "once")
    assert event.data["answer"] == "Paid."


def test_every_typed_group_is_typed_for_asyncio_too():
    assert list(get_annotations(Groups)) == list(get_annotations(AsyncGroups)), "See api/typed.py"


PROGRAM = """
from typing import assert_type
from harness_core import AsyncHarness, Repository, RunEvent, Workspace

async def main() -> None:
    async with AsyncHarness(product_name="Shop") as harness:
        assert_type((await harness.sessions.run("go")).answer, str)
        assert_type((await harness.sessions.run("go", output=list[int])).output, list[int] | None)
        assert_type(harness.sync.sessions.run("go", output=int).output, int | None)
        assert_type(harness.sessions.stream("go", output=int).result.output, int | None)
        assert_type((await harness.plugins.list())[0].id, str)
        assert_type(harness.sync.plugins.list()[0].id, str)
        assert_type((await harness.sessions.fork("s")).id, str)
        assert_type(harness.sync.sessions.fork("s").id, str)
        await harness.sessions.run("go", workspace=Workspace([Repository("url")]))
        stream = harness.sessions.stream("go", model="m")
        async for event in stream:
            assert_type(event, RunEvent)
        await harness.sessions.run("go", modle="m")  # type: ignore[call-arg]
        harness.sessions.stream("go", tools=3)  # type: ignore[arg-type]
        harness.sessions.get("s")  # type: ignore[unused-coroutine]
        await harness.memory.serch("x")  # type: ignore[attr-defined]
        harness.sync.sessions.rewnd("s")  # type: ignore[attr-defined]
        harness.sesions  # type: ignore[attr-defined]
    AsyncHarness(product="Shop")  # type: ignore[call-arg]
"""


def test_a_type_checker_knows_the_async_methods(tmp_path):
    pytest.importorskip("mypy")
    (program := tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
