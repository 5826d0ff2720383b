import pytest

from harness_core.agent.tools.subjects import ShellCommand
from harness_core.ports.policy import ToolPolicy
from harness_core.testing.script import call
from hookspecs import Caller

TOUCH = call("bash", command="touch *.x")


def answered(home, answer, *steps, **options):
    """The run, and the questions that it asked."""
    asked = []

    def listen(event):
        if event.type == "question.asked":
            asked.append(event.data)
            home.harness.questions.answer(event.data["id"], answer() if callable(answer) else answer)

    return home.run(*steps, "Done.", interactive=True, on_event=listen, **options), asked


def is_denied(home, one=TOUCH, **options):
    return bool(home.run(one, "Done.", **options).denied)


def test_the_question_carries_the_call_and_the_rule_that_it_would_save(home):
    run, [question] = answered(home, "no", TOUCH)
    assert run.denied
    assert list(question["options"]) == ["once", "session", "always", "no"]
    pending = question["call"]
    assert (pending["tool"], pending["args"], pending["rule"]) == ("bash", TOUCH.args, "bash(touch *)")


@pytest.mark.parametrize(
    ("answer", "asks", "later", "elsewhere"),
    [("once", 2, False, False), ("session", 1, True, False), ("always", 1, True, True)],
)
def test_an_answer_lasts_as_long_as_it_says(home, answer, asks, later, elsewhere):
    run, asked = answered(home, answer, TOUCH, TOUCH, session_id="s")
    assert (len(asked), run.denied) == (asks, [])
    home.reopen()
    assert is_denied(home, session_id="s") != later
    assert is_denied(home, session_id="t") != elsewhere
    assert is_denied(home, call("bash", command="mkdir other.x"), session_id="s")
    assert len(home.harness.approvals.list()) == elsewhere


def test_always_is_saved_for_the_caller_that_asked(home):
    caller = Caller(agent_id="a", actor="ann", project_id="p")
    answered(home, "always", TOUCH, caller=caller)
    assert not is_denied(home, caller=caller)
    for other in ({"agent_id": "b"}, {"actor": "bob"}, {"project_id": "q"}, {"agent_id": None}):
        assert is_denied(home, caller=caller.replace(**other))


def test_approving_a_compound_command_approves_none_of_its_parts(home):
    compound = call("bash", command="cd /; echo $(echo a) 2>&1")
    answered(home, "always", compound)
    assert not is_denied(home, compound)
    assert is_denied(home, call("bash", command="cd /"))


def test_a_saved_path_does_not_follow_to_another_folder(home):
    write = call("write", path="a.txt", content="")
    answered(home, "always", write)
    (home.folder / "other").mkdir()
    assert not is_denied(home, write)
    assert is_denied(home, write, cwd=home.folder / "other")


def test_a_relative_pattern_stays_in_the_working_folder(home):
    outside = call("write", path="../a.py", content="")
    assert is_denied(home, outside, allow=["write(*.py)"])
    assert not is_denied(home, outside, allow=[f"write({home.folder}/*.py)"])


def test_a_deny_rule_beats_every_approval_and_what_is_free(home):
    (home.work / ".env").write_text("KEY")
    (home.work / "alias").symlink_to(".env")
    home.cli("approvals", "deny", "read(.env)")
    home.cli("approvals", "deny", "bash(touch *)")
    run, asked = answered(home, "once", [call("read", path="alias"), TOUCH, call("bash", command="ls")], allow=["*"])
    assert (len(run.denied), asked) == (2, [])
    assert "read(.env) denies" in home.results()[0]


def test_with_a_deny_rule_an_opaque_command_goes_to_the_person(home):
    hidden = call("bash", command="a=tou; ${a}ch x")
    assert "too complex to check" in home.result_of(hidden, allow=["bash"], deny=["bash(touch *)"])
    assert not (home.work / "x").exists()


def test_a_rule_that_is_added_while_the_person_thinks_still_wins(home):
    run, _ = answered(home, lambda: home.harness.approvals.add("bash", "deny") and "once", TOUCH)
    assert run.denied


def test_what_a_plugin_asks_about_can_only_be_approved_once(home):
    home.plugin("p", "@hookimpl\ndef tool_gate(call): return Ask('sure?')")
    _, [question] = answered(home, "once", TOUCH)
    assert (list(question["options"]), question["call"]["rule"]) == (["once", "no"], None)


def test_the_policy_says_what_approvals_match_on(home):
    def refund(amount: int, customer: str):
        return "refunded"

    home.reopen(policy=type("Policy", (ToolPolicy,), {"approval": lambda _, session, call: call.args["customer"]})())
    home.harness.sessions.provide(lambda session: [refund])
    answered(home, "always", call("refund", amount=1, customer="ann"), gated=["refund"])
    assert not is_denied(home, call("refund", amount=2, customer="ann"), gated=["refund"])
    assert is_denied(home, call("refund", amount=1, customer="bob"), gated=["refund"])


def test_the_command_adds_lists_and_removes(home):
    for _ in range(2):
        home.cli("approvals", "allow", "bash(touch *)", "--agent", "a")
    [saved] = home.json("approvals", "list")
    assert "agent a" in home.cli("approvals").stdout
    assert is_denied(home)
    assert not is_denied(home, caller=Caller(agent_id="a"))
    assert "touch *" not in (home.stored_text().replace("touch *.x", ""))
    home.cli("approvals", "remove", saved["id"])
    assert is_denied(home, caller=Caller(agent_id="a"))
    assert "not a rule" in home.cli("approvals", "allow", "bash(", expect=2).stderr


def test_damaged_approvals_let_nothing_through(home):
    (home.state / "approvals.json").write_text('{"version": 1, "aprovals": []}')
    run = home.run(TOUCH, "Done.", allow=["bash"])
    assert (run.status, "approvals.json" in run.error) == ("failed", True)
    assert not list(home.work.iterdir())


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("git -C . push", True),
        ("/usr/bin/git --no-pager -c a=b --git-dir=.git push origin", True),
        ("cd . && timeout 9 git -C . push -f", True),
        ("git -C . commit -m push", False),
        ("git log --grep push", False),
    ],
)
def test_a_deny_rule_sees_past_a_programs_own_options(command, is_refused):
    assert ShellCommand(command).is_denied_by("git push *") == is_refused
