"""What is stored stays in proportion to what was said."""

import errno
import json
import os
import random
import re
import shutil
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_core.agent import runs
from harness_core.agent.deltas import packed, unpacked
from harness_core.errors import StorageError
from harness_core.ports.transcripts import FileTranscriptStore, PartUpdate
from harness_core.run_events import RunEvent
from harness_core.storage.files import remove_half_written, write_atomic
from harness_core.storage.journal import Journal
from harness_core.storage.names import iso_time
from harness_core.testing.loopback import QuietHandler
from harness_core.testing.script import call
from hookspecs import Caller

ANSWER = " ".join(f"w{n % 97:02}" for n in range(1000))


def size(folder):
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}.values())


def stream(home, on_event=lambda event: None, **options):
    """A turn whose server sends each word only once the one before has been heard, so that none are joined."""
    heard = threading.Semaphore(0)

    class WordByWord(QuietHandler):
        def do_POST(self):
            events = self.server.events(self.rfile.read(int(self.headers["Content-Length"])))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            for data in (*map(json.dumps, events), "[DONE]"):
                self.wfile.write(f"data: {data}\n\n".encode())
                assert "content" not in data or heard.acquire(timeout=60)

    def listen(event):
        on_event(event)
        if event.type == "message.delta":
            heard.release()

    home.server.RequestHandlerClass = WordByWord
    assert home.run(ANSWER, session_id="s", on_event=listen, **options).answer == ANSWER


def test_a_streamed_answer_takes_little_room_and_is_replayed_as_it_was_heard(home):
    home.run(session_id="first")
    home.reopen()
    before, heard, followed = size(home.data), [], []
    feed = home.harness.runs.listen("s")

    def listen(event):
        heard.append(event)
        if event.seq == 500:  # a reader is left in the middle of the file that is then replaced
            followed.extend(feed.take())

    stream(home, listen)
    assert size(home.data) - before < 40_000
    assert sum(event.type == "message.delta" for event in heard) == 1000
    assert followed + feed.take(limit=2000) == heard
    assert home.harness.runs.listen("s", heard[700].cursor).take() == heard[701:]


def test_a_packed_record_goes_on_counting_when_its_turn_is_resumed(home):
    for resume in (False, True):
        stream(home, run_id="r", resume=resume)
    seqs = [event.seq for event in home.harness.runs.listen("s").take(limit=2000)]
    assert seqs == list(range(1, 1007))


@settings(derandomize=True, max_examples=60, database=None)
@given(st.lists(st.tuples(st.sampled_from(["message.delta", "thinking.delta", "x"]), st.text(), st.integers(0, 10**7))))
def test_packing_loses_nothing(drawn):
    events = [
        RunEvent(seq, iso_time(ms / 1000), type, "r", "s", {"text": text})
        for seq, (type, text, ms) in enumerate(drawn, 1)
    ]
    assert list(unpacked(packed(packed(events)))) == events


def test_damaged_pieces_are_an_error_that_names_the_run():
    with pytest.raises(StorageError, match="Event 3 of the run r "):
        list(unpacked([RunEvent(3, iso_time(0), "message.delta", "r", "s", {"text": "ab", "pieces": "AAAA"})]))


def test_a_writer_that_waited_for_a_journal_which_was_replaced_writes_to_the_new_one(tmp_path):
    journal = Journal(tmp_path / "j", int)
    with journal.writing():
        (waiting := threading.Thread(target=journal.append, args=[[2]])).start()
        waiting.join(0.05)
        journal.replace([1])
    waiting.join()
    assert journal.read() == [1, 2]


def test_a_growing_part_stores_only_what_it_gains(tmp_path):
    store = FileTranscriptStore(tmp_path)
    for end in range(0, len(ANSWER) + 12, 12):
        store.upsert_parts("s", [PartUpdate("p", "assistant", "text", ANSWER[:end])])
    assert size(tmp_path) < 2 * len(ANSWER)
    store.upsert_parts("s", [PartUpdate("p", type="tool", content=ANSWER + "!"), PartUpdate("q")])
    assert FileTranscriptStore(tmp_path).get_parts("s") == store.get_parts("s")


