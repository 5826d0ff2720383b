"""Runs a program as it would run on another kind of Linux system: `python systems.py KIND[+KIND…] PROGRAM…`.

Each kind restricts this process and its descendants in the way that the real system does, and changes nothing else.
"""

import ctypes
import errno
import os
import signal
import struct
import sys

SYSTEMS = {
    "bubblewrap": "",
    "bubblewrap, not root": "user",
    "no namespaces": "docker",
    "no namespaces, not root": "user+docker",
    "listener taken": "wsl",
    "no namespaces, listener taken": "docker+wsl",
}
_NEW_USER, _NEW_MOUNTS = 0x10000000, 0x20000
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000


def on(system):
    """The words to put before a command."""
    return [sys.executable, "-I", "-S", __file__, SYSTEMS[system]]


def user():
    """Root becomes a user with no capabilities, whose files are the same."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).unshare(_NEW_USER) == 0
        for name, text in (("setgroups", "deny"), ("uid_map", "1000 0 1"), ("gid_map", "1000 0 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


def docker():
    """No namespace can be made, as under Docker's default profile and, in effect, on Ubuntu 24.04."""
    rules = [(_ERRNO | errno.EPERM, "unshare", None), (_ERRNO | errno.ENOSYS, "clone3", None)]
    _load([*rules, *((_ERRNO | errno.EPERM, "clone", flag) for flag in (_NEW_USER, _NEW_MOUNTS))])


def wsl():
    """A parent holds the one seccomp listener, as WSL2's does with mirrored networking."""
    _load([(_NOTIFY, "acct", None)])
    if child := os.fork():
        signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGTERM))
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _load(rules):
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(seccomp.seccomp_init(ctypes.c_uint32(_ALLOW)))
    for action, name, flag in rules:
        condition = struct.pack("IiQQ", 0, 7, flag, flag) if flag else None
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        assert seccomp.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, bool(flag), condition) == 0
    assert seccomp.seccomp_load(context) == 0


if __name__ == "__main__":
    for kind in filter(None, sys.argv[1].split("+")):
        globals()[kind]()
    os.execvp(sys.argv[2], sys.argv[2:])
