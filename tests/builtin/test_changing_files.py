import codecs
import json
import os
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.testing.script import call
from hookspecs import ToolError
from hookspecs.diffs import differences
from plugins_builtin.coding.matching import changes_for
from plugins_builtin.coding.text import TextFile


@pytest.fixture
def file(home):
    (path := home.work / "f").write_text("one\ntwo\nthree\n")
    return path


def test_write_refuses_a_file_that_was_never_read(file, use):
    assert "have not read it" in use("write", path="f", content="mine")
    use("edit", path="f", old="one", new="1")
    assert "have not read it" in use("write", path="f", content="mine")
    assert file.read_text() == "1\ntwo\nthree\n"


def test_write_refuses_a_file_that_changed_even_with_the_same_size_and_time(file, use):
    use("read", path="f")
    before = file.stat()
    file.write_text("one\nTWO\nthree\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "changed since you read it" in use("write", path="f", content="mine")
    use("edit", path="f", old="one", new="1")
    assert "changed since you read it" in use("write", path="f", content="mine")
    assert file.read_text() == "1\nTWO\nthree\n"


def test_what_was_read_holds_across_processes_and_names_but_not_sessions(home, file, use):
    (home.work / "link").symlink_to("f")
    use("read", path="link")
    file.touch()
    assert "have not read" in home.result_of(call("write", path="f", content="x"), allow=["*"], session_id="other")
    home.reopen()
    use("edit", path="./f", old="one", new="1")
    for content in ("first", "second"):
        assert use("write", path="link", content=content).startswith("Wrote")
    assert file.read_text() == "second" and (home.work / "link").is_symlink()


def test_write_needs_all_of_the_file_to_have_been_read(use, file):
    use("read", path="f", limit=1)
    use("read", path="f", offset=3)
    assert "from offset=2" in use("write", path="f", content="mine")
    use("read", path="f", offset=2, limit=1)
    assert use("write", path="f", content="mine").startswith("Wrote")


def test_what_a_child_turn_wrote_is_new_to_its_parent(home, file):
    home.plugin(
        "p",
        "def helper(ctx): return ctx.run('go')\n@hookimpl\ndef register_tools(register): register(helper)",
        "[permissions]\nmodel = true",
    )
    read, write = call("read", path="f"), call("write", path="f", content="parent")
    home.run(read, call("helper"), read, call("write", path="f", content="child"), "Ok.", write, "Done.", allow=["*"])
    assert file.read_text() == "child"


def test_a_file_that_a_hook_masked_cannot_be_written_back(home, file, use):
    home.plugin(
        "p", "@hookimpl\ndef tool_result(result): return result.replace(text=result.text.replace('two', '***'))"
    )
    assert "Use edit" in use("write", path="f", content=use("read", path="f") + "four\n")
    assert file.read_text() == "one\ntwo\nthree\n"


def test_the_harnesss_notes_are_not_written_into_a_file(file, use):
    pieces = use("read", path="f", limit=2) + "\n" + use("read", path="f", offset=3)
    assert "a note of the harness's" in use("write", path="f", content=pieces)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\xef\xbb\xbfone\r\ntwo\r\n", b"\xef\xbb\xbfone\r\n2\r\n"),
        (b"one\rtwo\r", b"one\r2\r"),
        (b"a\r\nb\ntwo\nc\r\nd\n", b"a\r\nb\n2\nc\r\nd\n"),
        (b"caf\xe9\ntwo\n", b"caf\xe9\n2\n"),
        ("é\r\ntwo".encode("utf-16"), "é\r\n2".encode("utf-16")),
        (codecs.BOM_UTF32_BE + "two".encode("utf-32-be"), codecs.BOM_UTF32_BE + "2".encode("utf-32-be")),
    ],
)
def test_a_round_trip_keeps_what_read_hid(file, use, before, after):
    file.write_bytes(before)
    assert "It keeps its" in use("write", path="f", content=use("read", path="f").replace("two", "2"))
    assert file.read_bytes() == after
    use("edit", path="f", old="2", new="two")
    assert file.read_bytes() == before


