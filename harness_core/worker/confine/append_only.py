"""Git folders that take new commits and lose none, whatever program writes them.

Git writes each file under a temporary name and then renames it. So temporary files are free, and the rename is judged:
an object must have the content that its name stands for, and a branch may only move on from its commit.
Of the stashes, a sandbox may drop only those that it made.
"""

import os
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import BufferedRandom
from typing import BinaryIO

from harness_core.worker.confine.bounds import Bounds, within

_ID = r"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_TEMPORARY = r".+\.lock|(?:index|[\w-]+\.lock)\.stash\.\d+|objects/(?:\w\w/)?tmp_obj_\w+|lfs/tmp/\w+"
_NOTES = (
    r"(?:COMMIT|TAG)_EDITMSG|SQUASH_MSG|MERGE_(?:MSG|MODE|RR)|AUTO_MERGE|(?:ORIG|MERGE|REVERT|CHERRY_PICK)_HEAD|"
    r"rr-cache/\w+/[\w.]+"
)
"""What git keeps about the work in hand."""
_FOLDERS = (
    r"objects/\w\w|(?:logs/)?refs/(?:heads|tags)/.+|logs(?:/refs(?:/heads)?)?|rr-cache(?:/\w+)?|"
    r"lfs(?:/\w+(?:/\w\w){0,2})?"
)
_LOGS = r"logs/(?:HEAD|refs/stash|refs/(?:heads|tags)/.+)"
_REFERENCES = r"refs/stash|refs/(?:heads|tags)/.+(?<!\.lock)"
_STASH = r"(?:logs/)?refs/stash"
_BLOCK = 1 << 16
_MOST_LOGS = 16
_PATIENCE = 10
_LONGEST_LOG = 64 << 20


class AppendOnly:
    """Says what a sandbox may do in the git folders of `Bounds.append_only`. Paths are free of links."""

    def __init__(self, bounds: Bounds) -> None:
        self._folders = sorted(bounds.append_only, key=len, reverse=True)
        self._otherwise = bounds._replace(frozen=tuple(set(bounds.frozen) - {*self._folders}))
        self._made: dict[str, int] = {}
        """The sandbox's temporary files, with their inodes. Any other may be that of a git which is trusted."""
        self._own_stashes: set[str] = set()
        self._logs: deque[tuple[str, BinaryIO]] = deque()

    def may_make_folder(self, path: str) -> bool:
        return self._is(path, _FOLDERS)

    def may_change(self, path: str) -> bool:
        """Whether a file that exists may be written or removed."""
        with suppress(OSError):
            return self._is(path, _NOTES) or self._made.get(path) == os.lstat(path).st_ino
        return False

    def open(self, path: str, flags: int, mode: int) -> int | None:
        """A new descriptor to write with, or None to refuse."""
        if self._is(path, _LOGS) and not self._is(path, _TEMPORARY):
            return self._log(path) if flags & os.O_APPEND else None
        if self.may_change(path):
            return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode)
        if not self._is(path, _TEMPORARY):
            return None
        opened = os.open(path, flags | os.O_CREAT | os.O_EXCL, mode)
        self._made[path] = os.fstat(opened).st_ino
        return opened

    def may_set_mode(self, path: str, mode: int) -> bool:
        names, needed = (_FOLDERS, 0o700) if os.path.isdir(path) else (_LOGS, 0o600)
        return self.may_change(path) or (self._is(path, names) and mode & needed == needed)

    def may_remove(self, path: str) -> bool:
        if not self._is(path, _STASH):
            return self.may_change(path)
        folder = self._place(path)[0]
        return {*_stashes(folder), _value_of(folder, "refs/stash")} - {None} <= self._own_stashes

    def remove(self, path: str) -> None:
        os.unlink(path)
        self._made.pop(path, None)
        self._write_logs()

    def rename(self, old: str, new: str) -> bool:
        """Whether it was allowed, and so done."""
        if not (old in self._made and self.may_change(old)):
            return False
        is_temporary = self._is(new, _TEMPORARY) and (self.may_change(new) or not os.path.lexists(new))
        if is_temporary or self._is(new, f"index|{_NOTES}"):
            os.rename(old, new)
            inode = self._made.pop(old)
            if is_temporary:
                self._made[new] = inode
            return True
        copy = f"{old}-{os.urandom(8).hex()}.lock"  # whoever wrote the file may still have it open
        try:
            with open(old, "rb") as source, open(copy, "x+b") as target:
                target.writelines(iter(partial(source.read, _BLOCK), b""))
                os.fchmod(target.fileno(), os.fstat(source.fileno()).st_mode & 0o666)
                target.seek(0)
                is_allowed = self._only_adds(target, new)
            if is_allowed:
                os.rename(copy, new)
                self.remove(old)
        finally:
            self._drop_logs()
            with suppress(FileNotFoundError):
                os.unlink(copy)
        return is_allowed

    def _only_adds(self, file: BufferedRandom, path: str) -> bool:
        folder, name = self._place(path)
        if re.fullmatch(r"objects/[0-9a-f]{2}/[0-9a-f]+", name):
            return _is_object(file, name.removeprefix("objects/").replace("/", ""))
        if re.fullmatch(r"lfs/objects/\w\w/\w\w/\w+", name):
            import hashlib

            return hashlib.file_digest(file, "sha256").hexdigest() == os.path.basename(name)
        if name == "logs/refs/stash":
            return _stashes(folder) <= _logged(file.read(_LONGEST_LOG)) | self._own_stashes
        value = file.read(_BLOCK).decode("latin-1")
        if name == "HEAD":
            return bool(re.fullmatch(rf"(?:{_ID}|ref: refs/heads/\S+)\n", value))
        if not (re.fullmatch(_REFERENCES, name) and re.fullmatch(rf"{_ID}\n", value)):
            return False
        old, new = _value_of(folder, name), value.strip()
        if name == "refs/stash":
            return old is None or old in _stashes(folder) | self._own_stashes
        return old is None or old == new or (name.startswith("refs/heads/") and _descends(folder, new, old))

    def _log(self, path: str) -> int:
        """A pipe, since a file could be cut short. Its lines are added once their reference has been changed."""
        if len(self._logs) >= _MOST_LOGS:
            self._logs.popleft()[1].close()
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._logs.append((path, open(reader, "rb")))  # noqa: SIM115
        return writer

    def _write_logs(self) -> None:
        for path, lines in self._logs:
            with suppress(OSError), open(path, "ab") as log:
                added = (lines.read(_BLOCK) or b"").rpartition(b"\n")[0]
                if self._is(path, _STASH):
                    folder = self._place(path)[0]
                    self._own_stashes |= _logged(added) - _stashes(folder)
                log.write(added and added + b"\n")
        self._drop_logs()

    def _drop_logs(self) -> None:
        while self._logs:
            self._logs.pop()[1].close()

    def _is(self, path: str, names: str) -> bool:
        return bool(re.fullmatch(names, self._place(path)[1]))

    def _place(self, path: str) -> tuple[str, str]:
        """The git folder, and the name in it or in one of its worktrees. The name is empty for any other path."""
        folder = next((each for each in self._folders if within(path, [each])), None)
        if folder is None or not self._otherwise.may_write(path):
            return "", ""
        return folder, re.sub(r"^worktrees/[^/]+/(?!refs/|objects/|logs/refs/|lfs/)", "", path[len(folder) + 1 :])


