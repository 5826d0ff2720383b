"""Pi's own examples, read from the installed package. Each test is named for one, and sees it do what it says."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness_core.plugins.plugin import Permissions
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call
from support import eventually

SOAK = os.environ.get("HARNESS_SOAK")
QUICK = {"hello", "permission-gate", "pirate"}


@pytest.fixture(autouse=True)
def example(request, pi, home):
    """The example that the test is named for, installed, trusted and attached."""
    name = getattr(request, "param", None) or request.node.originalname.removeprefix("test_").replace("_", "-")
    if name not in QUICK and not SOAK:
        pytest.skip("HARNESS_SOAK=1 runs all of Pi's examples")
    path = path if (path := pi.examples / name).is_dir() else path.with_suffix(".ts")
    yield home.load(path)
    assert pi.failures() == []


@pytest.fixture
def git(home):
    def run(*words):
        return subprocess.run(["git", *words], cwd=home.work, capture_output=True, text=True, check=True).stdout

    run("init", "-q", "-b", "main")
    run("config", "user.name", "Test"), run("config", "user.email", "test@example.com")
    (home.work / "a.txt").write_text("one\n")
    run("add", "."), run("commit", "-qm", "First")
    return run


def test_hello(pi):
    assert pi.result_of(call("hello", name="Ada")) == "Hello, Ada!"


def test_permission_gate(pi, home):
    (home.work / "kept").mkdir()
    assert "no UI for confirmation" in pi.result_of(call("bash", command="rm -rf kept"))
    assert "Blocked by user" in pi.result_of(call("bash", command="rm -rf kept"), answers=["No"])
    assert (home.work / "kept").exists()
    pi.result_of(call("bash", command="rm -rf kept"), answers=["Yes"])
    assert not (home.work / "kept").exists()


def test_pirate(pi, home):
    pi.say("hi")
    assert "PIRATE MODE" not in home.sent()
    pi.say("/pirate"), pi.say("hi")
    assert "PIRATE MODE" in home.server.requests[-1]["messages"][0]["content"]


def test_auto_commit_on_exit(pi, home, git):
    pi.say("go", call("write", path="b.txt", content="b"), "Added b.")
    home.reopen()
    assert git("log", "-1", "--format=%s") == "[pi] Added b.\n"


def test_bash_spawn_hook(pi):
    assert "hook=1" in pi.result_of(call("bash", command="echo hook=$PI_SPAWN_HOOK"))


def test_bookmark(pi, home):
    pi.say("hi"), pi.say("/bookmark here"), home.reopen(), pi.say("/unbookmark"), pi.say("/unbookmark")
    assert home.notices() == ["Bookmarked as: here", "Removed bookmark: here", "No bookmarked entry found"]


def test_claude_rules(pi, home):
    pi.write(home.work, {".claude/rules/style/tabs.md": "Tabs."})
    pi.say("hi")
    assert "- .claude/rules/style/tabs.md" in home.sent()


def test_commands(pi):
    pi.say("/commands", answers=["--- Extensions ---"])
    assert "/commands - List available slash commands" in pi.asked[0].options


def test_custom_compaction(pi, home):
    for number in range(4):
        pi.say(f"fact {number} " + "word " * 20_000)
    home.server.script.play("All four facts.")
    assert "All four facts." in home.harness.sessions.compact(pi.session).answer
    assert "You are a conversation summarizer" in home.sent()


def test_custom_provider_anthropic(pi, home, example):
    usage = {"input_tokens": 7, "output_tokens": 2}
    events = [
        {"type": "message_start", "message": {"usage": usage, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Through Node."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]

    class Service(QuietHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
            self.send_response(200 if self.headers["x-api-key"] == "its-own-key-0123" else 401)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with LoopbackServer(Service) as server:
        place = f"127.0.0.1:{server.server_port}"
        home.harness.plugins.grant(example.id, Permissions(network=(place,)))
        home.harness.accounts.add("custom-anthropic", url=f"http://{place}", key="its-own-key-0123")
        run = pi.say("hi", model="custom-anthropic:claude-opus-4-5")
    assert (run.answer, run.usage.input_tokens) == ("Through Node.", 7)


def test_dynamic_resources(pi, home):
    pi.say("/dynamic")
    assert "Summarize the current repository" in home.sent() and "Example skill loaded" in home.sent()


def test_dynamic_tools(pi):
    assert pi.result_of(call("echo_session", message="hi")) == "[session] hi"
    pi.say("/add-echo-tool shout")
    assert pi.result_of(call("shout", message="hi")) == "[shout] hi"


def test_entry_renderer(pi, home):
    pi.say("/status-card all good"), pi.say("hi")
    assert "[status] all good" in home.notices()[0] and "all good" not in home.sent()


def test_event_bus(pi, home):
    pi.say("/emit hi")
    assert home.notices() == ["Event from event-bus-example: Session started", "Event from /emit command: hi"]


def test_git_merge_and_resolve(pi, home, git):
    git("branch", "theirs"), git("branch", "--set-upstream-to", "theirs")
    for branch in ("theirs", "main"):
        git("checkout", "-q", branch), (home.work / "a.txt").write_text(f"{branch}\n"), git("commit", "-qam", branch)
    subprocess.run(["git", "merge", "theirs"], cwd=home.work, capture_output=True)
    pi.say("go", "Done.", call("read", path="a.txt"), call("write", path="a.txt", content="both\n"), "Resolved.")
    assert "a.txt:1-5 (ours 2, theirs 4)" in home.sent() and (home.work / "a.txt").read_text() == "both\n"


def test_inline_bash(pi, home):
    pi.say("It is !{echo $((6 * 7))}.")
    assert "It is 42." in home.sent()


def test_input_transform(pi, home):
    pi.say("ping")
    assert home.notices() == ["pong"] and home.server.requests == []
    pi.say("?quick why")
    assert "Respond briefly in 1-2 sentences: why" in home.sent() and "ping" not in home.sent().split()


def test_input_transform_streaming(pi, home, git):
    (home.work / "a.txt").write_text("two\n")
    pi.say("What changes are there?")
    assert "a.txt | 2 +-" in home.sent()


def test_message_renderer(pi, home):
    pi.say("/status warn disk is full"), pi.say("hi")
    assert "[WARN] disk is full" in home.notices()[0] and "disk is full" in home.sent()


def test_model_status(pi, home):
    pi.say("hi"), pi.say("hi", model="openai-chat:other")
    assert home.notices() == ["Model: openai-chat/other"] and pi.statuses()[-1] == "🤖 other"


def test_notify(pi, home):
    pi.say("hi")
    assert home.notices() == ["Pi: Ready for input"]


def test_plan_mode(pi, home, example):
    home.harness.plugins.configure(example.id, {"plan": True})
    assert "Plan mode: command blocked" in pi.result_of(call("bash", command="touch x"))
    assert "write" not in home.offered() and "[PLAN MODE ACTIVE]" in home.sent()
    plan = "Plan:\n1. Create the first file\n2. Create the second file"
    pi.say("plan it", plan, "[DONE:1] [DONE:2]", answers=["Execute the plan (track progress)"])
    assert "write" in home.offered() and "[PLAN MODE ACTIVE]" not in home.sent()
    assert "Plan Complete!" in home.notices()[-1]


def test_prompt_customizer(pi, home):
    pi.say("hi")
    assert "<tool_guidance>\n- Use `read` for file contents" in home.sent()


def test_protected_paths(pi, home):
    assert 'Path ".env" is protected' in pi.result_of(call("write", path=".env", content="x"))
    assert not (home.work / ".env").exists()


def test_reload_runtime(pi, home):
    assert pi.say("go", call("reload_runtime")).answer.startswith("Reload requested")
    pi.say("/reload-runtime")


def test_rpc_demo(pi, home):
    pi.say("/rpc-input", answers=["blue"]), pi.say("/rpc-editor", answers=["a\nb"]), pi.say("hi")
    assert home.notices() == ["You entered: blue", "Editor submitted (2 lines)"]
    assert pi.widget()[-1] == "Loaded and ready." and pi.statuses()[-1] == "Turn 1 done"


def test_send_user_message(pi, home):
    assert pi.say("/ask why?", "Because.").answer == "Because."
    assert home.server.requests[-1]["messages"][-1]["content"].endswith("why?")


def test_session_name(pi, home):
    pi.say("/session-name Tidy up"), pi.say("/session-name")
    assert home.harness.sessions.get(pi.session).title == "Tidy up" and home.notices()[-1] == "Session: Tidy up"


def test_status_line(pi):
    pi.say("go", call("ls"), "Done.")
    assert pi.statuses() == ["Ready", "● Turn 1...", "✓ Turn 1 complete", "● Turn 2...", "✓ Turn 2 complete"]


def test_structured_output(pi, home):
    run = pi.say("go", call("structured_output", headline="H", summary="S", actionItems=["a"]))
    assert run.answer == "Saved structured output: H" and len(home.server.requests) == 1
    assert "Use structured_output as your final action" in home.sent()


def test_system_prompt_header(pi, home):
    pi.say("hi")
    assert pi.statuses() == [f"System: {len(home.server.requests[-1]['messages'][0]['content'])} chars"]


def test_timed_confirm(pi, home):
    pi.say("/timed-select", answers=["Option B"]), pi.say("/timed", answers=[])
    assert home.notices() == ["Selected: Option B", "Cancelled or timed out"]


def test_question(pi):
    asking = call("question", question="Which?", options=[{"label": "Tea"}, {"label": "Coffee"}])
    assert "Coffee" in pi.result_of(asking, answers=["Down", "Enter"]) and "Which?" in pi.asked[0].title


def test_questionnaire(pi):
    questions = [{"id": "drink", "prompt": "Which?", "options": [{"value": "tea", "label": "Tea"}]}]
    answers = ["Down", "Enter", "Type…", "Water", "Enter"]
    assert "Water" in pi.result_of(call("questionnaire", questions=questions), answers=answers)


def test_tools(pi, home):
    pi.say("/tools", answers=["Down", "Enter", "Escape"]), pi.say("hi")
    assert "read" not in home.offered() and "write" in home.offered()


def test_qna(pi, home):
    pi.say("hi", "Tea or coffee?"), pi.say("/qna", "Q: Tea or coffee?", answers=[])
    assert home.notices()[0].endswith("\nQ: Tea or coffee?")


def test_summarize(pi):
    pi.say("hi"), pi.say("/summarize", "A greeting.", answers=["Enter"])
    assert "A greeting." in pi.asked[0].title


def test_handoff(pi, home):
    pi.say("hi"), pi.say("/handoff say bye", "Now say bye.", answers=["Now say goodbye."])
    suggestion, _, new = home.notices()
    assert suggestion.endswith("Now say goodbye.") and home.harness.sessions.get(new.split()[-1]).messages == ()


def test_preset(pi, home):
    preset = {"provider": "openai-chat", "model": "small", "tools": ["read"], "instructions": "Only look."}
    pi.write(home.work, {".pi/presets.json": {"look": preset}})
    pi.say("/preset look"), pi.say("hi")
    assert (home.server.requests[-1]["model"], home.offered()) == ("small", ["read"]) and "Only look." in home.sent()


def test_shutdown_command(pi, home):
    pi.result_of(call("finish_and_exit"))
    assert "quit.requested" in [event.type for event in home.events]


def test_subagent(pi, home, example):
    agent = "---\nname: scout\ndescription: Looks\ntools: ls\n---\nYou are a scout."
    pi.write(home.harness.roots.plugin_data(example.id), {".pi/agent/agents/scout.md": agent})
    pi.say("go", call("subagent", agent="scout", task="Look"), call("ls"), "Nothing here.", "Done.")
    assert home.results() == ["Nothing here."] and "You are a scout." in str(home.server.requests[1])


def test_todo(pi, home):
    pi.result_of(call("todo", action="add", text="Milk")), home.reopen()
    assert pi.result_of(call("todo", action="list")) == "[ ] #1: Milk"


def test_tool_override(pi, home):
    pi.write(home.work, {"secrets.json": "{}"})
    assert "Access denied" in pi.result_of(call("read", path="secrets.json"))
    pi.say("/read-log")
    assert "BLOCKED" in home.notices()[-1]


def test_trigger_compact(pi, home):
    for number in range(4):
        pi.say(f"fact {number} " + "word " * 20_000)
    pi.say("/trigger-compact", "The summary.", answers=[]), pi.say("hi", answers=[])
    assert "The summary." in home.sent() and home.notices() == ["Compaction started", "Compaction completed"]


@pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")
def test_truncated_tool(pi, home):
    (home.work / "many.txt").write_text("x\n" * 5000)
    assert "truncated" in pi.result_of(call("rg", pattern="x"))


def test_widget_placement(pi):
    pi.say("hi", answers=[])
    assert pi.widget() == ["Above editor widget", "Below editor widget"]


def test_with_deps(pi):
    assert pi.result_of(call("parse_duration", duration="2m")) == "2m = 120000 milliseconds"


def test_ssh(pi, home, example, monkeypatch):
    """`ssh` is a script here, which runs the command in the place of a server."""
    script = pi.write(home.folder / "bin", {"ssh": '#!/bin/sh\nshift\nVIA=ssh exec sh -c "$*"\n'}) / "ssh"
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
    home.harness.plugins.configure(example.id, {"ssh": f"box:{home.work}"})
    assert "via ssh" in pi.result_of(call("bash", command="echo via $VIA"))


def test_file_trigger(pi, home, example):
    trigger = Path("/tmp/agent-trigger.txt")  # the example's own choice
    trigger.touch(exist_ok=False)
    try:
        home.harness.plugins.grant(example.id, Permissions(write=(str(trigger),)))
        pi.say("hi")
        trigger.write_text("the build broke")
        eventually(lambda: "External trigger: the build broke" in home.sent())
    finally:
        trigger.unlink()


def test_jev_router(pi, home):
    """Its choices are all of one provider, which is the scripted model here."""
    home.plugin(
        "codex",
        """
        def stream(request):
            yield request.model
            yield Finish()
        @hookimpl
        def register_models(register): register(stream, name="openai-codex")
    """,
    )
    assert pi.say("hi", model="jev:auto").answer == "gpt-5.6-terra"


@pytest.mark.parametrize("example", ["built-in-tool-renderer", "minimal-mode"], indirect=True)
def test_the_tools_of_one_that_redraws_them_work(pi, home, example):
    pi.result_of(call("write", path="a.txt", content="one"))
    pi.result_of(call("edit", path="a.txt", edits=[{"oldText": "one", "newText": "two"}]))
    assert pi.result_of(call("read", path="a.txt")) == "two" and "renderResult" in str(example.problems)


@pytest.mark.parametrize(
    "example",
    [
        "hidden-thinking-label",
        "working-indicator",
        "working-message-test",
        "titlebar-spinner",
        "mac-system-theme",
        "github-issue-autocomplete",
    ],
    indirect=True,
)
def test_one_that_only_decorates_runs_and_is_listed(pi, example):
    pi.say("hi", answers=[])
    assert "only draw in Pi's terminal" in str(example.problems)
