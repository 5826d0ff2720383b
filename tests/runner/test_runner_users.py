import json
import subprocess

import pytest

from harness_core import Attachment, Caller, GitWorkspaces, Harness, Repository, Workspace
from harness_core.errors import Conflict, NotFound, Refused
from harness_core.ports.workspaces import ScratchWorkspaces
from support import eventually

ALICE, BOB = (Caller(agent_id="support", user_id=name) for name in ("alice", "bob"))


def holds(runner, word):
    files = (path for path in runner.harness.roots.data.parent.rglob("*") if path.is_file())
    try:
        return any(word.encode() in path.read_bytes() for path in files)
    except FileNotFoundError:  # it is still deleting
        return True


def test_a_submitted_turn_that_names_no_folder_is_bare(fleet, home):
    fleet.thread()
    for _ in range(2):
        assert "no tool 'bash'" in fleet.run("$ pwd", session_id="s", workspace=None, allow=["bash"]).answer
        assert str(home.folder) not in home.sent()


def test_her_session_is_closed_to_him_from_the_moment_that_it_is_queued(fleet):
    client = fleet.client
    hers = client.submit("Zanzibar", session_id="s", caller=ALICE)
    for other in (BOB, Caller(agent_id="support")):
        for options in ({}, {"run_id": hers.run_id, "resume": True}):
            with pytest.raises(Refused, match="another user"):
                client.submit("Zanzibar", session_id="s", caller=other, **options)
    with pytest.raises(Conflict):
        client.submit("Zanzibar", run_id=hers.run_id, caller=BOB)
    for use in (
        lambda: client.status(hers.run_id, user_id="bob"),
        lambda: client.watch(hers.run_id, user_id="bob"),
        lambda: client.cancel(hers.run_id, user_id="bob"),
        lambda: list(client.follow("s", user_id="bob")),
        lambda: client.steer("s", "Hello", user_id="bob"),
        lambda: client.forget("s", user_id="bob"),
    ):
        with pytest.raises(NotFound):
            use()
    assert client.turns("s", user_id="bob") == [] and client.turns("s", user_id="alice") == [hers]
    fleet.thread()
    assert client.watch(hers.run_id, timeout=60, user_id="alice").answer == "Heard: Zanzibar"
    assert fleet.run("/init", session_id="s", caller=ALICE).answer == "Heard: /init"


def test_a_waiting_turn_is_hers_alone(fleet):
    fleet.thread()
    hers, questions = fleet.run("$ echo paid", session_id="s", caller=ALICE, defer=True), fleet.client.questions
    [question] = questions.list(user_id="alice")
    assert questions.list(user_id="bob") == []
    with pytest.raises(NotFound):
        questions.answer(question.id, "once", user_id="bob")
    questions.answer(question.id, "once", user_id="alice")
    assert "paid" in fleet.wait(fleet.client.submit(run_id=hers.run_id, resume=True)).answer


@pytest.mark.parametrize("through", ["client", "runner"])
def test_forgetting_a_user_reaches_the_database_and_every_runner(fleet, through):
    first = fleet.thread()
    for caller, word in ((ALICE, "zanzibar"), (BOB, "timbuktu")):
        file = Attachment(data=word.encode(), name="a.txt")
        fleet.run(word, session_id=caller.user_id, caller=caller, attachments=[file], workspace=None)
    second = fleet.thread()
    eventually(lambda: len(fleet.client.fleet().heartbeats) == 2)
    first.harness.memory.save("Lives in zanzibar.", user_id="alice")
    users = fleet.client.users if through == "client" else second.harness.users
    hers, his = (json.dumps(users.export(name)) for name in ("alice", "bob"))
    assert "zanzibar" in hers and "timbuktu" not in hers
    users.forget("alice")
    eventually(lambda: not holds(first, "zanzibar"))
    assert fleet.messages("alice") == [] == fleet.client.users.sessions("alice")
    assert json.dumps(users.export("bob")) == his and holds(first, "timbuktu")


