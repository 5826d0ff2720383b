"""Many small contents in one file, since making a file for each would take most of a large checkpoint's time.

A pack is named `pack1-ID`, after its format's version. For each content it has the hash, the length and the bytes.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness_core.storage.files import create, storing
from harness_core.storage.names import new_id

PREFIX = "pack1-"
_HEADER = struct.Struct("<20sI")


class Packed(NamedTuple):
    pack: str
    start: int
    length: int

    def read(self) -> bytes:
        with storing(self.pack), open(self.pack, "rb") as file:
            return os.pread(file.fileno(), self.length, self.start)


class PackWriter:
    """Adds to a pack of its own. What a full disk has cut short is written over, and what a kill has stays last."""

    def __init__(self, folder: Path) -> None:
        self._path, self._size = f"{folder}/{PREFIX}{new_id()}", 0

    def add(self, name: str, content: bytes) -> Packed:
        record, written = _HEADER.pack(bytes.fromhex(name), len(content)) + content, 0
        with storing(self._path), open(create(self._path, os.O_WRONLY), "wb", 0) as file:
            while written < len(record):
                written += os.pwrite(file.fileno(), record[written:], self._size + written)
        self._size += written
        return Packed(self._path, self._size - len(content), len(content))


def packed_in(folder: Path) -> Iterator[tuple[str, Packed]]:
    """The name and the place of each content in a folder's packs."""
    for pack in map(str, folder.glob(f"{PREFIX}*")):
        with storing(pack), suppress(FileNotFoundError), open(pack, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                digest, length = _HEADER.unpack(header)
                if (end := file.seek(length, os.SEEK_CUR)) <= size:
                    yield digest.hex(), Packed(pack, end - length, length)
