"""A running sandbox: the host's end of its reaper and its command server."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

import msgspec

from harness_core.errors import HarnessError
from harness_core.network import Destination
from harness_core.sandbox import bubblewrap, process, relay
from harness_core.sandbox.command import AWAIT_TEXT, Command
from harness_core.sandbox.interpreter import clean_python
from harness_core.sandbox.notices import Answer, NoticeReader, Subscribe
from harness_core.sandbox.proxy import Proxy
from harness_core.storage.forks import keep_from_children, release
from harness_core.worker.confine import commands, landlock
from harness_core.worker.confine.bounds import Bounds
from harness_core.worker.confine.listeners import is_served_by, listeners
from harness_core.worker.processes import family

_TIMEOUT = 30
_SECONDS_TO_DIE = 5
_POLL_SECONDS = 0.1


class SandboxError(HarnessError):
    """A sandbox could not be started, or has died."""


class Launch(msgspec.Struct, frozen=True):
    """All that the bash of one command is started with. `folder` tells its working folder from a new one there."""

    id: str
    bash: str
    env: dict[str, str]
    cwd: str
    folder: int


class Sandbox:
    """One set of bounds, in force, in which commands are started. With no bounds it only ends what they leave behind.

    With `shared_tmp` it is built with bubblewrap, and that folder is its `/tmp`.
    """

    def __init__(self, bounds: Bounds | None, proxy: Proxy | None = None, shared_tmp: str | None = None) -> None:
        self.bounds = bounds
        self.is_mounted = bool(bounds and shared_tmp)
        self._lock = threading.Lock()
        self._is_stopped = False
        self._network: _Network | None = None
        self._notices: NoticeReader | None = None
        self._spare: tuple[Launch, Command] | None = None
        self._line, their_line = process.socket_pair()
        self._channel, their_channel = process.socket_pair()
        with their_line, their_channel:
            descriptors = [their_line.fileno(), their_channel.fileno()]
            argv = clean_python("commands", *map(str, descriptors))
            self._process = process.start(
                [*bubblewrap.command(bounds, shared_tmp), *argv] if bounds and shared_tmp else argv,
                cwd="/",
                env={},
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
            )
        for each in (self._line, self._channel):
            keep_from_children(each.fileno())
        try:
            self.is_supervised = self._await_start(bounds) == commands.SUPERVISED
            if bounds and bounds.append_only and not self.is_supervised:
                raise SandboxError("Without a supervisor, the sandbox cannot keep the repository's history.")
            if bounds and self.is_mounted and proxy:
                self._network = _Network(self._socket_inside, proxy, () if self.is_supervised else bounds.ports)
        except BaseException:
            self.stop()
            raise
        self._first_fingerprint = self._fingerprint()

    @classmethod
    def start(
        cls, bounds: Bounds, proxy: Proxy, shared_tmp: str | None, before_fallback: Callable[[SandboxError], None]
    ) -> Self:
        """With bubblewrap, or without it if it fails to start. `before_fallback` may raise to prevent that."""
        if shared_tmp and bubblewrap.program():
            try:
                sandbox = cls(bubblewrap.with_tracked(bounds), proxy, shared_tmp)
                if sandbox.is_supervised and (path := bubblewrap.unmaskable(bounds)):
                    sandbox.stop()
                    raise SandboxError(f"A mount cannot hide {path}, whose file system ignores letter case.")
                return sandbox
            except SandboxError as error:
                before_fallback(error)
        return cls(bounds, proxy)

    @property
    def back_end(self) -> str:
        if self.is_mounted:
            return "bubblewrap"
        return "Seatbelt" if sys.platform == "darwin" else "Landlock" if landlock.abi() else "none"

    def command(self, launch: Launch) -> Command:
        """A bash that waits for its text: the spare one, if it is the same."""
        if spare := self._take_spare():
            with suppress(OSError):
                self._send(("resume", spare[0].id))  # as after `pkill -STOP bash`
            if spare[0] == launch and spare[1].is_waiting():
                return spare[1]
            spare[1].discard()
        return self._start(launch)

    def prestart(self, launch: Launch) -> None:
        """Start the bash that the next command is likely to need."""
        with suppress(SandboxError):
            self._spare = launch, self._start(launch)

    def after_command(self, has_died: bool) -> None:
        if has_died:
            self.stop()
        elif self._network:
            self._network.publish()

    def notices(self) -> Subscribe | None:
        """The way to hear of each write before it is made, if there is a supervisor to tell."""
        return self._subscribe if self.is_supervised else None

    def is_alive(self) -> bool:
        return not self._is_stopped and self._process.poll() is None

    def is_busy(self) -> bool:
        """Whether a command, or a job that one left, is running. Only Linux tells."""
        spare = self._spare
        own = 2 + self.is_mounted + bool(spare and spare[1].is_waiting())  # the reaper and the server; bubblewrap
        return self.is_alive() and (sys.platform != "linux" or len(self._pids()) > own)

    def is_outdated(self) -> bool:
        """Whether files have changed so that it no longer enforces its bounds, or refuses more than they do."""
        return self._fingerprint() != self._first_fingerprint

    def is_reusable(self) -> bool:
        """Whether it takes the next command. One without mounts does while it has jobs, so they can be signalled."""
        return self.is_alive() and (not self.is_outdated() or (not self.is_mounted and self.is_busy()))

    def connect(self, destination: Destination) -> socket.socket | None:
        """A connection to a server that a command here has started, if one has the destination's port."""
        if self._network:
            return self._network.connect(destination.port)
        if sys.platform == "linux" and self.is_alive() and is_served_by(destination.port, self._pids()):
            return socket.create_connection((destination.host, destination.port), _TIMEOUT)
        return None

    def stop(self) -> None:
        """End everything in it. The temporary folder stays."""
        if self._network:
            self._network.close()
        self._is_stopped = True
        if spare := self._take_spare():
            spare[1].discard()
        with suppress(OSError):
            self._line.send(commands.STOP)
        relay.hang_up(self._channel)
        with self._lock:
            if self._line.fileno() < 0:
                return
            # The reaper's line closes when all below it are dead, which is well before the namespaces are gone.
            (poll := select.poll()).register(self._line, select.POLLIN)
            if not poll.poll(_SECONDS_TO_DIE * 1000):
                for pid in self._pids():
                    with suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
            for each in (self._line, self._channel):
                release(each.fileno())
                each.close()
        threading.Thread(target=self._process.wait, name="sandbox exit", daemon=True).start()

    def _await_start(self, bounds: Bounds | None) -> bytes:
        assert self._process.stderr
        inside = bubblewrap.seen_inside(bounds) if bounds and self.is_mounted else bounds
        for each in (self._line, self._channel):
            each.settimeout(_TIMEOUT)
        with self._process.stderr as errors:
            with suppress(OSError):
                commands.send(self._line, (inside and tuple(inside), self.is_mounted))
                if self._has_spoken() and (word := self._channel.recv(1)):
                    return word
            self.stop()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_DIE)
            os.set_blocking(errors.fileno(), False)
            raise SandboxError(
                f"Cannot start the sandbox. {(errors.read(2000) or b'').decode(errors='replace').strip()}"
            )

    def _has_spoken(self) -> bool:
        """Wait for that, or for its death. A bubblewrap that fails may leave a child behind with the channel open."""
        (poll := select.poll()).register(self._channel, select.POLLIN)
        for _ in range(_TIMEOUT * 10):
            if poll.poll(100):
                return True
            if self._process.poll() is not None:
                os.killpg(self._process.pid, signal.SIGKILL)
                break
        return False

    def _start(self, launch: Launch) -> Command:
        (line, their_line), (output, their_output), (status, their_status) = process.socket_pair(), os.pipe(), os.pipe()
        line.settimeout(_TIMEOUT)
        try:
            message = "run", launch.id, [launch.bash, "-c", AWAIT_TEXT], launch.env, launch.cwd
            self._send(message, (their_line.fileno(), their_output, their_status))
        except OSError as error:
            line.close()
            os.close(output)
            os.close(status)
            self.stop()
            raise SandboxError(f"The sandbox has died: {error}.") from error
        finally:
            their_line.close()
            os.close(their_output)
            os.close(their_status)
        return Command(line, output, status, partial(self._kill, launch.id))

    def _subscribe(self, answer: Answer) -> None:
        assert self.bounds
        if not (self._notices and self._notices.hand_over(answer)):
            self._notices = NoticeReader(self._socket_inside(commands.NOTICES), answer, self.bounds.record)

    def _take_spare(self) -> tuple[Launch, Command] | None:
        with self._lock:
            spare, self._spare = self._spare, None
            return spare

    def _send(self, message: tuple[object, ...], descriptors: tuple[int, ...] = ()) -> None:
        with self._lock:
            commands.send(self._channel, message, descriptors)

    def _kill(self, id: str, command: Command) -> None:
        """A command can stop the server, its sibling. Then the whole sandbox goes."""
        with suppress(OSError):
            self._send(("kill", id))
        if command.wait(_SECONDS_TO_DIE) is None:
            self.stop()

    def _socket_inside(self, request: bytes) -> socket.socket:
        with self._lock:
            self._line.sendall(request)
            if descriptors := socket.recv_fds(self._line, 1, 1)[1]:
                os.set_inheritable(descriptors[0], False)
                made = socket.socket(fileno=descriptors[0])
                made.setblocking(True)
                return made
        raise ConnectionError("the sandbox gave no socket")

    def _pids(self) -> list[int]:
        return [pid for pid, _ in family(self._process.pid)]

    def _fingerprint(self) -> object:
        """The inodes that the mounts or Landlock's rules are tied to. If they change, the sandbox is outdated."""
        if self.bounds is None:
            return None
        if self.is_mounted:
            return bubblewrap.masked(self.bounds, supervised=self.is_supervised)
        return landlock.fingerprint(self.bounds)


