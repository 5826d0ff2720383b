"""Which TCP ports are being listened on, and by whom."""

import os
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

_SOCK_DIAG, _BY_FAMILY, _DUMP = 4, 20, 0x301
_LISTENING = 1 << 10
_HEADER = struct.Struct("=IH10x")


def monitor() -> socket.socket:
    """A socket that tells of the network in which it was made. It answers twenty times faster than /proc/net/tcp."""
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG)


def listeners(through: socket.socket | None = None) -> dict[int, int]:
    """The port of each listening socket, by its inode, in this process's network, or of a `monitor`'s."""
    if through is None:
        with monitor() as own:
            return listeners(own)
    return dict([*_dump(through, socket.AF_INET), *_dump(through, socket.AF_INET6)])


def is_served_by(port: int, pids: Iterable[int]) -> bool:
    """Whether something listens on a port, and nothing but these processes."""
    if not (others := {f"socket:[{inode}]" for inode, its_port in listeners().items() if its_port == port}):
        return False
    for pid in pids:
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    others.discard(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        if not others:
            return True
    return False


def _dump(through: socket.socket, family: int) -> Iterator[tuple[int, int]]:
    request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, _LISTENING)
    through.send(struct.pack("=IHH8x", _HEADER.size + len(request), _BY_FAMILY, _DUMP) + request)
    while messages := through.recv(1 << 16):
        at = 0
        while at < len(messages):
            size, kind = _HEADER.unpack_from(messages, at)
            if kind != _BY_FAMILY:
                return
            body = at + _HEADER.size
            yield struct.unpack_from("=I", messages, body + 68)[0], struct.unpack_from("!H", messages, body + 4)[0]
            at += size
