"""A home whose files arrive in any order, that moves, or whose disk or locks hold things up."""

import errno
import os
import shutil
import subprocess
import threading

import pytest

from harness_core import Harness
from harness_core.errors import StorageError
from harness_core.storage.files import locked, write_atomic
from harness_core.testing.script import call
from support import HARNESS, eventually

COPIES = [
    "style.sync-conflict-20240101-120000-ABCDEFG.md",
    "style (Dana's conflicted copy 2024-01-01).md",
    "style (conflicted copy 2024-01-01 120000).md",
    "style_conflict-20240101-120000.md",
]


@pytest.mark.parametrize("kind", ["done", "failed", "imported"])
@pytest.mark.parametrize("share", [None, 0, 0.3])
def test_a_record_that_arrives_after_a_search_is_found(home, kind, share):
    if kind == "imported":
        said = [{"role": "user", "text": "zanzibar " * 50}]
        home.harness.call("history.import", {"runs": [{"id": "a", "startedAt": "2024-01-01", "messages": said}]})
        (home.data / "index.sqlite").unlink()
    else:
        home.run("zanzibar")
    [record] = home.data.glob("runs/*/events.jsonl")
    (run := record.with_name("run.json")).write_text(run.read_text().replace('"done"', '"failed"', kind == "failed"))
    whole = record.read_bytes()
    record.unlink() if share is None else record.write_bytes(whole[: int(len(whole) * share)])
    assert home.harness.history.search("zanzibar") == []
    record.write_bytes(whole)
    assert home.harness.history.search("zanzibar")


def test_consolidation_waits_for_a_record(home):
    record = home.data / f"runs/{home.run().run_id}/events.jsonl"
    record.rename(aside := home.work / "aside")
    home.harness.memory.consolidate()
    aside.rename(record)
    assert home.harness.memory.consolidate().runs == 1


@pytest.mark.parametrize("name", [*COPIES, "style 2.md", "style (1).md", "style-DESKTOP-AB12CD3.md"])
def test_a_conflict_copy_is_no_block(home, name):
    home.harness.memory.set_block("style", "Be brief.")
    home.harness.memory.set_block("conflict-rules", "Be kind.")
    (home.data / "wiki/blocks" / name).write_text("Be florid.")
    home.run()
    assert "Be brief." in home.sent() and "Be kind." in home.sent() and "florid" not in home.sent()
    assert any(name in event.data["message"] for event in home.events if event.type == "context.notice")
    home.harness.wiki.delete(f"blocks/{name}")


@pytest.mark.parametrize("name", COPIES)
def test_a_conflict_copy_is_no_fact(home, name):
    fact = home.harness.memory.save("Likes tea.")
    shutil.copy(home.data / "wiki" / fact.path, home.data / "wiki/facts" / name)
    memory = home.harness.memory
    assert [one.path for one in memory.list()] == [one.path for one in memory.search("tea")] == [fact.path]


def test_history_that_arrives_before_its_page_logs_no_edit(home):
    ours, root = home.harness.wiki, home.data / "wiki"
    with Harness(home.folder / "far/data", home.folder / "far/state") as far:
        theirs = far.roots.data / "wiki"
        for text, shown in (("one", []), ("two", ["one"])):
            far.wiki.save("page.md", text)
            shutil.copytree(theirs / ".history", root / ".history", dirs_exist_ok=True)
            assert ours.log("page.md") == far.wiki.log("page.md")
            assert [ours.get(path).body for path in ours.list()] == shown
            shutil.copy(theirs / "page.md", root / "page.md")
            assert ours.get("page.md") == far.wiki.get("page.md")
    (root / "page.md").write_text("one")
    assert (ours.get("page.md").revision, ours.get("page.md").by) == (3, "an editor")
    (root / "page.md").unlink()
    assert ours.log("page.md")[0].action == "delete"


