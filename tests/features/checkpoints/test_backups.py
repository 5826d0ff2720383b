"""What no scan covers: ignored files, those outside a repository, and what background jobs write."""

import errno
import os
import re
import sys
from unittest.mock import Mock

import pytest

from harness_core.errors import StorageError
from harness_core.features.checkpoints import backups, listings, reading, store, tree
from harness_core.testing.script import call
from hookspecs import hookimpl
from support import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only there does the sandbox tell of each write")

IGNORED = """printf '.env\\n*.db\\ndata/\\n/app/key\\n' > .gitignore && mkdir -p data/deep app &&
    echo code > app/main &&
    for f in .env local.db data/a data/deep/b app/key; do echo "private $f" > $f; done && chmod 600 .env"""
PYTHON = f"{sys.executable} -c"


def test_whatever_takes_an_ignored_file_away_in_auto_a_rewind_brings_it_back(project):
    project.commit(IGNORED)
    project.sh("git switch -qc other && echo theirs > .env && git add -f .env && git commit -qm env && git switch -q -")
    project.sh("echo mine > .env; touch -d 2020-01-01 local.db; git clone -q . inner; echo inner > inner/.env")
    before, modified = project.state(), (project.top / "local.db").stat().st_mtime_ns
    for commands in [
        ["mv .env gone && rm gone"],
        ["mv local.db other.db", "mv data $(echo $TMPDIR)/d"],
        [f"""{PYTHON} 'import os, shutil; os.remove("local.db"); shutil.rmtree("data"); os.remove("inner/.env")'"""],
        [f"""{PYTHON} 'open("data/a", "w"); open("local.db", "r+").write("x")'""", "echo more >> data/a"],
        ["mv app old && rm -r old"],
        ["echo > .gitignore", "sed -i d .env"],
        ["d=$(echo data); mv $d $TMPDIR/e", "mkdir data; echo new > data/a"],
        ["git checkout -q other"],
    ]:
        run_id = project.turn(*commands, mode="auto", allow=[])
        assert not before.items() <= project.state().items(), commands
        assert "private" not in str([project.sessions.diff("s"), project.rewind(run_id)])
        assert before.items() <= project.state().items(), commands
    assert (project.top / "local.db").stat().st_mtime_ns == modified


def test_what_a_command_adds_to_an_edited_ignored_file_is_not_shown(project):
    project.commit(IGNORED)
    run_id = project.turn(call("edit", path=".env", old="private", new="edited"), "cat app/key >> .env")
    assert "app/key" not in str(project.rewind(run_id)) and project.read(".env") == "private .env\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away")
def test_what_root_restores_stays_the_persons(project):
    project.commit(IGNORED)
    project.sh("ln -s app link; chown -hR 1234:1234 . && chown 5678 .env")
    project.rewind(project.turn("rm -r app link; echo >> .env"))
    assert project.sh("stat -c %u app app/main link .env").split() == ["1234", "1234", "1234", "5678"]


def test_a_repository_of_dotfiles_does_not_have_the_home_folder_copied(project, home, monkeypatch):
    monkeypatch.setenv("HOME", str(project.top))
    project.commit("touch .bashrc")
    project.sh("mkdir .ssh notes; echo private > .ssh/key; echo mine > notes/a")
    project.rewind(project.turn("echo > .gitignore; echo > a", cwd=project.top / "notes"))
    assert project.read("notes/a") == "mine\n"
    assert not any(b"private" in path.read_bytes() for path in home.state.glob("checkpoints/*/*/*"))


