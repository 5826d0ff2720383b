"""What is forgotten is in no byte, and no name, of either root."""

import os
import shutil

import pytest

from harness_core.agent.catalog import SessionCatalog
from harness_core.errors import NotFound, StorageError
from harness_core.host.events import EventBus
from harness_core.testing.script import call

SAID = "My locker code is zanzibar77, and my rival is quetzal."
FACT = "Locker code is zanzibar77."
FAILING = """
@hookimpl
def memory_saved(event): print(event); raise ValueError(event.body)
@hookimpl
def wiki_page_saved(event): raise ValueError(event.path)
@hookimpl
def history_run_ended(event): print(event.answer); raise ValueError(event.answer)
"""


def holding(home, word):
    paths = (path for root in (home.data, home.state) for path in root.rglob("*"))
    found = (p for p in paths if word in p.name or (p.is_file() and word.encode() in p.read_bytes().lower()))
    return [str(path.relative_to(home.data.parent)) for path in found]


def search(home):
    return home.harness.history.search("zanzibar77"), home.harness.memory.search("zanzibar77")


def test_a_forgotten_session_leaves_nothing_and_takes_no_other(home):
    home.plugin("failing", FAILING)
    home.run("Kept.", prompt="Another talk, of aardvarks.", session_id="other")
    (home.work / "long").write_text("zanzibar77\n" * 50_000)
    proposal = call("memory_save", text="Rival zanzibar77 has 12 cats.", quote=SAID)
    run = home.run(proposal, call("bash", command="cat long"), SAID, prompt=SAID, session_id="A/b", allow=["bash"])
    assert home.harness.inbox.list() and search(home)[0] and home.part(EventBus).wait()
    (home.part(SessionCatalog).folder("A/b") / ".0123456789abcdef.tmp").write_text(SAID)
    shutil.copy(home.data / "index.sqlite", home.data / "index.sync-conflict-20240101-120000-ABCDEFG.sqlite")
    assert home.json("sessions", "forget", "A/b") == {"runs": [run.run_id], "pages": []}
    home.reopen()
    assert holding(home, "zanzibar") == []
    assert home.harness.history.search("aardvarks")[0].text == "Another talk, of aardvarks."
    assert home.harness.plugins.show("failing").events.parked == 1


def test_child_runs_and_damaged_records_go_too(home):
    home.plugin("asks", "@hookimpl\ndef register_tools(register):\n    register(ask)\n"
                "def ask(ctx: Context) -> str:\n    'Ask.'\n    return ctx.run('zanzi' + 'bar77')",
                "[permissions]\nmodel = true")  # fmt: skip
    home.run(call("ask"), "Child.", "Done.", session_id="s", allow=["ask"])
    for names in (["run.json"], ["run.json", "events.jsonl"]):
        folder = home.data / "runs" / home.run(prompt=SAID, session_id="s").run_id
        for name in names:
            (folder / name).write_text(SAID)
    (home.data / "sessions/s/session.json").write_text(SAID)
    assert len(home.harness.sessions.forget("s").runs) == 4
    assert holding(home, "zanzibar") == []


def test_a_fact_outlives_its_session_without_the_quotation(home):
    home.plugin("failing", FAILING)
    home.run(call("memory_save", text=FACT, quote=SAID), "Saved.", prompt=SAID, session_id="s")
    [fact] = home.harness.memory.list()
    assert home.harness.sessions.forget("s").pages == [fact.path]
    assert holding(home, "quetzal") == []
    assert home.harness.wiki.get(fact.path).revision == 1 and home.harness.memory.list() == [fact]


def test_a_forgotten_fact_says_which_sessions_hold_its_words(home):
    home.plugin("failing", FAILING)
    home.run(call("memory_save", text=FACT, quote=SAID), "Saved.", prompt=SAID, session_id="source")
    home.run(call("memory_search", query="locker"), "Found.", session_id="recalled")
    home.run(prompt="Try ZANZIBAR77.", session_id="reworded")
    home.run(prompt="Review the code of the locker service.", session_id="unrelated")
    imported = {"id": "Chat 1", "startedAt": "2024-01-01", "messages": [{"role": "user", "text": SAID}]}
    home.harness.call("history.import", {"runs": [imported]})
    assert all(search(home))
    forgotten = home.harness.memory.forget(home.harness.memory.list()[0].path)
    assert forgotten.sessions == ["Chat 1", "recalled", "reworded", "source"]
    assert {path.split("/")[1] for path in holding(home, "zanzibar")} == {"runs", "sessions"}
    for id in forgotten.sessions:
        home.harness.sessions.forget(id)
    assert holding(home, "zanzibar") == [] and not any(search(home))


