import io
import json
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from queue import SimpleQueue

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packages import FOLLOWING

from harness_core.display.safe import json_line
from harness_core.server import lines
from harness_core.testing.script import call
from support import HARNESS, eventually, is_alive

PING = {
    "name": "ping",
    "description": "Ping.",
    "schema": {"type": "object", "properties": {"host": {"type": "string"}}},
}
ALLOWING = {"policy.authorize": True, "policy.scope": None, "policy.approval": None}
SILENCE = object()


def request(id, method, /, **params):
    return json.dumps({"v": 1, "id": id, "method": method, "params": params}) + "\n"


def with_limits(**limits):
    """The command, with some of its constants lowered."""
    changes = "".join(f"{name.replace('__', '.')} = {value}; " for name, value in limits.items())
    imports = "from harness_core.server import capacity, lines, serving; from harness_core.__main__ import main"
    return [sys.executable, "-P", "-c", f"{imports}; {changes}main()"]


class Host:
    def __init__(self, process):
        self.process = process
        self.replies = {}
        """The whole reply to each kind of call. Others are left for `next`."""
        self._unread = []
        self._lines = SimpleQueue()
        threading.Thread(target=lambda: [self._lines.put(line) for line in process.stdout], daemon=True).start()

    def write(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def send(self, id, method, /, **params):
        self.write(request(id, method, **params))

    def reply(self, id, **fields):
        self.write(json.dumps({"v": 1, "id": id, **fields}) + "\n")

    def next(self, wanted):
        while not (found := [message for message in self._unread if wanted(message)]):
            message = json.loads(self._lines.get(timeout=60))
            if message.get("call") in self.replies:
                self.reply(message["id"], **self.replies[message["call"]])
            else:
                self._unread.append(message)
        self._unread.remove(found[0])
        return found[0]

    def response(self, id):
        return self.next(lambda message: message.get("id", SILENCE) == id)

    def ask(self, method, /, **params):
        self.send("ask", method, **params)
        response = self.response("ask")
        return response["result"] if "result" in response else response["error"]

    def event(self, type):
        return self.next(lambda message: message.get("event", {}).get("type") == type)["event"]

    def notice(self, topic):
        return self.next(lambda message: message.get("notice", {}).get("topic") == topic)["notice"]

    def call(self, name):
        return self.next(lambda message: message.get("call") == name)


@pytest.fixture
def start(home):
    with ExitStack() as exits:

        def started(*options, command=HARNESS):
            pipe = subprocess.PIPE
            process = subprocess.Popen([*command, "serve", *options], stdin=pipe, stdout=pipe, stderr=pipe, text=True)
            exits.callback(process.wait)
            exits.callback(process.kill)
            return process

        yield started


@pytest.fixture
def serve(start):
    return lambda *options, **how: Host(start(*options, **how))


def piped(home, text, *options):
    messages = [json.loads(line) for line in home.cli("serve", *options, input=text).stdout.splitlines()]
    assert all(message["v"] == 1 for message in messages)
    return [message for message in messages if "result" in message or "error" in message]


def test_piped_requests_are_all_answered_whatever_their_line_endings(home):
    text = "\ufeff" + request(1, "sessions.run", prompt="go").replace("\n", "\r\n\r\n")
    text += request(2, "harness.methods") + '{"v": 1, "id": "last", "method": "questions.list"}'
    results = {response["id"]: response["result"] for response in piped(home, text)}
    assert (results[1]["answer"], results["last"]) == ("Done.", [])
    params = {method["name"]: set(method["params"]["properties"]) for method in results[2]}
    assert params["plugins.list"] == {"cwd", "accountId", "agentId", "projectId"}
    assert params["tools.register"] == {"tools"}
    assert {"directory.set", "plugins.describe"} <= params.keys()


def test_each_bad_line_gets_an_error_and_the_server_lives_on(home):
    bad = {
        "nonsense": (None, "invalid"),
        "[1]": (None, "invalid"),
        "{}": (None, "invalid"),
        '{"v": 2, "id": 1, "method": "questions.list"}': (1, "invalid"),
        '{"v": 1, "id": true, "method": "questions.list"}': (None, "invalid"),
        '{"v": 1, "id": 2, "method": "questions.list", "params": []}': (2, "invalid"),
        '{"v": 1, "id": 3, "method": "questions.list", "params": {"text": "\\x"}}': (3, "invalid"),
        '{"v": 1, "id": "deep", "method": "x", "params": ' + '{"a":' * 200_000: ("deep", "invalid"),
        '{"v": 1, "id": 4, "method": "questions.list", "params": {"wrong": 1}}': (4, "invalid"),
        '{"v": 1, "id": 5, "method": "questions.lisst"}': (5, "not_found"),
        '{"v": 1, "id": 6, "method": "tools.register", "params": {"tools": []}}': (6, "refused"),
    }
    responses = piped(home, "\n".join(bad) + "\n" + request("good", "questions.list"))
    assert responses.pop() == {"v": 1, "id": "good", "result": []}
    errors = [(response["id"], response["error"]["code"]) for response in responses]
    assert sorted(errors, key=str) == sorted(bad.values(), key=str)


def test_a_line_that_is_too_long_or_deep_is_skipped_whole(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE", 1000)
    nested = [b'{"a":' + b"[" * depth + b"]" * depth + b"}\n" for depth in (lines.MAX_DEPTH - 1, lines.MAX_DEPTH)]
    source = io.BytesIO(b'{"id": 7, "a": "' + b"x" * 200_000 + b'"}\n' + b"".join(nested))
    long, deepest, too_deep = lines.read_lines(source)
    assert (long.id, "longer" in long.problem, "nests" in too_deep.problem) == (7, True, True)
    assert isinstance(deepest, lines.Line)


@given(st.dictionaries(st.text(), st.text(st.sampled_from("a\\\n\r\x85\u2028\u2029\x1c😀"))))
def test_a_message_is_one_line_to_any_reader(message):
    [line] = json_line(message).decode().splitlines()
    assert lines.parse(line.encode()).message == message


def test_only_protocol_lines_reach_standard_output(serve):
    noisy = "lambda *_, **__: [print('noise', flush=True), __import__('os').system('echo more; cat')][1]"
    host = serve(command=with_limits(serving__table__perform=noisy))
    assert host.ask("anything") == 0
    host.process.stdin.close()
    assert host.process.stderr.read() == "noise\nmore\n"


def test_a_plugin_is_installed_trusted_and_switched_by_the_documented_names(home, serve):
    host, source = serve(), home.project("hello", "@hookimpl\ndef turn_started(turn): return AddContext('Hello!')")
    plugin = host.ask("plugins.install", source=str(source))
    assert host.ask("plugins.trust", pluginId="hello", hash="0" * 64)["code"] == "conflict"
    assert host.ask("plugins.trust", pluginId="hello", hash=plugin["hash"])["trust"] == "trusted"
    host.ask("plugins.attach", id="hello", scope={})
    host.ask("plugins.detach", id="hello", scope={"projectId": "p"})
    for project, greeted in (("p", False), ("q", True)):
        host.ask("sessions.run", prompt="go", caller={"projectId": project})
        assert ("Hello!" in home.sent()) is greeted


def test_another_process_changing_something_brings_a_notice(home, serve):
    host = serve()
    host.ask("questions.list")
    home.harness.plugins.attach("output-trim")
    home.harness.approvals.add("write")
    assert [host.notice("plugins"), host.notice("approvals")] == [{"topic": "plugins"}, {"topic": "approvals"}]


def test_a_host_tool_is_checked_gated_and_may_fail(home, serve):
    host = serve("--host-tools")
    for wrong in ({"type": "array"}, {"type": "object", "$ref": "other.json"}, {"type": "object", "required": 1}):
        assert host.ask("tools.register", tools=[PING | {"schema": wrong}])["code"] == "invalid"
    assert host.ask("tools.register", tools=[PING, PING | {"name": "mail", "effect": "network"}]) == ["ping", "mail"]
    home.server.script.play([call("ping", host=[1, 2]), call("mail"), *[call("ping", host="a")] * 5], "Done.")
    host.send(1, "sessions.run", prompt="go")
    for reply in (
        {"result": {"ms": 3}},
        {"result": {"text": "Down.", "isError": True}},
        {"error": {"message": "Oops."}},
    ):
        asked = host.call("tools.call")
        assert asked["params"]["args"] == {"host": "a"}
        host.reply(asked["id"], **reply)
    host.reply(host.call("tools.call")["id"], result="😀 \\ud83d \ud83d")  # as JavaScript cuts a text
    host.write(f'{{"v": 1, "id": "{host.call("tools.call")["id"]}", "result": "\\x"}}\n')
    assert host.response(1)["result"]["status"] == "done"
    for result, expected in zip(
        home.results(),
        ("schema", "needs approval", '{"ms":3}', "Down.", "Oops.", "😀 \\ud83d ?", "not a JSON"),
        strict=True,
    ):
        assert expected in result
    assert host.ask("tools.unregister", names=["ping"]) == ["mail"]
    assert host.ask("sessions.run", prompt="go", tools=["ping"])["code"] == "not_found"


def test_a_policy_that_fails_in_any_way_refuses(home, serve):
    host = serve("--host-policy")
    home.server.script.play(call("ls"), "Done.")
    allowing = {name: {"result": result} for name, result in ALLOWING.items()}
    host.replies = allowing
    assert host.ask("sessions.run", prompt="go", cwd=".")["denied"] == []
    for name, reply in [
        ("policy.authorize", {"result": "yes"}),
        ("policy.authorize", {"result": False}),
        ("policy.scope", {}),
        ("policy.scope", {"result": {"decision": "maybe"}}),
        ("policy.scope", {"result": {"decision": "deny"}}),
        ("policy.scope", {"result": None, "error": "down"}),
        ("policy.approval", {"error": {"message": "down"}}),
    ]:
        host.replies = allowing | {name: reply}
        assert len(host.ask("sessions.run", prompt="go", cwd=".")["denied"]) == 1, reply


def test_a_host_that_never_answers_hangs_nothing(home, serve):
    host = serve("--host-policy", "--host-secrets", "--host-timeout", "1")
    host.replies = {"secrets.get": {"result": None}}
    assert host.ask("secrets.set", name="TOKEN", value="0123456789")["code"] == "host"
    late = host.call("secrets.set")["id"]
    assert host.notice("call")["id"] == late
    host.reply(late, result=None)
    assert host.ask("secrets.list") == []
    home.server.script.play(call("ls"), "Done.")
    assert "policy failed" in host.ask("sessions.run", prompt="go", cwd=".")["denied"][0]["reason"]


def test_a_guard_whose_secret_the_host_cannot_give_stops_the_turn(home, serve):
    home.plugin("guard", "@hookimpl\ndef tool_gate(call): return Deny('No.')", '[settings.key]\ntype = "secret"')
    host = serve("--host-secrets")
    host.replies = {"secrets.get": {"error": {"message": "The vault is locked."}}}
    assert "The vault is locked." in host.ask("sessions.run", prompt="go")["message"]
    assert home.server.requests == []


def test_answers_interrupts_and_replies_get_through_when_every_thread_is_taken(home, serve):
    host = serve("--host-tools", command=with_limits(serving__MAX_LONG=3, capacity__MAX_REQUESTS=5))
    host.ask("tools.register", tools=[PING])
    home.server.script.reply = lambda last: ("", [call("ping").replace(id="c")]) if last() == "go" else ("Done.", [])
    for id in ("asks", "hangs", "calls", "queued", "dropped"):
        host.send(id, "sessions.run", prompt="go", sessionId=id, interactive=True, gated=["ping"] * (id == "asks"))
    question = host.event("question.asked")
    calls = {one["params"]["session"]["id"]: one["id"] for one in (host.call("tools.call"), host.call("tools.call"))}
    assert host.ask("sessions.list")["code"] == "busy"
    assert host.ask("sessions.interrupt", sessionId="dropped") is True
    assert host.ask("questions.answer", id=question["data"]["id"], answer="no") is None
    assert host.ask("sessions.interrupt", sessionId="hangs") is True
    host.reply(calls["calls"], result="pong")
    host.reply(host.call("tools.call")["id"], result="pong")
    statuses = [host.response(id)["result"]["status"] for id in ("asks", "hangs", "calls", "queued")]
    assert statuses == ["done", "interrupted", "done", "done"]
    assert host.response("dropped")["error"]["code"] == "interrupted"
    assert (question["requestId"], host.notice("call")["id"]) == ("asks", calls["hangs"])


def test_more_piped_requests_than_may_wait_are_all_answered(start):
    process = start(command=with_limits(capacity__MAX_REQUESTS=10, capacity___PAUSE=60))
    output, _ = process.communicate("".join(request(id, "approvals.list") for id in range(300)), 120)
    responses = [json.loads(line) for line in output.splitlines()]
    assert sorted((response["id"], response["result"]) for response in responses) == [(id, []) for id in range(300)]


def test_at_the_end_of_input_questions_and_calls_fail_and_the_turn_finishes(home):
    home.server.script.play(call("ping"), call("write", path="a", content=""), "Done.")
    text = request(1, "tools.register", tools=[PING])
    text += request(2, "sessions.run", prompt="go", cwd=".", interactive=True)
    assert piped(home, text, "--host-tools")[1]["result"]["status"] == "done"
    assert "input has ended" in home.results()[0] and "no answer came" in home.results()[1]


def test_a_deferred_question_outlasts_the_server(home):
    home.server.script.play(call("write", path="a", content=""), "Done.")
    assert piped(home, request(1, "sessions.run", prompt="go", cwd=".", defer=True))[0]["result"]["status"] == "waiting"
    assert len(home.harness.questions.list()) == 1


def test_an_interrupt_for_a_user_cannot_come_too_early(home):
    home.server.script.play(call("bash", command="sleep 600"))
    text = request(1, "sessions.run", prompt="go", sessionId="s", caller={"userId": "ann"}, cwd=".", allow=["bash"])
    for user in ("bob", "ann"):
        text += request(user, "sessions.interrupt", sessionId="s", userId=user)
    replies = {reply["id"]: reply for reply in piped(home, text)}
    assert (replies["bob"]["error"]["code"], replies["ann"]["result"]) == ("not_found", True)


def sleeping(home, process):
    home.server.script.play(call("bash", command="touch started; sleep 600"))
    process.stdin.write(request(1, "sessions.run", prompt="go", sessionId="s", cwd=".", allow=["bash"]))
    process.stdin.flush()
    eventually((home.work / "started").exists, 60)


def test_sigterm_interrupts_the_turns_and_answers_them(home, serve):
    sleeping(home, (host := serve()).process)
    host.process.send_signal(signal.SIGTERM)
    assert host.response(1)["result"]["status"] == "interrupted"
    assert host.process.wait(60) == 130


def test_a_host_that_dies_takes_its_turns_with_it(home, start):
    sleeping(home, process := start())
    process.stdout.close()
    process.stdin.close()
    assert process.wait(60) == 1
    assert home.harness.sessions.get("s").status == "interrupted"


def test_a_host_that_stops_reading_is_given_up(start):
    process = start("--host-timeout", "0.5", command=with_limits(lines__MAX_BACKLOG=100_000))
    process.stdin.write(request(1, "harness.methods") * 20)
    process.stdin.flush()
    assert process.wait(60) == 1
    assert "read nothing" in process.stderr.read()


def test_a_killed_servers_turn_is_settled_by_the_next(home, start):
    sleeping(home, process := start())
    process.kill()
    process.wait()
    piped(home, "")
    [run] = (home.data / "runs").iterdir()
    assert json.loads((run / "run.json").read_text())["status"] == "interrupted"


def test_no_request_overtakes_the_settling_of_a_killed_servers_turn(home, start):
    sleeping(home, process := start())
    process.kill()
    process.wait()
    slow_disk = "import os, time; os.fsync = lambda file: time.sleep(0.3); "
    command = [*with_limits()[:-1], slow_disk + with_limits()[-1]]
    assert [session["status"] for session in Host(start(command=command)).ask("sessions.list")] == ["interrupted"]


def test_a_host_chooses_the_mode_of_a_turn_or_of_a_session(home, serve):
    host = serve()
    home.server.script.play(call("bash", command="echo x >> made"), "Done.")
    assert host.ask("sessions.run", prompt="go", sessionId="s", mode="auto", cwd=str(home.work))["denied"] == []
    host.ask("modes.set", sessionId="s", mode="plan")
    assert host.ask("sessions.run", prompt="go", sessionId="s")["denied"] == []
    assert (home.work / "made").read_text() == "x\n"
    assert host.ask("sessions.run", prompt="go", mode="free")["code"] == "invalid"


def test_a_command_does_not_outlive_the_server(home, start):
    host, file = Host(start()), home.work / "pid"
    host.send(1, "shell.run", command="echo $$ > pid; sleep 600")
    pid = int(eventually(lambda: file.exists() and file.read_text()))
    host.process.terminate()
    host.process.wait(60)
    assert not is_alive(pid)


def test_the_host_hears_a_turn_that_a_plugin_starts(home):
    home.plugin("p", FOLLOWING, "[permissions]\nsession = true")
    home.server.script.play("Heard.")
    heard = map(json.loads, home.cli("serve", input=request(1, "sessions.run", prompt="/more")).stdout.splitlines())
    ends = [line["event"] for line in heard if line.get("event", {}).get("type") == "run.ended"]
    assert [(end["requestId"], end["data"]["answer"]) for end in ends] == [(1, "Sent."), (None, "Heard.")]


def test_a_lock_file_holds_for_consolidation(home):
    code = "@hookimpl\ndef model_request(request): return Stop(f'No {request.purpose} here.')"
    home.harness.plugins.install(home.project("guard", code, "[permissions]\nconversation = 'write'"))
    home.harness.plugins.lock()
    home.run("Noted.", prompt="I live in Oslo.")
    [response] = piped(home, request(1, "memory.consolidate"), "--locked", "harness.lock")
    assert "No consolidation here." in response["error"]["message"]


def test_an_interrupt_stops_the_persons_command_in_that_session(home, serve):
    (host := serve()).send("command", "shell.run", command="touch started; sleep 600", sessionId="s")
    eventually((home.work / "started").exists, 60)
    host.ask("sessions.interrupt", sessionId="s")
    assert host.response("command")["result"]["status"] > 128


def test_one_login_can_be_cancelled_while_another_waits(home, serve):
    host = serve()
    for id in (1, 2):
        host.send(id, "accounts.login", provider="openrouter", url=home.server.url)
        host.event("request.url")
    assert host.ask("request.cancel", id=1) is True
    assert host.response(1)["error"]["code"] == "interrupted"
    assert (host.ask("request.cancel", id=1), host.ask("request.cancel", id=2)) == (False, True)
    assert host.ask("request.cancel")["code"] == "invalid"
