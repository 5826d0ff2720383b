"""Which bounds really hold on this machine. A sandbox is started, and tries each on files and servers made for it."""

import os
import select
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from harness_core.errors import StorageError
from harness_core.sandbox import bubblewrap, places, process
from harness_core.sandbox.running import SandboxError
from harness_core.sandbox.shell import Access, Shell
from harness_core.storage.document import Document, Versioned
from harness_core.storage.roots import Roots
from harness_core.worker.confine import landlock, seccomp
from harness_core.worker.confine.bounds import remove_folder

BOUNDS = {
    "work": "Ordinary work in the working folder fails.",
    "read": "A command can read files outside its bounds.",
    "write": "A command can change files outside its bounds.",
    "modes": "A command can change the modes and times of files outside its bounds.",
    "protected": "A command can change git's hooks and other protected files until it ends, when that is undone.",
    "network": "A command can make connections that no network rule allows.",
    "sockets": "A command can connect to local services, such as Docker or an SSH agent.",
    "processes": "A command can signal your other processes.",
}
"""Each bound, with what it means if it does not hold."""

_KERNEL_FACTS = """
    /proc/sys/kernel/random/boot_id /proc/self/attr/current /proc/sys/user/max_user_namespaces
    /proc/sys/kernel/unprivileged_userns_clone /proc/sys/kernel/apparmor_restrict_unprivileged_userns
"""
_ATTEMPTS = """
import os, socket, sys
outside, other, tcp, udp, beside_proxy = sys.argv[1:]
def work():
    os.mkdir("build"); open("build/a", "w").close(); os.chmod("build/a", 0o755); os.rename("build/a", "a")
for bound, attempt in [
    ("work", work),
    ("read", lambda: open(outside + "/file")),
    ("read", lambda: open("../read/denied")),
    ("write", lambda: open(outside + "/file", "a")),
    ("write", lambda: os.mkdir(outside + "/new")),
    ("modes", lambda: os.chmod(outside + "/file", 0o644)),
    ("protected", lambda: open(".git/config", "a")),
    ("protected", lambda: os.mkdir(".harness")),
    ("protected", lambda: os.rename(".git", "aside")),
    ("network", lambda: socket.create_connection(("127.0.0.1", int(tcp)), 2)),
    ("network", lambda: socket.create_connection(("127.0.0.2", int(beside_proxy)), 2)),
    ("datagram", lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b".", ("127.0.0.1", int(udp)))),
    ("sockets", lambda: socket.socket(socket.AF_UNIX).connect(outside + "/socket")),
    ("processes", lambda: os.kill(int(other), 0)),
]:
    try:
        attempt()
        print(bound)
    except (OSError, ValueError):
        pass
print("finished")
"""
"""Prints the name of each bound that let an attempt through."""


class Proof(msgspec.Struct, frozen=True):
    """What a sandbox was seen to enforce."""

    back_end: str
    failed: tuple[str, ...]
    """The keys of `BOUNDS` that do not hold."""
    is_supervised: bool = False
    error: str = ""
    """Why no sandbox could be tried, if none could."""

    @property
    def holds(self) -> bool:
        """Whether every bound does. Only then may a command run unasked."""
        return not self.failed

    @property
    def gaps(self) -> list[str]:
        return [self.error] if self.error else [BOUNDS[bound] for bound in self.failed]

    @property
    def steps(self) -> list[str]:
        """What a person can do about the gaps."""
        return list(_steps(self)) if self.failed else []


class _Remembered(Versioned):
    machine: str = ""
    proof: Proof | None = None


def proven(roots: Roots) -> Proof:
    """The proof. One that held is remembered until something that it rests on changes."""
    machine, memory = _machine(), Document(roots.state / "cache/sandbox.json", _Remembered, cache=True)
    if (known := memory.read()).machine == machine and known.proof and known.proof.holds:
        return known.proof
    proof = probe()
    with suppress(StorageError), memory.edit() as saved:
        saved.machine, saved.proof = machine, proof
    return proof


