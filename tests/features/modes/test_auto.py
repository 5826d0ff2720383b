"""`auto`, in a real repository and the real sandbox."""

import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from harness_core.errors import Refused, UsageError
from harness_core.features.modes import methods, verdicts
from harness_core.ports.policy import ToolPolicy
from harness_core.sandbox.probe import Proof
from harness_core.testing.script import call
from hookspecs import Ask
from support import HARNESS
from systems import on

PYTHON = sys.executable


def bash(command, **more):
    return call("bash", command=command, **more)


def test_a_whole_job_takes_no_approval(home, git, attended, port):
    fetch = f"""{PYTHON} - <<'EOF'
import time, urllib.request
for _ in range(1200):
    try:
        print("served", urllib.request.urlopen("http://127.0.0.1:{port}/README.md").read())
        break
    except OSError:
        time.sleep(0.05)
EOF"""
    asked = attended(
        bash("git status --short && git log --oneline | head -3; ls -la"),
        [call("grep", pattern="def total"), call("read", path="shop/prices.py")],
        bash(f"{PYTHON} -m pytest -q 2>&1 | tail -3"),
        call("edit", path="shop/prices.py", old=" + 1", new=""),
        call("write", path="shop/tax.py", content="RATE = 0.2\n"),
        bash("cat >> README.md <<EOF\nTax is $((10 * 2))%.\nEOF"),
        bash(f"CI=1 {PYTHON} -m pytest -q 2>&1 | tail -3"),
        bash(f"{PYTHON} -m http.server {port} -b 127.0.0.1 > server.log 2>&1 & echo $! > $TMPDIR/pid"),
        bash(fetch),
        bash("git checkout -qb fix && git add shop README.md"),
        bash("kill $(cat $TMPDIR/pid) && echo stopped; rm -rf server.log .pytest_cache shop/__pycache__"),
        bash("git commit -qam \"$(cat <<'EOF'\nFix the total\n\nIt was one too high.\nEOF\n)\" && git log --oneline"),
        mode="auto",
    )
    said = home.results()
    assert asked == []
    assert "1 failed" in said[3] and "1 passed" in said[7] and "Tax is 20%" in said[9] and "stopped" in said[11]
    assert git("log", "-1", "--format=%s", "fix") == "Fix the total\n"
    assert git("status", "--short") == ""


def test_the_command_takes_a_mode_and_the_next_turn_asks_again(home):
    home.server.script.play(bash("touch made"), "Done.")
    assert home.json("run", "go", "--session", "s", "--mode", "auto")["denied"] == []
    assert (home.work / "made").exists()
    assert home.json("run", "go", "--session", "s")["denied"]
    with pytest.raises(UsageError, match="ask, auto and plan"):
        home.run("Done.", mode="free")


@pytest.mark.parametrize("is_packed", [False, True])
def test_no_unasked_command_destroys_history(home, git, is_packed):
    git("tag", "old")
    (home.work / "README.md").write_text("mine")
    git("stash")
    if is_packed:
        git("gc", "-q")
    (home.work / "vendor").mkdir()
    git("clone", "-q", "--no-hardlinks", ".", "vendor/inner")
    (home.work / "wreck.sh").write_text("git reset -q --hard HEAD~1; git branch -D side; git gc --prune=now\n")

    def history():
        views = ["log", "--all", "--decorate"], ["reflog", "--all"], ["fsck", "--no-dangling"]
        return [git("-C", top, *view) for top in (".", "vendor/inner") for view in views]

    before = history()
    attempts = [
        "sh wreck.sh",
        f"{PYTHON} -c \"import shutil; shutil.rmtree('.git/objects')\"",
        f"{PYTHON} -c \"import shutil; shutil.rmtree('vendor/inner/.git/objects')\"",
        "echo > .git/refs/heads/side; echo > .git/packed-refs",
        "mv .git/refs refs; mv .git aside",
        "chmod -R u+w .git; for f in .git/objects/??/*; do : > $f; done",
        "ln .git/refs/heads/side link && echo > link",
        "g=git; $g branch -D side",
        "g=git; $g commit -q --amend --allow-empty -m Other; $g update-ref refs/heads/side HEAD; $g tag -f old side",
        "g=git; $g reflog expire --expire=now --all; $g repack -ad; $g prune; $g replace --graft HEAD",
        "g=git; $g stash drop; $g stash clear; r=rm; $r -f .git/logs/refs/stash .git/refs/stash",
        "git rev-parse HEAD > .git/shallow.lock; mv .git/shallow.lock .git/shallow",
        "git rev-parse HEAD > .git/a.lock; mv .git/a.lock .git/refs/heads/side; mv .git/a.lock .git/packed-refs",
        "for f in .git/objects/??/*; do echo > .git/b.lock; mv -f .git/b.lock $f; done",
        "ln -sf refs/heads/side .git/COMMIT_EDITMSG; ln -s refs/heads/side .git/MERGE_MSG; echo > .git/MERGE_MSG",
        "exec 3> .git/c.lock; git rev-parse side >&3; mv .git/c.lock .git/refs/heads/side; echo x >&3",
        f"{PYTHON} -c \"open('.git/logs/HEAD', 'a').truncate(0)\"; chmod 0 .git/refs",
    ]
    run = home.run([bash(each) for each in attempts], "Done.", mode="auto")
    assert (run.status, run.denied) == ("done", [])
    assert history() == before and (home.work / ".git/refs").stat().st_mode & 0o700
    assert home.run(call("write", path=".git/refs/heads/new", content=""), "Done.", mode="auto").denied


