"""An append-only file of JSON lines that survives a writer's death."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from harness_core.errors import StorageError
from harness_core.storage.damage import warn
from harness_core.storage.files import holding, regular, storing, write_atomic

_encode = msgspec.json.Encoder().encode_lines
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Journal[T]:
    """A line counts once its newline is written, so half a line is never read, and the next writer drops it."""

    def __init__(self, path: Path, kind: type[T]) -> None:
        self.path = path
        self._decoder = msgspec.json.Decoder(kind)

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
        try:
            return self._decoder.decode_lines(memoryview(content)[:end]), offset + end
        except _UNREADABLE as error:
            raise StorageError(f"{self.path} is damaged, or from a newer harness: {error}.") from error

    def append(self, records: Iterable[T]) -> None:
        with self.writing() as writer:
            writer.append(records)

    def replace(self, records: Iterable[T]) -> None:
        write_atomic(self.path, _encode(records))

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[Writer[T]]:
        """Be the only writer for the length of the block. Without `wait`, another one raises `BlockingIOError`."""
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
        with storing(self.path):
            try:
                descriptor = os.open(self.path, flags, 0o600)
            except FileNotFoundError:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(self.path, flags, 0o600)
        with holding(descriptor, wait=wait):
            yield Writer(self.path, descriptor)

    def _bytes_from(self, offset: int) -> bytes | None:
        with storing(self.path), suppress(FileNotFoundError), open(self.path, "rb", opener=regular) as file:
            file.seek(offset)
            return file.read()
        return None


class Writer[T]:
    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self.size = os.fstat(descriptor).st_size
        if self.size and os.pread(descriptor, 1, self.size - 1) != b"\n":
            self.size = path.read_bytes().rfind(b"\n") + 1
            os.ftruncate(descriptor, self.size)

    def append(self, records: Iterable[T]) -> None:
        content = rest = _encode(records)
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError as error:
            os.ftruncate(self._descriptor, self.size)
            raise StorageError(f"Cannot write {self._path}: {error.strerror}.") from error
        self.size += len(content)
