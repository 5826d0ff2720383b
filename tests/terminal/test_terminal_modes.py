"""Modes and approvals that learn, through a pseudo-terminal."""

import subprocess

from harness_core.testing.script import call
from pty_driver import CTRL_D, CTRL_U, ENTER, ESCAPE

SHIFT_TAB = "\x1b[Z"
MAKE = call("bash", command="touch made")


def test_auto_is_offered_once_for_a_repository_and_remembered(home, start):
    subprocess.run(["git", "init", "-q"], check=True)
    home.server.script.play(MAKE, "All done.")
    terminal = start(ready="Use auto mode in this repository?")
    terminal.press("fix it")
    terminal.see("Enter sends this as your first message")
    terminal.say(CTRL_U + "y")
    terminal.see("auto mode · ")
    terminal.press(CTRL_D)
    terminal.ended()
    terminal = start("go", ready="All done.")
    assert "Use auto mode" not in terminal.text and (home.work / "made").exists()
    assert home.json("run", "go")["denied"]


def test_one_key_goes_to_plan_and_the_approved_plan_is_carried_out(home, start):
    home.server.script.play(call("present_plan", plan="1. Make **it**."), MAKE, "All done.")
    terminal = start()
    for mode in ("auto", "plan"):
        terminal.press(SHIFT_TAB)
        terminal.see(f"{mode} mode · ")
    terminal.say("go")
    terminal.see("1. Make it.", "Carry it out in auto mode")
    terminal.say("1")
    terminal.see("All done.", "auto mode · ")
    assert (home.work / "made").exists()
    terminal.say("/mode ask")
    terminal.lose("auto mode · ")


def test_the_rule_can_be_edited_and_a_no_can_say_why(home, start):
    home.server.script.play(MAKE, call("bash", command="ls"), "All done.")
    terminal = start("go", ready="Edit the rule")
    terminal.press("e", ENTER, CTRL_U, "write(x)", ENTER)
    terminal.see("must be for bash")
    terminal.press(CTRL_U, "bash(touch m*)", ENTER, "a", ENTER)
    terminal.see("Run bash? ls")
    terminal.say("r")
    terminal.see("Why not?")
    terminal.press(ESCAPE)
    terminal.lose("Why not?")
    terminal.press("r", ENTER, "Use the tool.", ENTER)
    terminal.see("All done.")
    assert [each.rule for each in home.harness.approvals.list()] == ["bash(touch m*)"]
    assert "They say: Use the tool." in home.results()[-1]


def test_auto_is_not_offered_under_a_repository_of_dotfiles(home, start, monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    monkeypatch.setenv("HOME", str(home.work))
    (home.work / "notes").mkdir()
    monkeypatch.chdir("notes")
    terminal = start(ready=" plugins")
    terminal.say("/effort low")
    terminal.see("is low")
    assert "Use auto mode" not in terminal.text
