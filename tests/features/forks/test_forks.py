from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_core.errors import Conflict, NotFound, Refused, UsageError
from harness_core.ports.transcripts import TranscriptStore
from harness_core.ports.workspaces import Workspace
from harness_core.testing.chat_server import ChatServer
from harness_core.testing.script import Script, call
from hookspecs import Caller


def turn(home, prompt, session_id="s", **options):
    step = call("write", path=prompt, content="")
    return home.run(step, "Done.", prompt=prompt, session_id=session_id, allow=["write"], **options).run_id


def test_a_fork_goes_its_own_way(home):
    sessions = home.harness.sessions
    _, second = turn(home, "apple"), turn(home, "pear")
    parent, whole, early = sessions.get("s"), sessions.fork("s"), sessions.fork("s", second, title="Other")
    assert whole == sessions.get(whole.id) and whole.messages == parent.messages
    assert (early.parent_id, early.title, early.model, early.cwd) == ("s", "Other", parent.model, parent.cwd)
    turn(home, "plum", early.id)
    assert "apple" in home.sent() and "pear" not in home.sent()
    assert sessions.get("s") == parent and "pear" not in sessions.export(early.id).text
    with pytest.raises(NotFound):
        sessions.fork("s", "nope")


def test_a_session_is_forked_several_times_at_once(home):
    turn(home, "apple")
    with ThreadPoolExecutor(8) as pool:
        forks = list(pool.map(home.harness.sessions.fork, "s" * 8))
    assert len({fork.id for fork in forks}) == 8
    assert {fork.messages == home.harness.sessions.get("s").messages for fork in forks} == {True}


def test_a_store_that_changes_the_session_in_the_middle_of_a_fork_is_refused_and_does_not_hang(home, monkeypatch):
    turn(home, "apple")
    monkeypatch.setattr(home.part(TranscriptStore), "get_parts", lambda id: home.harness.sessions.rename(id, "New"))
    with pytest.raises(Conflict):
        home.harness.sessions.fork("s")


def test_a_fork_outlives_its_parent_and_can_be_rewound_to_before_it_began(home):
    sessions = home.harness.sessions
    turn(home, "apple")
    second = turn(home, "pear")
    home.server.script.play("A summary.")
    sessions.compact("s")
    fork = sessions.fork("s")
    turn(home, "plum", fork.id)
    sessions.forget("s")
    assert [(match.session.id, match.depth) for match in sessions.search("pear")] == [(fork.id, 0)]
    assert sessions.rewind(fork.id, second).prompt == "pear"
    assert [path.name for path in home.work.iterdir()] == ["apple"]
    assert [one.prompt for one in sessions.turns(fork.id)] == ["apple"]
    sessions.forget(fork.id)
    assert "apple" not in home.stored_text()


def test_forgetting_a_fork_leaves_its_parent_whole(home):
    run_id = turn(home, "apple")
    home.harness.sessions.forget(home.harness.sessions.fork("s").id)
    assert home.harness.sessions.rewind("s", run_id).files[0].path == "apple"


def test_a_forks_checkpoints_take_no_room_and_go_with_its_parents(home, monkeypatch):
    monkeypatch.setattr("harness_core.features.checkpoints.store.MAX_CHECKPOINTS", 2)
    sessions, (first, second) = home.harness.sessions, [turn(home, name) for name in ("apple", "pear")]
    both = "s", sessions.fork("s").id
    assert [len(sessions.rewind(id, first, preview=True).files) for id in both] == [2, 2]
    turn(home, "plum", "t")
    assert [len(sessions.rewind(id, second, preview=True).files) for id in both] == [1, 1]
    assert not list(home.state.glob(f"checkpoints/*/{first}"))


def test_a_fork_belongs_to_the_same_agent(home):
    turn(home, "apple", caller=Caller(agent_id="ada"))
    with pytest.raises(Refused, match="belongs to the agent ada"):
        turn(home, "pear", home.harness.sessions.fork("s").id)


