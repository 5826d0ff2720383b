"""The client in docs/protocol.md, against a throwaway server."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import mcp_fake
import pytest

from harness_core.testing.script import call
from support import ROOT

EXAMPLE, CLIENT = re.findall(r"```js\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)

pytestmark = pytest.mark.skipif(not shutil.which("node") and not os.environ.get("CI"), reason="Node is not installed")


def node(home, script, *words):
    (home.folder / "client.mjs").write_text(CLIENT)
    (home.folder / "main.mjs").write_text(script)
    command = ["node", home.folder / "main.mjs", *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def test_a_node_host_drives_accounts_memory_skills_the_prompt_an_app_a_tool_an_approval_and_a_session(home):
    (skill := home.folder / "builtins/skills/greet").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: How to greet.\n---\nSay hello.")
    home.server.script.play(
        call("refund", amount=5),
        call("refund", amount=500),
        call("mcp_call_tool", connection="fake", tool="echo", args={"text": "hello"}),
        call("bash", command="true"),
        "All refunded.",
    )
    script = Path(__file__).with_name("drive.mjs").read_text()
    assert (
        node(home, script, home.server.url, home.folder / "builtins", sys.executable, mcp_fake.__file__) == "driven\n"
    )
    assert "Acme" in home.sent()
    assert not (home.state / "secrets").exists()


def test_the_example_runs(home):
    home.server.script.play(call("lookup_order", id=7), lambda result: result)
    assert node(home, 'import { Harness } from "./client.mjs";\n' + EXAMPLE) == "Order 7 has shipped.\n"
