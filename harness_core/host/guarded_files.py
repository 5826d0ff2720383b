"""The file system as the agent's tools see it: without the harness's own files, or what deny rules close."""

import builtins
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import IO

from harness_core.denials import Denials
from harness_core.errors import UsageError
from harness_core.storage.files import stamp
from harness_core.storage.roots import READABLE_DATA, READABLE_STATE, SOURCE_RECORD, Roots, StrPath, inside, real_path
from harness_core.storage.walk import is_folder, repository_of, walk
from harness_core.worker.letter_case import Spellings, without_short_names
from hookspecs import ToolError

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def resolve(path: str, cwd: StrPath) -> str:
    """Where a path that the model gave really leads."""
    try:
        return without_short_names(real_path(path, cwd))
    except UsageError as error:
        raise ToolError(error.message) from error


def why_unwritable(roots: Roots, folders: Sequence[str], real: str) -> str | None:
    """What keeps the file tools from a resolved path whoever approves, as words to follow its name."""
    from harness_core.sandbox.places import installation, private
    from harness_core.sandbox.protected import is_protected

    own = *private(roots), *installation()
    if any(map(partial(inside, Spellings(own).of(real)), own)):
        return "belongs to the harness, so no tool may change it."
    if is_protected(real, folders):
        return "is protected: it runs later outside the sandbox, so only the person changes it."
    return None


class GuardedFiles:
    """The `Files` of `hookspecs.host`. `is_kept_output` says which of the harness's files hold a long result."""

    def __init__(
        self,
        roots: Roots,
        cwd: Path,
        is_kept_output: Callable[[str], bool],
        denials: Denials | None = None,
        dirs: tuple[str, ...] = (),
    ) -> None:
        self._denials = denials or Denials()
        self._roots = roots
        self._links = _links_in(roots, tuple(map(stamp, roots)))
        self._spellings = Spellings((*map(str, roots), *self._links))
        self._cwd = str(cwd)
        self._folders = (self._cwd, *dirs)
        self._is_kept_output = is_kept_output

    def resolve(self, path: str) -> str:
        return resolve(path, self._cwd)

    def open(self, path: str) -> IO[bytes]:
        with _explained(path), parent_of(self._to_read(path)) as (folder, name):
            return _open_in(folder, name, path, self._state_files)

    def open_each(self, paths: Iterable[str]) -> Iterator[tuple[str, IO[bytes]]]:
        """Reaching a folder safely costs far more than opening a file in it, so neighbours share that."""
        for parent, neighbours in groupby(paths, os.path.dirname):
            with (
                suppress(OSError, ToolError),
                parent_of(real := os.path.join(self.resolve(parent), "")) as (folder, _),
            ):
                state_files = cache(self._state_files)
                for path in neighbours:
                    if self._is_readable(real + (name := os.path.basename(path))):
                        with suppress(OSError, ToolError), _open_in(folder, name, path, state_files) as file:
                            yield path, file

    def closed_below(self, folder: str) -> Callable[[str], bool]:
        real = self._spellings.of(self.resolve(folder))
        if any(inside(real, place) or inside(place, real) for place in (*map(str, self._roots), *self._links, "/proc")):
            return lambda path: not self._is_readable(path)
        if self._denials.closes_paths:
            return lambda path: self._denials.reading(path) is not None
        return lambda path: False

    def write(self, path: str, content: bytes) -> None:
        real = resolve(path, self._cwd)
        if why := why_unwritable(self._roots, self._folders, real):
            raise ToolError(f"{path} {why}")
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder. Writing a file in it makes the folder too.")
        self._obey(self._denials.writing, path, real)
        with _explained(path), parent_of(real, make=True) as (folder, name):
            _replace(folder, name, content)

    def list(self, path: str) -> builtins.list[str]:
        with _explained(path), os.scandir(self._to_read(path)) as entries:
            found = ((entry, "/" * is_folder(entry)) for entry in entries)
            return sorted(entry.name + end for entry, end in found if not self._denials.reading(entry.path + end))

    def walk(self, path: str) -> Iterator[str]:
        real = self._to_read(path)
        if not os.path.isdir(real):
            self.open(path).close()
            yield real
            return

        def verdict(entry: os.DirEntry[str]) -> bool | None:
            return False if entry.name == ".git" or (is_folder(entry) and self._is_private(entry.path)) else None

        top = str(repository_of(Path(real)) or real)
        files = (entry.path for entry in walk(real, verdict, top) if entry.is_file(follow_symlinks=False))
        yield from (file for file in files if not self._denials.reading(file))

    def _to_read(self, path: str) -> str:
        if self._is_private(real := resolve(path, self._cwd)):
            raise ToolError(f"{path} is private to the harness, so no tool may read it.")
        self._obey(self._denials.reading, path, real)
        return real

    def _obey(self, rule_against: Callable[[str], str | None], path: str, real: str) -> None:
        """A rule holds both for a path as it is spelt and for where it leads."""
        spelt = os.path.normpath(os.path.join(self._cwd, os.path.expanduser(path)))
        if rule := rule_against(real) or rule_against(spelt):
            raise ToolError(f"The rule {rule} denies it.")

    def _is_readable(self, real: str) -> bool:
        return not (self._is_private(real) or self._denials.reading(real))

    def _is_private(self, real: str) -> bool:
        real = self._spellings.of(real)
        own = next((link + real[len(target) :] for target, link in self._links.items() if inside(real, target)), real)
        if inside(own, f"{self._roots.state}/installed"):  # the address that a plugin came from may hold a password
            return os.path.basename(own).lower() == SOURCE_RECORD
        for root, readable in ((self._roots.state, READABLE_STATE), (self._roots.data, READABLE_DATA)):
            if inside(own, root):
                return not (any(inside(own, f"{root}/{name}") for name in readable) or self._is_kept_output(real))
        # A process's environment and memory hold the model's key.
        return real.startswith("/proc/") and real.split("/")[2].isdecimal()

    def _state_files(self) -> set[tuple[int, int]]:
        """The device and inode of each file that may hold secrets, by which a hard link to one is known."""
        statuses = []
        for path in (*self._roots.state.glob("*"), *self._roots.state.glob("accounts/**/*")):
            with suppress(FileNotFoundError):  # an atomic write's temporary file
                statuses.append(path.lstat())
        return {(status.st_dev, status.st_ino) for status in statuses}


