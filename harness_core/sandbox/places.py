"""The places on this machine that bounds are made of: the system's and the harness's own."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from glob import glob

from harness_core.sandbox.interpreter import package_paths
from harness_core.storage.files import regular
from harness_core.storage.names import new_id
from harness_core.storage.roots import Roots, StrPath
from harness_core.worker.confine.bounds import within

_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_LIBRARIES = """
    /nix/store /gnu/store /etc/alternatives /etc/fonts /etc/gitconfig /etc/group /etc/ld.so.cache /etc/locale.alias
    /etc/localtime /etc/mime.types /etc/apache2/mime.types /etc/httpd/mime.types /etc/httpd/conf/mime.types
    /usr/local/etc/mime.types /etc/nsswitch.conf /etc/os-release /etc/debian_version /etc/passwd /etc/timezone
    /etc/ssl/openssl.cnf /etc/crypto-policies /proc/cpuinfo /proc/loadavg /proc/meminfo /proc/stat /proc/uptime
    /proc/sys/vm /sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm
    /System/Library /System/Cryptexes /Library/Apple /Library/Frameworks /var/db/dyld /var/db/timezone /var/select
    /opt/homebrew/Cellar /opt/homebrew/lib /usr/local/Cellar
"""
_NETWORK = """
    /etc/gai.conf /etc/host.conf /etc/hosts /etc/protocols /etc/resolv.conf /etc/services /etc/ca-certificates
    /etc/pki/ca-trust /etc/pki/tls/certs /etc/ssl/cert.pem /etc/ssl/certs /var/lib/ca-certificates /etc/gnutls/config
"""
_SYSTEM = """
    /usr /etc /opt /sys /proc /nix /snap /run/current-system /home/linuxbrew /var/lib/dpkg /var/lib/rpm
    /var/lib/pacman /var/lib/apt /var/lib/texmf /var/cache/fontconfig
    /Library/Developer /Library/Java /Library/Fonts /Library/Preferences /Library/TeX /Applications/Xcode.app
