"""Landlock: which files and ports a process reaches, and that it signals and inspects only its own kind.

Landlock can only allow, so it cannot close `.git/hooks` inside an open folder. With a supervisor, it therefore keeps
all of the person's folders closed to writing, and the supervisor makes the changes that the bounds permit.
"""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from harness_core.worker.confine.bounds import Bounds, holds, within
from harness_core.worker.processes import libc

TRUNCATE_ABI = 3
TCP_ABI = 4
SIGNAL_ABI = 6
SOCKET_ABI = 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_RULE, _PORT_RULE = 1, 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_SOCKET, _MAKE_BLOCK = 1 << 6, 1 << 9, 1 << 11
_REFER, _TRUNCATE, _IOCTL, _CONNECT = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_SINCE = {_REFER: 2, _TRUNCATE: TRUNCATE_ABI, _IOCTL: 5, _CONNECT: SOCKET_ABI}
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL | _CONNECT
_CHANGE = ~(_EXECUTE | _MAKE_CHAR | _MAKE_BLOCK | _CONNECT)
_CONNECT_TCP = 1 << 1
_SCOPE_SOCKETS_AND_SIGNALS = 0b11

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_OWN_TERMINALS = ("/dev/ptmx", "/dev/pts/ptmx", "/dev/tty")
"""A new one, and that of the caller's session, which is never the person's."""


@cache
def abi() -> int:
    """The version of Landlock that this kernel has; 0 for none."""
    return max(libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1), 0) if sys.platform == "linux" else 0


def restrict(bounds: Bounds, *, mounted: bool, supervised: bool) -> None:
    """Confine this process. If it is `mounted`, namespaces already hide all that it may not read or connect to."""
    handled = (_REFER - 1) | sum(right for right, version in _SINCE.items() if abi() >= version)
    by_port = bounds.network == "proxy" and not mounted and abi() >= TCP_ABI
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if abi() >= SIGNAL_ABI else 0
    attributes = struct.pack("QQQ", handled, _CONNECT_TCP if by_port else 0, scopes)
    ruleset = _call(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    for paths, rights in _rules(bounds, mounted, supervised):
        for descriptor, mode in _opened(paths):
            if allowed := rights & handled & (-1 if stat.S_ISDIR(mode) else _ON_FILES):
                _call(_ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", allowed, descriptor), 0)
    for port in (bounds.proxy_port, *bounds.ports) if by_port and not supervised else ():
        _call(_ADD_RULE, ruleset, _PORT_RULE, struct.pack("QQ", _CONNECT_TCP, port), 0)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def partly_readable(bounds: Bounds) -> tuple[str, ...]:
    """Where Landlock cannot allow all that may be read: what is made or replaced later, or holds something hidden."""
    written = (*bounds.files, *(path for path in bounds.write if holds(path, bounds.hidden)))
    # The files that are hidden in the system's folders are no reason to have every `open` wait for the supervisor.
    hidden = [path for path in bounds.hidden if bounds.record_reads or os.path.isdir(path)]
    return (*written, *(path for path in bounds.read if holds(path, hidden)))


def fingerprint(bounds: Bounds) -> dict[str, int]:
    """The inodes that rules are tied to in folders that hold something hidden. A newer file there has no rule."""
    inodes = {}
    for path in _apart_from(partly_readable(bounds), bounds.hidden) if abi() else ():
        with suppress(OSError):
            inodes[path] = os.lstat(path).st_ino
    return inodes


def _rules(bounds: Bounds, mounted: bool, supervised: bool) -> Iterator[tuple[Iterable[str], int]]:
    read = _READ_FILE | _READ_DIR | (_EXECUTE if bounds.exec else 0)
    hidden = () if mounted else bounds.hidden
    granted = (*bounds.read, *bounds.write)
    yield _DEVICES, _CHANGE
    yield () if "/dev" in bounds.hidden else (*_OWN_TERMINALS, *["/dev/pts"] * mounted), _CHANGE
    yield (*bounds.own_write, bounds.tmp), read | _CHANGE
    yield ("/",) if mounted else (*bounds.own_read, f"/proc/{os.getpid()}", *_apart_from(granted, hidden)), read
    divided = (path for path in granted if holds(path, hidden))  # the others can be listed already
    yield _apart_from(filter(os.path.isdir, divided), tuple(filter(os.path.isdir, hidden))), _READ_DIR
    yield bounds.sockets, _CONNECT  # those that the sandbox itself makes need no rule
    if supervised:
        yield _apart_from(bounds.write, hidden), _MAKE_SOCKET
    elif bounds.best_effort:
        yield (*_apart_from(bounds.write, hidden), "/dev/shm"), _CHANGE
    else:
        yield _apart_from(bounds.write, (*hidden, *bounds.frozen)), _CHANGE


def _apart_from(paths: Iterable[str], barred: tuple[str, ...]) -> Iterator[str]:
    """A folder that holds a barred place gives way to that place's siblings."""
    for path in paths:
        if within(path, barred):
            continue
        if not holds(path, barred):
            yield path
            continue
        with suppress(OSError):
            below = tuple(place for place in barred if within(place, [path]))
            yield from _apart_from([os.path.join(path, name) for name in os.listdir(path)], below)


def _opened(paths: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Each path that is there. A link is not followed, even one that was put on the way since the path was resolved."""
    for path in paths:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISLNK(mode) and os.readlink(f"/proc/self/fd/{descriptor}") == path:
            yield descriptor, mode
        os.close(descriptor)


def _call(number: int, *arguments: object) -> int:
    if (result := libc.syscall(number, *arguments)) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock failed: {os.strerror(ctypes.get_errno())}")
    return int(result)
