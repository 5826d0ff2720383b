import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_core.agent.turn import RunningTurns
from harness_core.errors import Conflict
from harness_core.host.features import core_hookimpl
from harness_core.ports.transcripts import TranscriptStore
from harness_core.testing.script import call
from hookspecs import hookimpl
from support import eventually


def test_a_session_continues_in_another_process(home):
    home.run("First answer.", prompt="first", session_id="A/b")
    home.cli("run", "second", "--session", "A/b")
    said = [message["content"] for message in home.server.requests[-1]["messages"][1:]]
    assert said == ["first", "First answer.", "second"]


def test_parallel_calls_run_side_by_side_and_are_answered_in_order(home):
    second_done = threading.Event()

    class Tools:
        @hookimpl
        def register_tools(self, register):
            register(lambda: second_done.wait(20), name="slow", concurrent=True)
            register(lambda: second_done.set() or "quick", name="quick", concurrent=True)

    home.reopen(plugins=[Tools()])
    home.run([call("slow"), call("quick")], "Done.")
    assert home.results() == ["true", "quick"]


def test_events_are_saved_before_a_listener_hears_them(home):
    heard = []

    def listen(event):
        last = (home.data / "runs" / event.run_id / "events.jsonl").read_text().splitlines()[-1]
        heard.append((event.type, json.loads(last)["seq"] == event.seq))
        raise RuntimeError("a listener's fault is its own")

    run = home.run(call("ls"), "Two words", on_event=listen)
    assert all(saved for _, saved in heard)
    assert [type for type, _ in heard].count("message.delta") == 2
    assert heard[-1][0] == "run.ended"
    assert json.loads((home.data / "runs" / run.run_id / "run.json").read_text())["status"] == "done"


def test_an_interrupt_ends_a_command_and_leaves_a_history_that_providers_accept(home):
    runs = []
    steps = [call("bash", command="touch started; sleep 300"), call("bash", command="touch second")]
    turn = threading.Thread(target=lambda: runs.append(home.run(steps, session_id="s", allow=["bash"])))
    turn.start()
    eventually((home.work / "started").exists)
    with pytest.raises(Conflict):
        home.harness.sessions.run("me too", session_id="s")
    assert home.harness.sessions.interrupt("s")
    turn.join(20)
    assert runs[0].status == "interrupted"
    assert not (home.work / "second").exists()
    home.run(session_id="s")
    assert len(home.results()) == 2


def test_a_timeout_stops_the_run(home):
    run = home.run(call("bash", command="sleep 300"), allow=["bash"], timeout=0.3)
    assert (run.status, run.error) == ("stopped", "The turn timed out after 0.3 s.")


def test_the_transcript_shows_the_turn_and_the_sink_hears_of_it(home):
    revs = []
    home.reopen(sink=type("Sink", (), {"transcript_changed": lambda _, session, rev: revs.append(rev)})())
    home.run(call("ls"), "All done now", session_id="s")
    transcripts = home.part(TranscriptStore)
    parts = [(part.role, part.type, part.content) for part in transcripts.get_parts("s")]
    assert parts == [
        ("user", "text", "go"),
        ("assistant", "tool", "The folder is empty."),
        ("assistant", "text", "All done now"),
    ]
    eventually(lambda: revs[-1:] == [transcripts.get_max_rev("s")])


def test_a_feature_wraps_a_turn_and_a_tool_finds_it(home):
    seen = []

    class Wrapping:
        @core_hookimpl(wrapper=True)
        def run_turn(self, request):
            seen.append(request.prompt.text)
            result = yield
            seen.append(result.status)
            return result

    def whoami(ctx):
        seen.append(home.part(RunningTurns).get(ctx.run_id).id)

    home.harness.add_feature(Wrapping)
    home.harness.sessions.provide(lambda session: [whoami])
    run = home.run(call("whoami"), "Done.")
    assert seen == ["go", run.run_id, "done"]


@pytest.mark.parametrize("sent", [b"", b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"])
def test_an_interrupt_ends_the_wait_for_a_silent_model(home, monkeypatch, sent):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}/v1")
        server.settimeout(60)
        run = pool.submit(home.run, session_id="s")
        with server.accept()[0] as connection:
            connection.recv(1 << 20)
            connection.sendall(sent)
            home.harness.sessions.interrupt("s")
            assert run.result(20).status == "interrupted"