def test_a_page_that_is_behind_its_history_can_be_saved(home):
    wiki = home.harness.wiki
    for text in ("one", "two"):
        wiki.save("page.md", text)
    (file := home.data / "wiki/page.md").write_text("one")
    os.utime(file, (0, 0))
    assert wiki.save("page.md", "three").revision == 3
    assert (file.read_text(), wiki.get("page.md", 2).body) == ("three", "two")


def test_reading_goes_on_with_a_full_disk_and_a_pending_change(home, monkeypatch, caplog):
    def full(source, target, replace=os.replace):
        if (home.data / "wiki/.history/pending.json").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    wiki, memory = home.harness.wiki, home.harness.memory
    wiki.save("page.md", "one")
    (home.data / "wiki/edited.md").write_text("By hand.")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        with pytest.raises(StorageError, match="The change is recorded"):
            wiki.save("page.md", "two")
        assert [wiki.get(path).body for path in wiki.list()] == ["By hand.", "one"]
        assert (len(wiki.log("page.md")), memory.list(), memory.blocks()) == (2, [], [])
    assert "No space left" in caplog.text and wiki.get("page.md").body == "two"


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_killed_run_is_settled_in_a_home_that_has_moved(home, how):
    home.server.script.play(call("bash", command="touch began; while [ -e began ]; do sleep 0.1; done"))
    with subprocess.Popen([*HARNESS, "run", "go", "--allow=bash"], stdin=subprocess.DEVNULL) as process:
        try:
            eventually((home.work / "began").exists, 60)
        finally:
            process.kill()
            (home.work / "began").unlink(missing_ok=True)
    for socket in home.state.glob("run/*.sock"):
        socket.unlink()
    how(home.data.parent, moved := home.folder / "moved")
    with Harness(moved / "data", moved / "state") as harness:
        assert [session.status for session in harness.sessions.list()] == ["interrupted"]


@pytest.mark.parametrize(
    ("step", "held"),
    [
        (call("history_search", query="tea"), "index.sqlite"),
        (call("memory_search", query="tea"), "index.sqlite"),
        ([call("history_search", query="tea"), call("memory_search", query="tea")], "index.sqlite"),
        (call("memory_save", text="I like tea", quote="I like tea"), "wiki/.history/pending.json"),
    ],
)
def test_an_interrupt_ends_the_wait_for_another_process(home, step, held):
    results = []
    turn = threading.Thread(target=lambda: results.append(home.run(step, prompt="I like tea", session_id="s")))
    with locked(home.data / held):
        turn.start()
        eventually(lambda: any(event.type == "tool.started" for event in home.events))
        threading.Event().wait(0.5)  # so that the tool is waiting by now
        home.harness.sessions.interrupt("s")
        turn.join(20)
        assert [result.status for result in results] == ["interrupted"]


def test_settings_that_are_kept_with_dotfiles_stay_there(home):
    home.settings("# Mine\n")
    home.harness.plugins.detach("web")
    links = [home.data / "config/settings.toml", home.data / "config/plugin-attachments.json"]
    for link in links:
        link.symlink_to(link.rename(home.folder / link.name))
    home.harness.models.set_default("openai:chosen")
    home.harness.plugins.detach("tasks")
    assert all(link.is_symlink() for link in links)
    assert "chosen" in links[0].read_text() and "tasks" in links[1].read_text()


def test_a_home_on_a_drive_that_ignores_case_and_keeps_open_files(home, caseless):
    home.reopen(data_root=caseless / "data", state_dir=home.state)
    run_id = home.run().run_id
    home.harness.wiki.save("library/Tea.md", "one")
    home.harness.wiki.save("LIBRARY/tea.md", "two")
    assert os.listdir(caseless / "data/wiki/library") == ["Tea.md"]

    home.harness.history.prune(0)
    assert not (caseless / "data/runs" / run_id).exists()


def test_a_name_that_the_drive_does_not_allow_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "replace", lambda *paths: os.stat(tmp_path / "missing"))  # as exFAT answers `a:b`
    with pytest.raises(StorageError, match=r"a:b"):
        write_atomic(tmp_path / "a:b", b"")
    assert not os.listdir(tmp_path)
