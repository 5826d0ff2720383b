"""Sessions across processes, kills and machines."""

import json
import os
import random
import shutil
import subprocess
import sys
import time

import pytest

from harness_core import Harness
from harness_core.agent.record import RunFile, begin_run
from harness_core.errors import Conflict, NotFound, Refused, UsageError
from harness_core.ports.conversations import FileConversationStore
from harness_core.storage.names import now
from harness_core.testing.script import call
from hookspecs import Caller
from support import HARNESS, eventually

KILLS = 200 if os.environ.get("HARNESS_SOAK") else 5

VICTIM = """
import os, sys
from harness_core import Harness
from hookspecs import hookimpl

def effect(name: str):
    with open("effects", "a") as file:
        file.write(name + "\\n")
    return "x" * 3000

class Summary:
    @hookimpl
    def before_compact(self):
        return "summary"

def heard(event):
    os.write(1, f"{event.run_id} {event.seq} {event.type}\\n".encode())

with Harness(plugins=[Summary()]) as harness:
    harness.sessions.provide(lambda session: [effect])
    while True:
        harness.sessions.run("go", session_id="s", on_event=heard)
        harness.sessions.compact("s", on_event=heard)
"""


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def statuses(home):
    return [json.loads(path.read_text())["status"] for path in sorted(home.data.glob("runs/*/run.json"))]


