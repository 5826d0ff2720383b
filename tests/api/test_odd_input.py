"""Whatever is passed, the answer is a result or one of our errors."""

import json
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_core import AttachmentRules, Caller
from harness_core.command_kit.options import resolve_project
from harness_core.errors import HarnessError, Stopped, UsageError
from harness_core.plugins.plugin import Permissions
from harness_core.runner.limits import Limits
from harness_core.storage.text import MAX_DEPTH
from harness_core.testing.script import call
from support import HARNESS

ODD = ["", "a\0b", "a\udc80", "~no-such-user/x", "x" * 300, "a/" * 3000, "../up"]
TEXTS = {
    "approvals.add": ("agentId", {"rule": "ls"}),
    "history.search": ("query", {}),
    "history.show": ("id", {}),
    "memory.save": ("agentId", {"text": "A fact."}),
    "plugins.check": ("path", {}),
    "plugins.list": ("cwd", {}),
    "plugins.lock": ("file", {}),
    "plugins.new": ("name", {}),
    "plugins.sync": ("file", {}),
    "sessions.list": ("cwd", {}),
    "sessions.run": ("locked", {"prompt": "go"}),
    "wiki.save": ("path", {"body": "text"}),
}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


@pytest.mark.parametrize("method", TEXTS)
def test_an_odd_text_gives_no_foreign_exception(home, method):
    name, others = TEXTS[method]
    for text in ODD:
        with suppress(HarnessError):
            home.harness.call(method, others | {name: text})


def test_any_query_is_only_text(home):
    home.harness.wiki.save("page.md", "The kettle is blue.")

    @settings(max_examples=40)
    @given(st.lists(st.sampled_from(['"', "*", "(", "NOT", "NEAR/", "-", "a:", "^", "\0", "2023-02-31"]) | st.text()))
    def finds(words):
        assert [hit.path for hit in home.harness.wiki.search(" ".join(["kettle", *words]))] == ["page.md"]

    finds()


def test_deep_parameters_and_arguments_are_refused(home):
    with pytest.raises(UsageError, match="nest more than 100 deep"):
        home.harness.call("apps.import", {"config": nested(MAX_DEPTH)})
    assert "not a JSON object" in home.result_of(call("read", path=nested(MAX_DEPTH)))


def test_a_tool_cannot_make_a_path_that_nothing_can_open(home):
    assert "at most 4,000 bytes" in home.result_of(call("write", path="a/" * 3000, content=""), allow=["write"])
    assert not list(home.work.iterdir())


@pytest.mark.parametrize("words", ["call wiki.list -", "apps add -", "memory save -"])
def test_endless_input_is_refused(home, words):
    with open("/dev/zero") as zeros:
        done = subprocess.run([*HARNESS, *words.split()], stdin=zeros, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: Standard input is larger than 64 MiB.\n")


def test_malformed_json_is_named_with_its_line(home):
    (home.work / "mcp.json").write_text('\ufeff{\r\n"é": {"command": "x",}\r\n}')
    said = home.cli("apps", "add", "mcp.json", expect=2).stderr
    assert "mcp.json is not a JSON object" in said
    assert "(line 2)" in said


def test_an_argument_that_is_not_utf8_is_wrong_usage(home):
    assert "is not valid utf-8 text" in home.cli("run", "go", "--agent", "caf\udce9", expect=2).stderr


def test_output_survives_a_locale_that_lacks_a_character(home, monkeypatch):
    home.harness.memory.save("Tea is 茶.")
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    assert "Tea is \\u8336." in home.cli("memory", "list").stdout


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_read_grep_and_edit_agree_on_lines(home, end):
    (path := home.work / "a.txt").write_bytes(end.join(["one", "two", "three", ""]).encode())
    assert home.result_of(call("grep", pattern="^two$")) == "a.txt:2:two"
    assert home.result_of(call("read", path="a.txt", offset=2)) == "two\nthree\n\n[Lines 2-3 of 3]"
    assert "does not hold" in home.result_of(call("edit", path="a.txt", old="one\n\ntwo", new=""), allow=["edit"])
    home.result_of(call("edit", path="a.txt", old="two\nthree", new="2\n3"), allow=["edit"])
    assert path.read_bytes() == end.join(["one", "2", "3", ""]).encode()


def test_edit_does_not_mix_encodings(home):
    (path := home.work / "a.txt").write_bytes(b"caf\xe9 open")
    assert "not UTF-8" in home.result_of(call("edit", path="a.txt", old="open", new="fermé"), allow=["edit"])
    assert path.read_bytes() == b"caf\xe9 open"


@pytest.mark.parametrize("pattern", ["[z-a]", "x" * 20_001], ids=["range", "long"])
def test_a_bad_pattern_is_told_to_the_model(home, pattern):
    for tool in ("grep", "find"):
        assert "failed" not in (told := home.result_of(call(tool, pattern=pattern)))
        assert "pattern" in told or told == "No files."


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("[plugins.budget-guard]\nlimit = 5", "budget-guard has no setting 'limit'"),
        ("[plugins.Budget_Gaurd]\nmax_tokens = 5", "write [plugins.budget-guard]"),
    ],
)
def test_a_misspelt_plugin_setting_is_told(home, text, told):
    home.harness.plugins.attach("budget-guard")
    home.settings(text)
    assert told in home.harness.plugins.show("budget-guard").problems[0]
    assert told in home.cli("run", "go").stderr


