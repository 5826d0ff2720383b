import json
import os
import re
import subprocess
import threading
import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from harness_core.testing.script import call
from plugins_builtin.coding.patterns import Expression, Glob

FILES = ["a.ts", "#x#", "README.md", "app/[id]/page.tsx", "chart.js/b.css", "src/a.test.ts", "src/ui/b.tsx"]


@pytest.fixture
def plant(home):
    """Writes files, beside enough others for git to be asked which ones may match."""

    def plant(files):
        for name, content in (files | {f"padding/{n}.pad": "" for n in range(120)}).items():
            (path := home.work / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return plant


def git(folder, *words):
    subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.{ts,tsx}", "a.ts app/[id]/page.tsx src/a.test.ts src/ui/b.tsx"),
        ("**/*.@(md|css)", "README.md chart.js/b.css"),
        ("*.md, *.css", "README.md chart.js/b.css"),
        ("{src,app}/**/*.{ts{,x},js}", "app/[id]/page.tsx src/a.test.ts src/ui/b.tsx"),
        ("*.ts !*.test.ts", "a.ts"),
        ("!*.{ts,tsx,css}", "#x# README.md"),
        ("./*.ts", "a.ts"),
        ("src/*", "src/a.test.ts"),
        ("src/", "src/a.test.ts src/ui/b.tsx"),
        ("src/**.tsx", "src/ui/b.tsx"),
        ("/work/src/**/b.*", "src/ui/b.tsx"),
        ("app/[id]/*.tsx", "app/[id]/page.tsx"),
        (r"app/\[id\]/*", "app/[id]/page.tsx"),
        ("[a-b].ts", "a.ts"),
        ("#x#", "#x#"),
        ("*.js", ""),
        ("*a" * 40 + "b", ""),
    ],
)
def test_a_glob_means_what_a_model_means(pattern, found):
    assert Glob(pattern, ["/work"]).select(FILES) == found.split()


def test_find_offers_near_files_and_takes_a_pattern_from_the_working_folder(plant, use):
    plant(dict.fromkeys(FILES, ""))
    assert use("find", pattern="src/ui/*", path="src") == "src/ui/b.tsx"
    for pattern, found in {"readme*": "README.md", "ui/*.tsx": "src/ui/b.tsx", "page": "app/[id]/page.tsx"}.items():
        assert use("find", pattern=pattern) == f"{found}\n[No file fits the glob exactly. These are the near ones]"
    assert use("grep", pattern="x", glob="*.rs") == "No matches: no file fits the glob *.rs"


def test_tracked_files_are_found_whatever_ignores_them(home, plant, use):
    names = ["build/deep/kept.txt", "build/made.txt", "kept.log", "inner/out/kept.txt", "inner/mine.log"]
    plant(dict.fromkeys(names, "needle") | {".gitignore": "build/\n*.log\n", "inner/.gitignore": "out"})
    for folder, tracked in ((home.work, ["build/deep", "kept.log"]), (home.work / "inner", ["out"])):
        git(folder, "init")
        git(folder, "add", "-f", *tracked)
    *found, note = use("grep", pattern="needle").split("\n")
    assert {line.removesuffix(":1:needle") for line in found} == set(names) - {"build/made.txt"}
    assert "1 file ignored by git" in note
    assert use("find", pattern="kept.txt").split() == ["build/deep/kept.txt", "inner/out/kept.txt"]


@pytest.mark.parametrize("folder", ["data", "data/raw", "data/old", "logs"])
def test_an_ignored_folder_that_is_named_shows_tracked_and_untracked_files(home, plant, use, folder):
    tracked = ["data/raw/kept", "data/raw/kept.tmp", "logs/kept.log"]
    names = [*tracked, "data/raw/made", "data/old/made", "logs/made.log"]
    plant(dict.fromkeys(names, "needle") | {"mine": "data/\n*.log\n", "data/raw/.gitignore": "*.tmp\n.*"})
    git(home.work, "init")
    git(home.work, "config", "core.excludesFile", "mine")
    git(home.work, "add", "-f", *tracked)
    assert use("grep", pattern="needle").split("\n")[:-1] == [f"{name}:1:needle" for name in tracked]
    assert set(use("find", path=folder).partition("[")[0].split()) == {
        name for name in names if name.startswith(folder)
    }