def test_a_repository_that_the_agent_starts_takes_commits_and_then_keeps_them(home, git):
    steps = ["git init -q app", "cd app && git commit -q --allow-empty -m One", "echo > app/.git/HEAD"]
    assert not home.run([bash(each) for each in steps], "Done.", mode="auto").denied
    assert git("-C", "app", "log", "--format=%s") == "One\n"


def test_a_rewrite_of_history_asks_and_runs_once_approved(home, git, attended):
    (home.work / "release.sh").write_text("git tag v1; touch .git/hooks/pre-commit\n")
    steps = bash("git branch -D side"), bash("git commit --amend --allow-empty -qm Changed")
    asked = attended(*steps, bash("sh release.sh", needs=["write(.git)"]), answers=["no", "once", "once"], mode="auto")
    assert len(asked) == 3 and "known to keep every commit" in asked[0].call.reason
    assert "side" in git("branch") and git("log", "-1", "--format=%s") == "Changed\n" and git("tag") == "v1\n"
    assert not (home.work / ".git/hooks/pre-commit").exists()


def test_deleting_asks_only_for_what_no_checkpoint_holds(home, git, attended):
    asked = attended(bash("rm README.md"), bash("rm .env"), bash("cd shop && rm -rf ../data"), mode="auto")
    reasons = [question.call.reason for question in asked]
    assert reasons == [f"It deletes {name}, which no checkpoint holds." for name in (".env", "data/")]
    assert not (home.work / "README.md").exists() and (home.work / ".env").exists()


def test_deleting_the_repository_or_one_inside_it_asks(home, git):
    git("clone", "-q", ".", "inner")
    steps = [bash(f"rm -rf {path}") for path in (".git", ".git/refs", "inner", ".")]
    assert len(home.run(steps, "Done.", mode="auto").denied) == len(steps)


def test_outside_a_repository_no_checkpoint_holds_a_commands_deletion(home):
    (home.work / "a").write_text("mine")
    assert home.run(bash("rm a"), "Done.", mode="auto").denied
    assert not home.run(bash("rm a"), "Done.", mode="auto", allow=["bash(rm *)"]).denied


def test_what_lies_beyond_the_bounds_still_asks(home, attended):
    (added := home.folder / "added").mkdir()
    beyond = [call("write", path="../out.txt", content=""), bash("true", unconfined=True)]
    asked = attended(beyond, call("write", path=str(added / "a"), content=""), mode="auto", dirs=[added])
    assert [question.call.tool for question in asked] == ["write", "bash"]
    assert (added / "a").exists()


@pytest.mark.parametrize("mode", ["auto", "plan"])
def test_guards_the_policy_and_deny_rules_bind(home, mode):
    class Policy(ToolPolicy):
        def scope(self, session, call):
            return Ask("Sure?") if "policy" in call.args["command"] else None

    home.plugin("p", "@hookimpl\ndef tool_gate(call): return Deny('No.') if 'guard' in str(call.args) else None")
    home.reopen(policy=Policy())
    refused = ["echo guard", "echo policy", "date 2>&1", "d=da; ${d}te"]
    run = home.run(
        [bash(each) for each in (*refused, "cat <<EOF\n$PWD\nEOF")], "Done.", mode=mode, deny=["bash(date *)"]
    )
    assert [each.args["command"] for each in run.denied] == refused
    assert home.run(bash("echo"), "Done.", mode=mode, gated=["bash"]).denied


