"""The contents that a repository already holds, so that a checkpoint need not copy its unchanged files.

git is never run in the person's repository, whose settings can run code. It is run in a folder of ours, which has a
copy of the index, reads the repository's objects, and defines no hook, filter or monitor.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from harness_core.cancel import CancelToken
from harness_core.errors import HarnessError, StorageError
from harness_core.sandbox.git import run_git
from harness_core.sandbox.places import text_of
from harness_core.sandbox.process import ended_by
from harness_core.sandbox.repositories import git_settings, values
from harness_core.storage.files import regular, storing

_CONVERTED = ":(exclude,attr:!filter !ident !working-tree-encoding)"
_SHA256 = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"


class IndexCopy:
    """A repository's index as it was when `own`, our git folder, was made from it."""

    def __init__(self, top: bytes, own: Path) -> None:
        self.top = top
        self.own = own
        self._listing = self._git("ls-files", "-z", "-v", "--stage")
        start, prefix = self._listing.find(b"\t") + 1, top + b"/"
        self.files = {prefix + line[start:]: line for line in self._listing.split(b"\0")[:-1]}
        """Each tracked path's line: `TAG MODE OBJECT STAGE<tab>PATH`."""
        self.differing: Collection[bytes] = self.files
        """The tracked paths whose bytes may not be those of their objects: all, until `compare` has succeeded."""

    @classmethod
    def of(cls, top: bytes, own: Path) -> IndexCopy | None:
        """None if the repository has no index that git can read, so that its files must be copied."""
        import shutil  # it brings three compression libraries

        private, common = index_and_objects(top)
        with storing(own):
            for folder in ("objects/info", "refs", "info"):
                (own / folder).mkdir(parents=True)
            (own / "HEAD").write_text("ref: refs/heads/main\n")
            (own / "objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
            (own / "info/attributes").write_bytes(os.fsencode(text_of(common / "info/attributes")))
            if re.search(r"(?im)^[ \t]*objectformat\s*=\s*sha256", text_of(common / "config")):
                (own / "config").write_text(_SHA256)
        with suppress(OSError, StorageError):
            for index in (private / "index", *private.glob("sharedindex.*")):
                shutil.copy2(index, own)  # git judges by the index's time whether to trust an entry
            return cls(top, own)
        return None

    @cached_property
    def folders(self) -> set[bytes]:
        """Those that lead to a tracked file."""
        found, folders = set[bytes](), {path.rpartition(b"/")[0] for path in self.files}
        while folders:
            found |= folders
            folders = {folder.rpartition(b"/")[0] for folder in folders} - found
        return found

    def compare(self, cancel: CancelToken) -> None:
        with suppress(HarnessError, OSError), ended_by(cancel):
            names = self._git("diff", "-z", "--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules=all")
            if self._has_attributes:
                names += self._git("ls-files", "-z", "--", _CONVERTED)
            unchecked = re.findall(rb"\0[^H][^\t]*\t([^\0]*)", b"\0" + self._listing)  # such as assume-unchanged
            self.differing = [self.top + b"/" + name for name in (*names.split(b"\0")[:-1], *unchecked)]

    def mixed(self, size_of: Callable[[bytes], int]) -> Iterator[bytes]:
        """The files with line ends of both kinds, which git may hold with line feeds alone."""
        settings = git_settings(index_and_objects(self.top)[1]).values()
        if not (self._has_attributes or any(values("autocrlf", text) for text in settings)):
            return
        objects = b"\n".join(line.split()[2] for line in self.files.values()).decode()
        with suppress(StorageError):
            held = self._git("cat-file", "--buffer", "--batch-check=%(objectsize)", input=objects).splitlines()
            for path, size_held in zip(self.files, held, strict=False):
                if (size := size_of(path)) and size_held != b"%d" % size:
                    with suppress(OSError), open(path, "rb", opener=regular) as file:
                        content = file.read(size)
                        yield from [path] * (content.count(b"\n") != content.count(b"\r\n"))

    def read(self, files: Sequence[tuple[bytes, int]]) -> list[bytes | None]:
        """The content of each path, as it was when it had that size. None if the repository no longer has it."""
        wanted = b"".join(self.files[path].split()[2] + b"\n" for path, _ in files)
        try:
            output = self._git("cat-file", "--batch", input=wanted.decode()) + b"\n"
        except StorageError:
            return [None] * len(files)
        found: list[bytes | None] = []
        start = 0
        for _, size in files:
            header = output[start : (end := output.index(b"\n", start) + 1)].split()
            start = end + int(header[2]) + 1 if len(header) == 3 else end
            content = output[end : start - 1]
            if len(content) != size:  # git keeps a text with line feeds alone
                content = content.replace(b"\n", b"\r\n")
            found.append(content if len(header) == 3 and len(content) == size else None)
        return found

    @property
    def _has_attributes(self) -> bool:
        return b".gitattributes\0" in self._listing or bool((self.own / "info/attributes").stat().st_size)

    def _git(self, *arguments: str, input: str = "") -> bytes:
        top = Path(os.fsdecode(self.top))
        work_tree = None if arguments[0] == "cat-file" else top
        return os.fsencode(run_git(self.own, *arguments, error=StorageError, work_tree=work_tree, input=input))


def index_and_objects(top: bytes) -> tuple[Path, Path]:
    """The git folders in which a checkout has each. They differ in a linked worktree."""
    private = Path(os.fsdecode(top), ".git")
    if link := text_of(private).removeprefix("gitdir:").strip():
        private = private.parent / link
    return private, (private / text_of(private / "commondir").strip()).resolve()  # the checkout may be deleted
