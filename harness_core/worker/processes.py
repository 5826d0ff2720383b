"""Keeping hold of all that a process starts."""

import ctypes
import os
import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100

COMMAND_VARIABLE = "HARNESS_COMMAND"
"""Holds the id of the agent's command that a process descends from."""

libc = ctypes.CDLL(None, use_errno=True)


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def family(pid: int) -> Iterator[tuple[int, int]]:
    """A process and its descendants, parents first, each with its number of threads. Only Linux tells."""
    pending = [pid]
    while pending:
        threads, children = _look_at(pid := pending.pop())
        yield pid, threads
        pending += children


def all_tasks() -> tuple[int, int] | None:
    """The number of threads on the machine, and the id of the newest. systemd's `ProcSubset=pid` hides them."""
    with suppress(FileNotFoundError, PermissionError), open("/proc/loadavg", "rb") as file:
        *_, counts, newest = file.read().split()
        return int(counts.partition(b"/")[2]), int(newest)
    return None


def kill_strays(spared: Collection[int] = ()) -> None:
    """End this process's children and theirs. As a subreaper it adopts every orphan, even one that left its group."""
    while strays := set(_look_at(os.getpid())[1]).difference(spared):
        for stray in strays:
            for pid, _ in family(stray):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
        for stray in strays:
            os.waitpid(stray, 0)


def ended_children() -> dict[int, int]:
    """Reap the children that have ended, and give their statuses as a shell would."""
    ended = {}
    with suppress(ChildProcessError):
        while (result := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(result[1])
            ended[result[0]] = code if code >= 0 else 128 - code
    return ended


def signal_pipe() -> int:
    """A pipe that gets the number of SIGCHLD, and of each signal that would otherwise end this process politely."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)  # or a `kill` that waits for the supervisor could fail, and miss its process
    return reader


def command_of(pid: int) -> str:
    """The id of the command that a process descends from, if it has kept the variable."""
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        variables = os.fsdecode(b"\0" + file.read())
        return variables.partition(f"\0{COMMAND_VARIABLE}=")[2].partition("\0")[0]
    return ""


def _look_at(pid: int) -> tuple[int, list[int]]:
    threads: list[str] = []
    children: list[int] = []
    with suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
    for thread in threads:
        with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
            children += map(int, file.read().split())
    return len(threads), children
