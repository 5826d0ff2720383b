import os
import random
import signal
import threading
import time
from collections import Counter

import psycopg
import pytest

from harness_core.ports.policy import DefaultPolicy
from harness_core.ports.workspaces import ScratchWorkspaces
from harness_core.runner import Database
from harness_core.runner.attempts import MAX_ATTEMPTS
from harness_core.runner.jobs import Jobs
from hookspecs import ToolMessage, UserMessage, hookimpl
from support import eventually

SOAK = os.environ.get("HARNESS_SOAK") == "1"
TAKE_AWAY = "SELECT harness_requeue(id, 0) FROM procrastinate_jobs"


@pytest.fixture
def fleet(fleet, home):
    """Its commands may write the working folder, where the tests watch them."""
    fleet.dirs = (str(home.work),)
    return fleet


class Held:
    """A turn whose command logs a line and then waits to be let go, and the turn after it."""

    def __init__(self, fleet):
        self.log, self._go = fleet.home.work / "log", fleet.home.work / "go"
        command = f"$ echo ran >> {self.log}; until [ -e {self._go} ]; do sleep 0.05; done; echo finished"
        self.turn = fleet.submit(command, session_id="s", allow=["bash"])
        self.next = fleet.client.submit("next", session_id="s")
        fleet.callback(self.release)
        eventually(lambda: self.log.exists() and self.log.read_text(), 60)

    def release(self):
        self._go.touch()


def test_a_dead_runners_turn_goes_on_elsewhere_without_repeating_its_call(fleet):
    first = fleet.process("a")
    held = Held(fleet)
    first.kill()
    fleet.thread(takeover=1)
    turn = fleet.wait(held.turn)
    assert turn.status == "done" and turn.attempts > 1 and "may or may not have run" in turn.answer
    assert fleet.wait(held.next).answer == "Heard: next"
    assert held.log.read_text() == "ran\n"
    assert turn.usage.requests == 2


def test_a_cancelled_turn_ends_though_its_runner_is_dead(fleet):
    first = fleet.process("a")
    held = Held(fleet)
    first.kill()
    fleet.client.cancel(held.turn.run_id)
    fleet.thread(takeover=1)
    assert (fleet.wait(held.turn).status, fleet.wait(held.next).status) == ("interrupted", "done")


def test_a_paused_runner_writes_nothing_after_its_turn_was_taken_and_works_again(fleet):
    first = fleet.process("a")
    held = Held(fleet)
    first.send_signal(signal.SIGSTOP)
    second = fleet.thread(takeover=1)
    fleet.wait(held.next)
    eventually(lambda: len(fleet.client.fleet().heartbeats) == 1)
    fleet.retire(second)

    def stored():
        return fleet.messages("s"), fleet.client.transcripts.get_parts("s"), fleet.client.turns("s")

    before = stored()
    held.release()
    first.send_signal(signal.SIGCONT)
    eventually(lambda: "Job 1 is no longer this runner's" in fleet.log(first))
    assert stored() == before
    assert fleet.run("again", session_id="s").runner.endswith(f":{first.pid}")


@pytest.mark.parametrize("moment", ["before the gate", "after the gate", "in a child turn"])
def test_a_runner_that_lost_its_turn_does_not_make_the_call_that_it_had_saved(fleet, moment):
    """No heartbeat falls in this test, so it is the fence that stops the call."""
    calls = []

    def pay() -> str:
        """Pay."""
        calls.append("paid")
        return "paid"

    def delegate(ctx) -> str:
        """Have a child turn pay."""
        return ctx.run("@pay")

    class Plugin:
        @hookimpl(tools=["pay"])
        def tool_call(self, call):
            if moment != "after the gate":
                fleet.sql(TAKE_AWAY)

    class Policy(DefaultPolicy):
        def scope(self, session, call):
            if moment == "after the gate":
                fleet.sql(TAKE_AWAY)

    fleet.thread([pay, delegate], takeover=3600, concurrency=1, plugins={"slow": Plugin()}, policy=Policy())
    turn = fleet.run("@delegate" if moment == "in a child turn" else "@pay")
    assert (turn.status, turn.attempts, calls) == ("done", 2, [])


