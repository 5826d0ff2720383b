"""Many sessions under a bound on workers, and the fork server's death."""

import json
import os
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, count
from types import SimpleNamespace

import pytest

from harness_core import CancelToken
from harness_core.errors import Interrupted
from harness_core.host.plugin_host import PluginHost
from harness_core.host.workers import limit
from harness_core.host.workers.fork_server import ForkServerClient
from harness_core.testing.chat_server import ChatServer
from harness_core.testing.script import Script, call
from harness_core.worker.confine.supervisor import TICK
from support import eventually, is_alive

COUNTER = """
seen = []

def note(ctx, what):
    with open(ctx.data_dir / "log", "a") as file:
        print(ctx.session_id, what, os.getpid(), file=file)

@hookimpl
def session_started(ctx):
    note(ctx, "started")

@hookimpl
def session_ended(ctx):
    note(ctx, "ended")

def count() -> str:
    seen.append(1)
    return str(len(seen))

def delegate(ctx) -> str:
    return ctx.run("count", tools=["count"])

def consult(ctx) -> str:
    return str(ctx.confirm("May I?"))

@hookimpl
def register_tools(register):
    for tool in (count, delegate, consult):
        register(tool)
"""


class Crowd:
    """Sessions with one plugin. A prompt names the tools that the model calls, and the answer is their results."""

    def __init__(self, home, pool):
        self.home, self.pool = home, pool
        self.held, self.go = [], threading.Event()
        numbers = count()

        def hold() -> str:
            self.held.append(1)
            return str(self.go.wait(60))

        def approved() -> str:
            return "fine"

        def nest() -> str:
            return self.run(f"inner{next(numbers)}", "count").answer

        home.plugin("counter", COUNTER, "[permissions]\nmodel = true")
        home.harness.sessions.provide(lambda session: [hold, nest, approved])

    def guard(self):
        self.home.harness.plugins.remove("counter")
        self.home.plugin("counter", COUNTER + "@hookimpl\ndef tool_gate(): pass")

    def run(self, id, prompt, **options):
        allow = ["count", "delegate", "consult", "hold", "nest", "bash"]
        return self.home.harness.sessions.run(prompt, session_id=id, cwd=self.home.work, allow=allow, **options)

    def start(self, id, prompt, **options):
        return self.pool.submit(self.run, id, prompt, **options)

    def log(self):
        return [line.split() for line in (self.home.state / "plugin-data/counter/log").read_text().splitlines()]

    def most_at_once(self):
        return max(accumulate(1 if what == "started" else -1 for _, what, _ in self.log()))

    def wait_for_line(self, length):
        eventually(lambda: len(self.home.part(PluginHost)._workers().limit._line) == length)


def obeying(body):
    messages = json.loads(body)["messages"]
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    results = [message["content"] for message in messages[start:] if message["role"] == "tool"]
    names = messages[start]["content"].split()[len(results) :]
    args = {"command": "touch started; until [ -e go ]; do sleep 0.02; done"} if names[:1] == ["bash"] else {}
    script = Script(call(names[0], **args) if names else " ".join(results))
    return ChatServer.events(SimpleNamespace(script=script, remember=False), body)


@pytest.fixture
def crowd(home, monkeypatch):
    monkeypatch.setattr(home.server, "events", obeying)
    home.settings("max_workers = 1")
    with ThreadPoolExecutor(12) as pool:
        yield (crowd := Crowd(home, pool))
        crowd.go.set()
        home.harness.close()


def test_all_sessions_finish_within_the_bound_and_none_loses_a_worker_in_a_turn(crowd):
    crowd.home.settings("max_workers = 3")
    runs = [crowd.start(f"s{number}", "count delegate count") for number in range(12)]
    assert [run.result().answer for run in runs] == ["1 2 3"] * 12
    assert crowd.most_at_once() == 3
    assert sum(is_alive(pid) for _, what, pid in crowd.log() if what == "started") == 3


def test_an_idle_session_keeps_its_worker_until_another_needs_the_room(crowd):
    assert [crowd.run(id, "count").answer for id in "aaba"] == ["1", "2", "1", "1"]
    assert [" ".join(line[:2]) for line in crowd.log()] == ["a started", "a ended", "b started", "b ended", "a started"]


def test_turns_wait_in_order_and_a_waiting_one_can_be_interrupted(crowd):
    first, runs, cancel = crowd.start("first", "hold count"), [], CancelToken()
    eventually(lambda: crowd.held)
    for id in ("second", "leaves", "third"):
        runs.append(crowd.start(id, "count", cancel=cancel if id == "leaves" else None))
        crowd.wait_for_line(len(runs))
    cancel.cancel()
    assert isinstance(runs.pop(1).exception(), Interrupted)
    crowd.go.set()
    assert [run.result().answer for run in (first, *runs)] == ["True 1", "1", "1"]
    assert [id for id, what, _ in crowd.log() if what == "started"] == ["first", "second", "third"]


