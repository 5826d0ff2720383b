import pytest

from harness_core.testing.script import call
from hookspecs import Usage

COMMAND = '''
from hookspecs import hookimpl

def memo(args: str) -> str:
    """Shout a note."""
    return args.upper()

@hookimpl
def register_commands(register):
    register(memo)
'''


def test_a_sessions_cost_is_kept_and_shown_on_resuming(home, start, monkeypatch):
    from harness_core.models.model import Model

    complete = Model.complete
    priced = Usage(requests=1, cost=0.125)
    monkeypatch.setattr(Model, "complete", lambda *a, **k: complete(*a, **k).replace(usage=priced))
    home.run(call("ls"), "One.", session_id="old")
    home.run("Two.", session_id="old")
    assert home.harness.sessions.get("old").cost == pytest.approx(0.375)
    start("--session", "old").see("$0.375")


def test_the_commands_of_a_named_folder_are_listed_and_never_taken_for_a_slip(home, start):
    terminal = start("--plugin", str(home.project("memos", COMMAND)))
    terminal.say("/help")
    terminal.see("Shout a note.")
    terminal.say("/memo quiet")
    terminal.see("QUIET")