@pytest.mark.parametrize("is_repository", [True, False])
def test_a_folder_that_ignores_all_its_own_files_is_searched_when_it_is_named(home, plant, use, is_repository):
    plant({"a.py": "", ".venv/.gitignore": "*", ".venv/lib/b.py": "needle"})
    if is_repository:
        git(home.work, "init")
    assert use("grep", pattern="needle").startswith("No matches.")
    assert use("grep", pattern="needle", path=".venv") == ".venv/lib/b.py:1:needle"


def test_a_repositorys_settings_run_nothing(home, plant, use):
    plant({".gitignore": "*.log", "a.log": "needle", ".gitattributes": "* filter=x diff=x"})
    git(home.work, "init")
    git(home.work, "add", "-f", ".")
    for setting in ("core.fsmonitor", "filter.x.clean", "diff.x.textconv", "core.pager"):
        git(home.work, "config", setting, f"touch {home.work}/ran")
    git(home.work, "config", "color.ui", "always")
    (home.work / "a.log").write_text("needle!")
    assert use("grep", pattern="needle") == "a.log:1:needle!"
    assert not (home.work / "ran").exists()


@pytest.mark.parametrize(
    ("content", "pattern", "shown"),
    [
        (b"\xef\xbb\xbfneedle\r\n", "^needle$", "f:1:needle"),
        ("one\r\nneedle".encode("utf-16"), "needle", "f:2:needle"),
        (b"caf\xe9 needle", "caf. needle", "f:1:caf\ufffd needle"),
        ("ÉCOLE 茶", r"(?i)école \w", "f:1:ÉCOLE 茶"),
        ("\n\n  def f\n", r"^\s*def", "f:3:  def f"),
        ("one\ntwo\n", r"one\ntwo", "f:1:one\nf:2:two"),
        ("one\r\ntwo\n", r"\r$", "f:1:one\r"),
        ("x1]", "x[[:digit:]]", "f:1:x1]"),
        ("x" * 9000 + "needle" + "y" * 9000, "needle", f"f:1:[from column 8901] …{'x' * 100}needle{'y' * 394}…"),
        (b"\0" * 100 + b"needle", "needle", "f: a binary file that matches"),
        ("beta", r"alpha\|beta", "f:1:beta\n[The pattern was read in plain grep's syntax]"),
        ("run(x)", "run(", "f:1:run(x)\n[The pattern matched only as plain text]"),
        ("a[0]", "a[0]", "f:1:a[0]\n[The pattern matched only as plain text]"),
        ("--force", "--force", "f:1:--force"),
        ("cafe\u0301s\ncafés", "café+s", "f:1:cafe\u0301s\nf:2:cafés"),
        ("ÉTÉ 한", "(?i)e\u0301t[éè] \u1112\u1161\u11ab", "f:1:ÉTÉ 한"),
    ],
    ids=range(16),
)
def test_a_match_is_found_and_visible(plant, use, content, pattern, shown):
    plant({"f": content})
    assert use("grep", pattern=pattern) == shown


ATOMS = ["a", "b", "é", "É", ".", r"\w", r"\b", "^", "$", "[ab]", "[^a]", "[é-ü]", r"\S", "(?!a)", "(?<=b)", ""]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}{}", "({}|{})", "({})*{}", "({})?{}", "({}){{2}}{}", "(?i:{})+{}"]),
        inner,
        inner,
    ),
    max_leaves=6,
)


