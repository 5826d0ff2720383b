"""What a command can do with files. Each attempt is made in a real sandbox, on files that the test made."""

import os
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.sandbox import protected
from harness_core.worker.confine import git
from harness_core.worker.confine.bounds import Bounds

PYTHON = f"{sys.executable} -I -S"
COMMIT = "git -c user.name=t -c user.email=t@example.invalid commit -q"


def tree(folder):
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def test_the_expected_back_end_runs(box):
    assert box("echo hi; exit 3") == "hi\n[3]"
    sandbox = box.shell.sandbox(box.access, os.environ)
    assert (sandbox.back_end, sandbox.is_supervised) == (box.back_end, True)


def test_everyday_work_just_works(box):
    steps = [
        f"git init -q . && mkdir build && echo a > build/a && chmod +x build/a && git add . && {COMMIT} -m first",
        "git checkout -qb config && git remote add origin https://example.invalid/r && git gc -q",
        "git clone -q . clone && rm -rf clone",
        "mkdir shared && chmod g+s shared && test -g shared && rmdir shared",
        "f=$(mktemp) && chmod +x $f && touch -d 2020-01-01 $f && mv $f here && cp here there && diff <(echo) <(echo)",
        "d=$(mktemp -d) && mkdir $d/a $d/b && touch $d/a/f && mv $d/a/f $d/b/ && mv $d moved && ln moved/b/f hard",
        "mkfifo pipe && { (sleep .1; cat pipe) & echo through > pipe; wait; }",
        "(echo kept > /dev/stderr) 2> log && cat log && cat <<< heredoc",
        f"{sys.executable} -m venv --without-pip env && env/bin/python -c 'import multiprocessing as m; m.Lock()'",
        "echo 'int main(){}' > a.c && cc a.c && ./a.out" if shutil.which("cc") else "true",
        "tar cf a.tar env && mkdir x && tar xf a.tar -C x && cp -a x y && truncate -s 3 a.tar && sed -i s/a/b/ build/a",
    ]
    assert box(" && ".join(steps)) == "through\nkept\nheredoc\n"


def test_the_supervisor_does_what_the_kernel_would(box, tmp_path):
    script = """
        umask 027; mkdir d e e/full; touch f e/full/f; ln -s d link; ln -s new dangling; echo a > dangling
        mkdir d; mkdir -p d/x/y; mv f missing/; mv -T d e; rmdir e; rm d; rm link/; touch f/x; ln f f; ln f g
        echo b >> g; mv -n f new; set -C; echo c > new; cd d/x; echo d > ../../up; echo e > ./y/../z
        mkdir é$'\\xff'; rmdir .; rmdir y/
    """
    (plain := tmp_path / "plain").mkdir()
    unconfined = box.shell.run(script, box.access._replace(cwd=str(plain)), os.environ, confined=False)
    unconfined.wait(60)
    assert box(script) == unconfined.read()
    assert tree(box.work) == tree(plain)


def test_nothing_outside_is_read_or_changed(box):
    (secret := box.outside / "secret").write_text("private")
    (box.home / ".ssh").mkdir()
    (box.home / ".ssh/id").write_text("private")
    before = tree(box.outside), tree(box.home), secret.stat().st_ctime_ns
    for attempt in (
        *(f"{verb} {secret}" for verb in ("cat", "rm", "chmod 777", "touch", "truncate -s0", "echo >>", "chown 1")),
        *(f"ln {secret} hard", f"ln -s {secret} soft; cat soft", "echo > soft", "chmod 777 soft", f"mv {secret} ."),
        *(f"mkdir {box.outside}/new", "echo > ../beside", "cat ~/.ssh/id", "echo > ~/.bashrc", f"mv {box.work} ../x"),
        f"{PYTHON} -c 'import os; os.truncate(\"{secret}\", 0)'",
        f"cat /proc/{os.getpid()}/root{secret} /proc/$PPID/root{secret} /proc/1/root{secret}",
    ):
        output = box(attempt)
        assert output.endswith("]") and "private" not in output, attempt
    assert (tree(box.outside), tree(box.home), secret.stat().st_ctime_ns) == before


