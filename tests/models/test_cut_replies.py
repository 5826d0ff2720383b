"""A reply that did not end well is never taken for an answer, and is not asked for without end."""

import pytest

from fault_server import status, stream
from harness_core.agent.cut_replies import MAX_IN_A_ROW
from wire_formats import Said

DONE = Said("Done.")
LIST = Said(calls=[("c1", "ls", "{}")])
GROQ = {"error": {"message": "Failed to call a function.", "code": "tool_use_failed", "failed_generation": "<ls"}}


def ending(word):
    return stream([{"choices": [{"index": 0, "delta": {}, "finish_reason": word}]}])


SPOILT = {
    "length": Said(calls=[("c1", "ls", '{"pa')], stop="length"),
    "refusal": Said(calls=LIST.calls, stop="refusal"),
    "malformed": Said(calls=[("c1", "ls", "[1]")]),
}


@pytest.mark.parametrize("reason", SPOILT)
def test_calls_that_keep_going_wrong_stop_the_run_and_not_the_session(home, faults, play, provider, reason):
    run = play(SPOILT[reason], session_id="s")
    assert (run.status, run.finish_reason, len(faults.seen)) == ("stopped", reason, MAX_IN_A_ROW)
    assert "times in a row" in run.error and home.events[-1].data["finishReason"] == reason
    assert play(DONE, session_id="s").answer == "Done."


def test_a_call_that_works_starts_the_count_again(play):
    run = play(*([SPOILT["length"]] * (MAX_IN_A_ROW - 1) + [LIST]) * 2, DONE)
    assert (run.answer, run.finish_reason) == ("Done.", None)


@pytest.mark.parametrize("act", [status(400, GROQ), ending("function_call_filter: MALFORMED_FUNCTION_CALL")])
def test_a_call_that_the_service_could_not_read_is_made_again(faults, play, act):
    assert play(act, LIST, DONE).answer == "Done."
    assert "malformed" in faults.seen[1].body["messages"][-1]["content"]
    assert (play(act).finish_reason, len(faults.seen)) == ("malformed", MAX_IN_A_ROW)


def test_an_unknown_ending_is_no_success(play):
    run = play(ending("SOMETHING_NEW"))
    assert (run.status, run.finish_reason) == ("stopped", "other") and "SOMETHING_NEW" in run.error
