import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from harness_core import Harness
from harness_core.errors import Conflict, NotFound, Refused, StorageError, UsageError
from harness_core.features.wiki import store
from harness_core.features.wiki.paths import page_path
from harness_core.storage.files import storing
from harness_core.testing.script import call
from support import wait_until_settled


def paths(hits):
    return [hit.path for hit in hits]


def test_the_three_parts_are_required(home):
    for name in ("memory", "wiki", "history"):
        assert home.harness.plugins.show(name).required
        with pytest.raises(Refused):
            home.harness.plugins.detach(name)


def test_a_page_is_a_plain_file_with_revisions_and_links(home):
    wiki = home.harness.wiki
    wiki.save("library/tea", "old")
    body = "See [[library/kettles|kettles]], [home](../home.md#top) and [a site](https://example.com/a.md)."
    assert home.harness.call("wiki.save", {"path": "library/tea.md", "body": body})["revision"] == 2
    assert (home.data / "wiki/library/tea.md").read_text() == body
    assert wiki.get("library/tea").links == ["library/kettles.md", "home.md"]
    assert wiki.backlinks("library/kettles") == ["library/tea.md"]
    assert wiki.get("library/tea", revision=1).body == "old"
    assert [(change.by, change.pages) for change in wiki.log()] == [
        ("the person", {"library/tea.md": n}) for n in (2, 1)
    ]


def test_each_undo_goes_one_step_further_back(home):
    wiki = home.harness.wiki
    wiki.save("a", "one")
    wiki.save("a", "two")
    wiki.delete("a")
    for expected in ("two", "one"):
        wiki.undo()
        assert wiki.get("a").body == expected
    last = wiki.undo()
    assert wiki.list() == []
    with pytest.raises(NotFound, match="nothing to undo"):
        wiki.undo()
    wiki.undo(last.id)
    assert wiki.get("a").body == "one"


def test_an_undo_never_overwrites_a_later_change(home):
    first = home.harness.wiki.save("a", "one")
    (home.data / "wiki/a.md").write_text("by hand")
    with pytest.raises(Conflict):
        home.harness.wiki.undo(first.change)
    assert home.harness.wiki.get("a").body == "by hand"


def test_an_edit_made_outside_is_read_found_and_kept(home):
    wiki = home.harness.wiki
    saved = wiki.save("a", "walrus")
    assert paths(wiki.search("walrus")) == ["a.md"]
    (home.data / "wiki/a.md").write_bytes(b"\xef\xbb\xbfnarwhal\r\n")
    assert (paths(wiki.search("narwhal")), wiki.search("walrus")) == (["a.md"], [])
    with pytest.raises(Conflict, match="revision 2, by an editor"):
        wiki.save("a", "stale", saved.revision)
    wiki.save("a", "forced")
    assert wiki.get("a", revision=2).body == "narwhal\n"
    (home.data / "wiki/a.md").unlink()
    assert wiki.search("forced") == []


def test_a_long_lived_search_follows_the_files(home):
    wiki, root = home.harness.wiki, home.data / "wiki"
    assert wiki.search("moss") == wiki.search("moss") == []
    wiki.save("library/a", "moss")
    for change, expected in (
        (lambda: None, ["library/a.md"]),
        (lambda: (root / "library/a.md").write_text("fern"), []),
        (lambda: (root / "library/b.md").write_text("moss"), ["library/b.md"]),
        (lambda: (root / "library").rename(root / "shelf"), ["shelf/b.md"]),
        (lambda: (root / "shelf/b.md").rename(root / "c.md"), ["c.md"]),
        (lambda: root.rename(home.data / "old"), []),
    ):
        wait_until_settled(root)
        wiki.search("moss")
        change()
        assert paths(wiki.search("moss")) == expected


def test_concurrent_writers_lose_nothing(home):
    home.harness.wiki.save("list", "")

    def add(name):
        with Harness() as harness:
            for n in range(5):
                while True:
                    page = harness.wiki.get("list")
                    with suppress(Conflict):
                        harness.wiki.save("list", f"{page.body}{name}{n}\n", page.revision)
                        break

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, "abcd"))
    page = home.harness.wiki.get("list")
    assert (sorted(page.body.split()), page.revision) == ([f"{name}{n}" for name in "abcd" for n in range(5)], 21)


