"""A hook in a confined worker, beside one in cpex's Unix-socket server: a call, a start, and memory. Linux only."""

import json
import os
import re
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from bench import PEERS, Row
from harness_core import Harness
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.plugin_host import PluginHost
from hookspecs import ToolCall

CALLS, WORKERS, ROUNDS = 2000, 10, 3
GUARD = """
import os
from hookspecs import Deny, hookimpl

@hookimpl
def tool_gate(call):
    if ".env" in call.args.get("path", ""):
        return Deny(str(os.getpid()))
"""


def measure(bench):
    home = bench.home("isolation", [("guard", GUARD)])
    with Harness(home / "data", home / "state") as harness:
        rounds = [
            (*ours(harness._container.get(PluginHost), bench.work), *theirs(bench.folder)) for _ in range(ROUNDS + 1)
        ][1:]
    call, start, memory, their_call, their_start, their_memory = map(median, zip(*rounds, strict=True))
    yield Row("One isolated hook call", call * 1e6, "cpex, Unix socket", their_call * 1e6, 0.33, "µs")
    yield Row("A further worker, to its first answer", start * 1e3, "cpex, to ready", their_start * 1e3, 0.02, "ms")
    yield Row("Its private memory", memory, "cpex", their_memory, 0.06, "MiB")


def ours(host, cwd):
    """Each session has a worker of its own. The call goes through the same dispatch as a turn's."""
    starts, memories, calls = [], [], []
    with ExitStack() as sessions, host.registry.policies.for_turn():
        for _ in range(WORKERS):
            hooks = host.active_plugins(CallContext(sessions.enter_context(closing(SessionResources())), cwd=cwd)).hooks
            started = time.perf_counter()
            refusal = hooks.tool_gate(ToolCall("1", "read", {"path": ".env"}))
            starts.append(time.perf_counter() - started)
            memories.append(private_memory(pid := int(refusal.reason.split()[-1])))
            assert re.search(r"Seccomp:\s+2", Path(f"/proc/{pid}/status").read_text())
        for _ in range(CALLS):
            call = ToolCall("1", "read", {"path": "a.txt"})
            started = time.perf_counter()
            assert hooks.tool_gate(call) is None
            calls.append(time.perf_counter() - started)
        return median(calls), median(starts), max(median(memories), private_memory(pid))


def theirs(folder):
    python, peer, socket = PEERS / "cpex/bin/python", Path(__file__).parents[1] / "cpex_peer.py", folder / "cpex.sock"
    plugins = [{"name": "guard", "kind": "cpex_peer.Guard", "hooks": ["tool_pre_invoke"]}]
    (config := folder / "cpex.yaml").write_text(json.dumps({"plugins": plugins}))
    env = os.environ | {
        "PLUGINS_CONFIG_PATH": str(config),
        "PLUGINS_UNIX_SOCKET_PATH": str(socket),
        "PLUGINS_LOG_LEVEL": "ERROR",
        "PYTHONPATH": str(peer.parent),
    }
    started = time.perf_counter()
    command = [python, "-m", "cpex.framework.external.unix.server.runtime"]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline().strip() == b"READY"
            start = time.perf_counter() - started
            call = float(subprocess.check_output([python, peer, socket, str(CALLS)], cwd=folder, env=env))
            return call, start, private_memory(server.pid)
        finally:
            server.terminate()


def private_memory(pid):
    return sum(map(int, re.findall(r"Private_\w+:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text()))) / 1024
