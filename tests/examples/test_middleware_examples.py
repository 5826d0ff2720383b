import json
import re
from pathlib import Path

from harness_core.testing.script import call
from support import ROOT, eventually

EXAMPLES = ROOT / "examples_plugins"


def test_context_pruner(home):
    home.load(EXAMPLES / "context-pruner", keep=2)
    for n in range(5):
        (home.work / f"{n}.txt").write_text("short" if n == 1 else f"{n} is long. " * 200)
    session = home.run(*(call("read", path=f"{n}.txt") for n in range(5)), "Done.").session_id
    assert [text[:7] for text in home.results()] == ["[2,200 ", "short", "2 is lo", "3 is lo", "4 is lo"]
    assert "0 is long." in str(home.harness.sessions.get(session).messages)


def test_request_redactor(home):
    home.load(EXAMPLES / "request-redactor", patterns=["Project Heron"])
    (home.work / "AGENTS.md").write_text("This is Project Heron.")
    (home.work / "to").write_text("ada@example.org")
    run = home.run(call("read", path="to"), lambda last: f"It is {last}.", prompt="Is it bo@example.org?")
    assert run.answer == "It is ada@example.org."
    [stand_in] = home.results()
    write = call("write", path="copy", content=stand_in)
    home.run(write, call("grep", pattern="bo@example.org"), "Done.", session_id=run.session_id, allow=["write"])
    home.harness.sessions.compact(run.session_id)
    assert (home.work / "copy").read_text() == "ada@example.org"
    assert not re.search("@example.org|Heron", str(home.server.requests))


def test_fallback_router(home):
    code = """
    @hookimpl
    def register_models(register):
        def stream(ctx):
            ctx.notify("asked")
            raise ModelError("Too many requests.", "limit", retry_after=3600)
        register(stream, name="busy")
    """
    home.plugin("busy", code)
    home.load(EXAMPLES / "fallback-router", models=["busy:other", "openai-chat:spare"])
    assert home.run(call("ls"), "Done.", model="busy:first").answer == "Done."
    assert home.notices() == ["asked", "asked"]
    assert [request["model"] for request in home.server.requests] == ["spare", "spare"]


def test_ci_watcher(home):
    (home.work / "checks").write_text("[ -e verdict ] || exit 8; cat verdict; exit 1")
    home.load(EXAMPLES / "ci-watcher", command="sh checks", every=0.02)
    session = home.run(call("bash", command="echo git push"), "Pushed.", allow=["bash"]).session_id
    home.server.script.play("I will mend it.")
    (home.work / "next").write_text("lint: failed")
    (home.work / "next").rename(home.work / "verdict")
    eventually(lambda: home.harness.sessions.get(session).messages[-1].text == "I will mend it.")
    assert home.sent().endswith("lint: failed")


def test_tracer(home):
    folder = Path(home.load(EXAMPLES / "tracer").data_dir)
    session = home.run("Hello.", prompt="Hi.").session_id
    home.reopen()
    records = {one["type"]: one for one in map(json.loads, (folder / f"{session}.jsonl").read_text().splitlines())}
    assert records["request"]["messages"][0]["text"] == "Hi."
    assert records["response"]["text"] == records["run.ended"]["data"]["answer"] == "Hello."
