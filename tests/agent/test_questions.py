import os
import pty
import select
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_core.errors import NotFound, UsageError
from harness_core.testing.script import call
from support import HARNESS, eventually

FORM = """
def form(ctx):
    return [ctx.select("Colour?", ["red", "blue"]), ctx.confirm("Sure?"), ctx.input("Name?"), ctx.editor("Note", "hi")]
@hookimpl
def register_tools(register):
    register(form)
"""


def test_a_face_that_connects_later_finds_the_question_and_answers_it_once(home):
    questions = home.harness.questions
    with ThreadPoolExecutor() as pool:
        told = pool.submit(home.result_of, call("ask_user", question="Which?", options=["a", "b"]), interactive=True)
        [question] = eventually(questions.list)
        with pytest.raises(UsageError):
            questions.answer(question.id, "c")
        home.harness.call("questions.answer", {"id": question.id, "answer": "b"})
        with pytest.raises(NotFound):
            questions.answer(question.id, "a")
        assert told.result() == "b"


def test_with_nobody_there_nothing_waits(home):
    home.plugin("p", FORM)
    assert home.result_of(call("form"), allow=["form"]) == "[null,false,null,null]"
    assert "Nobody is there" in home.result_of(call("ask_user", question="?"), interactive=True, unattended=True)


def test_a_question_expires_as_a_no(home):
    home.settings("question_timeout = 0.05")
    assert "no answer came" in home.result_of(call("bash", command="ls"), interactive=True)
    assert home.harness.questions.list() == []


def test_an_interrupt_ends_the_wait_for_an_answer(home):
    home.plugin("p", FORM)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(home.run, call("form"), allow=["form"], interactive=True, session_id="s")
        eventually(home.harness.questions.list)
        home.harness.sessions.interrupt("s")
        assert run.result(20).status == "interrupted"
    assert [event.type for event in home.events][-2:] == ["question.closed", "run.ended"]


def test_a_plugin_cannot_pose_as_the_gate_or_ask_for_ever(home):
    code = """
    def pose(ctx):
        return ctx._ask("question", {"kind": "approval", "title": "Run ls?"})
    @hookimpl
    def register_tools(register):
        register(pose)
    @hookimpl
    def input_needed(ctx):
        ctx.confirm("Did you see that?")
    """
    home.plugin("p", code)
    home.settings("question_timeout = 0.01")
    home.run([call("pose"), call("ask_user", question="Well?")], "Done.", allow=["pose"], interactive=True)
    assert "Invalid enum value" in home.results()[0]
    assert [e.data["title"] for e in home.events if e.type == "question.asked"] == ["Did you see that?", "Well?"]


def test_notices_and_state_reach_the_face_and_the_next_process(home):
    code = """
    @hookimpl
    def turn_started(ctx):
        ctx.state["turns"] = ctx.state.get("turns", 0) + 1
        ctx.notify(f"turn {ctx.state['turns']}"); ctx.set_status("s"); ctx.set_widget("w"); ctx.progress("p", 0.5)
    """
    home.plugin("p", code)
    home.run(session_id="s")
    kinds = [event.data["kind"] for event in home.events if event.type == "extension.notice"]
    assert kinds == ["notify", "status", "widget", "progress"]
    assert "p: turn 2" in home.cli("run", "again", "--session", "s").stderr


def at_a_terminal(words, dialogue):
    """Type each answer once its prompt shows. Gives the exit status."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"VISUAL": "sh -c 'echo there >> \"$0\"'"}
    with subprocess.Popen([*HARNESS, *words], stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        try:
            for prompt, typed in dialogue:
                shown = b""
                while prompt.encode() not in shown:
                    assert select.select([ours], [], [], 60)[0], shown
                    shown += os.read(ours, 4096)
                os.write(ours, typed.encode())
            return process.wait(60)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_terminal_asks_every_kind_of_question(home):
    home.plugin("p", FORM)
    home.server.script.play(call("form"), "Done.")
    dialogue = [("[a]lways", "what\n"), ("[a]lways", "a\n"), ("Choose", "2\n"), ("[y]es", "y\n"), ("Name?", "Zoë\n")]
    assert at_a_terminal(["run", "go"], [*dialogue, ("[e]dit", "e\n")]) == 0
    assert home.results() == ['["blue",true,"Zoë","hi\\nthere\\n"]']
    assert [approval.rule for approval in home.harness.approvals.list()] == ["form"]


def test_an_answer_typed_twice_does_not_approve_the_next_call_unseen(home):
    home.server.script.play(call("write", path="a", content=""), call("write", path="b", content=""), "Done.")
    assert at_a_terminal(["run", "go"], [("[a]lways", "y\ny\n"), ("[a]lways", "n\n")]) == 0
    assert os.listdir(home.work) == ["a"]


def test_a_question_at_a_terminal_expires_too(home):
    home.settings("question_timeout = 0.2")
    home.server.script.play(call("bash", command="ls"), "Done.")
    assert at_a_terminal(["run", "go"], [("no longer waiting", "")]) == 0