def test_a_runner_that_takes_back_its_own_lost_turn_first_ends_the_old_attempt(fleet):
    fleet.thread(takeover=3600)
    held = Held(fleet)
    fleet.sql(TAKE_AWAY)
    assert fleet.wait(held.turn).attempts == 2 and fleet.wait(held.next).status == "done"
    assert sum(isinstance(one, ToolMessage) for one in fleet.messages("s")) == 1


def test_a_runner_whose_own_heartbeat_looks_old_keeps_its_turn(fleet, monkeypatch):
    stalled, seen = Jobs.get_stalled_jobs, []

    async def all_of_them(jobs, **limit):
        seen.extend(found := await stalled(jobs, seconds_since_heartbeat=0))
        return found

    monkeypatch.setattr(Jobs, "get_stalled_jobs", all_of_them)
    fleet.thread(takeover=1)
    held = Held(fleet)
    eventually(lambda: len(seen) > 1)
    held.release()
    assert fleet.wait(held.turn).attempts == 1


def test_a_runner_that_lost_its_turn_leaves_the_backup_to_the_next(fleet, home):
    backups = []

    class Workspaces(ScratchWorkspaces):
        def preserve_at_turn_end(self, session_id):
            backups.append(session_id)

    class Plugin:
        @hookimpl
        def turn_ending(self, turn):
            fleet.sql(TAKE_AWAY)

    fleet.thread(takeover=3600, concurrency=1, plugins={"slow": Plugin()}, workspaces=Workspaces(home.folder / "w"))
    turn = fleet.run("go", session_id="s")
    assert (turn.answer, turn.attempts, len(home.server.requests), backups) == ("Heard: go", 2, 1, ["s"])


def test_state_is_carried_in_the_middle_of_a_turn(fleet, home):
    asked, go, seen = threading.Event(), threading.Event(), []

    class Plugin:
        @hookimpl
        def tool_call(self, call, ctx):
            ctx.state["seen"] = call.name

        @hookimpl
        def turn_ending(self, turn, ctx):
            seen.append(ctx.state.get("seen"))

    def wait() -> str:
        """Wait."""
        asked.set()
        return str(go.wait(60))

    fleet.thread([wait], takeover=3600, concurrency=1, plugins={"counter": Plugin()})
    fleet.callback(go.set)
    turn = fleet.client.submit("@wait")
    assert asked.wait(60)
    fleet.sql(TAKE_AWAY)
    fleet.thread(takeover=3600, plugins={"counter": Plugin()})
    assert (fleet.wait(turn).status, seen) == ("done", ["wait"])


def test_sigterm_finishes_the_turn_in_hand_and_takes_no_more(fleet):
    first = fleet.process("a", "--drain=600", takeover=2)
    held = Held(fleet)
    first.terminate()
    beats = set()
    eventually(lambda: beats.update(fleet.sql("SELECT last_heartbeat FROM procrastinate_workers")) or len(beats) > 3)
    held.release()
    assert first.wait(60) == 0
    turn = fleet.client.status(held.turn.run_id)
    assert (turn.status, turn.attempts) == ("done", 1) and "finished" in turn.answer
    assert (fleet.client.status(held.next.run_id).status, fleet.client.fleet().heartbeats) == ("queued", [])


def test_a_turn_that_outlasts_the_drain_goes_back(fleet):
    first = fleet.thread(takeover=3600, drain=0)
    held = Held(fleet)
    fleet.retire(first)
    assert fleet.client.status(held.turn.run_id).status == "queued"
    fleet.thread()
    assert (fleet.wait(held.turn).status, held.log.read_text()) == ("done", "ran\n")