def test_few_descriptors_make_turns_wait(crowd, monkeypatch):
    crowd.home.settings("")
    monkeypatch.setattr(limit, "resource", SimpleNamespace(**vars(resource) | {"getrlimit": lambda _: (45, 45)}))
    runs = [crowd.start(id, "hold") for id in "abc"]
    eventually(lambda: len(crowd.held) == 2)
    crowd.wait_for_line(1)
    crowd.go.set()
    assert [run.result().answer for run in runs] == ["True"] * 3


@pytest.mark.parametrize(("most", "answer"), [(1, "1 1 1"), (2, "1 1 2")])
def test_a_turn_gives_way_to_one_started_inside_it_only_if_it_must(crowd, monkeypatch, most, answer):
    monkeypatch.setattr(limit, "STALL_SECONDS", 600)
    crowd.home.settings(f"max_workers = {most}")
    assert crowd.start("outer", "count nest count").result(30).answer == answer
    assert crowd.most_at_once() == most


def test_turns_that_wait_for_people_give_way_and_their_plugins_see_the_session_end_and_resume(crowd, monkeypatch):
    monkeypatch.setattr(limit, "PERSON_SECONDS", 0)
    monkeypatch.setattr(limit, "STALL_SECONDS", 600)
    monkeypatch.setattr(limit, "_TICK", 0.01)
    questions = crowd.home.harness.questions
    runs = [crowd.start(id, "count approved count", interactive=True, gated=["approved"]) for id in "abcd"]
    eventually(lambda: len(questions.list()) == 4)
    for question in questions.list():
        questions.answer(question.id, "once")
    assert all(run.result().answer.startswith("1 fine") for run in runs)
    crowd.home.harness.close()
    assert crowd.most_at_once() == 1
    for id in "abcd":
        assert [what for its, what, _ in crowd.log() if its == id] in (["started", "ended"] * n for n in (1, 2))


@pytest.mark.parametrize(("asks", "answer", "result"), [("consult", "yes", "True"), ("approved", "once", "fine")])
def test_a_guard_or_a_worker_in_a_call_keeps_its_memory_within_the_bound(crowd, monkeypatch, asks, answer, result):
    monkeypatch.setattr(limit, "PERSON_SECONDS", 0)
    monkeypatch.setattr(limit, "_TICK", 0.01)
    crowd.home.settings("max_workers = 2")
    if asks == "approved":
        crowd.guard()
    questions = crowd.home.harness.questions
    runs = [crowd.start(id, f"count {asks} count", interactive=True, gated=["approved"]) for id in "abcde"]
    eventually(lambda: len(questions.list()) == 2)
    crowd.wait_for_line(3)
    for _ in runs:
        questions.answer(eventually(questions.list)[0].id, answer)
    assert [run.result().answer for run in runs] == [f"1 {result} 2"] * 5
    assert crowd.most_at_once() == 2


def test_the_last_eighth_of_the_bound_lets_guarded_turns_start_others(crowd):
    crowd.home.settings("max_workers = 8")
    crowd.guard()
    runs = [crowd.start(f"s{number}", "count hold nest count") for number in range(9)]
    eventually(lambda: len(crowd.held) == 7)
    crowd.wait_for_line(2)
    crowd.go.set()
    assert [run.result(30).answer for run in runs] == ["1 True 1 2"] * 9
    assert crowd.most_at_once() <= 8


def test_a_turn_that_could_only_deadlock_is_refused_and_no_guard_forgets(crowd, monkeypatch):
    crowd.guard()
    answer = crowd.start("outer", "count nest count").result(30).answer
    assert answer.startswith("1 ") and answer.endswith(" 2") and "Stopped" in answer

    monkeypatch.setattr(limit, "DEADLOCK_SECONDS", 0)
    stuck = crowd.start("stuck", "count hold count")
    eventually(lambda: crowd.held)
    assert "max_workers" in str(crowd.start("awaited", "count").exception(30))
    crowd.go.set()
    assert (stuck.result().answer, crowd.most_at_once()) == ("1 True 2", 1)


def test_a_turn_that_runs_a_long_command_is_waited_for(crowd):
    crowd.guard()
    building = crowd.start("building", "bash count")
    eventually((crowd.home.work / "started").exists)
    [share] = crowd.home.part(PluginHost)._workers().limit._shares
    share.turn.clock._progress_at -= 2 * limit.DEADLOCK_SECONDS
    eventually(lambda: share.stalled_for < limit.STALL_SECONDS)
    queued = crowd.start("queued", "count")
    crowd.wait_for_line(1)
    (crowd.home.work / "go").touch()
    assert building.result(30).answer.endswith("1") and queued.result(30).answer == "1"


