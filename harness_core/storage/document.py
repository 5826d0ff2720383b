"""A versioned JSON file with a typed value."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from harness_core.errors import StorageError, UsageError
from harness_core.storage.files import CachedFile, locked, past_link, regular, stamp, storing, write_atomic

FORMAT_VERSION = 1


class Versioned(msgspec.Struct, rename="camel", kw_only=True):
    """The base of what a `Document` holds."""

    version: int = FORMAT_VERSION


class _Stated(msgspec.Struct):
    version: int


def check_version(version: int, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, and this harness reads version {FORMAT_VERSION}.",
            "Upgrade the harness.",
        )


def load[T: Versioned](path: Path, kind: type[T], *, ours: bool = True) -> T:
    """Read a file that must be there. One of `ours` always has a version, so `{}` is damage and not a fresh start."""
    with storing(path), open(path, "rb", 0, opener=regular) as file:
        content = file.read().removeprefix(BOM_UTF8)
    try:
        check_version(msgspec.json.decode(content, type=_Stated if ours else Versioned).version, path)
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StorageError(f"{path} is damaged: {error}.", "Mend it, or move it away to start afresh.") from error


def find[T: Versioned](path: Path, kind: type[T], *, ours: bool = True) -> T | None:
    """Read a file that may not be there, or may go at any moment."""
    try:
        with storing(path):  # `exists` would deny a file in a folder that is closed to us
            return load(path, kind, ours=ours) if stamp(path) else None
    except StorageError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return None
        raise


def save(path: Path, value: Versioned, *, durable: bool = True) -> None:
    write_atomic(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n", durable=durable)


class Document[T: Versioned]:
    """A missing file is the empty value. A damaged or unwritable one is an error, unless it is only a `cache`."""

    def __init__(self, path: Path, kind: type[T], *, cache: bool = False, ours: bool = True) -> None:
        self.path = path
        self._kind = kind
        self._cache = cache
        self._ours = ours
        self._cached = CachedFile(path, self._load)

    def read(self) -> T:
        """The current value, which is shared and must not be changed."""
        return self._cached.read()

    @contextmanager
    def edit(self) -> Iterator[T]:
        """Change the value in place, under a lock. Nothing is saved if the block raises."""
        with locked(self.path):
            value = self._load()
            before = msgspec.json.encode(value)
            yield value
            if (after := msgspec.json.encode(value)) != before:
                if self._cache:
                    with suppress(StorageError):
                        write_atomic(self.path, after, durable=False)
                else:
                    self._check(after)
                    write_atomic(past_link(self.path), msgspec.json.format(after) + b"\n")
                self._cached.forget()

    def _check(self, content: bytes) -> None:
        """Python lets a caller's wrong value get this far, and it would leave the file damaged."""
        try:
            msgspec.json.decode(content, type=self._kind)
        except msgspec.ValidationError as error:
            raise UsageError(f"That cannot be saved in {self.path.name}: {error}.") from error

    def _load(self) -> T:
        try:
            return find(self.path, self._kind, ours=self._ours) or self._kind()
        except StorageError:
            if self._cache:
                return self._kind()
            raise
