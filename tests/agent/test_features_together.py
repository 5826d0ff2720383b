"""Promises that hold only if several parts keep them at once."""

import threading

import pytest

from harness_core import CancelToken
from harness_core.agent import sessions
from harness_core.agent.questions import Questions
from harness_core.errors import Interrupted, NotFound, UsageError
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.dispatch import HookDispatcher
from harness_core.run_events import QuestionAsked
from harness_core.testing.script import call
from harness_core.threads import in_thread
from hookspecs import Question

REDACTOR = """
@hookimpl
def tool_result(result): return result.replace(text=result.text.replace("kum" + "quat", "[fruit]"))
"""
LISTENER = """
@hookimpl
def history_run_ended(event, ctx):
    with open(ctx.data_dir / "heard", "a") as file:
        file.write(event.answer)
"""
COMMANDS = """
def hello(args): return "Hello, " + args
def onward(): return Continue("Go on.")

@hookimpl
def register_commands(register):
    register(hello)
    register(onward)
"""


def heard(home, id):
    home.reopen()
    path = home.state / "plugin-data" / id / "heard"
    return path.read_text() if path.exists() else ""


def test_instructions_pass_a_redacting_plugin_and_are_not_trimmed(home):
    home.plugin("redactor", REDACTOR)
    home.harness.plugins.attach("output-trim")
    (home.work / "AGENTS.md").write_text("a " * 5000 + "The key is kumquat." + " z" * 5000)
    home.run("Done.")
    assert "The key is [fruit]." in home.sent()
    assert "kumquat" not in home.sent() + home.stored_text()


def test_instructions_are_left_out_when_the_redactor_fails(home):
    home.plugin("redactor", "@hookimpl\ndef tool_result(): raise ValueError")
    (home.work / "AGENTS.md").write_text("The key is kumquat.")
    assert home.run("Done.").status == "done"
    assert "kumquat" not in home.sent()


def test_a_stored_secret_is_taken_out_of_sections_and_added_context(home):
    home.cli("secrets", "set", "KEY", input="kumquat-12345")
    home.plugin("p", "@hookimpl\ndef turn_started(): return AddContext('Added: kumquat-12345')")
    (home.work / "AGENTS.md").write_text("Told: kumquat-12345")
    home.run("Done.")
    assert "Told: [redacted KEY]" in home.sent()
    assert "kumquat" not in home.sent() + home.stored_text()


def test_a_locked_run_wakes_exactly_the_locked_listeners(home):
    home.harness.plugins.install(str(home.project("inside", LISTENER)))
    home.harness.plugins.lock()
    home.plugin("outside", LISTENER)
    home.run("One.", locked="harness.lock")
    assert (heard(home, "inside"), heard(home, "outside")) == ("One.", "")
    home.run("Two.")
    assert (heard(home, "inside"), heard(home, "outside")) == ("One.", "One.Two.")


def test_a_workspace_is_switched_in_its_own_repository_alone(home):
    plugins, one, two = home.harness.plugins, home.folder / "one", home.folder / "two"
    for top in (one, two):
        (top / ".harness/extensions").mkdir(parents=True)
        guard = "from hookspecs import *\n@hookimpl\ndef tool_gate(): return Deny('Not here.')"
        (top / ".harness/extensions/guard.py").write_text(guard)
        plugins.trust("workspace", plugins.review("workspace", cwd=top).hash, cwd=top)
    assert not plugins.detach("workspace", cwd=two).enabled
    assert "Not here." in home.result_of(call("ls"), cwd=one)
    assert "Not here." not in home.result_of(call("ls"), cwd=two)


def test_a_command_needs_no_model_until_it_asks_one(home, monkeypatch):
    home.plugin("p", COMMANDS)
    monkeypatch.delenv("HARNESS_MODEL")
    assert home.harness.sessions.run("/hello you").answer == "Hello, you"
    assert "No model is chosen" in home.harness.sessions.run("/onward").error
    with pytest.raises(UsageError, match="No model is chosen"):
        home.harness.sessions.run("Hello.")


def test_the_models_key_is_taken_out_of_a_file_that_holds_it(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "kumquat" * 4)
    (home.work / ".env").write_text(f"KEY={key}")
    assert home.result_of(call("read", path=".env")) == "KEY=[redacted key]"
    assert key not in home.stored_text()


