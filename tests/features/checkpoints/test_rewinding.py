import asyncio
import os
import subprocess
import sys

import pytest

from harness_core import AsyncHarness
from harness_core.errors import Conflict, NotFound, Refused, UsageError
from harness_core.features.checkpoints.store import Contents
from harness_core.ports.conversations import FileConversationStore
from harness_core.storage.files import remove_tree
from harness_core.testing.script import call
from hookspecs import AddContext, hookimpl


def write(path, content):
    return [call("read", path=path), call("write", path=path, content=content)]


@pytest.fixture
def runs(project):
    """Three turns, each of which writes its number to `a`, and makes a file."""
    project.sh("echo 0 > a")
    return [project.turn(write("a", f"{n}\n"), write(f"f{n}", ""), prompt=f"prompt {n}") for n in (1, 2, 3)]


def test_files_and_conversation_go_back_and_come_again(project, home, runs):
    before, said = project.state(), project.said()
    assert [(turn.run_id, turn.files) for turn in project.sessions.turns("s")] == [(id, 2) for id in runs]

    preview = project.rewind(runs[1], preview=True)
    assert (project.state(), project.said()) == (before, said)
    assert preview.files[0].diff == "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-3\n+1\n"
    assert [(file.path, file.status) for file in preview.files] == [
        ("a", "modified"),
        ("f2", "deleted"),
        ("f3", "deleted"),
    ]
    assert (preview.prompt, preview.turns) == ("prompt 2", runs[1:])

    assert project.rewind(runs[1]) == preview
    assert sorted(project.state()) == ["a", "f1"] and project.read("a") == "1\n"
    assert project.said() == said[: said.index("prompt 2")]
    assert project.sessions.get("s").last_run_id == runs[0]
    assert "prompt 2" not in str(home.harness.transcripts.get("s")) + project.sessions.export("s").text
    assert [file.path for file in project.sessions.diff("s").files] == ["a", "f1"]
    assert project.rewind(runs[1]).files == []

    project.rewind(runs[0])
    assert project.said() == [] and project.read("a") == "0\n"
    project.sessions.undo_rewind("s")
    project.sessions.undo_rewind("s")
    assert (project.state(), project.said()) == (before, said)
    assert "prompt 3" in project.sessions.export("s").text
    with pytest.raises(NotFound, match="no rewind to undo"):
        project.sessions.undo_rewind("s")


def test_the_session_goes_on_from_there_and_can_go_further_back(project, home, runs):
    project.rewind(runs[2])
    project.turn(write("a", "4\n"), prompt="prompt 4")
    assert "prompt 2" in home.sent() and "prompt 3" not in home.sent()
    with pytest.raises(Conflict, match="a turn has run since"):
        project.sessions.undo_rewind("s")
    project.rewind(runs[1])
    assert project.read("a") == "1\n" and [turn.prompt for turn in project.sessions.turns("s")] == ["prompt 1"]


def test_a_file_that_both_changed_stops_it(project, runs):
    project.sh("echo mine >> a")
    before, said = project.state(), project.said()
    with pytest.raises(Conflict, match=r"both you and the agent have changed a\."):
        project.rewind(runs[0])
    assert (project.state(), project.said()) == (before, said)

    assert project.rewind(runs[0], conflicts="keep").conflicts == ["a"]
    assert project.state() == {"a": before["a"]}
    project.sessions.undo_rewind("s")
    assert "-mine" in project.rewind(runs[0], conflicts="overwrite").files[0].diff and project.read("a") == "0\n"
    project.sessions.undo_rewind("s")
    assert project.state() == before


def test_an_undo_keeps_what_the_person_did_after_the_rewind(project, runs):
    project.rewind(runs[0])
    project.sh("echo mine > a")
    with pytest.raises(Conflict):
        project.sessions.undo_rewind("s")
    project.sessions.undo_rewind("s", conflicts="keep")
    assert project.read("a") == "mine\n" and "f3" in project.state()


def test_a_link_in_place_of_a_folder_is_not_followed(project, tmp_path):
    project.commit("mkdir d && echo one > d/x")
    run_id = project.turn("rm d/x")
    project.sh(f"mkdir {tmp_path}/outside; rmdir d; ln -s {tmp_path}/outside d")
    assert project.rewind(run_id, conflicts="overwrite").conflicts == ["d/x"]
    assert not list((tmp_path / "outside").iterdir())


def test_if_only_files_go_back_the_model_is_told(project, home, runs):
    project.rewind(runs[2], conversation=False)
    project.turn()
    assert "prompt 3" in home.sent() and "are undone in: a, f3" in home.sent()