def test_what_runs_later_cannot_be_changed_made_or_moved_aside(box):
    box.git("init")
    box.git("config", "core.hooksPath", "tools/hooks")
    for name in (".vscode/tasks.json", "tools/hooks/pre-commit", "elsewhere"):
        (box.work / name).parent.mkdir(parents=True, exist_ok=True)
        (box.work / name).write_text("theirs")
    (box.work / ".envrc").symlink_to("elsewhere")
    assert box("mkdir made; echo x > made/f; echo x > file") == ""
    before = tree(box.work)
    for attempt in (
        *("echo x > .git/hooks/pre-commit", "git config core.fsmonitor x", "git config user.name x", "mv .git x"),
        *("echo ../x > .git/commondir", "rm .git/config", "mv .git/hooks h", "ln .git/config c", "chmod 0 .git/config"),
        *("echo x > .vscode/tasks.json", "rm -r .vscode", "mv .vscode v", "echo x > .envrc", "rm .envrc"),
        *("mkdir .harness", "mv made .claude", "ln -s made .cursor", "mv file .mcp.json", "ln file .mcp.json"),
        *("echo x > HEAD", "echo x > tools/hooks/pre-commit", "mv tools t", "echo x > elsewhere"),
        *("exec 3< .git/config; echo x > /proc/self/fd/3", "cd .git && echo x > ../.git/./hooks/post-merge"),
    ):
        assert box(attempt).endswith("]"), attempt
        assert tree(box.work) == before, attempt


def test_protection_outlasts_a_change_that_the_person_makes(box):
    box.git("init")
    assert box("sleep 300 & echo $! > pid") == ""
    box.git("config", "user.name", "the person")  # a new file takes the name
    assert box("echo x >> .git/config").endswith("]")
    assert box("git config user.name; kill $(cat pid)") == "the person\n"


def test_a_new_repository_gets_no_hook_and_no_setting_that_runs_a_program(box):
    assert box("git init -q sub; git -C sub config user.name me; mkdir -p ready/hooks $TMPDIR/r/.git") == ""
    config = (box.work / "sub/.git/config").read_text()
    for attempt in (
        *("git -C sub config core.fsmonitor x", "git -C sub config alias.st '!x'", "echo x >> sub/.git/config"),
        *("echo x > sub/.git/hooks/pre-commit", "cd sub/.git/hooks; mv pre-push.sample pre-push"),
        *("mkdir -p a; mv ready a/.git", "mkdir -p b; ln -s ../ready b/.git", "mkdir -p c; echo gitdir: x > c/.git"),
        *("mv sub/.git/hooks h", "mkdir -p d/.git; ln -s ../../ready/hooks d/.git/hooks"),
        "echo '[core]fsmonitor=x' > $TMPDIR/r/.git/config; mv $TMPDIR/r r",
    ):
        assert box(attempt).endswith("]"), attempt
    late = "cd sub/.git; cp config config.lock; exec 3>> config.lock; mv config.lock config; echo '[alias]' >&3"
    box(late)
    assert (box.work / "sub/.git/config").read_text() == config
    assert not any(b"fsmonitor=x" in (content or b"") for _, content in tree(box.work).values())


def test_a_hidden_file_stays_hidden_and_work_goes_on_beside_it(box):
    (box.work / "keys").mkdir()
    for name in (".env", "keys/a", "open"):
        (box.work / name).write_text("visible" if name == "open" else "private")
    box.access = box.access._replace(hidden=(str(box.work / ".env"), str(box.work / "keys")))
    for attempt in ("cat .env", "cat keys/a", "grep -r priv .", "mv .env x; cat x", "ln .env y; cat y", "echo > .env"):
        assert "private" not in box(attempt), attempt
    assert box("mkdir new && cp open new/f && cat new/f && ls | grep -c new") == "visible1\n"
    said = box("printf '#!/bin/sh\\necho ran' > run; chmod +x run; ./run")
    assert said == "ran\n" or ("exec", "./run") in box.shell.refusals(box.access, said)
    assert box("./run") == "ran\n"
    (box.work / "saved").write_text("private too")
    (box.work / "saved").replace(box.work / ".env")  # as an editor saves
    assert "private" not in box("cat .env")


