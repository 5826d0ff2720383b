import json
import subprocess
import sys

from pty_driver import Terminal
from support import HARNESS


def test_a_turn_from_migrate_to_its_answer(fleet, home, postgres):
    url = postgres.new_database()
    assert "harness runner migrate" in home.cli("runner", "status", "--database", url, expect=1).stderr
    assert "now at version 6" in home.cli("runner", "migrate", "--database", url).stdout

    (home.work / "note.txt").write_text("red \x1b[31m note")
    words = ("--session", "s", "--agent", "a", "--attach", "note.txt", "--allow", "bash")
    id = home.cli("runner", "submit", "$ cat attachments/*; env | grep -c HARNESS_DATABASE", *words).stdout.strip()
    second = home.json("runner", "submit", "--continue", "--agent", "a", "--id", "second", input="piped")
    assert (second["sessionId"], second["status"]) == ("s", "queued")
    assert "Running: 0. Queued: 2." in home.cli("runner", "status").stdout
    assert "is cancelled" in home.cli("runner", "cancel", "second").stdout

    fleet.process("a", takeover=60)
    watched = home.cli("runner", "watch", id)
    assert watched.stdout.startswith("Heard: red") and "note0\n" in watched.stdout
    assert '> bash {"command"' in watched.stderr and "\x1b" not in watched.stderr and "Heard" not in watched.stderr
    *parts, last = map(json.loads, home.cli("runner", "watch", "s", "--json", expect=130).stdout.splitlines())
    assert [part["role"] for part in parts] == ["user", "user", "assistant", "assistant"]
    assert (last["runId"], last["status"]) == ("second", "interrupted")
    assert [turn["status"] for turn in home.json("runner", "status", "s")] == ["interrupted", "done"]
    assert "no turn or session" in home.cli("runner", "watch", "other", expect=1).stderr


def test_an_answer_reaches_a_terminal_as_text_when_the_transcript_goes_elsewhere(fleet):
    fleet.process("a", takeover=60)
    id = fleet.client.submit("\x1b]0;title\x07").run_id
    with Terminal(["sh", "-c", '"$@" 2>/dev/null', "-", *HARNESS, "runner", "watch", id]) as terminal:
        assert terminal.ended() == 0
    assert "title" in terminal.text and b"\x1b" not in terminal.raw


def test_a_workspace_goes_with_its_session_through_the_backup(fleet, home):
    origin, backup = home.folder / "origins/app", home.folder / "backup.git"
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (
        ["init", "-b", "main", origin],
        ["init", "--bare", backup],
        ["-C", origin, *author, "commit", "--allow-empty", "-m", "first"],
    ):
        subprocess.run(["git", *words], check=True, capture_output=True)
    words = ("--repository", origin.parent, "--backup", backup)
    first = fleet.process("a", *words, takeover=60)
    submit = ("runner", "submit", "--session", "s", "--allow", "bash")
    id = home.cli(*submit, "$ echo unsaved > $(ls -d app || echo .)/work.txt", "--repository", f"{origin}#main").stdout
    assert fleet.client.watch(id.strip(), timeout=90).status == "done"
    first.terminate()
    assert first.wait(60) == 0
    fleet.process("b", *words, takeover=60)
    assert "unsaved" in fleet.run("$ find . -name work.txt | xargs cat", session_id="s", allow=["bash"]).answer
    other = home.cli("runner", "submit", "go", "--repository", backup).stdout
    assert fleet.client.watch(other.strip(), timeout=90).status == "failed"


def test_an_agent_cannot_submit_from_its_shell(fleet, home, monkeypatch):
    monkeypatch.setenv("HARNESS_SESSION_HOME", str(home.folder / "home"))
    assert "for a person" in home.cli("runner", "submit", "go", expect=1).stderr


def test_without_the_extra_the_error_names_it():
    code = "import sys; sys.modules['procrastinate'] = None; from harness_core.__main__ import main; main()"
    words = [sys.executable, "-c", code, "runner", "migrate", "--database", "unused"]
    assert "pip install '.[runner]'" in subprocess.run(words, capture_output=True, text=True).stderr
