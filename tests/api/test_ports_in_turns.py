import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

import pytest

from harness_core import Artifact, Caller, Harness, ScratchWorkspaces, Workspace
from harness_core.errors import NotFound, Refused, UsageError
from harness_core.testing.script import call
from support import eventually

WRITE = call("write", path="out/report.html", content="private words")


class Recorder:
    """Any port at all."""

    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        return lambda *args: self.calls.append((name, *args))

    @contextmanager
    def keep_awake(self, session_id):
        self.awake = True
        yield
        self.awake = False


def test_the_sink_hears_of_every_revision_and_of_other_channels(home):
    home.reopen(sink=(sink := Recorder()))
    home.run(WRITE, "Done.", session_id="s", allow=["write"])
    delta = home.harness.transcripts.get("s")
    assert [(part.role, part.type) for part in delta.parts] == [
        ("user", "text"),
        ("assistant", "tool"),
        ("assistant", "artifact"),
        ("assistant", "text"),
    ]
    assert home.harness.transcripts.get("s", delta.max_rev).parts == []
    home.harness.sessions.forget("s")
    eventually(lambda: sink.calls and sink.calls[-1] == ("transcript_changed", "s", 0))
    assert {rev for name, _, rev in sink.calls if name == "transcript_changed"} == set(range(delta.max_rev + 1))
    emitted = {channel: payload for name, channel, payload in sink.calls if name == "emit"}
    assert list(emitted) == ["run.started", "artifact.written", "run.ended"]
    assert (emitted["artifact.written"]["mimeType"], emitted["artifact.written"]["size"]) == ("text/html", 13)


@pytest.mark.parametrize("hangs", [False, True])
def test_ports_that_fail_or_hang_never_hurt_a_turn(home, hangs):
    released = threading.Event()

    class Broken:
        def __getattr__(self, name):
            if hangs and name not in ("keep_awake", "inspect", "name"):
                released.wait()
            raise RuntimeError(name)

    home.reopen(**dict.fromkeys(("sink", "notifier", "telemetry", "artifacts", "directory"), Broken()))
    try:
        assert home.run(WRITE, "Done.", allow=["write"], caller=Caller("a", project_id="p")).status == "done"
    finally:
        released.set()


def test_the_notifier_keeps_awake_and_tells_of_questions_and_answers(home):
    home.reopen(notifier=(notifier := Recorder()), sink=(sink := Recorder()))
    home.harness.directory.set(agents={"a": "Ada"}, projects={"p": "Shop"})

    def answer(event):
        if event.type == "question.asked":
            home.harness.questions.answer(event.data["id"], "no")

    caller = Caller("a", project_id="p")
    run = home.run(WRITE, lambda _: f"awake {notifier.awake}", interactive=True, on_event=answer, caller=caller)
    assert notifier.awake is False
    eventually(lambda: len(notifier.calls) == 2)
    assert [title for _, title, *_ in notifier.calls] == ["Ada needs you in Shop", "Ada has finished in Shop"]
    assert notifier.calls[1][2] == "awake True"
    notifier.calls[1][3]()
    eventually(
        lambda: ("emit", "notification.clicked", {"sessionId": run.session_id, "runId": run.run_id}) in sink.calls
    )


def test_telemetry_has_figures_and_no_words(home):
    home.reopen(telemetry=(telemetry := Recorder()))
    home.run([WRITE, call("private_tool")], "private answer", prompt="private prompt", allow=["write"])
    eventually(lambda: len(telemetry.calls) == 5)
    assert [name for _, name, _ in telemetry.calls] == [
        "model.request",
        "tool.call",
        "tool.call",
        "model.request",
        "turn",
    ]
    assert telemetry.calls[-1][2]["inputTokens"] == 200
    assert "private" not in repr(telemetry.calls)


def test_an_inspector_describes_or_passes_over_what_was_really_written(home):
    class Pages:
        def inspect(self, path):
            return Artifact("Report", "text/html", 1, {"title": path.read_text()}) if path.suffix == ".html" else None

    home.reopen(artifacts=Pages())
    home.run(WRITE, "Done.")
    home.run(
        [WRITE, call("write", path="a.txt", content=""), call("read", path="out/report.html")], "Done.", allow=["write"]
    )
    assert [event.data["extras"] for event in home.events if event.type == "artifact.written"] == [
        {"title": "private words"}
    ]


