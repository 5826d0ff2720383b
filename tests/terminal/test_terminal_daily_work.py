"""Steering, the person's own commands, images, going back, and the rest of a day's work."""

import subprocess
from base64 import b64encode

import mcp_fake
import pytest
from PIL import Image

from harness_core.terminal.editor import PROMPT
from harness_core.testing.script import call
from pty_driver import CTRL_U, DOWN, ENTER, ESCAPE, TAB, Terminal
from support import HARNESS

WAIT = call("bash", command="until [ -e go ]; do sleep 0.02; done")
ALLOW = "--allow", "bash", "--allow", "write"


def said(home):
    [session] = home.harness.sessions.list()
    return [message.text for message in home.harness.sessions.get(session.id).messages]


def paste(terminal, text):
    terminal.press(f"\x1b[200~{text}\x1b[201~")


@pytest.fixture
def repository(home):
    subprocess.run(["git", "init", "-q"], check=True)


def test_enter_steers_and_tab_queues(home, start):
    home.server.script.play([WAIT, call("write", path="a", content="x")], "Left alone.", "Then this.")
    terminal = start("first", *ALLOW, ready="bash until")
    terminal.press("afterwards", TAB)
    terminal.say("stop, do not touch that file")
    terminal.see("queued: afterwards", "steering: stop, do not touch")
    (home.work / "go").touch()
    terminal.finish("Skipped", "Then this.")
    assert said(home)[-4:] == ["stop, do not touch that file", "Left alone.", "afterwards", "Then this."]
    assert not (home.work / "a").exists() and "steering:" not in terminal.text


def test_a_command_of_the_persons_goes_with_the_next_message(home, start):
    terminal = start(DEPLOY_TOKEN="abcdef0123456789")
    terminal.say("!echo $((6 * 7)) $DEPLOY_TOKEN; exit 3")
    terminal.see("│ 42 abcdef", "Exit status 3.")
    terminal.say("!!echo private$((1 + 1)); sleep 600")
    terminal.see("private2")
    terminal.press(ESCAPE)
    terminal.see("Interrupted.")
    assert not home.server.requests
    terminal.say("Why?")
    terminal.see("Done.")
    assert "42 [redacted DEPLOY_TOKEN]" in home.sent() and "private" not in home.sent().partition("The person ran")[2]


def test_a_pasted_log_or_comment_is_no_command(home, start):
    terminal = start()
    lines = ["! Undefined control sequence.", *["touch made"] * 20]
    texts = "\n".join(lines), "\n".join(lines[:2]), "/* a comment */"
    for count, text in enumerate(texts, 1):
        paste(terminal, text)
        terminal.press(ENTER)
        terminal.finish("Done.", times=count)
    assert [text.strip() for text in said(home)[::2]] == list(texts)
    assert not (home.work / "made").exists()


def test_a_dragged_image_is_sent_as_one(home, start):
    Image.new("RGB", (4, 4), "red").save(path := home.folder / "a shot.png")
    (home.folder / "broken.png").write_bytes(path.read_bytes()[:30])
    terminal = start(columns=200)
    paste(terminal, home.folder / "broken.png")
    terminal.see("cannot be shown")
    terminal.press(CTRL_U)
    paste(terminal, str(path).replace(" ", "\\ ") + " ")
    terminal.see("[image #1: ")
    encoded = b64encode(path.read_bytes()).decode()
    path.unlink()
    terminal.say("What is this?")
    terminal.see("Done.")
    assert f"data:image/png;base64,{encoded}" in home.sent()


def test_a_rewind_takes_the_task_list_away(home, start):
    home.server.script.play(call("update_tasks", tasks=[{"text": "Paint", "status": "pending"}]), "Planned.")
    terminal = start("Plan it", ready="Planned.")
    terminal.see("tasks │ [ ] Paint")
    terminal.say("/rewind")
    terminal.see("Go back to just before")
    terminal.press(ENTER)
    terminal.see("What goes back?")
    terminal.press(ENTER)
    terminal.see("Rewound")
    terminal.see(f"{PROMPT}Plan it", times=2)
    assert "tasks │" not in terminal.text


def test_diff_rewind_and_its_undo(home, repository, start):
    home.server.script.play(call("write", path="a.txt", content="agent's line\n"), "Written.")
    terminal = start("Write it", *ALLOW, ready="Written.")
    terminal.say("!echo mine > b.txt")
    terminal.say("/diff")
    terminal.see("a.txt  added")
    terminal.say("/rewind")
    terminal.see("Write it  1 file")
    terminal.press(ENTER)
    terminal.see("a.txt  deleted", "- agent's line", "What goes back?")
    terminal.press(ENTER)
    terminal.see("Rewound 1 file and 1 turn")
    terminal.see(f"{PROMPT}Write it", times=2)
    assert not (home.work / "a.txt").exists() and (home.work / "b.txt").exists() and not said(home)
    terminal.press(CTRL_U)
    terminal.say("/rewind undo")
    terminal.see("Brought back 1 file and 1 turn")
    (home.work / "a.txt").write_text("my line\n")
    terminal.say("/rewind")
    terminal.see("Go back to just before")
    terminal.press(ENTER, ENTER)
    terminal.see("Both you and the agent changed a.txt")
    terminal.press(DOWN, ENTER)
    terminal.see("Rewound 0 files and 1 turn")
    assert (home.work / "a.txt").read_text() == "my line\n"


