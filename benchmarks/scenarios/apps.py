"""What connected apps cost a turn that does not use them, and one that calls one."""

import sys
import time

from bench import Row
from harness_core import Harness
from harness_core.testing.script import call

THINKING = 1
SERVER = """
import json, sys
about = {"name": "app", "version": "1"}
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about},
    "tools/list": {"tools": [{"name": "hi", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "hello"}]},
}
for asked in map(json.loads, sys.stdin):
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": results.get(asked["method"], {})}), flush=True)
"""


def after_thinking(step):
    """A step that the scripted model takes its time over."""
    return lambda last_text: time.sleep(THINKING) or step


def measure(bench):
    with Harness((home := bench.home("apps")) / "data", home / "state") as harness:
        for n in range(10):
            harness.apps.add(f"app-{n}", command=["never-started"])
    commands = (bench.harness(where, "run", "go") for where in (home, bench.home("no-apps")))
    with_apps, without = bench.compare(*commands, rounds=61)
    yield Row("One prompt, ten unused apps", with_apps.seconds, "No apps", without.seconds, 1.03)

    (script := bench.folder / "server.py").write_text(SERVER)
    with Harness((home := bench.home("one-app")) / "data", home / "state") as harness:
        harness.apps.add("app", command=[sys.executable, "-S", str(script)])
    command = bench.harness(home, "run", "go", "--allow", "mcp__app__hi", "--allow", "ls")
    costs = [
        bench.compare(command, steps=(after_thinking(step), str), rounds=3, expect=expect)[0].seconds
        for step, expect in ((call("mcp_call_tool", connection="app", tool="hi"), "hello"), (call("ls"), ""))
    ]
    yield Row(f"An app's first call, after the model has taken {THINKING} s", costs[0], "`ls`", costs[1], 1.25)
