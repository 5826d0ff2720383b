import pytest

from harness_core.errors import Refused


def test_a_runner_shows_a_session_and_refuses_to_change_it(fleet):
    sessions = fleet.thread().harness.sessions
    turn = fleet.run("zanzibar", session_id="s")
    assert "zanzibar" in sessions.export("s").text and sessions.diff("s").files == []
    for method, arguments in (("rewind", [turn.run_id]), ("fork", []), ("rename", ["A title"])):
        with pytest.raises(Refused, match="another runner may be in it"):
            getattr(sessions, method)("s", *arguments)
