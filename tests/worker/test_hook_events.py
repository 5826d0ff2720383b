"""Claude Code's events beyond the common five, hooks in front matter, and inline shell."""

import json
import shlex
import subprocess

import pytest
from bundles import KEEP, claude, hook, hooked, page, say, seen, write
from hypothesis import given
from hypothesis import strategies as st

from harness_core.agent.prompt.template import Template
from harness_core.plugins.plugin import CLAUDE_DIALECT
from harness_core.testing.script import call
from prompts import everything, last_said

ECHO = call("bash", command="echo ran")
REFUSE = json.dumps({"PreToolUse": [hook('cat "${CLAUDE_SKILL_DIR}/why" >&2; exit 2', "Bash")]})
CAREFUL = {"skills/careful/SKILL.md": page("careful", hooks=REFUSE), "skills/careful/why": "too risky"}


def events(plugin, *keys):
    return [tuple(each.get(key) for key in ("hook_event_name", *keys)) for each in seen(plugin)]


def test_a_hook_sees_the_typed_line_and_then_the_expansion_event(home):
    files = {"commands/ship.md": "Ship $ARGUMENTS now."}
    plugin = hooked(home, files, UserPromptSubmit=hook(KEEP), UserPromptExpansion=hook(f"{KEEP}; echo Go", "ship"))
    home.run(prompt="/ship v2")
    assert events(plugin, "prompt", "command_name", "command_args") == [
        ("UserPromptSubmit", "/ship v2", None, None),
        ("UserPromptExpansion", "/ship v2", "kit:ship", "v2"),
    ]
    assert last_said(home).endswith("Ship v2 now.") and "Go" in everything(home)


def test_what_an_earlier_guard_masked_is_not_in_the_typed_line(home):
    plugin = hooked(home, {"commands/ship.md": "Ship $ARGUMENTS."}, UserPromptSubmit=hook(KEEP))
    home.plugin("a", "@hookimpl\ndef user_prompt(prompt): return prompt.replace(text=prompt.text.replace('pw1', '*'))")
    home.run(prompt="/ship it pw1")
    assert events(plugin, "prompt") == [("UserPromptSubmit", "/ship it")]


def test_a_stop_hooks_context_keeps_the_turn_going(home):
    hooked(home, Stop=hook("grep -q 'active\":true' || " + say({"additionalContext": "Run the tests."})))
    assert home.run("Done.", "Tested.").answer == "Tested."
    assert "Run the tests." in last_said(home)


def test_only_a_call_that_ran_and_failed_is_a_failure(home):
    told = hook(f"{KEEP}; " + say({"additionalContext": "Try make."}), "Bash")
    plugin = hooked(home, PostToolUseFailure=told, PermissionDenied=hook(KEEP), PostToolBatch=hook(KEEP))
    calls = [call("bash", command="echo no; exit 3"), ECHO, call("bash", wrong=1), call("bash", command="touch x")]
    home.run(calls, "Done.", allow=["bash(echo *)", "bash(exit *)"])
    assert events(plugin, "error") == [
        ("PostToolUseFailure", "Exit code 3\nno"),
        ("PermissionDenied", None),
        ("PostToolBatch", None),
    ]
    assert len(seen(plugin)[-1]["tool_calls"]) == 4 and "Try make." in home.results()[0]


def test_an_agent_is_told_at_its_start_and_sent_back_at_its_stop(home):
    again = f'{KEEP}; test "$(grep -c SubagentStop "$CLAUDE_PLUGIN_DATA/seen")" = 2 || (echo More >&2; exit 2)'
    plugin = hooked(
        home,
        {"agents/scout.md": page("scout")},
        UserPromptSubmit=hook(KEEP),
        SubagentStart=hook(say({"additionalContext": "Stay low."}), "^kit:scout$"),
        SubagentStop=[hook(again, "scout"), hook("exit 2", "other")],
    )
    home.run(call("run_agent", agent="scout", task="Look"), "First.", "Second.", "Done.")
    assert home.results() == ["Second."] and "Stay low." in everything(home)
    assert events(plugin, "agent_type", "stop_hook_active", "last_assistant_message") == [
        ("UserPromptSubmit", None, None, None),
        ("SubagentStop", "kit:scout", False, "First."),
        ("SubagentStop", "kit:scout", True, "Second."),
    ]


