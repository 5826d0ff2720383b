"""Search by meaning, with the real model. `.ci/setup.d/45-semantic.sh` installs what it needs."""

import os
import threading
from importlib.util import find_spec

import pytest

from harness_core.search import semantic
from harness_core.search.index import Corpus, Index
from harness_core.testing.script import call
from support import eventually

CAR, JOB = "My car is a blue Volvo.", "I work at Acme."


@pytest.fixture
def home(home, monkeypatch):
    if packages := os.environ.get("SEMANTIC_PACKAGES"):
        monkeypatch.syspath_prepend(packages)
        (home.folder / "sitecustomize.py").write_text(f"import sys; sys.path.append({packages!r})")
        monkeypatch.setenv("PYTHONPATH", str(home.folder))
    if not find_spec("onnxruntime"):
        pytest.skip("needs the [semantic] extra")
    monkeypatch.delenv("HARNESS_SEMANTIC")
    return home


def texts(hits):
    return [hit.text for hit in hits]


def backlog(home):
    return Index(home.harness.roots).use("pages", Corpus.backlog)


def test_a_synonym_finds_its_fact_and_its_message(home):
    memory = home.harness.memory
    car, _ = memory.save(CAR), memory.save(JOB)
    memory.save("My other vehicle is a truck.", agent_id="other")
    said = [{"role": "user", "text": "The physician gave me pills."}]
    home.harness.call("history.import", {"runs": [{"id": "a", "startedAt": "2024-01-01", "messages": said}]})
    assert texts(memory.search("automobile", agent_id="me")) == [CAR]
    assert texts(home.harness.history.search("doctor")) == [said[0]["text"]]
    assert memory.search("photosynthesis") == memory.search("") == []
    (home.data / "index.sqlite").write_bytes(b"junk" * 5000)
    assert CAR in home.cli("memory", "search", "automobile").stdout
    home.run(prompt="Which automobile do I drive?")
    assert CAR in home.sent() and JOB not in home.sent()
    memory.forget(car.path)
    assert memory.search("automobile", agent_id="me") == []


def test_the_newer_fact_ranks_first_by_meaning_too(home):
    home.harness.memory.save(JOB)
    newer = home.harness.memory.save("Since March I work at Globex.")
    assert texts(home.harness.memory.search("Who is my employer?")) == [newer.text, JOB]


def test_a_person_sees_progress_and_nothing_is_embedded_twice(home, monkeypatch, caplog):
    monkeypatch.setattr(semantic, "_REPORT_EVERY", 0)
    said = [{"role": "user", "text": f"Message {n}"} for n in range(40)]
    for id in "ab":
        home.harness.call("history.import", {"runs": [{"id": id, "startedAt": "2024-01-01", "messages": said}]})
    assert caplog.messages == [f"Indexing by meaning: {done} of 40 passages." for done in (32, 40, 32, 40)]


def test_a_turn_ends_while_indexing_is_stuck(home, monkeypatch):
    home.harness.memory.save(JOB)
    assert home.harness.memory.search("job")
    home.harness.memory.save(CAR)
    monkeypatch.setattr(semantic, "_IN_A_SEARCH", -1)
    free, embed_batch = threading.Event(), semantic.Semantic._embed_batch
    monkeypatch.setattr(semantic.Semantic, "_embed_batch", lambda *given: free.wait() and embed_batch(*given))
    try:
        assert CAR in home.result_of(call("memory_search", query="Volvo")) and backlog(home)
    finally:
        free.set()
    eventually(lambda: not backlog(home))


def test_without_the_model_words_still_find(home, monkeypatch):
    monkeypatch.setenv("HARNESS_SEMANTIC", str(home.work))
    home.cli("memory", "save", CAR)
    done = home.cli("memory", "search", "Volvo")
    assert CAR in done.stdout and "Searching by words alone" in done.stderr