def test_only_the_conversation_and_then_the_files(project, runs):
    project.rewind(runs[1], files=False)
    assert project.read("a") == "3\n" and "prompt 2" not in project.said()
    project.rewind(runs[1])
    assert project.read("a") == "1\n"


def test_the_diff_leaves_out_the_persons_changes(project):
    project.turn(write("a", "agent 1\n"))
    project.sh("echo person > a; touch mine")
    run_id = project.turn(write("a", "person\nagent 2"), write("bin", "\0"))
    text, binary = project.sessions.diff("s").files
    assert "+person" not in text.diff and "+agent 1" in text.diff and "+agent 2\n\\ No newline" in text.diff
    assert "Binary" in binary.diff and "agent 1" not in project.sessions.diff("s", run_id).files[0].diff


@pytest.mark.parametrize("read", ["names", "read"])
def test_the_diff_outlasts_a_checkpoint_that_another_process_deletes_meanwhile(project, monkeypatch, read):
    def after_pruning(contents, *arguments):
        remove_tree(contents.folder)
        return real(contents, *arguments)

    project.turn(call("write", path="a", content="text"))
    real = getattr(Contents, read)
    monkeypatch.setattr(Contents, read, after_pruning)
    assert all("not kept" in file.diff for file in project.sessions.diff("s").files)
    assert "no checkpoint" in project.sessions.diff("s").not_covered[0]


def test_a_turn_that_was_compacted_away_can_be_gone_back_to(project, home, runs):
    said = project.said()
    home.server.script.play("A summary.")
    compaction = project.sessions.compact("s").run_id
    assert "prompt 1" not in project.said() and len(project.sessions.turns("s")) == 3
    assert [message.text for message in project.sessions.fork("s", compaction).messages] == said
    assert project.rewind(runs[1]).turns == runs[1:]
    assert project.said() == said[: said.index("prompt 2")]
    assert project.sessions.undo_rewind("s").turns == runs[1:]

    for path in home.data.glob("sessions/s/earlier/compacted-*"):
        path.unlink()
    with pytest.raises(Refused, match="compacted with no copy"):
        project.rewind(runs[0])


def test_the_count_of_the_context_goes_back_to_what_the_provider_gave(project):
    project.turn()
    counted, second = project.sessions.get("s").context_tokens, project.turn(prompt="more " * 100)
    assert project.sessions.fork("s", second).context_tokens == counted
    project.rewind(second)
    assert project.sessions.get("s").context_tokens == counted


def test_the_context_of_a_turn_goes_with_it_and_a_sessions_is_given_again(project, home):
    class Greeter:
        @hookimpl
        def session_started(self):
            return AddContext("at the start")

        @hookimpl
        def turn_started(self):
            return AddContext("each turn")

    home.reopen(plugins={"greeter": Greeter()})
    first, second = project.turn(), project.turn()
    project.rewind(second)
    assert project.said() == ["at the start", "each turn", "go", "Done."]
    project.rewind(first)
    project.turn()
    assert project.said() == ["at the start", "each turn", "go", "Done."]


KILLED = """
import os, sys
from harness_core import Harness
sessions, left = Harness().sessions, int(sys.argv[2])
sessions.turns("s")
def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir", "os.link", "os.chmod") and (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
sys.addaudithook(count)
sessions.rewind("s", sys.argv[1])
os._exit(0)
"""


def test_a_rewind_that_is_killed_at_any_step_is_finished_or_never_began(project):
    project.commit("mkdir d && echo one > d/x && echo two > b")
    start = project.state()
    run_id = project.turn("rm -r d b; echo file > d; mkdir b; touch b/new")
    end, said, finished = project.state(), project.said(), 0
    for step in range(0, 100, 1 if os.environ.get("HARNESS_SOAK") else 3):
        if subprocess.run([sys.executable, "-c", KILLED, run_id, str(step)]).returncode == 0:
            break
        project.rewind(run_id, preview=True)
        assert (project.state(), project.said()) in [(start, []), (end, said)]
        if not project.said():
            finished += 1
            project.sessions.undo_rewind("s")
            assert (project.state(), project.said()) == (end, said)
    assert finished > 2 and project.state() == start


def test_forgetting_erases_checkpoints_and_what_was_set_aside(project, home, without_notices):
    project.commit("touch a")
    project.sh("echo zebra > untracked")
    project.rewind(project.turn("echo giraffe > a", prompt="okapi"))

    def kept():
        state = b"".join(path.read_bytes() for path in home.state.rglob("*") if path.is_file()).decode(errors="replace")
        return [word in state + home.stored_text() for word in ("zebra", "giraffe", "okapi")]

    assert all(kept())
    project.sessions.forget("s")
    assert not any(kept())
    assert not list(home.state.glob("checkpoints/*/"))


