import os
import signal
import subprocess
import sys

import pytest

from harness_core.agent.turn import RunningTurns
from harness_core.cancel import CancelToken
from harness_core.errors import Conflict, Refused, Stopped
from harness_core.features.checkpoints import listings, reading, recorder, store, tree
from harness_core.features.checkpoints.recorders import Recorders
from harness_core.sandbox import bubblewrap
from harness_core.testing.script import call
from harness_core.threads import in_thread
from support import eventually, wait_until_settled

FILES = "mkdir src && echo one > src/a && echo two > b"


def test_the_repository_is_untouched_and_none_of_its_programs_runs(project, without_notices, tmp_path):
    filtered = "echo '*.up filter=up' > .gitattributes && git config filter.up.clean 'tr a-z A-Z' && echo low > c.up"
    project.commit(f"{FILES} && {filtered}")
    spy = f"touch {tmp_path}/ran"
    project.sh(f"""echo staged >> b; git add b; echo more >> b; git config filter.up.clean '{spy}'
        git config filter.up.smudge '{spy}'; git config core.fsmonitor '{spy}'; git config diff.external '{spy}'
        printf '#!/bin/sh\\n{spy}' > .git/hooks/post-index-change; chmod +x .git/hooks/post-index-change""")
    listing = "find .git -type f -printf '%p %s %C@\\n' | sort"
    before, inside = project.state(), project.sh(listing)
    project.rewind(project.turn("rm -r src; echo x > b; echo new > c.up"))
    assert (project.state(), project.sh(listing)) == (before, inside)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "init, setup, then",
    [
        ("--object-format=sha256", "", ""),
        ("", "git config core.autocrlf true && printf 'x\\r\\ny\\r\\n' > b", ""),
        ("", "echo '* text=auto' > .gitattributes && printf 'x\\r\\ny\\r\\n' > b", ""),
        ("", "git config core.autocrlf input && printf 'x\\r\\ny\\n' > b && touch -d -1min b", ""),
        ("", "echo '* text=auto' > .gitattributes && printf 'x\\ny\\r\\n' > b && touch -d -1min b", ""),
        ("", "", "git update-index --assume-unchanged b && echo TWO > b"),
        ("", "", "git update-index --skip-worktree b && echo TWO > b"),
        ("", "", "git update-index --split-index && git gc -q"),
        ("", "", "echo junk > .git/index"),
        ("", "", "mkfifo .gitattributes && touch b"),
        ("", "", "cd src && git init -q && git add a && git commit -qm inner"),
        ("", "echo b > .gitignore && git add -f b", ""),
        ("", "echo odd > \"$(printf 'src/\\377\\n x')\"", ""),
    ],
)
def test_files_come_back_byte_for_byte_from_any_repository(project, without_notices, init, setup, then):
    project.commit(f"{FILES} && {setup or 'true'}", init)
    project.sh(f"{then or 'true'}; sleep 0.06")
    before = project.state()
    rewound = project.rewind(project.turn("rm src/*; echo changed > b"))
    assert project.state() == before and len(rewound.not_covered) == 1


def test_a_linked_worktree_borrows_and_a_command_in_a_subfolder_is_followed_upwards(project, home, without_notices):
    project.commit(FILES)
    project.sh("git worktree add -q ../other; sleep 0.06")
    project.top = home.folder / "other"
    project.turn("touch src/new")
    assert sum(path.read_bytes() == b"two\n" for path in home.state.glob("checkpoints/**/*") if path.is_file()) == 0
    project.sh("rm src/new")
    before = project.state()

    def sweep() -> str:
        """Clears up."""
        (project.top / "b").unlink()
        return "Swept."

    project.sessions.provide(lambda session: [sweep])
    project.rewind(project.turn(call("sweep"), cwd=project.top / "src"))
    assert project.state() == before


def test_a_diff_of_crlf_lines_ends_as_the_others_do(project, home):
    project.turn(call("write", path="a", content="one\r\ntwo\r\n"))
    assert home.cli("sessions", "diff", "s").stdout.endswith("+one\n+two\n")


def test_a_turn_that_only_reads_records_nothing(project, home):
    project.commit(FILES)
    project.turn(call("read", path="b"), call("ls"), "git status && cat b | wc -l")
    assert not (home.state / "checkpoints").exists()


