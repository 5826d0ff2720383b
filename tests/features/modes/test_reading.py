"""What `auto` reads out of a command's text."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from harness_core.features.modes import deletions, git_history


def asks_about_git(home, script):
    folders = [str(home.work)]
    return git_history.changes_in(script, folders) and git_history.risk_in(script, folders, [f"{home.work}/.git"])


def loss(home, script):
    ignored = [str(home.work / name) for name in (".env", "data", ".git", "shop/__pycache__")]

    def unrecoverable(paths):
        return [max(path, each, key=len) for path in paths for each in ignored if path in each or each in path]

    return deletions.loss_in(script, [str(home.work)], unrecoverable, set())


def test_git_that_only_reads_or_adds_does_not_ask(home, git):
    scripts = [
        *("git status | sort", "git branch -a | sort", "git config user.name", "git stash list | sort", "git init x"),
        *("git add -A && git commit -m 'Add *.py!' 2>&1 | tail -3", "git add *.py", "git commit -m --amend"),
        *(f"cd {home.work} && git switch -c new", "git -C shop add .", "git -c user.name=A commit -qam x"),
        *("git stash && git stash pop", "git reset --hard", "git reset HEAD a", "git checkout -- README.md"),
        *(
            "git tag -a v1 -m one",
            "git merge --no-ff side",
            "git fetch origin main",
            "cd $TMPDIR && git commit --amend",
        ),
        *("git symbolic-ref --short HEAD", "git branch -vv --no-color", "git cherry side", "git commit --fixup HEAD"),
        *("echo 'git push'", "cat > a <<EOF\ngit push\nEOF"),
    ]
    assert [script for script in scripts if asks_about_git(home, script)] == []


def test_git_that_could_lose_a_commit_asks(home, git):
    (home.work / "fake").mkdir()
    (home.work / "fake/HEAD").touch()
    scripts = [
        *("git reset --hard HEAD~1", "git reset side", "git commit --amend", "git commit --amen", "git commit *"),
        *("git branch -D side", "git branch -f side", "git checkout -B side", "git tag -d v1", "git stash drop"),
        *("git rebase side", "git gc", "git reflog expire --all", "git update-ref -d HEAD", "git some-alias"),
        *("git symbolic-ref HEAD refs/heads/side", "git symbolic-ref -d HEAD"),
        *("git push", "cd /tmp && git push -f", "git fetch . +main:side", "git -c core.fsmonitor=x add ."),
        *(
            "./x && git commit -m x",
            "git add . > .git/HEAD",
            "git add $(./x)",
            "git add . && git log --output=.git/HEAD",
        ),
        *("cd fake && git add .", "git -C fake add .", "git add . && cd /tmp && git status", "./git add ."),
        *("GIT_DIR=x git add .", "git commit \"$(cat <<'EOF'\n--amend\nEOF\n)\"", "sh -c 'git branch -D side'"),
        *("git commit -m -m --amend", "git commit -m \"$(cat <<'EOF'\nx\nEOF\n)\" *", "git mv a .git/b"),
    ]
    assert [script for script in scripts if not asks_about_git(home, script)] == []


def test_a_commit_asks_where_it_would_run_a_hook_a_filter_or_a_planted_program(home, git, monkeypatch):
    (hook := home.work / ".git/hooks/pre-commit").write_text("make test")
    assert asks_about_git(home, "git commit -m x") and not asks_about_git(home, "git add .")
    hook.unlink()
    git("config", "filter.lfs.clean", "git-lfs clean -- %f")
    assert not asks_about_git(home, "git commit -m x")
    git("config", "filter.strip.clean", "./strip")
    assert asks_about_git(home, "git add .")
    git("config", "--remove-section", "filter.strip")
    (home.work / "shop/git").touch(0o755)
    monkeypatch.setenv("PATH", f"{home.work}/shop", prepend=":")
    assert asks_about_git(home, "git add .")


def test_plain_deletions_of_what_is_not_held_are_found(home, git):
    (home.work / "shop/.env").touch()
    scripts = [
        *("rm .env", "rm -f -- '.env'", "/bin/rm .e*", "rm -rf .", "rm -r data/", "unlink .env", "rm -rf .git"),
        *("ls; (cd shop; ls); rm .env", "cd data && rm orders.csv", "rm {a,.env}", 'rm "$PWD/.env" 2>/dev/null'),
        *("f=.env; rm $f", "for f in a .env; do rm $f; done", "echo $(rm .env)", "sh -c 'rm .env'", "rm -rf *"),
        *("bash <<EOF\nrm .env\nEOF", "timeout 5 rm .env", "find . -name '*.csv' -delete", "git clean -fdx"),
        *("find data -exec rm {} +", "ls | xargs rm", "rm $UNKNOWN", "cd $UNKNOWN; rm a", "git -C data clean -fX"),
        *("find . ! -name '*.py' -delete", "find . -delete -name '*.pyc'", "find . -name a -o -name .env -delete"),
        *("cp README.md .env", "mv -f README.md .env", "mv .env /tmp", "mv data ${TMPDIR:-/tmp}/backup.$$"),
        *("> .env", "cat >.env <<EOF\nA=1\nEOF", "cd data; ls &> orders.csv", "ls | tee .env", "truncate -s 0 .env"),
        *("dd if=/dev/zero of=.env count=1", "rsync -a --delete src/ data/", "rsync -a --delete src/ data --exclude x"),
        *("gzip .env", "xz -9 data/orders.csv", "cp shop/.env .", "mv README.md shop/.env ./"),
        *("pushd shop; (pushd ..); popd; rm .env", "bash -euo pipefail -c 'rm .env'", "sh -ce 'rm .env'"),
    ]
    assert [script for script in scripts if not loss(home, script)] == []


def test_other_deletions_are_not(home, git):
    (home.work / "shop/__pycache__").mkdir()
    (home.work / "shop/__pycache__/a.pyc").touch()
    (home.work / "link").symlink_to("data")
    scripts = [
        *("rm README.md", "rm -rf shop", "rm -f absent", "rm link", "rm -rf $TMPDIR/x /tmp/absent", "git clean -fd"),
        *('d=$(mktemp -d); rm -rf "$d"', "find . -name '*.pyc' -delete", "echo rm .env", "git rm --cached .env"),
        *("cat > a.sh <<'EOF'\nrm .env\nEOF", "ls # rm .env", "rm README.md >> .env", "git clean -nx"),
        *("cp -n README.md .env", "cp .env $TMPDIR", "mv .env .env.old", "mv README.md /tmp", "cp $A $B"),
        *("ls > README.md 2>&1", "ls > new.log", "ls | tee -a .env", "cat < .env > $OUT", "echo '> .env'"),
        *("gzip -k .env", "gzip -9c .env", "xz README.md", "cat .env | gzip", "cp README.md data/", "cp .env shop"),
        *("dd if=.env of=copy", "rsync -an --delete shop/ data/", "rsync -a --delete data/ shop/", "rsync a data"),
        "find . -name __pycache__ -not -path './.venv/*' -prune -exec rm -rf {} +",
    ]
    assert [script for script in scripts if loss(home, script)] == []


PIECES = ["rm", "git", "-C", "cd", "find", "-name", "clean", "$a", "a=$a$a", "$(", "<<E", "for", "in", "sh -c", "xargs"]


@given(st.lists(st.sampled_from([*PIECES, *"'\"`()\\{},;&|<>*~#\n\0", *" " * 15]), max_size=14).map("".join))
@example("cd \0")
@example("cd \0; git -C \0 commit > \0")
def test_any_text_is_read_without_failing(script):
    assert isinstance(deletions.loss_in(script, ["/absent"], list, set()), str | None)
    assert isinstance(git_history.changes_in(script, ["/absent"]), list)
    assert isinstance(git_history.risk_in(script, ["/absent"], []), str | None)


@pytest.mark.parametrize("piece", ["$(", '"', "'a' ", "`", "(", '"$(', "<<a\n", "{a,b}", "a="])
def test_a_long_script_is_read_within_the_tests_time(piece):
    assert isinstance(deletions.loss_in("rm " + piece * 20_000, ["/absent"], list, set()), str | None)


def test_a_stash_that_another_sandbox_may_have_made_is_not_popped_unasked(home, git):
    def only_appends(script):
        return git_history.only_append(git_history.changes_in(script, [str(home.work)]), [f"{home.work}/.git"])

    assert only_appends("git stash; pytest; git stash pop")
    assert not only_appends("pytest; git stash pop")
