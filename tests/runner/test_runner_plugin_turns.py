"""Turns that a plugin starts on a runner."""

import pytest

from harness_core import Caller
from harness_core.features.modes.state import Modes
from hookspecs import UserMessage
from support import eventually

WATCHER = """
import threading

def watch(ctx) -> str:
    def wait():
        while not (ctx.data_dir / "go").exists():
            time.sleep(0.02)
        ctx.send("@watch")
        (ctx.data_dir / "go").rename(ctx.data_dir / "sent")

    threading.Thread(target=wait, daemon=True).start()
    return "watching"

def again(ctx) -> str:
    ctx.send("@again", deliver="follow_up")
    return "soon"

@hookimpl
def register_tools(register):
    register(watch)
    register(again)
"""


@pytest.fixture
def start(fleet, home):
    home.plugin("watcher", WATCHER, "[permissions]\nsession = true")
    home.cli("plugins", "attach", "watcher", "--unattended")
    return lambda: fleet.thread(data_root=home.data, state_dir=home.state)


def let_send(home):
    (home.state / "plugin-data/watcher/go").touch()
    eventually((home.state / "plugin-data/watcher/sent").exists)


def test_a_threads_message_is_a_turn_of_the_same_user_and_not_their_word(fleet, home, start):
    start()
    fleet.run("@watch", session_id="s", allow=["watch"], caller=Caller(user_id="ann"))
    let_send(home)
    woken = fleet.wait(fleet.client.turns("s")[0])
    assert (woken.status, woken.answer, woken.user_id) == ("done", "Heard: watching", "ann")
    prompts = [each for each in fleet.messages("s") if isinstance(each, UserMessage) and each.text == "@watch"]
    assert [each.source for each in prompts] == [None, "watcher"]


def test_a_session_that_went_on_elsewhere_does_not_get_its_old_rules_back(fleet, home, start):
    start()
    fleet.run("@watch", session_id="s", allow=["watch"])
    fleet.sql(
        "INSERT INTO harness_turns (id, job, session_id, digest, rev, ended_at) VALUES ('t', 99, 's', '', 0, now())"
    )
    let_send(home)
    assert len(fleet.client.turns("s")) == 2
    assert len(fleet.sql("SELECT id FROM harness_steering")) == 1


def test_plugins_start_only_so_many_turns_in_a_row(fleet, start, monkeypatch):
    monkeypatch.setattr("harness_core.runner.waking.MAX_UNASKED", 2)
    start()
    fleet.submit("@again", session_id="s", allow=["again"])
    list(fleet.client.follow("s"))
    assert [turn.status for turn in fleet.client.turns("s")] == ["done"] * 3


def test_a_turn_is_resumed_in_the_mode_that_a_plugin_left_it_in(fleet, home):
    home.plugin("p", "@hookimpl\ndef user_prompt(ctx): ctx.set_mode('plan')", "[permissions]\nsession = true")
    home.cli("plugins", "attach", "p", "--unattended")
    fleet.thread(data_root=home.data, state_dir=home.state)
    turn = fleet.run("@ls", mode="auto", gated=["ls"], defer=True)
    fleet.client.questions.answer(fleet.client.questions.list(turn.session_id)[0].id, "once")
    assert fleet.wait(fleet.client.submit(run_id=turn.run_id, resume=True)).status == "done"
    assert "The mode is plan" in home.sent() and "The mode is auto" not in str(fleet.messages(turn.session_id))


def test_a_follow_up_on_another_runner_is_in_the_mode_that_a_plugin_set(fleet, home, monkeypatch):
    def as_another_runner(modes, request):
        modes.forget(request.session_id)
        return during(modes, request)

    during = Modes.during
    monkeypatch.setattr(Modes, "during", as_another_runner)
    code = """
@hookimpl
def turn_ended(turn, ctx):
    if turn.prompt == "go":
        ctx.set_mode("plan")
        ctx.send("More.", deliver="follow_up")
"""
    home.plugin("p", code, "[permissions]\nsession = true")
    home.cli("plugins", "attach", "p", "--unattended")
    fleet.thread(data_root=home.data, state_dir=home.state)
    fleet.run("go", session_id="s", mode="auto")
    assert fleet.wait(fleet.client.turns("s")[0]).status == "done"
    assert "The mode is plan" in str(fleet.messages("s"))
