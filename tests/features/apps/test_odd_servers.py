import json
import sys
from contextlib import ExitStack

import mcp_odd
import pytest
from app_calls import ANY, app_call

CLIENT = "harness_core.features.apps.client"
TRANSPORTS = ["stdio", "application/json", "text/event-stream", "text/plain"]


@pytest.fixture
def odd(home, monkeypatch):
    monkeypatch.setattr(f"{CLIENT}.connection._AFTER_BAD_ANSWER", 0.2)

    def add(given=None, transport="stdio", **options):
        if transport == "stdio":
            options["command"] = [sys.executable, "-S", mcp_odd.__file__, json.dumps(given or {})]
        else:
            options["url"] = servers.enter_context(mcp_odd.at_url(given or {}, transport))
        home.harness.apps.add("fake", **options)

    with ExitStack() as servers:
        yield add


def nested(depth):
    return {"type": "object", "properties": {"x": nested(depth - 1)}} if depth else {}


ODD_TOOLS = {
    "empty": {"inputSchema": {}},
    "none": {},
    "null": {"inputSchema": None, "description": None},
    "array": {"inputSchema": {"type": "array"}},
    "php": {"inputSchema": {"type": "object", "properties": [], "required": None}},
    "boolean": {"inputSchema": {"type": "object", "properties": {"x": True, "y": "string"}, "required": True}},
    "extras": {"inputSchema": {}, "description": 5, "annotations": "x", "outputSchema": [], "icons": 1},
    "deep": {"inputSchema": nested(120)},
}


@pytest.mark.parametrize("transport", TRANSPORTS[:3])
def test_a_wrong_definition_spoils_neither_its_tool_nor_the_others(home, odd, transport):
    strict = {"name": "strict", "inputSchema": {"required": ["x"]}}
    tools = [None, {"description": "no name"}, strict, *({"name": name} | rest for name, rest in ODD_TOOLS.items())]
    odd({"tools/list": {"tools": tools, "nextCursor": "the same again"}}, transport)
    home.run([*map(app_call, ODD_TOOLS), app_call("strict")], "Done.", **ANY)
    assert home.results()[:-1] == [f"called {name}" for name in ODD_TOOLS]
    assert "'x' is a required property" in home.results()[-1]


def result(text):
    return f'{{"jsonrpc": "2.0", "id": ID, "result": {text}}}\n'


HI = '[{"type": "text", "text": "hi"}]'
ANSWERS = {
    result(f'{{"content": {HI}, "structuredContent": {{"n": 1}}}}'): 'hi\n{"n":1}',
    result(f'{{"content": {HI}, "structuredContent": {{"result": "hi"}}}}'): "hi",
    result('{"content": [{"type": "text", "text": "{\\"n\\": 1}"}], "structuredContent": {"n": 1}}'): '{"n": 1}',
    result('{"structuredContent": [1]}'): "[1]",
    result(
        '{"content": [{"type": "video", "n": 1}, {"text": 2}, "hi"], "isError": null}'
    ): '{"type":"video","n":1}\n2\nhi',
    result('{"content": "hi"}'): "hi",
    result('{"answer": 42}'): '{"answer":42}',
    result("null"): "[No output]",
    result('{"content": [{"type": "text", "text": "a\tb \\ud83d"}]}'): "a\tb ?",
    f'{{"id": "ID", "result": {{"content": {HI}}}}}\n': "hi",
    f'{{"jsonrpc": "2.0", "id": ID, "error": null, "result": {{"content": {HI}}}}}\n': "hi",
    f"[{result('"hi"').strip()}]\n": "hi",
    "Working... " + result('"hi"'): "hi",
    result('"hi"').strip(): "hi",
    '{"jsonrpc": "2.0", "id": ID, "error": "boom"}\n': "The app fake answered with an error: boom",
}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_an_answer_is_used_as_far_as_it_can_be(home, odd, transport):
    odd(transport=transport)
    home.run([app_call("say", raw=raw) for raw in ANSWERS], "Done.", **ANY)
    assert [text.removeprefix("Error: ") for text in home.results()] == list(ANSWERS.values())


def test_a_log_that_goes_on_after_an_answer_does_not_fail_the_next_call(home, odd, monkeypatch):
    monkeypatch.setattr(f"{CLIENT}.connection.MAX_MESSAGES", 10)
    odd()
    log = '{"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "x"}}\n' * 50
    home.run([app_call("say", raw=result('"hi"') + log), app_call("say", raw=log + result('"hi"'))], "Done.", **ANY)
    assert home.results() == ["hi", "hi"]


