import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import harness_core
from harness_core.testing.script import call

PACKAGE = Path(harness_core.__file__).parent


@pytest.fixture
def without(home, tmp_path_factory):
    """Gives the `harness` command of a copy of the package that lacks some features' folders."""

    def command_without(features):
        copy = tmp_path_factory.mktemp("copy")
        shutil.copytree(PACKAGE, copy / "harness_core")
        for feature in features:
            shutil.rmtree(copy / "harness_core/features" / feature)

        def command(*words):
            line = [sys.executable, "-P", "-m", "harness_core", *words, "--json"]
            done = subprocess.run(line, env=os.environ | {"PYTHONPATH": str(copy)}, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return json.loads(done.stdout)

        return command

    return command_without


def test_the_harness_works_without_features_that_no_other_imports(home, without):
    command = without(features := {"delegation", "memory", "apps"})
    everything = {plugin.id for plugin in home.harness.plugins.list()}
    assert everything - {plugin["id"] for plugin in command("plugins", "list")} == features

    (home.work / "a.txt").write_text("green tea")
    home.server.script.play(call("read", path="a.txt"), "It says green tea.")
    assert "It says green tea." in str(command("run", "Read a.txt"))
    assert "green tea" in str(home.server.requests[-1])
    assert command("doctor")

    [session] = home.harness.sessions.list()
    command("sessions", "forget", session.id)
    assert "green tea" not in home.stored_text()
