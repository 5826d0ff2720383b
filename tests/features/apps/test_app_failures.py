import threading

import pytest
from app_calls import ANY, app_call

from harness_core.features.apps.client import schemas
from hookspecs import ToolError
from support import eventually, is_alive


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        ("die", "exited with status 7. It last wrote:\nA banner that is not JSON\nout of cheese [redacted API_KEY]"),
        ("long_line", "sent more than 32 MiB"),
        ("chatter", "sent more than 20,000 messages"),
    ],
)
def test_a_server_that_dies_or_floods_costs_one_explained_error(home, add, tool, words):
    add(env={"API_KEY": "planted-key"})
    home.run([app_call("pid"), app_call(tool), app_call("pid")], "Done.", **ANY)
    before, error, after = home.results()
    assert words in error
    assert int(after) != int(before)
    eventually(lambda: not is_alive(before))


def test_a_server_that_hangs_is_stopped_though_it_ignores_signals(home, add, monkeypatch):
    add()
    pid = home.result_of(app_call("pid"), session_id="s", **ANY)
    with monkeypatch.context() as patch:
        patch.setattr("harness_core.features.apps.client.client.CALL_SECONDS", 0.3)
        assert "did not answer within 0.3 s" in home.result_of(app_call("hang"), session_id="s", **ANY)
    eventually(lambda: not is_alive(pid))
    assert home.result_of(app_call("echo", text="a"), session_id="s", **ANY) == "echo: a"


def test_an_interrupt_ends_the_wait_and_closing_ends_the_server(home, add):
    def interrupt(event):
        if event.type == "tool.started":
            threading.Timer(0.1, home.harness.sessions.interrupt, ["s"]).start()

    add(timeout=600)
    pid = home.result_of(app_call("pid"), session_id="s", **ANY)
    assert home.run(app_call("hang"), session_id="s", on_event=interrupt, **ANY).status == "interrupted"
    home.harness.close()
    eventually(lambda: not is_alive(pid))


@pytest.mark.parametrize(
    ("command", "timeout", "words"),
    [(["no-such-program-here"], None, "no-such-program-here"), (["sleep", "600"], 0.3, "did not answer within 0.3 s")],
)
def test_a_server_that_does_not_start_says_why(home, command, timeout, words):
    home.harness.apps.add("fake", command=command, timeout=timeout)
    assert words in home.result_of(app_call("echo"), **ANY)


def test_a_compressed_reply_is_refused(home, remote):
    home.harness.apps.add("fake", url=remote.url)
    assert "compressed its reply" in home.result_of(app_call("echo", text="a", compress=True), **ANY)


def test_a_remote_flood_a_lost_session_and_a_dead_address(home, remote):
    home.harness.apps.add("fake", url=remote.url)
    home.run([app_call("long_line"), app_call("echo", text="a")], "Done.", session_id="s", **ANY)
    assert "sent more than 32 MiB" in home.results()[0] and home.results()[1] == "echo: a"
    remote.session = "2"
    assert home.result_of(app_call("echo", text="b"), session_id="s", **ANY) == "echo: b"
    remote.__exit__()
    assert "cannot be reached" in home.result_of(app_call("echo", text="c"), session_id="s", **ANY)
    assert "cannot be reached" in home.harness.apps.show("fake").error


SLOW = {"type": "string", "pattern": "^(a+)+$"}
DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False},
        {"unevaluatedProperties": False, "allOf": [{"patternProperties": {"^(a+)+$": {}}}]},
        {"properties": {"x": {"pattern": r"^(?=(a+)+$)\1"}}},
        {"properties": {"x": {"pattern": "((a{1000}){1000}){1000}"}}},
        {"$defs": DOUBLING, "$ref": "#/$defs/d0"},
        {"$ref": "#"},
        {"type": 5, "properties": []},
    ],
)
def test_what_cannot_be_checked_safely_is_left_to_the_server(schema, monkeypatch):
    monkeypatch.setattr(schemas, "_SECONDS", 0.1)
    assert schemas.check(schema, {"x": "a" * 80 + "!", "a" * 80 + "!": 1}) is None


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_a_pattern_that_would_backtrack_is_decided(dialect):
    schema = dialect | {"properties": {"x": SLOW | dialect}}
    schemas.check(schema, {"x": "a" * 80})
    with pytest.raises(ToolError, match="does not match"):
        schemas.check(schema, {"x": "a" * 80 + "!"})


def test_a_reference_is_never_fetched(remote, monkeypatch):
    connections = []
    monkeypatch.setattr(remote, "verify_request", lambda *arguments: connections.append(arguments))
    schemas.check({"properties": {"x": {"$ref": remote.url}}}, {"x": 1})
    schemas.check({"$id": remote.url, "properties": {"x": {"$ref": "#/missing"}}}, {"x": 1})
    assert not connections
