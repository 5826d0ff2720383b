"""The places on this machine that confinement has to know."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path

from harness_core.sandbox.interpreter import package_paths
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots, StrPath, inside
from harness_core.storage.walk import repository_of

_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM = """
    /nix/store /gnu/store /etc/alternatives /etc/fonts /etc/gitconfig /etc/group /etc/ld.so.cache /etc/locale.alias
    /etc/localtime /etc/mime.types /etc/apache2/mime.types /etc/httpd/mime.types /etc/httpd/conf/mime.types
    /usr/local/etc/mime.types /etc/nsswitch.conf /etc/os-release /etc/debian_version /etc/passwd /etc/timezone
    /etc/ssl/openssl.cnf /etc/crypto-policies /proc/cpuinfo /proc/loadavg /proc/meminfo /proc/stat /proc/uptime
    /proc/sys/vm /sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm
"""
_NETWORK = """
    /etc/gai.conf /etc/host.conf /etc/hosts /etc/protocols /etc/resolv.conf /etc/services /etc/ca-certificates
    /etc/pki/ca-trust /etc/pki/tls/certs /etc/ssl/cert.pem /etc/ssl/certs /var/lib/ca-certificates
"""


def real(paths: Iterable[StrPath]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(os.path.realpath, paths)))


def private(roots: Roots) -> tuple[str, ...]:
    """Both roots, and where the links at their tops lead, as when `config` is kept among a person's dotfiles."""
    links: list[str] = []
    for root in roots:
        with os.scandir(root) as entries:
            links += [entry.path for entry in entries if entry.is_symlink()]
    return real([*roots, *links])


def temporary_folder(roots: Roots) -> str:
    """Within the state folder, where no other plugin's permissions reach."""
    return f"{os.path.realpath(roots.state / 'tmp')}/{new_id()}"


@cache
def system() -> tuple[str, ...]:
    """What Python and its libraries read. Not all of /etc, where root could read passwords and keys."""
    folders = [f"{prefix}/{name}" for prefix in ("", "/usr", "/usr/local") for name in _PROGRAM_FOLDERS]
    python = [sysconfig.get_path("stdlib"), *(f"{sys.base_prefix}/{name}" for name in ("lib", "share/zoneinfo", "ssl"))]
    reserved = [package_paths()[name] for name in ("hookspecs", "pluggy", "msgspec")]
    return outermost(real([*folders, *_SYSTEM.split(), *glob("/etc/python3*"), *python, *reserved]))


@cache
def network() -> tuple[str, ...]:
    return real(_NETWORK.split())


@cache
def programs(search_path: str) -> tuple[str, ...]:
    """The folders on PATH with the libraries beside them, and /proc, where many programs look themselves up."""
    home = os.path.realpath(os.path.expanduser("~"))
    folders = [
        folder for folder in real(filter(os.path.isabs, search_path.split(os.pathsep))) if not inside(home, folder)
    ]
    others = [folder for folder in folders if not any(inside(folder, place) for place in system())]
    linked = real([sys.executable, *(link for folder in others for link in _links_in(folder))])
    beside = (path for folder in {*others, *map(os.path.dirname, linked)} for path in _beside(Path(folder), home))
    python = [Path(sys.executable).parent, Path(sys.prefix, "pyvenv.cfg")]
    return outermost(real(["/proc", *others, *filter(os.path.isfile, linked), *python, *beside]))


def git_folders(cwd: Path) -> list[Path]:
    """The repository's git folder. A `.git` file could point anywhere, so git's layout must bear it out."""
    if (top := repository_of(cwd)) is None or (dot_git := top / ".git").is_symlink():
        return []
    if dot_git.is_dir():
        return [dot_git]
    with suppress(OSError, ValueError):
        target = (top / _first_line(dot_git).removeprefix("gitdir:").strip()).resolve()
        if any(target.is_relative_to(outer / ".git/modules") for outer in top.parents):
            return [target]
        points_back = (target / _first_line(target / "gitdir")).resolve() == dot_git
        if points_back and target.parent.name == "worktrees" and (target.parents[1] / "objects").is_dir():
            return [target.parents[1]]
    return []


def _first_line(path: Path) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as file:
        return file.readline(4096).strip()


def _links_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]
    return []


def _beside(folder: Path, home: str) -> Iterator[Path]:
    """Not the whole parent: those of ~/bin, ~/.local/bin and ~/.cargo/bin hold a person's files and tokens."""
    if folder.name in ("shims", ".bin") and not inside(home, folder.parent):
        yield folder.parent
    elif folder.name == "bin":
        yield from (folder.with_name(name) for name in ("bin", "lib", "lib64", "libexec", "pyvenv.cfg"))
        yield from (folder.parent / "ssl" / name for name in ("openssl.cnf", "cacert.pem"))  # conda's node needs these
        if not inside(str(folder), home):
            yield from (folder.with_name(name) for name in ("share", "Cellar"))


def outermost(paths: tuple[str, ...]) -> tuple[str, ...]:
    """Those that exist and lie in no other. Each costs a rule or a mount."""
    there = list(filter(os.path.exists, paths))
    return tuple(path for path in there if not any(path.startswith(f"{other}/") for other in there))


@cache
def installation() -> tuple[str, ...]:
    """What the harness runs from: its packages, its libraries, its interpreter and its command."""
    import site

    packages = [Path(__file__).parents[2] / name for name in ("hookspecs", "harness_core", "plugins_builtin")]
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    places = [*packages, *libraries, sys.executable, Path(sysconfig.get_path("scripts"), "harness")]
    places.append(sys.prefix if sys.prefix != sys.base_prefix else site.getusersitepackages())
    return tuple(dict.fromkeys(os.path.realpath(str(place)) for place in places))
