"""Streamed Markdown and tool calls, without a terminal."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from prompt_toolkit.input.vt100_parser import Vt100Parser
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from rich.console import Group

from harness_core.errors import UsageError
from harness_core.terminal import calls, images, theme
from harness_core.terminal.completion import Completions
from harness_core.terminal.editor import KeyParser
from harness_core.terminal.markdown import MAX_PIECE, CopyableMarkdown, MarkdownSplitter
from harness_core.terminal.painter import Painter

BITS = ["\n", "\n\n", "```", "```py\n", "~~~\n", "- ", "2. ", "  ", "> ", "# ", "|", "---", "word ", "*", "\r\n", "<T>"]
EVIL = ["\x1b[8m", "\x9b", "\r", "&#13;", "&#x202e;", "<http://a/%1B%07>", "[a](b%1B)", "`", "\n", "\x07", "\x01"]


def pieces(*deltas):
    blocks = MarkdownSplitter()
    return [*(piece for delta in deltas for piece in blocks.feed(delta)), *blocks.finish()]


def shown(body, width=80):
    return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(Painter(theme.DEFAULT).lines(body, width)))


def streamed(source):
    return "\n".join("\n" * (not piece.continues) + shown(CopyableMarkdown(piece.text)) for piece in pieces(source))[1:]


@given(st.lists(st.sampled_from(BITS), max_size=40))
def test_pieces_lose_nothing_and_do_not_depend_on_how_the_text_arrives(bits):
    source = "".join(bits)
    assert pieces(source) == pieces(*source)
    assert "".join(piece.text for piece in pieces(source)).split() == source.split()


@pytest.mark.parametrize(
    ("start", "unit"),
    [("", "x"), ("", "a b "), ("", "line\n"), ("```\n", "code\n"), ("```\n", "\n"), ("", "\n"), ("", "1. a\n"),
     ("a|b\n-|-\n", "c|d\n"), ("- a\n", "  b\n\n"), ("", "> a\n"), ("", "`"), ("", " ")],
)  # fmt: skip
def test_the_part_that_is_rendered_again_stays_small_whatever_the_answer(start, unit):
    source = start + unit * (100_000 // len(unit))
    made = pieces(*(source[at : at + 50] for at in range(0, len(source), 50)))
    assert all(len(piece.text) < 4 * MAX_PIECE for piece in made)
    assert sum(len(piece.text) for piece in made) < 2.1 * len(source)


def test_long_code_and_tables_stay_code_and_tables_across_pieces():
    code = [f"# *{number}* <b>" for number in range(1000)]
    assert streamed("```python\n" + "\n".join(code) + "\n```\nAfter **that**").split("\n") == [*code, "", "After that"]
    table = streamed("a|b\n-|-\n" + "".join(f"row{number}|x\n" for number in range(1000)))
    assert "|" not in table and len(re.findall(r"row\d+ +x", table)) == 1000


def test_markdown_hides_no_words():
    source = "A List<T> <!-- note -->\n\n<div>block</div>\n\n[name]: http://address\n\n![alt](picture.png)"
    assert all(word in streamed(source) for word in ("List<T>", "note", "block", "http://address", "alt"))


@settings(max_examples=60)
@given(st.lists(st.sampled_from(EVIL) | st.text(max_size=3), max_size=12).map("".join))
def test_no_text_becomes_a_control(source):
    call = calls.CallView(source, {source: source}, source)
    edit = calls.CallView("edit", {"old": source, "new": "x"})
    for body in (CopyableMarkdown(source), calls.compact(call), calls.expanded(call), calls.compact(edit)):
        lines = Painter(theme.DEFAULT).lines(body, 40)
        assert not re.search("\x1b\\[8m", "".join(lines))
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", shown(body))


def test_an_approval_shows_every_line_and_argument():
    lines = [f"line{number}" for number in range(500)]
    args = {"path": "a", "old": "\n".join(lines), "new": "\n".join([*lines, "@@ x" + "y" * 200]), "replace_all": True}
    text = shown(Group(*calls.arguments("edit", args)))
    assert set(lines) <= set(text.split()) and text.count("y") == 200 and "replace_all: true" in text


def test_an_approval_tells_a_new_line_from_a_wrapped_one():
    wrapped, broken = (
        shown(Group(*calls.arguments("bash", {"command": f"echo {'a' * 30}{gap}rm x"})), 39) for gap in " \n"
    )
    assert wrapped.split("\n")[1:] == ["  rm x"] and broken.split("\n")[1:] == ["↵ rm x"]


@given(
    st.lists(st.sampled_from(["\x1b[200~", "\x1b[201~", "\x1b[A", "\x1b[20", "1~", "text", "\r"])), st.integers(1, 9)
)
@example(["\x1b[A", "\x1b[201~", "1~", "text"], 8)
def test_keys_and_pastes_are_the_same_however_they_are_cut(bits, size):
    source, expected, keys = "".join(bits), [], []
    Vt100Parser(expected.append).feed(source)
    parser = KeyParser(keys.append)
    for at in range(0, len(source), size):
        parser.feed(source[at : at + size])
    runs_apart = ([KeyPress(one, one) for one in key.data] if key.key == Keys.Any else [key] for key in keys)
    assert [key for run in runs_apart for key in run] == expected


def test_a_paste_with_no_brackets_is_not_taken_key_by_key():
    keys = []
    KeyParser(keys.append).feed("pasted " * 100 + "\nok")
    assert [key.data for key in keys] == ["pasted " * 100, "\n", "o", "k"]


def test_files_are_offered_by_name_then_by_path_then_by_letters(tmp_path, monkeypatch):
    ranked = ["Map.py", "deep/map.py", "heatmap.py", "maps/a.py", "my_app.py"]
    for path in (*ranked, "other.py"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch()
    monkeypatch.chdir(tmp_path)
    offered = [one.text[1:] for one in Completions().get_completions(Document("see @map"), CompleteEvent())]
    assert offered == [ranked[0], "maps/", *ranked[1:]]


@pytest.mark.parametrize(
    ("source", "seen"),
    [
        ("2*3*4 in __init__.py, src/*.py, lib/*.py", "2*3*4 in __init__.py, src/*.py, lib/*.py"),
        ("***a*** (*b*) **c**d 日**本**語 _e_", "a (b) cd 日本語 e"),
        (r"\\nas\me\.ssh\*.pub, ^\[\d\]\.$", r"\\nas\me\.ssh\*.pub, ^\[\d\]\.$"),
        ("in C:\\work\\\n*here* \\", "in C:\\work\\ here \\"),
        ("see ![a](b.png)", "see !a (b.png)"),
        ("| a | b |\n|-|-|\n| `x | y` | `z \\| w` |", "x | y z | w"),
    ],
)
def test_code_in_an_answer_is_not_taken_for_markup(source, seen):
    assert " ".join(shown(CopyableMarkdown(source)).split()).endswith(seen)


def test_a_clipboard_that_never_answers_does_not_hold_the_screen(tmp_path, monkeypatch):
    (tmp_path / "wl-paste").write_text("#!/bin/sh\nexec sleep 20\n")
    (tmp_path / "wl-paste").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("WAYLAND_DISPLAY", "none")
    monkeypatch.setattr(images, "_CLIPBOARD_TIMEOUT", 0.5)
    with pytest.raises(UsageError, match="did not answer"):
        images.PastedImages().from_clipboard()
