"""One suite of faults, for every provider."""

import gc
import threading
import time
import warnings
from email.utils import formatdate

import pytest

from fault_server import KEY, silence, status, stream
from harness_core.cancel import CancelToken
from harness_core.ports.transcripts import TranscriptStore
from support import eventually
from wire_formats import Said

pytestmark = pytest.mark.usefixtures("provider")

DONE = Said("Done.")
WRITE = ("c1", "write", '{"path": "made", "content": "text"}')


def heard(home, type):
    return [event.data for event in home.events if event.type == type]


def test_parallel_calls_usage_and_one_connection(home, faults, play):
    (home.work / "a").write_text("from a")
    (home.work / "b").write_text("from b")
    run = play(Said("Reading.", [("c1", "read", '{"path": "a"}'), ("c2", "read", '{"path": "b"}')]), DONE)
    assert (run.status, run.answer) == ("done", "Done.")
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.cache_read_tokens) == (200, 20, 80)
    first, second = faults.seen
    assert second.text.index("from a") < second.text.index("from b")
    assert (first.port, first.key) == (second.port, KEY)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [(lambda: {"Retry_After": 7}, 7), (lambda: {"Retry_After": formatdate(time.time() + 100, usegmt=True)}, 100)],
)
def test_a_429_waits_as_long_as_the_server_asks(play, monkeypatch, headers, seconds):
    waits = []
    monkeypatch.setattr(CancelToken, "sleep", lambda _, seconds: waits.append(seconds))
    assert play(status(429, **headers()), DONE).answer == "Done."
    assert waits == [pytest.approx(seconds, rel=0.3)]


@pytest.mark.parametrize(
    ("act", "requests"),
    [
        (status(500), 5),
        (status(429, Retry_After=3600), 1),
        (status(429, {"error": {"message": "Trouble.", "code": "insufficient_quota"}}), 1),
        (status(400), 1),
    ],
)
def test_retries_are_bounded_and_only_for_what_may_pass(faults, play, act, requests):
    run = play(act)
    assert (run.status, len(faults.seen)) == ("failed", requests)
    assert "Trouble." in run.error


@pytest.mark.parametrize("then", ["end", "drop", "stall", "error"])
def test_a_broken_stream_is_retried_and_its_text_is_kept_once(home, faults, play, then):
    if then == "stall":
        home.harness.plugins.configure("models", {"stall_timeout": 0.7})
    run = play(stream(Said("FIRST TRY."), up_to="FIRST", then=then), Said("Second try."), session_id="s")
    assert (run.status, run.answer) == ("done", "Second try.")
    shown = ""
    for event in home.events:
        if event.type == "message.delta":
            shown += event.data["text"]
        elif event.type == "model.retry" and event.data["discard"]:
            shown = ""
    assert shown == "Second try."
    assert [part.content for part in home.part(TranscriptStore).get_parts("s")] == ["go", "Second try."]
    assert "FIRST" not in faults.seen[-1].text + str(home.harness.sessions.get("s").messages)


@pytest.mark.parametrize("then", ["end", "drop", "stall"])
def test_a_stream_that_never_finishes_is_no_answer_and_runs_no_call(home, play, then):
    home.settings("model_retries = 0\n[plugins.models]\nstall_timeout = 0.3")
    run = play(stream(Said("Writing.", [WRITE]), up_to='text\\"}', then=then), allow=["write"])
    assert (run.status, run.answer) == ("failed", "")
    assert not (home.work / "made").exists()


def test_a_server_that_sends_no_headers_is_given_up_on(home, faults, play):
    home.harness.plugins.configure("models", {"stall_timeout": 0.7})
    assert play(silence, DONE).answer == "Done."
    assert "stalled" in heard(home, "model.retry")[0]["reason"]
    assert faults.hung_up.wait(20)


def test_a_finished_stream_that_is_left_open_is_an_answer(faults, play):
    assert play(stream(DONE, then="stall")).answer == "Done."
    assert len(faults.seen) == 1


