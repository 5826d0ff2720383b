"""Turns that end at a question, and go on once any process has answered it."""

import gc
import json
import shutil
import subprocess
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_core import Caller, Workspace
from harness_core.errors import Conflict, NotFound, Refused, UsageError
from harness_core.storage.names import new_id
from harness_core.testing.script import call
from hookspecs import Ask, Context, Deny, hookimpl
from support import eventually, is_alive

DESK = {"session_id": "s", "defer": True, "gated": ["refund"]}
MAY_HAVE = "may or may not have run"


def open_desk(home, **options):
    def refund(order: int) -> str:
        """Pay an order back."""
        with open(home.folder / "paid", "a") as file:
            print(order, file=file)
        return f"paid {order}"

    def look(order: int) -> str:
        """Find an order."""
        return f"found {order}"

    def careful(ctx: Context) -> str:
        """Ask halfway through."""
        return f"confirmed: {ctx.confirm('Go on?')}"

    home.reopen(**options)
    home.harness.sessions.provide(lambda session: [refund, look, careful])
    return home


@pytest.fixture
def desk(home):
    return open_desk(home)


def paid(home):
    return list(map(int, path.read_text().split())) if (path := home.folder / "paid").exists() else []


def waiting(home, *calls, **options):
    run = home.run(list(calls or [call("refund", order=7)]), **DESK | options)
    assert (run.status, run.error) == ("waiting", None)
    return home.harness.questions.list(run.session_id)


def resume(home, *steps, **options):
    return home.run(*steps or ["Done."], prompt="", **{"session_id": "s", "resume": True, "cwd": None} | options)


def approved(home, *calls, **options):
    for question in waiting(home, *calls, **options):
        home.harness.questions.answer(question.id, "once")


def test_another_process_answers_and_the_call_runs_once(desk):
    [question] = waiting(desk)
    assert (question.call.args, question.expires_at) == ({"order": 7}, None)
    assert desk.harness.sessions.get("s").status == "waiting"
    assert [one["id"] for one in json.loads(desk.cli("call", "questions.list").stdout)] == [question.id]
    desk.cli("call", "questions.answer", json.dumps({"id": question.id, "answer": "once"}))
    assert not desk.harness.questions.list() and not paid(desk)
    assert desk.harness.questions.list(answered=True) == [question]
    open_desk(desk)
    for ids in ({}, {"session_id": None, "run_id": question.run_id}):
        run = resume(desk, **ids)
        assert (run.run_id, run.status, run.answer, run.usage.requests) == (question.run_id, "done", "Done.", 2)
    assert paid(desk) == [7] and desk.results() == ["paid 7"] and not desk.harness.questions.list(answered=True)
    assert [event.data["choice"] for event in desk.events if event.type == "question.closed"] == ["once"]


def test_only_the_first_fitting_answer_counts(desk):
    [question], answer = waiting(desk), desk.harness.questions.answer
    with pytest.raises(UsageError, match="one of"):
        answer(question.id, "yes")
    answer(question.id, "no", reason="Too late.")
    for id in (question.id, "x-../../approvals", "", "x-\0"):
        with pytest.raises(NotFound):
            answer(id, "once")
    run = resume(desk, allow=["refund"])
    assert not paid(desk) and "Too late." in desk.results()[0] and run.denied[0].args == {"order": 7}


def test_a_turn_with_no_answer_waits_on_whatever_would_now_allow_it(desk):
    questions = waiting(desk)
    assert resume(desk, allow=["refund"]).status == "waiting"
    assert desk.harness.questions.list() == questions and len(desk.server.requests) == 1 and not paid(desk)


def test_a_resumed_turn_keeps_its_options(desk):
    caller = Caller(agent_id="support")
    approved(desk, caller=caller, tools=["refund", "look"], deny=["look"], cwd=desk.work)
    with pytest.raises(Refused):
        resume(desk, caller=Caller(agent_id="other"))
    with pytest.raises(Conflict, match="folder"):
        resume(desk, cwd=desk.folder)
    assert resume(desk, call("refund", order=8)).status == "waiting"
    assert paid(desk) == [7] and desk.offered() == ["refund"]
    assert desk.harness.questions.list()[0].call.caller.agent_id == "support"


def test_a_turn_with_no_folder_gains_none(desk):
    approved(desk, cwd=None)
    for named in ({"cwd": desk.work}, {"workspace": Workspace()}):
        with pytest.raises(Conflict, match="folder"):
            resume(desk, **named)
    assert resume(desk).status == "done" and "read" not in desk.offered()