def _is_object(file: BinaryIO, id: str) -> bool:
    import hashlib  # it loads OpenSSL, and `git status` comes here only to refresh the index

    digest, stream = hashlib.sha256() if len(id) == 64 else hashlib.sha1(), zlib.decompressobj()
    with suppress(zlib.error):
        while not stream.unused_data and (block := file.read(_BLOCK)):
            digest.update(stream.decompress(block))
        return stream.eof and not stream.unused_data and digest.hexdigest() == id
    return False


def _value_of(folder: str, reference: str) -> str | None:
    with suppress(FileNotFoundError), open(f"{folder}/{reference}", "rb") as loose:
        return loose.read(_BLOCK).decode("latin-1").strip()
    ending = os.fsencode(f" {reference}\n").lower()  # some file systems ignore case
    with suppress(FileNotFoundError), open(f"{folder}/packed-refs", "rb") as packed:
        return next((line.split()[0].decode() for line in packed if line.lower().endswith(ending)), None)
    return None


def _stashes(folder: str) -> set[str]:
    with suppress(FileNotFoundError), open(f"{folder}/logs/refs/stash", "rb") as log:
        return _logged(log.read())
    return set()


def _logged(lines: bytes) -> set[str]:
    return set(re.findall(rf"(?m)^{_ID} ({_ID}) [^\n\0]*> \d+ [+-]\d{{4}}", lines.decode("latin-1")))


def _descends(folder: str, new: str, old: str) -> bool:
    """A fast-forward may pass many commits, in packs, so the system's git is asked about one."""
    if old in _parents(folder, new):
        return True
    import subprocess

    command = ["git", f"--git-dir={folder}", "--no-replace-objects", "merge-base", "--is-ancestor", old, new]
    variables = {"PATH": os.defpath, "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
    with suppress(OSError, subprocess.TimeoutExpired):
        is_id = re.fullmatch(_ID, old)
        return bool(is_id) and subprocess.run(command, env=variables, timeout=_PATIENCE).returncode == 0
    return False


def _parents(folder: str, id: str) -> Iterator[str]:
    """The parents of a commit that has just been made, and so is in no pack."""
    with suppress(OSError, zlib.error), open(f"{folder}/objects/{id[:2]}/{id[2:]}", "rb") as file:
        start = zlib.decompressobj().decompress(file.read(_BLOCK), _BLOCK).decode("latin-1")
        if head := re.match(rf"commit \d+\0tree {_ID}\n((?:parent {_ID}\n)*)", start):
            yield from head[1].split()[1::2]
