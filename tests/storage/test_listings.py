"""One file that cannot be read is named, and hides no other."""

import json

import pytest

from harness_core.errors import StorageError
from harness_core.testing.script import call

CP1252 = "Café au lait.\r\n".encode("cp1252")


def listed(home, *words, naming):
    done = home.cli(*words, "--json")
    assert str(naming) in done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("damage", [b"", CP1252, b'{"version": 2}'])
def test_sessions_and_runs(home, damage):
    runs = [home.run(session_id=id).run_id for id in ("a", "b", "c")]
    (session := home.data / "sessions/a/session.json").write_bytes(damage)
    (run := home.data / f"runs/{runs[1]}/run.json").write_bytes(damage)
    assert [one["id"] for one in listed(home, "sessions", "list", naming=session)] == ["c", "b"]
    assert [one["id"] for one in listed(home, "history", "list", naming=run)] == [runs[2], runs[0]]


def test_the_inbox(home):
    saves = [call("memory_save", text=text, quote=text) for text in ("I like tea", "I like rain")]
    home.run(*saves, "Done.", prompt="I like tea. I like rain.", unattended=True)
    damaged, whole = home.harness.inbox.list()
    (path := home.data / f"inbox/{damaged.id}.json").write_bytes(b"")
    assert [one["id"] for one in listed(home, "inbox", "list", naming=path)] == [whole.id]
    home.harness.inbox.reject(damaged.id)


def test_facts_backlinks_and_the_log(home):
    fact = home.harness.memory.save("See [[library/tea]].")
    (path := home.data / "wiki/facts/old.md").write_bytes(CP1252)
    assert [one["path"] for one in listed(home, "memory", "list", naming=path)] == [fact.path]
    assert listed(home, "wiki", "backlinks", "library/tea", naming=path) == [fact.path]
    assert "library/tea" in home.result_of(call("memory_search", query=""))
    (log := home.data / "wiki/.history/log.jsonl").write_bytes(b"<<<<<<<\n" + log.read_bytes())
    assert len(listed(home, "wiki", "log", naming=f"Line 1 of {log}")) == 1


@pytest.mark.parametrize("page", ["home.md", "blocks/style.md"])
def test_the_person_is_told_once_of_a_page_that_the_prompt_lacks(home, page):
    home.harness.wiki.save(page, "Text.")
    (home.data / "wiki" / page).write_bytes(CP1252)
    home.run(call("ls"), "Done.")
    [notice] = [event.data["message"] for event in home.events if event.type == "context.notice"]
    assert page in notice and "not UTF-8" in notice
    assert page in home.cli("run", "go").stderr and page in home.cli("prompt", "show").stderr


@pytest.mark.parametrize("content", [CP1252, "Tea".encode("utf-16"), b"a" * (2 << 20)], ids=["1252", "16", "large"])
def test_a_page_that_cannot_be_read_is_replaced_or_deleted_and_comes_back_whole(home, content):
    wiki, file = home.harness.wiki, home.data / "wiki/facts/old.md"
    file.parent.mkdir(parents=True)
    file.write_bytes(content)
    with pytest.raises(StorageError, match=r"old\.md"):
        wiki.get("facts/old")
    for change, after in ((lambda: wiki.save("facts/old", "New."), b"New."), (lambda: wiki.delete("facts/old"), None)):
        change()
        assert (file.read_bytes() if file.exists() else None) == after
        wiki.undo()
        assert file.read_bytes() == content
    home.harness.memory.forget("facts/old")
    assert wiki.list() == []


def test_damaged_connections_keep_no_plugin_from_being_listed_or_detached(home):
    (path := home.state / "connections.json").write_text("{")
    assert listed(home, "plugins", "list", naming=path)
    assert home.harness.plugins.detach("web").obstacle
