import json
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import harness_core
from harness_core.testing.script import call
from pty_driver import Terminal

PACKAGE = Path(harness_core.__file__).parent
FEATURES = [file.parent.name for file in PACKAGE.glob("features/*/__init__.py")]


@pytest.fixture
def without(home, tmp_path_factory):
    """Gives the `harness` command of a copy of the package that lacks some features' folders."""

    def command_without(features):
        copy = tmp_path_factory.mktemp("copy")
        shutil.copytree(PACKAGE, copy / "harness_core")
        for name in ("hookspecs", "plugins_builtin"):  # the command imports from one folder besides site-packages
            (copy / name).symlink_to(PACKAGE.with_name(name))
        for feature in features:
            shutil.rmtree(copy / "harness_core/features" / feature)

        return ["env", f"PYTHONPATH={copy}", sys.executable, "-P", "-m", "harness_core"]

    return command_without


def printed(harness, *words):
    done = subprocess.run([*harness, *words, *["--json"] * (words[0] != "call")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_each_feature_names_those_that_it_imports():
    for folder in (file.parent for file in PACKAGE.glob("features/*/__init__.py")):
        source = "".join(file.read_text() for file in folder.rglob("*.py"))
        imported = set(re.findall(r"from harness_core\.features(?:\.| import )(\w+)", source))
        named = {name for file in folder.glob("needs.txt") for name in file.read_text().split()}
        assert imported - {folder.name, "authors"} == named, folder.name


@pytest.mark.parametrize("everything", [False, True])
def test_the_harness_works_without_features_and_those_that_need_them(home, without, everything):
    command = partial(printed, without(FEATURES if everything else ["delegation", "checkpoints", "history", "secrets"]))
    gone = {plugin.id for plugin in home.harness.plugins.list()} - {one["id"] for one in command("plugins", "list")}
    assert gone >= {"delegation", "memory", "apps"} and ("skills" in gone) == everything
    assert "sessions.run" in (methods := str(command("call", "harness.methods"))) and "sessions.fork" not in methods

    (home.work / "a.txt").write_text("green tea")
    home.server.script.play(call("read", path="a.txt"), "It says green tea.")
    assert "It says green tea." in str(command("run", "Read a.txt"))
    assert "green tea" in str(home.server.requests[-1])
    assert command("doctor")

    [session] = home.harness.sessions.list()
    command("sessions", "forget", session.id)
    assert "green tea" not in home.stored_text()


def test_no_face_uses_a_feature_without_asking_whether_it_is_there():
    groups = "|".join(file.parent.name for file in PACKAGE.glob("features/*/methods.py"))
    for file in (file for face in ("cli", "runner", "server", "terminal") for file in (PACKAGE / face).rglob("*.py")):
        for group in re.findall(rf"harness\.({groups})\.", source := file.read_text()):
            assert re.search(rf'"{group}" (not )?in groups', source), file


def test_the_terminal_and_an_editor_need_no_feature(home, without):
    harness = without(FEATURES)
    assert printed(harness, "approvals", "allow", "read")
    with Terminal(harness) as terminal:
        terminal.see(" plugins")
        for line, shown in (("/help", "/compact"), ("hello", "Done."), ("/new", "a new session")):
            terminal.say(line)
            terminal.finish(shown)
        assert "/mode " not in terminal.text and "error" not in terminal.text

    with subprocess.Popen([*harness, "acp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:

        def ask(method, **params):
            print(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
                file=agent.stdin,
                flush=True,
            )
            return next(message for message in map(json.loads, agent.stdout) if "id" in message)

        session = ask("session/new", cwd=str(home.work))["result"]
        assert ask("session/prompt", prompt=[{"type": "text", "text": "hi"}], **session)["result"]
        assert ask("session/close", **session)["result"] == {}
        lent = [{"name": "notes", "command": "true"}]
        assert "MCP servers" in ask("session/new", cwd=str(home.work), mcpServers=lent)["error"]["message"]
