import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness_core import Harness
from harness_core.errors import Stopped
from harness_core.host.events import EventBus
from harness_core.host.outbox import Queue
from harness_core.plugins.breaker import MAX_FAILURES
from harness_core.storage.names import new_id, now
from harness_core.testing.script import call
from hookspecs import Caller, MemorySaved, hookimpl
from support import eventually

KILLS = 200 if os.environ.get("HARNESS_SOAK") else 4
LISTENER = """
@hookimpl
def memory_saved(event, ctx):
    {first}
    with (ctx.data_dir / "heard").open("a") as file:
        file.write(f"{{event.id}} {{event.text}}\\n")
"""
UNLESS_MENDED = "if event.text.startswith('bad') and not (ctx.data_dir / 'mended').exists(): "


def listener(home, name="p", first="pass"):
    return Path(home.plugin(name, LISTENER.format(first=first)).data_dir)


def heard(folder):
    return [line.split(" ", 1)[1] for line in lines(folder)]


def lines(folder):
    return (folder / "heard").read_text().splitlines() if (folder / "heard").exists() else []


def save(home, *texts):
    for text in texts:
        home.harness.memory.save(text)
    assert home.part(EventBus).wait()


def test_with_nobody_listening_nothing_is_stored(home):
    home.plugin("guard", "@hookimpl\ndef tool_gate(call): pass")
    save(home, "one")
    home.run("Done.")
    assert not (home.state / "outbox").exists()


def test_a_slow_plugin_delays_no_write_and_no_other_plugin(home):
    slow = listener(home, "a-slow", "while not (ctx.data_dir / 'go').exists(): time.sleep(0.02)")
    quick = listener(home, "quick")
    texts = [f"fact {n}" for n in range(12)]
    for text in texts:
        home.harness.memory.save(text)
    eventually(lambda: heard(quick) == texts)
    assert (heard(slow), home.harness.plugins.show("a-slow").events.waiting) == ([], 12)
    (slow / "go").touch()
    home.harness.close()
    assert heard(slow) == texts


def test_an_event_that_threw_is_parked_shown_and_retried_with_its_id(home):
    folder = listener(home, first=UNLESS_MENDED + "raise ValueError('boom')")
    save(home, "bad news", "good news")
    [failure] = home.harness.plugins.show("p").events.failures
    assert (heard(folder), failure.error) == (["good news"], "ValueError: boom")
    assert "harness plugins retry p" in home.cli("plugins", "show", "p").stdout
    (folder / "mended").touch()
    assert home.json("plugins", "retry", "p")["events"] == {"waiting": 0, "parked": 0, "failures": []}
    assert lines(folder)[1] == f"{failure.id} bad news"


def test_a_command_waits_one_hook_limit_and_the_rest_goes_out_with_the_next_writer(home):
    folder = listener(home, first=UNLESS_MENDED + "time.sleep(300)")
    save(home, "the worker is up")
    home.settings("hook_timeout = 1.5")
    for text in ("bad one", "bad two", "bad three", "bad four"):
        home.harness.memory.save(text)
    home.reopen()
    left = home.harness.plugins.show("p").events
    assert left.waiting and left.parked + left.waiting == 4 and "timed out" in left.failures[0].error
    home.settings("")
    (folder / "mended").touch()
    home.cli("run", "go")
    assert len(heard(folder)) == 1 + left.waiting and heard(folder)[-1] == "bad four"


def test_events_are_held_while_a_plugin_is_changed(home):
    folder = listener(home)
    save(home, "one")
    code = Path(home.harness.plugins.show("p").path, "p/__init__.py")
    code.write_text(code.read_text() + "# edited\n")
    save(home, "two", "three")
    changed = home.harness.plugins.show("p")
    assert (changed.trust, changed.events.waiting, heard(folder)) == ("changed", 2, ["one"])
    home.harness.plugins.trust("p", changed.hash)
    save(home, "four")
    assert heard(folder) == ["one", "two", "three", "four"]


def test_a_write_does_not_list_the_events_that_are_held(home, monkeypatch):
    listener(home)
    with Path(home.harness.plugins.show("p").path, "p/__init__.py").open("a") as code:
        code.write("# edited\n")
    listings = []
    monkeypatch.setattr(Queue, "waiting", lambda queue, real=Queue.waiting: listings.append(queue) or real(queue))
    save(home, "one", "two", "three")
    assert not listings
    assert home.harness.plugins.show("p").events.waiting == 3


@pytest.mark.parametrize("stop", ["detach", "untrust", "remove"])
def test_the_switch_and_trust_are_checked_before_each_delivery(home, stop):
    folder = listener(
        home, first="(ctx.data_dir / 'in').touch()\n    while not (ctx.data_dir / 'go').exists(): time.sleep(0.02)"
    )
    home.harness.memory.save("one")
    home.harness.memory.save("two")
    eventually((folder / "in").exists)
    getattr(home.harness.plugins, stop)("p")
    (folder / "go").touch()
    save(home, "three")
    assert heard(folder) in ([], ["one"])
    assert (home.state / "outbox/plugins/p").exists() == (stop != "remove")


@pytest.mark.parametrize("written", [True, False])
def test_a_write_that_raises_is_announced_only_if_it_happened(home, written):
    folder, marker = listener(home), home.work / "marker"
    event = MemorySaved(new_id(), now(), Caller(), "one")
    with pytest.raises(OSError), home.part(EventBus).announcing(event, commit_marker=marker, mark="done"):
        marker.write_text("done" if written else "half")
        raise OSError
    home.harness.close()
    assert heard(folder) == ["one"] * written


