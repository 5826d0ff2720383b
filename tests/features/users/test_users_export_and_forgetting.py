import errno
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_core import Attachment, Caller, FileConversationStore, FileTranscriptStore, Harness
from harness_core.agent.runs import Runs
from harness_core.errors import Conflict, NotFound, Refused, StorageError
from harness_core.storage.files import locked
from harness_core.testing.script import call
from hookspecs import hookimpl
from support import Home, eventually

WORDS = {"alice@example.com": "zanzibar", "bob": "timbuktu"}
ALICE, BOB = WORDS


def on_disk(home):
    """The name and content of every file, in both roots and the workspaces."""
    files = (path for path in home.folder.rglob("*") if not path.is_relative_to(home.folder / "sources"))
    return b"".join(bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in files).lower()


def turn(home, user, *steps, agent="support", **options):
    options = {"prompt": f"My parcels go to {WORDS[user]}.", "cwd": None} | options
    return home.run(*steps, "Done.", caller=Caller(agent_id=agent, user_id=user), **options)


def save(user, tool="memory_save", **more):
    said = f"My parcels go to {WORDS[user]}."
    return call(tool, **{"text" if tool == "memory_save" else "new": said[3:], "quote": said}, **more)


def imported(home, user, id):
    run = {"id": id, "startedAt": "2024-01-01", "messages": [{"role": "user", "text": f"Old {WORDS[user]} parcels"}]}
    home.harness.call("history.import", {"runs": [run], "userId": user})


def fill(home, user):
    """One of each thing that can be held of a user."""
    word, harness, id = WORDS[user], home.harness, f"of-{user[:3]}"
    steps = [save(user), save(user, block="address"), save(user, "wiki_write", path="library/a.md")]
    steps.append(call("update_tasks", tasks=[{"text": word, "status": "pending"}]))
    turn(home, user, steps, session_id=id, attachments=[Attachment(data=word.encode(), name="a.txt")])
    turn(home, user, save(user), agent=None)
    turn(home, user, call("bash", command=f"echo {word} > $XDG_CACHE_HOME/note"), tools=["bash"], allow=["bash"])
    harness.sessions.fork(id)
    assert turn(home, user, call("bash", command=word), tools=["bash"], defer=True, session_id=id).status == "waiting"
    harness.sessions.steer(id, f"Steering to {word}")
    harness.approvals.add(f"bash(echo {word})", user_id=user)
    harness.wiki.delete(harness.memory.save(f"Once lived in {word}.", user_id=user).path)
    imported(home, user, f"old-{user[:3]}")
    harness.memory.search("parcels")


def test_one_call_exports_and_one_forgets_all_of_a_user_and_nothing_of_another(home):
    for user in WORDS:
        fill(home, user)
    hers, his = (home.harness.users.export(user) for user in WORDS)
    assert "timbuktu" not in json.dumps(hers)
    counts = {name: len(part) for name, part in hers.items() if name != "userId"}
    assert counts == {"sessions": 4, "runs": 5, "approvals": 1, "pages": 4, "inbox": 1}
    assert all("zanzibar" in json.dumps(one) for name in counts for one in hers[name])
    assert "Steering to zanzibar" in json.dumps(hers) and b"zanzibar" in on_disk(home)

    assert "Sessions: 4. Runs: 5. Facts and blocks: 4." in home.cli("users", "forget", ALICE).stdout
    assert b"zanzibar" not in on_disk(home) and ALICE.encode() not in on_disk(home)
    assert json.loads(home.cli("users", "export", BOB).stdout) == his
    assert not any(part for name, part in home.harness.users.export(ALICE).items() if name != "userId")
    assert home.harness.users.forget(ALICE).sessions == []


def test_an_imported_run_that_has_the_id_of_anothers_session_takes_nothing_of_it(home):
    turn(home, BOB, session_id="same")
    imported(home, ALICE, "same")
    his = home.harness.users.export(BOB)
    assert home.harness.users.forget(ALICE).runs == ["same"]
    assert home.harness.users.export(BOB) == his


def test_the_id_of_her_session_leaves_the_audit_log(home):
    turn(home, ALICE, session_id="of-alice")
    turn(home, BOB, session_id="of-bob")
    [log] = home.folder.rglob("audit.jsonl")
    log.write_text(log.read_text() + '{"v":2,"detail":"of-alice"}\n')
    home.harness.users.forget(ALICE)
    assert [json.loads(line)["detail"] for line in log.read_text().splitlines()] == ["", "of-bob", ""]


def test_a_shared_page_that_the_person_accepted_stays_and_is_named(home):
    turn(home, ALICE, save(ALICE, "wiki_write", path="library/a.md"))
    home.harness.inbox.accept(home.harness.inbox.list()[0].id)
    assert home.harness.users.forget(ALICE).kept_pages == home.harness.wiki.list() == ["library/a.md"]