def test_the_persons_own_ignore_file_counts(project, home, monkeypatch):
    (home.folder / "ignored").write_text(".env")
    (home.folder / "gitconfig").write_text(f"[core]\n\texcludesfile = {home.folder}/ignored\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home.folder / "gitconfig"))
    project.commit("echo private > .env; touch a")
    run_id = project.turn("echo more >> .env")
    assert "private" not in str([project.sessions.diff("s"), project.rewind(run_id)])
    assert project.read(".env") == "private\n"


def test_an_ignored_file_that_has_changed_since_stays_and_stops_nothing(project):
    project.commit(IGNORED)
    run_id = project.turn("echo agent | tee local.db app/main")
    project.sh("echo person > local.db")
    assert "local.db" in project.rewind(run_id).not_covered[0]
    assert (project.read("local.db"), project.read("app/main")) == ("person\n", "code\n")
    project.rewind(run_id, conflicts="overwrite")
    assert project.read("local.db") == "private local.db\n"
    project.sessions.undo_rewind("s")
    assert project.read("local.db") == "person\n"


def test_a_database_goes_back_neither_under_a_program_nor_apart_from_its_log(project):
    project.commit(f"{IGNORED} && echo '*-wal' >> .gitignore && echo old > local.db-wal")
    checkpointed = project.turn("echo newer >> local.db; rm local.db-wal")
    assert len(project.rewind(checkpointed, preview=True).files) == 2
    with (project.top / "local.db").open("a"):
        assert project.rewind(checkpointed, preview=True).files == []
    assert project.rewind(project.turn("echo newest | tee -a local.db local.db-wal")).files == []


@pytest.mark.parametrize("loose", [50, 0], ids=["loose", "packed"])
def test_only_what_is_changed_is_kept_and_no_cache(project, home, monkeypatch, loose):
    monkeypatch.setattr(store, "MAX_LOOSE", loose)
    project.commit(f"{IGNORED} && touch data/CACHEDIR.TAG")
    project.turn("cat .env > /dev/null; : <> local.db; rm -r data", "echo >> .gitignore; git status")
    assert "private" not in "".join(path.read_text("latin") for path in home.state.glob("checkpoints/*/*/*"))


def test_a_large_folder_leaves_room_for_other_files_and_does_not_go_back_by_half(project, monkeypatch):
    monkeypatch.setattr(backups, "MAX_PATHS", 3)
    project.commit(f"{IGNORED} && touch data/1 data/2 data/3")
    rewound = project.rewind(project.turn("rm -r data; rm .env"))
    assert [file.path for file in rewound.files] == [".env"] and not (project.top / "data").exists()
    assert any("too large" in note and "data" in note for note in rewound.not_covered)


@pytest.fixture
def large(project, monkeypatch):
    """Files of over ten bytes are too large to copy, and a turn has room for two bytes of backups."""
    for module in (reading, tree, backups, listings):
        monkeypatch.setattr(module, "MAX_FILE", 10)
    monkeypatch.setattr(backups, "_COPIED_SHARE", (1024 << 20) // 2)
    monkeypatch.setattr("harness_core.features.checkpoints.following._SMALL", 10)
    project.commit(f"{IGNORED} && seq 100 > tracked")
    project.sh("seq 200 > untracked; for n in 1 2 3; do echo $n > data/$n; done")


@pytest.mark.parametrize("can_link", [True, False], ids=["linked", "across file systems"])
def test_what_is_too_large_to_copy_is_kept_when_it_is_discarded(project, large, monkeypatch, can_link):
    if not can_link:
        monkeypatch.setattr(os, "link", Mock(side_effect=OSError(errno.EXDEV, "Another file system")))
    before = project.state()
    for command in [
        "rm -r data local.db tracked untracked",
        "for f in data/? local.db untracked; do echo agent > $f; done; sed -i 1d tracked THEN rm data/? untracked",
        "mkdir x.db; mv data untracked x.db; rm -r x.db",
        "mv data app $TMPDIR; chmod 700 tracked; seq 300 > new",
        "mv tracked a; mv untracked app",
        "mv local.db x.db; mv x.db y.db; rm y.db",
        "echo more | tee -a data/? local.db tracked; mv untracked a; echo more >> a",
    ]:
        run_id, after = project.turn(*command.split(" THEN ")), project.state()
        assert len(project.rewind(run_id).not_covered) <= 2 and project.state() == before, command
        project.sessions.undo_rewind("s")
        assert project.state() == after, command
        project.rewind(run_id)
        assert project.state() == before and project.sh("find . -type f -links +1") == "", command


@pytest.mark.parametrize("command", ["mv data old", "mv data x.db", "mkdir x.db; mv tracked app x.db"])
def test_what_is_too_large_to_copy_comes_back_from_the_folder_that_it_was_moved_to(project, large, command):
    before = project.state()
    project.rewind(project.turn(command))
    assert before.items() <= project.state().items()


def test_a_write_in_the_temporary_folder_does_not_reach_what_was_kept(project, large, monkeypatch):
    monkeypatch.setattr("harness_core.sandbox.bubblewrap.program", lambda: None)  # so no mount lies between
    project.rewind(project.turn("mv local.db $TMPDIR; echo more >> $TMPDIR/local.db"))
    assert project.read("local.db") == "private local.db\n"


def test_a_program_keeps_the_large_file_that_it_has_open(project, large):
    with (project.top / "local.db").open("a") as log:
        run_id = project.turn(": > local.db; mv tracked moved; gzip moved")
        log.write("later")
    assert project.read("local.db") == "later"
    project.rewind(run_id, conflicts="overwrite")
    assert project.read("local.db") == "private local.db\n" and project.read("tracked").endswith("100\n")


def test_a_renamed_file_that_has_no_copy_is_never_removed(project, large, monkeypatch):
    monkeypatch.setattr(store.CheckpointStore, "linked_limit", 0)
    project.rewind(project.turn("mv untracked there; echo more >> there; mv local.db other.db"))
    assert project.read("there").endswith("200\nmore\n") and project.read("local.db") == project.read("other.db")


def test_on_a_full_disk_nothing_is_written_without_a_copy_and_the_checkpoint_is_finished_later(project, monkeypatch):
    def unless_full(write):
        def guarded(*arguments):
            if (project.top / "full.db").exists():
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(*arguments)

        return guarded

    project.commit(IGNORED)
    before = project.state()
    monkeypatch.setattr(store.Contents, "add", unless_full(store.Contents.add))
    run_id = project.turn("echo first | tee app/{main,key}; touch full.db; echo > .env; rm data/a; echo > .gitignore")
    assert {name for name in before if project.state().get(name) != before[name]} == {"app/main", "app/key"}
    with pytest.raises(StorageError, match="too full"):
        project.rewind(run_id)
    project.sh("rm full.db")
    project.rewind(run_id, conflicts="overwrite")
    assert project.state() == before


def test_once_a_full_disk_has_room_again_the_turn_goes_on_and_all_of_it_goes_back(project, monkeypatch):
    add = store.Contents.add

    def unless_full(*arguments):
        if (project.top / "full.db").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        return add(*arguments)

    def free(event):
        if event.type == "tool.finished":
            (project.top / "full.db").unlink(missing_ok=True)

    project.commit(IGNORED)
    before = project.state()
    monkeypatch.setattr(store.Contents, "add", unless_full)
    run_id = project.turn("echo first > app/main; touch full.db; rm .env", "rm .env app/main", on_event=free)
    assert "disk is full" in project.home.results()[0] and project.state().keys().isdisjoint([".env", "app/main"])
    project.rewind(run_id, conflicts="overwrite")
    assert project.state() == before


def test_in_auto_what_cannot_be_kept_is_changed_only_with_a_yes(project, large, home, monkeypatch):
    monkeypatch.setattr(store.CheckpointStore, "linked_limit", 0)
    monkeypatch.setattr(backups, "MAX_PATHS", 3)
    before, auto = project.state(), {"mode": "auto", "allow": []}
    for command in [
        "sed -i 1d tracked; : <> local.db",
        "echo > x.db; sh -c 'cp x.db untracked'",
        "mv untracked x.db; sh -c 'rm x.db'",
        "mkdir x.db; mv local.db x.db; sh -c 'mv x.db $TMPDIR'",
        f"""{PYTHON} 'import os; os.rename("data", "old")'""",
    ]:
        run_id = project.turn(command, **auto)
        assert f'To ask, run it again with needs=["write({project.top}/' in home.results()[-1], command
        project.rewind(run_id)
        project.sh("rm -rf x.db")
        assert project.state() == before, command

    asking = call("bash", command=": <> local.db", needs=["write(local.db)"])
    assert "no rewind brings it back" in home.run(asking, "Done.", cwd=project.top, **auto).denied[0].reason


def test_in_auto_a_yes_lets_the_command_lose_what_it_was_asked_about(project, large, home, monkeypatch):
    monkeypatch.setattr(store.CheckpointStore, "linked_limit", 0)
    asked, needing = [], call("bash", command="sed -i d untracked", needs=["write(untracked)"])
    project.turn("rm local.db", needing, **agreeing(home, asked))
    assert len(asked) == 2 and project.read("untracked") == "" and "local.db" not in project.state()


def test_in_auto_ordinary_work_on_large_files_is_not_refused(project, large, home, monkeypatch):
    auto = {"mode": "auto", "allow": []}
    home.settings("checkpoint_megabytes = 1")
    project.sh("head -c 900000 /dev/zero | tee local.db log.db > /dev/null")
    before = project.state()
    project.rewind(project.turn("echo edited 1<> local.db", **auto))  # more than a turn's copies, and within the pool
    assert project.state() == before

    monkeypatch.setattr(store.CheckpointStore, "linked_limit", 0)
    project.sh("mkdir data/node_modules; seq 99 > data/node_modules/a")
    build = "seq 99 | tee out out.db; sed -i 1d data/node_modules/a; chmod 600 tracked; echo more >> log.db"
    project.turn(build, "echo >> .gitignore; sed -i 1d out out.db", **auto)
    assert "not permitted" not in "".join(home.results())


def test_when_the_scan_fails_each_file_is_still_kept(project, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 2)
    project.commit(IGNORED)
    before = project.state()
    project.rewind(project.turn("echo >> .gitignore; mv app old; sed -i d old/main"), conflicts="overwrite")
    assert before.items() <= project.state().items()


def test_a_file_that_grew_with_no_copy_is_not_then_taken_for_kept(project, large, home):
    home.settings("checkpoint_megabytes = 1")
    project.sh("head -c 900000 /dev/zero > log.db")
    emptying = f"""{PYTHON} 'open("log.db", "a").truncate(0)'"""
    project.turn(f"echo more >> log.db; sed -i d log.db; {emptying}", mode="auto", allow=[])
    assert project.read("log.db").endswith("\0more\n")


def test_linked_files_make_room_for_each_other_and_cost_no_checkpoint(project, large, monkeypatch):
    monkeypatch.setattr(store.CheckpointStore, "linked_limit", 800)
    first, _ = project.turn("rm tracked; echo > app/main"), project.turn("rm untracked")
    assert "no copy could be kept: tracked." in project.rewind(first).not_covered[0]
    assert project.read("app/main") == "code\n" and project.read("untracked").endswith("200\n")


def test_modes_and_each_name_of_a_file_go_back_with_nothing_left_to_report(project):
    project.commit(f"{IGNORED} && ln data/a data/twin")
    before = project.state()
    rewound = project.rewind(project.turn("echo more >> data/a; chmod 0 local.db app/main data/deep app"))
    assert project.state() == before and len(rewound.not_covered) == 1


def test_a_folder_that_ignores_itself_is_one_ignored_folder(project):
    project.commit(IGNORED)
    make = "mkdir -p env/lib; ln -s lib env/lib64; echo '*' > env/.gitignore; touch env/pyvenv.cfg env/lib/a"
    for command in (make, "echo 2 > env/lib/a"):
        run_id, after = project.turn(command), project.state()
        assert project.rewind(run_id).not_covered[0].endswith("moved in: env.") and project.state() == after


def test_an_upgrade_is_not_half_undone(project):
    project.commit("""printf 'node_modules\nenv\nstore\n' > .gitignore && mkdir node_modules env store &&
        touch env/pyvenv.cfg && echo 1 | tee node_modules/version env/version store/version store/one""")
    first = project.turn("echo 2 | tee node_modules/version env/version store/version; rm store/one")
    assert [file.path for file in project.rewind(first, preview=True).files] == ["store/one", "store/version"]
    with (project.top / "store/version").open("a"):
        assert project.rewind(first, preview=True).files == []
    project.turn("touch store/two")
    rewound = project.rewind(first, conversation=False)
    assert rewound.files == [] and f"rewind s {first} --no-conversation --conflicts overwrite" in rewound.not_covered[0]
    assert rewound.not_covered[1].endswith("ignored or were moved in: env, node_modules, store.")


def test_outside_a_repository_and_in_an_added_folder_old_files_come_back(project, home):
    project.sh("mkdir ../added; echo mine | tee a ../added/b")
    project.rewind(project.turn("rm a; echo x > ../added/b; touch new", dirs=[home.folder / "added"]))
    assert (project.read("a"), project.read("../added/b"), project.read("new")) == ("mine\n", "mine\n", "")


def test_what_a_background_job_writes_is_not_the_persons(project, home):
    project.commit(IGNORED)
    os.mkfifo(go := home.folder / "work/go.db")
    job = "{ read < go.db; echo served; rm .env; echo job >> app/main; touch finished; } > server.log 2>&1 &"
    first = project.turn(job, call("write", path="made", content=""))
    second = project.turn(call("edit", path="app/main", old="code", new="edited"))
    go.write_text("\n")
    eventually((project.top / "finished").exists)
    assert ".env, app/main, finished" in project.rewind(second, preview=True).not_covered[0]
    rewound = project.rewind(first)
    assert [file.path for file in rewound.files] == ["made"] and not rewound.conflicts
    assert "background job" in rewound.not_covered[0] and "server.log" in rewound.not_covered[0]
    project.rewind(first, conflicts="overwrite")
    assert (project.read(".env"), project.read("app/main")) == ("private .env\n", "code\n")
    assert project.state().keys().isdisjoint(["server.log", "finished"])


def agreeing(home, asked):
    """Options for a turn in `auto` whose every question gets a yes."""

    def agree(event):
        if event.type == "question.asked":
            asked.append(event.body)
            home.harness.questions.answer(event.body.id, "once")

    return {"mode": "auto", "allow": [], "interactive": True, "on_event": agree}


def job(command):
    """It runs once `finish_job` is called."""
    return f"{{ read < go.db; {command}; touch finished.db; }} > /dev/null 2>&1 &"


def finish_job(project):
    (project.top / "go.db").write_text("\n")
    eventually((project.top / "finished.db").exists)
    project.sh("rm finished.db")


def test_a_yes_does_not_pass_to_the_jobs_of_other_commands(project, large, home, monkeypatch):
    monkeypatch.setattr(store.CheckpointStore, "linked_limit", 0)
    os.mkfifo(project.top / "go.db")
    asked, emptying = [], job("sed -i d untracked")
    project.turn(emptying, "rm local.db", **agreeing(home, asked))
    finish_job(project)
    assert len(asked) == 1 and project.read("untracked").endswith("200\n")
    project.turn(call("bash", command=emptying, needs=["write(untracked)"]), "touch a", **agreeing(home, asked))
    finish_job(project)
    assert len(asked) == 2 and project.read("untracked") == ""


def test_a_large_file_that_its_turn_only_opened_is_kept_when_a_job_changes_it(project, large):
    os.mkfifo(project.top / "go.db")
    run_id = project.turn(": <> local.db", job("sed -i d local.db"), mode="auto", allow=[])
    finish_job(project)
    project.rewind(run_id, conflicts="overwrite")
    assert project.read("local.db") == "private local.db\n"


def test_the_way_to_ask_works_in_a_working_folder_that_is_ignored(project, large, home, monkeypatch):
    monkeypatch.setattr(store.CheckpointStore, "linked_limit", 0)
    options = {"cwd": project.top / "data", **agreeing(home, [])}
    project.turn("sed -i d a", **options)
    need = re.search(r'needs=\["(.*)"\]', home.results()[-1])[1]
    project.turn(call("bash", command="sed -i d a", needs=[need]), **options)
    assert project.read("data/a") == ""


def test_in_auto_an_edit_that_cannot_be_kept_asks(project, large, home, monkeypatch):
    def denied(*calls):
        return [one.reason for one in home.run(*calls, "Done.", cwd=project.top, mode="auto").denied]

    before = project.state()
    monkeypatch.setattr(store.CheckpointStore, "linked_limit", 0)
    assert "No checkpoint can keep" in denied(call("edit", path="untracked", old="200", new=""))[0]
    monkeypatch.setattr(store.Contents, "add", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert denied(call("read", path="app/main"), call("write", path="app/main", content=""))
    assert project.state() == before and not denied(call("write", path="new", content=""))


def test_a_command_is_followed_though_its_checkpoint_could_not_be_begun(project, home, monkeypatch):
    project.sh("echo mine > a")
    monkeypatch.setattr(store.OpenJournal, "append", Mock(side_effect=StorageError("The disk is full.")))
    project.turn("sed -i d a", mode="auto", allow=[])
    assert project.read("a") == "mine\n" and "disk is full" in home.results()[0]


def test_a_command_beside_another_is_followed_in_a_sandbox_of_its_own(project, home):
    def delegate(ctx, after: str) -> str:
        """Has a child do it."""
        eventually((project.top / after).exists)
        return ctx.run("Do it.")

    class Plugin:
        @hookimpl
        def register_tools(self, register):
            register(delegate, concurrent=True)

    project.commit(IGNORED)
    os.mkfifo(project.top / "go.db")
    home.reopen(plugins=[Plugin()])
    both = [call("delegate", after="app"), call("delegate", after="started.db")]
    first = call("bash", command="touch started.db; read < go.db")
    second = call("bash", command="sed -i d .env app/main; echo > go.db", needs=["write(app)"])
    run_id = home.run(both, first, second, *["Done."] * 3, session_id="s", allow=["*"]).run_id
    assert project.read(".env") == ""
    project.rewind(run_id)
    assert (project.read(".env"), project.read("app/main")) == ("private .env\n", "code\n")
