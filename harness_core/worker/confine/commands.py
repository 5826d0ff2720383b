"""The command server: the first process in a session's sandbox, which starts each command there.

It is confined like the commands, so the host believes nothing that it says but their exit statuses.
"""

import marshal
import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from harness_core.worker.processes import (
    COMMAND_VARIABLE,
    PR_SET_CHILD_SUBREAPER,
    command_of,
    ended_children,
    family,
    prctl,
    signal_pipe,
)

SUPERVISED, UNSUPERVISED = b"S", b"U"
"""The server's one word to the host, once it is inside its bounds."""
STOP, NOTICES, MONITOR, IPV4, IPV6 = b"q", b"n", b"m", b"4", b"6"
"""What the host can ask of the server's reaper: to end, for `Notices`, or for a socket of the network inside."""
_HEADER = 4


def send(channel: socket.socket, message: tuple[Any, ...], descriptors: tuple[int, ...] = ()) -> None:
    """From the host into a sandbox. Nothing comes back in this form, which is not safe to read from a stranger."""
    body = marshal.dumps(message)
    packet = len(body).to_bytes(_HEADER) + body
    if rest := packet[socket.send_fds(channel, [packet], descriptors) :]:
        channel.sendall(rest)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """The next message and its descriptors. The message is None once the host has gone."""
    with suppress(OSError, EOFError):
        header, descriptors, _, _ = socket.recv_fds(channel, _HEADER, 3)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if header:
            return marshal.loads(channel.recv(int.from_bytes(header), socket.MSG_WAITALL)), descriptors
    return None, []


class CommandServer:
    """Obeys `("run", id, argv, env, cwd)`, `("resume", id)` and `("kill", id)`.

    The first brings what is to be the program's descriptor 3, and pipes for its output and its status.
    """

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._statuses: dict[int, int] = {}
        self._groups: dict[str, int] = {}

    def run(self) -> None:
        prctl(PR_SET_CHILD_SUBREAPER, 1)
        signals = signal_pipe()  # so that `pkill python` ends the agent's server and not its sandbox
        orders: dict[str, Callable[..., None]] = {"run": self._start, "resume": self._resume, "kill": self._kill}
        poll = select.poll()
        for each in (signals, self._channel):
            poll.register(each, select.POLLIN)
        while True:
            ready = dict(poll.poll())
            if signals in ready:
                os.read(signals, 4096)
                self._report()
            if self._channel.fileno() in ready:
                message, descriptors = receive(self._channel)
                if message is None:
                    break
                orders[message[0]](*message[1:], *descriptors)
        for id in list(self._groups):
            self._kill(id)

    def _start(
        self, id: str, argv: list[str], env: dict[str, str], cwd: str, line: int, output: int, status: int
    ) -> None:
        streams = [(os.POSIX_SPAWN_DUP2, *pair) for pair in ((output, 1), (output, 2), (line, 3))]
        try:
            os.chdir(cwd)
            pid = os.posix_spawn(
                argv[0],
                argv,
                env | {COMMAND_VARIABLE: id},
                file_actions=streams,
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
            self._statuses[pid], self._groups[id] = status, pid
        except (OSError, ValueError) as error:
            _write_and_close(output, f"Cannot start the command: {error}\n")
            _write_and_close(status, "127")
        else:
            os.close(output)
        os.close(line)

    def _report(self) -> None:
        for pid, status in ended_children().items():
            if pid in self._statuses:
                _write_and_close(self._statuses.pop(pid), str(status))
        self._groups = {id: group for id, group in self._groups.items() if _signal_group(group, 0)}

    def _resume(self, id: str) -> None:
        if id in self._groups:
            _signal_group(self._groups[id], signal.SIGCONT)

    def _kill(self, id: str) -> None:
        """A process that has left both the command's group and its tree is still known by its environment."""
        group = self._groups.pop(id, None)
        killed = {os.getpid()}
        while tops := [pid for pid, _ in family(os.getpid()) if pid not in killed and _is_of(pid, id, group)]:
            for pid in [pid for top in tops for pid, _ in family(top)]:
                killed.add(pid)
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        if group:
            _signal_group(group, signal.SIGKILL)


def _is_of(pid: int, id: str, group: int | None) -> bool:
    return pid == group or command_of(pid) == id


def _signal_group(group: int, number: int) -> bool:
    with suppress(OSError):
        os.killpg(group, number)
        return True
    return False


def _write_and_close(pipe: int, text: str) -> None:
    with suppress(OSError):
        os.write(pipe, text.encode(errors="replace"))
    os.close(pipe)
