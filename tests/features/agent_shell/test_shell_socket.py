import json
import shlex
from pathlib import Path

import pytest

from harness_core import Caller, Scope
from harness_core.command_kit.invocation import ask_session
from harness_core.errors import HarnessError
from harness_core.testing.script import call
from support import HARNESS


def shell(words):
    return call("bash", command=f"{shlex.join(HARNESS)} {words}")


def test_the_command_acts_as_the_sessions_caller_and_through_the_gate(home, add):
    add(), add("hidden")
    home.harness.plugins.detach("apps:app:hidden", Scope(agent_id="a"))
    home.harness.plugins.attach("budget-guard", Scope(agent_id="a"))
    commands = ["plugins list --json --agent b", "apps list --json", """apps call fake echo '{"text": "hi"}'"""]
    steps = [shell(words) for words in (*commands, "apps call fake pid", "plugins attach output-trim")]
    home.run(steps, "Done.", caller=Caller(agent_id="a"), allow=["bash", "mcp__fake__echo"])
    plugins, apps, allowed, refused, attach = home.results()
    assert {plugin["id"]: plugin["enabled"] for plugin in json.loads(plugins)}["budget-guard"]
    assert [(app["name"], app["address"]) for app in json.loads(apps)] == [("fake", "")]
    assert allowed == "echo: hi\n"
    assert "--allow mcp__fake__pid" in refused and "Exit status 1" in refused
    assert "is for a person" in attach and not home.harness.plugins.show("output-trim").enabled


def test_the_wiki_and_memory_are_the_agents_own(home):
    home.harness.wiki.save("library/tea", "Green tea wants 80 degrees.")
    steps = [
        shell("wiki show library/tea"),
        shell("memory save 'Likes tea.' --quote 'I like tea'"),
        shell("inbox list"),
    ]
    home.run(steps, "Done.", prompt="I like tea", caller=Caller(agent_id="a"), allow=["bash", "memory_save"])
    page, saved, inbox = home.results()
    assert "80 degrees" in page and "Exit status" not in saved and "is for a person" in inbox
    assert ["Likes tea." in home.cli("memory", "list", "--agent", agent).stdout for agent in "ab"] == [True, False]


def test_the_socket_takes_only_its_token_and_offers_nothing_else(home):
    def credentials(session_id):
        step = call("bash", command="echo $HARNESS_SESSION_SOCKET $HARNESS_SESSION_TOKEN > creds")
        home.run(step, "Done.", session_id=session_id, allow=["bash"])
        return (home.work / "creds").read_text().split()

    def probe():
        errors = []
        attempts = [(other, "plugins_list"), *((token, name) for name in ("plugins.trust", "write", "apps_list"))]
        for used, name in attempts:
            with pytest.raises(HarnessError) as raised:
                ask_session(path, used, name, {"path": "x", "content": "x"})
            errors.append(str(raised.value))
        return errors

    (path, token), (_, other) = credentials("a"), credentials("b")
    assert Path(path).stat().st_mode & 0o777 == 0o600 and Path(path).parent.stat().st_mode & 0o777 == 0o700
    home.harness.sessions.provide(lambda session: [probe])
    errors = json.loads(home.result_of(call("probe"), session_id="a", allow=["*"], deny=["apps_list"]))
    expected = ["not this session's token", "no tool", "no tool", "was refused"]
    assert all(words in error for words, error in zip(expected, errors, strict=True))
    with pytest.raises(HarnessError, match="between turns"):
        ask_session(path, token, "plugins_list", {})
    home.harness.sessions.end("a")
    assert not Path(path).exists()


def test_another_home_is_not_the_sessions(home):
    step = shell("--data other/data --state other/state plugins attach output-trim")
    assert "Attached output-trim" in home.result_of(step, allow=["bash"])
    assert not home.harness.plugins.show("output-trim").enabled
