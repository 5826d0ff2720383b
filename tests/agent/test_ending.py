"""Ending a session while its turn is at work."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_core import FileConversationStore, FileTranscriptStore
from harness_core.agent.record import RunRecord
from harness_core.errors import Conflict, NotFound, Refused, Stopped, StorageError
from harness_core.storage.files import locked
from harness_core.testing.script import call
from hookspecs import hookimpl
from support import eventually

LAST_HOOKS = """
@hookimpl
def turn_ended(ctx):
    (ctx.data_dir / "began").touch()
    time.sleep({seconds})
    (ctx.data_dir / "turn ended").touch()

@hookimpl
def session_ended(ctx):
    (ctx.data_dir / "session ended").touch()
"""


def test_an_interrupt_during_the_last_hooks_leaves_the_turn_done(home):
    notes = home.state / f"plugin-data/{home.plugin('slow', LAST_HOOKS.format(seconds=600)).id}"
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(home.run, "Answered.", session_id="s")
        eventually((notes / "began").exists)
        home.harness.sessions.interrupt("s")
        assert (turn.result().status, turn.result().answer) == ("done", "Answered.")
    home.harness.sessions.end("s")
    assert (notes / "session ended").exists()


def test_closing_in_the_middle_of_a_turn_lets_the_last_hooks_run(home, monkeypatch):
    monkeypatch.setattr("harness_core.agent.sessions._LAST_HOOKS", 60)
    notes = home.state / f"plugin-data/{home.plugin('slow', LAST_HOOKS.format(seconds=0.2)).id}"
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(home.run, call("bash", command="sleep 600"), allow=["bash"])
        eventually(lambda: any(event.type == "tool.started" for event in home.events))
        home.harness.close()
        assert turn.result().status == "interrupted"
    assert {path.name for path in notes.iterdir()} == {"began", "turn ended", "session ended"}


def test_a_turn_that_ends_its_own_session_is_refused_and_does_not_hang(home):
    refusals = []

    def end(event):
        try:
            home.harness.sessions.end("s")
        except Conflict as error:
            refusals.append(error)

    assert home.run("Answered.", session_id="s", on_event=end).status == "done"
    assert "interrupt" in refusals[0].fix


def test_the_applications_async_tools_keep_one_event_loop_across_turns(home):
    loops = set()

    async def note() -> None:
        """Note the loop."""
        loops.add(asyncio.get_running_loop())

    home.harness.sessions.provide(lambda session: [note])
    for _ in range(3):
        home.result_of(call("note"))
    home.harness.close()
    assert [loop.is_closed() for loop in loops] == [True]


def test_a_stores_own_error_is_raised_after_the_run_is_recorded_as_failed(home):
    class Failing(FileConversationStore):
        def append(self, session_id, messages):
            if self.get(session_id):
                raise ConnectionError("the database is down: postgres://app:hunter2@db/x, password='hunter 2'")
            super().append(session_id, messages)

    home.reopen(conversations=Failing(home.folder / "elsewhere"))
    with pytest.raises(ConnectionError):
        home.run("Answered.")
    [run] = home.harness.history.list()
    assert (run.status, home.events[-1].type) == ("failed", "run.ended")
    assert "the database is down" in run.error and "hunter" not in home.stored_text()


@pytest.mark.parametrize("error", [NotFound("gone"), Stopped("no"), StorageError("full"), SystemExit(1)], ids=repr)
@pytest.mark.parametrize("hook", ["session_started", "turn_started", "turn_ending", "turn_ended", "session_ended"])
def test_whatever_an_applications_hook_raises_the_turn_is_kept(home, hook, error):
    @hookimpl(specname=hook)
    def fail():
        raise error

    home.reopen(plugins={"shop": fail})
    run = home.run("Answered.", session_id="s")
    home.reopen()
    assert (run.status, run.answer) == ("done", "Answered.")
    assert home.harness.history.show(run.run_id).run.status == "done"


def test_no_turn_starts_after_close(home):
    home.run("Hello.", session_id="s")
    home.harness.close()
    with pytest.raises(Refused, match="closed"):
        home.run("Too late.")
    with pytest.raises(Refused, match="closed"):
        home.harness.sessions.compact("s")
    assert len(home.server.requests) == 1


def test_an_interrupt_does_not_wait_for_a_lock_that_another_holds(home):
    def remember(ctx) -> str:
        """Keep a note."""
        ctx.state["note"] = "tea"
        return "Kept."

    home.harness.sessions.provide(lambda session: [remember])
    with ThreadPoolExecutor() as pool, locked(home.data / "sessions/s/state.json"):
        turn = pool.submit(home.run, call("remember"), "Done.", session_id="s")
        eventually(lambda: any(event.type == "tool.started" for event in home.events))
        eventually(lambda: not home.harness.sessions.interrupt("s"))
        assert turn.result().status == "interrupted"


def shown(home):
    return [(part.role, part.type, part.content) for part in home.harness.transcripts.get("s").parts]


CUT_SHORT = ("assistant", "tool-error", "[The turn ended before this call gave a result.]")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("at", ["message.user", "tool.finished"])
def test_the_next_turn_mends_the_transcript_of_one_that_was_killed(home, monkeypatch, at):
    def emit(record, body, real=RunRecord.emit):
        if at == body.TYPE:
            raise Killed
        real(record, body)

    with monkeypatch.context() as patched, pytest.raises(Killed):
        patched.setattr(RunRecord, "emit", emit)
        home.run(call("ls"), prompt="First.", session_id="s")
    home.reopen()
    home.run("Done.", prompt="Second.", session_id="s")
    calls = [CUT_SHORT] if at == "tool.finished" else []
    assert shown(home)[:-1] == [("user", "text", "First."), *calls, ("user", "text", "Second.")]


def test_the_part_of_an_interrupted_call_says_so(home):
    def interrupt(event):
        if event.type == "tool.started":
            home.harness.sessions.interrupt("s")

    assert home.run(call("ls"), session_id="s", on_event=interrupt).status == "interrupted"
    assert shown(home)[1:] == [CUT_SHORT]
    home.run(session_id="s")
    assert shown(home)[1] == CUT_SHORT


def test_a_prompt_that_the_transcripts_store_refused_is_added_when_the_turn_ends(home):
    class Flaky(FileTranscriptStore):
        def upsert_parts(self, session_id, parts):
            if not refused:
                refused.append(parts)
                raise OSError("No space left on device")
            return super().upsert_parts(session_id, parts)

    refused = []
    home.reopen(transcripts=Flaky(home.folder / "elsewhere"))
    home.run("Done.", prompt="First.", session_id="s")
    assert shown(home) == [("user", "text", "First."), ("assistant", "text", "Done.")]
