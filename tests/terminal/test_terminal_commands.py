"""The terminal's own commands and dialogs, through a pseudo-terminal."""

import re
import socket
from pathlib import Path

from harness_core.terminal.editor import PLACEHOLDER
from harness_core.testing.script import call
from pty_driver import CTRL_J, CTRL_U, DOWN, ENTER, ESCAPE, TAB

COUNTER = '''
def word_count(text: str) -> int:
    """Count the words."""
    return len(text.split())

@hookimpl
def register_tools(register):
    register(word_count)
'''
GUARD = """
@hookimpl
def tool_gate(call):
    return Deny("version one")
"""


def leave(terminal):
    terminal.press(ESCAPE)
    terminal.see(PLACEHOLDER)


def test_a_plugin_is_trusted_and_switched_with_no_restart(home, start):
    (home.work / ".git").mkdir()
    home.harness.plugins.install(home.project("counter", COUNTER, "[permissions]\nnetwork = true\n"))
    terminal = start()
    terminal.say("/plugins")
    terminal.see("in this project", "not trusted")
    terminal.press(" ")
    terminal.see("network = true", "Files (", 'Type "yes"')
    terminal.press("read", ENTER, "init", ENTER)
    terminal.see("return len(text.split())")
    terminal.press(ENTER)
    terminal.see("Files of counter")
    terminal.press(ESCAPE)
    terminal.see('Type "yes"')
    terminal.say("y")
    terminal.see("was not trusted", "Plugins ·")
    assert home.harness.plugins.show("counter").trust == "untrusted"
    terminal.press(" ", "yes", ENTER)
    terminal.see("counter is on in this project.")
    leave(terminal)
    terminal.say("go")
    terminal.see("Done.")
    assert "word_count" in home.offered()
    assert home.harness.plugins.show("counter").attachment.projects == {str(home.work): True}

    terminal.say("/plugins coding")
    terminal.see("tool bash")
    terminal.press(TAB, "tool grep", " ")
    terminal.see("coding:tool:grep is off everywhere.")
    leave(terminal)
    terminal.say("again")
    terminal.see("Done.", times=2)
    assert "grep" not in home.offered() and "bash" in home.offered()
    terminal.say("/context")
    terminal.see("About", "counter", "━")


def test_a_changed_guard_is_offered_for_review_and_the_turn_then_runs(home, start):
    source = next(Path(home.plugin("guard", GUARD).path).rglob("__init__.py"))
    source.write_text(source.read_text().replace("version one", "version two"))
    home.server.script.play(call("ls"), "Done.")
    terminal = start(ready="1 left out")
    terminal.say("list the files")
    terminal.see("changed since it was trusted", "Review it")
    terminal.press(ESCAPE)
    terminal.see("list the files")
    assert not home.server.requests
    terminal.press(ENTER)
    terminal.see("Review it")
    terminal.press(ENTER)
    terminal.see('-    return Deny("version one")', '+    return Deny("version two")', 'Type "yes"')
    terminal.say("yes")
    terminal.see("Done.")
    assert "version two" in home.results()[0]


def test_an_untrusted_guard_is_left_behind_in_a_project_and_never_hides_the_models(home, start):
    (home.work / ".git").mkdir()
    home.plugin("guard", GUARD)
    terminal = start()
    terminal.say("/plugins guard")
    terminal.see("Untrust")
    terminal.say("untrust")
    terminal.see("Untrusted guard.", "Review and trust")
    leave(terminal)
    terminal.say("/model")
    terminal.see("Another provider")
    leave(terminal)
    terminal.say("go")
    terminal.see("What about guard?")
    terminal.say("without")
    terminal.see("guard is off in this project.", "Done.")


