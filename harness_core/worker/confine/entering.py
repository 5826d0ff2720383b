"""Giving up, for good, all that the bounds do not allow."""

import array
import ctypes
import marshal
import os
import resource
import socket
import sys
from contextlib import suppress

from harness_core.worker.confine import landlock, seatbelt, seccomp
from harness_core.worker.confine.bounds import MAX_MEMORY, MAX_THREADS, Bounds
from harness_core.worker.processes import PR_SET_NO_NEW_PRIVS, all_tasks, libc, prctl

_CAPABILITY_VERSION = 0x20080522
_CHOWN, _DAC_OVERRIDE, _FOWNER, _NET_BIND_SERVICE = 1, 1 << 1, 1 << 3, 1 << 10


def prepare() -> None:
    """Load the libraries, once for all the processes that will be forked from this one."""
    seccomp.prepare()


def enter(bounds: Bounds, supervisor: int, *, mounted: bool = False) -> bool:
    """Confine this process, which must have one thread, and say whether it is supervised. A step that fails raises.

    `supervisor` is a socket to the parent. `mounted` says that bubblewrap has built this process's view of the system.
    """
    os.makedirs(bounds.tmp, 0o700, exist_ok=True)
    listener = None
    try:
        if sys.platform == "linux":
            _drop_privileges(bounds)
            listener = seccomp.restrict(bounds, mounted=mounted) if seccomp.library() else None
    finally:  # from here on, a call may wait for the supervisor
        with socket.socket(fileno=supervisor) as line:
            rights = array.array("i", [] if listener is None else [listener])
            line.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)] if rights else [])
            line.sendall(marshal.dumps((tuple(bounds), mounted)))
        if listener is not None:
            os.close(listener)
    if landlock.abi():
        landlock.restrict(bounds, mounted=mounted, supervised=listener is not None)
    elif sys.platform == "darwin":
        seatbelt.restrict(bounds)
    return listener is not None


def _drop_privileges(bounds: Bounds) -> None:
    """Root keeps its ways past file modes, so that it can work in another user's folder. The bounds still hold."""
    if bounds.limited:
        _limit_resources()
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    if libc.capget(header, sets) == 0 and not any(sets):
        return  # there is nothing to drop, and a hardened systemd unit forbids the call
    kept = sets[0] & (_DAC_OVERRIDE if bounds.limited else _CHOWN | _DAC_OVERRIDE | _FOWNER | _NET_BIND_SERVICE)
    if libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)) < 0:
        raise OSError(ctypes.get_errno(), "Cannot drop capabilities")


def _limit_resources() -> None:
    limits = {resource.RLIMIT_DATA: MAX_MEMORY, resource.RLIMIT_CORE: 0}
    # The kernel counts all of a user's tasks, and none of root's, so this only slows a burst until the parent looks.
    if tasks := all_tasks():
        limits[resource.RLIMIT_NPROC] = tasks[0] + 2 * MAX_THREADS
    for kind, limit in limits.items():
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(kind, (limit, limit))
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb") as score:
        score.write(b"1000")
