"""Atomic writes, whole folders, and locks that hold across processes."""

import fcntl
import fnmatch
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from harness_core.errors import Conflict, StorageError
from harness_core.storage import forks

Stamp = tuple[int, int, int, int]

_PATIENCE = 0.25
"""Seconds. A lock that is held for less is always waited for, so that an interrupted turn can still be recorded."""
_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)


def stamp(path: str | Path) -> Stamp | None:
    """A value that changes whenever the file does, or None if there is no file. Nobody can set a ctime back."""
    try:
        status = os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class CachedFile[T]:
    """A file's value, loaded again only when the file has changed. While it stands, a `read` costs one `stat`."""

    def __init__(self, path: Path, load: Callable[[], T]) -> None:
        self._path = str(path)
        self._load = load
        self._known: tuple[Stamp | None, T] | None = None

    def read(self) -> T:
        """The value is shared, and must not be changed."""
        try:
            known, current = self._known, stamp(self._path)
        except OSError as error:
            raise _unusable(self._path, error) from error
        if known is None or known[0] != current:
            known = self._known = current, self._load()
        return known[1]

    @contextmanager
    def changing(self, change: Callable[[T], T]) -> Iterator[None]:
        """Wrap a write, made under a lock, that does `change` to the value. The next `read` then loads nothing."""
        known, before = self._known, stamp(self._path)
        yield
        self._known = (stamp(self._path), change(known[1])) if known and known[0] == before else None

    def forget(self) -> None:
        self._known = None


def is_settled(changed_ns: int, looked_ns: int) -> bool:
    """Whether a file cannot change unnoticed after a look: within one tick of its clock, its stamp would stay."""
    tick = 2_000_000_000 if changed_ns % 1_000_000 == 0 else 50_000_000
    return changed_ns < looked_ns - tick


class storing:
    """Report a failure of the system, such as a full disk, as one of the harness."""

    def __init__(self, path: str | Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, OSError):
            raise _unusable(self._path, error) from error
        if isinstance(error, MemoryError):
            raise StorageError(f"Cannot use {self._path}: it does not fit in memory.") from error


def _unusable(path: str | Path, error: OSError) -> StorageError:
    return StorageError(f"Cannot use {path}: {error.strerror or error}.")


def create(path: str, flags: int) -> int:
    """Open a file for its owner alone, making it and its folders if need be."""
    try:
        return os.open(path, flags | os.O_CREAT, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags | os.O_CREAT, 0o600)


def regular(path: str, flags: int) -> int:
    """An opener for `open`. A pipe in the place of a file would be waited on for ever, and a device never end."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError("it is not a regular file")
    return descriptor


def names_in(folder: Path) -> list[str]:
    """What is in a folder, if there is one, but for the hidden locks and temporary files."""
    if not os.access(folder, os.F_OK):
        return []
    with storing(folder):
        return [name for name in os.listdir(folder) if name[0] != "."]


def strict_glob(folder: Path, pattern: str) -> list[Path]:
    """As `glob`, for one who must find every file: a folder that cannot be listed is an error, and not an empty one."""
    first, _, rest = pattern.partition("/")
    with storing(folder), suppress(FileNotFoundError, NotADirectoryError):
        paths = [folder / name for name in fnmatch.filter(os.listdir(folder), first)]
        return [inner for path in paths for inner in strict_glob(path, rest)] if rest else paths
    return []


def write_atomic(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace a file so that readers see all of the old or all of the new. A durable write survives a power cut."""
    temporary = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.tmp")
    with storing(path):
        try:
            with open(create(temporary, os.O_WRONLY | os.O_EXCL), "wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            try:
                os.replace(temporary, path)
            except FileNotFoundError:
                if os.path.lexists(temporary):  # the file system allows no such name
                    raise
                write_atomic(path, content, durable=durable)  # `remove_half_written` took it
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise


def past_link(path: Path) -> Path:
    """Where to save a file that people may keep with their dotfiles, since `write_atomic` would replace their link."""
    return path.resolve() if path.is_symlink() and path.is_file() else path


def remove_half_written(folder: Path, *depths: str) -> None:
    """Delete what killed writers left, which may hold any text. A depth is a pattern for folders, such as `*/`."""
    for depth in depths:
        for path in folder.glob(f"{depth}.{'[0-9a-f]' * 16}.tmp"):
            remove_tree(path)


def sync_folder(folder: Path) -> None:
    """Without this, a power cut can bring back the file that a durable write has replaced."""
    with storing(folder):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class holding:
    """Lock an open file for the length of the block, and then close it. No forked child shares the lock.

    NFS locks a file only if it is open for writing.
    """

    def __init__(self, descriptor: int, *, wait: bool = True) -> None:
        self._descriptor = descriptor
        self._wait = wait
        self._process = os.getpid()

    def __enter__(self) -> None:
        forks.keep_from_children(self._descriptor)
        try:
            _lock(self._descriptor, self._wait)
        except BaseException as error:
            self._close()
            if isinstance(error, OSError) and not isinstance(error, BlockingIOError):
                fix = "Set HARNESS_HOME to a folder on a file system that has locks."
                raise StorageError(f"Cannot lock the harness's files: {error.strerror}.", fix) from error
            raise

    def __exit__(self, *error: object) -> None:
        if os.getpid() == self._process:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a child that was forked just as it was opened has a copy
        self._close()

    def _close(self) -> None:
        forks.release(self._descriptor)
        os.close(self._descriptor)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock on `path`, against other threads too. Without `wait`, a held lock raises `BlockingIOError`."""
    with storing(path):
        folder, name = os.path.split(path)
        descriptor = create(os.path.join(folder, f".{name}.lock"), os.O_RDWR)
    with holding(descriptor, wait=wait):
        yield


@contextmanager
def interruptible(check: Callable[[], None]) -> Iterator[None]:
    """Inside the block, a long wait for any lock calls `check`, which raises to give up."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def _lock(descriptor: int, wait: bool) -> None:
    if not wait or (check := _check.get()) is None:
        return fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    started = time.monotonic()
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waited = time.monotonic() - started
        if waited > _PATIENCE:
            check()
        time.sleep(min(0.001 + waited, 0.04))


@contextmanager
def locked_unless_busy(path: Path, refusal: str) -> Iterator[None]:
    """Hold the lock on `path`, or raise `Conflict` if another does."""
    with ExitStack() as exits:
        try:
            exits.enter_context(locked(path, wait=False))
        except BlockingIOError:
            raise Conflict(refusal) from None
        yield


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Lock a folder, and give a hidden one whose entries move into it, each whole, if the block succeeds."""
    with locked(folder), storing(folder):
        remove_half_written(folder, "")
        try:
            yield (staging := folder / f".{os.urandom(8).hex()}.tmp")
            for name in names_in(staging):
                (staging / name).rename(folder / name)
        finally:
            remove_tree(staging)


def remove_files(folder: Path) -> None:
    """Empty a cache that others may be writing to. Its folders stay, since removing one would then fail."""
    for inner, _, names in folder.walk():
        for name in names:
            remove_tree(inner / name)


def remove_tree(path: Path) -> None:
    """Whatever is there. Read-only folders go too, such as those of Go's module cache. Links are not followed."""
    import shutil

    with storing(path):
        if not path.is_dir(follow_symlinks=False):
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
        else:
            for folder, names, _ in os.walk(path):
                for inner in (Path(folder, name) for name in names):
                    if not inner.is_symlink():
                        inner.chmod(0o700)
            shutil.rmtree(path)
