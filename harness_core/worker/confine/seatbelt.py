"""Seatbelt, the sandbox of macOS: bounds as a profile. This has never been run on a Mac; the probe decides there."""

import ctypes
import os
from collections.abc import Iterable, Iterator

from harness_core.worker.confine.bounds import Bounds, within

_BASE = """(version 1)
(deny default)
(allow process-fork)
(allow process-info* (target same-sandbox))
(allow signal (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/autofs_nowait"))
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/dtracehelper") (subpath "/dev/fd"))
(allow ipc-posix-shm-read* (ipc-posix-name-prefix "apple."))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))"""
_SERVICES = (
    *("com.apple.bsd.dirhelper", "com.apple.logd", "com.apple.system.logger", "com.apple.system.notification_center"),
    *("com.apple.system.opendirectoryd.libinfo", "com.apple.system.opendirectoryd.membership"),
)
_NETWORK_SERVICES = ("com.apple.SystemConfiguration.configd", "com.apple.networkd", "com.apple.trustd.agent")


def restrict(bounds: Bounds) -> None:
    """Confine this process."""
    error = ctypes.c_char_p()
    if ctypes.CDLL(None).sandbox_init(os.fsencode(profile(bounds)), ctypes.c_uint64(0), ctypes.byref(error)):
        raise OSError(f"Seatbelt refused the profile: {(error.value or b'').decode(errors='replace')}")


def profile(bounds: Bounds) -> str:
    """The bounds in Seatbelt's language, in which the last rule that matches wins."""
    return "\n".join([_BASE, *_files(bounds), *_processes(bounds), *_network(bounds)]) + "\n"


def _files(bounds: Bounds) -> Iterator[str]:
    own = (*bounds.own_write, bounds.tmp)
    protected = [path for path in (*bounds.hidden, *bounds.frozen) if within(path, bounds.write)]
    holders = {parent for path in protected for parent in _parents(path) if within(parent, bounds.write)}
    yield from _rule("allow file-read* file-map-executable", "subpath", (*bounds.read, *bounds.write))
    yield from _rule("allow file-write*", "subpath", bounds.write)
    yield from _rule("deny file-read* file-write*", "subpath", bounds.hidden)
    yield from _rule("deny file-write*", "subpath", bounds.frozen)
    yield r'(deny file-write* (regex #"/\.git/(.*/)?(hooks/[^./]+|commondir|alternates|config\.worktree)$"))'
    yield from _rule("deny file-write-unlink", "literal", sorted({*holders, *bounds.write}))
    yield from _rule("allow file-read* file-map-executable", "subpath", (*bounds.own_read, *own))
    yield from _rule("allow file-write*", "subpath", own)


def _processes(bounds: Bounds) -> Iterator[str]:
    yield from _rule("allow mach-lookup", "global-name", _SERVICES)
    if bounds.exec:
        yield "(allow process-exec)"
    if not bounds.limited:
        yield "(allow ipc-posix-sem)"


def _network(bounds: Bounds) -> Iterator[str]:
    yield "(allow system-socket (socket-domain AF_UNIX))"
    for folder in filter(None, (*bounds.own_write, bounds.tmp)):
        yield f"(allow network-bind network-inbound (local unix-socket (subpath {_quoted(folder)})))"
    for path in filter(None, (*bounds.own_write, bounds.tmp, *bounds.sockets)):
        yield f"(allow network-outbound (remote unix-socket (subpath {_quoted(path)})))"
    if bounds.network == "all":
        yield '(allow network-bind network-inbound (local ip "*:*"))'
        yield '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))'
        yield from _rule("allow mach-lookup", "global-name", _NETWORK_SERVICES)
    elif bounds.network == "proxy":
        if not bounds.limited:
            yield '(allow network-bind network-inbound (local ip "localhost:*"))'
        for port in (bounds.proxy_port, *bounds.ports):
            yield f'(allow network-outbound (remote tcp "localhost:{port}"))'


def _rule(head: str, kind: str, values: Iterable[str]) -> Iterator[str]:
    """Nothing for no values, since a rule with no filter would match everything."""
    if filters := "".join(f"\n  ({kind} {_quoted(value)})" for value in values if value):
        yield f"({head}{filters})"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _parents(path: str) -> Iterator[str]:
    while (path := os.path.dirname(path)) != "/":
        yield path