def test_a_turn_waits_out_a_restart_of_the_database(fleet, postgres):
    def has_news():
        """Whichever event comes first is saved here, and then waits for the database."""
        events = "".join(path.read_text() for path in fleet.home.folder.rglob("events.jsonl"))
        return "tool.output" in events or "tool.finished" in events

    fleet.thread(takeover=3600)
    held = Held(fleet)
    postgres.stop()
    try:
        held.release()
        eventually(has_news)
    finally:
        postgres.start()
    turn = fleet.wait(held.turn)
    assert (turn.status, turn.attempts) == ("done", 1) and "finished" in turn.answer
    assert fleet.wait(held.next).status == "done"
    assert "finished" in fleet.client.transcripts.get_parts("s")[1].content


def test_a_runner_can_leave_while_the_database_is_away(fleet, postgres):
    first = fleet.thread(takeover=1)
    held = Held(fleet)
    postgres.stop()
    try:
        fleet.retire(first)
    finally:
        postgres.start()
    fleet.thread(takeover=1)
    assert (fleet.wait(held.turn).status, held.log.read_text()) == ("done", "ran\n")


def test_a_job_whose_fetch_was_never_answered_is_not_lost(fleet):
    fleet.thread(takeover=1)
    [(worker,)] = eventually(lambda: fleet.sql("SELECT id FROM procrastinate_workers"))
    fleet.sql(
        f"""SELECT harness_submit('t', 's', 's', NULL, '', '{{"prompt": "go"}}');
        SELECT procrastinate_fetch_job_v2(NULL, {worker})"""
    )
    assert fleet.client.watch("t", timeout=60).answer == "Heard: go"


def test_a_turn_that_keeps_losing_its_runner_is_given_up(fleet):
    turn = fleet.client.submit("go", session_id="s")
    fleet.sql("UPDATE procrastinate_jobs SET attempts = %s", MAX_ATTEMPTS)
    fleet.thread()
    assert "given up" in fleet.wait(turn).error
    assert fleet.run("next", session_id="s").status == "done"


