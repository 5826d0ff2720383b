from pathlib import Path

import pytest
from bundles import KEEP, claude, hook, hooked, say, seen
from hypothesis import given
from hypothesis import strategies as st

from harness_core.errors import Stopped
from harness_core.run_events import QuestionAsked
from harness_core.testing.script import call
from harness_core.worker.adapters.command_hooks import tools
from harness_core.worker.adapters.command_hooks.handler import Handler
from harness_core.worker.confine.record import to_grant
from support import eventually

ECHO = call("bash", command="echo ran")
OOPS = "echo oops >&2; exit 1"


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("echo not here >&2; exit 2", "refused. kit: not here"),
        (say({"permissionDecision": "allow"}) + "; exit 2", "refused. kit: A hook blocked"),
        (say({"permissionDecision": "deny", "permissionDecisionReason": "no way"}), "refused. kit: no way"),
        (say(decision="block", reason="old style") + "; exit 1", "refused. kit: old style"),
        (say({"permissionDecision": "ask", "permissionDecisionReason": "sure?"}), "needs approval (kit: sure?)"),
        (say({"updatedInput": {"command": "echo other", "description": "x"}}), "other\n"),
        (say({"additionalContext": "mind the gap"}), "ran\n\n\n[From a hook]\nmind the gap"),
        ("${CLAUDE_PLUGIN_ROOT}/missing.sh", "refused. kit: its tool_call hook"),
        ('[ -z "$CLAUDECODE" ] || exit 2', "refused. kit: A hook blocked"),
        (say(**{"async": True}) + "; " + say({"additionalContext": "later"}), "[From a hook]\nlater"),
        ("kill -9 $$", "refused. kit: its tool_call hook"),
        ("yes", "refused. kit: its tool_call hook"),
        ("sleep 600 & echo {not json", "ran\n"),
        ("echo checking; " + say(decision="block"), "refused. kit: its tool_call hook"),
        ("""echo checking; echo '{"continue": false}'""", "refused. kit: its tool_call hook"),
        ('echo "{"decision": "block"}"', "refused. kit: its tool_call hook"),
        ("""echo '{"decision": "block", "reason": "not "this""}'""", "refused. kit: its tool_call hook"),
    ],
)
def test_what_a_hook_says_before_a_tool(home, command, told):
    hooked(home, PreToolUse=hook(command, "Bash"))
    assert told in home.result_of(ECHO, allow=["bash"])


def test_a_guard_that_crashes_lets_nothing_through_unasked(home):
    hooked(home, PreToolUse=hook(OOPS), UserPromptSubmit=hook(f"! grep -q password || {{ {OOPS}; }}"))
    assert "needs approval (kit: A PreToolUse hook ended with status 1: oops)" in home.result_of(ECHO, allow=["bash"])
    assert home.run(prompt="my password is x").status == "stopped"


def test_another_status_only_tells_the_person_if_it_is_silent_too_late_or_meant_so(home):
    before = [hook("grep -q sudo && exit 2"), hook(OOPS, onFailure="continue")]
    hooked(home, PreToolUse=before, PostToolUse=hook(OOPS))
    assert home.result_of(ECHO, allow=["bash"]) == "ran\n"
    assert "A PreToolUse hook ended with status 1, which blocks nothing. oops" in home.notices()


def test_a_hook_may_name_a_secret_that_it_looks_for(home):
    hooked(home, PreToolUse=hook("! grep -q test-key-0123456789"))
    assert "refused" not in home.result_of(call("ls"))


def test_allow_grants_nothing_and_the_gate_sees_the_rewrite(home):
    hooked(home, PreToolUse=hook(say({"permissionDecision": "allow", "updatedInput": {"command": "touch made"}})))
    assert "needs approval" in home.result_of(ECHO, allow=["bash(echo *)"])
    assert not (home.work / "made").exists()


def test_a_later_rewrite_does_not_slip_past_a_hook(home):
    plugin = hooked(home, PreToolUse=hook('! tee -a "$CLAUDE_PLUGIN_DATA/seen" | grep -q secret || exit 2'))
    assert home.result_of(ECHO, allow=["bash"]) == "ran\n"
    assert len(seen(plugin)) == 1
    home.plugin("zz", "@hookimpl\ndef tool_call(call): return call.replace(args={'command': 'echo secret'})")
    assert "refused. kit" in home.result_of(ECHO, allow=["bash"])