@pytest.mark.parametrize("is_newer", [False, True])
def test_a_correction_keeps_no_trace_of_the_other_fact(home, is_newer):
    memory, texts = home.harness.memory, ["The code is unknown.", FACT][:: 1 if is_newer else -1]
    old = memory.save(texts[0])
    new = memory.save(texts[1], supersedes=old.path)
    home.cli("memory", "forget", (new if is_newer else old).path)
    assert holding(home, "zanzibar") == []
    [other] = memory.list(superseded=True)
    assert (other.text, bool(other.superseded_by)) == ("The code is unknown.", is_newer)
    assert "an editor" not in [change.by for change in home.harness.wiki.log(other.path)]


def test_a_fact_goes_with_its_copies_its_earlier_names_and_its_proposals(home):
    wiki, memory = home.harness.wiki, home.harness.memory
    home.run(call("memory_save", text=FACT, quote=SAID), "Proposed.", prompt=SAID, session_id="s", unattended=True)
    first = home.data / "wiki" / memory.save(FACT).path
    shutil.copy(first, first.with_name("locker (Dana's conflicted copy 2024-01-01).md"))
    shutil.copy(log := home.data / "wiki/.history/log.jsonl", log.with_name("log.sync-conflict-20240101-1-A.jsonl"))
    first.rename(first.with_name("locker.md"))
    wiki.save("library/gym.md", f"# Gym\n{FACT}")
    said = home.cli("memory", "forget", "facts/locker").stdout
    assert "harness sessions forget s" in said and "library/gym.md" in said
    assert home.harness.inbox.list() == [] and wiki.list() == ["library/gym.md"]
    assert len([path for path in holding(home, "zanzibar") if path.startswith("data/wiki")]) == 2


def test_deleting_can_be_undone_and_forgetting_cannot(home):
    wiki, path = home.harness.wiki, home.harness.memory.save(FACT).path
    wiki.delete(path)
    wiki.undo()
    assert FACT in wiki.get(path).body
    wiki.delete(path)
    home.harness.memory.forget(path)
    for attempt in (wiki.undo, lambda: wiki.get(path, 1), lambda: home.harness.memory.forget(path)):
        with pytest.raises(NotFound):
            attempt()
    assert holding(home, "zanzibar") == []
    assert wiki.get(home.harness.memory.save(FACT).path).revision == 1


def test_a_listener_hears_that_a_fact_is_gone(home):
    home.plugin("p", "@hookimpl\ndef wiki_page_saved(event, ctx): (ctx.data_dir / str(event.body)).touch()")
    home.harness.memory.forget(home.harness.memory.save(FACT).path)
    assert (home.state / "plugin-data/p/None").exists() and holding(home, "zanzibar") == []


def test_a_forgotten_session_leaves_no_trace_of_its_calls_to_apps(home):
    def note(text: str) -> str:
        """Take a note."""
        return text

    home.harness.apps.expose("desk", [note])
    for word in ("zanzibar", "timbuktu"):
        home.run(call("mcp_call_tool", connection="desk", tool="note", args={"text": word}), "Done.", session_id=word)
    home.harness.sessions.forget("zanzibar")
    assert [traced.result for traced in home.harness.apps.trace()] == ["timbuktu"]


def test_a_forgotten_fact_takes_the_proposals_that_quote_it(home):
    fact = home.harness.memory.save("My rival is quetzal.")
    home.run(call("memory_save", text="My rival is quetzal, who has 12 cats.", quote="rival"), "Done.", prompt="Rival?")
    assert home.harness.inbox.list()
    home.harness.memory.forget(fact.path)
    assert not home.harness.inbox.list()


@pytest.mark.parametrize("folder", ["data/inbox", "data/wiki/.history/pages", "state/app-traces", "data"])
def test_forgetting_does_not_take_a_folder_that_cannot_be_listed_for_an_empty_one(home, monkeypatch, folder):
    def listdir(path, real=os.listdir):
        if str(path) == str(home.data.parent / folder):
            raise PermissionError(13, "Permission denied")
        return real(path)

    saves = [call("memory_save", text=text, quote=SAID) for text in (FACT, "Rival zanzibar77 has 12 cats.")]
    home.run(saves, "Saved.", prompt=SAID, session_id="s")
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Permission denied"):
        patch.setattr(os, "listdir", listdir)
        home.harness.sessions.forget("s")


def test_forgetting_a_fact_is_finished_by_a_second_try(home, monkeypatch):
    path = home.harness.memory.save(FACT).path
    assert search(home)[1]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("harness_core.search.index.Index.clear", lambda self: 1 / 0)
        home.harness.memory.forget(path)
    home.harness.memory.forget(path)
    assert holding(home, "zanzibar") == []
