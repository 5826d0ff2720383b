"""seccomp: the system calls that are refused outright, and those that wait for the supervisor."""

import ctypes
import errno
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from harness_core.worker.confine import landlock
from harness_core.worker.confine.bounds import MAX_MEMORY, Bounds
from harness_core.worker.processes import AT_FDCWD, AT_SYMLINK_NOFOLLOW, PR_SET_CHILD_SUBREAPER, libc

OPENING = {"open": "path flags mode", "openat": "folder path flags mode"}
CHANGING = {
    "creat": "path mode",
    "truncate": "path size",
    "ftruncate": "folder size",
    "mkdir": "path mode",
    "mkdirat": "folder path mode",
    "mknod": "path mode",
    "mknodat": "folder path mode",
    "symlink": "text path",
    "symlinkat": "text folder path",
    "link": "old_path path",
    "linkat": "old_folder old_path folder path flags",
    "rename": "old_path path",
    "renameat": "old_folder old_path folder path",
    "renameat2": "old_folder old_path folder path flags",
    "rmdir": "path",
    "unlink": "path",
    "unlinkat": "folder path flags",
}
_MODES = {"chmod": "path mode", "fchmod": "folder mode", "fchmodat": "folder path mode"}
METADATA = _MODES | {
    "chown": "path user group",
    "lchown": "path user group",
    "fchown": "folder user group",
    "fchownat": "folder path user group flags",
    "utimensat": "folder path times flags",
}
"""These change a file behind Landlock's back."""
SIGNALLING = {
    "kill": "process signal",
    "tkill": "process",
    "tgkill": "process",
    "rt_sigqueueinfo": "process",
    "rt_tgsigqueueinfo": "process",
}
"""Landlock sees these only since Linux 6.12."""
STATUS = {"lstat": "path status", "newfstatat": "folder path status flags"}
SUPERVISED = OPENING | CHANGING | METADATA | SIGNALLING | STATUS
SUPERVISED |= {"connect": "socket address size", "socket": "", "execve": ""}
"""The calls that can come to the supervisor, with the names of their arguments."""

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_NEVER = {
    errno.EPERM: "add_key bpf keyctl perf_event_open request_key setns unshare userfaultfd",
    errno.ENOSYS: "clone3 io_uring_enter io_uring_register io_uring_setup openat2",  # their arguments are out of sight
}
_WITHOUT_NAMESPACES = {
    errno.EPERM: "futimesat ioprio_set mq_open mq_unlink sched_setattr sched_setparam sched_setscheduler utime utimes "
    "msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmget",
    errno.ENOTSUP: "fremovexattr fsetxattr lremovexattr lsetxattr removexattr setxattr",
}
_TOO_NEW = (452, 463, 466, 469)
"""fchmodat2, setxattrat, removexattrat and file_setattr, which an older libseccomp has no names for."""
_IOCTLS = (0x5412, 0x40086602, 0x401C5820)
"""TIOCSTI, which types into a terminal, and the two that `chattr` uses."""
_SET_OWNER = (("fcntl", 8), ("fcntl", 15), ("ioctl", 0x8901), ("ioctl", 0x8902))
"""The ways to have a file send SIGIO to any process."""
_CLONE_PARENT, _CLONE_NEWUSER = 0x8000, 0x10000000
_SHARED_ANONYMOUS, _FAST_OPEN = 0x21, 0x20000000
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
_REFUSE = _ERRNO | errno.EPERM
_NE, _EQ, _GT, _MASKED = 1, 4, 6, 7
_SIZE_OF_STATUS = {"x86_64": 144, "aarch64": 128}
_INT = 0xFFFFFFFF

_Condition = tuple[int, int, int, int]
"""An argument's position, a comparison and its two operands."""
_Rule = tuple[int, str | int, *tuple[_Condition, ...]]
"""What happens, to which call, on which conditions."""


class _Needs(NamedTuple):
    """All that a filter depends on."""

    network: str = "none"
    exec: bool = False
    limited: bool = True
    best_effort: bool = False
    reads: bool = True
    mounted: bool = False
    statuses: bool = False
    supervised: bool = True