def test_characters_and_line_ends_may_be_cut_anywhere(play):
    def bytewise(frames):
        return [bytes([byte]) for byte in b": hello\n\n".join(frames).replace(b"\n", b"\r\n")]

    assert play(stream(Said(text := "né 漢字 🙂\u2028end"), cut=bytewise)).answer == text


@pytest.mark.parametrize(
    "said",
    [
        Said(calls=[("c1", "write", '{"path": "made", "content": "te')]),
        Said(calls=[("c1", "write", '["made"]')]),
        Said(calls=[WRITE], stop="length"),
    ],
)
def test_a_call_that_is_malformed_or_cut_by_the_limit_does_not_run(home, faults, play, said):
    assert play(said, DONE, allow=["write"]).status == "done"
    assert "did not run" in faults.seen[-1].text
    assert not (home.work / "made").exists()


@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_an_answer_that_was_cut_short_says_so(play, stop):
    run = play(Said("Half an", stop=stop))
    assert (run.status, run.answer) == ("stopped", "Half an")


def test_missing_usage_is_estimated_so_that_a_budget_holds(home, play):
    home.harness.plugins.attach("budget-guard")
    home.harness.plugins.configure("budget-guard", {"max_tokens": 1000})
    run = play(Said(calls=[("c1", "ls", "{}")], usage=None), prompt="word " * 1000)
    assert (run.status, run.usage.requests) == ("stopped", 2)
    assert run.usage.input_tokens > 2000 and run.usage.output_tokens > 0


def test_a_plain_json_reply_is_read(home, play):
    def whole(said):
        return status(200, lambda handler: handler.format.whole(said), Content_Type="application/json")

    run = play(whole(Said("Writing.", [WRITE])), whole(DONE), allow=["write"])
    assert (run.answer, run.usage.input_tokens, (home.work / "made").read_text()) == ("Done.", 200, "text")


@pytest.mark.parametrize("act", [status(200, "<html>Sign in</html>"), status(200, "{}"), stream(["{oops"])])
def test_what_is_not_a_reply_is_no_answer(play, act):
    assert play(act).status == "failed"


def test_an_overflow_compacts_and_tries_again(home, faults, play):
    for turn in range(3):
        play(Said(f"Answer {turn}. " + "old " * 2000), session_id="s")
    run = play(status(400, lambda handler: handler.format.overflow), Said("The summary."), session_id="s")
    assert run.status == "done" and heard(home, "session.compacted")
    assert "The summary." in faults.seen[-1].text and "Answer 0." not in faults.seen[-1].text


