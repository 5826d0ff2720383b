import json
import os
import subprocess

import pytest

from harness_core import Launch, Section
from harness_core.testing.script import call
from support import HARNESS


def system_prompt(home):
    return home.server.requests[-1]["messages"][0]["content"]


def test_events_are_lines_of_json_and_the_last_has_the_result(home):
    home.server.script.play(call("ls"), "Two\nlines.")
    lines = [json.loads(line) for line in home.cli("run", "go", "--events", "--session", "s").stdout.splitlines()]
    assert lines == home.harness.call("runs.events", {"sessionId": "s"})["events"]
    assert (lines[-1]["type"], lines[-1]["data"]["answer"]) == ("run.ended", "Two\nlines.")


@pytest.mark.parametrize("words", [["--events"], ["--output-schema", "schema.json"]])
def test_a_line_of_json_holds_no_control_for_a_terminal_or_a_reader_of_lines(home, words):
    (home.work / "schema.json").write_text('{"type": "string"}')
    home.server.script.play(json.dumps("a\x9b8m\u2028b\x85c", ensure_ascii=False))
    printed = home.cli("run", "go", *words).stdout
    assert printed.isascii() and "a\\u009b8m\\u2028b" in printed and [*map(json.loads, printed.splitlines())]


def test_a_turn_ends_quietly_once_nobody_reads_its_events(home):
    home.server.script.play(call("bash", command="sleep 600"))
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        words = [*HARNESS, "run", "go", "--events", "--allow", "bash"]
        done = subprocess.run(words, input=b"", stdout=closed, stderr=subprocess.PIPE, timeout=60)
    assert (done.returncode, done.stderr) == (1, b"")
    assert home.harness.sessions.list()[0].status == "interrupted"


def test_tools_names_what_is_offered(home):
    home.cli("run", "go", "--tools", "grep, read", "--tools", "ls")
    assert home.offered() == ["grep", "read", "ls"]
    home.cli("run", "go", "--tools", "")
    assert home.offered() == []
    assert "read" in home.cli("run", "go", "--tools", "raed", expect=1).stderr


def test_system_opens_the_prompt_and_can_change_in_a_session(home):
    home.cli("run", "go", "--system", "You review code.", "--session", "s")
    assert system_prompt(home).startswith("You review code.\n\n# ")
    home.cli("run", "go", "--system", "You write tests.", "--session", "s")
    assert "You write tests." in home.sent()


def test_a_launchs_system_section_takes_the_first_place(home):
    home.run(launch=Launch((Section("tone", "Be brief.", order=1), Section("system", "You sell tea."))))
    assert system_prompt(home).startswith("You sell tea.\n\n# tone\nBe brief.")


def test_max_requests_stops_the_turn_and_counts_children(home):
    home.server.script.play(call("ls"), "Done.")
    assert home.json("run", "go", "--max-requests", 2)["status"] == "done"
    home.server.requests.clear()
    home.server.script.play(call("run_agent", agent="general", task="Look."), call("ls"), call("ls", path=".."))
    run = home.json("run", "go", "--max-requests", 2, expect=3)
    assert (run["status"], len(home.server.requests)) == ("stopped", 2)
    assert "limit of model requests" in run["error"]


def test_a_failed_commands_output_is_printed_once(home):
    home.server.script.play(call("bash", command="echo $((6 * 7))th; sleep 0.4; echo > .git/config"), "Done.")
    subprocess.run(["git", "init", "-q"], cwd=home.work, check=True)
    told = home.cli("run", "go", "--allow", "bash").stderr
    assert told.count("42th") == 1 and "! bash: [Sandbox: " in told and "[Exit status 1]" in told
