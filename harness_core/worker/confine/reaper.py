"""The reaper: the parent of a program or of a session's commands. Nothing that they start outlives it or the host.

It stays outside the bounds, and is the supervisor of those inside.
"""

import marshal
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from harness_core.worker.confine import commands, listeners
from harness_core.worker.confine.bounds import ORDERS, PREFIX, Bounds
from harness_core.worker.confine.commands import IPV4, IPV6, MONITOR, NOTICES, STOP, SUPERVISED, UNSUPERVISED
from harness_core.worker.confine.entering import enter
from harness_core.worker.confine.supervisor import RETRY, TICK, Supervisor
from harness_core.worker.processes import PR_SET_CHILD_SUBREAPER, ended_children, kill_strays, prctl, signal_pipe

_SECONDS_STOPPED = 0.5


def supervise_program(argv: list[str]) -> int:
    """Run a program until it ends, SIGTERM comes or the host dies, and give its exit status."""
    host, fields = marshal.loads(bytes.fromhex(os.environ[ORDERS]))
    reaper = _Reaper(partial(_become_program, argv, fields and Bounds(*fields)))
    while reaper.status is None and os.getppid() == host and not reaper.supervisor.is_over_limit():
        reaper.watch(TICK)
        if reaper.is_signalled:
            break
    reaper.finish()
    return 128 + signal.SIGKILL if reaper.status is None else reaper.status


def supervise_commands(line_descriptor: int, channel_descriptor: int) -> int:
    """Run a command server on `channel` for as long as the host holds its `line`."""
    line, channel = socket.socket(fileno=line_descriptor), socket.socket(fileno=channel_descriptor)
    (fields, mounted), _ = commands.receive(line)
    reaper = _Reaper(partial(_become_server, line, channel, fields and Bounds(*fields), mounted))
    channel.close()
    request, due = None, 0.0
    while reaper.status is None and request not in (b"", STOP):
        if reaper.watch(_SECONDS_STOPPED, line.fileno()):
            request = _answer_host(line, reaper.supervisor)
        if time.monotonic() > due:
            _resume_spawn(reaper.child)
            due = time.monotonic() + _SECONDS_STOPPED
    if sys.platform != "linux":
        time.sleep(TICK)  # only the server knows the commands' groups there, and it is ending them
    reaper.finish(keep_tmp=request != b"")
    return 0


class _Reaper:
    """Forks a child, which is given its line to the supervisor, and adopts every orphan below it."""

    def __init__(self, become: Callable[[int], object]) -> None:
        prctl(PR_SET_CHILD_SUBREAPER, 1)
        self.status: int | None = None
        self.is_signalled = False
        self._signals = signal_pipe()
        ours, theirs = (end.detach() for end in socket.socketpair())
        self.child = os.fork()
        if self.child == 0:
            try:
                os.close(ours)
                if sys.platform != "linux":
                    os.setpgid(0, 0)  # with no subreaper, its group is all there is to find its jobs by
                become(theirs)
            except Exception as error:
                print(f"Cannot start: {error}", file=sys.stderr)
            finally:
                os._exit(127)
        os.close(theirs)
        _leave_streams()
        self.supervisor = Supervisor(os.getpid(), ours)

    def watch(self, seconds: float, line: int | None = None) -> bool:
        """Serve the sandbox until something happens. True if that is input on `line`."""
        poll = select.poll()
        for descriptor in (self._signals, *self.supervisor.descriptors(), *(() if line is None else (line,))):
            poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(1000 * (RETRY if self.supervisor.needs_retry else seconds)))
        if ready.pop(self._signals, 0):
            self.is_signalled |= bool(set(os.read(self._signals, 256)) - {signal.SIGCHLD})
            self.status = ended_children().get(self.child, self.status)
            if self.status is None:
                os.kill(self.child, signal.SIGCONT)  # a command may have stopped it, as with `pkill -STOP python`
        for descriptor, events in ready.items():
            self.supervisor.serve(descriptor, events)
        self.supervisor.retry()
        return line in ready

    def finish(self, *, keep_tmp: bool = False) -> None:
        kill_strays()
        if sys.platform != "linux":
            with suppress(OSError):
                os.killpg(self.child, signal.SIGKILL)
        self.supervisor.clear_up(keep_tmp=keep_tmp)


def _become_program(argv: list[str], bounds: Bounds | None, supervisor: int) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    variables = {name.removeprefix(PREFIX): value for name, value in os.environ.items() if name.startswith(PREFIX)}
    if bounds:
        enter(bounds, supervisor)
    try:
        os.execvpe(argv[0], argv, variables)
    except OSError as error:
        print(f"Cannot start {argv[0]}: {error.strerror}.", file=sys.stderr)


def _become_server(
    line: socket.socket, channel: socket.socket, bounds: Bounds | None, mounted: bool, supervisor: int
) -> None:
    line.close()
    channel.set_inheritable(False)
    supervised = bounds is not None and enter(bounds, supervisor, mounted=mounted)
    _leave_streams()
    channel.sendall(SUPERVISED if supervised else UNSUPERVISED)
    commands.CommandServer(channel).run()


def _resume_spawn(server: int) -> None:
    """`posix_spawn` waits for its child's `exec`, so stopping the child before that stops the server, with no signal.

    Until then the child has the server's command line. Forking would avoid this, and slow each command by a quarter.
    """
    with suppress(OSError), open(f"/proc/{server}/task/{server}/children") as children:
        for child in children.read().split():
            with suppress(OSError), open(f"/proc/{child}/cmdline", "rb") as words:
                if words.read().split(b"\0")[:-1] == list(map(os.fsencode, sys.orig_argv)):
                    os.kill(int(child), signal.SIGCONT)


def _answer_host(line: socket.socket, supervisor: Supervisor) -> bytes:
    """A socket belongs to the network in which it was made, so with these the host can listen and connect inside."""
    try:
        request = line.recv(1)
    except OSError:
        return b""
    makers: dict[bytes, Callable[[], socket.socket]] = {
        NOTICES: supervisor.notices.open,
        MONITOR: listeners.monitor,
        IPV4: socket.socket,
        IPV6: partial(socket.socket, socket.AF_INET6),
    }
    if request in makers:
        try:
            with makers[request]() as made:
                socket.send_fds(line, [request], [made.fileno()])
        except OSError:
            with suppress(OSError):
                line.send(request)
    return request


def _leave_streams() -> None:
    """So that the other ends see it when the program closes them."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)
    os.close(nothing)
