"""A system call that waits for the supervisor: its arguments, the files that they name, and its answer."""

import errno
import fcntl
import os
import stat
import struct
from contextlib import suppress
from typing import NamedTuple

from harness_core.worker.confine import seccomp
from harness_core.worker.confine.bounds import within
from harness_core.worker.letter_case import Spellings
from harness_core.worker.processes import AT_FDCWD

_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTICE = struct.Struct("=QI4xi12x6Q")
_ANSWER = struct.Struct("=Q8xiI")
_ADDITION = struct.Struct("=QIIII")
_CONTINUE, _AT_NUMBER, _AS_RESULT = 1, 1, 2
_PATH_MAX = 4096
_MAX_LINKS = 40
_STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


class LeftToKernel(Exception):
    """The supervisor has nothing to add to a call: Landlock allows or refuses it."""


class Entry(NamedTuple):
    """A name in a folder that is held open, so that nothing on the way can be swapped once it is checked."""

    folder: int
    name: str
    path: str
    kind: int
    """Its type as `stat` gives it; 0 if nothing has the name."""
    links: int


class SystemCall:
    """The next call on a seccomp listener. It is answered once: by `proceed`, `finish` or `give`.

    Its process can change what the arguments point to at any moment. So a check never ends in `proceed`, which leaves
    the verdict to Landlock: what the supervisor permits, it does itself, on its own copy of the arguments.
    """

    def __init__(self, listener: int, spellings: Spellings) -> None:
        self._listener = listener
        self._spellings = spellings
        self._id, self.pid, number, *values = _NOTICE.unpack(fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size)))
        self.name = seccomp.names()[number]
        self.arguments: dict[str, int] = dict(zip(seccomp.SUPERVISED[self.name].split(), values, strict=False))
        self._held: list[int] = []
        self._texts: dict[str, str] = {}

    def integer(self, name: str, default: int = 0) -> int:
        """An argument of C's type `int`."""
        return (self.arguments.get(name, default) + (1 << 31)) % (1 << 32) - (1 << 31)

    def memory(self, name: str, size: int) -> bytes:
        """What an argument points to."""
        descriptor = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            self.check_waiting()  # else the pid may be another's by now
            return os.pread(descriptor, size, self.arguments[name])
        except OverflowError:
            raise OSError(errno.EFAULT, "Bad address") from None
        finally:
            os.close(descriptor)

    def fill(self, name: str, content: bytes) -> None:
        """Write where an argument points."""
        with open(f"/proc/{self.pid}/mem", "wb", buffering=0) as memory:
            self.check_waiting()
            os.pwrite(memory.fileno(), content, self.arguments[name])

    def text(self, name: str) -> str:
        if name not in self._texts:
            self._texts[name] = os.fsdecode(self.memory(name, _PATH_MAX).partition(b"\0")[0])
        return self._texts[name]

    def new_mode(self) -> int:
        """That of the file which the call would make."""
        return self.integer("mode") & 0o1777 & ~self._fact("status", b"Umask")

    def appended_file(self) -> str | None:
        """The path of the descriptor that the call is on, if that is open for appending."""
        with suppress(OSError):
            if self._fact(f"fdinfo/{self.integer('folder')}", b"flags") & os.O_APPEND:
                return self.path_behind(self.way_to(""))
        return None

    def way_to(self, name: str, folder: str = "folder") -> str:
        """A path that leads the supervisor where `name` leads the caller, from the argument `folder` if it has one."""
        if not name.startswith("/"):
            number = self.integer(folder, AT_FDCWD)
            start = f"/proc/{self.pid}/cwd" if number == AT_FDCWD else f"/proc/{self.pid}/fd/{number}"
            return f"{start}/{name}" if name else start
        name = _STREAMS.get(name, name)
        for alias, own in (("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd/")):
            if name.startswith(alias):
                return f"/proc/{self.pid}/{own}{name.removeprefix(alias)}"
        return name

    def look_up(self, prefix: str = "", *, follow: bool = False) -> Entry:
        """What the arguments `path` and `folder` name. With `follow`, a link at the end is followed too."""
        if name := self.text(f"{prefix}path"):
            path = self.way_to(name, f"{prefix}folder")
            for _ in range(_MAX_LINKS):
                entry = self.entry_at(path, follow)
                if not follow or entry.kind != stat.S_IFLNK:
                    return entry
                target = os.readlink(entry.name, dir_fd=entry.folder)
                if within(entry.path, ["/proc"]) and not (target.startswith("/") and os.path.exists(target)):
                    break  # a pipe, or a file that has lost its name
                path = self.way_to(os.path.join(os.path.dirname(entry.path), target))
        raise FileNotFoundError(errno.ENOENT, "No such file")

    def entry(self, prefix: str = "", *, follow: bool = False) -> Entry:
        """As `look_up`, but a failure is left to the kernel, which gives the right error."""
        try:
            return self.look_up(prefix, follow=follow)
        except OSError as error:
            raise LeftToKernel from error

    def new_entry(self) -> Entry:
        if (entry := self.entry()).kind:
            raise FileExistsError(errno.EEXIST, "File exists")
        return entry

    def path_behind(self, handle: str) -> str:
        """Where a descriptor's link in /proc leads."""
        return self._spellings.of(os.readlink(handle))

    def hold(self, descriptor: int) -> int:
        """Keep a descriptor open until `release`."""
        self._held.append(descriptor)
        return descriptor

    def release(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def holds_terminal(self, number: str) -> bool:
        """Whether the process has the master of this pseudo-terminal open."""
        for name in os.listdir(folder := f"/proc/{self.pid}/fdinfo"):
            with suppress(OSError), open(f"{folder}/{name}", "rb") as facts:
                if b"\ntty-index:\t%s\n" % os.fsencode(number) in facts.read():
                    return True
        return False

    def check_waiting(self) -> None:
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))

    def proceed(self) -> None:
        """Leave the call to the kernel."""
        self._answer(0, _CONTINUE)

    def finish(self, error: int = 0) -> None:
        """End the call without the kernel running it."""
        self._answer(-error, 0)

    def give(self, descriptor: int, flags: int) -> None:
        """End the call with a copy of a descriptor as its result."""
        self._add(_AS_RESULT, descriptor, 0, flags)

    def replace(self, number: int, descriptor: int) -> None:
        """Put a copy of a descriptor in the place of one of the process's, with that one's flags."""
        flags = self._fact(f"fdinfo/{number}", b"flags")
        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
        self._add(_AT_NUMBER, descriptor, number, flags)

    def entry_at(self, path: str, follow: bool = False) -> Entry:
        parent, _, name = path.rstrip("/").rpartition("/")
        if name in ("", ".", "..") or (follow and path.endswith("/")):
            parent, name = path, "."
        folder = self.hold(os.open(parent or "/", os.O_PATH | os.O_DIRECTORY))
        real = os.readlink(f"/proc/self/fd/{folder}")
        try:
            status = os.lstat(name, dir_fd=folder)
            kind, links = stat.S_IFMT(status.st_mode), status.st_nlink
        except FileNotFoundError:
            kind = links = 0
        slash = "/" if path.endswith("/") else ""  # the kernel must see it: it demands a folder
        path = self._spellings.of(real if name == "." else f"{real.rstrip('/')}/{name}")
        return Entry(folder, name + slash, path, kind, links)

    def _fact(self, file: str, name: bytes) -> int:
        """An octal field of one of the process's files in /proc."""
        descriptor = os.open(f"/proc/{self.pid}/{file}", os.O_RDONLY)
        try:
            return int(os.read(descriptor, 256).partition(b"\n%s:" % name)[2].split(maxsplit=1)[0], 8)
        finally:
            os.close(descriptor)

    def _add(self, how: int, descriptor: int, number: int, flags: int) -> None:
        addition = _ADDITION.pack(self._id, how, descriptor, number, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, addition)

    def _answer(self, error: int, flags: int) -> None:
        with suppress(OSError):  # the caller has died
            fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(self._id, error, flags))