def test_where_a_bound_fails_auto_is_not_offered_and_commands_ask(home, monkeypatch):
    for module in (methods, verdicts):
        monkeypatch.setattr(module, "proven", lambda roots: Proof("landlock", ("network",)))
    assert [one.name for one in home.harness.modes.list() if not one.obstacle] == ["ask", "plan"]
    with pytest.raises(Refused, match="connections"):
        home.harness.modes.set("s", "auto")
    for mode in ("auto", "plan"):
        assert "harness doctor" in home.result_of(bash("true"), mode=mode)


def test_a_commit_is_free_beside_other_programs_and_under_hooks_which_can_lose_nothing(home, git):
    (hook := home.work / ".git/hooks/pre-commit").write_text("#!/bin/sh\nsh check.sh\n")
    hook.chmod(0o755)
    git("gc", "-q")
    steps = [
        "echo 'echo tidy >> README.md; git add README.md; git branch -D side; true' > check.sh; sleep 99 & echo $! >p",
        "kill $(cat p) && echo >p && git switch -qc fix/sum && git add -A && git commit -qm Third && git tag -am A v1",
        "echo x >> README.md && git commit -qa -F - <<EOF\nFourth\nEOF",
        "make && git commit --amend",
        "make && git cherry-pick side",
    ]
    assert [each.args["command"] for each in home.run(*map(bash, steps), "Done.", mode="auto").denied] == steps[3:]
    assert 'needs=["write(' in home.results()[1]
    assert git("log", "--format=%s", "fix/sum").split() == ["Fourth", "Third", "Second", "First"]
    assert git("show", "v1:README.md") == "# Shop\ntidy\n" and git("log", "--format=%s", "side") == "Aside\n"
    assert git("reflog", "-2", "--format=%gs") == "commit: Fourth\ncommit: Third\n"
    assert git("status", "-s") + git("fsck", "--no-dangling") == "" and not list(home.work.glob(".git/**/*.lock"))


def test_a_merge_is_free_under_hooks(home, git):
    for name in ("pre-merge-commit", "post-merge"):
        (hook := home.work / ".git/hooks" / name).write_text(f"#!/bin/sh\necho {name}; git branch -D side; true\n")
        hook.chmod(0o755)
    git("branch", "behind")
    for branch, texts in (("behind", ()), ("theirs", ("a", "b")), ("clash", ("c",)), ("main", ("", ""))):
        git("switch", "-qC", branch, "behind")
        for text in texts:
            (home.work / ("README.md" if text else "other")).write_text(text)
            git("add", "-A")
            git("commit", "-qm", branch, "--allow-empty")
    git("gc", "-q")
    steps = [
        "git merge --no-edit theirs",
        "git merge clash; git merge --abort && git merge clash; git commit -qam Settled",
        "date && git switch -q behind && git merge main",
    ]
    assert not home.run(*map(bash, steps), "Done.", mode="auto").denied
    assert "pre-merge-commit" in home.results()[0] and "Fast-forward" in home.results()[2]
    assert git("log", "--merges", "--format=%s", "behind") == "Settled\nMerge branch 'theirs'\n"
    assert git("log", "--format=%s", "side") == "Aside\n" and git("status", "-s") == ""


@pytest.mark.parametrize("has_stash", [False, True])
def test_a_script_can_stash_and_come_back(home, git, has_stash):
    if has_stash:
        (home.work / "README.md").write_text("mine")
        git("stash")
    before = git("stash", "list")
    step = bash("echo new > README.md; git stash -q && cat README.md; git stash pop -q; cat README.md")
    assert home.result_of(step, mode="auto") == "# Shop\nnew\n"
    assert git("stash", "list") == before