@pytest.mark.parametrize(("step", "expected"), [("save", "old"), ("write_atomic", "new")])
def test_a_write_that_is_cut_happens_wholly_or_not_at_all(home, monkeypatch, step, expected):
    home.harness.wiki.save("a", "old")
    real = getattr(store, step)

    def cut(*args):
        if step == "save":
            real(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, step, cut)
        home.harness.wiki.save("a", "new")
    page = home.harness.wiki.get("a")
    assert (page.body, page.by, page.revision) == (expected, "the person", len(home.harness.wiki.log()))


@pytest.mark.parametrize("path", ["", "../x", "/etc/x", "a/../../x", ".history/log", "a//b", "a\0b", "a\\b", "x" * 300])
def test_a_bad_path_is_refused(home, path):
    with pytest.raises(UsageError):
        home.harness.wiki.save(path, "text")


@given(st.text("ab./\\ \n.md", max_size=12))
@example("./ a")
def test_no_path_leaves_the_wiki_or_reaches_its_history(text):
    with suppress(UsageError):
        path = page_path(text)
        assert os.path.normpath(f"/wiki/{path}") == f"/wiki/{path}" and "/." not in f"/{path}"
        assert page_path(path) == path


def test_links_and_unreadable_files_are_explained_and_left_alone(home):
    wiki = home.harness.wiki
    wiki.save("fine", "lichen")
    (home.work / "outside.md").write_text("lichen")
    (home.data / "wiki/linked").symlink_to(home.work)
    (home.data / "wiki/latin.md").write_bytes(b"caf\xe9")
    assert paths(wiki.search("lichen")) == ["fine.md"]
    with pytest.raises(Refused, match="symbolic link"):
        wiki.get("linked/outside")
    with pytest.raises(StorageError, match="not UTF-8"):
        wiki.get("latin")
    with pytest.raises(StorageError):
        wiki.save("fine.md/below", "text")
    with pytest.raises(UsageError, match="1 MiB"):
        wiki.save("big", "x" * (1 << 20) + "x")
    assert wiki.save("fine", "still works").revision == 2


def test_a_corrected_fact_leaves_default_search_until_the_correction_is_undone(home):
    memory = home.harness.memory
    old = memory.save("Dana lives in Paris.")
    new = memory.save("Dana lives in Berlin.", supersedes=old.path)
    assert [hit.text for hit in memory.search("Where does Dana live?")] == ["Dana lives in Berlin."]
    assert {hit.kind for hit in memory.search("Dana", superseded=True)} == {"fact", "superseded"}
    with pytest.raises(Conflict, match=new.path):
        memory.save("Dana lives in Rome.", supersedes=old.path)
    home.harness.wiki.undo()
    assert paths(memory.search("Dana")) == paths(memory.list()) == [old.path]


def test_a_fact_said_twice_is_one_and_any_text_survives(home):
    memory = home.harness.memory
    assert memory.save("Dana likes tea.").path == memory.save("dana  likes tea").path
    text = '---\nsuperseded_by: "x"\n---\n東京 tea'
    memory.save(text)
    assert {fact.text for fact in memory.list()} == {"dana  likes tea", text}


def test_blocks_are_capped_and_always_in_the_prompt(home):
    memory = home.harness.memory
    memory.set_block("Style", "Be brief.")
    home.harness.wiki.save("home", "We brew tea.")
    with pytest.raises(Refused, match="2000 characters"):
        memory.set_block("style", "x" * 2001)
    home.run()
    system = home.server.requests[-1]["messages"][0]["content"]
    assert "## style\nBe brief." in system and "We brew tea." in system
    (home.data / "wiki/blocks/style.md").write_text("y" * 3000)
    assert memory.blocks()[0].text == "y" * 2000 + "\n[Cut at 2000 characters.]"


def test_the_commands(home):
    home.cli("wiki", "save", "library/tea", input="# Tea\n\x1b[2JGreen, at 80 °C.\n")
    assert "\\x1b[2JGreen" in home.cli("wiki", "show", "library/tea").stdout
    path = home.json("memory", "save", "Dana drinks green tea.")["path"]
    assert path in home.cli("memory", "search", "dana's", "tea").stdout
    home.cli("wiki", "delete", path)
    assert path in home.cli("wiki", "undo").stdout
    assert home.json("history", "reindex") == {"runs": 0, "pages": 2}