@example("aa(b|[^a])a", ["aa a"], False)
@given(PATTERNS, st.lists(st.text("abAéÉ ", max_size=5), min_size=30, max_size=30), st.booleans())
def test_a_prefilter_never_rules_out_a_match(pattern, lines, ignore_case):
    expression = Expression(pattern, literal=False, ignore_case=ignore_case)
    for line in filter(expression.compile().search, lines):
        assert re.search((expression.prefilter() or "").encode(), line.encode())


def test_a_name_is_found_in_either_normal_form(plant, use):
    plant({"cafe\u0301.txt": ""})
    assert use("find", pattern="café*") == "cafe\u0301.txt"


def test_lines_around_matches_are_shown_once(plant, use):
    plant({"f": "a\nx\nx\nb\nc\nd\nx\n"})
    assert use("grep", pattern="x", context=1).split() == ["f-1-a", "f:2:x", "f:3:x", "f-4-b", "f-6-d", "f:7:x"]


def test_what_is_skipped_is_counted(home, plant, use):
    plant({"slow": "a" * 5000 + "!b", "fine": "aab"})
    (home.work / "elsewhere").symlink_to(home.folder)
    os.mkfifo(home.work / "pipe")
    assert use("grep", pattern="^(a|aa)+b").split("\n") == [
        "fine:1:aab",
        "[Not searched: 1 folder behind a symbolic link (elsewhere/); 1 file of a special kind (pipe); "
        "1 file on which the pattern is too slow (slow). To look in one, give it as path]",
    ]


@pytest.mark.parametrize("target", ["link", "a.txt/x", "x" * 300])
def test_a_link_that_cannot_be_followed_hides_nothing_else(home, use, target):
    (home.work / "a.txt").write_text("needle")
    (home.work / "link").symlink_to(target)
    assert use("ls").split() == ["a.txt", "link"]
    assert "a.txt" in use("find", pattern="*.txt") and "a.txt:1:needle" in use("grep", pattern="needle")


def test_search_works_without_git(plant, use, monkeypatch):
    plant({"a": "needle", "b.log": "needle", ".gitignore": "*.log"})
    monkeypatch.setenv("PATH", "")
    assert use("grep", pattern="needle") == "a:1:needle"


@pytest.mark.parametrize(
    "slow", [call("read", path="huge", offset=5), call("grep", pattern="needle")], ids=["read", "grep"]
)
def test_an_interrupt_does_not_wait_for_a_huge_file(home, slow):
    with (home.work / "huge").open("wb") as file:
        file.write(b"text" * 3000)
        file.truncate(1 << 40)  # sparse, and hours of reading
    timer = threading.Timer(0.3, home.harness.sessions.interrupt, ["s"])
    started = time.monotonic()
    run = home.run(slow, "Done.", session_id="s", on_event=lambda event: event.type == "tool.started" and timer.start())
    assert run.status == "interrupted" and time.monotonic() - started < 30


def test_a_notebook_is_searched_as_it_is_read(plant, use):
    cell = {"cell_type": "code", "source": ["import pandas\n", 'load("café.csv")']}
    plant({"a.ipynb": json.dumps({"cells": [cell], "metadata": {"kernel": "julia"}}, indent=1)})
    assert use("grep", pattern='load("café', literal=True) == 'a.ipynb:3:load("café.csv")'
    assert '"kernel": "julia"' in use("grep", pattern="julia")
    assert use("find", pattern=r"^.*\.ipynb$").startswith("a.ipynb\n")


def test_a_search_goes_on_without_git_if_that_waits_on_a_pipe(home, monkeypatch):
    monkeypatch.setattr("plugins_builtin.coding.tree._PATIENCE", 0.01)
    (home.work / "sub").mkdir()
    for name, text in {".gitignore": "*.log", "a.log": "hello", "sub/b": "hello"}.items():
        (home.work / name).write_text(text)
    os.mkfifo(home.work / "sub/.gitignore")
    assert home.result_of(call("grep", pattern="hello")) == "sub/b:1:hello"