def test_ignored_files_are_named_and_never_deleted(project):
    project.commit(
        "printf '.env\\nkey\\nbuild/\\n' > .gitignore && echo s > .env && echo k > key && mkdir build && touch build/o"
    )
    before = project.state()
    run_id = project.turn(
        "echo more >> .env; mv key shown; touch build/p; mv build out; echo > .gitignore", "touch new"
    )
    rewound = project.rewind(run_id)
    assert project.state().keys() - before.keys() == {"out", "out/o", "shown"}
    assert before.items() <= project.state().items()
    assert "shown" in rewound.not_covered[0] and "commits" in rewound.not_covered[1]


def test_a_file_that_was_moved_in_stays_and_a_copy_with_an_old_date_goes(project, home):
    project.sh("mkdir data ../out && for f in a data/b data/c ../out/d; do echo $f > $f; done")
    project.commit("echo data > .gitignore")
    first = project.turn("mkdir new; mv data/b new; echo more >> new/b; cp -p data/c copy; mv a renamed")
    project.turn("mv ../out/d d; cp -p renamed twin", dirs=[home.folder / "out"])
    assert ": d, new/b." in project.rewind(first).not_covered[0]
    assert sorted(project.state()) == [".gitignore", "a", "d", "data", "data/b", "data/c", "new", "new/b"]

    with pytest.raises(Conflict, match="changed a"):
        project.rewind(project.turn("mv data/c a"))
    assert project.read("a") == "data/c\n"


@pytest.mark.parametrize("command", ["mv a.local a", "mv a.local a; echo more >> a", "mv a.local t; mv t a"])
def test_an_ignored_file_that_took_anothers_place_is_not_overwritten_unasked(project, home, command):
    project.commit("echo '*.local' > .gitignore; echo shared > a; echo mine > a.local")
    wait_until_settled(home.work)
    with pytest.raises(Conflict, match="changed a"):
        project.rewind(project.turn(command))
    assert project.read("a").startswith("mine\n")


def test_the_files_of_an_inner_repository_that_was_moved_come_back(project, home):
    project.commit("echo one > a")
    project.sh("git clone -q . inner && touch -d 2020-01-01 inner/a && git -C inner status")
    wait_until_settled(home.work)
    project.rewind(project.turn("mv inner moved"))
    assert project.read("inner/a") == "one\n"


def test_a_deleted_submodule_comes_back_whole(project):
    project.commit(FILES)
    project.sh("git -c protocol.file.allow=always submodule -q add $PWD lib; touch -d -1min lib/b; git -C lib status")
    wait_until_settled(project.top)
    project.rewind(project.turn("rm -r lib"))
    assert project.sh("git -C lib status --short; git -C lib rev-parse --show-prefix") == "\n"


def test_a_file_that_was_written_in_the_temporary_folder_is_the_agents(project, monkeypatch):
    monkeypatch.setattr(bubblewrap, "program", lambda: None)  # without mounts, a move keeps the file's age
    monkeypatch.setattr(listings, "is_settled", lambda time, looked: time < looked)
    project.commit(FILES)
    before = project.state()
    project.rewind(project.turn("cd $TMPDIR; echo x | tee a new; cd -; mv $TMPDIR/a $TMPDIR/new ."))
    assert project.state() == before


@pytest.mark.parametrize("first", ["true", "echo >> .gitignore"], ids=["by notices", "after a look"])
def test_what_the_person_saves_while_a_command_runs_is_theirs(project, first):
    project.commit(f"{FILES} && echo three > c")
    before = project.state()

    def save(event):
        if event.type == "tool.output" and "ready" in event.body.text:
            project.sh("echo mine > c; echo mine > new; touch saved")

    command = f"{first}; echo ready; until [ -e saved ]; do sleep 0.02; done; echo x > b; chmod 600 */a"
    rewound = project.rewind(project.turn(command, on_event=save))
    assert (project.read("c"), project.read("new"), rewound.conflicts) == ("mine\n", "mine\n", [])
    project.sh("echo three > c; rm new saved")
    assert project.state() == before


def test_what_a_hook_writes_after_a_command_is_the_agents(project, home):
    formatting = """
        @hookimpl(tools=["bash"])
        def tool_result(ctx):
            (ctx.cwd / "b").write_text("formatted")
    """
    home.plugin("formatter", formatting, '[permissions]\nworkspace = "write"')
    project.commit(FILES)
    before, run_id = project.state(), project.turn("touch c")
    assert project.read("b") == "formatted"
    project.rewind(run_id)
    assert project.state() == before


def test_a_long_call_that_cannot_be_followed_warns_that_its_changes_may_be_the_persons(
    project, without_notices, monkeypatch
):
    monkeypatch.setattr(recorder, "_LONG_CALL", 0)
    project.commit(FILES)
    assert "cannot be told from yours: b." in project.rewind(project.turn("echo x > b")).not_covered[0]