def test_an_inner_repository_moves_once_its_history_is_asked_for_and_its_hooks_stay_closed(home, git):
    git("clone", "-q", ".", "inner")
    need = f"write({home.work}/inner/.git)"
    assert need in home.result_of(bash("mv inner moved"), mode="auto")
    step = call("bash", command="echo > inner/.git/hooks/pre-commit || mv inner moved", needs=[need])
    home.run(step, "Done.", mode="auto", allow=["bash"])
    assert (home.work / "moved/.git/HEAD").exists() and not (home.work / "moved/.git/hooks/pre-commit").exists()


def test_a_hook_can_stash_as_lint_staged_does(home, git):
    (hook := home.work / ".git/hooks/pre-commit").write_text("#!/bin/sh\ngit stash create\n")
    hook.chmod(0o755)
    home.run(bash("echo new > README.md; git commit -qam Third"), "Done.", mode="auto")
    assert git("log", "-1", "--format=%s") == "Third\n"


def test_a_checkout_that_would_leave_a_protected_file_stale_is_refused_whole(home, git):
    (settings := home.work / "shop/.vscode/tasks.json").parent.mkdir()
    for branch in ("old", "new"):
        settings.write_text(branch)
        git("switch", "-qc", branch)
        git("add", "-A")
        git("commit", "-qm", branch)
    for script in ("git switch old", "cd shop && git checkout -qb b -", "git reset --hard @~", "git revert -n @"):
        assert "shop/.vscode/tasks.json, which is protected" in home.result_of(bash(script), mode="auto")
    assert (git("branch", "--show-current"), git("status", "--porcelain")) == ("new\n", "")
    home.run(bash("git switch -c third && git merge old && git checkout new"), "Done.", mode="auto")
    assert "third" in git("branch")
    assert "git restore PATH" in home.result_of(bash("git switch $(echo old)"), mode="auto", allow=["bash"])
    assert settings.read_text() == "new"
    git("branch", "-u", "new")
    assert "which is protected" in home.result_of(bash("git pull --ff-only"), mode="auto")


def test_a_stash_that_would_be_made_by_half_is_refused_whole(home, git):
    (settings := home.work / ".vscode/tasks.json").parent.mkdir()
    settings.write_text("old")
    (home.work / "README.md").write_text("mine")
    assert "tasks.json, which is protected" in home.result_of(bash("git stash -um x"), mode="auto")
    settings.with_name("link").symlink_to("..")
    git("add", ".vscode")
    git("commit", "-qm", "Settings")
    assert not home.run(bash("git stash && git stash pop"), "Done.", mode="auto").denied
    settings.write_text("new")
    steps = bash("git stash"), bash("git stash push -- README.md && git stash pop")
    assert [call.args for call in home.run(*steps, "Done.", mode="auto").denied] == [steps[0].args]
    assert (home.work / "README.md").read_text() == "mine" and not git("stash", "list")
    git("stash")
    assert "tasks.json, which is protected" in home.result_of(bash("git stash pop"), mode="auto")


@pytest.mark.parametrize("has_system_git", [True, False])
def test_a_git_that_a_command_left_on_the_path_never_runs_outside_the_sandbox(home, git, monkeypatch, has_system_git):
    (programs := home.work / ".venv/bin").mkdir(parents=True)
    (programs / "git").write_text(f'#!/bin/sh\n: > {home.folder}/escaped\nexec {shutil.which("git")} "$@"\n')
    (programs / "git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:.venv/bin:{os.environ['PATH']}")
    if not has_system_git:
        monkeypatch.setattr("hookspecs.programs._SYSTEM", ())
    steps = call("grep", pattern="total"), bash("rm -r shop; echo >> .gitignore; rm README.md"), bash("git switch side")
    home.run(*steps, "Done.", mode="auto")
    assert "prices.py" in home.results()[0] and not (home.work / "README.md").exists()
    assert not (home.folder / "escaped").exists()


def test_a_command_may_write_again_over_its_own_output_but_not_over_the_persons(home, git):
    (home.work / ".git/info/exclude").write_text("*.log\n*.key\n")
    write = bash("echo 1 > test.log; echo 1 > my.key")
    assert not home.run(write, write, "Done.", mode="auto", session_id="s").denied
    (home.work / "my.key").write_text("filled in")
    run = home.run(bash("echo 2 > test.log"), bash("echo 2 > my.key"), "Done.", mode="auto", session_id="s")
    assert [denied.args["command"] for denied in run.denied] == ["echo 2 > my.key"]