def test_three_runners_finish_every_turn_while_they_are_killed_and_the_database_restarts(fleet, home, postgres):
    sessions, each, blows = (50, 6, 18) if SOAK else (10, 4, 3)
    log, chance = home.work / "log", random.Random(11)
    runners = [fleet.process(name, "--concurrency=2", takeover=2) for name in "abc"]
    prompts = {f"s{s}": [f"$ echo s{s} {n} >> {log}; sleep 0.2" for n in range(each)] for s in range(sessions)}
    turns = [fleet.submit(prompt, session_id=id, allow=["bash"]) for id in prompts for prompt in prompts[id]]

    def ended():
        return fleet.sql("SELECT count(ended_at) FROM harness_turns")[0][0]

    for blow in range(blows):
        eventually(lambda blow=blow: ended() > blow * len(turns) // (blows + 1), 120)
        victim = chance.randrange(3)
        if blow % 3 == 1:
            postgres.stop()
            postgres.start()
        if blow % 6 == 5:
            runners[victim].send_signal(signal.SIGSTOP)
            time.sleep(3)
            runners[victim].send_signal(signal.SIGCONT)
        else:
            runners[victim].kill()
            runners[victim].wait()
            runners[victim] = fleet.process("abc"[victim], "--concurrency=2", takeover=2)

    turns = [fleet.wait(turn) for turn in turns]
    assert [(turn.status, turn.error) for turn in turns] == [("done", None)] * (sessions * each)
    assert [runner.poll() for runner in runners] == [None] * 3
    ran = [tuple(line.split()) for line in log.read_text().splitlines()]
    assert max(Counter(ran).values()) == 1
    for id, asked in prompts.items():
        messages = fleet.messages(id)
        assert [one.text for one in messages if isinstance(one, UserMessage) and one.turn] == asked
        results = [one.text for one in messages if isinstance(one, ToolMessage)]
        numbers = [int(n) for session, n in ran if session == id]
        assert len(results) == each
        known = [n for n in numbers if "may or may not" not in results[n]]  # a paused runner may begin the others late
        assert known == sorted(known)
        for n, result in enumerate(results):
            assert "may or may not" in result or (n in numbers) != ("did not run" in result), result
    for request in home.server.requests:
        heard = [one["content"] for one in request["messages"] if str(one.get("content")).startswith("$ ")]
        assert heard == prompts[heard[0].split()[2]][: len(heard)]
    print(f"{len(turns)} turns, {sum(turn.attempts > 1 for turn in turns)} taken over, {len(ran)} calls made")


@pytest.mark.parametrize(
    ("function", "part", "error"),
    [
        ("harness_append", "Heard", psycopg.errors.QueryCanceled),
        ("harness_put_parts", "Heard: go", psycopg.errors.InsufficientPrivilege),
        ("harness_keep_files", "", psycopg.errors.InsufficientPrivilege),
    ],
)
def test_a_statement_that_fails_loses_no_answer(fleet, monkeypatch, function, part, error):
    once, failed = Database._once, []

    def failing(self, query, values):
        if function in query and part in str(values) and not (part and failed):
            failed.append(query)
            raise error("It failed.")
        return once(self, query, values)

    monkeypatch.setattr(Database, "_once", failing)
    fleet.thread()
    turn = fleet.run("go", session_id="s")
    assert failed and (turn.status, turn.answer) == ("done", "Heard: go")
    assert fleet.client.transcripts.get_parts("s")[-1].content == "Heard: go"


def test_a_call_is_refused_with_the_cause_when_the_fence_cannot_be_checked(fleet, monkeypatch):
    def pay() -> str:
        """Pay."""
        return "paid"

    monkeypatch.setattr("harness_core.runner.fence._HELD", "SELECT %s, %s FROM missing")
    fleet.thread([pay])
    turn = fleet.run("@pay", workspace=None)
    assert turn.denied and "Cannot use the database" in turn.answer and "policy" not in turn.answer


def lose_turn_at(fleet, monkeypatch, function, part):
    """Take the turn from its runner, once, just before it makes such a write."""
    write, lost = Database.write, []

    def losing(self, claim, called, *values):
        if claim and called == function and part in str(values) and not lost:
            lost.append(fleet.sql("SELECT harness_requeue(%s, %s)", claim.job, claim.attempt))
        return write(self, claim, called, *values)

    monkeypatch.setattr(Database, "write", losing)
    return lost


@pytest.mark.parametrize(
    ("function", "part"),
    [
        ("harness_append", "Heard"),
        ("harness_put_parts", "Heard: go on"),
        ("harness_put_parts", '"go on'),
        ("harness_remove_steering", ""),
    ],
)
def test_a_turn_that_moves_says_and_shows_each_message_once(fleet, monkeypatch, function, part):
    lost = lose_turn_at(fleet, monkeypatch, function, part)
    turn = fleet.submit("go", session_id="s", workspace=None)
    fleet.client.steer("s", "go on")
    fleet.thread()
    assert fleet.wait(turn).status == "done" and lost
    shown = [part.content for part in fleet.client.transcripts.get_parts("s") if part.content]
    assert shown == [message.text for message in fleet.messages("s")] == ["go", "go on", "Heard: go on"]


@pytest.mark.parametrize("moment", ["at the gate", "as it starts"])
def test_an_approved_call_whose_runner_loses_the_turn_runs_and_is_shown_once(fleet, monkeypatch, moment):
    calls = []

    def pay() -> str:
        """Pay."""
        calls.append("paid")
        return "paid"

    class Policy(DefaultPolicy):
        def approval(self, session, call):
            if moment == "at the gate" and fleet.client.questions.list(answered=True):
                fleet.sql(TAKE_AWAY)

    fleet.thread([pay], policy=Policy())
    turn = fleet.run("@pay", session_id="s", gated=["pay"], defer=True, workspace=None)
    if moment == "as it starts":
        lose_turn_at(fleet, monkeypatch, "harness_defer", "")
    fleet.client.questions.answer(fleet.client.questions.list()[0].id, "once")
    turn = fleet.run("", run_id=turn.run_id, resume=True, workspace=None)
    assert (turn.status, turn.attempts, calls) == ("done", 2, ["paid"])
    assert [part.content for part in fleet.client.transcripts.get_parts("s") if part.tool] == ["paid"]