def test_everyday_commands_need_no_look_at_the_whole_repository(project, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 0)
    project.commit(f"{FILES} && printf 'out/\\n*.log\\n' > .gitignore && echo kept > a.log && git add -f a.log")
    before = project.state()
    build = "mkdir out && for n in $(seq 150); do echo > out/$n; done; mv out/1 out/one"
    rewound = project.rewind(
        project.turn(build, "sed -i s/two/2/ b; echo x > a.log; mv src lib; rm -r lib; git commit -qam more")
    )
    assert {path: value for path, value in project.state().items() if not path.startswith("out")} == before
    assert len(rewound.not_covered) == 2 and rewound.not_covered[0].endswith(": out.")


def test_the_file_tools_are_followed_in_ignored_files_and_outside_a_repository(project):
    project.sh("echo old > a")
    before = project.state()
    writes = call("read", path="a"), call("write", path="a", content="new"), call("write", path="x/y/z", content="new")
    rewound = project.rewind(project.turn(*writes, "touch by-shell"))
    assert [file.path for file in rewound.files] == ["a", "x/y/z"]
    assert project.state().keys() - before.keys() == {"by-shell"} and project.read("a") == "old\n"
    assert "Outside a repository" in rewound.not_covered[0]

    project.commit("echo a > .gitignore")
    assert project.rewind(project.turn(*writes)).files == rewound.files
    assert project.read("a") == "old\n"


def test_a_child_turns_changes_are_the_agents(project, home):
    project.commit(FILES)
    before = project.state()

    def delegate(ctx) -> str:
        """Has a child do it."""
        return ctx.run("Do it.")

    project.sessions.provide(lambda session: [delegate])
    home.server.script.play(
        call("delegate"),
        call("edit", path="b", old="two", new="x"),
        call("bash", command="rm -r src"),
        "Done.",
        "Done.",
    )
    run = project.sessions.run("go", session_id="s", cwd=".", allow=["*"])
    assert project.state().keys() == {"b"} and project.read("b") == "x\n"
    assert project.rewind(run.run_id).conflicts == [] and project.state() == before


def test_an_interrupted_command_is_recorded(project, home):
    project.commit(FILES)
    before = project.state()
    cancel, command = CancelToken(), call("bash", command="rm b; touch started; sleep 300")
    turn = in_thread(lambda: home.run(command, session_id="s", allow=["bash"], cancel=cancel), "turn")
    eventually((home.work / "started").exists)
    cancel.cancel(Stopped("The turn timed out."))
    run = turn.result()
    assert run.status == "stopped"
    project.rewind(run.run_id)
    assert project.state() == before


