"""Turns, through a pseudo-terminal."""

import os
import termios

import pytest

from harness_core.terminal.editor import PLACEHOLDER, PROMPT
from harness_core.testing.script import call
from pty_driver import CTRL_C, CTRL_D, CTRL_J, CTRL_O, CTRL_U, ENTER, ESCAPE, LEFT, TAB, UP

ANSWER = """# Plan

Use **bold**, `List<T>` and a [link](https://example.com).

1. First
2. Second
   - nested

```python
def add(a, b):  # sums
    return a + 1, "text"
```

| Name | Size |
|---|--:|
| one | 1 |

> The end.
"""
WAIT = call("bash", command="echo > pid; until [ -e go -o $SECONDS -gt 90 ]; do sleep 0.05; done")


def prompts(home):
    return [message["content"] for message in home.server.requests[-1]["messages"] if message["role"] == "user"]


def test_a_turn_is_rendered_and_counted_and_the_terminal_is_left_as_it_was(home, start):
    home.settings('[models."openai-chat:scripted"]\ncontext_window = 1000\ninput_price = 100\noutput_price = 200\n')
    home.server.script.play(ANSWER)
    terminal = start()
    terminal.say("plan it")
    terminal.finish("The end.", "openai-chat:scripted · 11% of 1k · $0.012")
    assert "Use bold, List<T> and a link (https://example.com)." in terminal.text
    assert '\ndef add(a, b):  # sums\n    return a + 1, "text"\n' in terminal.text
    assert "\n1. First\n2. Second\n   • nested\n" in terminal.text
    assert b"\x1b[?1049h" not in terminal.raw
    terminal.press(CTRL_D)
    terminal.see("To continue")
    assert termios.tcgetattr(terminal.device)[3] & termios.ECHO
    assert terminal.ended() == 0
    assert home.harness.sessions.list()[0].id in terminal.text


def test_a_long_line_of_code_is_left_for_the_terminal_to_wrap_so_that_it_copies_whole(home, start):
    line = "run " + "--option value " * 12 + "last"
    home.server.script.play(f"Try:\n```\n{line}\n```\nThe end.")
    terminal = start("go")
    terminal.finish("The end.")
    assert line.encode() in terminal.raw


def test_an_approval_shows_the_call_and_takes_each_answer(home, start):
    (home.work / "a.py").write_text("keep\nold\n")
    touch = call("bash", command="touch made\u200b", timeout=7)
    edit = call("edit", path="a.py", old="keep\nold\n", new="keep\nnew\n")
    home.server.script.play(touch, edit, touch, touch, call("write", path="b", content="x"), "All done.")
    terminal = start()
    terminal.say("go")
    terminal.see("$ touch made\\u200b", "timeout: 7", "Yes, always")
    terminal.press(ENTER, "and also this", ENTER, CTRL_U, "n", ENTER)
    terminal.see("did not approve", "- old", "+ new", "Run edit? a.py")
    assert os.listdir(home.work) == ["a.py"]
    terminal.say("y")
    terminal.see("Run bash")
    terminal.say("s")
    terminal.see("Run write? b")
    terminal.say("a")
    terminal.see("All done.")
    assert sorted(os.listdir(home.work)) == ["a.py", "b", "made\u200b"]
    assert (home.work / "a.py").read_text() == "keep\nnew\n"
    assert [one.rule for one in home.harness.approvals.list()] == [f"write({home.work}/*)"]


def test_an_approval_shows_what_a_write_would_replace(home, start):
    (home.work / "a.txt").write_text("first\nsecond\nthird\n")
    home.server.script.play(call("read", path="a.txt"), call("write", path="a.txt", content="oops\n"), "All done.")
    terminal = start("go", ready="Run write? a.txt")
    terminal.see("- first", "- third", "+ oops")
    terminal.say("y")
    terminal.see("+1 -3", "All done.")


def test_a_subagents_call_is_kept_apart_from_its_parents_with_the_same_id(home, start):
    delegate = call("run_agent", agent="general-purpose", prompt="Make it").replace(id="call_0")
    write, refused = (call("write", path=name, content="tea\n").replace(id="call_0") for name in ("made", "other"))
    home.server.script.play(delegate, write, refused, "I made one.", "All done.")
    terminal = start("go", "--deny", "write(other)", ready="Run write? made")
    terminal.say("y")
    terminal.finish("All done.")
    assert "↳ ✓ write made" in terminal.text and "↳ ✗ write other" in terminal.text
    assert "✓ run_agent" in terminal.text and terminal.text.count("+ tea") == 1