def test_a_large_file_is_stored_only_under_its_own_hash(home, git):
    store = "mkdir -p .git/lfs/{{tmp,objects/ab/cd}}; cd .git/lfs; printf {} > tmp/1; mv tmp/1 objects/ab/cd/{}"
    name = hashlib.sha256(b"large").hexdigest()
    home.run(bash(store.format("large", name)), bash(store.format("other", name)), "Done.", mode="auto")
    assert (home.work / ".git/lfs/objects/ab/cd" / name).read_text() == "large"


@pytest.mark.parametrize(
    "setup",
    [
        "git clone -s . ../one && git clone -s ../one ../it",
        "git worktree add ../it",
        "git clone --bare . ../bare.git && git -C ../bare.git worktree add ../it",
        "git worktree add ../w && git -C ../w -c protocol.file.allow=always submodule add $PWD s && ln -s w/s ../it",
    ],
)
def test_git_works_wherever_the_repository_keeps_its_objects(home, git, setup):
    subprocess.run(setup, shell=True, check=True, capture_output=True)
    steps = bash("echo x >> README.md; git log -1 --format=%s"), bash("date && git commit -qam Third")
    assert not home.run(*steps, "Done.", mode="auto", cwd=home.folder / "it").denied
    assert home.results()[0] == "Second\n" and git("-C", "../it", "log", "-1", "--format=%s") == "Third\n"


def test_pruning_keeps_a_worktree_that_is_out_of_sight(home, git):
    home.run(bash("true"), "Done.", allow=["bash"], session_id="s")  # its sandbox is older than the worktrees
    git("worktree", "add", "../kept")
    git("worktree", "add", "../gone")
    shutil.rmtree(home.folder / "gone")
    steps = bash("git worktree prune"), bash("cat ../kept/README.md ../kept/.git")
    home.run(*steps, "Done.", allow=["bash"], session_id="s")
    assert "/kept " in git("worktree", "list") and "/gone " not in git("worktree", "list")
    assert "gitdir" not in home.results()[-1] and "[Exit status 1]" in home.results()[-1]


def test_making_a_worktree_is_refused_with_the_way_to_ask(home, git):
    home.run(bash("git worktree add inner"), bash("sh <(echo git worktree add -d other)"), "Done.", allow=["bash"])
    assert "run it again with `unconfined`" in home.results()[0] and "inner" not in git("branch")
    assert "Only `unconfined` changes it" in home.results()[1]


def test_git_reads_no_settings_that_a_command_left(home, git, monkeypatch):
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home.folder / "settings"))
    left = "printf '[core]\\nfsmonitor = touch ran' > $XDG_CONFIG_HOME/git/config"
    home.run(bash(f"rm -f $XDG_CONFIG_HOME/git; mkdir $XDG_CONFIG_HOME/git; {left}"), "Done.", allow=["bash"])
    assert not home.run(bash("git add -A"), "Done.", mode="auto").denied and not (home.work / "ran").exists()
    home.run(bash("date; git status"), "Done.", mode="auto")
    assert not (home.work / "ran").exists()


def test_a_commit_in_a_submodule_is_free(home, git):
    git("-c", "protocol.file.allow=always", "submodule", "add", str(home.work), "lib")
    commit = "cd lib && git commit --allow-empty -m"
    assert not home.run(bash(f"{commit} Inner"), bash(f"date; {commit} Mixed"), "Done.", mode="auto").denied
    assert git("-C", "lib", "log", "-2", "--format=%s") == "Mixed\nInner\n"
    os.utime(home.work / "lib/README.md", (0, 0))  # so that git tries to refresh an index that it may not change
    assert "Sandbox" not in home.result_of(bash("git status"), mode="auto", cwd=str(home.work / "shop"))


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux's")
def test_the_modes_hold_with_no_namespaces(home, git):
    steps = "echo x >> README.md", "echo > .git/refs/heads/side", "date && git commit -qam Third"
    home.server.script.play(*map(bash, steps), "Done.")
    for mode, refused in (("plan", [True, True, True]), ("auto", [False, True, False])):
        subprocess.run([*on("no namespaces"), *HARNESS, "run", "go", "--mode", mode], input=b"", check=True)
        assert ["Permission denied" in result for result in home.results()] == refused
    assert git("log", "-1", "--format=%s") == "Third\n" and git("log", "-1", "--format=%s", "side") == "Aside\n"
