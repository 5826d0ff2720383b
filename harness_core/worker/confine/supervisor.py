"""The supervisor: the unconfined parent of a sandbox. It answers the calls that seccomp sends it, and clears up."""

import errno
import fcntl
import marshal
import os
import select
import socket
from contextlib import suppress

from harness_core.worker.confine import record, seccomp
from harness_core.worker.confine.bounds import MAX_PROCESSES, MAX_THREADS, Bounds, remove_folder
from harness_core.worker.confine.calls import SystemCall
from harness_core.worker.confine.file_calls import FileCalls
from harness_core.worker.confine.notices import Notices
from harness_core.worker.confine.record import Refusal
from harness_core.worker.confine.socket_calls import SocketCalls
from harness_core.worker.letter_case import Spellings
from harness_core.worker.processes import family

TICK = 0.1
"""Seconds between counts of processes."""
RETRY = 0.01

_SET_FLAGS, _WAKE_ON_SAME_PROCESSOR = 0x40082104, 1


class Supervisor:
    """Watches over `pid` and its descendants. `line` brings their bounds as the first of them enters.

    It has no thread and never waits: its owner polls `descriptors` and calls `serve` with each that is ready.
    """

    def __init__(self, pid: int, line: int) -> None:
        self.pid = pid
        self._line: int | None = line
        self._listener: int | None = None
        self._bounds = Bounds()
        self._spellings = Spellings(())
        self.notices = Notices()
        self._files = FileCalls(self._bounds, self.notices, mounted=False)
        self._sockets = SocketCalls(self._bounds, pid, mounted=False)

    def descriptors(self) -> list[int]:
        return [*(each for each in (self._line, self._listener) if each is not None), *self._sockets.pending]

    def serve(self, descriptor: int, events: int) -> None:
        if descriptor == self._line:
            self._read_bounds(descriptor)
        elif descriptor in self._sockets.pending:
            self._sockets.serve(descriptor)
        elif descriptor == self._listener and events & select.POLLIN:
            with suppress(OSError):  # the caller has died
                self._answer(SystemCall(descriptor, self._spellings))
        elif descriptor == self._listener:
            self.close()

    @property
    def needs_retry(self) -> bool:
        """Whether the owner must call `retry` within `RETRY` seconds."""
        return bool(self._files.waiting)

    def retry(self) -> None:
        self._files.retry()

    def is_over_limit(self) -> bool:
        threads = 0
        for processes, (_, more) in enumerate(family(self.pid) if self._bounds.limited else (), 1):
            if processes > MAX_PROCESSES or (threads := threads + more) > MAX_THREADS:
                return True
        return False

    def close(self) -> None:
        """Let go of the descriptors, as a sibling that is forked later must."""
        self._sockets.close()
        self._files.waiting.clear()
        for descriptor in self.descriptors():
            os.close(descriptor)
        self._line = self._listener = None

    def clear_up(self, *, keep_tmp: bool = False) -> None:
        """Call this once the process and all that it started are dead."""
        if self._line is not None:
            self._read_bounds(self._line)
        self.close()
        self._files.clear_up()
        if self._bounds.tmp and not keep_tmp:
            remove_folder(self._bounds.tmp)

    def _read_bounds(self, descriptor: int) -> None:
        """Read the sandbox's bounds. They are sent before any confined code has run, so they can be believed."""
        self._line = None
        with suppress(OSError, EOFError), socket.socket(fileno=descriptor) as line, line.makefile("rb") as rest:
            self._listener = next(iter(socket.recv_fds(line, 1, 1)[1]), None)
            fields, mounted = marshal.loads(rest.read())
            self._bounds = Bounds(*fields)
            self._spellings = Spellings((*self._bounds.write, *self._bounds.hidden, *self._bounds.frozen))
            self._files = FileCalls(self._bounds, self.notices, mounted=mounted)
            self._sockets = SocketCalls(self._bounds, self.pid, mounted=mounted)
            if self._listener is not None:
                os.set_inheritable(self._listener, False)
                fcntl.ioctl(self._listener, _SET_FLAGS, _WAKE_ON_SAME_PROCESSOR)  # faster, since Linux 6.6

    def _answer(self, call: SystemCall) -> None:
        try:
            if call.name == "connect":
                self._sockets.answer(call)
            elif call.name in seccomp.SIGNALLING:
                self._signal(call)
            elif call.name in ("socket", "execve"):  # these come here only to be recorded
                record.add(self._bounds.record, Refusal("network" if call.name == "socket" else "exec"))
                call.finish(errno.EPERM)
            else:
                self._files.answer(call)
        except Exception:  # one sandbox's odd call must not end the supervisor of others
            call.finish(errno.EPERM)

    def _signal(self, call: SystemCall) -> None:
        """The target is a number, which cannot change once it is checked. A group is cut down to the sandbox's part."""
        target, own = call.integer("process"), [pid for pid, _ in family(self.pid) if pid != os.getpid()]
        if target > 0:
            if any(os.path.exists(f"/proc/{pid}/task/{target}") for pid in own):
                return call.proceed()
            return call.finish(errno.EPERM if os.path.exists(f"/proc/{target}") else errno.ESRCH)
        group, error = -target or os.getpgid(call.pid), errno.ESRCH
        for pid in own if call.name == "kill" else ():
            with suppress(ProcessLookupError):
                if pid != call.pid if target == -1 else os.getpgid(pid) == group:
                    os.kill(pid, call.integer("signal"))
                    error = 0
        return call.finish(error)