def test_a_key_that_the_server_repeats_is_kept_nowhere(home, faults, play):
    run = play(status(500, f"Lost {KEY}"), status(401, {"error": {"message": f"Incorrect API key: {KEY}"}}))
    assert (run.status, len(faults.seen)) == ("failed", 2)
    assert "Incorrect API key: [redacted key]" in run.error and "harness accounts" in run.error
    assert not [path for path in home.folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_a_redirect_is_not_followed(faults, play):
    run = play(status(307, Location=f"{faults.url}/messages"), DONE)
    assert (run.status, len(faults.seen)) == ("failed", 1)


@pytest.mark.parametrize("act", [silence, stream(Said("Some text."), up_to="Some", then="stall"), None])
def test_an_interrupt_ends_every_wait_and_hangs_up(home, faults, play, act):
    runs = []
    turn = threading.Thread(target=lambda: runs.append(play(act or status(429, Retry_After=110), session_id="s")))
    turn.start()
    eventually(lambda: faults.silent.is_set() or heard(home, "model.retry"))
    home.harness.sessions.interrupt("s")
    turn.join(20)
    assert runs[0].status == "interrupted"
    assert act is None or faults.hung_up.wait(20)
    assert play(DONE, session_id="s").answer == "Done."


def test_a_listener_can_interrupt_in_the_middle_of_a_stream(home, faults, play):
    def interrupt(event):
        if event.type == "message.delta":
            home.harness.sessions.interrupt("s")

    def at_once(frames):
        return [b"".join(frames)]

    gc.collect()  # what earlier tests have left
    act = stream(Said("Some text."), up_to="text.", then="stall", cut=at_once)
    with warnings.catch_warnings(record=True, action="always") as raised:
        assert play(act, session_id="s", on_event=interrupt).status == "interrupted"
        assert faults.hung_up.wait(20)
        gc.collect()
    assert raised == []


def test_reasoning_goes_back_to_its_provider_alone(home, faults, play, provider):
    play(Said("Looking.", [("call:1", "ls", "{}")], thought="PONDERING"), DONE, session_id="s")
    assert "".join(data["text"] for data in heard(home, "thinking.delta")) == "PONDERING"
    home.reopen()
    for other in ("anthropic", "openai", "openai-chat"):
        assert play(DONE, session_id="s", model=f"{other}:scripted").status == "done"
        assert ("PONDERING" in faults.seen[0].text) == (other == provider)
        assert "Looking." in faults.seen[0].text


def test_reasoning_that_the_server_no_longer_accepts_is_left_out(faults, play):
    play(Said("Yes.", thought="STALE"), session_id="s")
    spoilt = status(400, {"error": {"message": "Invalid `signature` in `thinking` block"}})
    assert play(spoilt, Said(calls=[("c", "ls", "{}")], thought="FRESH"), DONE, session_id="s").status == "done"
    assert [("STALE" in seen.text, "FRESH" in seen.text) for seen in faults.seen] == [(1, 0), (0, 0), (0, 1)]
    assert (play(spoilt, session_id="s").status, len(faults.seen)) == ("failed", 2)


@pytest.mark.parametrize("then", ["drop", "error"])
def test_a_broken_try_is_counted(home, play, provider, then):
    home.settings("[models.scripted]\ninput_price = 1\noutput_price = 1")
    run = play(stream(Said("FIRST " * 400, usage=(90_000, 700, 0)), up_to="FIRST", then=then), DONE, session_id="s")
    assert (run.usage.requests, run.usage.output_tokens) == (2, pytest.approx(310, abs=10))
    assert run.usage.input_tokens == 90_100 if provider == "anthropic" else run.usage.input_tokens > 500
    assert home.harness.sessions.get("s").cost == pytest.approx(run.usage.cost) == run.usage.total_tokens / 1e6


def test_a_call_that_broke_off_is_counted_and_a_refused_request_is_not(play):
    long = Said(calls=[("c1", "write", f'{{"path": "made", "content": "{"word " * 800}"}}')])
    usage = play(status(500), stream(long, up_to="word", then="drop"), DONE).usage
    assert usage.requests == 2 and usage.output_tokens > 400


def interrupted(home, play, **options):
    def interrupt(event):
        if event.type == "message.delta":
            home.harness.sessions.interrupt("s")

    act = stream(Said("First point. Second point"), up_to="First", then="stall")
    return play(act, session_id="s", on_event=interrupt, **options)


def test_an_interrupted_answer_is_counted_and_the_next_prompt_can_refer_to_it(home, faults, play):
    run = interrupted(home, play)
    assert (run.status, run.answer, run.usage.requests) == ("interrupted", "", 1)
    for _ in range(2):
        play(DONE, prompt="go on", session_id="s")
        assert faults.seen[0].text.count("First point.") == 1
        assert faults.seen[0].text.index("First point.") < faults.seen[0].text.index("go on")


def test_a_resumed_turn_asks_afresh_for_an_interrupted_answer(home, faults, play):
    interrupted(home, play, run_id="r")
    assert play(DONE, session_id="s", run_id="r", resume=True).answer == "Done."
    play(DONE, session_id="s")
    assert "First point." not in faults.seen[0].text


@pytest.mark.parametrize("provider", ["openai-chat"], indirect=True)
def test_an_interrupted_answer_is_left_out_where_a_plugin_would_have_rewritten_it(home, faults, play, provider):
    code = "@hookimpl(on_error='continue')\ndef model_response(response): return response.replace(text='*')"
    home.plugin("masker", code, '[permissions]\nconversation = "write"')
    interrupted(home, play)
    assert play(DONE, session_id="s").answer == "*"
    assert "First point." not in faults.seen[0].text