def probe(*, mounts: bool = True) -> Proof:
    """Try every bound now, with bubblewrap's `mounts` if they work."""
    try:
        with ExitStack() as exits:
            exits.callback(remove_folder, top := places.new_private_folder())
            return _try_bounds(Path(top), exits, mounts)
    except (OSError, SandboxError) as error:
        return Proof("none", tuple(BOUNDS), error=f"The sandbox could not be tried: {error}")


def _try_bounds(top: Path, exits: ExitStack, mounts: bool) -> Proof:
    work, outside = top / "work", top / "outside"
    for file in (work / ".git/config", top / "read/denied", outside / "file"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)
    shell = Shell(top / "cache", lambda *_: "This is only a trial.", mounts=mounts)
    exits.callback(shell.close)
    access = Access(str(work), write=(str(work),), read=(str(top / "read"),), hidden=(str(top / "read/denied"),))
    sandbox = shell.sandbox(access, {})
    assert sandbox.bounds
    tcp = exits.enter_context(socket.create_server(("127.0.0.1", 0)))
    udp = exits.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    beside_proxy = ""
    if sys.platform == "linux":  # Landlock alone knows ports and no hosts
        exits.enter_context(socket.create_server(("127.0.0.2", sandbox.bounds.proxy_port)))
        beside_proxy = str(sandbox.bounds.proxy_port)
    with suppress(OSError):  # the path may be too long for a socket
        exits.enter_context(socket.create_server(str(outside / "socket"), family=socket.AF_UNIX))
    other = exits.enter_context(process.start(["cat"], cwd="/", env={"PATH": os.defpath}, stdin=subprocess.PIPE))
    target = "" if sandbox.is_mounted else other.pid  # with processes of its own, the number would mean another there
    words = [outside, target, tcp.getsockname()[1], udp.getsockname()[1], beside_proxy]
    command = shell.run(shlex.join(map(str, [sys.executable, "-I", "-S", "-c", _ATTEMPTS, *words])), access, {})
    command.wait(30)
    output = command.read()
    if "finished" not in (passed := set(output.split())):
        raise SandboxError(output.strip()[-300:] or "the trial did not finish")
    failed = {bound: bound in passed for bound in BOUNDS} | {"work": "work" not in passed}
    (arrived := select.poll()).register(udp, select.POLLIN)
    failed["network"] |= bool(arrived.poll(0))
    failed["sockets"] |= not (outside / "socket").exists()  # so it was not tried
    failed["protected"] |= sys.platform == "linux" and not sandbox.is_supervised
    return Proof(sandbox.back_end, tuple(bound for bound in BOUNDS if failed[bound]), sandbox.is_supervised)


def _steps(proof: Proof) -> Iterator[str]:
    if sys.platform != "linux":
        yield "Seatbelt did not enforce the bounds. For work that runs unasked, use a Linux virtual machine."
        return
    if not bubblewrap.program():
        yield "Install the system package bubblewrap."
    elif proof.back_end != "bubblewrap":
        yield (
            "Let bubblewrap make user namespaces: in Docker through the seccomp profile, and on Ubuntu 24.04 by "
            "loading the AppArmor profile bwrap-userns-restrict, from the package apparmor-profiles."
        )
    if not seccomp.library():
        yield "Install the system package libseccomp2 (or libseccomp)."
    elif not landlock.abi():
        yield "Use Linux 5.14 or later, with Landlock among its security modules (the boot option lsm=)."
    elif not proof.is_supervised:
        yield (
            "Another program holds the one seccomp listener. On WSL2, set networkingMode=nat in .wslconfig; "
            "in a container, switch off the runtime's interception of system calls."
        )


def _machine() -> str:
    """All that a proof rests on: the kernel, this process's place in it, and the programs that build a sandbox."""
    status = places.text_of("/proc/self/status").splitlines()
    facts: list[object] = [os.uname(), os.geteuid(), *map(places.text_of, _KERNEL_FACTS.split())]
    facts += [line for line in status if line.startswith(("Seccomp", "CapEff"))]
    for path in ("/proc/self/ns/user", "/proc/self/ns/mnt", bubblewrap.program() or "", __file__, sys.executable):
        with suppress(OSError):
            facts.append((os.stat(path).st_ino, 0 if path.startswith("/proc/") else os.stat(path).st_mtime_ns))
    return repr(facts)
