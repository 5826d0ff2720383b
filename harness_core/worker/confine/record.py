"""The record of what a sandbox was refused: a file with one line for each refusal, and no line twice."""

import os
from contextlib import suppress
from typing import Literal, NamedTuple, cast, get_args

Kind = Literal["read", "write", "protected", "network", "exec", "irreversible"]

_HEADER = b"version 1\n"
_MAX_SIZE = 64 << 10


class Refusal(NamedTuple):
    """`target` is a path, or `HOST:PORT`. It is empty when the network or programs were refused as a whole."""

    kind: Kind
    target: str = ""


def add(record: str, refusal: Refusal) -> None:
    """A record that is full or cannot be written loses the line. The refusal itself stands."""
    line = b"%s %s\n" % (refusal.kind.encode(), refusal.target.encode("unicode_escape"))
    with suppress(OSError), open(record, "a+b", opener=_open_plainly) as file:
        file.seek(0)
        if len(kept := file.read(_MAX_SIZE)) < _MAX_SIZE and b"\n" + line not in kept:
            file.write(line if kept else _HEADER + line)


def read(record: str) -> list[Refusal]:
    """The refusals in the order of their first occurrence."""
    refusals = []
    with suppress(OSError, UnicodeError), open(record, "rb", buffering=0, opener=_open_plainly) as file:
        for line in (file.read(2 * _MAX_SIZE) or b"").splitlines():
            kind, _, target = line.decode("unicode_escape").partition(" ")
            if kind in get_args(Kind):
                refusals.append(Refusal(cast(Kind, kind), target))
    return refusals


def clear(record: str) -> None:
    """The file stays, since a sandbox may have it mounted."""
    with suppress(OSError):
        os.truncate(record, 0)


def _open_plainly(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def to_grant(path: str) -> str:
    """The path or, if it is yet to be made, the nearest folder above it. A folder that holds all of a person's files
    or settings is too much to suggest, so there it is the first part that is missing."""
    home, missing = os.path.realpath(os.path.expanduser("~")), path
    while not os.path.exists(path) and (parent := os.path.dirname(path)) != path:
        path, missing = parent, path
    shared = (home, *(f"{home}/{name}" for name in (".cache", ".claude", ".config", ".local", ".local/share")))
    return missing if path in shared else path