def test_a_fork_has_a_workspace_of_its_own_and_the_model_is_told(home):
    run_id = turn(home, "apple", workspace=Workspace())
    fork = home.harness.sessions.fork("s")
    assert "apple" not in home.result_of(call("ls"), session_id=fork.id) and "new workspace" in home.sent()
    with pytest.raises(Refused, match="no checkpoint"):
        home.harness.sessions.rewind(fork.id, run_id)


def test_a_title_sticks(home):
    turn(home, "apple")
    assert "Fruit salad" in home.cli("sessions", "rename", "s", " Fruit\nsalad ").stdout
    turn(home, "pear")
    assert home.harness.sessions.get("s").title == "Fruit salad"
    for title in (" ", "x" * 201):
        with pytest.raises(UsageError):
            home.harness.sessions.rename("s", title)


def test_search_shows_forks_under_their_parents(home):
    sessions = home.harness.sessions
    turn(home, "apple")
    child = home.json("sessions", "fork", "s")["id"]
    grandchild = sessions.fork(child).id
    turn(home, "Äpfel (c++)", "t")
    turn(home, "plum", grandchild)

    def found(*query, **options):
        return [(match.session.id, match.depth) for match in sessions.search(*query, **options)]

    family = [("s", 0), (child, 1), (grandchild, 2)]
    assert found() == [*family, ("t", 0)]
    assert found("PLUM apple") == found(limit=1) == family
    assert found("äpfel c++)") == [("t", 0)]
    assert found("plum c++") == found(cwd="/") == found(agent_id="ada") == []
    assert "plum" in sessions.search("plum")[-1].excerpt
    assert "↳ ↳ apple" in home.cli("sessions", "search", "plum").stdout


def test_a_fork_keeps_its_sessions_deny_rules_and_not_its_approvals(home):
    (home.work / ".env").write_text("PASSWORD=1")
    home.run("Hello.", session_id="s")
    home.harness.approvals.add("read(.env)", effect="deny", session_id="s")
    home.harness.approvals.add("bash", session_id="s")
    fork = home.harness.sessions.fork("s")
    home.harness.sessions.forget("s")
    assert "denies it" in home.result_of(call("read", path=".env"), session_id=fork.id)
    assert [(one.effect, one.session_id) for one in home.harness.approvals.list(fork.id)] == [("deny", fork.id)]


@pytest.mark.parametrize("mode, inherited", [("plan", "plan"), ("auto", "ask")])
def test_a_fork_is_as_bounded_as_its_parent_and_no_freer_than_a_new_session(home, mode, inherited):
    turn(home, "apple")
    home.harness.modes.set("s", mode)
    assert home.harness.modes.get(home.harness.sessions.fork("s").id) == inherited


def test_a_fork_keeps_its_parents_account(home):
    with ChatServer(Script("From the lab.")) as lab:
        account = home.harness.accounts.add("openai-chat", name="lab", key="x" * 12, url=lab.url, check=False)
        home.run(session_id="s", account_id=account.id)
        assert home.run(session_id=home.harness.sessions.fork("s").id).answer == "From the lab."


def test_a_fork_that_fails_leaves_no_session(home, monkeypatch):
    turn(home, "apple")
    monkeypatch.setattr("harness_core.features.forks.forking.Forker._inherit", lambda *args, **options: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        home.harness.sessions.fork("s")
    assert [session.id for session in home.harness.sessions.list()] == ["s"]
    assert [path.parent.name for path in home.data.glob("sessions/*/*.jsonl") if path.parent.name != "s"] == []


@pytest.mark.parametrize("query", ["cafe", "CAFE\u0301", "strasse"])
def test_a_search_minds_neither_case_nor_accents(home, query):
    home.run("ß" * 200 + " The Café in the Straße. " + "x" * 200, session_id="s")
    [match] = home.harness.sessions.search(query)
    assert "The Café in the Straße." in match.excerpt
