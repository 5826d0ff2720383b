"""Messages for a turn that is at work."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_core.errors import NotFound, Refused, UsageError
from harness_core.features.wiki.evidence import PERSON, statements
from harness_core.testing.script import call
from support import eventually

REDACTING = """
@hookimpl
def user_prompt(prompt):
    if "forbidden" in prompt.text:
        return Deny("not that")
    return prompt.replace(text=prompt.text.replace("hunter2", "***"))
"""


def steering_at(home, type, text, **options):
    """A listener that steers at the first event of a type."""
    results = []

    def listen(event):
        home.events.append(event)
        if event.type == type and not results:
            results.append(home.harness.sessions.steer(event.session_id, text, **options))

    listen.results = results
    return listen


def said(home, session_id="s"):
    return [message.text for message in home.harness.sessions.get(session_id).messages]


def test_another_process_stops_the_calls_that_have_not_started(home):
    calls = [
        call("bash", command="until [ -e go ]; do sleep 0.02; done; echo ran"),
        call("write", path="a", content="x"),
    ]
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(home.run, calls, "Left alone.", session_id="s", allow=["bash", "write"])
        eventually(lambda: any(event.type == "tool.started" for event in home.events))
        steered = home.json("sessions", "steer", "s", "stop, do not touch that file")
        (home.work / "go").touch()
        assert turn.result().answer == "Left alone." and steered["running"]
    ran, skipped = home.results()
    assert "ran" in ran and skipped.startswith("Skipped") and not (home.work / "a").exists()
    assert home.server.requests[-1]["messages"][-1] == {"role": "user", "content": "stop, do not touch that file"}


def test_a_call_that_is_approved_after_the_message_is_skipped(home):
    def listen(event):
        if event.type == "question.asked":
            home.harness.sessions.steer("s", "wait")
            home.harness.questions.answer(event.data["id"], "once")

    write = call("write", path="a", content="x")
    assert home.result_of(write, session_id="s", interactive=True, gated=["write"], on_event=listen).startswith("Skip")
    assert not (home.work / "a").exists()


def test_a_message_that_comes_with_the_answer_continues_the_turn(home):
    listen = steering_at(home, "message.assistant", "/and this")
    assert home.run("One.", "Two.", session_id="s", on_event=listen).answer == "Two."
    assert said(home)[-3:] == ["One.", "/and this", "Two."]
    assert [event.data["id"] for event in home.events if event.type == "steering.delivered"] == [listen.results[0].id]


def test_a_message_that_comes_too_late_goes_before_the_next_prompt(home):
    home.run("One.", session_id="s", on_event=(listen := steering_at(home, "run.ended", "late")))
    assert not listen.results[0].running
    home.reopen()
    home.run("Two.", prompt="next", session_id="s")
    assert said(home)[-4:] == ["One.", "late", "next", "Two."]


def test_no_message_is_lost_or_repeated_however_it_meets_the_end(home):
    home.run(session_id="s")
    chance, sent = random.Random(19), {}

    def steer(text, delay):
        time.sleep(delay)
        sent[text] = home.harness.sessions.steer("s", text)

    for number in range(40):
        thread = threading.Thread(target=steer, args=(text := f"message {number}", chance.uniform(0, 0.012)))
        thread.start()
        home.run(session_id="s")
        thread.join()
        assert text in said(home) or not sent[text].running
    home.run(session_id="s")
    assert [text for text in said(home) if text in sent] == list(sent)


def test_the_prompt_hooks_rewrite_and_refuse_it(home):
    home.plugin("redacting", REDACTING)
    home.run("One.", "Two.", session_id="s", on_event=steering_at(home, "message.assistant", "use hunter2"))
    assert "use ***" in home.sent() and "hunter2" not in home.stored_text()
    run = home.run("One.", "Two.", session_id="s", on_event=steering_at(home, "message.assistant", "forbidden"))
    assert (run.status, run.answer) == ("done", "One.") and "forbidden" not in home.stored_text()
    assert "not that" in next(event.data["message"] for event in home.events if event.type == "steering.refused")
    assert not list((home.state / "steering").iterdir())


@pytest.mark.parametrize("source", [None, "reminders"])
def test_only_the_persons_message_is_their_word(home, source):
    home.run(session_id="s", on_event=steering_at(home, "message.assistant", "I take tea", source=source))
    [statement] = (one for one in statements(home.events) if one.text == "I take tea")
    assert (statement.source == PERSON) == (source is None)


def test_what_an_interrupted_turn_did_not_take_can_be_taken_back(home):
    def listen(event):
        if event.type == "tool.started":
            home.harness.sessions.steer("s", "mine")
            home.harness.sessions.steer("s", "a plugin's", source="reminders")
            home.harness.sessions.interrupt("s")

    assert home.run(call("ls"), session_id="s", on_event=listen).status == "interrupted"
    assert [message.text for message in home.harness.sessions.unsteer("s")] == ["mine"]
    home.run(session_id="s")
    assert "a plugin's" in said(home) and "mine" not in said(home)


def test_a_child_turn_is_steered_too(home):
    def delegate(ctx) -> str:
        """Delegate."""
        return ctx.run("Write it.")

    home.harness.sessions.provide(lambda session: [delegate])
    steps = call("delegate"), call("write", path="a", content="x"), lambda last: f"child heard {last}", "Done."
    home.run(*steps, session_id="s", allow=["*"], on_event=steering_at(home, "child.event", "stop"))
    assert not (home.work / "a").exists()
    assert said(home)[-3:] == ["child heard stop", "stop", "Done."]


def test_bad_messages_are_refused_and_forgetting_drops_the_rest(home):
    sessions = home.harness.sessions
    with pytest.raises(NotFound):
        sessions.steer("s", "hello")
    home.run(session_id="s")
    with pytest.raises(UsageError, match="empty"):
        sessions.steer("s", " \n")
    with pytest.raises(Refused, match="100 messages"):
        for _ in range(101):
            sessions.steer("s", "hello")
    sessions.forget("s")
    assert not list((home.state / "steering").iterdir())
    with pytest.raises(NotFound):
        sessions.steer("s", "hello")
