"""`harness serve` beside Pi's RPC mode: the time to the first answer, and round trips on an open server."""

import json
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from statistics import median

from bench import Row


def measure(bench):
    ours, pi = bench.harness(bench.home("server"), "serve"), bench.pi("server", words=("--mode", "rpc"))
    sides = [
        (ours, {"v": 1, "id": 1, "method": "questions.list"}, is_our_response),
        (pi, {"type": "get_state"}, lambda line: line["type"] == "response"),
    ]
    starts = [[first_answer(bench, *side) for side in sides] for _ in range(8)][1:]
    start, pi_start = map(median, zip(*starts, strict=True))
    yield Row("Server: start to first answer", start, "Pi", pi_start, 0.5)

    trip, pi_trip = round_trips(bench, sides, each=200)
    yield Row("Server: a method's round trip", trip * 1000, "Pi", pi_trip * 1000, 1, "ms")

    bench.server.script.play("Done.")
    prompt = {"v": 1, "id": 1, "method": "sessions.run", "params": {"prompt": "go", "sessionId": "s", "cwd": "."}}
    pi_prompt = {"type": "prompt", "message": "go"}
    sides = [(ours, prompt, is_our_response), (pi, pi_prompt, lambda line: line["type"] == "agent_end")]
    turn, pi_turn = round_trips(bench, sides, each=5)
    yield Row("Server: a turn", turn * 1000, "Pi", pi_turn * 1000, 0.5, "ms")


def is_our_response(line):
    return "result" in line


@contextmanager
def started(bench, command):
    pipe, environment = subprocess.PIPE, os.environ | command.environment
    with subprocess.Popen(command.words, cwd=bench.work, env=environment, stdin=pipe, stdout=pipe) as process:
        yield process
        process.communicate()


def exchange(process, request, is_last):
    began = time.perf_counter()
    process.stdin.write(json.dumps(request).encode() + b"\n")
    process.stdin.flush()
    while not is_last(line := json.loads(process.stdout.readline())):
        assert "error" not in line, line
    return time.perf_counter() - began


def first_answer(bench, command, request, is_last):
    began = time.perf_counter()
    with started(bench, command) as process:
        exchange(process, request, is_last)
        return time.perf_counter() - began


def round_trips(bench, sides, each):
    """Each side's median. Both servers stay open, and take ten turns at `each` exchanges."""
    with ExitStack() as exits:
        running = [(exits.enter_context(started(bench, command)), *rest) for command, *rest in sides]
        times = [[] for _ in sides]
        for _ in range(10):
            for side, so_far in zip(running, times, strict=True):
                so_far += (exchange(*side) for _ in range(each))
        return map(median, times)