def test_a_page_is_the_same_in_any_letter_case_or_unicode_form(home):
    wiki = home.harness.wiki
    wiki.save("library/café", "One")
    assert wiki.save("Library/CAFE\u0301.MD", "Two").path == "library/café.md"
    assert wiki.get("LIBRARY/Café").body == "Two" and len(wiki.log("library/CAFÉ")) == 2
    wiki.save("Library/menu", '[Coffee](Café.md "a title")')
    assert wiki.backlinks("library/café") == ["library/menu.md"] and len(wiki.list("Library")) == 2
    wiki.save("facts/payroll/bonus", "Private")
    assert "facts/PAYROLL/BONUS.md" in home.result_of(call("wiki_read", path="facts/PAYROLL/BONUS"))
    (home.data / "wiki/Home.md").write_text("We sell okapis.")
    home.run()
    assert "We sell okapis." in home.sent()


def test_a_page_outlives_its_damaged_revision(home, caplog):
    wiki = home.harness.wiki
    wiki.save("library/tea", "old")
    wiki.save("library/tea", "new")
    [damaged] = home.data.glob("wiki/.history/pages/*/2.json")
    damaged.write_text("{")
    assert (wiki.get("library/tea").body, wiki.get("library/tea", 1).body) == ("new", "old")
    assert caplog.text.count(str(damaged)) == 1
    with pytest.raises(StorageError, match="damaged"):
        wiki.get("library/tea", 2)
    wiki.undo(wiki.save("library/tea", "newer").change)
    assert (wiki.get("library/tea").body, damaged.read_text()) == ("new", "{")


def test_a_change_that_was_undone_and_redone_is_the_next_to_be_undone(home):
    wiki = home.harness.wiki
    wiki.save("a", "first")
    redone = wiki.save("b", "second")
    wiki.undo(wiki.undo().id)
    assert wiki.undo().undoes == redone.change and wiki.list() == ["a.md"]


def test_a_link_may_start_at_the_top(home):
    home.harness.wiki.save("library/a", "[B](/library/b.md), [C](../c.md), [D](../../d.md)")
    assert home.harness.wiki.get("library/a").links == ["library/b.md", "c.md"]


def test_the_path_of_a_shared_fact_ignores_letter_case(home):
    memory = home.harness.memory
    old = memory.save("Dana takes tea.")
    new = memory.save("Dana takes coffee.", supersedes=old.path.upper())
    assert list(memory.forget(new.path.upper()).pages) == [new.path] and memory.list() == []


@pytest.mark.parametrize("opener", ["frontmatter", "document"])
def test_a_save_that_cannot_read_the_old_text_is_not_taken_for_done(home, monkeypatch, opener):
    def failing_once_logged(path, flags):
        if path.endswith(("a.md", "1.json")) and len(log.read_text().splitlines()) == 2:
            raise OSError(errno.EMFILE, "Too many open files")
        return os.open(path, flags)

    home.harness.wiki.save("a", "old")
    log = home.data / "wiki/.history/log.jsonl"
    monkeypatch.setattr(f"harness_core.storage.{opener}.regular", failing_once_logged)
    with pytest.raises(StorageError, match="Too many open files"):
        home.harness.wiki.save("a", "new")


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC])
def test_a_correction_that_fails_half_way_leaves_one_fact_current(home, monkeypatch, code):
    memory, write = home.harness.memory, store.write_atomic
    old = memory.save("The kettle is blue")

    def failing(path, content, **options):
        with storing(path):
            if str(path).endswith(old.path):
                raise OSError(code, os.strerror(code))
        write(path, content, **options)

    with monkeypatch.context() as patch:
        patch.setattr(store, "write_atomic", failing)
        with pytest.raises(StorageError):
            memory.save("The kettle is red", old.path)
        assert [fact.text for fact in memory.list()] == [old.text]
    memory.save("The kettle is red", old.path)
    assert [fact.text for fact in memory.list()] == ["The kettle is red"]
