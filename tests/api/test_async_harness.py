import asyncio
import threading
from functools import partial
from typing import Annotated

import pytest

from harness_core import AsyncHarness
from harness_core.errors import NotFound
from harness_core.testing.script import call
from support import eventually, is_alive


def test_tools_and_callbacks_run_on_the_applications_loop(home):
    async def main():
        loop, heard = asyncio.get_running_loop(), []

        async def lookup(number: Annotated[int, "The order"]) -> str:
            """Find an order."""
            return f"{number} {asyncio.get_running_loop() is loop}"

        async def on_event(event):
            heard.append(event.seq)
            if event.type == "question.asked":
                await harness.questions.answer(event.data["id"], "once")

        async with AsyncHarness() as harness:
            harness.sessions.provide(lambda session: [lookup])
            home.server.script.play(call("lookup", number=7), lambda result: result)
            run = await harness.sessions.run(
                "go", gated=["lookup"], interactive=True, on_event=on_event, tools=["lookup"]
            )
            page = await harness.call("runs.events", {"sessionId": run.session_id})
            with pytest.raises(NotFound):
                await harness.plugins.show("nothing")
        assert run.answer == "7 True"
        assert heard == [event["seq"] for event in page["events"]]
        assert list(home.server.requests[0]["tools"][0]["function"]["parameters"]["properties"]) == ["number"]

    asyncio.run(main())


def test_cancelling_a_turn_interrupts_it_and_its_tool(home):
    async def main():
        running, cancelled = asyncio.Event(), asyncio.Event()

        async def forever() -> None:
            try:
                running.set()
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async with AsyncHarness() as harness:
            harness.sessions.provide(lambda session: [forever])
            home.server.script.play(call("forever"))
            turn = asyncio.create_task(harness.sessions.run("go", session_id="s"))
            async for event in harness.runs.listen("s"):
                if event.type == "tool.started":
                    break
            await running.wait()
            turn.cancel()
            with pytest.raises(asyncio.CancelledError):
                await turn
            assert (await harness.sessions.get("s")).status == "interrupted"
            await asyncio.wait_for(cancelled.wait(), 20)

    asyncio.run(main())


def test_cancelling_what_has_not_begun_or_only_waits_is_quiet_and_leaves_no_thread(home, caplog):
    async def main():
        async with AsyncHarness() as harness:
            before = set(threading.enumerate())
            unbegun = harness.sessions.run("go", model="nobody:knows")
            tasks = [asyncio.create_task(call) for call in (unbegun, harness.runs.events("s", wait=600))]
            await asyncio.sleep(0)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            assert all(task.cancelled() for task in tasks)
            eventually(lambda: "harness" not in [thread.name for thread in set(threading.enumerate()) - before])

    asyncio.run(main())
    assert not caplog.records


def test_the_loop_never_waits_for_a_thread_to_start(home, monkeypatch):
    start, starters = threading.Thread.start, []
    monkeypatch.setattr(threading.Thread, "start", lambda one: (starters.append(threading.get_ident()), start(one)))

    async def main():
        async with AsyncHarness() as harness:
            await harness.sessions.run("go")
            assert starters and threading.get_ident() not in starters

    asyncio.run(main())


def test_more_turns_can_wait_than_a_pool_has_threads(home):
    async def main():
        async with AsyncHarness() as harness:
            home.server.script.play(call("bash", command="true"))
            asked = asyncio.Queue()
            stop = harness.runs.subscribe(lambda event: event.type == "question.asked" and asked.put_nowait(event))
            turns = asyncio.gather(*(harness.sessions.run("go", cwd=".", interactive=True) for _ in range(40)))
            events = [await asyncio.wait_for(asked.get(), 60) for _ in range(40)]
            stop()
            home.server.script.play("Done.")
            for event in events:
                await harness.questions.answer(event.data["id"], "no")
            assert {run.answer for run in await turns} == {"Done."}

    asyncio.run(main())


def test_tools_that_were_provided_outside_a_loop_run_on_that_of_each_turn(home):
    async def where(user: str) -> str:
        return f"{user} {id(asyncio.get_running_loop())}"

    async def main():
        assert (await harness.sessions.run("go")).answer == f"ann {id(asyncio.get_running_loop())}"

    harness = AsyncHarness()
    harness.sessions.provide(lambda session: [partial(where, user="ann")])
    home.server.script.play(call("where"), lambda result: result)
    with harness.sync:
        asyncio.run(main())
        asyncio.run(main())


def test_cancelling_a_command_ends_it(home):
    async def main():
        async with AsyncHarness() as harness:
            printed = asyncio.Queue()
            command = asyncio.create_task(harness.shell.run("echo $$; sleep 600", on_output=printed.put_nowait))
            pid = int(await printed.get())
            command.cancel()
            with pytest.raises(asyncio.CancelledError):
                await command
            assert not is_alive(pid)

    asyncio.run(main())


def test_an_exposed_tool_runs_on_the_applications_loop(home):
    async def where() -> str:
        return f"On {id(asyncio.get_running_loop())}."

    async def main():
        async with AsyncHarness() as harness:
            await harness.apps.expose("shop", [where])
            home.server.script.play(call("mcp_call_tool", connection="shop", tool="where"), lambda result: result)
            assert await where() in (await harness.sessions.run("go", cwd=".")).answer

    asyncio.run(main())


@pytest.mark.parametrize("name", ["confirm", "run"])
def test_a_tool_is_told_when_its_wait_would_stop_the_event_loop(home, caplog, name):
    async def wait(ctx, in_thread: bool) -> object:
        method = getattr(ctx, name)
        return await asyncio.to_thread(method, "Yes?") if in_thread else method("Yes?")

    async def ping() -> str:
        return "pong"

    async def main(in_thread):
        async def on_event(event):
            if event.type == "question.asked":
                await harness.questions.answer(event.data["id"], "yes")

        async with AsyncHarness() as harness:
            harness.sessions.provide(lambda session: [wait, ping])
            child = [call("ping"), lambda result: result] if name == "run" else []
            home.server.script.play(call("wait", in_thread=in_thread), *child, "Done.")
            await harness.sessions.run("go", interactive=True, on_event=on_event)
        return home.results()[-1]

    assert "asyncio.to_thread" in asyncio.run(main(in_thread=False)) + caplog.text
    assert asyncio.run(main(in_thread=True)) in ("true", "pong")


def test_an_exposed_tool_outlives_the_loop_that_exposed_it(home):
    async def greet(name: str) -> str:
        return f"Hello, {name}."

    greeting = call("mcp_call_tool", connection="shop", tool="greet", args={"name": "Ann"})
    home.server.script.play(greeting, lambda result: result)
    with (harness := AsyncHarness()).sync:
        asyncio.run(harness.apps.expose("shop", [greet]))
        assert "Hello, Ann." in asyncio.run(harness.sessions.run("go", cwd=".")).answer


def test_a_lasting_callback_is_awaited(home):
    async def main():
        heard = asyncio.Queue()

        async def on_output(id, text):
            heard.put_nowait(text)

        async with AsyncHarness() as harness:
            await harness.plugins.on_output(on_output)
            await harness.sessions.run("go", plugins=[home.project("p", "@hookimpl\ndef turn_started(): print('Hi.')")])
            assert "Hi." in await asyncio.wait_for(heard.get(), 20)

    asyncio.run(main())
