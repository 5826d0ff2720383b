"""A running command's output, as events."""

import os
import subprocess
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.host.call_context import RUNNING_CALL, RunningCall
from harness_core.host.command_output import MAX_EVENT, LiveOutput, without_controls
from harness_core.redaction import Redactor
from harness_core.testing.script import call
from support import HARNESS

SECRET = "tökén-abab-0123"
GO = "until [ -e go ]; do sleep 0.02; done"


def run(home, *steps, **options):
    """The command goes on past `GO` only once an event has told of it."""

    def listen(event):
        home.events.append(event)
        if event.type in ("tool.output", "tool.progress") or event.data.get("type") == "tool.output":
            (home.work / "go").touch()

    home.run(*steps, "Done.", allow=["*"], on_event=listen, session_id="s", **options)
    return [event.data["text"] for event in home.events if event.type == "tool.output"]


def shown(*blocks, secrets=(SECRET,)):
    """Each block is what was kept of the output since the last, and how much before it was not."""
    redactor, events, printed = Redactor(), [], 0
    for secret in secrets:
        redactor.add("KEY", secret)
    live = LiveOutput(redactor)
    with RUNNING_CALL.set(RunningCall("id", events.append, False)):
        for block, lost in blocks:
            live.show(block, printed := printed + lost + len(block), has_ended=False)
        live.show(b"", printed, has_ended=True)
    return "".join(event.text for event in events), redactor


PIECES = [SECRET, SECRET[:8], SECRET[8:], "abab", "ab", "\x1b[1;31m", "\x1b]0;title\x07", "\r\n", "\r", "\n", "é"]


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.sets(st.integers(0, 80), max_size=20))
def test_however_the_output_is_cut_it_shows_as_it_would_whole(pieces, cuts):
    whole, cuts = "".join(pieces), [0, *sorted(cuts), None]
    blocks = [(whole.encode()[start:end], 0) for start, end in pairwise(cuts)]
    text, redactor = shown(*blocks, secrets=(SECRET, "ababab"))
    assert text == redactor.text(without_controls(whole))


def test_neither_half_of_a_secret_shows_where_output_was_dropped():
    text, _ = shown((f"one {SECRET[:8]}".encode(), 0), (SECRET[8:11].encode(), 99), (b"0123\ntwo", 0))
    assert text.split() == ["one", "[…]", "two"]


def test_output_comes_while_the_command_runs_with_a_split_secret_redacted(home):
    key = os.environ["OPENAI_API_KEY"]
    (home.work / "head").write_text(f"first {key[:9]}")
    (home.work / "rest").write_text(f"\x1b[0m{key[9:]} last")
    texts = run(home, call("bash", command=f"cat head; {GO}; cat rest"))
    assert texts[0] == "first " and "".join(texts) == home.results()[0] and "[redacted" in texts[1]
    assert key[:9] not in home.stored_text()


@pytest.mark.parametrize("on_error", ["refuse", "continue"])
def test_behind_a_guard_only_progress_shows(home, on_error):
    hook = f"""
    @hookimpl({"on_error='continue'" * (on_error == "continue")})
    def tool_result(result):
        return result.replace(text=result.text.replace("42", "**"))
    """
    home.plugin("censor", hook)
    texts = run(home, call("bash", command=f"echo $((6 * 7)); {GO}"))
    sizes = [event.data["size"] for event in home.events if event.type == "tool.progress"]
    assert (texts, sizes) == (([], [3]) if on_error == "refuse" else (["42\n"], []))


def test_a_flood_is_thinned(home):
    texts = run(home, call("bash", command=f"seq 500000; {GO}"))
    assert texts[-1].endswith("500000\n") and all(len(text) < MAX_EVENT + 10 for text in texts)


def test_a_background_job_shows_under_the_call_that_waits_for_it(home):
    run(home, call("bash", command=f"echo early; {GO}", background=True), call("bash_job", job=1, wait=60))
    [output] = (event.data for event in home.events if event.type == "tool.output")
    assert output == {"callId": "call_2_0", "text": "early\n"}


def test_a_secret_that_two_reads_of_a_job_would_split_is_redacted(home):
    key = os.environ["OPENAI_API_KEY"]
    (home.work / "key").write_text(f"first {key}")
    start = call("bash", command="head -c 15 key; touch began; until [ -e on ]; do sleep 0.02; done; tail -c +16 key")
    start = start.replace(args=start.args | {"background": True})
    began, on = call("bash", command="until [ -e began ]; do sleep 0.02; done"), call("bash", command="touch on")
    run(home, start, began, call("bash_job", job=1, wait=0.1), on, call("bash_job", job=1, wait=60))
    assert "[redacted" in home.results()[-1] and key[:9] not in home.stored_text()


def test_the_plain_command_and_the_transcript_show_it(home):
    home.server.script.play(call("bash", command=f"echo $((6 * 7)); {GO}"), "Done.")
    command = [*HARNESS, "run", "go", "--allow", "bash"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert b"42\n" in process.stderr
        (home.work / "go").touch()
        process.communicate()
    assert process.returncode == 0
    (home.work / "go").unlink()
    seen = []

    def listen(event):
        if event.type == "tool.output":
            seen.append(home.harness.call("transcripts.get", {"sessionId": "s"}))
            (home.work / "go").touch()

    home.run(call("bash", command=f"echo $((6 * 7)); {GO}"), "Done.", allow=["bash"], session_id="s", on_event=listen)
    assert "'42\\n'" in str(seen[0])
