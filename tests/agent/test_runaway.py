import pytest

from harness_core.agent.runaway import MAX_FAILING_STEPS, MAX_FAILURES, MAX_IDLE_STEPS, RunawayDetector
from harness_core.errors import Stopped
from harness_core.testing.script import call
from hookspecs import AssistantMessage, ToolMessage

MISSING = call("read", path="missing")


def play(steps):
    """The warnings for steps that are each a call, its result and whether that is an error."""
    detector = RunawayDetector()
    said = (
        detector.after(AssistantMessage(calls=(sent,)), [ToolMessage("", sent.name, text, is_error=failed)])
        for sent, text, failed in steps
    )
    return list(filter(None, said))


def test_a_call_that_keeps_failing_is_told_and_then_stopped(home):
    home.server.script.play(MISSING)
    assert "8 calls of read have failed in the same way" in home.cli("run", "go", expect=3).stderr
    assert len(home.server.requests) == MAX_FAILURES
    assert "Try another way" in home.server.requests[3]["messages"][-1]["content"]


def test_a_model_that_takes_the_warning_goes_on(home):
    assert home.run(MISSING, MISSING, MISSING, call("ls"), MISSING, "It is not there.").status == "done"


@pytest.mark.parametrize("reply", ["", " \n"])
def test_empty_replies_are_told_and_then_stop_the_run(home, reply):
    assert home.run(reply, "Here it is.").answer == "Here it is."
    assert "Your reply was empty" in home.sent()
    run = home.run(reply)
    assert (run.status, "empty replies" in run.error) == ("stopped", True)


@pytest.mark.parametrize(
    "steps",
    [
        [(MISSING, "no", True), (call("read", path="other"), "no", True)] * 10,
        [(MISSING, "no", True), (call("ls"), "a", False)] * 10,
        [(call("bash", command="pytest"), f"1 failed in 0.{n}s", True) for n in range(10)],
        [(call("read", path=f"{n}.txt"), "no", True) for n in range(MAX_FAILING_STEPS)],
        [(call("ls"), "a", False)] * (MAX_IDLE_STEPS + 1),
        [(call("bash_job", job=1), "[Exit status 0]", False)] * (MAX_IDLE_STEPS + 1),
        [(call("bash", command="./pi"), "3" * 100_000, True)] * 10,
    ],
    ids=[
        "in turns",
        "between others",
        "but for the time",
        "each another",
        "no news",
        "a job that has ended",
        "a huge number",
    ],
)
def test_other_circles_are_stopped(steps):
    with pytest.raises(Stopped, match="circles"):
        play(steps)


@pytest.mark.parametrize(
    "steps",
    [
        [(call("bash_job", job=1), "[Still running]", False)] * 300,
        [(call("bash", command="sleep 5; curl localhost"), "refused", True)] * 50,
        [step for n in range(50) for step in ((call("edit", new=n), "Done", False), (call("bash"), "1 failed", True))],
    ],
    ids=["a job", "a server", "trying fixes"],
)
def test_waiting_and_working_are_no_circles(steps):
    assert play(steps) == []