@pytest.mark.parametrize(("behavior", "told"), [("deny", "refused. kit: Not now"), ("allow", "did not approve")])
def test_a_permission_request_can_refuse_and_never_allow(home, behavior, told):
    verdict = hook(say({"decision": {"behavior": behavior, "message": "Not now"}}), "Bash")
    plugin = hooked(home, PermissionRequest=verdict, Notification=hook(KEEP))

    def decline(event):
        if event.type == "question.asked":
            home.harness.questions.answer(event.data["id"], "no")

    home.run(call("bash", command="touch x"), "Done.", interactive=True, on_event=decline)
    assert told in home.results()[0]
    kinds = [each["notification_type"] for each in seen(plugin)]
    assert kinds == ["permission_prompt"] * (behavior == "allow") + ["idle_prompt"]


def test_a_task_hook_hears_of_changes_and_can_keep_a_task_open(home):
    plugin = hooked(home, TaskCreated=hook(KEEP), TaskCompleted=hook("echo Tests fail >&2; exit 2"))
    steps = [call("update_tasks", tasks=[{"text": "Fix", "status": status}]) for status in ("pending", "completed")]
    home.run(*steps, "Done.")
    assert events(plugin, "task_subject") == [("TaskCreated", "Fix")]
    assert "Tests fail" in home.results()[1]


@pytest.mark.parametrize("typed", [True, False])
def test_a_skills_hooks_run_from_its_use_to_the_end_of_that_session(home, typed):
    home.load(write(home.folder / "kit", CAREFUL))
    assert home.result_of(ECHO, allow=["bash"], session_id="s") == "ran\n"
    if typed:
        home.run(prompt="/careful", session_id="s")
    else:
        home.run(call("skill", name="Careful"), "Loaded.", session_id="s")
    home.reopen()
    home.run(ECHO, "Done.", allow=["bash"], session_id="s")
    assert "too risky" in home.results()[-1]
    assert home.result_of(ECHO, allow=["bash"]) == "ran\n"


def test_a_skill_with_hooks_needs_trust_and_shows_them(home):
    plugin = home.harness.plugins.install(write(home.folder / "kit", CAREFUL))
    assert plugin.trust == "untrusted"
    assert "Runs on PreToolUse with the skill:careful" in home.harness.plugins.review(plugin.id).cautions[0]


def test_a_once_hook_is_spent_by_its_first_success(home):
    hooks = json.dumps({"PostToolUse": [hook(KEEP, "Bash", once=True)]})
    plugin = home.load(claude(home, files={"commands/go.md": page("go", hooks=hooks)}))
    home.run(ECHO, ECHO, "Done.", prompt="/go", allow=["bash"])
    assert len(seen(plugin)) == 1


def test_inline_shell_goes_through_the_gate_and_its_output_stays_text(home):
    body = "A: !`echo $0`\n```!\n${CLAUDE_PLUGIN_ROOT}/say.sh\n```\nB: !`touch made` C=!`echo no` $1"
    home.load(claude(home, files={"commands/go.md": body, "say.sh": "#!/bin/sh\necho '!`echo twice`'"}))
    run = home.run(prompt="/go hi '!`echo arg`'", allow=["bash"], deny=["bash(touch *)"])
    start, _, rest = last_said(home).partition("B: ")
    assert start.endswith("A: hi\n!`echo twice`\n") and rest.endswith("C=!`echo no` !`echo arg`")
    assert [each.args["command"] for each in run.denied] == ["touch made"] and not (home.work / "made").exists()


@pytest.mark.parametrize("event", ["UserPromptExpansion", "PreSkillShellCommand", "PreToolUse"])
def test_a_hook_can_keep_inline_shell_from_running(home, event):
    hooked(home, {"commands/go.md": "!`touch made`"}, **{event: hook("exit 2")})
    home.run(prompt="/go", allow=["bash"])
    assert not (home.work / "made").exists()


@given(st.text("ab '\"$`\\;()*#", min_size=1, max_size=8).filter(str.strip), st.sampled_from(["$X", '"$X"', "'$X'"]))
def test_a_value_in_an_inline_command_stays_one_word(value, written):
    body = f"!`printf %s: {written.replace('$X', '${CLAUDE_PLUGIN_ROOT}')}`"
    (command,) = Template(CLAUDE_DIALECT, {"root": value}).commands(body).values()
    assert subprocess.check_output(["sh", "-c", command], text=True) == f"{value}:"


def test_arguments_in_an_inline_command_are_never_code():
    (command,) = Template(CLAUDE_DIALECT, {}, "'a b' c;d $(id)").commands("!`printf '%s ' $ARGUMENTS`").values()
    assert shlex.split(subprocess.check_output(["sh", "-c", command], text=True)) == ["a", "b", "c;d", "$(id)"]


