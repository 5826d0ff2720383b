"""One sandbox lasts the session, and nothing in it outlasts the session."""

import fcntl
import os
import select
import shutil
import socket
import subprocess
import sys

import pytest

from harness_core.sandbox.running import SandboxError
from support import eventually

HOLD = "(setsid flock held sh -c 'touch ready; sleep 300' >/dev/null 2>&1 &); until [ -e ready ]; do sleep .02; done"
"""Leaves an orphan, in a session of its own, that holds a lock for as long as it lives."""


def is_held(box):
    with (box.work / "held").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_processes_and_temporary_files_carry_over(box):
    assert box("sleep 300 & echo $! > $TMPDIR/pid") == ""
    assert box("p=$(cat $TMPDIR/pid); kill $p && while kill -0 $p 2>/dev/null; do sleep .01; done") == ""
    assert box("set -m; sleep 300 & kill -- -$! && wait $!").endswith("[143]")


def test_each_command_has_a_new_shell_as_if_given_to_bash(box, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    script = (
        "echo $0 $# $? $((SECONDS < 2)); cat; ls /proc/$$/fd; a=1; cd /; x() { :; }\nmissing\nset -e; false; echo no"
    )
    plain = subprocess.run(
        ["bash", "-c", script], input="", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    expected = plain.stdout.replace("bash", shutil.which("bash")) + "[1]"
    assert [box(script), box(script), box("echo $a$PWD; x 2>&-")] == [expected, expected, f"{box.work}\n[127]"]
    assert box(f"wc -c <<'END'\n{'é\x01' * 50_000}\nEND") == "150001\n"
    assert box("echo ran # \udcc3") == "ran\n"
    with pytest.raises(SandboxError, match="NUL"):
        box("ech\0o")


def test_the_shell_that_waits_for_the_next_command_is_no_job_and_may_be_stopped_or_killed(box):
    sandbox = box.shell.sandbox(box.access, os.environ)
    assert box("true") == ""
    assert not sandbox.is_busy()
    others = "for p in $(cat /proc/$PPID/task/$PPID/children); do [ $p != $$ ] && echo $p; done"
    for _ in range(20):  # a signal may reach the server while the supervisor holds its own `kill`
        assert box(f"until [ $({others}) ]; do :; done; kill -STOP $({others}) $PPID") == ""
        assert box(f"until [ $({others}) ]; do :; done; kill $({others}); while [ $({others}) ]; do :; done") == ""
    assert box("echo next; sleep 300 &") == "next\n"
    assert sandbox.is_busy()


def test_a_kill_ends_all_that_the_command_started_and_no_other(box):
    other = box.start("sleep 300")
    command = box.start(f"{HOLD}; echo so far; touch said; sleep 300")
    eventually((box.work / "said").exists)
    command.kill()
    assert (command.wait(60), command.read()) == (137, "so far\n")
    eventually(lambda: not is_held(box))
    assert other.wait(0) is None


def test_closing_ends_the_jobs_and_removes_the_temporary_folders(box):
    box(f"{HOLD}; mkdir -p $TMPDIR/a/b; chmod 0 $TMPDIR/a")
    assert is_held(box)
    assert os.path.isdir(folder := box("dirname $TMPDIR").strip())
    box.shell.close()
    assert not is_held(box) and not os.path.exists(folder)


def test_a_job_goes_on_when_the_bounds_change(box):
    box(HOLD)
    assert box(f"ls {box.outside}", read=(str(box.outside),)) == ""
    assert is_held(box)


def test_the_session_survives_a_command_that_ends_its_server(box):
    assert box("kill $PPID; echo still here") == "still here\n"
    assert box("touch $TMPDIR/kept; kill -9 $PPID; sleep 300") == "[137]"
    assert box("ls $TMPDIR") == "kept\n"


def test_other_processes_are_out_of_reach(box):
    with subprocess.Popen(["sleep", "300"], env={"MARK": "private", "PATH": os.defpath}, process_group=0) as other:
        try:
            output = box(f"kill {other.pid} || kill -- -{other.pid} || cat /proc/{other.pid}/environ")
            assert output.endswith("]") and "private" not in output and other.poll() is None
        finally:
            other.kill()


def test_only_its_own_and_the_named_local_sockets_are_reached(box):
    connect = (
        f'{sys.executable} -I -S -c \'import socket, sys; socket.socket(1).connect(sys.argv[1].replace("@", "\\0"))\''
    )
    names = [f"{box.outside}/s", f"{box.work}/s", f"@{box.work}", f"{box.outside}/named"]
    servers = [socket.create_server(name.replace("@", "\0"), family=socket.AF_UNIX) for name in names]
    box.access = box.access._replace(sockets=(names[3],))
    try:
        assert [box(f"{connect} {name}").endswith("]") for name in names] == [True, True, True, False]
    finally:
        for server in servers:
            server.close()
    own = "import socket; s = socket.create_server('own', family=1); socket.socket(1).connect('own')"
    assert box(f'{sys.executable} -I -S -c "{own}"') == ""


def test_a_command_has_terminals_of_its_own_and_none_of_the_persons(box):
    master, theirs = os.openpty()
    try:
        (box.work / "talk.py").write_text("import pty; pty.spawn(['sh', '-c', 'echo own > /dev/tty'])")
        said = box(f"{sys.executable} talk.py; exec 2>&- 3<> /dev/ptmx 4<> /dev/ptmx; echo x > {os.ttyname(theirs)}")
        assert said.startswith("own\r\n") and not select.select([master], [], [], 0)[0]
    finally:
        os.close(master)
        os.close(theirs)