def test_a_plugin_hears_of_each_deletion_and_one_that_cannot_run_loses_the_users_events(home):
    deleted = []

    class Mirror:
        @hookimpl
        def wiki_page_saved(self, event):
            deleted.append((event.path, event.body))

    home.reopen(plugins={"mirror": Mirror()}, events=["order.shipped"])
    home.plugin("late", "@hookimpl\ndef order_shipped(event): 1 / 0\n@hookimpl\ndef memory_saved(event): 1 / 0")
    path = home.harness.memory.save("Lives in zanzibar.", user_id=ALICE).path
    for user, word in WORDS.items():
        home.harness.events.emit("order.shipped", word, caller=Caller(user_id=user))
    home.harness.users.forget(ALICE)
    assert deleted == [(path, None)] and b"zanzibar" not in on_disk(home) and b"timbuktu" in on_disk(home)


def test_forgetting_interrupts_her_turn(home):
    with ThreadPoolExecutor() as pool:
        run = pool.submit(turn, home, ALICE, call("ask_user", question="Which?"), interactive=True)
        eventually(home.harness.questions.list)
        home.harness.users.forget(ALICE)
        assert run.result().status == "interrupted" and b"zanzibar" not in on_disk(home)


def test_forgetting_that_was_cut_short_is_finished_by_calling_again(home, monkeypatch):
    turn(home, ALICE, save(ALICE))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Runs, "erase", lambda self, names: 1 / 0)
        home.harness.users.forget(ALICE)
    home.harness.users.forget(ALICE)
    assert b"zanzibar" not in on_disk(home)


LOOKS = [call(name, query="parcels") for name in ("memory_search", "history_search")]
LOOKS += [call("wiki_read", path=path) for path in ("", "library/a.md")]
OPERATIONS = {
    "remember": lambda home, user, agent, id: turn(home, user, save(user), agent=agent, session_id=id),
    "block": lambda home, user, agent, id: turn(home, user, save(user, block="b"), agent=agent, session_id=id),
    "page": lambda home, user, agent, id: turn(home, user, save(user, "wiki_write", path="library/a.md"), agent=agent),
    "look": lambda home, user, agent, id: turn(home, user, LOOKS, agent=agent, session_id=id),
    "steer": lambda home, user, agent, id: home.harness.sessions.steer(id, WORDS[user], user_id=user),
    "fork": lambda home, user, agent, id: home.harness.sessions.fork(id, user_id=user),
    "events": lambda home, user, agent, id: home.harness.runs.events(id, user_id=user),
    "drop": lambda home, user, agent, id: home.harness.sessions.forget(id, user_id=user),
    "import": lambda home, user, agent, id: imported(home, user, f"old-{user[:3]}"),
    "forget": lambda home, user, agent, id: home.harness.users.forget(user),
}


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(*map(st.sampled_from, (list(OPERATIONS), list(WORDS), ["support", None], ["s", "t"]))),
        min_size=8,
        max_size=12,
    )
)
def test_whatever_two_users_do_neither_sees_or_changes_the_others(operations):
    with (
        tempfile.TemporaryDirectory() as top,
        pytest.MonkeyPatch.context() as patch,
        Home.opened(Path(top), patch) as home,
    ):
        patch.setenv("HARNESS_SEMANTIC", "off")
        for name, user, agent, id in operations:
            [other] = WORDS.keys() - {user}
            theirs = home.harness.users.export(other)
            home.server.requests.clear()
            try:
                result = OPERATIONS[name](home, user, agent, id)
            except (NotFound, Refused) as error:
                result = error
            assert WORDS[other] not in repr([result, home.server.requests, home.harness.users.export(user)])
            assert home.harness.users.export(other) == theirs
            assert name != "forget" or WORDS[user].encode() not in on_disk(home)


def test_forgetting_takes_what_a_killed_writer_left(home, monkeypatch):
    turn(home, ALICE, session_id="s")
    with monkeypatch.context() as patched:  # as if it died before the rename
        patched.setattr("os.replace", lambda source, target: None)
        home.harness.sessions.steer("s", "To zanzibar")
        home.harness.approvals.add("bash(echo zanzibar)", user_id=ALICE)
    home.harness.users.forget(ALICE)
    assert b"zanzibar" not in on_disk(home)


def test_forgetting_is_not_thrown_by_a_turn_that_begins_meanwhile(home, monkeypatch):
    turn(home, ALICE)
    [cache], unlink = home.folder.glob("**/cache/runs/*"), os.unlink
    names = (f"note-{number}" for number in count())
    monkeypatch.setattr("os.unlink", lambda *args, **more: (unlink(*args, **more), (cache / next(names)).touch()))
    assert home.harness.users.forget(ALICE).runs
    monkeypatch.setattr("os.unlink", unlink)


def test_an_import_that_is_cut_short_can_be_finished_or_forgotten(home, monkeypatch):
    def cut_short(id):
        with monkeypatch.context() as patched:  # as if it died before the messages were in place
            patched.setattr("os.replace", lambda old, new: new.name == "events.jsonl" or os.rename(old, new))
            imported(home, ALICE, id)

    cut_short("a")
    imported(home, ALICE, "a")
    assert home.harness.history.search("zanzibar")
    cut_short("b")
    assert home.harness.users.forget(ALICE).runs == ["a", "b"] and b"zanzibar" not in on_disk(home)


