"""Many sessions in one process, with two third-party plugins each: nothing crossed or lost, and nothing piling up."""

import gc
import json
import multiprocessing
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

from bench import Row
from harness_core import Caller, Harness
from harness_core.host.events import EventBus
from harness_core.testing.chat_server import ChatServer
from harness_core.testing.script import Script, call

AT_ONCE, IN_ALL, WARM, THREADS = 100, 2000, 300, 4

STAMP = """
from hookspecs import hookimpl

def stamp(word: str, ctx) -> str:
    ctx.state["calls"] = ctx.state.get("calls", 0) + 1
    return f"{word} {ctx.session_id} {ctx.state['calls']}"

@hookimpl
def register_tools(register):
    register(stamp)
"""
WITNESS = """
from hookspecs import hookimpl

@hookimpl
def tool_result(result, ctx):
    return result.replace(text=f"{result.text} {ctx.caller.agent_id}")

@hookimpl
def history_run_ended(event, ctx):
    with open(ctx.data_dir / "answers", "a") as file:
        print(event.answer, file=file)
"""


class EchoServer(ChatServer):
    """Passes each prompt to both tools, and answers with what they gave."""

    def events(self, body):
        messages = json.loads(body)["messages"]
        if messages[-1]["role"] == "tool":
            step = " ".join(message["content"] for message in messages[-2:])
        else:
            step = [call("stamp", word=messages[-1]["content"]), call("meet")]
        return ChatServer.events(SimpleNamespace(script=Script(step), remember=False), body)


class Crowd:
    def __init__(self, harness, work):
        self.harness = harness
        self.work = work
        self.answers = []
        self.barrier = None

        async def meet() -> str:
            """With a barrier, no turn ends until all are under way."""
            if self.barrier:
                self.barrier.wait(600)
            return "met"

        harness.sessions.provide(lambda session: [meet])

    def turn(self, number, count=1):
        id, agent, heard = f"s{number}", f"a{number}", []
        options = {"cwd": self.work, "caller": Caller(agent), "allow": ["stamp"], "on_event": heard.append}
        run = self.harness.sessions.run(f"w{number}", session_id=id, **options)
        assert run.answer == f"w{number} {id} {count} {agent} met {agent}", run
        assert [(event.session_id, event.seq) for event in heard] == [(id, n + 1) for n in range(len(heard))]
        assert self.harness.runs.events(id).events[-len(heard) :] == heard
        assert self.harness.transcripts.get(id).parts[-1].content == run.answer
        self.answers.append(run.answer)

    def run(self, numbers, threads, count=1):
        """The host's processor time for a turn, in milliseconds, as a mean over these sessions."""
        started = time.process_time()

        def take_turns(first):  # a future for each would be counted as the harness's memory
            for number in numbers[first::threads]:
                self.turn(number, count)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(take_turns, range(threads)))
        return (time.process_time() - started) * 1000 / len(numbers)

    def at_once(self, numbers, count):
        self.barrier = threading.Barrier(len(numbers))
        try:
            return self.run(numbers, len(numbers), count)
        finally:
            self.barrier = None

    def holdings(self):
        """Of this process and all below it."""
        assert self.harness._container.get(EventBus).wait()
        gc.collect()
        table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
        rows, family = [list(map(int, line.split())) for line in table.splitlines()], [os.getpid()]
        for pid in family:
            family += [child for child, parent, _ in rows if parent == pid]
        return {
            "Memory": (next(rss for pid, _, rss in rows if pid == os.getpid()) / 1024, "MiB"),
            "Threads": (threading.active_count(), "threads"),
            "Descriptors": (len(os.listdir("/dev/fd")), "descriptors"),
            "Processes": (len(family), "processes"),
        }


def measure(bench, at_once=AT_ONCE, in_all=IN_ALL, warm=WARM):
    home, server = bench.home("crowd", [("stamp", STAMP), ("witness", WITNESS)]), EchoServer(Script())
    serving = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
    serving.start()  # in a process of its own, so that its threads and sockets are not counted
    environment = bench.harness(home).environment | {"OPENAI_BASE_URL": server.url}
    try:
        with mock.patch.dict(os.environ, environment), Harness() as harness:
            crowd = Crowd(harness, bench.work)
            first = crowd.run(range(warm), THREADS)
            early = crowd.holdings()
            crowd.run(range(warm, in_all - warm), THREADS)
            last = crowd.run(range(in_all - warm, in_all), THREADS)
            late = crowd.holdings()
            together = max(crowd.at_once(range(in_all, in_all + at_once), count) for count in (1, 2))
    finally:
        serving.kill()
        server.server_close()
    assert sorted((home / "state/plugin-data/witness/answers").read_text().splitlines()) == sorted(crowd.answers)
    yield Row(f"Host CPU for a turn, {at_once} at once", together, f"{THREADS} at once", first, 1.5, "ms")
    yield Row(f"Host CPU for a turn after {in_all:,} sessions", last, f"the first {warm}", first, 1.25, "ms")
    for name, (amount, unit) in late.items():
        yield Row(f"{name} after {in_all:,} sessions", amount, f"after {warm}", early[name][0], 1.1, unit)