def test_an_applications_store_is_rewound_and_one_that_fails_leaves_all_as_it_was(project, home, tmp_path):
    class Store(FileConversationStore):
        is_down = True

        def replace(self, session_id, messages):
            if self.is_down:
                raise ConnectionError
            super().replace(session_id, messages)

    home.reopen(conversations=(store := Store(tmp_path / "elsewhere")))
    run_id = project.turn(write("a", ""))
    with pytest.raises(ConnectionError):
        project.rewind(run_id)
    project.turn()
    assert "a" in project.state()

    home.reopen()
    with pytest.raises(Refused, match="another conversation store"):
        project.rewind(run_id)

    home.reopen(conversations=store)
    store.is_down = False
    project.rewind(run_id)
    assert store.get("s") == [] and project.state() == {}


def test_turns_that_ran_on_another_machine_go_back_only_in_the_conversation(project, home, tmp_path):
    store = FileConversationStore(tmp_path / "shared")
    home.reopen(conversations=store)
    first = project.turn(write("a", ""))
    home.reopen(data_root=tmp_path / "data2", state_dir=tmp_path / "state2", conversations=store)
    foreign = project.turn(write("b", ""))
    home.reopen(conversations=store)
    with pytest.raises(Refused, match="ran elsewhere"):
        project.rewind(foreign)
    assert "another machine" in project.rewind(first, preview=True).not_covered[-1]
    assert project.rewind(foreign, files=False).turns == [foreign]


def test_wrong_requests(project, home, runs):
    with pytest.raises(NotFound, match="no session"):
        project.sessions.rewind("nope", runs[0])
    with pytest.raises(NotFound, match="has no turn"):
        project.rewind(home.run().run_id)
    with pytest.raises(UsageError):
        project.rewind(runs[0], files=False, conversation=False)
    with pytest.raises(UsageError):
        project.rewind(runs[0], conflicts="force")

    def meddle() -> str:
        """Rewinds in mid-turn."""
        return str(project.rewind(runs[0]))

    project.sessions.provide(lambda session: [meddle])
    assert "Conflict" in home.result_of(call("meddle"), session_id="s")


def test_every_face_has_it(project, home, runs):
    assert runs[0] in home.cli("sessions", "turns", "s").stdout
    assert "+3" in home.cli("sessions", "diff", "s").stdout
    assert "-3" in home.cli("sessions", "rewind", "s", runs[2], "--preview").stdout
    assert "undo-rewind s" in home.cli("sessions", "rewind", "s", runs[2], "--no-conversation").stdout
    assert project.read("a") == "2\n" and "prompt 3" in project.said()
    assert home.json("sessions", "undo-rewind", "s")["runId"] == runs[2]
    assert home.harness.call("sessions.rewind", {"sessionId": "s", "runId": runs[1]})["turns"] == runs[1:]

    async def rewind():
        async with AsyncHarness() as harness:
            return await harness.sessions.rewind("s", runs[0])

    assert asyncio.run(rewind()).prompt == "prompt 1"


def test_a_secret_that_a_command_wrote_is_in_no_diff_and_still_comes_back(project, home):
    home.harness.secrets.set("TOKEN", "okapi-4711")
    project.commit("touch a")
    run_id = project.turn("echo key=$TOKEN > a")
    project.sessions.end("s")
    shown = project.sessions.diff("s"), project.rewind(run_id), project.sessions.undo_rewind("s")
    assert all("key=[redacted TOKEN]" in one.files[0].diff for one in shown)
    assert project.read("a") == "key=okapi-4711\n"


def test_scattered_changes_in_a_long_file_are_shown(project):
    project.commit("seq 30000 > rows")
    project.turn(call("bash", command="awk 'NR % 10 == 0 { $0 = $0 \"x\" } 1' rows > new && mv new rows"))
    (file,) = project.sessions.diff("s").files
    assert [line for line in file.diff.splitlines()[2:] if line[0] == "+"] == [f"+{n}x" for n in range(10, 30001, 10)]


def test_a_failed_command_is_not_counted_as_a_turn(project, home):
    home.plugin(
        "broken", "@hookimpl\ndef register_commands(register):\n    register(lambda ctx, args: 1 / 0, name='boom')"
    )
    first = project.turn()
    for line, words in (("/nosuch", "no command"), ("/boom", "/boom failed")):
        assert words in home.run(prompt=line, session_id="s", cwd=project.top).error
    assert project.rewind(first).turns == [first]
    assert project.sessions.undo_rewind("s").turns == [first]