def test_runs_share_a_prompt_but_not_its_fate(home):
    first, second = (home.run(session_id=id).run_id for id in "ab")
    one, other = (home.data / f"runs/{id}/context.json" for id in (first, second))
    assert one.samefile(other) and (home.data / "sessions/a/prompt.json").stat().st_nlink == 2
    sent = home.harness.prompt.sent(second)
    home.harness.sessions.forget("a")
    assert home.harness.prompt.sent(second) == sent
    (home.data / f"runs/{home.run().run_id}/context.json").write_text("")
    assert home.harness.prompt.sent(home.run().run_id) == sent


def test_listing_reads_only_the_runs_that_it_gives_and_those_that_are_new_here(home, monkeypatch):
    imported = [{"id": f"Chat {n}", "startedAt": f"{2000 + n}-01-01", "messages": []} for n in range(9)]
    home.harness.call("history.import", {"runs": imported, "agentId": "a"})
    own = home.run().run_id
    synced = shutil.copytree(home.data / f"runs/{own}", home.data / "runs/synced") / "run.json"
    synced.write_text(json.dumps(json.loads(synced.read_text()) | {"id": "synced", "startedAt": "2999"}))
    read, load = [], runs.find
    monkeypatch.setattr(runs, "find", lambda path, kind: read.append(path) or load(path, kind))
    assert [run.id for run in home.harness.history.list(3)] == ["synced", own, "Chat 8"]
    assert [run.id for run in home.harness.history.list(1, "a")] == ["Chat 8"]
    assert len(read) == 1 + 3 + 1


def test_a_page_that_is_saved_often_takes_little_room_and_keeps_every_revision(home):
    wiki, texts = home.harness.wiki, [random.Random(1).randbytes(25_000).hex()]
    for n in range(76):
        texts.append(texts[-1][:n] + f"<{n}>" + texts[-1][n:])
        wiki.save("library/p", texts[-1])
    assert size(home.data / "wiki") < 7 * len(texts[0])
    assert [wiki.get("library/p", n).body for n in range(1, 77)] == texts[1:]
    for _ in range(6):
        wiki.undo()
    assert wiki.get("library/p").body == texts[70]


def test_a_damaged_revision_is_left_as_it_is_and_stops_no_save(home):
    for n in range(1, 20):
        home.harness.wiki.save("library/p", f"text {n}")
        if n == 4:
            (damaged := next(home.data.glob("wiki/.history/pages/*/3.json"))).write_text("{")
    assert damaged.read_text() == "{"
    assert [home.harness.wiki.get("library/p", n).body for n in (2, 9, 19)] == ["text 2", "text 9", "text 19"]


def test_pruning_asks_and_takes_only_old_records_and_forgetting_still_finds_their_quotations(home):
    saving = call("memory_save", text="I like rooibos", quote="I like rooibos a lot")
    old = home.run(saving, "Noted.", prompt="I like rooibos a lot", session_id="s").run_id
    file = home.data / f"runs/{old}/run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"endedAt": "2020-01-01T00:00:00+02:00"}))
    new, [fact] = home.run(session_id="t").run_id, home.harness.memory.list()
    for n in range(9):  # so that the quotation is in a pack too
        home.harness.wiki.save(fact.path, f"{home.harness.wiki.get(fact.path).body}{n}\n")
    assert home.harness.history.search("rooibos")
    assert "Add --yes" in home.cli("history", "prune", "--older-than", "30", expect=2).stderr
    assert home.json("history", "prune", "--older-than", "30", "--dry-run")["runs"] == [old] and file.exists()
    assert home.json("history", "prune", "--older-than", "30", "--yes")["runs"] == [old]
    assert ([run.id for run in home.harness.history.list()], home.harness.history.search("rooibos")) == ([new], [])
    assert "a lot" in home.harness.sessions.get("s").messages[0].text + home.harness.wiki.get(fact.path, 1).body
    assert home.run(session_id="s").status == "done"
    assert old in home.harness.sessions.forget("s").runs
    assert not any("a lot" in home.harness.wiki.get(fact.path, n).body for n in range(1, 11))


