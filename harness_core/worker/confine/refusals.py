"""Naming the permission behind a plugin's error. The kernel does the refusing, and says only "Permission denied"."""

import errno
import os
import socket
import sys
from shlex import quote
from typing import Any

from harness_core.worker.confine import git, landlock, seccomp
from harness_core.worker.confine.bounds import Bounds, holds, within
from harness_core.worker.processes import libc

_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo")
_PROGRAMS = ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system")
_CLOSED_FOLDER = "That folder holds protected files, and on this system a plugin cannot list or add to such a folder."


def announce_early(bounds: Bounds, plugin_id: str) -> None:
    """Have Python's own calls for the network and for programs fail with the reason, which a plugin may then catch."""
    missing = dict.fromkeys((*_LOOKUPS, "socket.__new__") if bounds.network == "none" else (), "network")
    missing |= dict.fromkeys(() if bounds.exec else _PROGRAMS, "exec")

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in missing and (event != "socket.__new__" or args[1] in (socket.AF_INET, socket.AF_INET6)):
            if missing[event] == "exec":  # the supervisor records only what reaches the kernel
                libc.execv(b"", None)
            else:
                libc.socket(args[1] if event == "socket.__new__" else socket.AF_INET, socket.SOCK_STREAM, 0)
            raise PermissionError(errno.EPERM, _lacks(plugin_id, missing[event], "true"))

    if missing and seccomp.library():
        sys.addaudithook(audit)


def explained(error: BaseException | None, bounds: Bounds, plugin_id: str) -> str:
    """A sentence to add to an error that confinement caused, directly or further down its chain; else nothing."""
    for _ in range(20):
        if error is None:
            break
        if reason := _reason(error, bounds, plugin_id):
            return f". {reason}"
        error = error.__cause__ or error.__context__
    return ""


def _reason(error: BaseException, bounds: Bounds, plugin_id: str) -> str | None:
    if isinstance(error, MemoryError):
        return "It may have reached a plugin's limit on memory."
    if isinstance(error, KeyError) and error.args and _raised_by_environ(error):
        return _lacks(plugin_id, "env", str(error.args[0]))
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM, errno.EXDEV) and landlock.abi():
        names = [name for name in (error.filename, error.filename2) if isinstance(name, str | bytes | os.PathLike)]
        reasons = (_about_file(os.path.realpath(os.fsdecode(name)), bounds, plugin_id) for name in names)
        return next(filter(None, reasons), None)
    return None


def _about_file(path: str, bounds: Bounds, plugin_id: str) -> str | None:
    readable = bounds.may_read(path)
    if bounds.is_own(path):
        return None
    if within(path, bounds.hidden):
        return "That is private to the harness, or closed by a rule, and no permission reaches it."
    if readable and (within(path, bounds.frozen) or git.is_run(path)):
        return "That is run later, outside the sandbox, so no permission lets a plugin change it."
    if bounds.may_write(path):
        return _CLOSED_FOLDER if holds(os.path.dirname(path), (*bounds.hidden, *bounds.frozen)) else None
    only_reads = not readable and os.path.exists(path)
    if within(path, [os.getcwd()]) and not within(os.getcwd(), bounds.own_write):
        name, value = "workspace", "read" if only_reads else "write"
    else:
        name, value = "read" if only_reads else "write", path if os.path.exists(path) else os.path.dirname(path)
    return _lacks(plugin_id, name, value) + (" (or write, to change it)" if only_reads else "")


def _raised_by_environ(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace is not None and trace.tb_frame.f_locals.get("self") is os.environ


def _lacks(plugin_id: str, name: str, value: str) -> str:
    fix = f"harness plugins grant {plugin_id} {quote(f'{name}={value}')}"
    return f"The plugin lacks the permission {name!r}. To give it, run: {fix}"