def test_a_turn_that_has_not_ended_stops_forgetting_before_anything_goes(fleet):
    runner = fleet.thread()
    for id in ("a", "b"):
        fleet.run("zanzibar", session_id=id, caller=ALICE, workspace=None)
    fleet.sql("UPDATE harness_turns SET ended_at = NULL WHERE session_id = 'b'")
    for users in (fleet.client.users, runner.harness.users):
        with pytest.raises(Conflict, match="session b has a turn"):
            users.forget("alice")
    assert fleet.client.users.sessions("alice") == ["a", "b"] and len(runner.harness.history.list()) == 2


def test_a_turn_that_does_not_exist_is_not_resumed(shared_client):
    with pytest.raises(NotFound, match="no turn 'mistyped' to go on from"):
        shared_client.submit(run_id="mistyped", resume=True)
    assert shared_client.turns("none", limit=1 << 63) == []


def test_forgetting_a_user_takes_the_sessions_that_the_database_has_no_note_of(fleet):
    runner = fleet.thread()
    fleet.run("zanzibar", session_id="s", caller=ALICE, workspace=None)
    fleet.sql("SELECT harness_forget('s', 's')")  # as version 5 did it
    fleet.client.users.forget("alice")
    eventually(lambda: not holds(runner, "zanzibar"))


def test_forgetting_a_bare_session_takes_its_attachments(fleet):
    runner = fleet.thread()
    fleet.run("See", session_id="s", attachments=[Attachment(data=b"zanzibar", name="a.txt")], workspace=None)
    fleet.client.forget("s")
    eventually(lambda: not holds(runner, "zanzibar"))


def again(fleet, runner, **options):
    data, state = runner.harness.roots
    return fleet.thread(data_root=data, state_dir=state, **options)


def test_a_runner_that_was_away_deletes_what_it_had_and_nothing_that_came_since(fleet):
    def store(word, session_id):
        harness.memory.save(f"Lives in {word}.", user_id="alice")
        harness.memory.set_block("home", word, user_id="alice")
        harness.approvals.add(f"bash(echo {word})", "allow", user_id="alice")
        message = {"role": "user", "text": word}
        harness.history.import_([{"id": word, "startedAt": "2020-01-01", "messages": [message]}], user_id="alice")
        harness.sessions.run(word, session_id=session_id, caller=ALICE)

    runner = fleet.thread()
    fleet.run("zanzibar", session_id="Her Session", caller=ALICE, workspace=None)
    fleet.run("zanzibar", session_id="single", workspace=None)
    fleet.run("timbuktu", session_id="his", caller=BOB, workspace=None)
    fleet.retire(runner)
    with Harness(*runner.harness.roots) as harness:
        store("zanzibar", "before")
        harness.memory.save("Lives in zanzibar.", user_id="Carol@example.com")  # who never had a turn
        for user_id in ("alice", "Carol@example.com"):
            fleet.client.users.forget(user_id)
        fleet.client.forget("single")
        store("oslo", "since")
        new = harness.users.export("alice")

    runner = again(fleet, runner)
    eventually(lambda: not holds(runner, "zanzibar"))
    fleet.retire(runner)
    left = runner.harness.users.export("alice")
    for kind in ("runs", "approvals"):
        assert left[kind] == [one for one in new[kind] if "oslo" in json.dumps(one)] != []
    assert [page["text"].splitlines()[-1] for page in left["pages"]] == ["oslo", "Lives in oslo."]
    assert runner.harness.sessions.find("since") and holds(runner, "timbuktu")
    assert "alice" not in repr(fleet.sql("SELECT * FROM harness_forgotten"))