def test_one_plugins_settings_are_no_slip_for_another(home):
    home.harness.plugins.configure("models", {"max_output_tokens": 100})
    assert not home.harness.plugins.show("modes").problems


def test_a_guard_does_not_run_without_a_limit_that_is_misspelt(home):
    home.harness.plugins.attach("budget-guard")
    home.settings("[plugins.budget-guard]\nmax_token = 5")
    with pytest.raises(Stopped, match="Write max_tokens"):
        home.run()
    home.settings("[plugins.budget-guard]\nmax_token = 5\nmax_tokens = 50000")
    assert home.run().status == "done"


def test_an_argument_that_would_restrict_nothing_is_refused(home):
    harness = home.harness
    for give in (
        lambda: harness.approvals.add("bash", "Deny"),
        lambda: harness.approvals.add("bash", "deny", agent_id=""),
        lambda: harness.history.prune(0, agent_id=""),
        lambda: harness.memory.save("For one agent.", agent_id=""),
        lambda: harness.prompt.set_section("instruction", enabled=False),
        lambda: home.run(caller=Caller(agent_id=7)),
        lambda: AttachmentRules(folders="/srv/uploads"),
        lambda: Limits(folders="/srv/work").validate(),
    ):
        with pytest.raises(HarnessError):
            give()
    with pytest.raises(ValueError, match="take lists"):
        Permissions(read="/srv")
    assert harness.approvals.list() == harness.sessions.list() == []
    assert "needs approval" in home.result_of(call("ls"), gated=(name for name in ["ls"]))


def test_a_project_is_known_by_any_path_into_it(home):
    (home.work / ".git").mkdir()
    (home.work / "src").mkdir()
    assert {resolve_project(None, None, path) for path in ("./", "src/", "../work", f"{home.work}/src/")} == {
        str(home.work),
        "src/",
    }


@pytest.mark.parametrize("rule", ["Bash(touch:*)", "bash( touch * )", "bash(touch)", "write( made )"])
def test_a_deny_rule_holds_as_people_type_it(home, rule):
    made = call("write", path="made", content="") if "write" in rule else call("bash", command="touch made")
    assert "refused" in home.result_of(made, allow=["*"], deny=[rule])
    assert not (home.work / "made").exists()


def test_closed_standard_streams_are_no_fault(home):
    done = subprocess.run(
        ["sh", "-c", '"$@" <&- >&-', "sh", *HARNESS, "plugins", "list", "--json"], stderr=subprocess.PIPE
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_grep_refuses_repeats_that_would_fill_the_memory(home):
    (home.work / "a.txt").write_text("10.0.0.1 " + "0" * 64)
    assert "too large" in home.result_of(call("grep", pattern="((a{200}){200}){200}"))
    assert "a.txt" in home.result_of(call("grep", pattern=r"(\d{1,3}\.){3}\d [0-9]{16}\d{16}0{16}.{16}"))


def test_edit_cannot_grow_a_file_past_its_limit(home):
    (home.work / "a").write_text("0" * 100_000)
    grow = call("edit", path="a", old="0", new="1" * 1000, replace_all=True)
    assert "would be larger than 64 MiB" in home.result_of(grow, allow=["edit"])


@pytest.mark.parametrize(
    ("params", "hint"),
    [
        ({"session_id": "s"}, "Did you mean sessionId?"),
        ({"mode": "yolo"}, "Use one of: ask, auto, plan."),
        ({"caller": {"zzz": 1}}, "Use one of: agentId, agentName, actor, projectId, userId."),
        ({"launch": {"sections": [{"txt": "a"}]}}, "Did you mean text?"),
        ({"prompt": 1}, "at `$.prompt`."),
    ],
)
def test_an_unknown_parameter_or_value_comes_with_the_choices(home, params, hint):
    with pytest.raises(HarnessError) as raised:
        home.harness.call("sessions.run", params)
    assert str(raised.value).endswith(hint)


@pytest.mark.parametrize(
    ("manifest", "hint"),
    [
        ("[permissions]\nnetwrok = true", "Did you mean network?"),
        ("[permissions]\nworkspace = 'rw'", "Use one of: read, write."),
        ("[settings.token]\nsecret = true", "Use one of: type, default, description, required."),
    ],
)
def test_so_does_one_in_a_file(home, manifest, hint):
    with pytest.raises(HarnessError) as raised:
        home.plugin("p", "", manifest)
    assert str(raised.value).endswith(hint)
