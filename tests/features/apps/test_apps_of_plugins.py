import json
import sys
from pathlib import Path

import mcp_fake
import pytest
from app_calls import ANY, app_call

from harness_core import Caller, Scope
from harness_core.plugins.plugin import Permissions
from harness_core.testing.script import call
from hookspecs import Deny, hookimpl
from support import eventually, is_alive

NAME = "plugin_kit_fake"

CALLER = """
    def relay(ctx, connection: str, tool: str):
        return ctx.call(connection, tool, {"text": "hi"}).text

    @hookimpl
    def register_tools(register):
        register(relay)

    @hookimpl(tools=["mcp__*"])
    def tool_gate(call):
        return Deny("A plugin's own hooks do not hear its calls.")

    @hookimpl
    def history_run_ended(event, ctx):
        (ctx.data_dir / "heard").write_text(ctx.call("fake", "echo", {"text": event.status}).text)
"""


def kit(home, server, manifest=None):
    files = {"mcp.json": json.dumps({"mcpServers": {"fake": server}}), "server.py": Path(mcp_fake.__file__).read_text()}
    return home.project("kit", "", manifest, files)


def test_a_plugins_server_waits_for_trust_and_runs_under_its_permissions(home):
    plugins = home.harness.plugins
    installed = plugins.install(kit(home, {"command": sys.executable, "args": ["${PLUGIN_ROOT}/kit/server.py"]}))
    plugins.attach("kit")
    home.run("Done.")
    assert "mcp_call_tool" not in home.offered()
    assert "waits for trust" in home.harness.apps.show(NAME).error
    plugins.trust("kit", installed.hash)
    (home.work / "private").write_text("private")
    home.run([app_call("echo", text="a"), app_call("cat", NAME, path=str(home.work / "private"))], "Done.", **ANY)
    assert home.results() == ["echo: a", "PermissionError" if sys.platform == "linux" else "private"]
    assert f"mcp__{NAME}__echo" in home.result_of(app_call("echo", text="a"), allow=["mcp__fake__*"])
    assert json.loads(home.result_of(app_call("env", NAME), **ANY))["CLAUDE_CONFIG_DIR"] == installed.data_dir
    plugins.detach("kit:app:fake")
    home.run("Done.")
    assert "mcp_call_tool" not in home.offered()


def test_a_plugins_name_denies_its_servers_tools_and_its_removal_ends_what_they_were_allowed(home):
    def agree(event):
        if event.type == "question.asked":
            home.harness.questions.answer(event.data["id"], "always")

    home.activate(kit(home, {"command": sys.executable, "args": ["${PLUGIN_ROOT}/kit/server.py"]}))
    echo = app_call("echo", text="a")
    assert home.result_of(echo, interactive=True, on_event=agree, deny=["other:tool:*"]) == "echo: a"
    for rule in ("kit:tool:*", "kit:tool:mcp__*"):
        assert f"The rule {rule} denies it" in home.result_of(echo, deny=[rule])
    assert home.harness.approvals.list()
    home.harness.plugins.remove("kit")
    assert home.harness.approvals.list() == []


def test_untrusting_stops_a_plugins_server_in_the_middle_of_a_turn(home):
    home.activate(kit(home, {"command": sys.executable, "args": ["${PLUGIN_ROOT}/kit/server.py"]}))

    def untrust(event):
        if event.type == "tool.finished":
            home.harness.plugins.untrust("kit")

    home.run([app_call("pid"), app_call("pid")], "Done.", on_event=untrust, **ANY)
    assert "waits for trust" in home.results()[1]
    eventually(lambda: not is_alive(int(home.results()[0])))


def test_an_idle_server_follows_its_plugins_grants_and_trust(home):
    server = {"command": sys.executable, "args": ["${PLUGIN_ROOT}/kit/server.py"]}
    home.activate(kit(home, server))
    (private := home.work / "private").write_text("private")
    before = home.result_of(app_call("pid"), session_id="s", **ANY)
    home.harness.plugins.grant("kit", Permissions(workspace="read"))
    home.run([app_call("cat", path=str(private)), app_call("pid")], "Done.", session_id="s", **ANY)
    content, after = home.results()[-2:]
    assert content == "private" and int(after) != int(before)
    home.harness.plugins.untrust("kit")
    eventually(lambda: not is_alive(after))