def test_after_a_kill_in_a_command_its_changes_are_known_but_not_whose(project, home):
    project.commit(FILES)
    before = project.state()
    home.server.script.play(call("bash", command="rm b; touch started; sleep 30"))
    words = [sys.executable, "-m", "harness_core", "run", "go", "--session", "s", "--allow", "bash"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
        eventually(lambda: (project.top / "started").exists())
        process.send_signal(signal.SIGKILL)
    [turn] = project.sessions.turns("s")
    with pytest.raises(Conflict, match="b, started"):
        project.rewind(turn.run_id)
    project.rewind(turn.run_id, conflicts="overwrite")
    assert project.state() == before


def test_a_file_that_is_too_large_stays_and_is_named(project, monkeypatch):
    monkeypatch.setattr(reading, "MAX_FILE", 10)
    monkeypatch.setattr(tree, "MAX_FILE", 10)
    monkeypatch.setattr(store.CheckpointStore, "linked_limit", 0)
    project.commit(FILES)
    project.sh("seq 100 > big; seq 200 > moved")
    rewound = project.rewind(project.turn("echo short > big; mv moved there; rm b"))
    assert (project.read("big"), project.read("b")) == ("short\n", "two\n") and "moved" in project.state()
    assert rewound.not_covered[0].endswith("kept: big.")


def test_a_copy_that_a_power_cut_left_empty_is_not_restored(project, home):
    project.commit(FILES)
    run_id = project.turn("echo changed > b")
    [copy] = (path for path in home.state.glob("checkpoints/s/*/*") if path.read_bytes() == b"two\n")
    copy.write_bytes(b"")
    assert project.rewind(run_id).not_covered[0] == "These could not be changed: b."
    assert project.read("b") == "changed\n"


def test_a_copy_that_a_full_disk_left_short_hides_no_whole_one(project, home):
    project.commit(f"{FILES} && cp b twin")
    first, second = project.turn("echo changed > b"), project.turn("echo changed > twin")
    [copy] = (path for path in home.state.glob(f"checkpoints/s/{second}/*") if path.read_bytes() == b"two\n")
    copy.write_bytes(b"t")
    project.rewind(first)
    assert project.read("b") == project.read("twin") == "two\n"


def test_a_pack_goes_with_a_fork_and_gives_what_is_whole_if_it_was_cut_short(project, home, monkeypatch):
    monkeypatch.setattr(store, "MAX_LOOSE", 0)
    project.commit(FILES)
    run_id = project.turn("rm b src/a")
    project.id = project.sessions.fork("s").id
    [pack] = home.state.glob(f"checkpoints/{project.id}/*/pack1-*")
    pack.write_bytes(pack.read_bytes()[:-1])
    assert project.rewind(run_id).not_covered[0].endswith("kept: src/a.") and project.read("b") == "two\n"


def test_a_command_that_writes_more_than_is_copied_still_goes_back(project, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_COPIED", 1000)
    project.commit(FILES)
    before = project.state()
    run_id = project.turn("for n in $(seq 150); do seq $n 200 > made$n; done; echo last > b")
    diffs = {file.path: file.diff for file in project.sessions.diff("s").files}
    assert "+200" in diffs["made1"] and "not kept" in diffs["made150"]
    assert project.rewind(run_id).conflicts == [] and project.state() == before


def test_what_a_scan_had_no_room_for_is_a_conflict_only_if_it_has_changed_since(project, without_notices, monkeypatch):
    monkeypatch.setattr(tree, "MAX_COPIED", 100)
    project.commit(FILES)
    run_id = project.turn("seq 200 | tee b made shared")
    project.sh("echo mine >> shared")
    assert project.rewind(run_id, conflicts="keep").conflicts == ["shared"]
    assert project.read("b") == "two\n" and not (project.top / "made").exists()


def test_the_oldest_checkpoints_make_room(project, home):
    home.settings("checkpoint_megabytes = 1")
    runs = [project.turn(call("write", path=f"f{n}", content=str(n) * 400_000)) for n in range(4)]
    assert sum(path.stat().st_size for path in home.state.glob("checkpoints/**/*") if path.is_file()) < 1 << 20
    with pytest.raises(Refused, match="made room"):
        project.rewind(runs[1])
    project.rewind(runs[2])
    assert sorted(project.state()) == ["f0", "f1"]
    assert project.rewind(runs[0], files=False).turns == runs[:2]


def test_with_checkpoints_off_the_files_refuse_to_go_back(project, home):
    home.settings("checkpoint_megabytes = 0")
    run_id = project.turn(call("write", path="a", content=""))
    assert not (home.state / "checkpoints").exists()
    assert "changed no file" not in home.cli("sessions", "diff", "s").stdout
    with pytest.raises(Refused, match="no checkpoint"):
        project.rewind(run_id)


def test_a_checkpoint_that_fails_says_so_and_the_turn_goes_on(project, home, without_notices, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 2)
    project.commit(FILES)
    run_id = project.turn("rm b")
    assert "more than 2 files" in next(event.body.message for event in home.events if event.type == "checkpoint.failed")
    assert "A checkpoint failed" in project.rewind(run_id).not_covered[0]


def test_the_harnesss_own_folders_inside_a_repository_are_left_out(project, home):
    project.top = home.folder
    project.sh("git init -q")
    run_id = project.turn("touch work/a")
    assert [file.path for file in project.sessions.diff("s").files] == ["work/a"]
    project.rewind(run_id)
    assert project.sessions.get("s").messages == ()


def test_what_no_checkpoint_holds_can_be_asked(project, home):
    project.commit(f"{FILES} && echo '*.pyc' > .gitignore && touch src/a.pyc")
    answers = []

    def ask(event):
        if event.type == "message.user" and not event.body.source:
            turn = home.part(RunningTurns).get(event.run_id)
            for names in (["b", "missing"], ["src"], [".git/HEAD", ".."]):
                paths = [os.path.normpath(project.top / name) for name in names]
                answers.append(
                    [os.path.relpath(path, project.top) for path in home.part(Recorders).unrecoverable(turn, paths)]
                )

    project.turn(on_event=ask)
    assert answers == [[], ["src/a.pyc"], [".git/HEAD", ".."]]


def test_a_folder_that_replaces_a_looping_link_is_rewound_and_comes_back(project):
    project.commit("ln -s loop/inner loop")
    before, run_id = project.state(), project.turn("rm loop; mkdir loop; echo new > loop/inner")
    after = project.state()
    project.rewind(run_id)
    assert project.state() == before
    project.sessions.undo_rewind(project.id)
    assert project.state() == after
