"""The small clean process that workers are forked from. It holds no secrets and runs no plugin.

It obeys one-line orders on a socket, and when that closes, however the host died, it kills every worker.
"""

import errno
import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import NoReturn

from harness_core.worker import debugging
from harness_core.worker.confine import entering
from harness_core.worker.confine.supervisor import RETRY, TICK, Supervisor
from harness_core.worker.contract import RESERVED, hook_types
from harness_core.worker.processes import PR_SET_CHILD_SUBREAPER, PR_SET_PDEATHSIG, all_tasks, kill_strays, prctl
from harness_core.worker.serve import Worker
from harness_core.worker.tools import schema_compiler
from harness_core.worker.wire import ORDER_SIZE, OVER_LIMIT


def main(standard_path: list[str], control: int) -> None:
    """Load what every worker needs, so that they share it, and hide the host's packages before the first is forked."""
    schema_compiler()
    entering.prepare()
    hook_types("tool_gate")  # the first of them takes longest
    debugging.prepare()
    sys.path[:] = standard_path
    sys.path_importer_cache.clear()
    sys.dont_write_bytecode = True
    find_spec("no such module")  # lists the standard library, which each worker's first import would
    visible = RESERVED | sys.stdlib_module_names | {"__main__"}
    for name in [name for name in sys.modules if name.partition(".")[0] not in visible]:
        del sys.modules[name]
    gc.freeze()
    gc.enable()
    ForkServer(socket.socket(fileno=control)).run()


class ForkServer:
    """Forks and kills workers at the host's order, and is the supervisor of each."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._workers: dict[int, Supervisor] = {}
        self._poll = select.poll()
        self._poll.register(control, select.POLLIN)
        self._served_by: dict[int, Supervisor] = {}
        """By descriptor. Every `open` of every worker passes here, so none may cost a look at all the workers."""
        self._retrying: set[Supervisor] = set()
        self._over_limit: set[int] = set()
        self._next_count = 0.0
        self._tasks: tuple[int, int] | None = None

    def run(self) -> None:
        prctl(PR_SET_CHILD_SUBREAPER, 1)
        with suppress(OSError, EOFError):
            while True:
                if self._supervise():
                    self._obey()
        for pid in list(self._workers):
            self._kill(pid)

    def _supervise(self) -> bool:
        """Serve the supervisors for a while. True when an order has come."""
        seconds = RETRY if self._retrying else TICK
        ready = dict(self._poll.poll(seconds * 1000 if self._workers else None))
        for descriptor, supervisor in [(each, self._served_by[each]) for each in ready if each in self._served_by]:
            self._unwatch(supervisor)
            supervisor.serve(descriptor, ready[descriptor])
            self._watch(supervisor)
        for supervisor in list(self._retrying):
            self._unwatch(supervisor)
            supervisor.retry()
            self._watch(supervisor)
        if time.monotonic() >= self._next_count:
            self._enforce_limits()
            self._next_count = time.monotonic() + TICK
        return self._control.fileno() in ready

    def _watch(self, supervisor: Supervisor) -> None:
        for descriptor in supervisor.descriptors():
            self._served_by[descriptor] = supervisor
            self._poll.register(descriptor, select.POLLIN)
        if supervisor.needs_retry:
            self._retrying.add(supervisor)

    def _unwatch(self, supervisor: Supervisor) -> None:
        for descriptor in supervisor.descriptors():
            del self._served_by[descriptor]
            self._poll.unregister(descriptor)
        self._retrying.discard(supervisor)

    def _obey(self) -> None:
        """An order is the pid of a worker to kill, or 0 for a new one, with its output and its channels.

        If the system has no room for a new one, the answer is a negative errno, and the others live on.
        """
        order, descriptors, flags, _ = socket.recv_fds(self._control, ORDER_SIZE, 4)
        if not order:
            raise EOFError("The host has gone.")
        if pid := int(order):
            answer = self._kill(pid)
        else:
            try:
                answer = -errno.EMFILE if flags & socket.MSG_CTRUNC else self._fork(*descriptors)
            except OSError as error:
                answer = -(error.errno or errno.EAGAIN)
        for descriptor in descriptors:
            os.close(descriptor)
        self._control.sendall(b"%*d" % (ORDER_SIZE, answer))

    def _enforce_limits(self) -> None:
        """Stop the workers that have too many processes. There is nothing to count if none was started anywhere."""
        with suppress(OSError):  # with no descriptor to spare, the count waits for the next tick
            if (tasks := all_tasks()) is None or tasks != self._tasks:
                for pid in [pid for pid, supervisor in self._workers.items() if supervisor.is_over_limit()]:
                    self._over_limit.add(pid)
                    _kill_group(pid)
                    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
                    kill_strays(self._workers)
                self._tasks = tasks

    def _fork(self, output: int, *channels: int) -> int:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            if (pid := os.fork()) == 0:
                gc.freeze()  # the server's objects are never used or freed here, so that their pages stay shared
                for descriptor in (self._control.detach(), ours.detach(), *self._served_by):
                    os.close(descriptor)
                _become_worker(theirs.detach(), output, channels)
            self._workers[pid] = Supervisor(pid, ours.detach())
        self._watch(self._workers[pid])
        return pid

    def _kill(self, pid: int) -> int:
        """End a worker and all that it started, and give its exit code. It was not reaped yet, so `pid` is its."""
        self._unwatch(supervisor := self._workers.pop(pid))
        _kill_group(pid)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        kill_strays(self._workers)
        supervisor.clear_up()
        if pid in self._over_limit:
            self._over_limit.remove(pid)
            return OVER_LIMIT
        return code


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)


def _become_worker(supervisor: int, output: int, channels: tuple[int, ...]) -> NoReturn:
    try:
        os.setsid()
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        prctl(PR_SET_CHILD_SUBREAPER, 1)  # its orphans stay its own until it dies
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        Worker(supervisor, channels).run()
    finally:
        os._exit(1)
