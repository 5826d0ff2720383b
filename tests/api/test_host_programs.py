"""A harness in a program that forks, or that has changed its own process."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import pytest

from harness_core.testing.script import call
from support import eventually

NOTING = """
@hookimpl
def turn_started(ctx):
    return AddContext(f"worker {os.getpid()}")

@hookimpl
def history_run_ended(event, ctx):
    (ctx.data_dir / event.run_id).touch()
"""

PRELOADED = """
import os, sys
from harness_core import Harness

harness = Harness()
if sys.argv[1] == "warm":
    harness.sessions.run("before", session_id="parent")
    harness.memory.search("tea")
children = []
for number in range(3):
    if (pid := os.fork()) == 0:
        for turn in range(3):
            assert harness.sessions.run("go", session_id=f"child-{number}").status == "done"
        harness.memory.save(f"Child {number} likes tea.")
        assert harness.memory.search("tea")
        harness.close()
        sys.exit(0)
    children.append(pid)
assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
assert harness.sessions.run("after", session_id="parent").status == "done"
assert len(harness.memory.search("tea")) == 3
harness.close()
"""

POOLED = """
import multiprocessing, sys, time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from harness_core import Harness

pool = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))

def square(number: int) -> int:
    "Square a number."
    result = pool.submit(pow, number, 2).result()
    if sys.argv[1] == "hang":
        Path("forked").touch()
        time.sleep(600)
    return result

with Harness() as harness:
    harness.sessions.provide(lambda session: [square])
    print(*(harness.sessions.run("go", session_id="s", cwd=".").answer for _ in range(2)))
"""


@contextmanager
def program(source, *arguments):
    command = [sys.executable, "-P", "-c", dedent(source), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("state", ["cold", "warm"])
def test_children_of_a_process_that_made_the_harness_each_run_turns(home, state):
    for name in ("first", "second"):
        home.plugin(name, NOTING)
    with program(PRELOADED, state) as process:
        assert process.wait(60) == 0
    home.reopen()
    runs = {path.name for path in (home.data / "runs").iterdir()}
    assert len(runs) == (11 if state == "warm" else 10)
    for name in ("first", "second"):
        assert {path.name for path in (home.state / f"plugin-data/{name}").iterdir()} == runs


def test_a_tool_with_a_forking_pool_leaves_its_session_free(home):
    home.server.script.play(call("square", number=7), lambda result: result)
    with program(POOLED, "return") as process:
        assert process.communicate(timeout=60)[0] == "49 49\n"


def test_a_pool_that_outlives_its_killed_parent_holds_no_session(home):
    home.server.script.play(call("square", number=7))
    with program(POOLED, "hang") as process:
        eventually((home.work / "forked").exists, 60)
        process.kill()
        process.wait()
        assert home.harness.sessions.get("s").status == "interrupted"
        assert home.run("Again.", session_id="s").status == "done"


ODD = """
import os, resource, signal, socket
from harness_core import Harness, HarnessError

resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1024)]
socket.setdefaulttimeout(0.001)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGTERM])

with Harness() as harness:
    print(harness.shell.run("echo own").output, end="")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print(harness.sessions.run("go", cwd=".", allow=["bash"]).answer)
    try:
        harness.plugins.install("git+file:///missing")
    except HarnessError as error:
        print(error)
"""


def test_many_descriptors_a_default_timeout_and_ignored_signals_break_no_command_or_plugin(home):
    home.plugin("signing", "@hookimpl\ndef tool_result(result):\n    return result.replace(text=result.text + '!')")
    home.server.script.play(call("bash", command="echo theirs; exit 3"), lambda result: result)
    with program(ODD) as process:
        own, *answer, refusal = process.communicate(timeout=60)[0].splitlines()
    assert (own, answer) == ("own", ["theirs", "", "[Exit status 3]!"])
    assert "ignores SIGCHLD" in refusal


BATCH = """
import signal, sys, time
from harness_core import Harness

def nap():
    "Do nothing for long."
    open("begun", "w").close()
    time.sleep(300)

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
harness = Harness()
harness.sessions.provide(lambda session: [nap])
try:
    for name in ("first", "second"):
        harness.sessions.run("go", session_id=name, cwd=".", allow=["bash"])
except BaseException as error:
    print(repr(error), [(one.id, one.status) for one in harness.sessions.list()])
harness.close()
"""


@pytest.mark.parametrize("waits_for", ["the model", "a command", "a child turn", "its own tool"])
@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, "KeyboardInterrupt()"), (signal.SIGTERM, "SystemExit(7)")]
)
def test_a_signal_that_would_end_the_program_ends_the_turn_and_is_raised(home, waits_for, number, raised):
    begun, is_over = home.work / "begun", threading.Event()

    def think(last):
        begun.touch()
        is_over.wait(60)
        return "Too late."

    steps = {
        "the model": [think],
        "a command": [call("bash", command="touch begun; sleep 300")],
        "a child turn": [call("run_agent", agent="general", task="Think."), think],
        "its own tool": [call("nap")],
    }
    home.server.script.play(*steps[waits_for])
    with program(BATCH) as process:
        eventually(begun.exists)
        process.send_signal(number)
        assert process.communicate(timeout=60)[0] == f"{raised} [('first', 'interrupted')]\n"
    is_over.set()
    assert len(list(home.data.glob("runs/*/run.json"))) == 1 + (waits_for == "a child turn")


UNCLOSED = """
import os, sys
from harness_core import Harness

harness = Harness()
harness.sessions.run("go", session_id="s", cwd=".", allow=["bash"])
if os.fork() == 0:
    sys.exit()
os.wait()
print(harness.sessions.run("go", session_id="s", cwd=".", allow=["bash"]).answer)
"""


def test_a_program_that_never_closes_its_harness_leaves_no_temporary_folder(home):
    note, read = (call("bash", command=text) for text in ("echo $TMPDIR > $TMPDIR/note", "cat $TMPDIR/note"))
    home.server.script.play(note, "Noted.", read, lambda result: result)
    with program(UNCLOSED) as process:
        folder = Path(process.communicate(timeout=60)[0].strip()).parent
    assert folder.name.startswith("harness-") and not folder.exists()