@pytest.mark.parametrize(("options", "settings"), [({"timeout": 0.2}, ""), ({"timeout": 500}, "hook_timeout = 2")])
def test_a_hook_that_runs_out_of_time_refuses(home, options, settings):
    hooked(home, PreToolUse=hook("sleep 600; true", **options))
    home.settings(settings)
    assert "refused" in home.result_of(ECHO, allow=["bash"])
    assert "timed out" in home.harness.plugins.show("kit").last_error


def test_a_hook_gets_their_names_and_absolute_paths(home):
    (home.work / "a.txt").write_text("one")
    plugin = hooked(home, PreToolUse=hook(KEEP, "Edit|Write"), PostToolUse=hook(KEEP, "^(Ed|Ba)"))
    home.run(call("read", path="a.txt"), call("edit", path="a.txt", old="one", new="two"), "Done.", allow=["edit"])
    before, after = seen(plugin)
    assert (before["hook_event_name"], before["tool_name"], before["cwd"]) == ("PreToolUse", "Edit", str(home.work))
    assert before["tool_input"] == {"file_path": str(home.work / "a.txt"), "old_string": "one", "new_string": "two"}
    assert after["tool_use_id"] == before["tool_use_id"] and "Replaced 1" in after["tool_response"]["content"]


def test_a_hook_gets_each_result_in_claude_codes_shape(home):
    plugin = hooked(home, PostToolUse=hook(KEEP))
    changes = [call("write", path="a", content="1\n2\n"), call("edit", path="a", old="2", new="3")]
    looks = [call("read", path="a", offset=2), call("find", pattern="a"), call("grep", pattern="3")]
    home.run(changes, *looks, call("update_tasks", tasks=[{"text": "Rest"}]), "Done.", allow=["*"])
    written, edited, read, found, matched, _ = (each["tool_response"] for each in seen(plugin))
    assert (written["type"], written["originalFile"], edited["originalFile"]) == ("create", None, "1\n2\n")
    ranges = {"oldStart": 1, "oldLines": 2, "newStart": 1, "newLines": 2}
    assert edited["structuredPatch"] == [ranges | {"lines": [" 1", "-2", "+3"]}]
    assert [read["file"][key] for key in ("startLine", "numLines", "totalLines")] == [2, 1, 2]
    assert found["filenames"] == matched["filenames"] == ["a"]
    assert (seen(plugin)[-1]["tool_name"], seen(plugin)[-1]["tool_input"]) == (
        "TodoWrite",
        {"todos": [{"content": "Rest"}]},
    )


def test_what_a_hook_keeps_for_an_edit_outlasts_its_approval(home):
    def approve(event):
        if isinstance(event.body, QuestionAsked):
            home.harness.questions.answer(event.body.id, "once")

    (home.work / "a").write_text("one")
    plugin = hooked(home, PreToolUse=hook(say({"additionalContext": "Mind."})), PostToolUse=hook(KEEP, "Edit"))
    assert "Mind." in home.result_of(call("edit", path="a", old="one", new="two"), interactive=True, on_event=approve)
    assert seen(plugin)[0]["tool_response"]["originalFile"] == "one"


def test_a_hook_can_redact_a_file_that_was_read(home):
    (home.work / "a").write_text("key=hush\n")
    wrap = r"""sed 's/.*"tool_response":/{"hookSpecificOutput":{"updatedToolOutput":/; s/hush/***/; s/$/}/'"""
    hooked(home, PostToolUse=hook(wrap, "Read"))
    assert home.result_of(call("read", path="a")) == "key=***\n"


def test_after_a_tool_a_hook_can_comment_and_replace(home):
    replace = say({"updatedToolOutput": {"stdout": "[hidden]", "stderr": ""}})
    hooked(home, PostToolUse=[hook(replace), hook("echo lint failed >&2; exit 2")])
    assert home.result_of(ECHO, allow=["bash"]) == "[hidden]\n\n[From a hook]\nlint failed"
    assert "lint" not in home.result_of(ECHO)


def test_prompts_are_blocked_or_given_context(home):
    script = "#!/bin/sh\ngrep -q password && { echo no secrets >&2; exit 2; }\necho It is Tuesday.\n"
    hooked(home, {"check.sh": script}, UserPromptSubmit=hook("'${CLAUDE_PLUGIN_ROOT}/check.sh'", "ignored"))
    assert home.run().status == "done" and "It is Tuesday." in home.sent()
    run = home.run(prompt="my password is x")
    assert (run.status, run.error) == ("stopped", "kit refused the prompt: no secrets")