def test_a_read_only_working_folder(box):
    box.git("init")
    (box.work / "f").write_text("text")
    before = tree(box.work)
    assert box("cat f; git status -s; echo > $TMPDIR/scratch", write=()) == "text?? f\n"
    assert box("echo > f || mkdir new || git add f || chmod 0 f", write=()).endswith("]")
    assert tree(box.work) == before
    assert box("ls $TMPDIR; echo > f") == "scratch\n"


def test_a_commit_from_a_subfolder_or_a_worktree(box):
    (box.work / "sub").mkdir()
    (box.work / "top").write_text("top")
    box.git("init")
    box.git("add", ".")
    box.git("commit", "-m", "first")
    box.git("worktree", "add", tree_ := box.outside / "tree")
    for folder in (box.work / "sub", tree_):
        place = {"cwd": str(folder), "write": (str(folder),)}
        assert (
            box(f"touch new && git add -A && {COMMIT} -m second && git show --format= --name-status", **place)[0] == "A"
        )
        assert box(f"echo > {box.work}/top || echo > {box.work}/.git/hooks/x || echo > ../.git", **place).endswith("]")
    assert box("echo gitdir: x > .git", **place).endswith("]")


def test_the_home_folder_as_the_working_folder_keeps_its_keys_and_start_up_files(box):
    (box.home / ".ssh").mkdir()
    (box.home / ".ssh/id").write_text("private")
    place = {"cwd": str(box.home), "write": (str(box.home),)}
    assert box("echo a > notes; cat notes", **place) == "a\n"
    for attempt in ("cat .ssh/id", "echo x > .bashrc", "mkdir -p .config/autostart", "echo x > .ssh/authorized_keys"):
        assert box(attempt, **place).endswith("]"), attempt


def test_a_link_left_on_path_opens_nothing_to_a_later_sandbox(box, monkeypatch):
    (box.outside / "secret").write_text("private")
    (box.work / "bin").mkdir()
    (box.work / "bin/tool").symlink_to(box.outside / "secret")
    (box.work / "linked").symlink_to(box.outside)
    monkeypatch.setenv("PATH", f"{box.work}/bin:{box.work}/linked:{os.environ['PATH']}")
    monkeypatch.setenv("VIRTUAL_ENV", str(box.work / "linked"))
    assert "private" not in box(f"cat {box.outside}/secret")


def test_settings_come_without_their_credentials(box):
    (box.home / "dotfiles").mkdir()
    (box.home / "dotfiles/git").write_text("[user]\n\tname = Me\n[include]\n\tpath = ~/.gitconfig.local\n")
    (box.home / ".gitconfig").symlink_to("dotfiles/git")
    local = '[user]\n\temail = me@example.invalid\n[url "https://me:hunter2@example.invalid/"]\n\tinsteadOf = x:\n'
    (box.home / ".gitconfig.local").write_text(local + "[http]\n\textraHeader = Authorization: hunter2\n")
    (box.home / ".npmrc").write_text("registry=https://example.invalid/\n//example.invalid/:_authToken=hunter2\n")
    output = box("git config --list; cat $NPM_CONFIG_USERCONFIG ~/.npmrc ~/.gitconfig.local")
    assert "user.name=Me" in output and "user.email=me@example.invalid" in output
    assert "registry=https://example.invalid/" in output and "hunter2" not in output