def test_forgetting_that_fails_at_every_step_once_is_finished_by_trying_again(home, monkeypatch):
    (home.work / "notes").write_text("zanzibar")
    home.run(
        call("read", path="notes"),
        call("write", path="notes", content=""),
        "Done.",
        allow=["write"],
        caller=Caller(user_id=ALICE),
    )
    assert any(home.state.glob("checkpoints/*/*"))
    failed = set()

    def once(function):
        def failing(path, **options):
            if (function, path) in failed or not str(path).startswith(str(home.data.parent)):
                return function(path, **options)
            failed.add((function, path))
            raise OSError(errno.EIO, "Input/output error")

        return failing

    with monkeypatch.context() as patch:
        for name in ("listdir", "scandir", "unlink"):
            patch.setattr(os, name, once(getattr(os, name)))
        for _ in range(200):
            with suppress(StorageError, OSError):
                home.harness.users.forget(ALICE)
                break
    assert b"zanzibar" not in on_disk(home) and not any(home.state.glob("checkpoints/*/*"))


def test_a_user_whose_only_turn_died_as_its_record_opened_is_forgotten(home, monkeypatch):
    def die(*args, **options):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("harness_core.agent.record.save", die)
        home.run(caller=Caller(user_id="zanzibar@example.com"))
    assert "zanzibar" in home.stored_text()
    home.reopen()
    home.harness.users.forget("zanzibar@example.com")
    assert "zanzibar" not in home.stored_text()


@pytest.mark.parametrize("work", ["fork", "import"])
def test_work_that_is_killed_before_its_first_record_leaves_nothing(home, monkeypatch, work):
    def die(old, new):
        if new.name in ("run.json", "session.json"):
            os.link(old, f"{old[:-5]}{'01'[old[-5] == '0']}.tmp")  # a kill would not have cleared it away
            raise KeyboardInterrupt
        os.rename(old, new)

    turn(home, ALICE, session_id="s")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("os.replace", die)
        home.harness.sessions.fork("s") if work == "fork" else imported(home, ALICE, "old")
    home.harness.users.forget(ALICE)
    assert b"zanzibar" not in on_disk(home) and b"alice" not in on_disk(home)


def test_an_id_that_another_machine_has_given_to_someone_else_is_theirs(home, tmp_path_factory):
    shared = tmp_path_factory.mktemp("stores")
    stores = {"conversations": FileConversationStore(shared), "transcripts": FileTranscriptStore(shared)}
    home.reopen(**stores)
    here = home.harness
    with Harness(shared / "data", shared / "state", **stores) as other:
        turn(home, ALICE, session_id="s")
        other.sessions.run("More.", session_id="s", caller=Caller("support", user_id=ALICE))
        assert not here.history.prune(0, sessions=True, dry_run=True).sessions
        other.users.forget(ALICE)
        other.sessions.run("To timbuktu.", session_id="s", caller=Caller("support", user_id=BOB))

        for read in (here.sessions.get, here.transcripts.get, here.sessions.fork, here.sessions.forget):
            with pytest.raises(NotFound):
                read("s", user_id=ALICE)
        assert not here.sessions.search("timbuktu", user_id=ALICE)
        assert "timbuktu" not in str(here.users.export(ALICE))
        here.users.forget(ALICE)
        assert b"zanzibar" not in on_disk(home)
        turn(home, BOB, session_id="s")
        assert home.sent().count("timbuktu") == 2 and len(here.transcripts.get("s", user_id=BOB).parts) == 4


def test_a_shared_store_says_whose_a_session_is_without_its_messages(home, tmp_path_factory, monkeypatch):
    shared = tmp_path_factory.mktemp("stores")
    stores = {"conversations": FileConversationStore(shared), "transcripts": FileTranscriptStore(shared)}
    home.reopen(**stores)
    here = home.harness
    with Harness(shared / "data", shared / "state", **stores) as other:
        turn(home, ALICE, session_id="s")
        with monkeypatch.context() as patched:
            patched.delattr(FileConversationStore, "get")
            assert here.transcripts.get("s", user_id=ALICE).parts
        other.sessions.forget("s")
        his = other.sessions.run("To timbuktu.", session_id="s", caller=Caller("support", user_id=BOB))
        other.sessions.rewind("s", his.run_id)
        assert not stores["conversations"].get("s")

        with pytest.raises(NotFound):
            here.transcripts.get("s", user_id=ALICE)
        with pytest.raises(Refused, match="another user"):
            turn(home, ALICE, session_id="s")
        here.users.forget(ALICE)
        assert other.transcripts.get("s", user_id=BOB).parts


def test_a_turn_in_another_process_stops_forgetting_before_anything_goes(home):
    for id in ("a", "b"):
        turn(home, BOB, session_id=id)
    with locked(home.harness.roots.sessions / "b/turn"), pytest.raises(Conflict):
        home.harness.users.forget(BOB)
    assert len(home.harness.sessions.list()) == len(home.harness.history.list()) == 2