def test_no_turn_finds_what_was_forgotten_while_its_runner_was_away(fleet, home, monkeypatch):
    monkeypatch.setattr("harness_core.runner.eraser.Eraser._follow", lambda self: None)
    runner = fleet.thread()
    fleet.run("zanzibar", session_id="s", caller=ALICE, workspace=None)
    runner.harness.memory.set_block("home", "zanzibar", "support", user_id="alice")
    fleet.client.users.forget("alice")
    assert fleet.run("Back again", session_id="s", caller=ALICE, workspace=None).status == "done"
    assert "zanzibar" not in home.sent() and not holds(runner, "zanzibar")


def test_a_runner_that_cannot_forget_her_fails_her_turns_alone(fleet):
    runner = fleet.thread()
    runner.harness.memory.save("Lives in zanzibar.", user_id="alice")
    log = runner.harness.roots.data / "wiki/.history/log.jsonl"
    log.write_text("damaged\n" + (whole := log.read_text()))
    fleet.client.users.forget("alice")
    assert "log.jsonl is damaged" in fleet.run("Hello", caller=ALICE).error
    assert fleet.run("Hello", caller=BOB).status == "done"
    log.write_text(whole)
    assert fleet.run("Hello", caller=ALICE).status == "done" and not holds(runner, "zanzibar")


def test_a_shared_workspace_whose_id_is_in_use_again_starts_empty_and_then_stays(fleet, home):
    workspaces = ScratchWorkspaces(home.folder / "shared")
    away = fleet.thread(workspaces=workspaces)
    fleet.run("zanzibar", session_id="s", caller=ALICE)
    (hers := workspaces.path("s") / "hers.txt").touch()
    fleet.retire(away)
    fleet.client.users.forget("alice")
    fleet.thread(workspaces=workspaces)
    fleet.run("The id is free", session_id="s", caller=BOB)
    assert not hers.exists()
    (work := workspaces.path("s") / "new.txt").touch()
    again(fleet, away, workspaces=workspaces)
    eventually(lambda: not holds(away, "zanzibar"))
    assert work.exists()


def test_a_runner_that_was_away_keeps_the_backup_of_an_id_that_is_in_use_again(fleet, home):
    def on(machine):
        return {"workspaces": GitWorkspaces(home.folder / machine, backup=backup), "shared_workspaces": False}

    for bare in (origin := home.folder / "origin.git", backup := home.folder / "backup.git"):
        subprocess.run(["git", "init", "--quiet", "--bare", bare], check=True)
    turn = {"session_id": "s", "workspace": Workspace((Repository(str(origin)),)), "allow": ["bash"]}
    away = fleet.thread(**on("a"))
    fleet.run("$ echo .env > .gitignore; touch .env", caller=ALICE, **turn)
    fleet.retire(away)
    fleet.client.users.forget("alice")
    other = fleet.thread(**on("b"))
    fleet.run("$ touch his.txt", caller=BOB, **turn)
    fleet.retire(other)
    again(fleet, away, **on("a"))
    listed = fleet.run("$ ls -A", caller=BOB, **turn).answer
    assert "his.txt" in listed and not list((home.folder / "a").rglob(".env"))


def test_a_runner_keeps_a_local_session_that_has_the_id_of_a_forgotten_one(fleet, home):
    home.harness.sessions.run("Mine", session_id="demo")
    fleet.client.forget("demo")
    fleet.thread(data_root=home.data, state_dir=home.state)
    eventually((home.state / "forgotten.json").exists)
    assert home.harness.sessions.find("demo")


def test_a_session_that_began_on_a_runner_with_a_fast_clock_is_forgotten(fleet):
    runner = fleet.thread()
    fleet.sql("SELECT harness_keep_files('s', %s)", b'{"session": {"version": 1, "id": "s", "createdAt": "2999"}}')
    fleet.run("zanzibar", session_id="s", workspace=None)
    assert runner.harness.sessions.find("s").created_at == "2999"
    fleet.client.forget("s")
    eventually(lambda: not holds(runner, "zanzibar"))