"""
_SYSTEM_SECRETS = """
    /etc/shadow* /etc/gshadow* /etc/security/opasswd /etc/ssh/*_key /etc/ssl/private/* /etc/pki/tls/private/*
    /etc/krb5.keytab /etc/apt/auth.conf /etc/apt/auth.conf.d/* /etc/letsencrypt/archive/*/privkey*
    /etc/wireguard/* /etc/NetworkManager/system-connections/* /etc/kubernetes/*.conf /etc/rancher/k3s/k3s.yaml
"""
_CONDAS_OWN = ("condarc", "condarc.d", "conda-meta", "etc", "envs", "pkgs")
"""These hold channels' tokens, the variables that a person has saved in an environment, and other environments."""


def real(paths: Iterable[StrPath]) -> tuple[str, ...]:
    """Where the paths lead. Bounds name hundreds in a few folders, so each folder is resolved once."""
    real_folder = cache(os.path.realpath)

    def resolved(path: str) -> str:
        folder, name = os.path.split(path)
        is_plain = name not in ("", ".", "..") and not os.path.islink(path)
        return os.path.join(real_folder(folder), name) if is_plain else os.path.realpath(path)

    return tuple(dict.fromkeys(resolved(os.fspath(path)) for path in paths))


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """Those that exist and lie in no other. Each costs a rule or a mount."""
    kept: list[str] = []
    for path in sorted(filter(os.path.exists, paths), key=lambda path: path.split("/")):
        if not within(path, kept[-1:]):
            kept.append(path)
    return tuple(kept)


def links_on(paths: Iterable[StrPath]) -> tuple[tuple[str, str], ...]:
    """The symbolic links that are passed on the way to these paths, each with its target."""
    links: dict[str, str] = {}
    plain: set[str] = set()
    pending = list(map(str, paths))
    while pending:
        reached, names = "", pending.pop().split("/")
        for index, name in enumerate(names):
            if name in ("", ".", ".."):
                reached = reached.rpartition("/")[0] if name == ".." else reached
                continue
            folder, reached = reached, f"{reached}/{name}"
            if reached in plain or not os.path.islink(reached):
                plain.add(reached)
                continue
            if reached not in links:
                links[reached] = os.readlink(reached)
                pending.append(os.path.join(f"{folder}/", links[reached], *names[index + 1 :]))
            reached = os.path.realpath(reached).rstrip("/")
    return tuple(links.items())


def links_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]
    return []


def blocking_links(paths: Iterable[str]) -> list[tuple[str, str]]:
    """Links from these files to `/`, so that a program fails on a hidden file and does not take it for deleted."""
    files = list(filter(os.path.isfile, paths))
    return [*links_on(files), *((path, "/") for path in real(files))]


def home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def config_home() -> str:
    return os.environ.get("XDG_CONFIG_HOME") or f"{home()}/.config"


def find_program(name: str, folders: Iterable[str]) -> str | None:
    """`shutil` and `tempfile` are kept out of a sandbox's start: importing them takes as long as two commands."""
    paths = (os.path.join(folder, name) for folder in folders)
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def new_private_folder(given: str = "") -> str:
    """In the given folder, by default `TMPDIR`, or in `/tmp` if that cannot be written."""
    given = given or os.environ.get("TMPDIR") or "/tmp"
    parent = given if os.access(f"{given}/", os.W_OK) else "/tmp"
    os.mkdir(folder := f"{os.path.realpath(parent)}/harness-{os.urandom(6).hex()}", 0o700)
    return folder


def private(roots: Roots) -> tuple[str, ...]:
    """Both roots, and where the links at their tops and in `config` lead, as to a person's repository of dotfiles."""
    return real([*roots, *(link for folder in (*roots, roots.data / "config") for link in links_in(str(folder)))])


def temporary_folder(roots: Roots) -> str:
    """A name for a plugin's, within the state folder, where no other plugin's permissions reach."""
    return f"{os.path.realpath(roots.state / 'tmp')}/{new_id()}"


@cache
def installation() -> tuple[str, ...]:
    """What the harness runs from: its packages, its libraries, its interpreter and its command."""
    packages = [package_paths()["harness_core"].with_name(name) for name in ("hookspecs", "plugins_builtin")]
    paths = sysconfig.get_paths()
    libraries = [paths["stdlib"], paths["purelib"], paths["platlib"]]
    places = [*package_paths().values(), *packages, *libraries, sys.executable, f"{paths['scripts']}/harness"]
    places.append(sys.prefix if sys.prefix != sys.base_prefix else site.getusersitepackages())
    return real(map(str, places))


@cache
def libraries() -> tuple[str, ...]:
    """What Python and its libraries read, which is all that a plugin gets of the system."""
    python = [os.path.dirname(os.__file__), *(f"{sys.base_prefix}/{name}" for name in ("lib", "share/zoneinfo", "ssl"))]
    reserved = [package_paths()[name] for name in ("hookspecs", "pluggy", "msgspec")]
    reserved += [package_paths()["harness_core"] / "worker", package_paths()["fastjsonschema"]]  # for tracebacks
    named = [*_program_folders(), *_LIBRARIES.split(), *glob("/etc/python3*"), *python, *map(str, reserved)]
    return outermost(real(filter(os.path.exists, named)))


@cache
def network() -> tuple[str, ...]:
    """What looking up a name and checking a certificate read."""
    return real(_NETWORK.split())


@cache
def system() -> tuple[str, ...]:
    """The installed system, as its paths are written. Not the places of people's and services' data."""
    named = (*_program_folders(), *_SYSTEM.split(), "/var/lib/ca-certificates", *libraries())
    return tuple(filter(os.path.exists, named))


def system_secrets() -> tuple[str, ...]:
    """The passwords and keys in the system's folders that this user could read, as root can."""
    return real(path for pattern in _SYSTEM_SECRETS.split() for path in glob(pattern) if os.access(path, os.R_OK))


@cache
def programs(search_path: str, writable: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The folders on PATH with the libraries beside them, and /proc, where many programs look themselves up.

    A folder that the sandbox can write adds nothing: a link that was put there could lead anywhere.
    """
    folders = _out_of_reach(filter(os.path.isabs, search_path.split(os.pathsep)), writable)
    others = [folder for folder in folders if not within(folder, libraries()) and not within(home(), [folder])]
    linked = real([sys.executable, *(link for folder in others for link in links_in(folder))])
    versions = _out_of_reach((f"{link}/bin" for folder in others for link in _linked_versions(folder)), writable)
    beside = (path for folder in {*others, *map(os.path.dirname, linked), *versions} for path in _beside(folder))
    python = [os.path.dirname(sys.executable), f"{sys.prefix}/pyvenv.cfg"]
    found = ["/proc", *others, *filter(os.path.isfile, linked), *python, *beside]
    return outermost(real(filter(os.path.exists, found)))


def text_of(path: StrPath) -> str:
    """The start of a file of settings. Nothing if it is missing, or is no regular file."""
    with suppress(OSError, ValueError), open(path, "rb", opener=regular) as file:
        return os.fsdecode(file.read(1 << 20))
    return ""


def _program_folders() -> list[str]:
    return [f"{prefix}/{name}" for prefix in ("", "/usr", "/usr/local") for name in _PROGRAM_FOLDERS]


def _linked_versions(folder: str) -> list[str]:
    """What the shims of pyenv and its like run, where a version is a link to one that is installed elsewhere."""
    return links_in(f"{os.path.dirname(folder)}/versions") if os.path.basename(folder) == "shims" else []


def _out_of_reach(paths: Iterable[str], writable: tuple[str, ...]) -> list[str]:
    """Where the paths lead, but for those that pass through what is writable."""
    passed = ([*dict(links_on([path])), os.path.realpath(path)] for path in dict.fromkeys(paths))
    return [steps[-1] for steps in passed if not any(within(step, writable) for step in steps)]


def _beside(folder: str) -> Iterator[str]:
    """The libraries next to a folder of programs. The parent of ~/.cargo/bin, say, also holds tokens."""
    parent, own_name = os.path.split(folder)
    is_apart = not within(home(), [parent])
    if is_apart and own_name in ("shims", ".bin"):
        yield parent
    elif own_name == "bin":
        names = ["bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"]
        names += ["etc/gitconfig", "etc/gitattributes"]  # git stops without
        if not within(folder, [home()]):
            names += ["share", "Cellar"]
        if is_apart and os.path.isdir(f"{parent}/conda-meta"):
            names += set(glob("*", root_dir=parent)) - {*_CONDAS_OWN}
        yield from (os.path.join(parent, name) for name in names)
