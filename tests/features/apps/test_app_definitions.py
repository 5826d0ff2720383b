import json
import sys
from urllib.request import urlopen

import mcp_fake
import pytest
from app_calls import ANY, app_call
from bundles import claude

from harness_core.plugins.plugin import Permissions
from harness_core.threads import in_thread

LOCAL = {"command": sys.executable, "args": ["-S", mcp_fake.__file__]}
REMOTE = {"url": "https://tracker.example/mcp"}


def imported(home, entry):
    return home.harness.apps.import_({"mcpServers": {"fake": entry}})[0]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (LOCAL | {"envFile": ".env"}, "'envFile' is not used"),
        (LOCAL | {"autoApprove": ["echo"]}, "'autoApprove' is not used"),
        (LOCAL | {"headers": {"A": "b"}}, "'headers' is not used"),
        (LOCAL | {"timeout": 60}, "milliseconds"),
        (LOCAL | {"env": {"KEY": "${input:key}"}}, "${input:key} is not filled in"),
        (LOCAL | {"args": ["${workspaceFolder}/x"]}, "${workspaceFolder} is not filled in"),
        (REMOTE | {"headers": {"Authorization": "Bearer $TOKEN"}}, "$TOKEN is not filled in"),
        (REMOTE | {"oauth": {"authServerMetadataUrl": "https://a.example"}}, "'oauth.authServerMetadataUrl' is not"),
    ],
)
def test_what_cannot_work_is_reported_for_an_app_and_for_a_plugin(home, entry, words):
    [problem] = imported(home, entry).problems
    assert words in problem
    plugin = home.harness.plugins.install(claude(home, mcpServers={"fake": entry}))
    assert words in str(home.harness.plugins.show(plugin.id).problems)


def test_what_only_a_plugin_has_and_what_is_not_set_are_reported(home):
    problems = imported(home, LOCAL | {"env": {"A": "${user_config.key}", "B": "${NOT_SET_HERE}"}}).problems
    assert "only for a plugin" in problems[0] and "harness secrets set NOT_SET_HERE" in problems[1]


def test_what_works_is_not_reported(home):
    shell = {"command": "sh", "args": ["-c", "exec ${1%.x} $HOME"], "env": {"A": "${UNSET:-b}", "B": "${PATH}"}}
    app = imported(home, shell | {"description": "Mine", "disabled": True, "autoApprove": [], "timeout": 5000})
    assert (app.problems, app.description, app.enabled) == ((), "Mine", False)


def test_an_entrys_timeout_bounds_a_call(home):
    imported(home, LOCAL | {"timeout": 1000})
    assert "did not answer within 1 s" in home.result_of(app_call("hang"), **ANY)


@pytest.mark.parametrize("source", ["person", "plugin"])
def test_an_entrys_oauth_is_used_to_log_in(home, remote, source):
    with mcp_fake.Remote() as spare:
        port = spare.server_port
    remote.valid = set()
    entry = {"url": remote.url, "oauth": {"clientId": "${UNSET:-ours}", "callbackPort": port, "scopes": "read write"}}
    if source == "person":
        imported(home, entry)
    else:
        home.harness.plugins.trust("kit", home.harness.plugins.install(claude(home, mcpServers={"fake": entry})).hash)
        home.harness.plugins.grant("kit", Permissions(network=(f"127.0.0.1:{remote.server_port}",)))

    def browse(url):
        in_thread(lambda: urlopen(url).close(), "browser")

    assert home.harness.apps.login("fake", on_url=browse).tools
    asked = remote.asked
    assert (asked["client_id"], asked["scope"]) == ("ours", "read write")
    assert asked["redirect_uri"] == f"http://localhost:{port}/callback"


@pytest.mark.parametrize("off", [{"disabled": True}, {"enabled": "false"}])
def test_a_server_that_is_marked_off_is_not_offered(home, off):
    assert imported(home, LOCAL | {"enabled": True}).enabled
    home.harness.apps.import_({"mcpServers": {"fake": LOCAL | off}}, replace=True)
    home.activate(claude(home, mcpServers={"bundled": LOCAL | off}))
    (home.work / ".mcp.json").write_text(json.dumps({"mcpServers": {"shared": LOCAL | off}}))
    home.harness.plugins.trust("claude-workspace", home.harness.plugins.review("claude-workspace").hash)
    home.harness.apps.lend("s", {"lent": LOCAL | off})
    home.run(session_id="s")
    assert "mcp_call_tool" not in home.offered()
