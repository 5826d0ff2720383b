"""200 sessions at once with ten guards each, with the usual limit on descriptors and with 1,024. Linux only."""

import json
import multiprocessing
import os
import re
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from bench import Row
from harness_core import Harness
from harness_core.testing.chat_server import ChatServer
from harness_core.testing.script import Script, call
from harness_core.worker.processes import family

SESSIONS, PLUGINS = 200, 10
GUARD = """
from hookspecs import hookimpl

@hookimpl
def tool_result(result):
    return result.replace(text=result.text + "+")
"""


class ReadingServer(ChatServer):
    """Reads one file, and answers with what the guards made of it."""

    request_queue_size = SESSIONS

    def events(self, body):
        last = json.loads(body)["messages"][-1]
        script = Script(last["content"] if last["role"] == "tool" else call("read", path="a.txt"))
        return ChatServer.events(SimpleNamespace(script=script, remember=False), body)


def measure(bench, sessions=SESSIONS):
    home, server = bench.home("crowd", [(f"guard-{n}", GUARD) for n in range(PLUGINS)]), ReadingServer(Script())
    (bench.work / "a.txt").write_text("text")
    environment = bench.harness(home).environment | {"OPENAI_BASE_URL": server.url}
    spawn = multiprocessing.get_context("fork")
    with server:
        for descriptors, name in ((None, "ten plugins each"), (1024, "with 1,024 descriptors")):
            ours, theirs = spawn.Pipe()
            host = spawn.Process(target=run_all, args=[environment, bench.work, sessions, descriptors, theirs])
            host.start()
            theirs.close()
            peak = 0
            while not ours.poll(0.5):
                peak = max(peak, sum(memory(pid) for pid, _ in family(host.pid)))
            seconds, alone = ours.recv()
            host.join()
            yield Row(f"{sessions} sessions at once, {name}: peak memory", peak, "the bound", 2048, 1, "MiB")
            yield Row("Until all have finished", seconds, "one by one, from ten", alone * sessions, 1)


def run_all(environment, work, sessions, descriptors, report):
    os.environ.update(environment)
    if descriptors:
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))

    def turn(number, barrier=None):
        if barrier:
            barrier.wait()
        run = harness.sessions.run("go", session_id=f"{descriptors}-{number}", cwd=work)
        assert run.answer == "text" + "+" * PLUGINS, run

    with Harness() as harness, ThreadPoolExecutor(sessions) as pool:
        turn("first")
        started = time.perf_counter()
        for number in range(10):
            turn(f"alone-{number}")
            harness.sessions.end(f"{descriptors}-alone-{number}")
        alone, started = (time.perf_counter() - started) / 10, time.perf_counter()
        list(pool.map(turn, range(sessions), [threading.Barrier(sessions)] * sessions))
        report.send((time.perf_counter() - started, alone))


def memory(pid):
    """Its share of the pages that it maps, and its page tables, in MiB."""
    with suppress(OSError):
        text = Path(f"/proc/{pid}/smaps_rollup").read_text() + Path(f"/proc/{pid}/status").read_text()
        return sum(map(int, re.findall(r"^(?:Pss|VmPTE):\s+(\d+)", text, re.MULTILINE))) / 1024
    return 0
