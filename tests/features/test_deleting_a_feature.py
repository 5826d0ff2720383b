import json
import os
import re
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
        for name in ("hookspecs", "plugins_builtin"):  # the command imports from one folder besides site-packages
            (copy / name).symlink_to(PACKAGE.with_name(name))
        for feature in features:
            shutil.rmtree(copy / "harness_core/features" / feature)

        def command(*words):
            line = [sys.executable, "-P", "-m", "harness_core", *words, *["--json"] * (words[0] != "call")]
            done = subprocess.run(line, env=os.environ | {"PYTHONPATH": str(copy)}, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return json.loads(done.stdout)

        return command

    return command_without


def test_each_feature_names_those_that_it_imports():
    for folder in (file.parent for file in PACKAGE.glob("features/*/__init__.py")):
        source = "".join(file.read_text() for file in folder.rglob("*.py"))
        imported = set(re.findall(r"from harness_core\.features(?:\.| import )(\w+)", source))
        named = {name for file in folder.glob("needs.txt") for name in file.read_text().split()}
        assert imported - {folder.name, "authors"} == named, folder.name


@pytest.mark.parametrize("everything", [False, True])
def test_the_harness_works_without_features_and_those_that_need_them(home, without, everything):
    features = [file.parent.name for file in PACKAGE.glob("features/*/__init__.py")]
    command = without(features if everything else ["delegation", "checkpoints", "history", "secrets"])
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
