"""Telling the host of each change to the person's files before it is made, so that a checkpoint can go first."""

import errno
import os
import socket
from collections.abc import Container
from typing import Literal

MAX_MESSAGE = 16 << 10
GO_ON, REFUSED = b"\0", b"\0!"

type Fate = Literal["intact", "changed", "renamed", "discarded"]
"""What a write does to a file's bytes. Appending and `chmod` leave them intact, and a new link counts as a rename."""


class Notices:
    """The supervisor's end of a line that the host holds for as long as it wants to hear.

    A notice is `PATH<NUL>SOURCE<NUL>FATE`, with the source of a move or a link. A folder that is to be made ends in a
    slash. The answer is `GO_ON`, `REFUSED`, or a path at and below which the host wants no more notices.
    """

    def __init__(self) -> None:
        self._line: socket.socket | None = None
        self._unwanted: set[bytes] = set()

    def open(self) -> socket.socket:
        """The host's end of a new line."""
        self.close()
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        return theirs

    def give(self, path: str, fate: Fate = "changed", source: str = "") -> None:
        """Wait until the host has seen what is there now."""
        paths = os.fsencode(path), os.fsencode(source)
        if self._line is None or all(enclosing(one, self._unwanted) for one in paths if one):
            return
        if source:  # the host may want to follow what arrives
            self._unwanted.discard(enclosing(paths[0], self._unwanted))
        try:
            self._line.send(b"\0".join((*paths, fate.encode())), socket.MSG_NOSIGNAL)
        except OSError:
            self.close()
            return
        if not (answer := self._line.recv(MAX_MESSAGE)):
            raise OSError(errno.EIO, "The host has died")
        if answer == REFUSED:
            raise OSError(errno.EPERM, "The change could not be undone")
        self._unwanted.add(answer)

    def close(self) -> None:
        if self._line:
            self._line.close()
        self._line, self._unwanted = None, set()


def enclosing(path: bytes, places: Container[bytes]) -> bytes:
    """The nearest of the places that is the path or holds it, or nothing. The time does not grow with their number."""
    while path and path not in places:
        path = path.rpartition(b"/")[0]
    return path