def test_a_scratch_workspace_is_the_sessions_own_until_it_is_ended(home):
    for id in ("s", "S", "idle"):
        home.run(
            *([] if id == "idle" else [call("write", path="id", content=id)]),
            "Done.",
            session_id=id,
            workspace=Workspace(),
            allow=["write"],
        )
    folders = {view.id: home.folder / view.cwd for view in home.harness.sessions.list()}
    assert len(set(folders.values())) == 3 and all(path.stat().st_mode & 0o777 == 0o700 for path in folders.values())
    home.reopen()
    assert not folders["idle"].exists()
    assert home.harness.sessions.compact("idle").status == "done"
    assert home.result_of(call("bash", command="cat id; touch more"), session_id="S", allow=["bash"]).startswith("S")
    home.harness.sessions.end("S", keep_workspace=True)
    assert (folders["S"] / "more").exists()
    home.harness.sessions.end("S")
    home.harness.sessions.forget("s")
    assert not folders["S"].exists() and not folders["s"].exists()
    with pytest.raises(UsageError, match="not both"):
        home.run(cwd=home.work, workspace=Workspace())


def test_an_applications_provider_is_asked_at_each_step(home):
    steps, notes = [], ["The cache is warm."]

    class Provider(ScratchWorkspaces):
        def prepare(self, session_id, workspace, report):
            if session_id == "over":
                raise Refused("The quota is used up.")
            report("Warming")
            return super().prepare(session_id, workspace, report)

        def environment(self, session_id):
            return {"PLACE": session_id}

        def take_note(self, session_id):
            return notes.pop() if notes else None

        def preserve_at_turn_end(self, session_id):
            steps.append("preserve")

        def release(self, session_id, *, force=False):
            steps.append(force)

    home.reopen(workspaces=Provider(home.folder / "spaces"))
    told = home.result_of(call("bash", command="echo at $PLACE"), session_id="s", workspace=Workspace(), allow=["bash"])
    assert told.startswith("at s")
    home.run(session_id="s")
    assert home.sent().count("The cache is warm.") == 1
    assert [event.data["message"] for event in home.events if event.type == "workspace.status"] == ["Warming"] * 2
    home.harness.sessions.end("s")
    assert steps == ["preserve", "preserve", False, True]
    with pytest.raises(Refused, match="quota"):
        home.run(session_id="over", cwd=None)


def test_listening_from_any_cursor_gives_exactly_what_follows(home):
    for run_id in ("z", "a"):
        home.run(call("ls"), "Two words", session_id="s", run_id=run_id)
        home.harness.sessions.run("other")
    runs = home.harness.runs
    assert runs.events("s").events == home.events
    for index, event in enumerate(home.events):
        assert list(islice(runs.listen("s", event.cursor), len(home.events) - index - 1)) == home.events[index + 1 :]
    assert runs.events("s", last := home.events[-1].cursor).cursor == last
    for cursor in ("z", "z:x", "../z:1", "other:1"):
        with pytest.raises(NotFound):
            runs.listen("s", cursor)


def test_a_listener_follows_another_process_and_ends_with_its_harness(home):
    heard = []
    with ThreadPoolExecutor() as pool:
        with Harness() as harness:
            listening = pool.submit(heard.extend, harness.runs.listen("s"))
            home.cli("run", "one", "--session", "s")
            home.run(session_id="s")
            eventually(lambda: [event.type for event in heard].count("run.ended") == 2)
        listening.result(20)
    assert heard[-len(home.events) :] == home.events


def test_a_subscriber_hears_all_runs_until_it_stops(home):
    heard = []
    home.harness.runs.subscribe(lambda event: 1 / 0)
    stop = home.harness.runs.subscribe(heard.append)
    home.run(), home.run()
    stop()
    assert heard == home.events
    home.run()
    assert heard != home.events


def test_a_call_id_that_comes_again_gets_a_part_of_its_own(home):
    again = call("ls").replace(id="call_0")
    home.run(again, again, "Done.", session_id="s")
    assert [part.tool for part in home.harness.transcripts.get("s").parts] == [None, "ls", "ls", None]
