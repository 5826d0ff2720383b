import json
import sys

import mcp_fake
import pytest

from harness_core.errors import NotFound
from pty_driver import ENTER, Terminal
from support import HARNESS


def test_an_app_from_add_to_remove(home):
    home.cli("apps", "add", "My App", "-e", "API_KEY=planted-key", "--", sys.executable, "-S", mcp_fake.__file__)
    assert "no approval" in home.cli("apps", "allow", "my_app", "echo").stdout
    assert home.cli("apps", "call", "my_app", "echo", '{"text": "\\u001b[2J"}').stdout == "echo: \\x1b[2J\n"
    assert [(c["tool"], c["by"]) for c in home.json("apps", "trace")] == [("echo", "person")]
    [listed] = home.json("apps", "list")
    assert (listed["id"], listed["marked"]) == ("apps:app:my_app", ["echo"]) and "planted" not in str(listed)
    home.cli("apps", "remove", "my_app")
    assert "planted" not in (home.state / "secrets").read_text()
    assert not home.harness.apps.list() and not home.harness.apps.trace()


def test_mcp_servers_json_is_added_whole_or_not_at_all(home):
    servers = {"Files": {"command": "npx", "args": ["x"]}, "web": {"url": "https://me:pw@web.example/mcp?key=k"}}
    bad = json.dumps({"mcpServers": servers | {"bad": {"type": "ws", "url": "ws://bad.example"}}})
    assert "bad was not added" in home.cli("apps", "add", "-", input=bad, expect=2).stderr
    assert not home.harness.apps.list()
    text = json.dumps({"mcpServers": servers | {"off": {"command": "x", "disabled": True}}}, indent=1)
    (home.work / ".mcp.json").write_text(text, "utf-8-sig", newline="\r\n")
    added = [(app["name"], app["address"], app["enabled"]) for app in home.json("apps", "add", ".mcp.json")]
    assert added == [("files", "npx x", True), ("web", "https://web.example/mcp", True), ("off", "x", False)]


def test_a_mark_can_be_taken_back(home, add):
    add()
    assert home.harness.apps.allow("fake", ["echo", "hang"]).marked == ["echo", "hang"]
    assert home.harness.apps.revoke("fake", ["echo"]).marked == ["hang"]
    assert "no marked tool 'echo'" in home.cli("apps", "revoke", "fake", "echo", expect=1).stderr
    with pytest.raises(NotFound, match="no fake tool 'ecko'"):
        home.harness.apps.allow("fake", ["echo", "ecko"])
    assert home.harness.apps.list()[0].marked == ["hang"]


def test_show_asks_about_the_host_that_a_server_needs_to_start(home):
    (home.work / "start.py").write_text(
        f"import os, socket, sys\nsocket.create_connection(('127.0.0.1', {home.server.server_port}))\n"
        f"os.execv(sys.executable, [sys.executable, '-S', {mcp_fake.__file__!r}])"
    )
    home.harness.apps.add("late", command=[sys.executable, "-S", "start.py", mcp_fake.__file__])
    with Terminal([*HARNESS, "apps", "show", "late"], columns=120) as terminal:
        terminal.see(f"Always let late connect to 127.0.0.1:{home.server.server_port}?")
        terminal.press("y", ENTER)
        terminal.see("mcp__late__TOOL")
