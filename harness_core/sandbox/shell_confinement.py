"""Confining the agent's shell: with bubblewrap where it works, otherwise like a plugin with broad permissions."""

import os
import shutil
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path

from harness_core.sandbox import places
from harness_core.sandbox.interpreter import Program, kept_command
from harness_core.sandbox.places import installation
from harness_core.storage.roots import READABLE_DATA, READABLE_STATE, Roots
from harness_core.worker.confine.sandbox import Sandbox, within

_BASE = ("--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--die-with-parent", "--cap-drop", "ALL")
_FOR_ROOT = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_NET_BIND_SERVICE")
"""Root unpacks archives and works in other users' folders. None of these gets past a mount."""

_KEEPER = """
echo >&$2 || exit
exec 2>/dev/null
(eval "exec $2>&-"; exec bash -c "$1") 2>&1
echo $? >&$2
exec >/dev/null
while kill -0 -1; do sleep 1; done
"""
"""The first line fails if the host died before bubblewrap was tied to it. The last keeps the command's process
namespace for as long as a job that it left behind is running."""

_SERVICES = ("docker.sock", "podman/podman.sock", "containerd/containerd.sock", "systemd/private", "bus")
_SYSTEM_SERVICES = ("/var/run/docker.sock", "/run/dbus/system_bus_socket", "/run/snapd.socket")


@cache
def bubblewrap() -> tuple[str, ...] | None:
    """The start of its command, if it works here. The system's comes first: the agent can write to much of PATH."""
    program = shutil.which("bwrap", path=os.pathsep.join(["/usr/bin", os.environ.get("PATH", os.defpath)]))
    if sys.platform != "linux" or program is None:
        return None
    kept = [word for name in _FOR_ROOT for word in ("--cap-add", name)] if os.geteuid() == 0 else []
    start = (os.path.realpath(program), *_BASE, *kept)
    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run([*start, "true"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True)
        return start
    return None


def confined_shell(
    command: str, env: dict[str, str], status: int, roots: Roots, cwd: Path, shown: Sequence[Path]
) -> Program:
    """A shell that writes its exit status to the descriptor `status`. It sees `shown`, though that lies in a root."""
    readable = [*(roots.state / name for name in READABLE_STATE), *(roots.data / name for name in READABLE_DATA)]
    visible = [path for path in places.real([*readable, *shown]) if os.path.exists(path)]
    if start := bubblewrap():
        mounts = [word for mount in _mounts(roots, visible, start[0]) for word in mount]
        keeper = ("bash", "-p", "-c", _KEEPER, "keeper", command, str(status))
        return Program([*start, *mounts, "--chdir", str(cwd), "--", *keeper], env)
    sandbox = Sandbox(
        tmp=places.temporary_folder(roots),
        own_read=tuple(visible),
        own_write=tuple(_other_packages()),
        write=("/",),
        hidden=(*places.private(roots), *_doors()),
        frozen=(*installation(), "/proc", "/sys"),
        network=True,
        exec=True,
    )
    return kept_command(["bash", "-c", command], env | {"TMPDIR": sandbox.tmp}, sandbox, status)


def _mounts(roots: Roots, visible: Iterable[str], program: str) -> Iterator[tuple[str, ...]]:
    hidden = places.outermost(places.private(roots))
    frozen = [path for path in places.outermost((*installation(), program)) if not within(path, hidden)]
    # A folder that is a mount point cannot be renamed. Deepest first, each covers the last, so few mounts show.
    parents = {str(parent) for path in (*hidden, *frozen) for parent in Path(path).parents[:-1]}
    yield from (("--dev-bind", parent, parent) for parent in sorted(parents, key=len, reverse=True))
    yield from (("--ro-bind-try", path, path) for path in (*frozen, "/sys"))
    yield from (("--bind", path, path) for path in _other_packages())
    folders = list(filter(os.path.isdir, hidden))
    yield from (("--ro-bind", os.devnull, path) for path in (*_doors(), *hidden) if path not in folders)
    yield from (("--tmpfs", path) for path in folders)
    yield from (("--ro-bind", path, path) for path in (*visible, *installation()) if _lies_in(path, folders))
    yield from (("--remount-ro", path) for path in folders)


def _lies_in(path: str, folders: list[str]) -> bool:
    return within(path, folders) and os.path.exists(path)


def _other_packages() -> list[str]:
    """The interpreter's own site-packages, inside its library: `pip` may use it when the harness does not."""
    path = os.path.realpath(os.path.join(sysconfig.get_path("stdlib"), "site-packages"))
    return [path] if os.path.isdir(path) and path not in places.real(sys.path) else []


def _doors() -> list[str]:
    """The sockets of services that would run a command outside and, for root, the disks."""
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    sockets = [*_SYSTEM_SERVICES, *(f"{folder}/{name}" for folder in ("/run", runtime) for name in _SERVICES)]
    sockets += [os.environ.get(name, "").removeprefix("unix://") for name in ("DOCKER_HOST", "CONTAINER_HOST")]
    sockets += [os.environ.get("TMUX", "").partition(",")[0], os.path.expanduser("~/.docker/desktop/docker.sock")]
    doors = []
    for path in places.real(filter(os.path.isabs, sockets)) + _disks():
        with suppress(OSError):
            if stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFSOCK, stat.S_IFBLK):
                doors.append(path)
    return doors


@cache
def _disks() -> tuple[str, ...]:
    """Those that hold something, and that this user could read."""
    sizes = {Path(path).parent.name: Path(path).read_text().strip() for path in glob("/sys/class/block/*/size")}
    return tuple(path for name, size in sizes.items() if size != "0" and os.access(path := f"/dev/{name}", os.R_OK))
