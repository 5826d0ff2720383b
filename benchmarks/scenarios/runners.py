"""Turns a second from a full queue, on a PostgreSQL that flushes every commit. A turn is two requests and one call."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from unittest.mock import patch

from bench import Row
from harness_core import Harness, Workspace
from harness_core.runner import Client, migrate
from harness_core.testing.postgres import Postgres
from hookspecs import ToolCall

SESSIONS = 50
CONCURRENCY = 8
WAIT = 0.25


class Model:
    def __init__(self, wait):
        self.wait = wait

    def reply(self, last_text):
        time.sleep(self.wait)
        text = last_text()
        return ("", [ToolCall(f"call_{text[3:]}", "ls", {})]) if text.startswith("go ") else ("Done.", [])


def measure(bench):
    with Postgres() as server:
        bench.server.script = Model(0)
        alone, one, two = on_files(bench, 12), on_runners(bench, server, 1, 12), on_runners(bench, server, 2, 12)
        yield row("One runner, a model that answers at once", one, "no database", alone, 2)
        yield row("Two runners, the same", two, "one runner", one, 1)
        bench.server.script = Model(WAIT)
        one, two = on_runners(bench, server, 1, 4), on_runners(bench, server, 2, 4)
        yield row(f"Two runners, a model that takes {WAIT} s", two, "one runner", one, 0.6)


def row(name, ours, peer, theirs, target):
    return Row(
        f"{name}: {ours:.0f} turns/s", 1000 / ours, f"{peer} ({theirs:.0f} turns/s)", 1000 / theirs, target, "ms"
    )


def on_runners(bench, server, count, each):
    """Timed by the database, from the end of the first round, which warms the runners, to the end of the last."""
    migrate(url := server.new_database())
    with Client(url) as client, ExitStack() as runners:
        submit = partial(client.submit, workspace=Workspace())
        turns = [submit(f"go {n}", session_id=f"s{s}") for n in range(each + 1) for s in range(SESSIONS)]
        for number in range(count):
            home = bench.folder / f"{turns[0].run_id}-{number}"
            command = bench.harness(home, "runner", "work", f"--database={url}", f"--concurrency={CONCURRENCY}")
            process = subprocess.Popen(command.words, env=os.environ | command.environment, stderr=subprocess.DEVNULL)
            runners.enter_context(process)
            runners.callback(process.terminate)
        turns = [client.watch(turn.run_id, timeout=600) for turn in reversed(turns)]
    assert {(turn.answer, turn.usage.requests, turn.attempts) for turn in turns} == {("Done.", 2, 1)}
    assert len({turn.runner for turn in turns}) == count
    ends = sorted(datetime.fromisoformat(turn.ended_at) for turn in turns)
    return SESSIONS * each / (ends[-1] - ends[SESSIONS - 1]).total_seconds()


def on_files(bench, each):
    """The same turns from as many threads, in one `Harness` with its default ports."""
    environment = bench.harness(bench.folder / "files").environment
    with patch.dict(os.environ, environment), Harness() as harness, ThreadPoolExecutor(CONCURRENCY) as pool:

        def play(n):
            def turn(s):
                return harness.sessions.run(f"go {n}", session_id=f"s{s}", workspace=Workspace(), unattended=True)

            assert {run.answer for run in pool.map(turn, range(SESSIONS))} == {"Done."}

        play(0)
        started = time.perf_counter()
        for n in range(1, each + 1):
            play(n)
        return SESSIONS * each / (time.perf_counter() - started)