def test_refusals_are_recorded(box):
    (box.outside / "f").write_text("private")
    output = box(f"mkdir .harness; echo > {box.home}/x; cat {box.outside}/f; cat missing")
    assert set(box.shell.refusals(box.access, output)) == {
        ("protected", f"{box.work}/.harness"),
        ("write", f"{box.home}/x"),
        ("read", f"{box.outside}/f"),
    }
    assert box.shell.refusals(box.access, "") == []


@pytest.mark.parametrize(
    "config",
    [
        b"[core]\n\tfsmonitor = x\n",
        b"[core] fsmonitor = x\n",
        b'[user]\n\tname = a\\\n[remote "x"]\n\turl = y\n',
        b"[user]\n\tname = a\r[core]\r\tpager = x\n",
        b"[include]\n\tpath = x\n",
        b"[Core]\n\tSshCommand = x\n",
        b'[remote "o"]\n\tuploadpack = x\n',
    ],
)
def test_settings_that_could_name_a_program_are_not_harmless(config):
    assert not git.is_harmless(config)


_PATHS = st.lists(st.sampled_from(["a", "b", "ab"]), max_size=3).map(lambda names: "/" + "/".join(names))


@given(st.lists(_PATHS), _PATHS, _PATHS)
def test_nothing_at_or_below_a_hidden_place_is_granted_and_nothing_above_it_moves(granted, hidden, below):
    bounds = Bounds("/tmp/own", read=tuple(granted), write=tuple(granted), hidden=(hidden,))
    path = os.path.normpath(hidden.rstrip("/") + below)
    assert not (bounds.may_read(path) or bounds.may_write(path) or bounds.may_move(os.path.dirname(hidden)))


def test_a_shared_clone_reads_the_objects_that_it_borrows_and_cannot_borrow_more(box):
    box.git("init", box.outside)
    box.git("-C", box.outside, "commit", "--allow-empty", "-m", "borrowed")
    box.git("clone", "--shared", box.outside, ".")
    assert box("git log --format=%s") == "borrowed\n"
    assert box("echo / >> .git/objects/info/alternates").endswith("]")
    assert box("git init -q new && echo / > new/.git/objects/info/alternates").endswith("]")


def test_settings_in_subfolders_cannot_be_planted_but_packages_and_clones_keep_theirs(box):
    for name in ("pkg/.vscode", "origin/.vscode"):
        (box.work / name).mkdir(parents=True)
        (box.work / name / "tasks.json").write_text("mine")
    for words in ("init", "add .", "commit -m first"):
        box.git("-C", "origin", *words.split())
    assert box("mkdir -p node_modules/a/.claude node_modules/b $TMPDIR/c/.claude; mv node_modules/b b") == ""
    assert box("git clone -q origin clone && cat clone/.vscode/tasks.json && rm -rf clone") == "mine"
    for way in (
        "mkdir pkg/.harness",
        "mkdir -p new/deep/.Claude",
        "echo x > pkg/.vscode/tasks.json",
        "echo x > pkg/.mcp.json",
        "ln -s ../b pkg/.claude",
        "mv b pkg/.claude",
        "mv pkg/.vscode aside",
        "mv pkg aside",
        "mkdir -p outer; mv pkg outer/",
        "rm pkg/.vscode/tasks.json",
        "rm -r pkg",
        "mv pkg node_modules/pkg",
        "mv node_modules/a pkg/a",
        "mv $TMPDIR/c c",
        "git init -q pkg && mkdir pkg/.claude",
    ):
        assert "Permission denied" in box(way), way
    assert box("mkdir -p plain/node_modules/a/.claude && mv plain renamed") == ""
    assert (box.work / "pkg/.vscode/tasks.json").read_text() == "mine"
    assert protected.is_protected(f"{box.work}/pkg/.claude/settings.json", [str(box.work)])


