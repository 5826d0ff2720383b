import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from harness_core.testing.script import call
from support import HARNESS, eventually

EVERYTHING = '''
def word_count(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())
@hookimpl
def register_tools(register): register(word_count)
@hookimpl(tools=["word_count"])
def tool_call(call): return call.replace(args={"text": call.args["text"] + " more"})
@hookimpl(tools=["bash"])
def tool_gate(call): return Deny("No shell.")
@hookimpl
def history_run_ended(event, ctx): (ctx.data_dir / "last").write_text(event.answer)
'''


def test_a_strangers_tool_rewrite_guard_and_event_hook_take_part_in_a_turn(home):
    for words in (["install", home.project("p", EVERYTHING)], ["trust", "p", "--yes"], ["attach", "p"]):
        home.cli("plugins", *words)
    home.server.script.play(call("bash", command="true"), call("word_count", text="a b"), lambda last: f"{last} words")
    run = home.json("run", "go", "--allow", "word_count", "--allow", "bash")
    assert (run["status"], run["answer"], run["usage"]["requests"]) == ("done", "3 words", 3)
    assert [denied["tool"] for denied in run["denied"]] == ["bash"]
    assert Path(home.json("plugins", "show", "p")["dataDir"], "last").read_text() == "3 words"


def test_only_the_answer_goes_to_standard_output(home):
    home.server.script.play(call("ls"), "The answer.")
    done = home.cli("run", "go")
    assert done.stdout == "The answer.\n"
    assert "ls" in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "told"),
    [
        (["run"], 2, "PROMPT"),
        (["run", "go", "--allow", "bash("], 2, "not a rule"),
        (["run", "go", "--model", "nameless"], 2, "PROVIDER:NAME"),
        (["plugins", "show", "output-trm"], 1, "Did you mean 'output-trim'"),
        (["plugins", "attach", "coding", "--agent", "a", "--project", "p"], 2, "one agent"),
        (["call", "plugins.list", "[]"], 2, "JSON object"),
        (["call", "sessions.run", '{"prompt": "go", "interactive": true}'], 2, "cannot answer"),
    ],
)
def test_an_error_has_its_exit_status_and_no_traceback(home, words, status, told):
    assert told in home.cli(*words, expect=status).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_control_c_or_a_hangup_ends_the_run_as_interrupted(home, number):
    home.server.script.play(call("bash", command="touch started; sleep 300"))
    command = [*HARNESS, "run", "go", "--allow", "bash", "--json"]
    before = signal.signal(number, lambda *_: None)  # under nohup it is ignored, and the command would inherit that
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        signal.signal(number, before)
        eventually((home.work / "started").exists)
        process.send_signal(number)
        assert b'"interrupted"' in process.stdout.read()
    assert process.returncode == 130


@pytest.mark.parametrize(("typed", "written"), [(b"y\n", True), (b"\n", False)])
def test_the_gate_asks_at_a_terminal(home, typed, written):
    home.server.script.play(call("write", path="f", content="\x1b[2J"), "Done.")
    ours, theirs = pty.openpty()
    with subprocess.Popen([*HARNESS, "run", "go"], stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL):
        screen = b""
        while b"Allow it?" not in screen:
            screen += os.read(ours, 4096)
        os.write(ours, typed)
    assert b"\x1b[2J" not in screen
    assert (home.work / "f").exists() == written


def test_the_demo_shows_a_plugin_inert_then_working_then_changed(home):
    shown = home.cli("demo").stdout
    marks = ["is attached but not trusted", "I was told: The call was refused", "changed since it was trusted"]
    assert sorted(marks, key=shown.index) == marks
    assert "I was told: pretending" not in shown


def test_a_turn_that_a_guard_keeps_from_starting_still_prints_json(home):
    home.plugin("p", EVERYTHING)
    home.harness.plugins.untrust("p")
    run = home.json("run", "go", "--session", "s", expect=3)
    assert (run["runId"], run["sessionId"], run["status"]) == (None, "s", "stopped")
    assert "plugins trust p" in run["error"]