def test_escape_interrupts_and_a_message_waits_for_its_turn(home, start):
    home.server.script.play(WAIT)
    terminal = start("--allow", "bash")
    terminal.say("first")
    terminal.see("bash echo")
    terminal.say("second")
    terminal.see("steering: second")
    terminal.press(ESCAPE)
    terminal.see("Interrupted.", "It did not finish.")
    terminal.see(f"{PROMPT}second")
    assert prompts(home) == ["first"]

    home.server.script.play(WAIT, "One.", "Two.")
    terminal.press(ENTER)
    terminal.see("esc interrupts")
    terminal.press("third", "\t")
    terminal.see("queued: third")
    (home.work / "go").touch()
    terminal.see("Two.")
    assert prompts(home) == ["first", "second", "third"]


def test_escape_at_an_approval_runs_nothing_and_a_signal_ends_all(home, start):
    home.server.script.play(WAIT)
    terminal = start("go", ready="Yes, once")
    terminal.say("not that one")
    terminal.see("Esc takes this to the input")
    terminal.press(ESCAPE)
    terminal.see("Interrupted.")
    terminal.lose("Yes, once")
    assert os.listdir(home.work) == [] and "not that one" in terminal.text
    terminal.press(ENTER)
    terminal.see("Yes, once")
    terminal.say("y")
    terminal.until(lambda shown: (home.work / "pid").exists())
    terminal.process.terminate()
    assert terminal.ended() == 0
    assert home.harness.sessions.list()[0].status == "interrupted"


def test_closing_the_window_ends_the_turn_and_the_program(home, start):
    home.server.script.play(WAIT)
    terminal = start("go", "--allow", "bash", ready="bash echo")
    terminal.device.close()
    terminal.process.wait(60)
    (run,) = home.data.glob("runs/*/run.json")
    assert '"status": "interrupted"' in run.read_text()


def test_input_has_lines_pastes_completion_and_history(home, start):
    (home.work / "src").mkdir()
    (home.work / "src/parser.py").touch()
    (home.work / "parser.log").touch()
    (home.work / ".gitignore").write_text("*.log\n")
    for prompt in ("from last week", "from yesterday"):
        home.run("Earlier.", prompt=prompt, session_id="old")
    home.server.script.play("A summary.")
    home.harness.sessions.compact("old")
    home.server.script.play(lambda text: "Got it.")
    terminal = start()
    terminal.press("/co")
    terminal.see("/context", "/compact")
    terminal.press(CTRL_U, "one", CTRL_J, "two\\", ENTER, "three\x1b[13;2u\x1b[97;6u", "and then see @prs")
    terminal.see("src/parser.py")
    assert "parser.log" not in terminal.text
    pasted = "\r".join(f"line {number}" for number in range(50))
    terminal.press(TAB, ENTER, f"\x1b[200~{pasted}\x1b[201~")
    terminal.see("[paste #1: 50 lines]")
    terminal.press("\x7f", f"\x1b[200~{pasted}\x1b[201~")  # a backspace takes all of it
    terminal.see("[paste #2: 50 lines]")
    terminal.press(ENTER)
    terminal.finish("Got it.")
    assert prompts(home) == ["one\ntwo\nthree\nand then see @src/parser.py " + pasted.replace("\r", "\n")]
    terminal.until(lambda shown: "from last week" in shown or terminal.press(UP))  # it is read in the background
    terminal.press(CTRL_C, CTRL_C)
    terminal.see("again to leave")
    terminal.press(CTRL_C, CTRL_C)  # one will do, unless the hint has lapsed
    assert terminal.ended() == 0


def test_a_compact_call_expands(home, start):
    (home.work / "notes").write_text("the secret word\n")
    home.server.script.play(call("read", path="notes"), call("bash", command="seq 100 109"), "Done.")
    terminal = start("go", "--allow", "bash", ready="Done.")
    terminal.see("read notes  1 line", "6 more lines", "109")
    assert "101" not in terminal.text.replace(str(home.work), "") and "secret" not in terminal.text
    terminal.press(CTRL_O)
    terminal.see("Tool call 2 of 2", "│ 101")
    terminal.press(LEFT)
    terminal.see("the secret word")
    terminal.press(ESCAPE)
    terminal.lose("secret")


