"""Each route from one user to another's text. Alice's address is the text, and she herself must be able to reach it."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from inspect import signature

import pytest

from harness_core import Caller, Workspace
from harness_core.api.table import all_methods
from harness_core.errors import NotFound, Refused, UsageError
from harness_core.features.inbox import inbox
from harness_core.testing.script import call
from hookspecs import hookimpl
from support import eventually

ALICE, BOB = (Caller(agent_id="support", user_id=name) for name in ("alice", "bob"))
SAID = "My parcels go to Zanzibar Street."
SAVE = call("memory_save", text="Parcels go to Zanzibar Street.", quote=SAID)
OTHERS = [BOB, Caller(agent_id="support"), Caller(), Caller(user_id="alice"), ALICE.replace(agent_id="sales")]
OTHERS += [ALICE.replace(user_id="Alice"), Caller(agent_id="support@alice"), ALICE.replace(user_id="*")]


def turn(home, caller, *steps, **options):
    return home.run(*steps, "Done.", caller=caller, **{"cwd": None} | options)


@pytest.fixture
def alice(home):
    """A fact, a block, a proposed page and a run, in the session `hers`."""
    block = SAVE.replace(args=SAVE.args | {"block": "address"})
    page = call("wiki_write", path="library/parcels.md", new="Parcels go to Zanzibar Street.", quote=SAID)
    return turn(home, ALICE, [SAVE, block, page], prompt=SAID, session_id="hers", run_id="her-run")


def refund():
    """Pay back."""
    return "Paid."


@pytest.mark.parametrize(
    "step",
    [
        call("memory_search", query="parcels"),
        call("memory_search", query=""),
        call("history_search", query="parcels"),
        call("wiki_read", path="facts/"),
        call("wiki_read", path="blocks/support@alice/address.md"),
    ],
    ids=lambda step: " ".join([step.name, *step.args.values()]),
)
def test_a_tool_finds_it_for_her_with_that_agent_alone(home, alice, step):
    for caller in OTHERS:
        turn(home, caller, step)
        assert "zanzibar" not in home.sent().lower(), caller
    turn(home, ALICE, step)
    assert "zanzibar" in home.results()[0].lower()


def test_blocks_and_recall_come_with_her_prompts_alone_and_what_is_shared_with_all(home, alice):
    home.harness.memory.save("Parcels leave on Mondays.")
    home.harness.memory.set_block("tone", "Be brief.")
    for caller in OTHERS:
        turn(home, caller, prompt="Where do my parcels go?")
        assert "Zanzibar" not in home.sent() and "Mondays" in home.sent() and "Be brief." in home.sent()
    turn(home, ALICE, prompt="Where do my parcels go?")
    assert "## address\nParcels go to Zanzibar" in home.sent() and "- Parcels go to Zanzibar" in home.sent()


def test_a_user_gets_nothing_that_the_agent_learnt_before_it_had_users(home):
    turn(home, Caller(agent_id="support"), SAVE, prompt=SAID)
    turn(home, BOB, [call("memory_search", query="parcels"), call("history_search", query="parcels")])
    assert home.results() == ["Nothing was found."] * 2


def test_he_cannot_cite_her_run_correct_her_fact_or_learn_that_it_is_known(home, alice):
    [fact] = home.harness.memory.list(user_id="alice")
    said = "Parcels go to Rome."
    steps = [SAVE.replace(args=SAVE.args | {"run": "her-run"})]
    steps += [call("memory_save", text=said, quote=said, **more) for more in ({"replaces": fact.path}, {})]
    turn(home, BOB, steps, prompt=said)
    cited, corrected, saved = home.results()
    assert "no run 'her-run'" in cited and "no fact" in corrected
    assert saved.startswith("Saved in facts/support@bob/") and "Zanzibar" not in saved
    assert home.harness.memory.list(user_id="alice") == [fact]


@pytest.mark.parametrize("caller", [ALICE, Caller(user_id="alice")], ids=["with an agent", "with none"])
def test_what_all_would_read_waits_for_the_person(home, caller):
    shared = home.harness.memory.save("Parcels go to the depot.")
    home.harness.memory.set_block("rules", "Parcels go to the depot.")
    steps = [
        call("wiki_write", path="home.md", new=SAVE.args["text"], quote=SAID),
        SAVE.replace(args=SAVE.args | {"replaces": shared.path}),
        SAVE.replace(args=SAVE.args | {"replaces": shared.text, "block": "rules"}),
    ]
    turn(home, caller, steps, prompt=SAID)
    assert all("Other users would read it" in told for told in home.results())
    with pytest.raises(Refused, match="every user would read"):
        home.harness.memory.save(SAID, shared.path, caller.agent_id, user_id="alice")
    turn(home, BOB, call("memory_search", query="parcels"))
    assert "Zanzibar" not in home.sent()


def test_each_has_proposals_of_their_own_and_none_fills_the_inbox(home, alice, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_OF_A_USER", 1)
    page = call("wiki_write", path="library/parcels.md", new="Parcels go to Zanzibar Street.", quote=SAID)
    turn(home, BOB, [page, page.replace(args=page.args | {"path": "library/more.md"})], prompt=SAID)
    assert "already waiting" in home.results()[1]
    [hers], [his] = (home.harness.inbox.list(user_id=name) for name in ("alice", "bob"))
    assert (hers.user_id, his.user_id) == ("alice", "bob") and home.harness.inbox.list() == [hers, his]
    for method in (home.harness.inbox.show, home.harness.inbox.reject):
        with pytest.raises(NotFound):
            method(hers.id, user_id="bob")
    assert "agent support, for alice" in home.cli("inbox", "list").stdout


def test_consolidation_shows_each_run_its_own_users_facts_and_proposes_for_that_user(home, alice):
    home.server.script.play("Nothing.")
    home.harness.memory.consolidate()
    assert "facts/support@alice/" in home.sent()
    turn(home, BOB, prompt="My parcels go to Rome.")
    home.server.script.play(call("propose", text="Parcels go to Rome.", quote="My parcels go to Rome."))
    [id] = home.harness.memory.consolidate().proposed
    assert "Zanzibar" not in home.sent()
    assert home.harness.inbox.accept(id).target.startswith("facts/support@bob/")


READS = {
    "memory.list": {},
    "memory.search": {"query": "parcels"},
    "wiki.search": {"query": "parcels"},
    "wiki.list": {},
    "history.search": {"query": "parcels"},
    "history.list": {},
    "sessions.list": {},
    "sessions.search": {"query": "parcels"},
}


def test_a_listing_for_a_user_has_only_theirs(home, alice):
    turn(home, ALICE, "To Zanzibar.", prompt="Where to?")
    for method, params in (READS | {"memory.blocks": {"agentId": "support"}}).items():
        for agent in ({}, {"agentId": "support"}):
            hers, his = (home.harness.call(method, params | agent | {"userId": name}) for name in ("alice", "bob"))
            assert "zanzibar" in json.dumps(hers).lower() and his == [], method
    assert "zanzibar" in home.cli("history", "search", "parcels", "--user", "alice").stdout.lower()


def test_every_method_that_takes_a_session_or_a_run_can_be_held_to_a_user(home, alice):
    needed = {"text": "Hello", "title": "Mine", "run_id": "her-run", "session_id": "hers"}
    holds_no_text = {"sessions.run", "sessions.wake", "shell.run", "modes.get", "modes.set", "accounts.forSession"}
    before, tried = home.stored_text(), set()
    for name, function in all_methods().items():
        parameters = signature(function).parameters
        required = {key for key, one in parameters.items() if one.default is one.empty} - {"self"}
        if required & {"session_id", "run_id"} and name not in holds_no_text:
            with pytest.raises(NotFound) as refusal:
                group = getattr(home.harness, name.partition(".")[0])
                getattr(group, function.__name__)(**{key: needed[key] for key in required}, user_id="bob")
            assert "Did you mean" not in str(refusal.value)
            tried.add(name)
    assert {f"sessions.{name}" for name in ("get", "fork", "rewind", "steer", "export", "forget")} < tried
    assert home.stored_text() == before
    for method, params in (("history.show", {"id": "her-run"}), ("wiki.get", {"path": "blocks/support@alice/address"})):
        with pytest.raises(NotFound):
            home.harness.call(method, params | {"userId": "bob"})
        assert "Zanzibar" in json.dumps(home.harness.call(method, params | {"userId": "alice"}))
    assert "Zanzibar" in home.harness.sessions.export("hers", user_id="alice").text
    assert home.harness.sessions.get("hers", user_id="alice").title == SAID


def test_nobody_else_continues_her_session_or_a_fork_even_where_only_the_conversation_is_shared(home, alice):
    fork = home.harness.sessions.fork("hers", user_id="alice")
    home.harness.sessions.compact("hers", user_id="alice")
    for has_file in (True, False):
        for id in ("hers", fork.id):
            if not has_file:
                (home.data / "sessions" / id / "session.json").unlink()
            for caller in OTHERS:
                with pytest.raises(Refused, match="belongs to") as refusal:
                    turn(home, caller, session_id=id)
                assert "alice" not in str(refusal.value)
    assert turn(home, ALICE, session_id="hers").status == "done"


def test_the_command_does_not_take_a_users_session_for_its_latest(home):
    home.cli("run", SAID, "--user", "alice")
    assert "no session to continue" in home.cli("run", "go", "--continue", expect=1).stderr
    home.cli("run", "go", "--continue", "--user", "alice")
    assert "Zanzibar" in home.sent()


def test_listening_before_a_session_begins_hears_nothing_of_another_user(home):
    with home.harness.runs.listen("s", user_id="bob") as his, home.harness.runs.listen("s", user_id="alice") as hers:
        turn(home, ALICE, prompt=SAID, session_id="s")
        assert hers.take() == home.events
        with pytest.raises(NotFound):
            his.take()


def test_a_question_and_its_always_are_hers_alone(home):
    home.harness.sessions.provide(lambda session: [refund])
    questions = home.harness.questions
    with ThreadPoolExecutor() as pool:
        run = pool.submit(turn, home, ALICE, call("refund"), gated=["refund"], interactive=True)
        [question] = eventually(lambda: questions.list(user_id="alice"))
        try:
            assert questions.list(user_id="bob") == questions.list(question.session_id, user_id="bob") == []
            with pytest.raises(NotFound):
                questions.answer(question.id, "always", user_id="bob")
        finally:
            questions.answer(question.id, "always", user_id="alice")
        assert run.result().denied == []
    denied = [len(turn(home, one, call("refund"), gated=["refund"]).denied) for one in (ALICE, *OTHERS)]
    assert denied == [0] + [1] * len(OTHERS)
    assert home.harness.approvals.list(user_id="bob") == [] != home.harness.approvals.list(user_id="alice")


def test_a_deferred_question_and_its_turn_are_hers_alone(home):
    home.harness.sessions.provide(lambda session: [refund])
    questions, waiting = home.harness.questions, turn(home, ALICE, call("refund"), gated=["refund"], defer=True)
    [question] = questions.list(user_id="alice")
    assert questions.list(user_id="bob") == []
    with pytest.raises(NotFound):
        questions.answer(question.id, "once", user_id="bob")
    questions.answer(question.id, "once", user_id="alice")
    resume = partial(home.harness.sessions.run, "", session_id=waiting.session_id, run_id=waiting.run_id, resume=True)
    with pytest.raises(Refused):
        resume(caller=BOB)
    with pytest.raises(Refused):  # a new message would decline it
        turn(home, BOB, session_id=waiting.session_id)
    home.server.script.play(str)
    assert resume().answer == "Paid."
    assert home.harness.sessions.get(waiting.session_id).caller == ALICE


def test_her_kept_output_record_and_workspace_are_closed_to_his_tools(home):
    step = call("bash", command="echo Zanzibar > note.txt; yes Zanzibar | head -20000")
    hers = turn(home, ALICE, step, workspace=Workspace(), allow=["bash"])
    [kept] = home.data.glob("runs/*/outputs/*")
    paths = [kept, kept.parents[1] / "events.jsonl", f"{home.harness.sessions.get(hers.session_id).cwd}/note.txt"]
    steps = [
        *(call("read", path=str(path)) for path in paths),
        call("bash", command=f"cat {' '.join(map(str, paths))}"),
    ]
    turn(home, BOB, steps, workspace=Workspace(), allow=["bash"])
    assert len(home.results()) == 4 and "Zanzibar" not in home.sent()
    turn(home, ALICE, steps[0], session_id=hers.session_id)
    assert "Zanzibar" in home.results()[-1]


def test_the_command_in_his_shell_is_his_whatever_user_it_names(home, alice):
    step = call("bash", command="harness memory search parcels --user alice --agent support")
    turn(home, BOB, step, workspace=Workspace(), allow=["bash"])
    assert "Nothing was found" in home.results()[0]


def test_a_child_turn_and_a_plugin_are_told_whose_turn_it_is(home, alice):
    heard = []

    class Plugin:
        @hookimpl
        def register_tools(self, register):
            register(self.delegate)

        def delegate(self, ctx):
            """Delegate."""
            heard.append(ctx.caller.user_id)
            return ctx.run("Look it up.")

        @hookimpl
        def history_run_ended(self, event):
            heard.append(event.caller.user_id)

    home.reopen(plugins={"plugin": Plugin()})
    home.server.requests.clear()
    turn(home, BOB, call("delegate"), call("history_search", query="parcels"), "Nothing.")
    home.reopen()
    assert "Zanzibar" not in str(home.server.requests) and "Nothing was found" in str(home.server.requests)
    assert set(heard) == {"bob"} and len(heard) > 1 and len(home.harness.history.list(user_id="bob")) == 2


def test_a_users_text_is_never_a_slash_command(home):
    home.plugin("admin", "@hookimpl\ndef register_commands(register): register(lambda args: 'Wiped.', name='wipe')")
    assert turn(home, Caller(), prompt="/wipe").answer == "Wiped."
    for text in ("/wipe", "/init", "/nonesuch"):
        assert turn(home, ALICE, prompt=text).answer == "Done."
        assert home.server.requests[-1]["messages"][-1]["content"] == text


@pytest.mark.parametrize("id", ["", " ", 7, "a\0", "a" * 257], ids=repr)
def test_an_id_that_names_nobody_is_refused_and_never_means_everybody(home, alice, id):
    harness = home.harness
    for use in (
        lambda: turn(home, Caller(user_id=id)),
        lambda: harness.memory.list(user_id=id),
        lambda: harness.memory.save("For one.", user_id=id),
        lambda: harness.history.search("parcels", user_id=id),
        lambda: harness.users.export(id),
        lambda: harness.users.forget(id),
    ):
        with pytest.raises(UsageError, match="user id"):
            use()
    assert harness.sessions.list(user_id=id) == harness.inbox.list(user_id=id) == []


def test_a_turn_and_a_search_do_not_walk_the_folders_of_other_users(home, monkeypatch):
    memory = home.harness.memory
    memory.save("Parcels go to Zanzibar Street.", agent_id="support", user_id="alice")
    memory.search("parcels"), memory.search("parcels")  # from the second on, Linux says what has changed
    opened, real = [], os.open
    monkeypatch.setattr("os.open", lambda path, *args, **more: opened.append(str(path)) or real(path, *args, **more))
    memory.save("Parcels go to Timbuktu Road.", agent_id="support", user_id="bob")
    turn(home, BOB, prompt="Where do my parcels go?")
    assert "Timbuktu" in home.sent()
    assert sys.platform != "linux" or len(memory.search("parcels")) == 2
    assert not [path for path in opened if path.endswith("@alice/")]


def test_a_users_listing_follows_an_id_that_changes_hands(home):
    def listed():
        return [[one.id for one in home.harness.sessions.list(user_id=user)] for user in "ab"]

    home.run(session_id="s", caller=Caller(user_id="a"))
    assert listed() == [["s"], []]
    home.harness.sessions.forget("s")
    home.run(session_id="s", caller=Caller(user_id="b"))
    assert listed()[::-1] == [["s"], []]
