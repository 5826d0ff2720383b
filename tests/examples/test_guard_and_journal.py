import re
import tomllib
from pathlib import Path

import pytest

from harness_core.testing.script import call
from support import ROOT


@pytest.mark.parametrize(
    ("command", "told"),
    [("git push --force", "refused. command-guard"), ("git reset --hard", "needs approval"), ("echo fine", "fine\n")],
)
def test_command_guard(home, command, told):
    home.activate(ROOT / "examples_plugins/command-guard")
    assert told in home.result_of(call("bash", command=command), allow=["bash"])


@pytest.mark.parametrize(
    "command", ["rm -Rf ~", "rm -r -f /*", 'rm -rf "$HOME"', "rm -rf --no-preserve-root /", "git push origin +main"]
)
def test_command_guard_knows_the_usual_spellings(command):
    manifest = tomllib.loads((ROOT / "examples_plugins/command-guard/command_guard/harness.toml").read_text())
    denied = re.compile("|".join(manifest["settings"]["deny"]["default"]))
    assert denied.search(command) and not denied.search("rm -rf ~/project/build /tmp/x; git push --force-with-lease")


def test_run_journal(home):
    folder = Path(home.activate(ROOT / "examples_plugins/run-journal").data_dir)
    run = home.json("run", "go")
    [page] = folder.glob("*.md")
    assert page.read_text().endswith(f"done, 110 tokens: Done. ({run['runId']})\n")
