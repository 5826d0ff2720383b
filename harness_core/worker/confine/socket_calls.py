"""The supervisor's work on connections: it takes every one that leaves the sandbox to the proxy.

So a program needs to know nothing of proxies. Names are not looked up inside, where a lookup could carry data out:
each gets a stand-in address, and a connection to that address goes to the proxy under the name.
"""

import binascii
import errno
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from harness_core.worker.confine import landlock
from harness_core.worker.confine.bounds import Bounds, within
from harness_core.worker.confine.calls import SystemCall
from harness_core.worker.confine.listeners import is_served_by, listeners
from harness_core.worker.processes import command_of, family

_NAME_SERVICE = 53
_STAND_INS = 0xC6120001
"""198.18.0.1, in a block that is reserved and never routed."""
_MAX_NAMES = 1 << 16
_MAX_PENDING = 256
_PATIENCE = 1


class SocketCalls:
    """Answers the `connect` calls of `pid` and its descendants. It never waits, for the proxy may ask a person."""

    def __init__(self, bounds: Bounds, pid: int, *, mounted: bool) -> None:
        self._bounds = bounds
        self._pid = pid
        self._mounted = mounted
        self._addresses: dict[str, bytes] = {}
        self._names: dict[str, str] = {}
        self.pending: dict[int, tuple[socket.socket, Callable[[socket.socket], bool]]] = {}
        """Sockets that wait for input, each with what reads it and says whether more will come."""

    def answer(self, call: SystemCall) -> None:
        try:
            protocol = os.getxattr(f"/proc/{call.pid}/fd/{call.integer('socket')}", "system.sockprotoname")
            address = call.memory("address", min(call.arguments["size"], 128))
            if protocol.startswith(b"TCP"):
                self._connect(call, *_internet_address(address))
            elif landlock.abi() >= landlock.SOCKET_ABI or (self._mounted and not protocol.startswith(b"UNIX-STREAM")):
                call.proceed()
            elif protocol.startswith(b"UNIX"):
                self._connect_locally(call, address[2:])
            else:
                call.finish(errno.EACCES)
        except (OSError, ValueError, struct.error) as error:
            call.finish(getattr(error, "errno", None) or errno.EINVAL)

    def serve(self, descriptor: int) -> None:
        connection, read = self.pending[descriptor]
        with suppress(OSError, ValueError, IndexError):
            if read(connection):
                return
        del self.pending[descriptor]
        connection.close()

    def close(self) -> None:
        while self.pending:
            self.pending.popitem()[1][0].close()

    def _connect(self, call: SystemCall, host: str, port: int) -> None:
        is_loopback = host == "::1" or host.startswith("127.")
        if len(self.pending) >= _MAX_PENDING:
            call.finish(errno.ENOBUFS)
        elif port == _NAME_SERVICE:
            ours, theirs = socket.socketpair()
            ours.setblocking(False)
            self.pending[ours.fileno()] = ours, partial(self._answer_lookups, bytearray())
            with theirs:
                _hand_over(call, theirs)
        elif not (is_loopback and self._is_inside(host, port)):
            self._relay(call, self._names.get(host, host), port)
        elif self._mounted:
            call.proceed()
        else:
            with _connected(host, port) as connection:
                _hand_over(call, connection)

    def _is_inside(self, host: str, port: int) -> bool:
        if (host, port) == ("127.0.0.1", self._bounds.proxy_port):
            return True
        if not self._mounted:
            return is_served_by(port, (pid for pid, _ in family(self._pid)))
        return port in listeners().values()

    def _relay(self, call: SystemCall, host: str, port: int) -> None:
        credentials = binascii.b2a_base64(f"{command_of(call.pid)}:{self._bounds.proxy_token}".encode(), newline=False)
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        proxy = _connected("127.0.0.1", self._bounds.proxy_port)
        self.pending[proxy.fileno()] = proxy, partial(_read_proxy_reply, call)
        proxy.sendall(b"CONNECT %s HTTP/1.1\r\nProxy-Authorization: Basic %s\r\n\r\n" % (target.encode(), credentials))

    def _connect_locally(self, call: SystemCall, name: bytes) -> None:
        """Before Landlock's ninth version, only the supervisor can tell the sandbox's own sockets from a service's."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE)
            is_named = False
            if name.startswith(b"\0"):
                connection.connect(name)
            else:
                path = os.path.join(f"/proc/{call.pid}/cwd", os.fsdecode(name.partition(b"\0")[0]))
                held = os.open(path, os.O_PATH)
                try:
                    real = os.readlink(f"/proc/self/fd/{held}")
                    if not ((is_named := within(real, self._bounds.sockets)) or self._bounds.may_write(real)):
                        return call.finish(errno.EACCES)
                    connection.connect(f"/proc/self/fd/{held}")
                finally:
                    os.close(held)
            [server] = struct.unpack("i8x", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if is_named or any(pid == server for pid, _ in family(self._pid)):
                return _hand_over(call, connection)
        return call.finish(errno.EACCES)

    def _answer_lookups(self, received: bytearray, connection: socket.socket) -> bool:
        """DNS over TCP, where each message follows its length."""
        received += (block := connection.recv(4096))
        while len(received) >= (end := 2 + int.from_bytes(received[:2])):
            reply = self._reply(bytes(received[2:end]))
            connection.sendall(len(reply).to_bytes(2) + reply)
            del received[:end]
        return bool(block)

    def _reply(self, query: bytes) -> bytes:
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode("ascii"))
            at += 1 + size
        name, answer = ".".join(labels).lower(), b""
        is_plain = name.replace("-", "").replace("_", "").replace(".", "").isalnum()
        if query[at + 1 : at + 3] == b"\0\1" and is_plain and len(self._names) < _MAX_NAMES:
            address = self._addresses.setdefault(name, (_STAND_INS + len(self._addresses)).to_bytes(4))
            self._names[socket.inet_ntoa(address)] = name
            answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + address
        return query[:2] + struct.pack("!HHH4x", 0x8180, 1, bool(answer)) + query[12 : at + 5] + answer


def _internet_address(address: bytes) -> tuple[str, int]:
    [kind], [port] = struct.unpack_from("=H", address), struct.unpack_from("!H", address, 2)
    if kind not in (socket.AF_INET, socket.AF_INET6):
        raise OSError(errno.EAFNOSUPPORT, "Not an internet address")
    host = socket.inet_ntop(kind, address[4:8] if kind == socket.AF_INET else address[8:24])
    host = host.removeprefix("::ffff:") if "." in host else host
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port


def _connected(host: str, port: int) -> socket.socket:
    connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(_PATIENCE)
    if code := connection.connect_ex((host, port)):
        connection.close()
        raise OSError(errno.ETIMEDOUT if code == errno.EAGAIN else code, "Cannot connect")
    return connection


def _read_proxy_reply(call: SystemCall, proxy: socket.socket) -> bool:
    """Take the proxy's answer, and not a byte of what the server may already have sent after it."""
    try:
        head, end, _ = proxy.recv(1024, socket.MSG_PEEK).partition(b"\r\n\r\n")
        if end and head.startswith(b"HTTP/1.1 200"):
            proxy.recv(len(head + end))
            _hand_over(call, proxy)
        else:
            call.finish(errno.EACCES if head.startswith(b"HTTP/1.1 403") else errno.ECONNREFUSED)
    except OSError:
        call.finish(errno.ECONNREFUSED)
    return False


def _hand_over(call: SystemCall, connection: socket.socket) -> None:
    call.replace(call.integer("socket"), connection.fileno())
    call.finish()