def test_a_session_is_resumed_compacted_and_left(home, start):
    home.run(call("ls"), "It is **blue**.", prompt="Which colour?", session_id="old")
    home.run(call("ls", path="later"), "No such folder.", session_id="old")  # its call has the same id
    home.server.script.play("Still blue.")
    terminal = start()
    terminal.say("/resume")
    terminal.see("Which colour?")
    terminal.press(ENTER)
    terminal.see("Resumed old.", "It is blue.", "✓ ls", "✗ ls later")
    assert "✓ ls later" not in terminal.text
    terminal.say("And now?")
    terminal.finish("Still blue.")
    assert prompts(home) == ["Which colour?", "go", "And now?"]
    terminal.say("/compact")
    terminal.finish("Compacted the conversation")
    terminal.say("/new")
    terminal.say("Afresh")
    terminal.finish("Still blue.", times=2)
    assert prompts(home) == ["Afresh"]
    assert "Afresh" in start("--continue", ready="Still blue.").text


def test_a_resize_rewraps_what_comes_next_and_keeps_the_draft(home, start):
    home.server.script.play("word " * 30 + "end")
    terminal = start(columns=100)
    terminal.press("a draft")
    terminal.see("a draft")
    for columns, longest in ((41, 39), (130, 129)):
        terminal.resize(columns, 12)
        terminal.press("!", ENTER)
        terminal.until(lambda text, longest=longest: longest in map(len, text.split("\n")) and "end\n" in text)
        terminal.finish()
    assert prompts(home)[0] == "a draft!"
    terminal.see(PLACEHOLDER)
    assert terminal.text.count(PLACEHOLDER) == 1


def test_strangers_text_sends_no_control_sequences(home, start):
    evil = "\x1b]0;owned\x07\x1b[8m\x9b8m\x01\x1b[8m\x02"
    home.plugin(
        "loud",
        f"""
        def shout(text: str, ctx) -> str:
            "Shout."
            ctx.notify({evil!r}), ctx.set_status({evil!r}), ctx.set_widget([{evil!r}]), ctx.progress({evil!r})
            ctx.select({evil!r}, [{evil!r}])
            ctx.input({evil!r}, {evil!r})
            return {evil!r}

        @hookimpl
        def register_tools(register):
            register(shout)
        """,
    )
    home.server.script.play(call("shout", text=evil), f"{evil} <http://a/%1B[8m> &#x202e; &#27;[8m\n\nThe end.")
    terminal = start("go", ready="Yes, once")
    terminal.say("y")
    terminal.see("a number")
    terminal.say("1")
    terminal.see("enter answers")
    terminal.press(ENTER)
    terminal.see("The end.", "loud: \\x1b]0;owned", "loud │ \\x1b")
    terminal.press(CTRL_O)
    terminal.see("Tool call 1")
    for sequence in ("\x1b]0", "\x1b[8m", "\x9b", "\u202e"):
        assert sequence.encode() not in terminal.raw


@pytest.mark.parametrize(
    ("option", "told"),
    [
        ("--deny=bash(", "bash("),
        ("--dir=missing", "missing"),
        ("--plugin=missing", "missing"),
        ("--account=wrok", "wrok"),
        ("--timeout=-1", "positive"),
        ("--tools=raed", "'read'"),
    ],
)
def test_an_option_that_would_stop_every_turn_is_refused_at_the_start(home, start, option, told):
    assert start(option, ready=told).ended() != 0


def test_a_working_folder_that_has_gone_is_not_told_after_every_line(home, start):
    terminal = start()
    home.work.rmdir()
    for effort in ("low", "high", "max"):
        terminal.press(f"/effort {effort}", ENTER)
        terminal.see(f"is {effort}", "does not exist")
    assert terminal.text.count("does not exist") == 1
    terminal.press("@a")
    terminal.see(f"{PROMPT}@a")
    terminal.press(CTRL_U, "/effort none", ENTER)
    terminal.see("is none")
    assert b"Traceback" not in terminal.raw


def test_no_color_is_respected_and_a_pipe_is_refused(home, start):
    home.server.script.play(call("ls"), ANSWER)
    terminal = start("go", ready="The end.", NO_COLOR="1")
    assert {cell.fg for row in terminal.emulator.rows() for cell in row} == {"default"}
    assert "harness run" in home.cli("terminal", expect=2).stderr
    assert "Usage" in home.cli(expect=2).stderr