def test_the_first_start_signs_in_and_chooses_a_model(home, start, monkeypatch):
    for name in ("HARNESS_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name)
    terminal = start(ready="Providers")
    terminal.say("openai-chat")
    terminal.see("address")
    terminal.press(CTRL_U, home.server.url, ENTER)
    terminal.see("Your key")
    terminal.say("sk-very-secret")
    terminal.see("Models of openai-chat")
    terminal.say("small")
    terminal.see("saved as the default")
    terminal.say("hello")
    terminal.see("Done.")
    assert home.harness.models.get_default() == "openai-chat:small"
    assert b"very-secret" not in terminal.raw and "very-secret" not in home.stored_text()
    terminal.say("/model nowhere:x")
    terminal.see("There is no provider")
    terminal.say("/model")
    terminal.see("Another provider")
    terminal.say("openai-chat:large")
    terminal.say("hello")
    terminal.see("Done.", times=2)
    assert [request["model"] for request in home.server.requests] == ["small", "large"]
    assert home.harness.models.get_default() == "openai-chat:small"


def test_a_plugins_command_completes_and_its_questions_appear_in_place(home, start):
    home.plugin(
        "survey",
        """
        def survey(args: str, ctx):
            "Ask four things."
            ctx.set_status("asking")
            answers = [ctx.select("Which?", ["red", "green"]), ctx.confirm("Sure?"), ctx.input("Name?", "A")]
            return repr([*answers, ctx.editor("Notes?", "x"), ctx.input("More?")])

        @hookimpl
        def register_commands(register):
            register(survey)
        """,
    )
    terminal = start()
    terminal.say("/help")
    terminal.see("From plugins", "/survey")
    terminal.press("/surv")
    terminal.see("Ask four things.", times=2)
    terminal.press(TAB, ENTER)
    steps = {"Which?": DOWN * 2, "Sure?": "y", "Name?": "da", "Notes?": f"{CTRL_J}y"}
    for title, keys in steps.items():
        terminal.see(f"survey asks: {title}")
        terminal.press(keys, ENTER)
    terminal.see("More?")
    terminal.press(ESCAPE)
    terminal.see("['green', True, 'Ada', 'x\\ny', None]", "survey: asking")
    terminal.say("/plugin")
    terminal.see("Did you mean '/plugins'?")
    assert not home.server.requests


def test_the_inbox_and_memory_are_at_hand(home, start):
    (home.work / "notes").write_text("The build uses Bazel.")
    save = call("memory_save", text="The build uses Bazel.", quote="The build uses Bazel.")
    home.run(call("read", path="notes"), save, "Done.")
    terminal = start(ready="1 in /inbox")
    terminal.say("/inbox")
    terminal.see("Bazel")
    terminal.press(ENTER)
    terminal.see("+ The build uses Bazel.", "Decide later")
    terminal.say("accept")
    terminal.see("The Inbox is empty.")
    terminal.say("/memory")
    terminal.see("Remember something")
    terminal.press(ENTER, "correct", ENTER, " And Nix.", ENTER)
    terminal.see("Saved", times=2)
    assert [fact.text for fact in home.harness.memory.list()] == ["The build uses Bazel. And Nix."]
    terminal.press(ENTER, "forget", ENTER)
    terminal.see("Forgotten.")
    assert home.harness.memory.list() == []


def test_a_theme_is_plugin_data(home, start):
    files = {
        "themes/dusk.TOML": '[styles]\naccent = "bold #ff8800"',
        "themes/bad.json": '{"styles": {"accent": "link x"}}',
    }
    home.plugin("looks", "", files=files)
    terminal = start(COLORTERM="truecolor")
    terminal.say("/theme bad")
    terminal.see("Cannot read", "ff8800")
    terminal.say("/theme")
    terminal.see("from looks")
    terminal.say("dusk")
    terminal.see("The theme is dusk.")
    again = start("hello", ready="Done.", COLORTERM="truecolor")
    signs = [row[0] for row in again.emulator.rows() if row and row[0].data == "\u276f"]
    assert [sign.fg for sign in signs] == ["ff8800", "ff8800"]


def test_a_plugin_is_installed_in_a_small_window_and_its_child_turn_and_the_agents_question_show(home, start):
    code = """
    def helper(ctx) -> str:
        "Delegate."
        return ctx.run("Look around.")

    @hookimpl
    def register_tools(register):
        register(helper)
    """
    source = home.project("helper", code, "[permissions]\nmodel = true\n")
    question = call("ask_user", question="Which?", options=["take 2", "other"])
    home.server.script.play(call("helper"), call("ls"), "Empty.", question, lambda answer: f"Heard: {answer}")
    terminal = start("--allow", "helper", columns=40, lines=10)
    terminal.say(f"/plugins install {source}")
    terminal.see('Type "yes"')
    terminal.say("yes")
    terminal.see("helper is on everywhere.")
    terminal.say("go")
    terminal.see("↳ ✓ ls", "the agent asks: Which?")
    terminal.say("2")
    terminal.see("Heard:")
    assert "other" in home.results()[-1] and "take" not in home.results()[-1]


def test_escape_stops_the_wait_for_a_list_of_models(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        terminal = start(OPENAI_BASE_URL=f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        terminal.say("/model")
        terminal.see("Asking for the models", "esc interrupts")
        terminal.press(ESCAPE)
        terminal.lose("Asking for the models")
        terminal.say("/help")
        terminal.see("Keys")


def test_escape_stops_a_wait_that_begins_straight_after_a_menu(home, start):
    home.harness.apps.add("silent", command=["sleep", "600"], timeout=600)
    terminal = start()
    terminal.say("/apps")
    terminal.see("● silent")
    terminal.press(ENTER)
    terminal.see("Asking silent for its tools")
    terminal.until(lambda shown: re.search(r"· ([2-9]|\d\d) s", shown))  # an earlier Escape is kept for the next dialog
    terminal.press(ESCAPE)
    terminal.see("Interrupted.")


def test_enter_finishes_a_name_that_is_half_typed_and_sends_one_that_is_whole(home, start):
    for name in ("calc.py", "calc.pyi"):
        (home.work / name).touch()
    terminal = start()
    terminal.press("/cont")
    terminal.see("See what fills the prompt")
    terminal.press(ENTER)
    terminal.see("/context\n")
    terminal.press(CTRL_U, "see @cal")
    terminal.see("calc.pyi")
    terminal.press(ENTER, "and @calc.py")
    terminal.see("see @calc.py and @calc.py", "calc.pyi")
    terminal.press(ENTER)
    terminal.see("Done.")
    assert len(home.server.requests) == 1 and "see @calc.py and @calc.py" in home.sent()


def test_escape_ends_an_install_and_the_program_that_it_waits_for(home, start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        terminal = start(no_proxy="127.0.0.1")
        terminal.say(f"/plugins install git+https://127.0.0.1:{silent.getsockname()[1]}/slow")
        terminal.see("Fetching", "esc interrupts")
        with silent.accept()[0] as git:
            terminal.press(ESCAPE)
            terminal.see("Interrupted.")
            while git.recv(4096):  # until its helper has gone too
                pass
    assert not list(home.state.glob("installed/*"))
