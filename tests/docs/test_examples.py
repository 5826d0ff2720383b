"""The examples of the pages that have no test of their own, taken from the pages."""

import re
import subprocess
from pathlib import Path

import pytest

from harness_core.testing.script import call
from support import ROOT


def example(page, language, index=0):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)[index]


def shell(script):
    done = subprocess.run(["sh", "-ec", script], input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_readmes_guard_refuses_a_force_push(home):
    home.plugin("guard", example("README.md", "python"))
    assert "not allowed here" in home.result_of(call("bash", command="git push --force"), allow=["bash"])


def test_the_readmes_program_uses_its_tool(home, capsys):
    home.server.script.play(call("lookup_order", number=7), str)
    exec(example("README.md", "python", 1), {})
    assert capsys.readouterr().out == "At the depot.\n"


def test_the_hook_reference_changes_a_result(home):
    home.plugin("mask", example("docs/hooks.md", "python"))
    Path("a.txt").write_text("Sold to Acme.")
    assert "Sold to [client]." in home.result_of(call("read", path="a.txt"))


def test_the_middleware_keeps_a_name_from_the_model(home):
    home.plugin("mask", example("docs/middleware.md", "python"), example("docs/middleware.md", "toml"))
    home.run(prompt="Write to Acme.")
    assert "Write to [client]." in home.sent() and "Acme" not in home.sent()


@pytest.mark.parametrize(("page", "printed"), [("memory", "without milk"), ("protocol", '"answer":"Done."')])
def test_a_pages_first_commands_work(home, page, printed):
    assert printed in shell(example(f"docs/{page}.md", "sh"))
