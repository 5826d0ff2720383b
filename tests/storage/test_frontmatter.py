import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from harness_core.errors import StorageError
from harness_core.storage import frontmatter
from harness_core.storage.frontmatter import Markdown, parse

CLEAN = "---\nname: pdf\ndescription: >\n  Fill in\n  forms.\n---\nBody\n"


@pytest.mark.parametrize(
    "text", ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), "\n\n" + CLEAN, CLEAN.replace("---\n", "--- \n")]
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert (
        parse(text)
        == parse(CLEAN)
        == Markdown({"name": "pdf", "description": "Fill in forms.\n"}, "Body\n", None, ("name", "description"))
    )


@pytest.mark.parametrize(
    "value", ["Use when: it's late", "[a] [b]", '"Quoted" start', "*starred*", "`code`: x", "Use when: one\n  and two"]
)
def test_a_value_that_yaml_cannot_read_is_taken_as_it_stands(value):
    parsed = parse(f"---\nkey: {value}\ntools:\n  - Read\n---\n")
    assert (parsed.text("key"), parsed.words("tools")) == (" ".join(value.split()), ["Read"])


def test_a_description_may_run_on_without_indentation():
    head = 'description: Use it.\n\nExamples follow.\n<example>\nuser: "Hi"\n</example>\nTools : Read'
    parsed = parse(f"---\n{head}\n---\n")
    assert (parsed.text("description"), parsed.words("tools")) == ("Use it. Examples follow. <example>", ["Read"])
    assert parse("---\ndescription: Use it.\ntools Read\n---\n").problem


def test_a_space_pasted_from_a_web_page_is_a_space():
    assert parse("---\nname:\xa0pdf\ndescription:\xa0Forms\n---\n").meta == {"name": "pdf", "description": "Forms"}


def test_values_stay_as_written():
    parsed = parse("---\nv: 1.10\nhint: [file]\nhidden: Yes\ntools: Bash(git add *), Read Edit\n---\n")
    assert (parsed.text("v"), parsed.text("hint"), parsed.flag("hidden")) == ("1.10", "[file]", True)
    assert parsed.words("tools") == ["Bash(git add *)", "Read", "Edit"]


def test_no_alias_expands_and_no_tag_constructs():
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    assert len(str(parse(f"---\n{bomb}---\n"))) < 10_000
    assert parse("---\na: !!python/name:os.system x\n---\n").meta == {"a": "x"}


@pytest.mark.parametrize("head", ["just words", "a:\n- [" + "[" * 5000, "a: " + "x" * 70_000, "a: b\n\0"], ids=len)
def test_hopeless_front_matter_keeps_the_body_and_says_why(head):
    meta, body, problem, _ = astuple(parse(f"---\n{head}\n---\nBody"))
    assert (meta, body) == ({}, "Body")
    assert "front matter" in problem


@given(st.text("ab:-[]{}&*!|>'\"#, \n\t"))
def test_parsing_never_raises_and_never_loses_the_body(head):
    assert parse(f"---\n{head}\n---\nBody").body.endswith("Body")


def test_only_regular_utf8_files_of_bounded_size_are_read(tmp_path):
    os.mkfifo(tmp_path / "regular file")
    (tmp_path / "UTF-8").write_bytes(b"\xff")
    (tmp_path / "larger").write_bytes(b"x" * (frontmatter.MAX_SIZE + 1))
    for path in tmp_path.iterdir():
        with pytest.raises(StorageError, match=f": it is .*{path.name}"):
            frontmatter.read(path)


@pytest.mark.parametrize(
    ("head", "doubt"),
    [
        ("Tools: Read\nmetadata:\n  tools: other\n---", None),
        ("tool: Read\n---", "it has tool in place of tools"),
        ("tools: Read\nTools: Bash\n---", "it has tools twice"),
        ("tools: Read\n--", "its front matter has no closing ---"),
    ],
)
def test_a_key_that_may_not_say_what_was_meant(head, doubt):
    assert parse(f"---\n{head}\nBody").doubt("tools") == doubt
