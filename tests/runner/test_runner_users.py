import json

import pytest

from harness_core import Attachment, Caller
from harness_core.errors import Conflict, NotFound, Refused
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


def test_forgetting_a_user_again_takes_the_sessions_that_a_runner_did_not_hear_of(fleet, monkeypatch):
    runner = fleet.thread()
    fleet.run("zanzibar", session_id="s", caller=ALICE, workspace=None)
    with monkeypatch.context() as patched:
        patched.setattr("harness_core.runner.stores.FORGOTTEN_CHANNEL", "unheard")
        fleet.client.forget("s")
    fleet.client.users.forget("alice")
    eventually(lambda: not holds(runner, "zanzibar"))


def test_forgetting_a_bare_session_takes_its_attachments(fleet):
    runner = fleet.thread()
    fleet.run("See", session_id="s", attachments=[Attachment(data=b"zanzibar", name="a.txt")], workspace=None)
    fleet.client.forget("s")
    eventually(lambda: not holds(runner, "zanzibar"))