def test_a_skill_gets_settings_but_no_secret_and_the_rest_is_reported(home):
    options = {"team": {"type": "string"}, "key": {"type": "string", "sensitive": True}}
    body = "For ${user_config.team}, ${user_config.key}, ${user_config.typo}, ${CLAUDE_EFFORT}"
    files = {"skills/a/SKILL.md": page("a", body, context="fork", model="inherit")}
    hooks = {"SessionStart": [hook("echo x >> $CLAUDE_ENV_FILE", colour="red")]}
    plugin = home.load(claude(home, files=files, userConfig=options, hooks=hooks, odd=1), team="blue", key="s3cret-key")
    assert "For blue, [the secret key], ${user_config.typo}" in home.result_of(call("skill", name="a"))
    words = ["user_config.key", "user_config.typo", "CLAUDE_EFFORT", "context", "CLAUDE_ENV_FILE", "colour", "odd"]
    assert len(plugin.problems) == len(words) and all(word in " ".join(plugin.problems) for word in words)


def test_a_hook_can_keep_the_session_from_another_model(home):
    plugin = hooked(home, PreModelSwitch=hook("echo Too dear >&2; exit 2", "dear"), PostModelSwitch=hook(KEEP))
    runs = [home.run(session_id="s", model=f"openai-chat:{name}") for name in ("one", "dear", "two")]
    assert [run.status for run in runs] == ["done", "stopped", "done"] and "Too dear" in runs[1].error
    assert events(plugin, "from_model", "to_model") == [("PostModelSwitch", "one", "two")]


def test_hooks_hear_of_a_compaction_and_of_an_interrupt(home):
    plugin = hooked(home, PostCompact=hook(KEEP, "manual"), Interrupt=hook(KEEP), StopFailure=hook(KEEP))
    home.run(session_id="s")
    home.harness.sessions.compact("s")

    def interrupt(event):
        if event.type == "tool.started":
            home.harness.sessions.interrupt("s")

    home.run(call("bash", command="sleep 60"), session_id="s", allow=["bash"], on_event=interrupt)
    assert events(plugin) == [("PostCompact",), ("Interrupt",)]


def test_a_hook_hears_of_a_models_error(home, monkeypatch):
    plugin = hooked(home, StopFailure=hook(KEEP, "authentication_failed"))

    def refuse(handler):
        handler.rfile.read(int(handler.headers["Content-Length"]))
        handler.send_error(401)

    monkeypatch.setattr(home.server.RequestHandlerClass, "do_POST", refuse)
    assert home.run().status == "failed"
    assert events(plugin, "error") == [("StopFailure", "authentication_failed")]


def test_a_prompt_hook_asks_the_model_and_a_guard_with_no_verdict_refuses(home):
    def asking(prompt):
        return {"hooks": [{"type": "prompt", "prompt": prompt}]}

    plugin = hooked(
        home, PreToolUse=asking("No secrets: $ARGUMENTS."), Stop=asking("Done?"), UserPromptSubmit=hook(KEEP)
    )
    assert plugin.permissions.model
    no, yes = '```json\n{"ok": false, "reason": "Not yet."}\n```', '{"ok": true}'
    run = home.run(call("ls"), no, call("ls"), "Hmm.", call("ls"), yes, "First.", no, "Second.", yes)
    assert run.answer == "Second." and [each.reason.endswith("Not yet.") for each in run.denied] == [True, False]
    assert '"tool_name": "LS"' in home.server.requests[1]["messages"][-1]["content"] and len(seen(plugin)) == 1


def test_a_prompt_hook_guards_though_it_was_installed_before_such_hooks_ran(home):
    hooked(home, PreToolUse={"hooks": [{"type": "prompt", "prompt": "No secrets."}]})
    stored = json.loads((file := home.state / "plugin-registered.json").read_text())
    for entry in stored["plugins"].values():
        entry["contract"], entry["registration"]["hooks"] = 2, []
    file.write_text(json.dumps(stored))
    assert len(home.run(call("ls"), '{"ok": false}', "Done.").denied) == 1


def test_what_hooks_export_joins_each_command_once_the_person_says_so(home):
    plugin = hooked(home, SessionStart=hook('echo export COLOUR=red >> "$CLAUDE_ENV_FILE"'))
    echo = call("bash", command="echo is $COLOUR")
    assert home.result_of(echo, allow=["bash"]) == "is\n" and "shell_environment=true" in plugin.problems[0]
    home.harness.plugins.configure(plugin.id, {"shell_environment": True})
    assert home.result_of(echo, allow=["bash"]) == "is red\n"
