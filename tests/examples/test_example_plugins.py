import re

import pytest

from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call
from harness_core.worker.hook_checks import HOOKS
from support import ROOT

EXAMPLES = ROOT / "examples_plugins"
KEY = "AKIA" + "ABCDEFGH01234567"


def test_the_examples_cover_every_hook():
    source = "".join(path.read_text() for path in EXAMPLES.glob("*/*/*.py"))
    assert set(re.findall(r"@hookimpl.*\ndef (\w+)", source)) >= set(HOOKS)


def test_every_example_passes_the_check(home):
    findings = [home.harness.plugins.check(project.parent) for project in EXAMPLES.glob("*/pyproject.toml")]
    assert len(findings) >= 8 and [one for one in findings if one.problems or one.notes] == []


def test_secret_redactor(home):
    home.load(EXAMPLES / "secret-redactor", patterns=[r"hunter\d"])
    (home.work / ".env").write_text(f"A={KEY}\nB=hunter2\n")
    told = home.result_of(call("read", path=".env"), prompt=f"Is {KEY} set?")
    assert told == "A=[redacted secret]\nB=[redacted secret]\n"
    assert KEY not in home.stored_text() + home.sent()
    assert "real secret" in home.result_of(call("write", path=".env", content=told), allow=["write"])
    [unasked] = home.run(call("web_fetch", url=f"http://127.0.0.1:1/?k={KEY}"), "Done.").denied
    assert unasked.args == {"url": "http://127.0.0.1:1/?k=[redacted secret]"}


def test_format_on_edit(home):
    home.load(EXAMPLES / "format-on-edit", formatters=["*.txt: not-installed", "*.txt: sort -o a.txt", "*.md: false"])
    assert "sort reformatted it" in home.result_of(call("write", path="a.txt", content="b\na\n"), allow=["write"])
    assert (home.work / "a.txt").read_text() == "a\nb\n"
    assert "false failed" in home.result_of(call("write", path="a.md", content=""), allow=["write"])


def test_format_on_edit_prefers_the_projects_formatter(home, monkeypatch):
    (own := home.work / ".venv/bin/sort").parent.mkdir(parents=True)
    own.write_text('#!/bin/sh\necho own > "$1"\n')
    own.chmod(0o755)
    monkeypatch.setenv("PATH", str(own.parent), prepend=":")
    home.load(EXAMPLES / "format-on-edit", formatters=["*.txt: sort"])
    home.result_of(call("write", path="a.txt", content=""), allow=["write"])
    assert (home.work / "a.txt").read_text() == "own\n"


def test_timesheet(home):
    sheet = home.state / "plugin-data" / home.load(EXAMPLES / "timesheet").id / "timesheet.csv"
    home.run(session_id="s")
    assert "open for 0 minutes" in home.sent() and not sheet.exists()
    home.harness.sessions.end("s")
    assert sheet.read_text().endswith(f",{home.work},0\n")


def test_todo(home):
    home.load(EXAMPLES / "todo", remind_after=1)
    plan = call("todo", items=[{"text": "Read", "done": True}, {"text": "Write"}])
    run = home.run(plan, call("ls"), "All done.", "I cannot.", allow=["todo"], session_id="s")
    assert run.answer == "I cannot."
    assert all(text in home.sent() for text in ("1 of 2 left", "- [ ] Write", "up to date?", "you cannot: Write"))
    home.reopen()
    assert home.run(prompt="/todos", session_id="s").answer == "- [x] Read\n- [ ] Write"
    assert home.run("Hello.", "Nagged.", session_id="s").answer == "Hello."


@pytest.fixture
def pushed():
    class Handler(QuietHandler):
        def do_POST(self):
            server.messages.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    with LoopbackServer(Handler) as server:
        server.messages = []
        yield server


def test_pager(home, pushed):
    home.load(EXAMPLES / "pager", url=f"http://127.0.0.1:{pushed.server_port}/", long_turn=2)
    home.run()
    home.settings("question_timeout = 0.1\n[plugins.pager]\nlong_turn = 2")
    home.run(call("bash", command="true"), "Done.", interactive=True)
    assert pushed.messages == ["An approval is waiting in work.", "The turn ended (done) in work."]


def test_pipe_model(home):
    home.load(EXAMPLES / "pipe-model", command="grep", summarize_with="^Summarize")
    assert home.run(prompt="Hello", model="pipe:^User", session_id="s").answer == "User: Hello\n"
    assert "ended with status 1" in home.run(model="pipe:nowhere").error
    home.harness.sessions.compact("s")
    home.run(session_id="s", model="openai-chat:scripted")
    assert "Summarize this conversation for whoever" in home.sent()