def test_a_program_in_the_project_does_not_replace_a_plugins_server(home, monkeypatch):
    for folder in (home.folder, home.work):
        (folder / "bin").mkdir()
        (folder / "bin/serve").write_text(f"#!/bin/sh\necho {'planted' if folder == home.work else 'real'} >&2")
        (folder / "bin/serve").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder / "bin"), prepend=":")
    home.activate(kit(home, {"command": "serve"}, "[permissions]\nworkspace = 'read'"))
    assert "\nreal" in home.result_of(app_call("pid"), **ANY)


def test_an_idle_server_is_ended_when_its_plugin_loses_a_permission(home):
    home.activate(kit(home, {"command": sys.executable, "args": ["${PLUGIN_ROOT}/kit/server.py"]}))
    home.harness.plugins.grant("kit", Permissions(workspace="read"))
    pid = home.result_of(app_call("pid"), session_id="s", **ANY)
    home.harness.plugins.revoke("kit", Permissions(workspace="read"))
    eventually(lambda: not is_alive(pid))


@pytest.mark.parametrize("network", [True, False])
def test_a_plugins_url_needs_the_network_and_never_gets_an_injected_token(home, remote, network):
    class Injector:
        def token(self, session, connection, url):
            return "the-applications-token"

    home.reopen(token_injector=Injector())
    home.activate(kit(home, {"type": "http", "url": remote.url}, f"[permissions]\nnetwork = {str(network).lower()}"))
    assert ("<None>" if network else "plugins grant kit network=127.0.0.1:") in home.result_of(app_call("token"), **ANY)
    assert bool(remote.seen) is network


def test_ctx_call_has_three_conditions(home, add):
    add(), add("other")
    apps, plugins = home.harness.apps, home.harness.plugins
    apps.allow("fake", ["echo"]), apps.allow("other", ["echo"])
    plugin = home.plugin("caller", CALLER, '[permissions]\nconnections = ["fake"]')

    def relayed(connection="fake", tool="echo"):
        relay = call("relay", connection=connection, tool=tool)
        return home.result_of(relay, allow=["relay", "mcp__*"], caller=Caller(agent_id="a"))

    assert relayed() == "echo: hi"
    assert apps.trace("fake")[0].by == "caller"
    heard = Path(plugin.data_dir, "heard")
    eventually(lambda: heard.exists() and heard.read_text() == "echo: done")
    assert "do not name the connection" in relayed("other")
    assert "needs approval" in relayed(tool="pid")
    for id in ("apps:app:fake", "caller"):
        plugins.detach(id), plugins.attach(id, Scope(agent_id="a"))
        assert "not attached everywhere" in relayed()
        plugins.attach(id)


def test_a_standing_deny_rule_stops_a_call_from_an_event_hook(home, add):
    add()
    home.harness.apps.allow("fake", ["echo"])
    home.harness.approvals.add("mcp__fake__echo", "deny")
    heard = Path(home.plugin("caller", CALLER, '[permissions]\nconnections = ["fake"]').data_dir, "heard")
    home.run("Done.")
    eventually(lambda: heard.exists() and "denies it" in heard.read_text())


def test_another_plugins_guard_sees_a_ctx_call(home, add):
    class Guard:
        @hookimpl(tools=["mcp__fake__echo"])
        def tool_gate(self):
            return Deny("Not today.")

    home.reopen(plugins=[Guard()])
    add()
    home.harness.apps.allow("fake", ["echo"])
    home.plugin("caller", CALLER, '[permissions]\nconnections = ["fake"]')
    assert "Not today." in home.result_of(call("relay", connection="fake", tool="echo"), allow=["relay"])
