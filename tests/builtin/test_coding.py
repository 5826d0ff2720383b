import os
import re
import subprocess

import pytest

import hookspecs
from harness_core.ports.secrets import SecretStore
from harness_core.testing.script import call


def left_out(done, kind):
    return f"[Not {done}: 1 {kind} ignored by git. To look in one, give it as path]"


def test_edit_keeps_the_bom_line_endings_mode_and_other_bytes(home, use):
    (file := home.work / "f").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\r\n")
    file.chmod(0o751)
    assert use("read", path="f", limit=2).startswith("one\ntwo\n")
    use("edit", path="f", old="one\ntwo", new="1\n\\2")
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n\\2\r\ncaf\xe9\r\n"
    assert file.stat().st_mode & 0o777 == 0o751


def test_edit_refuses_what_is_missing_or_ambiguous(home, use):
    (home.work / "f").write_text("a a")
    assert "2 times" in use("edit", path="f", old="a", new="b")
    assert "does not hold" in use("edit", path="f", old="c", new="b")
    use("edit", path="f", old="a", new="b", replace_all=True)
    assert (home.work / "f").read_text() == "b b"


def test_following_reads_hints_gives_the_whole_file(home, use):
    (home.work / "f").write_text(text := "short\n" + "0123456789" * 12_345 + "\n" + "line\n" * 2500)
    got, onward = "", {}
    while True:
        piece, _, hint = use("read", path="f", **onward).partition("\n[Lines ")
        got += piece
        if not (onward := {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", hint)}):
            break
    assert got == text


def test_a_pipe_does_not_block_read(home, use):
    os.mkfifo(home.work / "pipe")
    assert "cannot be read" in use("read", path="pipe")


def test_search_skips_what_git_ignores(home, use):
    (home.work / ".git").mkdir()
    (home.work / ".gitignore").write_text("*.log\n")
    for path in ("src/a.py", "src/b.txt", "src/c.log"):
        use("write", path=path, content="one\nNeedle\nthree\n")
    assert use("find", path="src") == "src/a.py\nsrc/b.txt\n" + left_out("listed", "file")
    assert use("grep", pattern="^needle$", ignore_case=True, glob="*.py") == "src/a.py:2:Needle"
    assert use("grep", pattern="one", path="src/b.txt", context=1) == "src/b.txt:1:one\nsrc/b.txt-2-Needle"
    assert use("ls") == ".git/\n.gitignore\nsrc/"


def test_an_ignored_folder_is_searched_when_it_is_named(home, use):
    (home.work / ".git").mkdir()
    (home.work / ".gitignore").write_text("node_modules/\n")
    use("write", path="node_modules/lib/a.js", content="needle\n")
    assert use("grep", pattern="needle") == "No matches.\n" + left_out("searched", "folder")
    assert use("grep", pattern="needle", path="node_modules/lib") == "node_modules/lib/a.js:1:needle"


def test_bash_reports_status_timeouts_and_background_jobs(home, use):
    assert use("bash", command="echo out; echo err >&2; exit 3") == "out\nerr\n\n[Exit status 3]"
    assert "Timed out" in use("bash", command="sleep 300", timeout=0.1)
    home.run(
        call("bash", command="echo later", background=True), call("bash_job", job=1, wait=20), "Done.", allow=["bash"]
    )
    assert home.results()[1] == "later\n\n[Exit status 0]"


def test_no_file_tool_changes_the_harness(home, use):
    (home.work / "link").symlink_to(home.state)
    for path in (
        "link/plugin-trust.json",
        home.data / "plugins/p/x.py",
        os.path.dirname(hookspecs.__file__) + "/new.py",
    ):
        assert "belongs to the harness" in use("write", path=str(path), content="{}")
        assert not os.path.exists(path)


def test_no_file_tool_reaches_the_secrets(home, use):
    home.part(SecretStore).set("a/key", "hunter2")
    (home.work / "soft").symlink_to(home.state / "secrets")
    (home.work / "hard").hardlink_to(home.state / "secrets")
    told = [use("read", path=path) for path in ("soft", "hard", "/proc/self/environ")]
    told.append(use("grep", pattern="hunter", path=str(home.folder)))
    assert "hunter2" not in str(told)
    assert "private to the harness" in told[2]
    use("write", path="hard", content="{}")
    assert home.part(SecretStore).get("a/key") == "hunter2"


def test_a_glob_in_the_wrong_place_is_understood_or_named(home, use):
    (home.work / "a.py").touch()
    assert use("find", glob="*.py") == "a.py"
    assert "A pattern goes in" in use("grep", pattern="x", path="*.py")


@pytest.mark.parametrize(
    "setup, told",
    [
        ("git checkout -qb topic/one", "on the branch topic/one."),
        ("git checkout -q --detach", "on no branch."),
        ("git worktree add -q linked", "on the branch linked."),
    ],
)
def test_the_prompt_names_the_branch_of_a_large_repository(home, monkeypatch, setup, told):
    monkeypatch.setattr("plugins_builtin.coding.prompt._LARGE_INDEX", 0)
    first = "git init -q && touch a && git add a && git -c user.name=a -c user.email=a@example.com commit -qm first"
    subprocess.run(f"{first} && {setup}", shell=True, cwd=home.work, check=True)
    home.run("Done.", cwd=home.work / "linked" if "linked" in setup else home.work)
    assert told in home.sent()