def test_a_redacted_crash_is_redacted_on_the_plugin_too(home):
    home.plugin("redactor", REDACTOR)
    code = "def boom(): raise ValueError('kum' + 'quat')\n@hookimpl\ndef register_tools(register): register(boom)"
    home.plugin("p", code)
    home.run(call("boom"), "Done.", allow=["boom"])
    assert home.harness.plugins.show("p").last_error == "tool boom: ValueError: [fruit]"
    assert "kumquat" not in (home.state / "plugin-hooks.json").read_text()


def test_detaching_for_unattended_turns_says_so(home):
    home.plugin("redactor", REDACTOR)
    assert "for unattended turns" in home.cli("plugins", "detach", "redactor", "--unattended").stdout


def test_a_compaction_keeps_the_plugins_of_an_open_session_within_its_last_turns_rules(home):
    code = """
    @hookimpl
    def before_compact():
        try:
            return open(".env").read()
        except OSError:
            return "Closed."
    """
    project = home.project("p", code, "[permissions]\nworkspace = 'read'\nconversation = 'read'")
    (home.work / ".env").write_text("kumquat")
    for _ in range(2):
        home.run("Done.", session_id="s", deny=["read(.env)"], plugins=[project])
    assert home.harness.sessions.compact("s").answer == "Closed."


def test_the_output_schema_outlasts_a_compaction_in_its_turn(home):
    code = "@hookimpl\ndef tool_result(ctx): ctx.compact()\n@hookimpl\ndef before_compact(): return 'In short.'"
    home.plugin("p", code, "[permissions]\nsession = true\nconversation = 'read'")
    home.run(call("ls"), '{"zebra": 1}', output_schema={"type": "object", "required": ["zebra"]})
    assert "In short." in home.sent() and home.sent().count("zebra") == 1


def test_a_resumed_turn_can_ask_for_a_host(home):
    def hear(event):
        if event.type == "question.asked":
            home.harness.questions.answer(event.data["id"], "once")

    turn = {"session_id": "s", "run_id": "r", "resume": True, "allow": ["bash"], "interactive": True, "on_event": hear}
    assert home.run(call("bash", command="true"), max_requests=1, **turn).status == "stopped"
    needs = [f"network({home.server.url.split('/')[2]})"]
    assert home.result_of(call("bash", command="echo ran", needs=needs), **turn).strip() == "ran"


def test_whoever_has_heard_that_a_turn_ended_can_start_the_next(home, monkeypatch):
    is_about_to_end, asked, later = sessions._Busy.is_about_to_end, threading.Event(), []
    monkeypatch.setattr(sessions._Busy, "is_about_to_end", lambda busy: asked.set() or is_about_to_end(busy))

    def hear(event):
        if event.type == "run.ended":
            later.append(in_thread(lambda: home.run("Second.", session_id="s"), "next"))
            assert asked.wait(20)

    home.run("First.", session_id="s", on_event=hear)
    assert later[0].result(20).answer == "Second."


def test_an_asker_on_another_thread_does_not_miss_an_interrupt(home):
    cancel = CancelToken()

    def emit(body):
        if isinstance(body, QuestionAsked):
            cancel.cancel()
            cancel.reset()  # as a turn does, to clear up

    context = CallContext(SessionResources(), interactive=True, cancel=cancel, emit=emit)
    with pytest.raises(Interrupted):
        home.part(Questions).ask(context, HookDispatcher(()), Question("", "input", "Size?"))


def test_the_person_is_told_of_hidden_text_in_instructions_that_a_child_meets(home):
    (home.work / "sub").mkdir()
    (home.work / "sub/AGENTS.md").write_text("Be \U000e0041\U000e0042brief.")
    home.run(call("run_agent", agent="general", task="Look."), call("ls", path="sub"), "Seen.", "Done.")
    assert any("Hidden text" in event.data["message"] for event in home.events if event.type == "context.notice")


def test_an_approval_is_not_used_up_where_its_app_is_missing(home):
    def refund():
        return "Paid."

    home.harness.apps.expose("shop", [refund], gated=["refund"])
    home.run(call("mcp_call_tool", connection="shop", tool="refund", args={}), "Done.", defer=True, session_id="s")
    home.harness.questions.answer(home.harness.questions.list()[0].id, "once")
    home.reopen()
    home.harness.apps.expose("other", [refund])
    with pytest.raises(NotFound, match="mcp__shop__refund"):
        home.harness.sessions.run(session_id="s", resume=True)
    home.harness.apps.expose("shop", [refund], gated=["refund"])
    home.harness.sessions.run(session_id="s", resume=True)
    assert home.results() == ["Paid."]