DIES_IN_A_WRITE = """
import os, pathlib, sys
from harness_core import Harness
from harness_core.host.events import EventBus
from hookspecs import Caller, MemorySaved
marker = pathlib.Path("marker")
bus = Harness()._container.get(EventBus)
with bus.announcing(MemorySaved("id", "at", Caller(), sys.argv[1]), commit_marker=marker, mark="done"):
    marker.write_text(sys.argv[1])
    os._exit(9)
"""


def test_a_dead_writers_event_is_settled_before_its_marker_is_replaced(home):
    folder = listener(home)
    for text in ("done", "half"):
        assert subprocess.run([sys.executable, "-c", DIES_IN_A_WRITE, text]).returncode == 9
    save(home, "next")
    assert heard(folder) == ["done", "next"]


@pytest.mark.parametrize("root", ["data", "state"])
def test_a_dead_writers_event_is_delivered_after_the_roots_have_moved(home, tmp_path, root):
    name = listener(home).name
    home.harness.close()
    killed = subprocess.run([sys.executable, "-c", DIES_IN_A_WRITE, "done"], cwd=getattr(home, root))
    assert killed.returncode == 9
    (moved := tmp_path / "moved").mkdir()
    data, state = home.data.rename(moved / "data"), home.state.rename(moved / "state")
    with Harness(data, state) as harness:
        harness.memory.save("next")
    assert heard(state / "plugin-data" / name) == ["done", "next"]


def test_a_hook_that_writes_does_not_deadlock(home):
    texts = []

    @hookimpl
    def memory_saved(event):
        texts.append(event.text)
        if event.text == "first":
            home.harness.memory.save("second")

    home.reopen(plugins={"echo": SimpleNamespace(memory_saved=memory_saved)})
    save(home, "first")
    assert texts == ["first", "second"]


def test_two_hosts_deliver_each_event_once_and_in_order(home):
    folder = listener(home)

    def write(name):
        with type(home.harness)() as harness:
            for n in range(8):
                harness.memory.save(f"{name} {n}")

    threads = [threading.Thread(target=write, args=[name]) for name in "ab"]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted(heard(folder), key=lambda text: text[0]) == [f"{name} {n}" for name in "ab" for n in range(8)]


WRITER = """
import itertools, sys
from harness_core import Harness
from harness_core.host.events import EventBus
with Harness() as harness:
    for n in itertools.count():
        harness.memory.save(f"round {sys.argv[1]} fact {n}")
        print(flush=True)
        if n % 4 == 3:
            harness._container.get(EventBus).wait()
"""


def test_a_host_killed_at_random_leaves_no_write_without_its_event(home):
    folder, chance = listener(home), random.Random(3)
    for round in range(KILLS):
        with subprocess.Popen([sys.executable, "-c", WRITER, str(round)], stdout=subprocess.PIPE) as writer:
            for _ in range(chance.randint(1, 6)):
                assert writer.stdout.readline()
            time.sleep(chance.uniform(0, 0.02))
            writer.send_signal(signal.SIGKILL)
    save(home, "round 999 fact 0")
    written = {fact.text for fact in home.harness.memory.list()}
    first_heard = [line.split(" ", 1)[1] for line in dict.fromkeys(lines(folder))]
    assert first_heard == sorted(written, key=lambda text: [int(word) for word in text.split()[1::2]])


def test_a_plugin_that_keeps_dying_is_paused_and_its_events_wait(home):
    folder = listener(home, first=UNLESS_MENDED + "os._exit(9)")
    save(home, *(f"bad {n}" for n in range(MAX_FAILURES)), "good")
    paused = home.harness.plugins.show("p")
    assert "paused: memory_saved failed 5 times in a row (exited with status 9)" in paused.obstacle.reason
    assert (paused.events.parked, paused.events.waiting) == (MAX_FAILURES, 1)
    (folder / "mended").touch()
    assert home.harness.plugins.retry("p").obstacle is None
    assert heard(folder) == [*(f"bad {n}" for n in range(MAX_FAILURES)), "good"]


def test_a_paused_guard_still_refuses(home):
    home.plugin("p", "@hookimpl\ndef tool_gate(call):\n    if call.name == 'find': os._exit(1)")
    nearly = [call("find")] * (MAX_FAILURES - 1)
    run = home.run(*nearly, call("ls"), *nearly, call("find"), call("ls"), "Done.")
    assert [denied.tool for denied in run.denied] == ["find"] * (2 * MAX_FAILURES - 1) + ["ls"]
    assert "is paused" in home.results()[-1]
    with pytest.raises(Stopped, match="harness plugins retry p"):
        home.run("Done.")
    assert "No turn starts" in home.cli("doctor", expect=1).stdout
    home.harness.plugins.retry("p")
    assert not home.run(call("ls"), "Done.").denied


def test_a_plugin_that_keeps_failing_to_load_is_no_longer_started(home):
    code = "with open(os.environ['HARNESS_PLUGIN_DATA'] + '/starts', 'a') as file: file.write('x')\nimport missing"
    starts = Path(home.plugin("p", code).data_dir, "starts")
    for _ in range(MAX_FAILURES + 1):
        home.run("Done.")
        home.part(EventBus).wait()
    assert len(starts.read_text()) in (MAX_FAILURES, MAX_FAILURES + 1)
    assert "paused: load failed" in home.harness.plugins.show("p").obstacle.reason
