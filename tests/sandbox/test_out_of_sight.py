"""git must not take what the sandbox hides for something that is gone."""

import os

import pytest
import uv

pytestmark = pytest.mark.parametrize("box", ["bubblewrap", "Landlock"], indirect=True)

COMMIT = "git -c user.name=t -c user.email=t@example.invalid commit -q --allow-empty -m next"


@pytest.fixture(autouse=True)
def repository(box):
    for name in ("src/a", "secrets/key"):
        (box.work / name).parent.mkdir()
        (box.work / name).write_text("text\n")
    box.git("init", "-q")
    box.git("add", "-A")
    box.git("commit", "-qm", "First")


def test_the_files_of_a_closed_folder_are_not_committed_as_deleted(box):
    if os.geteuid() == 0:
        os.chown(box.outside, 1000, 1000)  # to write here, root keeps its way past modes
        box.access = box.access._replace(write=(str(box.work), str(box.outside)))
    box(f"git add -A; {COMMIT}", hidden=(str(box.work / "secrets"),))
    assert box("git log -1 --format=%s; git ls-tree -r --name-only HEAD") == "next\nsecrets/key\nsrc/a\n"


def test_git_works_round_closed_files_that_it_tracks_and_no_archive_is_made_without_them(box):
    (box.work / "secrets/old").mkdir()
    for name in ("src/.env", "secrets/key", "secrets/old/key"):
        (box.work / name).write_text("hush\n")
        os.utime(box.work / name, (1, 1))  # git reads a file that is as new as its index
    box.git("add", "-A")
    box.git("commit", "-qm", "Second")
    box.git("update-index", "--index-version", "4")  # which abbreviates its paths
    box.access = box.access._replace(hidden=(str(box.work / "secrets"), str(box.work / "src/.env")))
    git = "git -c user.name=t -c user.email=t@example.invalid"
    steps = f"echo more >> src/a; {git} stash -q; {git} stash pop -q; git add -A; git checkout -q .; git status -s"
    assert box(f"({steps}) 2>&1 | grep -v 'could not open directory'") == "M  src/a\n"
    assert "hush" not in box("cat src/.env")
    assert "src/.env: Cannot open" in box("tar cf $TMPDIR/a.tar src")


def test_a_closed_file_does_not_seem_to_change_when_output_is_thrown_away(box):
    (box.work / ".env").touch()
    assert box("[ ! .env -ef /dev/null ]", hidden=(str(box.work / ".env"),)) == ""


def test_pruning_keeps_the_worktrees_of_an_inner_repository(box):
    box.git("clone", "-q", ".", inner := "a/b/c/inner")
    box.git("-C", inner, "worktree", "add", box.outside / "kept")
    assert box(f"git -C {inner} worktree prune -v") == ""
    assert (box.work / inner / ".git/worktrees/kept/HEAD").exists()


def test_no_commit_goes_without_a_hook_or_a_filter_that_is_out_of_sight(box, monkeypatch):
    (program := box.home / "pre-commit").write_text("#!/bin/sh\necho Refused; exit 1\n")
    program.chmod(0o755)
    for name in ("named", "linked", "filtered"):
        box.git("init", "-q", name)
    box.git("-C", "named", "config", "core.hooksPath", "~")
    (box.work / "linked/.git/hooks/pre-commit").symlink_to(program)
    (box.home / "strip").write_text("tail -n +2\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(box.home / "settings"))
    box.git("config", "--global", "filter.strip.clean", "sh ~/strip")
    (box.work / "filtered/.gitattributes").write_text("* filter=strip\n")
    for name in ("named", "linked", "filtered"):
        output = box(f"cd {name} && git add -A && {COMMIT}")
        assert "fatal" in output and not list(box.work.glob(f"{name}/.git/refs/heads/*"))
    assert box(f"cd named && {COMMIT}", read=(str(program),)) == "Refused\n[1]"


def test_uv_keeps_an_environment_whose_python_is_out_of_sight(box):
    (box.home / "python").touch(0o755)
    (box.work / ".venv/bin").mkdir(parents=True)
    (box.work / ".venv/bin/python").symlink_to(box.home / "python")
    (box.work / ".venv/pyvenv.cfg").write_text(f"home = {box.home}\n")
    (box.work / "pyproject.toml").write_text('[project]\nname = "a"\nversion = "1"\n')
    assert "Permission denied" in box(f"{uv.find_uv_bin()} sync --offline")
    assert (box.work / ".venv/bin/python").readlink() == box.home / "python"


def test_a_link_that_leads_out_of_sight_is_told_of(box):
    (box.home / "notes").touch()
    (box.work / "link").symlink_to(box.home / "notes")
    assert box.shell.refusals(box.access, box("cat link")) == [("read", str(box.home / "notes"))]


def test_cleaning_stops_at_ignore_rules_that_are_out_of_sight(box):
    (box.home / "rules").write_text("notes\n")
    (box.work / "notes").touch()
    box.git("config", "core.excludesFile", "~/rules")
    assert ("read", str(box.home / "rules")) in box.shell.refusals(box.access, box("git clean -f"))
    assert (box.work / "notes").exists()


def test_the_persons_own_hooks_and_ignore_rules_hold(box, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(box.home / "settings"))
    for name, text in {
        ".gitconfig": "[core] hooksPath = ~/hooks ; shared\n\texcludesFile = ~/rules # mine\n",
        "rules": "drafts\n",
        "hooks/pre-commit": "#!/bin/sh\necho Refused; exit 1\n",
        "settings/git/attributes": "drafts -diff\n",
    }.items():
        (box.home / name).parent.mkdir(parents=True, exist_ok=True)
        (box.home / name).write_text(text)
    (box.home / "hooks/pre-commit").chmod(0o755)
    (box.work / "drafts").touch()
    assert box(f"git clean -f; git check-attr diff drafts; {COMMIT}") == "drafts: diff: unset\nRefused\n[1]"


def test_half_a_checkout_from_a_subfolder_is_told_of(box):
    inner = str(box.work / "src")
    (box.work / "secrets/key").write_text("changed\n")
    output = box("git checkout :/", cwd=inner, write=(inner,))
    refusals = box.shell.refusals(box.access._replace(cwd=inner, write=(inner,)), output)
    assert any(kind == "write" and path.startswith(str(box.work)) for kind, path in refusals)


def test_hooks_that_are_switched_off_cost_the_sandbox_nothing(box):
    (box.home / ".gitconfig").write_text("[core]\n\thooksPath = /dev/null\n")
    assert box(f"{COMMIT} >/dev/null") == ""
    assert box.shell.sandbox(box.access, os.environ).back_end == box.back_end
