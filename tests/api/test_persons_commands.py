"""`shell.run`."""

import threading

import pytest

from harness_core import Caller, CancelToken
from harness_core.errors import Refused, UsageError
from support import eventually, is_alive


def test_its_output_is_no_word_of_the_persons(home):
    result = home.harness.call("shell.run", {"command": "echo I take $((1 + 1)); exit 3", "sessionId": "s"})
    assert result == {"status": 3, "output": "I take 2\n", "isCut": False}
    home.run(session_id="s")
    [told] = (one for one in home.harness.sessions.get("s").messages if "I take 2" in one.text)
    assert told.source == "shell" and home.harness.sessions.get("s").title == "go"


def test_a_long_output_keeps_its_last_whole_lines(home):
    result = home.harness.shell.run("seq 1000000 1500000")
    assert result.is_cut and result.output.endswith("1500000\n") and set(map(len, result.output.split())) == {7}


def test_cancelling_ends_all_that_it_started(home):
    cancel, printed = CancelToken(), []

    def hear(text):
        printed.append(text)
        threading.Thread(target=cancel.cancel).start()

    assert home.harness.shell.run("sleep 600 & echo $!; wait", on_output=hear, cancel=cancel).status == 137
    eventually(lambda: not is_alive(int(printed[0])))


def test_it_is_refused_before_it_runs(home):
    home.run(session_id="s", caller=Caller(agent_id="a"))
    with pytest.raises(Refused, match="belongs to the agent a"):
        home.harness.shell.run("touch ran", session_id="s")
    with pytest.raises(UsageError, match="empty"):
        home.harness.shell.run(" ")
    assert not (home.work / "ran").exists()
