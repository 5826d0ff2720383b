"""The supervisor's work on files: it makes the changes that the bounds permit and Landlock cannot express."""

import ctypes
import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

from harness_core.worker.confine import git, landlock, record, seccomp, settings
from harness_core.worker.confine.bounds import Bounds, holds, within
from harness_core.worker.confine.calls import Entry, LeftToKernel, SystemCall
from harness_core.worker.confine.hard_links import HardLinks, may_hold_hard_links
from harness_core.worker.confine.notices import Fate, Notices
from harness_core.worker.confine.record import Refusal
from harness_core.worker.processes import AT_FDCWD, AT_SYMLINK_NOFOLLOW, libc

if TYPE_CHECKING:
    from harness_core.worker.confine.append_only import AppendOnly

_AT_REMOVEDIR, _AT_SYMLINK_FOLLOW = 0x200, 0x400
_NO_REPLACE, _EXCHANGE = 1, 2
_KERNEL = ("/dev", "/proc", "/sys")
"""What is opened here depends on who opens it, so the supervisor leaves it to the kernel."""
_SHARED_MEMORY = "/dev/shm"
_TERMINALS = "/dev/pts/"


class FileCalls:
    """Answers one sandbox's calls on files, one at a time, so that none can change what another has checked."""

    def __init__(self, bounds: Bounds, notices: Notices, *, mounted: bool) -> None:
        self._bounds = bounds
        self._notices = notices
        self._hard_links = HardLinks(bounds, notices)
        self._is_mounted = mounted
        self._partly_readable = () if mounted else landlock.partly_readable(bounds)
        whole = (path for path in bounds.read if not holds(path, bounds.hidden))
        self._plainly_readable = (
            *bounds.own_read,
            *(path for path in whole if not within(path, self._partly_readable)),
        )
        self._statuses = dict(bounds.tracked)
        self._masked_names = {os.path.basename(path) for path in bounds.hidden if path in self._statuses}
        self._shared_memory: set[str] = set()
        self._projects = [path for path in bounds.write if path not in bounds.scratch]
        self._clones: set[str] = set()
        """The folders in which a repository was started while they were empty. A clone brings its own settings."""
        self.waiting: list[SystemCall] = []
        """Calls that open a named pipe which has no reader yet."""
        kinds: dict[str, Callable[[SystemCall], None]] = {
            "open openat creat": self._open,
            "truncate": self._truncate,
            "ftruncate": self._truncate_open_file,
            "mkdir mkdirat": self._make_folder,
            "mknod mknodat": self._make_node,
            "symlink symlinkat": self._make_symlink,
            "link linkat": self._link,
            "rename renameat renameat2": self._rename,
            "rmdir unlink unlinkat": self._remove,
            " ".join(seccomp.METADATA): self._change_metadata,
            " ".join(seccomp.STATUS): self._give_status,
        }
        self._handlers = {name: handler for names, handler in kinds.items() for name in names.split()}

    def answer(self, call: SystemCall) -> None:
        try:
            self._handlers[call.name](call)
        except LeftToKernel:
            call.proceed()
        except OSError as error:
            call.finish(error.errno or errno.EPERM)
        finally:
            call.release()

    def retry(self) -> None:
        waiting, self.waiting = self.waiting, []
        for call in waiting:
            self.answer(call)

    def clear_up(self) -> None:
        for path in self._shared_memory:
            with suppress(OSError):
                os.unlink(path)

    def _open(self, call: SystemCall) -> None:
        flags = call.integer("flags", os.O_CREAT | os.O_WRONLY | os.O_TRUNC)
        if self._is_routine(call, flags):
            raise LeftToKernel
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        entry = call.entry(follow=not (flags & os.O_NOFOLLOW or is_exclusive))
        if flags & os.O_PATH or not (entry.kind or flags & os.O_CREAT):
            raise LeftToKernel
        if not flags & seccomp.WRITING:
            self._check_reading(entry)
        elif not self._is_mounted and entry.path.startswith(_TERMINALS) and call.holds_terminal(entry.name):
            return self._open_terminal(call, entry, flags)
        elif flags & os.O_TMPFILE == os.O_TMPFILE and not self._bounds.is_own(entry.path):
            raise OSError(errno.EOPNOTSUPP, "Programs take this as the cue to give the file a name")
        elif entry.kind not in (0, stat.S_IFREG, stat.S_IFIFO) or (entry.kind and is_exclusive):
            raise LeftToKernel
        elif self._is_in_history(entry):
            opened = _unmasked(self._history.open, entry.path, flags, call.new_mode())
            return call.give(call.hold(opened), flags) if opened else self._refuse(entry.path)
        elif not entry.kind and entry.name in ("config", ".git") and self._is_in_new_repository(entry.path):
            flags = flags & ~(os.O_ACCMODE | os.O_TRUNC)  # some tools start with an empty one, which stays empty
        elif flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC) == os.O_RDWR and self._is_protected_file(entry):
            record.add(self._bounds.record, Refusal("protected", entry.path))
            flags = flags & ~os.O_ACCMODE  # a fixer opens every file so, and writes only those that need it
        else:
            self._check_writing(entry, _fate_of(flags))
            if entry.kind == stat.S_IFREG and flags & (os.O_ACCMODE | os.O_TRUNC):  # `flock` passes O_CREAT alone
                self._hard_links.before_write(entry, keep_content=not flags & os.O_TRUNC)
        extra = os.O_NOFOLLOW | (os.O_NONBLOCK if entry.kind == stat.S_IFIFO else 0)
        try:
            mode = 0 if entry.kind else call.new_mode()
            opened = call.hold(_unmasked(os.open, entry.name, flags | extra, mode, dir_fd=entry.folder))
        except OSError as error:
            if error.errno != errno.ENXIO or flags & os.O_NONBLOCK:
                raise
            return self.waiting.append(call)
        if entry.kind == stat.S_IFIFO:
            os.set_blocking(opened, not flags & os.O_NONBLOCK)
        return call.give(opened, flags)

    def _open_terminal(self, call: SystemCall, entry: Entry, flags: int) -> None:
        """Open a pseudo-terminal whose master the caller holds. Its number could pass to another, so check again."""
        opened = call.hold(os.open(entry.name, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK, dir_fd=entry.folder))
        if not call.holds_terminal(entry.name):
            raise LeftToKernel
        os.set_blocking(opened, not flags & os.O_NONBLOCK)
        call.give(opened, flags)

    def _truncate(self, call: SystemCall) -> None:
        """Before Linux 6.2 Landlock would let it pass, so it is never left to the kernel."""
        entry = call.look_up(follow=True)
        if entry.kind != stat.S_IFREG:
            raise OSError(errno.EINVAL if entry.kind else errno.ENOENT, "Not a file")
        self._check(entry.path)
        self._notices.give(entry.path, "changed" if call.arguments["size"] else "discarded")
        self._hard_links.before_write(entry, keep_content=bool(call.arguments["size"]))
        opened = call.hold(os.open(entry.name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=entry.folder))
        os.ftruncate(opened, ctypes.c_long(call.arguments["size"]).value)
        call.finish()

    def _truncate_open_file(self, call: SystemCall) -> None:
        """Its opening was checked. But if that was for appending, the host was told that it would stay intact."""
        if (path := call.appended_file()) and not self._bounds.is_own(path):
            self._notices.give(path)
        raise LeftToKernel

    def _make_folder(self, call: SystemCall) -> None:
        entry = call.new_entry()
        if not (self._is_in_history(entry) and self._history.may_make_folder(entry.path)):
            self._check_writing(entry, is_folder=True)
        if entry.name == ".git" and self._is_unused(entry):
            self._clones.add(os.path.dirname(entry.path))
        _unmasked(os.mkdir, entry.name, call.new_mode(), dir_fd=entry.folder)
        call.finish()

    def _make_node(self, call: SystemCall) -> None:
        entry, kind = call.new_entry(), stat.S_IFMT(call.integer("mode") & 0xFFFF)
        if kind not in (0, stat.S_IFREG, stat.S_IFIFO):
            raise LeftToKernel
        self._check_writing(entry)
        _unmasked(os.mknod, entry.name, kind | call.new_mode(), dir_fd=entry.folder)
        call.finish()

    def _make_symlink(self, call: SystemCall) -> None:
        entry = call.new_entry()
        self._check_writing(entry)
        self._check_arrival(entry.path, stat.S_IFLNK)
        os.symlink(call.text("text"), entry.name, dir_fd=entry.folder)
        call.finish()

    def _link(self, call: SystemCall) -> None:
        old = call.entry("old_", follow=bool(call.integer("flags") & _AT_SYMLINK_FOLLOW))
        new = call.new_entry()
        if not old.kind:
            raise LeftToKernel
        if not self._may_write(old.path):  # tools take this error as the cue to copy
            raise OSError(errno.EXDEV, "A second name would open the file to writing")
        self._check(new.path)
        self._check_arrival(new.path, old.kind)
        self._notices.give(new.path, source=old.path)
        self._check_leaving(old, new.path)
        os.link(old.name, new.name, src_dir_fd=old.folder, dst_dir_fd=new.folder, follow_symlinks=False)
        self._hard_links.note(old, new)
        call.finish()

    def _rename(self, call: SystemCall) -> None:
        old, new, flags = call.entry("old_"), call.entry(), call.integer("flags")
        if not old.kind or flags & ~(_NO_REPLACE | _EXCHANGE):
            raise LeftToKernel
        if new.kind and (flags == _NO_REPLACE or (flags and self._is_in_history(old))):
            raise FileExistsError(errno.EEXIST, "File exists")  # so `mv` learns that its target is a folder
        if self._is_in_history(old):
            return call.finish() if self._history.rename(old.path, new.path) else self._refuse(new.path)
        is_config = old.kind == stat.S_IFREG and (old.name, new.name, flags) == ("config.lock", "config", 0)
        if is_config and old.path == f"{new.path}.lock" and self._is_in_new_repository(new.path):
            self._replace_config(call, new)
            return call.finish()
        is_movable = self._bounds.may_move(old.path) and not holds(old.path, self._bounds.frozen)
        is_put_away = self._is_temporary(new.path) and not self._is_temporary(old.path)
        if "/.git/" in f"{old.path}/" and is_movable and is_put_away:
            raise OSError(errno.EXDEV, "`mv` takes this as the cue to copy a repository's files too")
        is_saving = old.kind == stat.S_IFREG and not flags and self._bounds.is_companion(old.path)
        moves = [(old, new), (new, old)] if flags & _EXCHANGE else [(old, new)]
        for source, target in moves:
            self._check(source.path)
            self._check(target.path)
            self._check_arrival(source.path, source.kind)
            if not (is_saving and target.path in self._bounds.files):
                self._check_arrival(target.path, source.kind)
            if source.kind == stat.S_IFDIR:
                self._check_contents(source, target.path)
        self._notices.give(new.path, "changed" if flags else "discarded", old.path)
        for source, target in moves:
            self._check_leaving(source, target.path)  # after the notice, at which the host may link a file
        if flags:
            if libc.renameat2(old.folder, os.fsencode(old.name), new.folder, os.fsencode(new.name), flags) < 0:
                raise OSError(ctypes.get_errno(), "Cannot rename")
        else:
            os.rename(old.name, new.name, src_dir_fd=old.folder, dst_dir_fd=new.folder)
        return call.finish()

    def _replace_config(self, call: SystemCall, config: Entry) -> None:
        """It is copied, since whoever wrote it may still have it open."""
        reading = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        content = os.read(call.hold(os.open("config.lock", reading, dir_fd=config.folder)), git.MAX_CONFIG)
        if not git.is_harmless(content):
            self._refuse(config.path)
        os.unlink("config.lock", dir_fd=config.folder)
        copy = call.hold(os.open("config.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=config.folder))
        os.write(copy, content)
        os.rename("config.lock", "config", src_dir_fd=config.folder, dst_dir_fd=config.folder)

    def _remove(self, call: SystemCall) -> None:
        entry = call.entry()
        if not entry.kind or self._bounds.is_own(entry.path):
            raise LeftToKernel
        is_folder = call.name == "rmdir" or call.integer("flags") & _AT_REMOVEDIR
        if self._is_in_history(entry) and not is_folder and self._history.may_remove(entry.path):
            self._history.remove(entry.path)
            return call.finish()
        is_spare = is_folder and self._is_in_history(entry) and self._history.may_make_folder(entry.path)
        is_free = self._bounds.may_move(entry.path) and not self._is_setting(entry.path)
        if not (is_free or is_spare or entry.path in self._shared_memory):
            if is_folder and self._bounds.may_read(entry.path) and os.listdir(entry.path):  # git tries each parent
                raise OSError(errno.ENOTEMPTY, "Directory not empty")
            self._leave_or_refuse(entry.path)
        self._notices.give(entry.path, "discarded")
        (os.rmdir if is_folder else os.unlink)(entry.name, dir_fd=entry.folder)
        self._shared_memory.discard(entry.path)
        return call.finish()

    def _change_metadata(self, call: SystemCall) -> None:
        """Landlock does not see these calls, so none is left to the kernel. Mounts bind the supervisor too."""
        name = call.text("path") if call.arguments.get("path") else ""
        is_link = name and (call.name == "lchown" or call.integer("flags") & AT_SYMLINK_NOFOLLOW)
        flags = os.O_PATH | (os.O_NOFOLLOW if is_link else 0)
        handle = f"/proc/self/fd/{call.hold(os.open(call.way_to(name), flags))}"
        path, status = call.path_behind(handle), os.stat(handle)
        if stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFBLK):  # only a terminal is the sandbox's own
            is_allowed = self._is_mounted and ("times" in call.arguments or path.startswith(_TERMINALS))
        else:
            is_open = self._bounds.may_write(path) or path in self._shared_memory or self._is_upkeep(call, path)
            is_allowed = is_open or (self._is_mounted and not within(path, self._bounds.append_only))
        if not is_allowed:
            self._refuse(path)
        if "mode" in call.arguments:
            self._change_mode(call, handle, path, status)
        elif "user" in call.arguments:
            os.chown(handle, call.integer("user"), call.integer("group"))
        else:
            times = call.memory("times", 32).ljust(32, b"\0") if call.arguments["times"] else None
            if libc.utimensat(AT_FDCWD, handle.encode(), times, 0) < 0:
                raise OSError(ctypes.get_errno(), "Cannot set the times")
        call.finish()

    def _change_mode(self, call: SystemCall, handle: str, path: str, status: os.stat_result) -> None:
        mode = call.integer("mode") & 0o7777
        if not self._is_mounted or within(path, self._projects):
            mode &= 0o3777 if stat.S_ISDIR(status.st_mode) else 0o1777  # no setuid program
        if mode != stat.S_IMODE(status.st_mode) and status.st_nlink and not self._bounds.is_own(path):
            self._notices.give(path, "intact")
            is_relinked = not os.path.lexists(path) and self._hard_links.may_write_all_names(status)  # by `ln` and `rm`
            if stat.S_ISREG(status.st_mode) and not is_relinked:
                self._hard_links.unshare(entry := call.entry_at(path))  # a copy may take its place
                held = call.hold(os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=entry.folder))
                handle = f"/proc/self/fd/{held}"
        os.chmod(handle, mode)

    def _give_status(self, call: SystemCall) -> None:
        """git knows an unchanged file by its status. By that of a mask, it could neither stash, rebase nor add all."""
        with suppress(OSError):
            if not self._masked_names.isdisjoint((name := call.text("path")).split("/")):
                folder, last = os.path.split(call.way_to(name))
                if status := self._statuses.get(path := os.path.join(os.path.realpath(folder), last)):
                    call.fill("status", status)
                    return call.finish()
                if within(os.path.dirname(path), self._statuses):  # root would find nothing there, and git commit that
                    return call.finish(errno.EACCES)
        return call.proceed()

    def _is_unused(self, entry: Entry) -> bool:
        """Whether it would be the first in its folder, which is not one that the person has opened."""
        return os.path.dirname(entry.path) not in self._projects and not os.listdir(f"/proc/self/fd/{entry.folder}")

    def _is_protected_file(self, entry: Entry) -> bool:
        is_in_sight = within(entry.path, self._bounds.write) and self._bounds.may_read(entry.path)
        return entry.kind == stat.S_IFREG and is_in_sight and not self._may_write(entry.path)

    def _is_in_history(self, entry: Entry) -> bool:
        return within(entry.path, self._bounds.append_only)

    def _is_upkeep(self, call: SystemCall, path: str) -> bool:
        """git touches an object that it has already, and sets modes in a repository that a group shares."""
        if not within(path, self._bounds.append_only) or "user" in call.arguments:
            return False
        return "times" in call.arguments or self._history.may_set_mode(path, call.integer("mode"))

    @cached_property
    def _history(self) -> AppendOnly:
        from harness_core.worker.confine.append_only import AppendOnly  # most sandboxes never need it

        return AppendOnly(self._bounds)

    def _is_routine(self, call: SystemCall, flags: int) -> bool:
        """Most opens are of libraries and of two devices. With nothing to record or to open, they are not looked up."""
        with suppress(OSError):
            path = call.text("path")
            if flags & seccomp.WRITING:
                return path in ("/dev/null", "/dev/tty")
            return within(path, self._plainly_readable) and "/../" not in path
        return False

    def _check_reading(self, entry: Entry) -> None:
        """Return only if the supervisor has to open it."""
        if entry.kind not in (stat.S_IFREG, stat.S_IFDIR) or self._is_kernels(entry.path):
            raise LeftToKernel
        if not self._bounds.may_read(entry.path):
            record.add(self._bounds.record, Refusal("read", entry.path))
            raise LeftToKernel
        if not (within(entry.path, self._partly_readable) or self._bounds.is_companion(entry.path)):
            raise LeftToKernel

    def _check_writing(self, entry: Entry, fate: Fate = "changed", *, is_folder: bool = False) -> None:
        """Return only if the supervisor has to make the change."""
        if self._bounds.is_own(entry.path):
            raise LeftToKernel
        if not self._may_write(entry.path, is_folder=is_folder):
            self._leave_or_refuse(entry.path)
        if not is_folder and holds(entry.path, self._bounds.frozen):
            self._refuse(entry.path)  # Python imports from an archive as from a folder
        self._notices.give(entry.path + "/" * is_folder, fate)

    def _check(self, path: str) -> None:
        if not self._may_write(path):
            self._refuse(path)

    def _check_arrival(self, path: str, kind: int) -> None:
        """A folder or a link stands for all that lies below it."""
        if self._is_temporary(path) or path in self._shared_memory:
            return
        if not self._bounds.may_move(path) or (kind in (stat.S_IFDIR, stat.S_IFLNK) and git.is_structure(path)):
            self._refuse(path)
        if kind != stat.S_IFDIR and holds(path, self._bounds.frozen):
            self._refuse(path)
        if kind == stat.S_IFLNK and self._bounds.is_companion(path):  # the person's program would write through it
            self._refuse(path)

    def _check_leaving(self, source: Entry, target: str) -> None:
        """Writes in the sandbox's own places are not checked, so what may have names outside must be copied there."""
        is_leaving = self._bounds.is_own(target) and not self._bounds.is_own(source.path)
        if is_leaving and may_hold_hard_links(source):
            raise OSError(errno.EXDEV, "Tools take this error as the cue to copy")

    def _check_contents(self, folder: Entry, target: str) -> None:
        """Refuse to let a folder that moves bring something protected to its place, or take it away from there."""
        held = f"/proc/self/fd/{folder.folder}/{folder.name}"
        if self._is_temporary(folder.path) and not self._is_temporary(target):
            if os.path.lexists(f"{held}/.git"):  # its copy would fail half-way
                self._refuse(f"{target}/.git")
            raise OSError(errno.EXDEV, "Nobody has checked what the folder holds")
        for place in (folder.path, target):
            below = (path[len(place) + 1 :] for path in self._bounds.frozen if within(path, [place]))
            if any(_may_lead_to(held, path) for path in below):
                self._refuse(place)
        guarded = [path for path in (folder.path, target) if self._is_setting(f"{path}/.harness")]
        if guarded and (found := settings.first_below(held)):
            self._refuse(f"{guarded[0]}/{found}")

    def _is_setting(self, path: str) -> bool:
        return settings.is_setting(path, self._projects) and not within(path, self._clones)

    def _may_write(self, path: str, *, is_folder: bool = False) -> bool:
        if self._is_temporary(path):
            return True
        if self._is_kernels(path):  # locks between processes are files there, and the sandbox gets only those it made
            if not self._is_mounted and os.path.dirname(path) == _SHARED_MEMORY and not os.path.lexists(path):
                self._shared_memory.add(path)
            return path in self._shared_memory and not is_folder
        return self._bounds.may_write(path) and not self._is_setting(path) and (is_folder or not git.is_run(path))

    def _is_temporary(self, path: str) -> bool:
        """Whether it is in a place of the sandbox's, from which nothing runs outside."""
        is_scratch = within(path, self._bounds.scratch) and not within(path, self._projects)
        return self._bounds.may_write(path) if is_scratch else self._bounds.is_own(path)

    def _is_kernels(self, path: str) -> bool:
        return within(path, _KERNEL) and not (within(path, [_SHARED_MEMORY]) and self._bounds.may_write(path))

    def _is_in_new_repository(self, path: str) -> bool:
        """Whether git would run what this file says, and the bounds do not freeze it."""
        return git.is_run(path) and self._bounds.may_write(path) and not self._may_write(path)

    def _leave_or_refuse(self, path: str) -> NoReturn:
        if self._is_kernels(path):
            raise LeftToKernel
        self._refuse(path)

    def _refuse(self, path: str) -> NoReturn:
        if path.startswith("/") and "/__pycache__" not in path:  # Python tries that beside every module, and goes on
            record.add(self._bounds.record, Refusal("protected" if within(path, self._bounds.write) else "write", path))
        raise PermissionError(errno.EACCES, "Outside the bounds")


def _fate_of(flags: int) -> Fate:
    """Of a file that is opened for writing."""
    if flags & os.O_TRUNC:
        return "discarded"
    return "intact" if flags & (os.O_ACCMODE | os.O_APPEND) in (os.O_RDONLY, os.O_WRONLY | os.O_APPEND) else "changed"


def _may_lead_to(folder: str, path: str) -> bool:
    """Whether the path is there below the folder, or something other than a folder is on the way to it."""
    with suppress(FileNotFoundError):
        for name in path.split("/"):
            if not stat.S_ISDIR(os.lstat(folder := f"{folder}/{name}").st_mode):
                break
        return True
    return False


def _unmasked(make: Callable[..., int | None], *arguments: object, **options: int) -> int:
    """Make a file with the caller's mode, whatever the supervisor's own umask."""
    umask = os.umask(0)
    try:
        return make(*arguments, **options) or 0
    finally:
        os.umask(umask)