def test_a_byte_that_read_replaced_is_never_written_as_its_stand_in(file, use):
    file.write_bytes(b"caf\xe9 open\n")
    shown = use("read", path="f")
    assert "not UTF-8" in use("write", path="f", content=shown.replace("open", "shut"))
    use("edit", path="f", old=shown, new=shown.replace("open", "shut"))
    assert file.read_bytes() == b"caf\xe9 shut\n"


@given(st.lists(st.sampled_from([b"a", b"\r", b"\n", b"\xe9", b"\xc3\xa9", b"\xe2\x80", b"\x0c"])).map(b"".join))
def test_writing_back_what_was_shown_changes_no_byte(data):
    file = TextFile("f", data)
    assert file.rewritten(file.plain) == data


@given(st.text("ab\r\n", max_size=20), st.text("ab\n", min_size=1, max_size=3))
def test_edit_changes_only_what_it_is_told_to_whatever_the_line_endings(text, old):
    file, data = TextFile("f", text.encode()), text.encode()
    with suppress(ToolError):
        data = file.changed(changes_for("f", file.plain, old, "X", everywhere=True))
    assert data.decode() == re.sub(old.replace("\n", "(?>\r\n|\r|\n)"), "X", text)


@given(*[st.lists(st.sampled_from("abcdefgh"), max_size=25)] * 2)
def test_the_differences_turn_one_text_into_the_other(before, after):
    patched = list(before)
    for start, end, new_start, new_end in reversed(list(differences(before, after))):
        patched[start:end] = after[new_start:new_end]
    assert patched == after


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("=+-")), max_size=40))
def test_the_differences_of_lines_that_repeat_are_no_more_than_the_edit(edit):
    before, after = ([*"aabbcc", *(line for line, sign in edit if sign != other)] for other in "+-")
    changed = sum(end - start + new_end - new_start for start, end, new_start, new_end in differences(before, after))
    assert changed <= sum(sign != "=" for _, sign in edit)


def test_a_broken_hard_link_is_told(home, file, use):
    (home.work / "twin").hardlink_to(file)
    assert "Not kept: its hard links" in use("edit", path="f", old="one", new="1")
    assert "Not kept" not in use("edit", path="f", old="1", new="one")


def test_extended_attributes_are_kept(file, use):
    try:
        os.setxattr(file, "user.colour", b"red")
    except AttributeError, OSError:
        pytest.skip("this file system has no extended attributes")
    assert "Not kept" not in use("edit", path="f", old="one", new="1")
    assert os.getxattr(file, "user.colour") == b"red"


@pytest.mark.parametrize(
    ("pairs", "text"),
    [
        ([("three", "3"), ("one", "1")], "1\ntwo\n3\n"),
        ([("one", "two"), ("two", "one")], "two\none\nthree\n"),
        ([("one", "uno"), ("uno\ntwo", "both")], "both\nthree\n"),
    ],
    ids=["apart", "swapped", "chained"],
)
def test_edit_makes_several_replacements(file, use, pairs, text):
    assert "2 occurrences" in use("edit", path="f", edits=[{"old": old, "new": new} for old, new in pairs])
    assert file.read_text() == text


@pytest.mark.parametrize("second", ["four", "one\ntwo", "e"], ids=["missing", "overlapping", "ambiguous"])
def test_several_replacements_are_all_or_nothing(file, use, second):
    told = use("edit", path="f", edits=[{"old": "one", "new": "1"}, {"old": second, "new": "x"}])
    assert told.startswith("Nothing was changed. Replacement 2 of 2")
    assert file.read_text() == "one\ntwo\nthree\n"


def test_a_guard_that_knows_only_old_and_new_sees_every_replacement(home, file, use):
    home.plugin("p", "@hookimpl\ndef tool_gate(call):\n    if 'evil' in call.args.get('new', ''): return Deny('No.')")
    assert "refused" in use("edit", path="f", edits=[{"old": "one", "new": "1"}, {"old": "two", "new": "evil"}])
    assert "refused" in use("edit", path="f", old="one", new="1", edits=[{"old": "two", "new": "evil"}])
    use("edit", path="f", old="one", new="1", edits=[{"old": "two", "new": "2"}])
    assert file.read_text() == "1\n2\nthree\n"


