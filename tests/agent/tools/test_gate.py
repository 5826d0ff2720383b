import shlex

import pytest

from harness_core.ports.policy import ToolPolicy
from harness_core.testing.script import call
from hookspecs import Ask, Deny, ToolCall

WORD_COUNT = '''
def word_count(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())
@hookimpl
def register_tools(register):
    register(word_count, effect="read")
    register(lambda: "mine", name="bash")
    register(lambda **args: args, name="raw", schema={"type": "object", "properties": {"n": {"type": "integer"}}})
'''


def test_reading_is_free_only_inside_the_working_folder(home):
    (home.folder / "outside").write_text("out")
    (home.work / "inside").write_text("in")
    (home.work / "link").symlink_to("../outside")
    run = home.run([call("read", path=path) for path in ("inside", "../outside", "link")], "Done.")
    assert home.results()[0] == "in"
    assert len(run.denied) == 2


@pytest.mark.parametrize("asks", [call("write", path="a b/[c].txt", content=""), call("bash", command="touch 'a b'")])
def test_a_refusal_gives_the_rule_that_permits_the_call(home, asks):
    [rule] = shlex.split(home.result_of(asks).partition("--allow ")[2])
    assert not (home.work / "a b").exists()
    assert not home.run(asks, "Done.", allow=[rule]).denied
    assert (home.work / "a b").exists()


@pytest.mark.parametrize(
    "rest", ["; touch x", "&& touch x", "$(touch x)", '"`touch x`"', "> x", "\ntouch x", "| tee x"]
)
def test_a_shell_pattern_does_not_cover_what_is_added_to_the_command(home, rest):
    assert home.run(call("bash", command=f"echo a {rest}"), "Done.", allow=["bash(echo *)"]).denied
    assert not (home.work / "x").exists()


def test_a_path_pattern_is_matched_where_the_path_leads(home):
    assert home.run(call("write", path="src/../x", content=""), "Done.", allow=["write(src/*)"]).denied


def test_a_strangers_tool_asks_and_cannot_replace_ours(home):
    home.plugin("p", WORD_COUNT)
    assert "--allow word_count" in home.result_of(call("word_count", text="a b"))
    assert home.result_of(call("word_count", text="a b"), allow=["word_count"]) == "2"
    assert home.result_of(call("bash", command="echo ours"), allow=["bash"]) == "ours\n"


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (call("reed", path="x"), "Did you mean 'read'?"),
        (call("word_count"), "missing required field `text`"),
        (call("word_count", text="a", ctx=1), "unknown field `ctx`"),
        (call("raw", n="one"), "must be integer"),
        (ToolCall("", "read", {}, malformed='{"path": '), "not a JSON object"),
    ],
)
def test_a_bad_call_is_a_result_that_the_model_can_read(home, bad, told):
    home.plugin("p", WORD_COUNT)
    assert told in home.result_of(bad, allow=["*"])


def test_a_plugins_ask_beats_a_rule_and_goes_to_the_person(home):
    home.plugin("p", "@hookimpl\ndef tool_gate(call): return Ask('sure?')")
    assert "nobody is there" in home.result_of(call("ls"), allow=["ls"])

    def approve(event):
        if event.type == "question.asked":
            assert "sure?" in event.data["detail"]
            home.harness.questions.answer(event.data["id"], "once")

    assert not home.run(call("ls"), "Done.", interactive=True, on_event=approve).denied


@pytest.mark.parametrize(
    "answers",
    [
        {"authorize": lambda *_: False},
        {"scope": lambda *_: Deny("out of bounds")},
        {"scope": lambda *_: Ask("once only")},
        {"scope": lambda *_: 1 / 0},
    ],
)
def test_the_applications_policy_comes_before_any_rule(home, answers):
    home.reopen(policy=type("Policy", (ToolPolicy,), answers)())
    assert home.run(call("ls"), "Done.", allow=["ls"]).denied
