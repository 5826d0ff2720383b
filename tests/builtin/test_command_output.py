import re
import signal
import subprocess

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.testing.script import call
from plugins_builtin.coding.output import rendered
from support import HARNESS, eventually


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("".join(f"\r{n}/3000" for n in range(3001)) + "\ndone\n", "3000/3000\ndone\n"),
        ("\x1b[1;31merror\x1b[0m\r\n", "error\n"),
        ("a long line\r\x1b[Kshort\n", "short\n"),
        ("work |\b/\b-\bok", "work ok"),
        ("a 0\nb 0\n" + "\x1b[2A\x1b[2Ka 9\n\x1b[2Kb 9\n" * 1000, "a 9\nb 9\n"),
        ("\x1b]0;title\x07\x1b[?25l\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\x1b(B\a", "link"),
        ("error\n\x1b[2J\x1b[Hagain\n", "error\nagain\n"),
        ("a\tb\0c", "a\tb\u2400c"),
        ("ab\r\x1b[1K", " b"),
    ],
    ids=["bar", "colour", "erase", "spinner", "bars", "links", "clear", "plain", "erase to the cursor"],
)
def test_output_is_what_a_terminal_would_show(printed, shown):
    assert rendered(printed) == shown


PIECES = ["a", "bc", "\n", "\r", "\b", *(f"\x1b[{code}" for code in ("K", "1K", "2K", "A", "2D", "3C", "2G", "J"))]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_output_agrees_with_a_terminal_emulator(printed):
    pyte.Stream(screen := pyte.Screen(100, 40)).feed(printed.replace("\n", "\r\n"))

    def visible(lines):
        return "\n".join(map(str.rstrip, lines)).rstrip()

    assert visible(rendered(printed).split("\n")) == visible(screen.display)


def test_a_progress_bar_is_shown_as_it_ended(use):
    assert use("bash", command="for n in $(seq 3000); do printf '\\r%s of 3000' $n; done") == "3000 of 3000"


def test_long_output_has_both_ends_and_the_path_of_the_whole(use):
    shown = use("bash", command="seq 100000")
    assert len(shown) <= 30_000 and shown.startswith("1\n2\n") and shown.rstrip().endswith("\n100000")
    assert use("read", path=re.search(r"/\S+/outputs/[\w.-]*\w", shown)[0], offset=50_000, limit=1).startswith(
        "50000\n"
    )


def test_long_output_is_kept_only_as_plugins_have_redacted_it(home, use):
    home.plugin(
        "mask", "@hookimpl\ndef tool_result(result): return result.replace(text=result.text.replace('pin', ''))"
    )
    use("bash", command="seq 30000; echo pin$((6 * 7)); seq 30000")
    assert "\n30000\n42\n" in home.stored_text() and "pin42" not in home.stored_text()


@pytest.mark.parametrize("command", ["git commit --amend --allow-empty", "git rebase -i --root", "git tag -a v1"])
def test_a_command_that_wants_an_editor_ends_and_says_why(use, monkeypatch, command):
    monkeypatch.setenv("EDITOR", "sleep 100")
    setup = "git init -q && git config user.name A && git config user.email a@example.com"
    subprocess.run(f"{setup} && git commit -qm one --allow-empty", shell=True, check=True)
    assert "Nobody is here to use an editor" in use("bash", command=command)


@pytest.mark.parametrize("how", ["signal", "timeout"])
def test_an_interrupted_commands_output_reaches_the_model_redacted(home, how):
    code = """
    @hookimpl
    def turn_started(): ...  # so that the worker is up: after an interrupt, its hook has only a second
    @hookimpl
    def tool_result(result): return result.replace(text=result.text.replace("2", "#"))
    """
    home.plugin("mask", code)
    home.server.script.play(call("bash", command="echo step $((6 * 7)); touch begun; sleep 100"))
    words, begun = ["run", "go", "--session", "s", "--allow", "bash"], home.work / "begun"
    if how == "signal":
        with subprocess.Popen([*HARNESS, *words], stdin=subprocess.DEVNULL) as process:
            eventually(begun.exists)
            [events] = home.data.glob("runs/*/events.jsonl")
            eventually(lambda: "tool.progress" in events.read_text())  # the harness is waiting for the command by now
            process.send_signal(signal.SIGINT)
    for seconds in (1, 4, 16, 64):  # the least in which this machine starts the command
        if not begun.exists():
            home.cli(*words, "--timeout", seconds, expect=3)
    home.run(session_id="s")
    assert home.results()[-1].startswith("step 4#") and "interrupted" in home.results()[-1]