def assert_calls_are_answered(request):
    due = []
    for message in request["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == due.pop(0)
        else:
            assert not due
            due = [one["id"] for one in message.get("tool_calls", ())]
    assert not due


def test_a_kill_at_any_point_leaves_a_session_that_resumes_with_no_saved_event_lost(home):
    chance = random.Random(4)
    for round in range(KILLS):
        calls = ([call("effect", name=f"{round}.{turn}.{n}") for n in range(3)] for turn in range(500))
        home.server.script.play(*(step for some in calls for step in (some[:2], some[2], "A few words.")))
        with subprocess.Popen([sys.executable, "-c", VICTIM], stdout=subprocess.PIPE, text=True) as victim:
            heard = [victim.stdout.readline() for _ in range(chance.randint(1, 30))]
            time.sleep(chance.random() * 0.02)
            victim.kill()
            heard += victim.stdout.readlines()
        home.reopen()
        assert home.run("Back.", prompt="again", session_id="s", model="openai-chat:again").status == "done"
        assert_calls_are_answered(next(one for one in reversed(home.server.requests) if one["model"] == "again"))
        home.run(session_id="s", model="openai-chat:scripted")  # so that the next victim's requests can be told apart
        for run_id, seq, type in map(str.split, heard):
            events = lines(home.data / f"runs/{run_id}/events.jsonl")
            assert (events[int(seq) - 1]["type"], events[-1]["type"]) == (type, "run.ended")
        home.server.requests.clear()
    effects = (home.work / "effects").read_text().split()
    assert len(effects) == len(set(effects))
    assert set(statuses(home)) == {"done", "interrupted"}
    assert not list((home.state / "running").iterdir())


@pytest.fixture
def stuck(home):
    """Another process, in the middle of the turn `t1`, whose second call waits for a file."""
    steps = (
        call("bash", command="echo 1 >> ran"),
        call("bash", command="echo 2 >> ran; until [ -e go ]; do sleep .1; done"),
    )
    home.server.script.play(*steps)
    params = {"prompt": "work", "sessionId": "s", "runId": "t1", "cwd": ".", "allow": ["bash"]}
    params["caller"] = {"agentId": "a"}
    with subprocess.Popen([*HARNESS, "call", "sessions.run", json.dumps(params)]) as process:
        try:
            eventually(lambda: (home.work / "ran").exists() and "2" in (home.work / "ran").read_text())
            yield process
        finally:
            process.kill()
            (home.work / "go").touch()


def test_only_a_dead_process_has_its_run_settled_and_never_by_a_plugins_command(home, stuck):
    home.plugin("p", "@hookimpl\ndef history_run_ended(event, ctx): (ctx.data_dir / event.status).touch()")
    assert [one["status"] for one in home.json("sessions", "list")] == ["running"]
    with pytest.raises(Conflict):
        home.harness.sessions.forget("s")
    stuck.kill()
    stuck.wait()
    home.cli("plugins", "list")
    assert statuses(home) == ["running"]
    assert [one["status"] for one in home.json("sessions", "list")] == ["interrupted"]
    assert json.loads((home.data / "runs/t1/run.json").read_text())["usage"]["requests"] == 2
    eventually((home.state / "plugin-data/p/interrupted").exists)


def test_a_run_that_was_synced_from_another_device_is_left_alone(home, stuck):
    shutil.copytree(home.data, home.folder / "synced")
    with Harness(home.folder / "synced", home.folder / "their-state") as other:
        assert other.sessions.get("s").status == "running"


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_turn_goes_on_from_its_last_saved_step(home, stuck, elsewhere):
    stuck.kill()
    stuck.wait()
    if elsewhere:
        shared = FileConversationStore(home.data / "sessions")
        home.reopen(data_root=home.folder / "data2", state_dir=home.folder / "state2", conversations=shared)
    turn = {"prompt": "work", "session_id": "s", "run_id": "t1", "caller": Caller(agent_id="a"), "allow": ["bash"]}
    with pytest.raises(Conflict):
        home.run(**turn)
    with pytest.raises(Refused):
        home.run(**turn | {"caller": Caller(agent_id="b")}, resume=True)
    for _ in range(2):
        run = home.run("Finished.", **turn, resume=True)
        assert (run.run_id, run.status, run.answer, len(home.server.requests)) == ("t1", "done", "Finished.", 3)
    assert [message["role"] for message in home.server.requests[-1]["messages"]].count("user") == 1
    assert "may or may not have run" in home.results()[-1]
    assert (home.work / "ran").read_text() == "1\n2\n"
    seqs = [event["seq"] for event in lines(home.harness.roots.data / "runs/t1/events.jsonl")]
    assert seqs == list(range(1, len(seqs) + 1))
    home.run(**turn | {"run_id": "t2"}, resume=True)
    with pytest.raises(Conflict, match="later"):
        home.run(**turn, resume=True)


def test_a_run_id_cannot_name_a_path_or_the_run_of_another_session(home):
    with pytest.raises(UsageError):
        home.run(run_id="../x")
    home.run(run_id="t", session_id="s")
    with pytest.raises(Conflict):
        home.run(run_id="t", session_id="other", resume=True)


def test_sessions_are_listed_by_working_folder_and_remember_their_model(home):
    home.plugin("p", "@hookimpl\ndef user_prompt(prompt): return prompt.replace(text=prompt.text.replace('pw', '**'))")
    home.run(prompt="my pw\nis this", session_id="A/b", model="openai-chat:chosen")
    home.run(session_id="far", cwd=home.folder)
    home.run(session_id="second")
    home.run(session_id="A/b")
    assert home.server.requests[-1]["model"] == "chosen"
    assert [(one["id"], one["title"]) for one in home.json("sessions", "list")] == [
        ("A/b", "my ** is this"),
        ("second", "go"),
    ]
    assert home.json("run", "more", "--continue")["sessionId"] == "A/b"
    assert len(home.harness.sessions.list()) == 3
    assert "you: my **" in home.cli("sessions", "show", "A/b").stdout
    assert "Did you mean 'second'" in home.cli("sessions", "show", "secnod", expect=1).stderr


@pytest.mark.parametrize(("owner", "other"), [("a", "b"), ("a", None), (None, "b")])
def test_a_session_belongs_to_its_agent_until_it_is_forgotten(home, owner, other):
    home.run(prompt="private words", session_id="s", caller=Caller(agent_id=owner))
    home.harness.approvals.add("bash", session_id="s")
    with pytest.raises(Refused, match="belongs to"):
        home.run(session_id="s", caller=Caller(agent_id=other))
    home.harness.sessions.forget("s")
    with pytest.raises(NotFound):
        home.harness.sessions.get("s")
    assert [path.name for path in (home.data / "sessions/s").glob("[!.]*")] == []
    assert home.run(call("bash", command="ls"), "Done.", session_id="s", caller=Caller(agent_id=other)).denied
    assert "private words" not in json.dumps(home.server.requests[-1])


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_turn_that_died_as_its_record_opened_goes_on_unless_a_later_one_has_begun(home, is_overtaken):
    home.run("One.", session_id="s")
    begin_run(home.harness.roots, RunFile("cut", "s", now()))
    if is_overtaken:
        home.run("Three.", session_id="s")
        with pytest.raises(Conflict, match="a later one has begun"):
            home.run("Two.", session_id="s", run_id="cut", resume=True)
    else:
        assert home.run("Two.", session_id="s", run_id="cut", resume=True).answer == "Two."


def test_a_run_that_died_after_saving_its_outcome_gets_its_last_event(home):
    run = home.run(session_id="s")
    events = home.data / f"runs/{run.run_id}/events.jsonl"
    events.write_bytes(b"".join(events.read_bytes().splitlines(keepends=True)[:-1]))
    (home.state / "running" / run.run_id).write_bytes(bytes(events.parent))
    last = home.harness.runs.events("s").events[-1]
    assert (last.type, last.data["status"], list((home.state / "running").iterdir())) == ("run.ended", "done", [])


def test_the_mark_of_a_run_that_is_gone_is_dropped_unless_it_is_another_data_roots(home):
    home.run()
    for name, root in (("ours", home.data), ("theirs", home.folder / "other")):
        (home.state / "running" / name).write_bytes(bytes(root / "runs" / name))
    home.harness.sessions.list()
    assert [mark.name for mark in (home.state / "running").iterdir()] == ["theirs"]