def test_a_log_among_events_is_dropped(home, odd):
    odd(transport="text/event-stream")
    log = '{"jsonrpc": "2.0", "method": "notifications/message"}\n\nevent: message\nid: 1\ndata: '
    assert home.result_of(app_call("say", raw=log * 3 + result('"hi"')), **ANY) == "hi"


@pytest.mark.parametrize("transport", TRANSPORTS[:2])
def test_an_answer_that_cannot_be_used_fails_its_call_alone_and_soon(home, odd, transport):
    odd(transport=transport)
    answers = [
        '{"jsonrpc": "2.0", "id": ID, "result": {"con\n',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}\n',
        '{"jsonrpc": "2.0", "id": 999, "result": {"content": []}}\n',
    ]
    home.run([*(app_call("say", raw=raw) for raw in answers), app_call("say")], "Done.", **ANY)
    cut, anonymous, stray, after = home.results()
    assert "JSON" in cut and "Parse error" in anonymous and "without the request's id" in stray
    assert after == "called say"


MODERN = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


@pytest.mark.parametrize(
    ("transport", "given"),
    [
        ("stdio", {"server/discover": "death"}),
        ("application/json", {"server/discover": "silence"}),
        ("stdio", {"initialize": {"capabilities": [], "instructions": 5}}),
        (
            "stdio",
            {
                "initialize": None,
                "server/discover": MODERN | {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            },
        ),
    ],
)
def test_a_server_is_met_with_the_handshake_that_it_knows(home, odd, monkeypatch, transport, given):
    monkeypatch.setattr(f"{CLIENT}.client._PROBE_SECONDS", 0.001)  # less than any program takes to start
    odd(given, transport)
    assert home.result_of(app_call("say"), **ANY) == "called say"


@pytest.mark.parametrize("method", ["initialize", "tools/list"])
def test_a_silent_server_is_waited_for_once_in_a_turn(home, odd, method):
    odd({method: "silence"}, timeout=0.5)
    home.run([app_call("say"), app_call("say")], "Done.", session_id="s", **ANY)
    assert "within 0.5 s" in home.results()[0] and "not tried again in this turn" in home.results()[1]
    assert "within 0.5 s" in home.result_of(app_call("say"), session_id="s", **ANY)


def test_a_server_that_is_half_gone_is_noticed(home, odd):
    odd()
    acts = ["leave a child", "stop reading", None, None]
    home.run([app_call("say", act=act) for act in acts], "Done.", **ANY)
    died, _, deaf, after = home.results()
    assert "exited with status 3" in died and after == "called say"
    assert "closed its input" in deaf


@pytest.mark.parametrize(
    ("status", "message"),
    [(400, "Bad Request: Server not initialized"), (400, None), (401, None), (410, None), (500, "Unknown session")],
)
def test_a_restart_costs_no_call_however_it_is_told(home, remote, status, message):
    home.harness.apps.add("fake", url=remote.url)
    assert home.result_of(app_call("echo", text="a"), session_id="s", **ANY) == "echo: a"
    remote.session = "2"
    remote.forgotten = status, message and {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": message}}
    assert home.result_of(app_call("echo", text="b"), session_id="s", **ANY) == "echo: b"


@pytest.mark.parametrize("status", [200, 500])
def test_a_server_that_acts_and_then_breaks_down_is_not_called_again(home, remote, status):
    home.harness.apps.add("fake", url=remote.url)
    assert "Paid" in home.result_of(app_call("pid", break_down=status), **ANY)
    assert [method for _, method, _ in remote.seen].count("tools/call") == 1


def test_a_call_that_may_have_had_its_effect_is_not_repeated(home, remote, odd):
    home.harness.apps.add("remote", url=remote.url)
    home.result_of(app_call("pid", "remote"), session_id="s", **ANY)
    remote.session, remote.forgotten = "2", (502, None)
    odd()
    raw = '{"jsonrpc": "2.0", "id": ID, "error": {"code": 1, "message": "No session for request ID"}}\n'
    home.run(
        [app_call("pid", "remote"), app_call("pid", "remote"), app_call("say", raw=raw)], "Done.", session_id="s", **ANY
    )
    failed, after, own = home.results()[-3:]
    assert "answered with an error" in failed and after.isdigit()
    assert own.endswith("request 3")
