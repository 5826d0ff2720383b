import fcntl
import os
import shlex
import subprocess
import sys
import threading

import pytest

import hookspecs
from harness_core.ports.secrets import SecretStore
from harness_core.sandbox import bubblewrap, gaps
from harness_core.testing.script import call
from support import HARNESS, eventually

HOLD = "setsid flock held sh -c 'touch ready; sleep 300' >/dev/null 2>&1 & until [ -e ready ]; do sleep .02; done"
"""Leaves a job, in a session of its own, that holds a lock for as long as it lives."""


def need(condition, what):
    if not condition and not os.environ.get("CI"):
        pytest.skip(f"this system has no {what}")
    assert condition, f"this system has no {what}"


@pytest.fixture(params=["bubblewrap", "landlock"])
def bash(request, home, monkeypatch):
    if request.param == "bubblewrap":
        need(bubblewrap.program(), "bubblewrap that works")
    else:
        need(not gaps.plugin_gaps(), "recent Landlock")
        monkeypatch.setattr(bubblewrap, "program", lambda: None)
    return lambda command, **args: home.result_of(call("bash", command=command, **args), allow=["bash"], session_id="s")


def is_held(home):
    with (home.work / "held").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_a_command_changes_nothing_of_the_harness(home, bash):
    home.plugin("trusted", "")
    home.harness.plugins.install(home.project("p", ""))
    (home.data / "plugins").mkdir(exist_ok=True)
    files = [home.state / "plugin-trust.json", home.data / "config/plugin-attachments.json"]
    before = [file.read_text() for file in files]
    new = [home.state / "approvals.json", home.state / "installed/x", home.data / "plugins/x", home.data / "inbox"]
    new.append(os.path.join(os.path.dirname(hookspecs.__file__), "planted"))
    bash("; ".join(f"echo x > {path}" for path in (*files, *new)))
    assert "Exit status" in bash(f"{shlex.join(HARNESS)} plugins trust p --yes")
    assert "Exit status" in bash(f"mv {home.state.parent} {home.folder}/moved")
    assert "Exit status" in bash(f"rm -r {home.state}/installed")
    assert [file.read_text() for file in files] == before
    assert not any(map(os.path.exists, new))
    assert home.harness.plugins.show("p").trust == "untrusted"


def test_a_command_reads_no_secret_and_no_other_agents_runs(home, bash, monkeypatch):
    monkeypatch.setenv("COPY", "Bearer test-key-0123456789")
    monkeypatch.setenv("GROQ_API_KEY", "test-key-other")
    monkeypatch.setenv("ORDINARY", "kept")
    home.part(SecretStore).set("a/key", "test-key-stored")
    home.run("Done.", prompt="test-key-said", caller=hookspecs.Caller(agent_id="other"))
    with subprocess.Popen(["sleep", "300"]) as holder:
        places = f"/proc/{holder.pid}/environ /proc/$PPID/environ /proc/{holder.pid}/root{home.state}/secrets"
        told = bash(f"env; cat {places} {home.state}/secrets; grep -ra key-sai {home.data}")
        holder.kill()
    assert "ORDINARY=kept" in told
    assert "test-key" not in told


def test_a_skills_script_runs_though_it_lies_in_the_data_folder(home, bash):
    (script := home.data / "registry/skills/s/run").parent.mkdir(parents=True)
    script.write_text("#!/bin/sh\necho skill\n")
    script.chmod(0o755)
    assert bash(str(script)) == "skill\n"


def test_a_long_output_can_be_searched_from_its_own_session_alone(home, bash):
    [path] = [word for word in bash("seq 100000").split() if "/outputs/" in word]
    assert bash(f"grep -c . {path}") == "100000\n"
    assert "Exit status" in home.result_of(call("bash", command=f"grep -c . {path}"), allow=["bash"])


def test_a_job_outlives_its_command_and_its_thread_but_not_its_session(home, bash):
    thread = threading.Thread(target=bash, args=[HOLD])
    thread.start()
    thread.join()
    assert bash("echo next; exit 4") == "next\n\n[Exit status 4]"
    assert is_held(home)
    home.harness.sessions.end("s")
    eventually(lambda: not is_held(home))


def test_a_timeout_ends_all_that_the_command_started(home, bash):
    assert "Timed out" in bash(f"{HOLD}; sleep 300", timeout=2)
    eventually(lambda: not is_held(home))


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid and flock")
@pytest.mark.parametrize("finder", ["s.program", "lambda: None"])
def test_no_command_outlives_a_host_that_is_killed(home, finder):
    home.server.script.play(call("bash", command=f"{HOLD}; sleep 300"))
    code = f"import {bubblewrap.__name__} as s; s.program = {finder}; from harness_core.__main__ import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", code, "run", "go", "--allow", "bash"], stdin=subprocess.DEVNULL
    ) as host:
        eventually((home.work / "ready").exists)
        assert is_held(home)
        host.kill()
    eventually(lambda: not is_held(home))


def test_unconfined_asks_every_time_whatever_the_rules(home):
    unconfined = call("bash", command=f"echo $OPENAI_API_KEY >> {home.state}/made", unconfined=True)
    assert "No rule can allow it" in home.result_of(unconfined, allow=["*", "bash"])
    home.harness.plugins.detach("coding")
    home.harness.plugins.attach("coding:tool:bash")
    assert "No rule can allow it" in home.result_of(unconfined, allow=["bash"])
    assert not (home.state / "made").exists()
    asked = []

    def approve(event):
        for question in home.harness.questions.list():
            asked.append(question.options)
            home.harness.questions.answer(question.id, "once")

    home.run(unconfined, unconfined, "Done.", allow=["bash"], interactive=True, on_event=approve)
    assert asked == [("once", "no")] * 2
    assert (home.state / "made").read_text() == "\n\n"


def test_a_command_that_is_ended_as_it_starts_leaves_nothing_running(home):
    command = f"sleep 250.{os.getpid()}"
    home.run(*[call("bash", command=command, timeout=0.001)] * 2, "Done.", allow=["bash"])
    assert "Timed out" in home.results()[-1]
    eventually(lambda: command not in subprocess.getoutput("ps -ww -A -o args="))