def test_pruning_takes_idle_sessions_only_when_told_to_and_none_that_waits(home):
    home.run("Aardvarks.", session_id="idle")
    waiting = home.run(call("bash", command="true"), session_id="waits", defer=True)
    [run] = home.harness.history.prune(0).runs
    assert "and 1 session" in home.cli("history", "prune", "--older-than", "0", "--sessions", expect=2).stderr
    pruned = home.harness.history.prune(0, sessions=True)
    assert (waiting.status, pruned.sessions, "Aardvarks" in home.stored_text()) == ("waiting", ["idle"], False)
    assert [run.id for run in home.harness.history.list()] == [waiting.run_id]
    home.run(session_id="other", run_id=run)
    assert home.harness.sessions.forget("idle").runs == []


def test_pruning_takes_a_run_whose_wait_a_new_message_has_ended(home):
    declined = home.run(call("bash", command="true"), session_id="s", defer=True)
    home.run("Done.", session_id="s")
    assert declined.run_id in home.harness.history.prune(0).runs


def test_pruning_makes_room_before_it_writes_and_holds_the_run_meanwhile(home, monkeypatch):
    events, write = home.harness.roots.run_folder(home.run().run_id) / "events.jsonl", os.write

    def when_full(descriptor, content):
        if events.stat().st_size:
            raise OSError(errno.ENOSPC, "No space left on device")
        with pytest.raises(BlockingIOError), Journal(events, dict).writing(wait=False):  # as a resumed turn would
            pass
        return write(descriptor, content)

    monkeypatch.setattr("os.write", when_full)
    assert home.harness.history.prune(0).runs and not events.parent.exists()


def test_a_prune_that_is_killed_at_its_last_step_leaves_nothing_to_find(home, monkeypatch):
    home.run(prompt="zebra", session_id="s")
    assert home.harness.history.search("zebra")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("os.rmdir", lambda *_, **__: sys.exit())
        home.harness.history.prune(0)
    assert not home.harness.history.search("zebra")
    home.harness.sessions.forget("s")
    assert not [path for path in (home.data / "runs").iterdir() if path.is_dir()]


def test_a_user_whose_runs_and_sessions_were_pruned_is_still_forgotten_whole(home):
    home.run(session_id="chat-of-ann", caller=Caller(user_id="ann@example.com"))
    home.harness.call("history.import", {"runs": [imported("Import of-ann")], "userId": "ann@example.com"})
    assert len(home.harness.history.prune(0, sessions=True).runs) == 2
    home.harness.users.forget("ann@example.com")
    assert "of-ann" not in home.stored_text() and "ann@" not in home.stored_text()


@pytest.mark.parametrize("is_pruned", [False, True])
def test_forgetting_an_imported_run_finds_its_quotations(home, is_pruned):
    home.harness.call("history.import", {"runs": [imported("Old chat")]})
    home.run(call("memory_save", text="Likes rooibos", quote="Rooibos, always", run="Old chat"), "Noted.")
    [fact] = home.harness.memory.list()
    assert "always" in (file := home.data / "wiki" / fact.path).read_text()
    home.harness.history.prune(0, dry_run=not is_pruned)
    assert home.harness.sessions.forget("Old chat").runs == ["Old chat"]
    assert "always" not in file.read_text()


def imported(id):
    return {"id": id, "startedAt": "2020-01-01T00:00:00Z", "messages": [{"role": "user", "text": "Rooibos, always"}]}


def test_doctor_gives_the_sizes(home):
    home.run("x" * 2_000_000)
    sizes = {check["name"]: check["detail"] for check in home.harness.call("harness.doctor")}
    assert re.match(r"1\d\.\d MiB: runs \d\.\d MiB, sessions \d\.\d MiB", sizes["data size"])


def test_a_write_survives_the_sweep_for_what_killed_writers_left(tmp_path, monkeypatch):
    def sweep(descriptor):
        monkeypatch.setattr("os.fsync", lambda descriptor: None)
        remove_half_written(tmp_path, "")

    monkeypatch.setattr("os.fsync", sweep)
    write_atomic(tmp_path / "file", b"whole")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]


def test_a_run_that_is_forgotten_while_it_is_being_pruned_leaves_no_trace(home):
    home.run(session_id="s", caller=Caller(user_id="dana"))
    [run] = home.harness.history.list()
    home.harness.users.forget("dana")
    assert not runs.Runs(home.data).prune(run)
    assert "dana" not in home.stored_text()