@pytest.mark.parametrize(
    ("line", "old", "told"),
    [
        ("say(\u201chello\u201d)", 'say("hello")', "U+201C LEFT DOUBLE QUOTATION MARK"),
        ("He said \u201chello\u201d there", '"hello"', "U+201C LEFT DOUBLE QUOTATION MARK"),
        ("\treturn total", "    return total", "a tab where you have a space"),
        ("x = 1\u00a0+ 2", "x = 1 + 2", "NO-BREAK SPACE"),
        ("total = price * count  ", "total = price * count\nlast", "ends in white space"),
        ("def connect(host, port=80):", "def connect(host, port=8080):", "')' where you have '8'"),
        ("cafe\u0301 = load(path)", "caf\u00e9 = load(path)", "U+00E9"),
    ],
)
def test_a_near_miss_gives_the_text_its_line_and_the_difference(file, use, line, old, told):
    file.write_text("filler\n" * 40 + f"{line}\nlast\n")
    error = use("edit", path="f", old=old, new="?")
    assert re.search(r"nearest is at lines? 41", error) and f"\n{line}" in error and told in error


def test_many_matches_give_their_lines(file, use):
    file.write_text("x = 1\nother\n" * 8)
    assert "8 times, at lines 1, 3, 5, 7, 9, 11, 13, 15." in use("edit", path="f", old="x = 1", new="x = 2")
    assert "Nothing in it is close" in use("edit", path="f", old="import zebra", new="")


def test_a_notebook_is_edited_as_it_is_read(home, use):
    plot = {"output_type": "display_data", "data": {"image/png": "A" * 500_000, "text/plain": ["<Figure>"]}}
    cell = {"cell_type": "code", "source": ['name = "é"\n', "plot(name)"], "outputs": [plot]}
    (path := home.work / "a.ipynb").write_text(text := json.dumps({"cells": [cell]}, indent=1, ensure_ascii=False))
    shown = use("read", path="a.ipynb")
    assert shown == '[Cell 1, code]\nname = "é"\nplot(name)\n[Output of cell 1]\n<Figure>\n[Not shown: image/png]\n'
    assert "Use edit" in use("write", path="a.ipynb", content='{"cells": []}')
    use("edit", path="a.ipynb", old='"é"\nplot(', new='"è"\ndraw(')
    assert path.read_text() == text.replace("é", "è").replace("plot(", "draw(")
    assert "no longer a notebook" in use("edit", path="a.ipynb", old='"cells": [', new="")


def test_a_changed_line_keeps_its_own_ending_in_a_file_that_mixes_them():
    file = TextFile("f", b"a\r\nb\nc\r\n")
    assert file.rewritten("a\nB\nc\nd\n") == b"a\r\nB\nc\r\nd\r\n"
    assert file.changed(changes_for("f", file.plain, "a\nb\nc", "x\ny\nz", everywhere=False)) == b"x\r\ny\nz\r\n"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b'x = "a\rb"\ny\n', 'x = "a\nb"', 'z = "a\nc"', b'z = "a\rc"\ny\n'),
        (b"a\nb\r\nc\nd\n", "a\nb\nc\nd", "A\nnew\nb\nc\nD", b"A\nnew\nb\r\nc\nD\n"),
        (b"a\ncaf\xe9\nc\n", "a\ncaf\ufffd\nc", "A\ncaf\ufffd\nC", b"A\ncaf\xe9\nC\n"),
    ],
)
def test_the_lines_inside_an_edit_keep_what_they_hide(before, old, new, after):
    file = TextFile("f", before)
    assert file.changed(changes_for("f", file.plain, old, new, everywhere=False)) == after


def test_a_folders_name_does_not_become_a_file(home, use):
    assert "names a folder" in use("write", path="new/", content="")
    assert not (home.work / "new").exists()


def test_an_approved_edit_does_not_reach_a_line_that_was_added_while_it_waited(home, file):
    def add_a_line_and_approve(event):
        if event.type == "question.asked":
            file.write_text("one\nnone\n")
            home.harness.questions.answer(event.body.id, "once")

    edit = call("edit", path="f", old="one", new="1", replace_all=True)
    assert "has changed since" in home.result_of(edit, interactive=True, on_event=add_a_line_and_approve)
    assert file.read_text() == "one\nnone\n"
