"""What is stored stays in proportion to what was said."""

import json
import shutil
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_core.agent import runs
from harness_core.agent.deltas import packed, unpacked
from harness_core.errors import StorageError
from harness_core.ports.transcripts import FileTranscriptStore, PartUpdate
from harness_core.run_events import RunEvent
from harness_core.storage.journal import Journal
from harness_core.storage.names import iso_time
from harness_core.testing.loopback import QuietHandler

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
                assert "content" not in data or heard.acquire(timeout=10)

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
    assert one.samefile(other)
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
    read, load = [], runs.load
    monkeypatch.setattr(runs, "load", lambda path, kind: read.append(path) or load(path, kind))
    assert [run.id for run in home.harness.history.list(3)] == ["synced", own, "Chat 8"]
    assert [run.id for run in home.harness.history.list(1, "a")] == ["Chat 8"]
    assert len(read) == 1 + 3 + 1
