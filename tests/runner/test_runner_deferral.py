"""Questions that wait in the database."""

import pytest

from harness_core import Caller, Launch, Reference
from harness_core.errors import Conflict, NotFound, Refused, UsageError
from harness_core.runner import Limits
from support import eventually

DESK = {"session_id": "s", "run_id": "t", "defer": True}


def waiting(fleet, prompt, **options):
    assert fleet.run(prompt, **DESK | options).status == "waiting"
    [question] = fleet.client.questions.list("s")
    return question


def resume(fleet, **options):
    return fleet.run("", run_id="t", resume=True, **options)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def tools(paid):
    def refund() -> str:
        """Pay the order back."""
        paid.append(7)
        return "paid"

    return [refund]


def test_another_runner_runs_the_approved_call_once(fleet, tools, paid):
    first, questions = fleet.thread(tools), fleet.client.questions
    question = waiting(fleet, "@refund", gated=["refund"], caller=Caller(agent_id="a"))
    assert first.harness.questions.list() == [question]
    assert fleet.sql("SELECT count(*) FROM procrastinate_jobs") == [(0,)]
    assert b"@refund" not in fleet.sql("SELECT resumption FROM harness_turns")[0][0]
    assert resume(fleet).status == "waiting" and questions.list() == [question]
    fleet.retire(first)
    with pytest.raises(UsageError, match="once, no"):  # nothing in the database adds to a runner's approvals
        questions.answer(question.id, "always")
    questions.answer(question.id, "once")
    with pytest.raises(NotFound):
        questions.answer(question.id, "no")
    with pytest.raises(Refused):
        resume(fleet, caller=Caller(agent_id="b"))
    for _ in range(2):
        assert fleet.client.submit(session_id="s", resume=True).status == "queued"
    fleet.thread(tools)
    for _ in range(2):
        turn = resume(fleet)
        assert (turn.status, turn.answer, turn.usage.requests) == ("done", "Heard: paid", 2)
    assert paid == [7] and not questions.list(answered=True)


def test_a_resumption_that_comes_before_the_turn_waits_is_kept(fleet, tools, paid):
    def approve(event):
        if event.type == "run.ended" and event.data["status"] == "waiting":
            fleet.client.questions.answer(fleet.client.questions.list()[0].id, "once")
            assert fleet.client.submit(run_id="t", resume=True).status == "running"

    fleet.thread(tools).harness.runs.subscribe(approve)
    assert fleet.run("@refund", **DESK, gated=["refund"]).status == "done" and paid == [7]


@pytest.mark.parametrize("is_early", [False, True])
def test_a_launch_that_comes_with_a_resumption_is_used_and_kept_only_redacted(fleet, tools, is_early):
    def approve():
        fleet.client.questions.answer(fleet.client.questions.list()[0].id, "once")
        fleet.client.submit(run_id="t", resume=True, launch=Launch(references=(Reference("Ticket 7 hunter2hunter2"),)))

    harness = fleet.thread(tools).harness
    harness.secrets.set("DESK_KEY", "hunter2hunter2")
    if is_early:
        harness.runs.subscribe(lambda event: event.data.get("status") == "waiting" and approve())
    turn = fleet.run("@refund", **DESK, gated=["refund"])
    if not is_early:
        approve()
    assert fleet.wait(turn).status == "done" and "Ticket 7" in str(fleet.messages("s"))
    assert "hunter2" not in repr(fleet.sql("SELECT * FROM harness_turns") + fleet.sql("SELECT * FROM harness_sessions"))


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_new_message_or_a_cancellation_declines(fleet, tools, paid, is_cancelled):
    first = fleet.thread(tools)
    waiting(fleet, "@refund", gated=["refund"])
    fleet.retire(first)
    fleet.thread(tools)
    if is_cancelled:
        assert fleet.client.cancel("t").status == resume(fleet).status == "interrupted"
        assert not fleet.client.questions.list()
    assert fleet.run("Keep it.", session_id="s").status == "done"
    assert "did not run" in fleet.messages("s")[2].text and not paid and not fleet.client.questions.list()
    if not is_cancelled:
        with pytest.raises(Conflict, match="later"):
            resume(fleet)


@pytest.mark.parametrize("has_begun", [False, True])
def test_cancelling_a_turn_that_was_resumed_withdraws_its_approval(fleet, tools, paid, has_begun):
    first, client = fleet.thread(tools), fleet.client
    client.questions.answer(waiting(fleet, "@refund", gated=["refund"]).id, "once")

    def cancel_and_wait(session):
        client.cancel("t")
        eventually(lambda: any(claim.cancel.cancelled for claim in first._jobs.claims.values()))
        return []

    first.harness.sessions.provide(cancel_and_wait) if has_begun else fleet.retire(first)
    turn = client.submit(run_id="t", resume=True)
    assert (fleet.wait(turn) if has_begun else client.cancel("t")).status == "interrupted"
    assert not client.questions.list(answered=True) and resume(fleet).status == "interrupted" and not paid


def test_an_approved_call_is_not_repeated_when_its_runner_is_killed(fleet, home):
    first = fleet.ready(fleet.process("a", "--folder", home.work))
    command = "$ echo ran >> ran; until [ -e go ]; do sleep 0.05; done"
    fleet.client.questions.answer(waiting(fleet, command, cwd=home.work).id, "once")
    turn = fleet.client.submit(run_id="t", resume=True)
    eventually((home.work / "ran").exists)
    first.kill()
    (home.work / "go").touch()
    fleet.process("b", "--folder", home.work)
    assert "may or may not have run" in fleet.wait(turn).answer and (home.work / "ran").read_text() == "ran\n"


def test_a_runner_with_its_own_rules_takes_no_answers(fleet, tools, paid):
    first = fleet.thread(tools)
    fleet.client.questions.answer(waiting(fleet, "@refund", gated=["refund"]).id, "once")
    fleet.retire(first)
    fleet.thread(tools, limits=Limits(own_rules=True))
    assert "own rules" in resume(fleet).error and not paid


def test_forgetting_takes_the_questions(fleet, tools):
    fleet.thread(tools)
    waiting(fleet, "@refund", gated=["refund"])
    fleet.client.forget("s")
    assert not fleet.client.questions.list() and not fleet.sql("SELECT FROM harness_deferred")