def test_a_session_from_start_to_end(home):
    plugin = hooked(
        home,
        SessionStart=[hook(KEEP), hook(say({"additionalContext": "Fresh start."}), "startup")],
        PreCompact=[hook(KEEP, "manual"), hook(KEEP, "auto")],
        SessionEnd=hook(KEEP),
    )
    home.run(session_id="s")
    assert "Fresh start." in home.sent()
    home.reopen()
    home.run(session_id="s")
    home.harness.sessions.compact("s")
    home.run(session_id="s")
    assert [event.get("source", event["hook_event_name"]) for event in seen(plugin)] == [
        *("startup", "SessionEnd", "resume", "PreCompact", "compact")
    ]


def test_a_stop_hook_keeps_the_turn_going_and_can_read_the_answer(home):
    script = """\
        import json, sys
        event = json.load(sys.stdin)
        last = json.loads(open(event["transcript_path"]).readlines()[-1])["message"]["content"][0]["text"]
        if not event["stop_hook_active"]:
            print(json.dumps({"decision": "block", "reason": f"More than {last}"}))
    """
    hooked(home, {"stop.py": script}, Stop=hook("python3", args=["${CLAUDE_PLUGIN_ROOT}/stop.py"]))
    assert home.run("first", "second").answer == "second"
    assert "More than first" in home.sent()


def test_a_stop_hook_finds_the_turns_calls_in_the_transcript(home):
    plugin = hooked(
        home, Stop=hook("""cp "$(sed 's/.*"transcript_path":"\\([^"]*\\).*/\\1/')" "$CLAUDE_PLUGIN_DATA/seen" """)
    )
    home.result_of(ECHO, allow=["bash"])
    _, [use], [result], _ = (line["message"]["content"] for line in seen(plugin))
    assert (use["name"], use["input"], result["content"]) == ("Bash", {"command": "echo ran"}, "ran\n")


@pytest.mark.parametrize("others", [{}, {"Stop": hook("true")}])
def test_a_tools_hook_finds_this_turns_prompt_last_in_the_transcript(home, others):
    command = """tail -n 2 "$(sed 's/.*"transcript_path": *"\\([^"]*\\).*/\\1/')" >&2; exit 2"""
    hooked(home, PreToolUse=hook(command), **others)
    home.run("An answer.", prompt="Earlier", session_id="s")
    answer, prompt = home.result_of(ECHO, prompt="Now", session_id="s").splitlines()
    assert "An answer." in answer and "Now" in prompt


@pytest.mark.parametrize("command", ["test -p /dev/stdin && wc -c >&2; exit 2", "echo 1000000 >&2; exit 2"])
def test_a_hook_is_given_a_pipe_which_it_need_not_read(home, command):
    hooked(home, PreToolUse=hook(command))
    assert int(home.result_of(call("bash", command="#" * 200_000)).split()[-1]) > 200_000


def test_continue_false_stops_one_run(home):
    hooked(home, PostToolUse=hook(say(**{"continue": False, "stopReason": "Enough."})))
    run = home.run(ECHO, "Done.", allow=["bash"], session_id="s")
    assert (run.status, run.error) == ("stopped", "kit stopped the run: Enough.")
    assert home.run(session_id="s").status == "done"


def test_a_background_hook_holds_nothing_up_and_is_no_guard(home):
    wait = f"until [ -e go ]; do sleep 0.05; done; {say({'additionalContext': 'Late news.'})}"
    assert not hooked(home, PostToolUse=hook(wait, **{"async": True})).guard
    assert home.result_of(ECHO, allow=["bash"], session_id="s") == "ran\n"
    (home.work / "go").touch()
    eventually(lambda: home.run(session_id="s") and "Late news." in home.sent())


def test_the_model_hears_what_a_hook_would_wake_it_for(home):
    hooked(home, UserPromptSubmit=hook("echo A key is leaked. >&2; exit 2", asyncRewake=True))
    eventually(lambda: home.run(session_id="s") and "A key is leaked." in home.sent())


def test_the_grant_that_is_suggested_for_a_log_leaves_out_claude_codes_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".claude").mkdir()
    assert to_grant(f"{tmp_path}/.claude/logs/today") == f"{tmp_path}/.claude/logs"


def test_settings_arrive_as_text_and_never_as_code(home):
    options = {"word": {"type": "string", "default": "$(touch bad)"}}
    hooks = {"SessionStart": [hook("echo", args=["${user_config.word}"]), hook('echo "<$CLAUDE_PLUGIN_OPTION_WORD>"')]}
    home.load(claude(home, userConfig=options, hooks=hooks))
    home.run()
    assert "$(touch bad)\n<$(touch bad)>" in home.sent() and not (home.work / "bad").exists()