@cache
def library() -> ctypes.CDLL | None:
    """libseccomp, or None where the system lacks it or the kernel has no filters."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            loaded = ctypes.CDLL("libseccomp.so.2")
            loaded.seccomp_init.restype = ctypes.c_void_p
            return loaded if loaded.seccomp_api_get() > 1 else None
    return None


@cache
def names() -> dict[int, str]:
    """The supervised calls by their numbers on this machine."""
    return {_number(name): name for name in SUPERVISED}


def status(path: str) -> bytes:
    """What `lstat` gives, as the kernel lays it out. Nothing if it fails, or that layout's size is not known."""
    answer = ctypes.create_string_buffer(_SIZE_OF_STATUS.get(os.uname().machine, 0))
    if not (len(answer) and library()):
        return b""
    failed = libc.syscall(_number("newfstatat"), AT_FDCWD, os.fsencode(path), answer, AT_SYMLINK_NOFOLLOW)
    return b"" if failed else answer.raw


def prepare() -> None:
    """Compile the usual filter of a plugin before forking, so that workers share the work and the memory."""
    if library() and landlock.abi():
        with suppress(OSError):
            _compiled(_Needs())


def restrict(bounds: Bounds, *, mounted: bool) -> int | None:
    """Load the filter, and give the descriptor on which the supervisor hears of calls.

    There is none if another program already listens, as on WSL2, or if no Landlock would back the supervisor up.
    """
    reads = bounds.record_reads or (not mounted and bool(landlock.partly_readable(bounds)))
    needs = _Needs(
        bounds.network, bounds.exec, bounds.limited, bounds.best_effort, reads, mounted, bool(bounds.tracked)
    )
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER) if landlock.abi() else ():
        with suppress(OSError):
            return _load(_compiled(needs), flags)
    _load(_compiled(needs._replace(supervised=False)), 0)
    return None


def _rules(needs: _Needs) -> Iterator[_Rule]:
    yield from ((_ERRNO | code, name) for code, calls in _NEVER.items() for name in calls.split())
    yield from ((_ERRNO | errno.ENOSYS, call) for call in _TOO_NEW)
    yield from ((_REFUSE, "ioctl", (1, _MASKED, _INT, request)) for request in _IOCTLS)
    yield from ((_REFUSE, "clone", _has(0, flag)) for flag in (_CLONE_PARENT, _CLONE_NEWUSER))
    yield _REFUSE, "seccomp", _has(1, _NEW_LISTENER)
    yield _REFUSE, "prctl", (0, _MASKED, _INT, PR_SET_CHILD_SUBREAPER), (1, _EQ, 0, 0)
    if not needs.mounted:
        yield from ((_ERRNO | code, name) for code, calls in _WITHOUT_NAMESPACES.items() for name in calls.split())
        # A process may starve another of the same user by changing its limits or its share of the processor.
        yield _REFUSE, "prlimit64", (0, _NE, 0, 0), (2, _NE, 0, 0)
        yield _REFUSE, "sched_setaffinity", (0, _NE, 0, 0)
        yield from ((_REFUSE, "setpriority", (argument, _NE, 0, 0)) for argument in (0, 1))
    if needs.supervised and not needs.mounted and landlock.abi() < landlock.SIGNAL_ABI:
        yield from ((_NOTIFY, name) for name in SIGNALLING)
        yield _ERRNO | errno.ENOSYS, "pidfd_send_signal"
        yield from ((_REFUSE, call, (1, _MASKED, _INT, request)) for call, request in _SET_OWNER)
    if not needs.exec:
        yield from ((_NOTIFY if needs.supervised else _REFUSE, "execve"), (_REFUSE, "execveat"))
    if needs.limited:
        yield _ERRNO | errno.ENOMEM, "mmap", (1, _GT, MAX_MEMORY, 0), _has(3, _SHARED_ANONYMOUS)
    yield from _file_rules(needs)
    yield from _socket_rules(needs)


