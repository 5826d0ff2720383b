"""An append-only file of JSON lines that survives a writer's death."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import UnionType

import msgspec

from harness_core.errors import StorageError
from harness_core.storage.damage import warn
from harness_core.storage.files import Stamp, create, holding, regular, stamp, storing, write_atomic

_encode = msgspec.json.Encoder().encode_lines
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Place(msgspec.Struct, frozen=True):
    """How far a reader has come: the last line that it read, and where that starts."""

    offset: int = 0
    line: bytes = b""


class Journal[T]:
    """A line counts once its newline is written, so half a line is never read, and the next writer drops it."""

    def __init__(self, path: Path, kind: type[T] | UnionType) -> None:
        self.path = path
        self._name = str(path)
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(kind)
        self._whole: tuple[int, int] | None = None
        """The inode and size that our last write left, and so of a file that ends with a whole line."""

    def stamp(self) -> Stamp | None:
        return stamp(self._name)

    def read(self) -> list[T]:
        return self.read_from(0)[0]

    def readable(self) -> list[T]:
        """For a listing: the records but for the damaged ones, which a warning names."""
        with suppress(StorageError):
            return self.read()
        records = []
        for number, line in enumerate((self._bytes_from(0) or b"").split(b"\n")[:-1], 1):
            try:
                records += self._decoder.decode_lines(line)
            except _UNREADABLE as error:
                warn(f"Line {number} of {self.path} is damaged, or from a newer harness: {error}.")
        return records

    def read_from(self, offset: int) -> tuple[list[T], int]:
        """The records from a byte offset on, and the offset of the next one."""
        if (content := self._bytes_from(offset)) is None:
            return [], 0
        end = content.rfind(b"\n") + 1
        return self._decode(memoryview(content)[:end]), offset + end

    def read_after(self, place: Place) -> tuple[list[T], Place]:
        """The records after a place, and the next place. Of a file that has been replaced since, all the records."""
        if not (content := self._bytes_from(place.offset) or b"").startswith(place.line):
            return self.read_after(Place())
        end = content.rfind(b"\n") + 1
        last = content.rfind(b"\n", 0, max(end - 1, 0)) + 1
        return self._decode(memoryview(content)[len(place.line) : end]), Place(place.offset + last, content[last:end])

    def append(self, records: Iterable[T]) -> None:
        with self.writing() as writer:
            writer.append(records)

    def replace(self, records: Iterable[T]) -> None:
        write_atomic(self.path, _encode(records))

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[Writer[T]]:
        """Be the only writer for the length of the block. Without `wait`, another one raises `BlockingIOError`."""
        while True:
            with storing(self.path):
                descriptor = create(self._name, os.O_RDWR | os.O_APPEND)
            with holding(descriptor, wait=wait):
                inode, size, *_ = self.stamp() or (0, 0)
                if inode == os.fstat(descriptor).st_ino:  # or the writer before has replaced the file
                    writer: Writer[T] = Writer(self.path, descriptor, size)
                    if (inode, size) != self._whole:
                        writer.drop_half_line()
                    yield writer
                    self._whole = inode, writer.size
                    return

    def _decode(self, lines: memoryview) -> list[T]:
        try:
            return self._decoder.decode_lines(lines)
        except _UNREADABLE as error:
            raise StorageError(f"{self.path} is damaged, or from a newer harness: {error}.") from error

    def _bytes_from(self, offset: int) -> bytes | None:
        with storing(self.path), suppress(FileNotFoundError), open(self.path, "rb", opener=regular) as file:
            file.seek(offset)
            return file.read()
        return None


class Writer[T]:
    def __init__(self, path: Path, descriptor: int, size: int) -> None:
        self.path = path
        self._descriptor = descriptor
        self.size = size

    def drop_half_line(self) -> None:
        if self.size and os.pread(self._descriptor, 1, self.size - 1) != b"\n":
            self.size = self.path.read_bytes().rfind(b"\n") + 1
            os.ftruncate(self._descriptor, self.size)

    def append(self, records: Iterable[T]) -> None:
        content = rest = _encode(records)
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError as error:
            os.ftruncate(self._descriptor, self.size)
            raise StorageError(f"Cannot write {self.path}: {error.strerror}.") from error
        self.size += len(content)