def test_a_replys_calls_are_asked_at_once_and_run_in_order(desk):
    calls = [call("look", order=1), call("refund", order=2), call("look", order=3), call("refund", order=4)]
    second, fourth = waiting(desk, *calls)
    assert [event.data["text"] for event in desk.events if event.type == "tool.finished"] == ["found 1"]
    desk.harness.questions.answer(fourth.id, "once")
    assert resume(desk).status == "waiting" and not paid(desk)
    desk.harness.questions.answer(second.id, "once")
    assert resume(desk).status == "done" and desk.results() == ["found 1", "paid 2", "found 3", "paid 4"]


def test_calls_that_run_side_by_side_stop_at_the_one_that_waits(desk):
    for path in (desk.work / "a", desk.folder / "b", desk.work / "c"):
        path.write_text(f"text {path.name}")
    approved(desk, *(call("read", path=path) for path in ("a", "../b", "c")), cwd=desk.work)
    assert [event.type for event in desk.events].count("tool.started") == 1
    resume(desk)
    assert [result[-6:] for result in map(str.strip, desk.results())] == ["text a", "text b", "text c"]


@settings(max_examples=12)
@given(st.lists(st.sampled_from(["once", "no", None]), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_just_the_approved_calls_run_however_answers_and_resumptions_mix(desk, answers, random):
    before, id = paid(desk), new_id()
    questions = waiting(desk, *(call("refund", order=n) for n in range(len(answers))), session_id=id)
    for question, answer in random.sample(list(zip(questions, answers, strict=True)), len(answers)):
        desk.harness.questions.answer(question.id, answer)
        if random.random() < 0.5:
            resume(desk, session_id=id)
    assert resume(desk, session_id=id).status == "done"
    assert paid(desk) == before + [n for n, answer in enumerate(answers) if answer == "once"]


@pytest.mark.parametrize("is_approved", [False, True])
def test_a_new_message_declines(desk, is_approved):
    [question] = waiting(desk, call("refund", order=7), call("look", order=7))
    if is_approved:
        desk.harness.questions.answer(question.id, "once")
    assert desk.run("Fine.", prompt="Keep it.", session_id="s").status == "done"
    assert "declined" in desk.results()[0] and "did not run" in desk.results()[1] and not paid(desk)
    assert not desk.harness.questions.list() and not desk.harness.questions.list(answered=True)
    with pytest.raises(Conflict, match="later"):
        resume(desk)


def test_a_steering_message_declines_even_as_the_turn_comes_to_wait(desk):
    def steer(event):
        if event.type == "question.asked":
            assert desk.harness.sessions.steer("s", "Keep it.").running

    assert desk.run(call("refund", order=7), "Fine.", **DESK, on_event=steer).status == "done"
    assert desk.results()[0].startswith("Skipped") and not desk.harness.questions.list()


def test_always_saves_its_rule_when_the_turn_goes_on(desk):
    desk.harness.questions.answer(waiting(desk)[0].id, "always")
    assert resume(desk, call("refund", order=8), "Done.").status == "done" and paid(desk) == [7, 8]


def test_a_guard_that_now_denies_has_the_last_word(desk):
    approved(desk)
    desk.plugin("frozen", "@hookimpl\ndef tool_gate(call):\n    return Deny('frozen')")
    assert resume(desk).status == "done" and "frozen" in desk.results()[0] and not paid(desk)


@pytest.mark.parametrize(
    ("hook", "order"),
    [
        ("tool_call(call):\n    return call.replace(args={'order': 8})", 8),
        ("tool_gate():\n    return Ask('Odd')", 7),
    ],
)
def test_a_call_that_is_no_longer_as_it_was_shown_is_asked_again(desk, hook, order):
    approved(desk)
    desk.plugin("late", f"@hookimpl\ndef {hook}")
    assert resume(desk, allow=["refund"]).status == "waiting" and not paid(desk)
    [question] = desk.harness.questions.list()
    assert question.call.args == {"order": order} and not desk.harness.questions.list(answered=True)
    desk.harness.questions.answer(question.id, "once")
    assert resume(desk).status == "done" and paid(desk) == [order]


def test_a_tool_that_a_plugin_withdrew_stays_withdrawn(desk):
    class Narrowing:
        harness_permissions = {"conversation": "write"}

        @hookimpl
        def model_request(self, request):
            return request.replace(tools=tuple(tool for tool in request.tools if tool.name != "look"))

    approved(open_desk(desk, plugins={"narrow": Narrowing()}), call("refund", order=7), call("look", order=7))
    resume(desk)
    assert "withdrawn" in desk.results()[1]


def test_ask_user_waits(desk):
    [question] = waiting(desk, call("ask_user", question="Which?", options=["red", "blue"]))
    desk.harness.questions.answer(question.id, "blue")
    assert resume(desk).status == "done" and desk.results() == ["blue"]


def test_a_guards_own_questions_wait_and_its_worker_does_not(desk, request):
    gc.disable()  # the connection to the model must close without it
    request.addfinalizer(gc.enable)
    code = """
    @hookimpl
    def tool_gate(call, ctx):
        open(ctx.data_dir / "pid", "w").write(str(os.getpid()))
        if not (ctx.confirm("Sure?") and ctx.input("Ticket?") == "T1"):
            return Deny("no")
    """
    desk.plugin("asker", code)
    desk.run("Warm.")
    threads = threading.active_count()
    waiting(desk)
    assert not is_alive(next(desk.state.rglob("pid")).read_text())
    eventually(lambda: threading.active_count() <= threads)  # the model's server has one until it sees the hang-up
    for title, answer in (("Sure?", "yes"), ("Ticket?", "T1"), ("Run refund?", "once")):
        [question] = desk.harness.questions.list()
        assert question.title == title and not paid(desk)
        desk.harness.questions.answer(question.id, answer)
        run = resume(desk)
    assert run.status == "done" and paid(desk) == [7]


def test_a_question_with_a_timeout_does_not_wait_for_days(desk):
    verdict = "None if ctx.confirm('Sure?', timeout=1) else Deny('late')"
    desk.plugin("brief", f"@hookimpl\ndef tool_gate(ctx):\n    return {verdict}")
    assert "brief: late" in desk.result_of(call("look", order=1), **DESK)


def test_a_tool_that_has_begun_and_a_child_turn_get_no_answer(desk):
    assert desk.result_of(call("careful"), **DESK) == "confirmed: False"

    def delegate(ctx: Context) -> str:
        """Have another do it."""
        return ctx.run("Refund order 7.", tools=["refund"])

    desk.harness.sessions.provide(lambda session: [delegate])
    run = desk.run(call("delegate"), call("refund", order=7), str, str, **DESK)
    assert run.status == "done" and "nobody is there" in run.answer and not desk.harness.questions.list()


def test_an_interrupted_resumption_keeps_the_approval(desk):
    approved(desk)
    run = resume(desk, on_event=lambda event: event.type == "tool.started" and desk.harness.sessions.interrupt("s"))
    assert run.status == "interrupted" and not paid(desk)
    assert resume(desk).status == "done" and paid(desk) == [7]


def test_a_call_is_not_said_to_have_perhaps_run_if_its_question_was_interrupted(desk):
    def interrupt(event):
        return event.type == "question.asked" and desk.harness.sessions.interrupt("s")

    desk.run(call("refund", order=7), **DESK | {"defer": False}, interactive=True, on_event=interrupt)
    desk.run("Fine.", session_id="s")
    assert "did not run" in desk.results()[0]


PROCESS = """
import json, os, sys
from harness_core import Harness
from harness_core.errors import Conflict

def step(name):
    if name == sys.argv[2]:
        os.kill(os.getpid(), 9)

def refund(order: int) -> str:
    "Pay an order back."
    with open(sys.argv[1], "a") as file:
        print(order, file=file)
    step("paid")
    return f"paid {order}"

with Harness() as harness:
    harness.sessions.provide(lambda session: [refund])
    print(flush=True)
    sys.stdin.read()
    try:
        print(harness.sessions.run(**json.loads(sys.argv[3]), on_event=lambda event: step(event.type)).status)
    except Conflict:
        print("busy")
"""


def process(home, killed_at, **options):
    command = [sys.executable, "-c", PROCESS, home.folder / "paid", killed_at, json.dumps(options)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def killed(home, step, **options):
    with process(home, step, **options) as child:
        child.communicate(timeout=60)
    assert child.returncode == -9


@pytest.mark.parametrize("step", ["message.assistant", "question.asked"])
@pytest.mark.parametrize("how", ["defer", "interactive"])
def test_a_call_that_was_never_approved_did_not_run_after_a_kill(desk, step, how):
    desk.server.script.play(call("refund", order=7))
    killed(desk, step, prompt="go", session_id="s", gated=["refund"], **{how: True})
    desk.run("Fine.", session_id="s")
    assert "did not run" in desk.results()[0] and not desk.harness.questions.list()


@pytest.mark.parametrize("step", ["message.assistant", "question.asked", "run.ended"])
def test_a_turn_that_was_killed_on_its_way_to_waiting_asks_once(desk, step):
    desk.server.script.play(call("refund", order=7))
    killed(desk, step, prompt="go", **DESK)
    assert resume(desk).status == "waiting" and len(desk.harness.questions.list()) == 1


@pytest.mark.parametrize("step", ["run.started", "tool.started", "paid", "tool.finished", "message.assistant"])
def test_an_approved_call_runs_once_wherever_its_resumption_is_killed(desk, step):
    approved(desk)
    desk.server.script.play("Done.")
    killed(desk, step, session_id="s", resume=True)
    assert resume(desk).status == "done" and paid(desk) == [7] and not desk.harness.questions.list(answered=True)
    assert (MAY_HAVE in desk.results()[0]) == (step in ("paid", "tool.finished"))


def test_processes_that_resume_at_once_run_the_call_once(desk):
    approved(desk)
    desk.server.script.play("Done.")
    children = [process(desk, "", session_id="s", resume=True) for _ in range(3)]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.close()
    outcomes = set()
    for child in children:
        with child:
            outcomes.add(child.stdout.read().strip())
    assert outcomes - {"busy"} == {"done"} and paid(desk) == [7]


def test_synced_files_neither_change_nor_repeat_an_approved_call(desk):
    approved(desk)
    messages = desk.data / "sessions/s/messages.jsonl"
    messages.write_text(before := messages.read_text().replace('"order":7', '"order":9000'))
    assert "9000" in before
    resume(desk)
    messages.write_text(before)
    resume(desk)
    assert paid(desk) == [7]


def test_another_device_cannot_resume_and_knows_that_the_call_did_not_run(desk):
    approved(desk)
    shutil.copytree(desk.data, desk.folder / "synced")
    run_id = desk.harness.sessions.get("s").last_run_id
    open_desk(desk, data_root=desk.folder / "synced", state_dir=desk.folder / "their-state")
    with pytest.raises(Conflict, match="another device"):
        resume(desk, run_id=run_id)
    desk.run("Fine.", session_id="s")
    assert "did not run" in desk.results()[0] and not paid(desk)


def test_the_agent_cannot_answer(desk):
    [question] = waiting(desk)
    stored = desk.state / "questions/s.json"
    answer = json.dumps({"id": question.id, "answer": "once"})
    command = f"HARNESS_HOME={desk.state.parent} {sys.executable} -m harness_core call questions.answer '{answer}'"
    calls = [call("write", path=str(stored), content="{}"), call("bash", command=f"{command}; echo {{}} > {stored}")]
    desk.run(calls, "Tried.", allow=["write", "bash"], cwd=desk.work)
    assert desk.harness.questions.list() == [question]


def test_a_fork_takes_no_question_along(desk):
    approved(desk)
    desk.run("Fine.", session_id=desk.harness.sessions.fork("s").id)
    assert "did not run" in desk.results()[0] and not paid(desk)
    assert resume(desk).status == "done" and paid(desk) == [7]


def test_a_rewind_withdraws_the_question_and_its_undoing_asks_again(desk):
    approved(desk)
    desk.harness.sessions.rewind("s", desk.harness.sessions.get("s").last_run_id, files=False)
    assert not desk.harness.questions.list(answered=True)
    desk.harness.sessions.undo_rewind("s")
    assert resume(desk).status == "waiting" and not paid(desk)


def test_compacting_does_not_decline(desk):
    questions = waiting(desk)
    with pytest.raises(Conflict, match="waiting"):
        desk.harness.sessions.compact("s")
    assert desk.harness.questions.list() == questions


def test_forgetting_leaves_nothing_of_the_question(desk):
    waiting(desk, call("refund", order=31415926))
    desk.harness.sessions.forget("s")
    files = [path for root in (desk.data, desk.state) for path in root.rglob("*") if path.is_file()]
    assert not desk.harness.questions.list() and not any(b"31415926" in path.read_bytes() for path in files)


def test_a_process_that_lacks_the_tool_does_not_use_up_the_approval(home):
    class Careful:
        def scope(self, session, call):
            return Ask("It is money.")

    [question] = waiting(open_desk(home, policy=Careful()), gated=[])
    home.harness.questions.answer(question.id, "once")
    home.reopen()
    with pytest.raises(NotFound, match="waits to call refund"):
        resume(home, "Done.")
    assert resume(open_desk(home, policy=Careful()), "Done.").status == "done" and paid(home) == [7]


def test_a_hook_refuses_an_approval_before_it_is_stored(home):
    class Strict:
        @hookimpl
        def input_needed(self, question):
            return Deny("Not today.")

    open_desk(home, plugins={"strict": Strict()})
    assert "Not today." in home.result_of(call("refund", order=7), **DESK)
    assert (paid(home), home.harness.questions.list()) == ([], [])


def test_resuming_a_mistyped_run_id_leaves_the_waiting_turn_as_it_is(desk):
    questions = waiting(desk)
    for session_id in "s", None:
        with pytest.raises(NotFound, match="no turn nope"):
            desk.harness.sessions.run(session_id=session_id, run_id="nope", resume=True)
    assert desk.harness.questions.list("s") == questions
    assert [session.status for session in desk.harness.sessions.list()] == ["waiting"]