class _Network:
    """Joins a sandbox's own network to this machine's: the proxy listens inside, and servers inside listen outside."""

    def __init__(self, socket_inside: Callable[[bytes], socket.socket], proxy: Proxy, ports: Sequence[int]) -> None:
        self._socket_inside = socket_inside
        self._monitor = socket_inside(commands.MONITOR)
        self._monitor.settimeout(_SECONDS_TO_DIE)
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        self._published: dict[int, relay.Acceptor] = {}
        self._inward = {proxy.port: self._listen_inside(proxy.port, partial(proxy.serve, needs_token=False))}
        for port in ports:
            with suppress(OSError):
                self._inward[port] = self._listen_inside(port, partial(proxy.carry, Destination("127.0.0.1", port)))
        threading.Thread(target=self._keep_publishing, name="sandbox ports", daemon=True).start()

    def connect(self, port: int) -> socket.socket | None:
        with self._lock:
            may_be_served = port in self._served() or self._is_unlisted(port)
            is_published = port in self._published
        for request, host in ((commands.IPV4, "127.0.0.1"), (commands.IPV6, "::1")) if may_be_served else ():
            connection = self._socket_inside(request)
            if connection.connect_ex((host, port)) == 0:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return connection
            connection.close()
        if is_published:  # so what listens outside is no other program, as while a server restarts
            raise ConnectionRefusedError("the server in the sandbox has stopped")
        return None

    def publish(self) -> None:
        """Listen on this machine's loopback at each port that a server inside has, unless it is taken here."""
        with self._lock:
            served = self._served()
            for port in self._published.keys() - served:
                self._published.pop(port).stop_listening()
            for port in served - self._published.keys():
                with suppress(OSError):
                    listener = socket.create_server(("127.0.0.1", port), backlog=128)
                    self._published[port] = relay.Acceptor(listener, partial(self._carry_in, port))

    def close(self) -> None:
        self._is_closed.set()
        with self._lock:
            for acceptor in (*self._inward.values(), *self._published.values()):
                acceptor.close()
            self._inward, self._published = {}, {}
            self._monitor.close()

    def _keep_publishing(self) -> None:
        while not self._is_closed.wait(_POLL_SECONDS):
            self.publish()

    def _served(self) -> set[int]:
        with suppress(OSError):
            return set(listeners(self._monitor).values()) - self._inward.keys()
        return set()

    def _is_unlisted(self, port: int) -> bool:
        """A kernel without tcp_diag lists no port, not even the proxy's. Then only connecting finds a server."""
        with suppress(OSError):
            return port not in self._inward and not listeners(self._monitor)
        return False

    def _listen_inside(self, port: int, serve: Callable[[socket.socket], object]) -> relay.Acceptor:
        listener = self._socket_inside(commands.IPV4)
        try:
            listener.bind(("127.0.0.1", port))
            listener.listen(128)
        except OSError:
            listener.close()
            raise
        return relay.Acceptor(listener, serve)

    def _carry_in(self, port: int, client: socket.socket) -> None:
        if server := self.connect(port):
            with server:
                relay.splice(client, server)
