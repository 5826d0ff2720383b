"""Naming the permission behind a plugin's error. The kernel does the refusing, and says only "Permission denied"."""

import errno
import os
import re
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from shlex import quote
from typing import Any

from harness_core.worker.confine import git, landlock, record, seccomp, settings
from harness_core.worker.confine.bounds import Bounds, holds, within

_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo")
_PROGRAMS = ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system")
_CLOSED_FOLDER = "That folder holds protected files, and on this system a plugin cannot list or add to such a folder."


def announce_early(bounds: Bounds, plugin_id: str, ask: Callable[[str, dict[str, Any]], object]) -> None:
    """Have Python's own calls for the network and for programs fail with the reason, which a plugin may then catch."""
    missing = dict.fromkeys((*_LOOKUPS, "socket.__new__") if bounds.network == "none" else (), "network")
    missing |= dict.fromkeys(() if bounds.exec else _PROGRAMS, "exec")

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in missing and (event != "socket.__new__" or args[1] in (socket.AF_INET, socket.AF_INET6)):
            is_named = event == "socket.getaddrinfo" and re.fullmatch(r"[\w.-]+ \d+", f"{args[0]} {args[1]}")
            target = f"{args[0]}:{args[1]}" if is_named else ""
            if os.getpid() == pid:  # a forked child has no way to the host
                with suppress(Exception):
                    ask("refused", {"kind": missing[event], "target": target})
            raise PermissionError(errno.EPERM, _lacks(plugin_id, missing[event], target or "true"))

    pid = os.getpid()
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
        return next(filter(None, reasons), None if names or bounds.network != "proxy" else _by_list(plugin_id))
    return None


def _about_file(path: str, bounds: Bounds, plugin_id: str) -> str | None:
    readable = bounds.may_read(path)
    if bounds.is_own(path):
        return None
    if within(path, bounds.hidden):
        return "That is private to the harness, or closed by a rule, and no permission reaches it."
    if readable and (within(path, bounds.frozen) or git.is_run(path) or settings.is_setting(path, bounds.write)):
        return "That is run later, outside the sandbox, so no permission lets a plugin change it."
    if bounds.may_write(path):
        return _CLOSED_FOLDER if holds(os.path.dirname(path), (*bounds.hidden, *bounds.frozen)) else None
    only_reads = not readable and os.path.exists(path)
    if within(path, [os.getcwd()]) and not within(os.getcwd(), bounds.own_write):
        name, value = "workspace", "read" if only_reads else "write"
    else:
        name, value = "read" if only_reads else "write", record.to_grant(path)
    return _lacks(plugin_id, name, value) + (" (or write, to change it)" if only_reads else "")


def _by_list(plugin_id: str) -> str:
    return f"If that was a host that it was not granted, the grant is shown by: harness plugins show {plugin_id}"


def _raised_by_environ(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace is not None and trace.tb_frame.f_locals.get("self") is os.environ


def _lacks(plugin_id: str, name: str, value: str) -> str:
    fix = f"harness plugins grant {plugin_id} {quote(f'{name}={value}')}"
    return f"The plugin lacks the permission {name!r}. To give it, run: {fix}"