def test_fork_title_and_a_resume_that_searches(home, start):
    home.run("A walrus.", prompt="Name an animal", session_id="other")
    home.server.script.play(call("bash", command="sleep 300", background=True), "Blue.")
    terminal = start("Name a colour", *ALLOW, ready="Blue.")
    terminal.say("/title Colours")
    terminal.say("/fork Warmer ones")
    terminal.see("Here, with the whole")
    terminal.press(ENTER)
    terminal.see("Any job that the agent left running", "This is a fork of")
    terminal.say("/resume")
    terminal.see("▸ Colours", "└ Warmer ones", "this one")
    terminal.press("walrus")
    terminal.see("Enter searches the messages.")
    terminal.press(ENTER)
    terminal.see("with 'walrus'")
    terminal.press(ENTER)
    terminal.see("Resumed other.")


def test_copy_and_export(home, start):
    home.server.script.play("It is **blue**.")
    terminal = start("Which colour?", ready="It is blue.", SSH_CONNECTION="1")
    terminal.say("/copy")
    terminal.see("copy the last answer")
    assert b"\x1b]52;c;" + b64encode(b"It is **blue**.") in terminal.raw
    for line in ("/export md", "/export out.html", "/export out.html"):
        terminal.say(line)
    terminal.see("out.html is already there")
    assert "It is **blue**." in (home.work / "which-colour.md").read_text()
    assert "<!doctype html>" in (home.work / "out.html").read_text()


def test_permissions_are_added_and_removed(home, start):
    terminal = start()
    terminal.say("/permissions deny read(*.env)")
    terminal.see("Where does it hold?")
    terminal.say("everywhere")
    terminal.see("Saved: deny read(*.env)")
    assert [one.rule for one in home.harness.approvals.list()] == ["read(*.env)"]
    terminal.say("/permissions")
    terminal.see("Rules that hold here")
    terminal.press(ENTER)
    terminal.say("remove")
    terminal.see("Removed: deny")
    assert not home.harness.approvals.list()


def test_an_app_is_switched_and_says_why_it_has_no_tools(home, start):
    home.harness.apps.add("tracker", command=["false"], description="Our tickets")
    terminal = start()
    terminal.say("/apps")
    terminal.see("● tracker  Our tickets")
    terminal.press(ENTER)
    terminal.see("! ")
    terminal.press(" ")
    terminal.see("○ tracker")
    assert not home.harness.apps.list()[0].enabled


def test_a_prompt_and_continuing_need_no_command_and_the_effort_stays(home):
    with Terminal([*HARNESS, "Say something"]) as terminal:
        terminal.see("Done.")
        terminal.say("/effort hard")
        terminal.say("/effort high")
        terminal.see("minimal, low", "(high)")
        terminal.say("Again")
        terminal.see("Done.", times=2)
        terminal.say("/quit")
        assert terminal.ended() == 0
    with Terminal([*HARNESS, "-c"]) as terminal:
        terminal.see("Resumed", "(high)")
        terminal.say("Once more")
        terminal.see("Done.", times=3)
    assert [request.get("reasoning_effort") for request in home.server.requests] == [None, "high", "high"]


@pytest.mark.parametrize("setting", ["", "off"])
def test_an_approval_sends_a_notification(home, start, setting):
    home.server.script.play(call("write", path="a", content="x"))
    terminal = start("go", ready="Run write?", HARNESS_NOTIFY=setting)
    assert (b"\x1b]9;harness: it needs your approval\x07\x07" in terminal.raw) == (not setting)


def test_a_running_command_shows_its_last_lines(home, start):
    command = "seq 101 120; printf '1%%\\r2%%'; until [ -e go ]; do sleep 0.02; done"
    home.server.script.play(call("bash", command=command), "Over.")
    terminal = start("go", *ALLOW, ready="│ 2%")
    assert "│ 119" in terminal.text and "│ 110" not in terminal.text
    (home.work / "go").touch()
    terminal.see("Over.")
    assert terminal.text.count("│ 119") == 1


def test_the_agents_question_can_be_answered_in_other_words(home, start):
    question = call("ask_user", question="Which?", options=["red", "green"])
    home.server.script.play(question, lambda said: f"Heard: {said}")
    terminal = start()
    terminal.say("go")
    terminal.see("your own words")
    terminal.say("blue, please")
    terminal.see("Heard: blue, please", "Ask anything")
    assert len(home.server.requests) == 2


def test_escape_ends_an_apps_login(home, start):
    with mcp_fake.Remote() as remote:
        remote.valid = set()
        home.harness.apps.add("fake", url=remote.url)
        terminal = start()
        terminal.say("/apps")
        for shown, key in (("● fake", ENTER), ("Log in…", ENTER), ("Log in at", ESCAPE)):
            terminal.see(shown)
            terminal.press(key)
        terminal.see("Interrupted.")
