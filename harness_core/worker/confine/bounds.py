"""The one description of what a confined process may reach. Every back end is built from it."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

MAX_MEMORY = 4 << 30
"""The limit on each process's heap and other private, writable memory."""
MAX_PROCESSES = 256
MAX_THREADS = 2048

ORDERS = "HARNESS_REAPER"
"""The variable in which a reaper gets its bounds."""
PREFIX = "KEPT_"
"""A program's variables come under this prefix, so that one such as LD_PRELOAD does nothing to the reaper."""

_COMPANIONS = ("-journal", "-wal", "-shm", ".wal", ".lock")
"""What databases add to a file's name. Programs that save by renaming add `.tmp` or `.SOMETHING.tmp`."""


class Bounds(NamedTuple):
    """What a process and all that it starts may reach. Paths are absolute and free of links.

    What may be written may be read. Whatever is not named here is out of reach.
    """

    tmp: str = ""
    """The sandbox's own temporary folder."""
    own_read: tuple[str, ...] = ()
    own_write: tuple[str, ...] = ()
    """The sandbox's own places, to which `hidden` and `frozen` do not apply."""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    """The person's places. In these, nothing that git would run can be planted in any repository."""
    scratch: tuple[str, ...] = ()
    """Those of `write` that only the sandbox's mounts provide, so that nothing there runs outside."""
    files: tuple[str, ...] = ()
    """Those of `write` that are no folder yet. The supervisor lets each have its companions, which may replace it."""
    hidden: tuple[str, ...] = ()
    """Taken out of `read` and `write`."""
    tracked: tuple[tuple[str, bytes], ...] = ()
    """Where mounts do the hiding: the hidden paths that git tracks, each with its real `struct stat`."""
    frozen: tuple[str, ...] = ()
    """Taken out of `write`: these cannot be changed, made or moved aside."""
    append_only: tuple[str, ...] = ()
    """Git folders among the frozen, to which the supervisor lets commits be added."""
    links: tuple[tuple[str, str], ...] = ()
    """The symbolic links by which programs know those places, each with its target."""
    sockets: tuple[str, ...] = ()
    """Local sockets, made outside, that may be connected to."""
    network: Literal["none", "proxy", "all"] = "none"
    proxy_port: int = 0
    proxy_token: str = ""
    ports: tuple[int, ...] = ()
    """Ports of this machine that rules name. They are opened directly where no supervisor can relay a connection."""
    exec: bool = False
    limited: bool = False
    """Whether memory and processes are limited, and the kernel's shared objects closed."""
    best_effort: bool = False
    """Where a system cannot tell the protected from the rest, whether ordinary work goes on or both are refused."""
    record: str = ""
    """The file that refusals are added to."""
    record_reads: bool = False
    """Whether refused reads are recorded too, which takes a look at every `open`."""

    def is_own(self, path: str) -> bool:
        return within(path, (self.tmp, *self.own_write) if self.tmp else self.own_write)

    def is_companion(self, path: str) -> bool:
        if not self.files:
            return False
        endings = (path.removeprefix(file).partition("/")[0] for file in self.files if path.startswith(file))
        return any(end in _COMPANIONS or (end.startswith(".") and end.endswith(".tmp")) for end in endings)

    def may_read(self, path: str) -> bool:
        granted = within(path, (*self.write, *self.read)) or self.is_companion(path)
        return (granted and not within(path, self.hidden)) or self.is_own(path) or within(path, self.own_read)

    def may_write(self, path: str) -> bool:
        granted = within(path, self.write) or self.is_companion(path)
        return self.is_own(path) or (granted and not within(path, (*self.hidden, *self.frozen)))

    def may_move(self, path: str) -> bool:
        """Whether the name may be taken away, or given to something else, as long as nothing frozen goes with it."""
        is_top = path in self.write or path in self.own_write or path == self.tmp
        return self.may_write(path) and not is_top and not holds(path, self.hidden)


def within(path: str, places: Iterable[str]) -> bool:
    """Whether the path is one of the places, or lies below one."""
    if sys.platform == "darwin":
        path, places = path.casefold(), map(str.casefold, places)
    return f"{path}/".startswith(_as_folders(tuple(places)))


def holds(folder: str, places: Iterable[str]) -> bool:
    """Whether one of the places lies below the folder."""
    return folder.rstrip("/") in _folders_above(tuple(places))


@lru_cache(64)  # the supervisor asks about the same places many times for each call
def _as_folders(places: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(place if place == "/" else f"{place}/" for place in places)


@lru_cache(64)
def _folders_above(places: tuple[str, ...]) -> set[str]:
    return {place[:at] for place in places for at, letter in enumerate(place) if letter == "/"}


def remove_folder(folder: str) -> None:
    """Usually it has only empty folders. If not, it may be too deep for `shutil`, or closed to its owner."""
    with suppress(OSError):
        for name in os.listdir(folder) if not os.path.islink(folder) else ():
            os.rmdir(f"{folder}/{name}")
        os.rmdir(folder)
    if not os.path.lexists(folder):
        return
    script = 'exec 2>/dev/null; rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }'
    with suppress(OSError):
        os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", script, folder], {"PATH": os.defpath}), 0)
