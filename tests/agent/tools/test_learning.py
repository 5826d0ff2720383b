"""Approvals that learn: the rule that is offered, a rule that is edited, and a reason for a no."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.agent.tools.rules import Rule
from harness_core.agent.tools.subjects import ShellCommand
from harness_core.agent.tools.suggestions import patterns_for
from harness_core.errors import UsageError
from harness_core.testing.script import call
from pty_driver import Terminal
from support import HARNESS

OFFERS = {
    "pytest -q tests/a.py 2>&1 | tail -5": ["pytest *", "tail *"],
    "cd src && CI=1 npm run build -- --watch": ["cd *", "npm run build *"],
    "git commit -m 'A b'": ["git commit *"],
    "uv run pytest -x": ["uv run pytest *"],
    ".venv/bin/python -m pytest": [".venv/bin/python -m pytest *"],
    "python manage.py test": ["python manage.py *"],
    "./scripts/test -k a": ["./scripts/test *"],
    "cargo test >/dev/null": ["cargo test *"],
}
EXACT = [
    "rm build",
    "git push origin",
    "git -C a add b",
    "python -c 'x'",
    "sudo make",
    "uv run python",
    "a > b",
]


def answering(home, *steps, answer, **options):
    asked = []

    def listen(event):
        if event.type == "question.asked":
            asked.append(event.body)
            answer(lambda *given, **more: home.harness.questions.answer(event.data["id"], *given, **more))

    home.run(*steps, "Done.", interactive=True, on_event=listen, **options)
    return asked


@pytest.mark.parametrize(("command", "patterns"), [*OFFERS.items(), *((each, [each]) for each in EXACT)])
def test_a_prefix_is_offered_where_the_rest_changes_little(command, patterns):
    assert patterns_for(ShellCommand(command), "execute", []) == patterns


@given(st.lists(st.sampled_from([*OFFERS, *EXACT, "ls *", "x 'a), bash(b'", 'grep "a\\|b"']), min_size=1, max_size=3))
def test_what_is_offered_covers_the_command(commands):
    subject = ShellCommand(" && ".join(commands))
    assert subject.allowed_by([Rule("bash", pattern) for pattern in patterns_for(subject, "execute", [])])


def test_always_learns_each_part_that_no_rule_covered(home):
    commands = ["echo a | wc -l", "ls | wc -c", "LC_ALL=C ls -a 2>&1 && echo b >/dev/null"]
    steps = [call("bash", command=each) for each in commands]
    asked = answering(home, *steps, answer=lambda say: say("always"), deny=["bash(rm *)", "edit(/etc/*)"])
    assert [question.call.rule for question in asked] == ["bash(echo *), bash(wc *)", "bash(ls *)"]


def test_always_on_a_file_learns_its_folder(home):
    writes = [call("write", path=path, content="") for path in ("src/a", "src/b", "c", "../d")]
    asked = answering(home, *writes, answer=lambda say: say("always"))
    places = (f"{home.work}/src/*", f"{home.work}/*", f"{home.folder}/d")
    assert [question.call.rule for question in asked] == [f"write({place})" for place in places]


def test_an_edited_rule_is_saved_and_a_faulty_one_leaves_the_question_open(home):
    def answer(say):
        for faulty in ("bash(", "write(*)", "", "bash( )"):
            with pytest.raises(UsageError):
                say("always", rule=faulty)
        with pytest.raises(UsageError):
            say("once", rule="bash")
        say("always", rule="bash(echo a *), bash(true)")

    home.settings("question_timeout = 60")
    answering(home, call("bash", command="echo a"), answer=answer)
    assert [each.rule for each in home.harness.approvals.list()] == ["bash(echo a *)", "bash(true)"]


def test_a_no_carries_its_reason_to_the_model(home):
    answering(home, call("bash", command="pip list"), answer=lambda say: say("no", reason="Use uv."))
    assert home.results()[0].endswith("They say: Use uv.")


def test_always_on_an_applications_tool_says_that_it_covers_any_arguments(home):
    def refund(amount: int):
        return "refunded"

    home.harness.sessions.provide(lambda session: [refund])
    [question] = answering(home, call("refund", amount=1), answer=lambda say: say("no"), gated=["refund"])
    assert "any arguments" in question.detail and "any arguments" in question.call.covers


def test_the_plain_prompt_takes_an_edited_rule_and_a_reason(home):
    home.server.script.play(call("bash", command="echo a"), call("bash", command="ls"), "Done.")
    with Terminal([*HARNESS, "run", "go"], columns=200) as terminal:
        for shown, typed in [("bash(echo *)", "e"), ("to save", "bash(echo a)"), ("bash(echo a) for", "a")]:
            terminal.see(shown)
            terminal.say(typed)
        for shown, typed in [("bash(ls *)", "r"), ("Why not?", "Use the tool.")]:
            terminal.see(shown)
            terminal.say(typed)
        assert terminal.ended() == 0
    assert [each.rule for each in home.harness.approvals.list()] == ["bash(echo a)"]
    assert "They say: Use the tool." in home.results()[-1]