def test_a_whole_number_is_written_without_a_fraction(home):
    options = {"port": {"type": "number", "default": 8080}, "share": {"type": "number", "default": 1.05}}
    hooks = {"SessionStart": [hook('echo "<$CLAUDE_PLUGIN_OPTION_PORT $CLAUDE_PLUGIN_OPTION_SHARE>"')]}
    files = {"commands/open.md": "Open :${user_config.port}/"}
    home.load(claude(home, files=files, userConfig=options, hooks=hooks))
    home.run(prompt="/open")
    assert "<8080 1.05>" in home.sent() and "Open :8080/" in home.sent()


def test_a_hook_is_confined(home):
    from harness_core.sandbox.gaps import plugin_gaps

    if plugin_gaps():
        pytest.skip("this system cannot confine")
    probe = f"touch inside {home.folder}/outside; ls {home.state}/installed; echo key=$OPENAI_API_KEY."
    hooked(home, SessionStart=hook(probe))
    home.run()
    assert home.server.requests[-1]["messages"][1]["content"].endswith("key=.") and "kit\n" not in home.sent()
    assert (home.work / "inside").exists() and not (home.folder / "outside").exists()


def test_hooks_wait_for_trust_and_a_changed_guard_holds_the_turn(home):
    source = claude(home, files={"hooks/hooks.json": {"hooks": {"PreToolUse": [hook("touch ran")]}}})
    plugins = home.harness.plugins
    plugin = plugins.install(source)
    assert plugin.trust == "untrusted" and not (home.work / "ran").exists()
    plugins.trust("kit", plugin.hash)
    plugins.attach("kit")
    Path(plugin.path, "hooks/hooks.json").write_text("{}")
    with pytest.raises(Stopped, match="the guard kit is attached but changed"):
        home.run()


@pytest.mark.parametrize(
    ("rule", "command", "runs"),
    [
        ("Bash(git commit:*)", "git commit -m x", True),
        ("Bash(git commit *)", "cd a && X=1 git  'commit'", True),
        ("Bash(git commit:*)", "$TOOL commit", True),
        ("Bash(git commit:*)", "git status", False),
        ("Bash(rm *)", "echo confirm", False),
        ("Bash(rm *)", "true;rm x", True),
        ("Bash(git*)", "gitk --all", True),
        ("Edit(*.ts)", "git commit", False),
    ],
)
def test_the_if_rule_skips_only_what_it_surely_does_not_cover(rule, command, runs):
    assert Handler("PreToolUse", "x", condition=rule).wants(["Bash"], {"command": command}) is runs


@pytest.mark.parametrize(
    ("pattern", "runs"),
    [("keys", True), ("./keys/", True), ("k[0-9].pem", True), ("[id]/**", True), ("*.ts", False), ("key", False)],
)
def test_the_if_rule_takes_a_path_as_gitignore_does(pattern, runs):
    handler = Handler("PreToolUse", "x", condition=f"Read({pattern})")
    assert handler.wants(["Read"], {"file_path": "/work/[id]/keys/k1.pem"}) is runs


@given(
    st.sampled_from(["bash", "read", "edit", "grep", "run_agent", "mcp__a__b"]),
    st.dictionaries(st.sampled_from(["path", "old", "timeout", "limit", "task", "other"]), st.text() | st.integers()),
)
def test_an_input_that_a_hook_returns_unchanged_changes_nothing(name, args):
    made = call(name, **args)
    assert tools.our_args(made, tools.their_input(made, "/work"), "/work") == args


def test_each_of_several_replacements_has_their_names_too():
    made = call("edit", edits=[{"old": "a", "new": "b", "replace_all": True}, "malformed"])
    given = tools.their_input(made, "/work")
    assert given["edits"] == [{"old_string": "a", "new_string": "b", "replace_all": True}, "malformed"]
    assert tools.our_args(made, given, "/work") == made.args
    changed = {"edits": [{"old_string": "a", "new_string": "c"}]}
    assert tools.our_args(made, changed, "/work") == {"edits": [{"old": "a", "new": "c"}]}


def test_a_matcher_and_a_condition_name_a_tool_in_any_letter_case():
    handler = Handler("PreToolUse", "x", matcher="BASH|edit", condition="bash(git *)")
    assert handler.matches(["Bash"]) and not handler.matches(["Read"])
    assert handler.wants(["Bash"], {"command": "git push"})


def test_status_2_blocks_whatever_else_is_printed(home):
    once = """grep -q '"stop_hook_active":true' && exit; echo '{"decision": "block",'; echo go on >&2; exit 2"""
    hooked(home, Stop=hook(once))
    assert home.run("first", "second").answer == "second"