@lru_cache(8)
def _links_in(roots: Roots, stamps: object) -> dict[str, str]:
    """The links at the top of the roots, by their targets. `config` holds no secret, and often leads to dotfiles."""
    paths = (path for root in roots for path in root.glob("*") if path.name != "config")
    return {os.path.realpath(path): str(path) for path in paths if path.is_symlink()}


def _open_in(folder: int, name: str, path: str, barred: Callable[[], set[tuple[int, int]]]) -> IO[bytes]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and not (status.st_nlink > 1 and (status.st_dev, status.st_ino) in barred()):
        return open(descriptor, "rb")
    os.close(descriptor)
    raise ToolError(f"{path} is a folder." if stat.S_ISDIR(status.st_mode) else f"{path} cannot be read as a file.")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from error


@contextmanager
def parent_of(real: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
    """Open a resolved path's folder step by step, so that a link swapped in since the check is not followed."""
    *folders, name = real.split("/")[1:]
    descriptor = os.open("/", _FOLDER)
    try:
        for folder in folders:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=descriptor)
            descriptor, outer = os.open(folder, _FOLDER, dir_fd=descriptor), descriptor
            os.close(outer)
        yield descriptor, name or "."
    finally:
        os.close(descriptor)


def _replace(folder: int, name: str, content: bytes) -> None:
    """A new file takes the name, so a failed write loses nothing and a hard link's other names are untouched."""
    old = None
    with suppress(FileNotFoundError):
        old = os.lstat(name, dir_fd=folder)
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(0, "It is a folder" if stat.S_ISDIR(old.st_mode) else "It is not a regular file")
    if old and not os.access(name, os.W_OK, dir_fd=folder):
        raise OSError(0, "The file is read-only")
    temporary = f".{os.urandom(8).hex()}.tmp"
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            if old:
                os.fchmod(descriptor, 0o600)
            file.write(content)
            file.flush()  # a later write would clear the setuid bit
            if old:
                _copy_attributes(folder, name, descriptor)
                with suppress(PermissionError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        os.unlink(temporary, dir_fd=folder)
        raise


def _copy_attributes(folder: int, name: str, target: int) -> None:
    """Give a new file the extended attributes of the one that it replaces, access control lists among them."""
    if sys.platform != "linux":
        return
    source = f"/proc/self/fd/{folder}/{name}"
    with suppress(OSError):
        for attribute in os.listxattr(source, follow_symlinks=False):
            with suppress(OSError):
                os.setxattr(target, attribute, os.getxattr(source, attribute, follow_symlinks=False))