def test_a_turn_that_waits_for_one_in_line_gives_way(crowd, monkeypatch):
    monkeypatch.setattr(limit, "STALL_SECONDS", 0.2)
    stuck = crowd.start("stuck", "hold count")
    eventually(lambda: crowd.held)
    assert crowd.start("awaited", "count").result(30).answer == "1"
    crowd.go.set()
    assert (stuck.result().answer, crowd.most_at_once()) == ("True 1", 1)


FAMILY = """
import subprocess

@hookimpl
def tool_gate(call, ctx):
    if call.args["path"] == "slow":
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        with open(ctx.data_dir / "pids", "a") as file:
            print(os.getppid(), os.getpid(), child.pid, file=file)
        time.sleep(600)
"""


def test_the_fork_servers_death_refuses_the_calls_under_way_and_is_held_against_no_plugin(home, monkeypatch):
    monkeypatch.setattr("harness_core.plugins.breaker.MAX_FAILURES", 1)
    home.plugin("p", FAMILY, "[permissions]\nexec = true")
    (home.work / "good").write_text("fine")
    listed = home.state / "plugin-data/p/pids"
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(home.run, call("read", path="slow"), call("read", path="good"), "Done.")
        server, *below = eventually(lambda: listed.exists() and listed.read_text().split())
        os.kill(int(server), signal.SIGKILL)
        assert run.result().status == "done"
    assert "the fork server died" in home.results()[0]
    assert home.results()[1] == "fine"
    eventually(lambda: not any(map(is_alive, below)))


def test_a_session_whose_fork_server_died_between_turns_goes_on(home):
    home.plugin("p", "@hookimpl\ndef tool_gate(call):\n    return Deny(str(os.getppid()))")
    servers = set()
    for _ in range(3):
        server = int(home.result_of(call("read", path="a"), session_id="s").split()[-1])
        os.kill(server, signal.SIGKILL)
        eventually(lambda: not is_alive(server))  # noqa: B023
        servers.add(server)
    assert len(servers) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can change another process's limits")
@pytest.mark.parametrize("spare", [0, 1, 2])
def test_a_worker_that_cannot_be_forked_costs_no_other_its_life(home, spare):
    home.plugin("p", "@hookimpl\ndef tool_gate(call):\n    return Deny(f'{os.getppid()} {os.getpid()}')")
    first = home.result_of(call("read", path="a"), session_id="old")
    server = int(first.split()[-2])
    taken = set(map(int, os.listdir(f"/proc/{server}/fd")))
    free = sorted(set(range(len(taken) + 3)) - taken)
    limits = resource.prlimit(server, resource.RLIMIT_NOFILE)
    resource.prlimit(server, resource.RLIMIT_NOFILE, (free[spare], limits[1]))
    time.sleep(TICK)  # so that its count of processes falls due, which opens files too
    assert "Too many open files" in home.result_of(call("read", path="a"), session_id="new")
    resource.prlimit(server, resource.RLIMIT_NOFILE, limits)
    assert home.result_of(call("read", path="a"), session_id="old") == first
    eventually(lambda: set(map(int, os.listdir(f"/proc/{server}/fd"))) <= taken)


CUT_SHORT = """
rules = []

@hookimpl
def session_started(ctx):
    if not (pids := ctx.data_dir / "server").exists():
        pids.write_text(str(os.getppid()))
        time.sleep(600)
    rules.append("No.")

@hookimpl
def tool_gate(): return Deny(rules[0]) if rules else None
"""


def test_a_guard_whose_setting_up_was_cut_short_by_the_fork_servers_death_is_set_up_again(home):
    home.plugin("p", CUT_SHORT)
    listed = home.state / "plugin-data/p/server"
    with ThreadPoolExecutor(1) as pool:
        told = pool.submit(home.result_of, call("ls"))
        os.kill(int(eventually(lambda: listed.exists() and listed.read_text())), signal.SIGKILL)
        assert told.result().endswith("p: No.")


def test_a_guard_whose_worker_could_not_start_for_session_started_is_set_up_in_the_next(home, monkeypatch):
    def fail_once(*args):
        monkeypatch.setattr(ForkServerClient, "_fork", fork)
        raise OSError("Too many open files")

    home.plugin("p", CUT_SHORT)
    (home.state / "plugin-data/p").mkdir(parents=True, exist_ok=True)
    (home.state / "plugin-data/p/server").touch()
    assert home.result_of(call("ls"), session_id="first").endswith("p: No.")
    fork = ForkServerClient._fork
    monkeypatch.setattr(ForkServerClient, "_fork", fail_once)
    assert home.result_of(call("ls"), session_id="second").endswith("p: No.")


def test_a_failure_to_set_up_a_later_worker_is_told(home):
    code = """
@hookimpl
def session_started(session): assert not session.resumed

@hookimpl
def tool_gate(call):
    if call.name == "ls":
        os._exit(1)
"""
    home.plugin("p", code)
    home.run(call("ls"), call("read", path="a"), "Done.")
    assert any("its session_started hook" in str(event.data) for event in home.events if event.type == "plugin.failed")