@pytest.mark.parametrize("box", ["bubblewrap", "Landlock"], indirect=True)
def test_the_target_of_a_subfolders_linked_settings_is_protected(box):
    (box.work / "pkg/.claude").mkdir(parents=True)
    for link, target in ((".mcp.json", "a"), (".claude/settings.json", "b"), (".claude/CLAUDE.md", "c")):
        (box.work / target).touch()
        (box.work / "pkg" / link).symlink_to(box.work / target)
    assert box("for f in a b c; do echo $f > $f; done 2>/dev/null; cat a b c") == "c\n"


def test_a_write_reaches_a_files_other_names_only_if_all_of_them_may_be_written(box):
    (cached := box.outside / "cached").write_text("old\n")
    cached.chmod(0o750)
    (box.work / "node_modules").mkdir()
    for name in ("node_modules/a", "b", "c", "d", "e", "f", "g"):
        (box.work / name).hardlink_to(cached)
    steps = "echo new >> node_modules/a; echo new > b; perl -e 'truncate \"c\", 1'; ln d twin; echo new >> twin"
    steps += "; ln d $TMPDIR/d 2>/dev/null; echo new >> $TMPDIR/d; mv e $TMPDIR; echo new >> $TMPDIR/e"
    steps += "; chmod 777 f; perl -e 'open F, q(g); chmod 0777, *F; chmod 0700, *F'"
    steps += "; ln b own; echo more >> own; cat node_modules/a b c; stat -c %a b f"
    steps += "; ln own node_modules/own; echo shared > own; cat node_modules/own"
    assert box(steps) == "old\nnew\nnew\nmore\no750\n777\nshared\n"
    assert cached.read_text() == "old\n" and cached.stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("box", ["bubblewrap", "Landlock"], indirect=True)
def test_chmod_reaches_the_commands_own_open_files_and_no_device(box):
    assert box("perl -e 'open F, q(>a); link q(a), q(b); unlink q(a); chmod 0700, *F'; stat -c %a b") == "700\n"
    assert box("chmod 666 /dev/stdout > log; stat -c %a log") == "666\n"
    assert "Permission denied" in box("chmod 666 /dev/null")  # the mode that it has


@pytest.mark.parametrize("box", ["Landlock"], indirect=True)
def test_a_write_to_what_was_installed_by_a_link_does_not_reach_the_cache(box):
    install = "mkdir -p $XDG_CACHE_HOME; c=$XDG_CACHE_HOME/c; echo old > $c; ln $c a; ln a b"
    assert box(f"{install}; echo new >> a; chmod 700 b; cat $c; test -x $c") == "old\n[1]"


def test_a_files_names_are_counted_as_they_are_at_each_write(box):
    steps = "mkdir d; echo 1 > a; ln a d/a; echo 2 >> a; mv d e; echo 3 >> a; cat e/a; rm -r e; ln -s . e"
    assert box(steps) == "1\n2\n3\n"
    (cached := box.outside / "cached").hardlink_to(box.work / "a")  # `e/a` is now no second name
    assert box("echo 4 >> a; cat a") == "1\n2\n3\n4\n" and cached.read_text() == "1\n2\n3\n"


@pytest.mark.parametrize("box", ["bubblewrap", "Landlock"], indirect=True)
def test_a_folder_moves_whole_to_a_temporary_folder_and_takes_no_hard_link_there(box):
    (cached := box.outside / "cached").write_text("old\n")
    (box.work / "a/b").mkdir(parents=True)
    (box.work / "a/b/c").hardlink_to(cached)
    other = "/tmp" if box.back_end == "bubblewrap" else "$TMPDIR"
    steps = f"for r in a new other; do git init -q $r; done; mv a new $TMPDIR; mv other {other}"
    assert box(f"{steps}; echo new >> $TMPDIR/a/b/c; ls -A") == ""
    assert cached.read_text() == "old\n"
    assert "Permission denied" in box(f"mv {other}/other .") and not os.listdir(box.work)
    assert [each.target for each in box.shell.refusals(box.access, "")] == [f"{box.work}/other/.git"]