def _file_rules(needs: _Needs) -> Iterator[_Rule]:
    if not needs.supervised:
        if not (needs.mounted or needs.best_effort):
            yield from ((_REFUSE, name) for name in METADATA)
        if not needs.mounted and landlock.abi() < landlock.TRUNCATE_ABI:
            yield _REFUSE, "truncate"
        return
    yield from ((_NOTIFY, name) for name in CHANGING | (_MODES if needs.mounted else METADATA))
    if needs.statuses:
        yield from ((_NOTIFY, "lstat"), (_NOTIFY, "newfstatat", _has(3, AT_SYMLINK_NOFOLLOW)))
    for name, arguments in OPENING.items():
        flags = arguments.split().index("flags")
        if needs.reads:
            yield _NOTIFY, name, (flags, _MASKED, os.O_PATH, 0)
        else:
            yield from ((_NOTIFY, name, _has(flags, flag)) for flag in (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC))


def _socket_rules(needs: _Needs) -> Iterator[_Rule]:
    internet = (socket.AF_INET, socket.AF_INET6)
    relayed = needs.network == "proxy" and needs.supervised
    is_fenced = needs.mounted or relayed or landlock.abi() >= landlock.TCP_ABI
    has_internet = needs.network == "all" or (needs.network == "proxy" and is_fenced)
    families: set[int] = {*internet, socket.AF_NETLINK} if has_internet else set()
    if needs.mounted or relayed or landlock.abi() >= landlock.SOCKET_ABI:
        families.add(socket.AF_UNIX)
    if not needs.mounted and landlock.abi() < landlock.SOCKET_ABI:  # a datagram can be sent to any path
        for call in ("socket", "socketpair") if socket.AF_UNIX in families else ("socketpair",):
            for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
                yield _REFUSE, call, (0, _EQ, socket.AF_UNIX, 0), (1, _MASKED, 0xF, kind)
    last = max(*families, *internet)
    for family in set(range(last + 1)) - families:
        yield _NOTIFY if family == socket.AF_INET and needs.supervised else _REFUSE, "socket", (0, _EQ, family, 0)
    yield _REFUSE, "socket", (0, _GT, last, 0)
    yield _REFUSE, "socketpair", (0, _NE, socket.AF_UNIX, 0)
    if relayed:
        yield _NOTIFY, "connect"
    if needs.network == "proxy" and has_internet and not needs.mounted:  # only TCP, and only through `connect`
        for family in internet:
            of_family = (0, _EQ, family, 0)
            yield from ((_REFUSE, "socket", of_family, _has(1, bit)) for bit in (2, 4, 8))
            yield _REFUSE, "socket", of_family, (2, _GT, socket.IPPROTO_TCP, 0)
        for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            yield _ERRNO | errno.EOPNOTSUPP, call, _has(flags, _FAST_OPEN)
        if needs.limited:
            yield _REFUSE, "listen"


def _has(argument: int, bits: int) -> _Condition:
    return argument, _MASKED, bits, bits


@cache
def _compiled(needs: _Needs) -> bytes:
    seccomp = library()
    assert seccomp
    context = ctypes.c_void_p(seccomp.seccomp_init(ctypes.c_uint32(_ALLOW)))
    for action, call, *conditions in _rules(needs):
        packed = b"".join(struct.pack("IiQQ", *condition) for condition in conditions)
        number = _number(call) if isinstance(call, str) else call
        if code := seccomp.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, len(conditions), packed):
            raise OSError(-code, f"libseccomp refused the rule for {call}")
    reading, writing = os.pipe()  # portable builds of Python, such as conda's, have no `memfd_create`
    with open(reading, "rb") as compiled:
        code = seccomp.seccomp_export_bpf(context, writing)
        os.close(writing)
        seccomp.seccomp_release(context)
        if code:
            raise OSError(-code, "libseccomp could not compile the filter")
        return compiled.read()


@cache
def _number(name: str) -> int:
    seccomp = library()
    assert seccomp
    return int(seccomp.seccomp_syscall_resolve_name(name.encode()))


def _load(program: bytes, flags: int) -> int:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    if (result := libc.syscall(_number("seccomp"), _SET_MODE_FILTER, flags, header)) < 0:
        raise OSError(ctypes.get_errno(), "seccomp refused the filter")
    return int(result)
