"""All that a checkout holds, as one commit. The agent wrote its git settings, so git is never run inside it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from harness_core.errors import Refused
from harness_core.sandbox.git import AS_COMMITTED, run_git
from harness_core.storage.files import storing
from harness_core.storage.walk import walk

git = partial(run_git, error=Refused)

IGNORES = "--exclude-standard", "--exclude=!/attachments/**"
"""What git ignores, but for attachments, which go with the workspace."""
_FIXED = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "harness", "EMAIL": "harness@localhost", "DATE": "2000-01-01T00:00:00Z"}.items()
}
"""So that the same work always has the same id."""
_READ_BY_GIT = (".gitignore", ".gitattributes")
_UNFINISHED = ("refs/stash", "logs/refs/stash", "rebase-merge", "rebase-apply", "MERGE_HEAD", "worktrees", "modules")


@contextmanager
def scratch_repository(inside: Path | None = None) -> Iterator[Path]:
    with storing(inside or gettempdir()), TemporaryDirectory(prefix="harness-git-", dir=inside) as folder:
        git(Path(folder), "init", "--quiet", "--bare", "--template=")
        (Path(folder) / "info").mkdir()
        (Path(folder) / "info/attributes").write_text(AS_COMMITTED)
        yield Path(folder)


class CheckoutSnapshot:
    """The commit `id` has the files as its tree and HEAD as its parent. Its message names the branch, then each ref.

    It is made in `repository`, a scratch one that borrows the checkout's objects and takes copies of its refs.
    """

    def __init__(self, repository: Path, checkout: Path) -> None:
        self.repository = repository
        self._checkout = checkout
        self._git = partial(git, repository, work_tree=checkout)
        (repository / "objects/info/alternates").write_bytes(bytes(checkout / ".git/objects") + b"\n")
        branch, refs = self._refs()
        head = refs.pop("HEAD", None)
        self._base = head or self._git("mktree", input="")
        listing = "".join(f"create {name} {id}\n" for name, id in refs.items())
        self._git("update-ref", "--stdin", input=listing)
        self._git("read-tree", self._base)
        # What is deleted goes first, since git refuses to look at a path whose folder has become a link.
        deleted = self._git("diff-files", "-z", "--name-only", "--diff-filter=D", "--ignore-submodules")
        self._git("update-index", "--force-remove", "-z", "--stdin", input=deleted)
        paths = self._git("ls-files", "-z", "--cached").split("\0")[:-1]
        if forced := self._forced().difference(paths):
            paths += forced.intersection(self._git("ls-files", "-z", "--others").split("\0"))
        paths += self._others()
        self._has_nested = any(path.endswith("/") for path in paths)
        files = "".join(f"{path}\0" for path in paths if not path.endswith("/"))
        self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=files)
        commit = ("commit-tree", *(("-p", head) if head else ()), self._git("write-tree"))
        self.id = self._git(*commit, input=f"{branch}\n\n{listing}", variables=_FIXED)

    def is_whole(self) -> bool:
        """False if the checkout has more: ignored files, other repositories, staged changes, a stash or a merge."""
        own = self._checkout / ".git"
        if self._has_nested or any((own / name).exists() for name in _UNFINISHED):
            return False
        entries = self._git("ls-files", "-z", "--stage").split("\0")
        submodules = (self._checkout / entry.partition("\t")[2] for entry in entries if entry.startswith("160000"))
        staged = ("diff-index", "--cached", "--name-only", self._base)
        return not (
            any(folder.is_dir() and any(folder.iterdir()) for folder in submodules)
            or self._others("--ignored", "--directory", "--no-empty-directory")
            or self._git(*staged, variables={"GIT_INDEX_FILE": str(own / "index")})
        )

    def _refs(self) -> tuple[str, dict[str, str]]:
        """The checkout's branch and refs, through `ls-remote`, which does not trust the repository's settings."""
        branch, refs = "HEAD", {}
        for line in self._git("ls-remote", "--symref", "--", str(self._checkout / ".git")).split("\n"):
            value, _, name = line.partition("\t")
            if name == "HEAD" and value.startswith("ref: "):
                branch = value.removeprefix("ref: ")
            elif name and name != "refs/stash" and not name.endswith(("^{}", "/HEAD")) and " " not in value:
                refs[name] = value
        return branch if "HEAD" in refs else self._unborn_branch(), refs

    def _unborn_branch(self) -> str:
        """The branch that HEAD names, which has no commit yet. One that is only damaged must not pass for that."""
        own = self._checkout / ".git"
        named = (own / "HEAD").is_file() and re.fullmatch(rb"ref: (refs/heads/\S+)\s*", (own / "HEAD").read_bytes())
        if not named or (own / os.fsdecode(named[1])).is_file():
            raise Refused(f"{self._checkout} is not on any commit.")
        return os.fsdecode(named[1])

    def _others(self, *options: str) -> list[str]:
        """The untracked files."""
        return self._git("ls-files", "-z", "--others", *IGNORES, *options).split("\0")[:-1]

    def _forced(self) -> set[str]:
        """The ignored files in the checkout's own index, as after `git add -f`."""
        with suppress(Refused):  # a damaged index must not stop the backup
            index = {"GIT_INDEX_FILE": str(self._checkout / ".git/index")}
            return set(self._git("ls-files", "-z", "--cached", "--ignored", *IGNORES, variables=index).split("\0")[:-1])
        return set()


@contextmanager
def snapshot_of(checkout: Path, scratch: Path) -> Iterator[CheckoutSnapshot]:
    """Files are copied into `scratch`. A kill leaves them there, so it must be deleted with the session."""
    for entry in walk(str(checkout), lambda entry: entry.name != ".git" and (entry.name in _READ_BY_GIT or None)):
        if entry.name in _READ_BY_GIT and Path(entry.path).is_fifo():
            raise Refused(f"{entry.path} is a pipe, on which git would wait for ever.")
    with scratch_repository(scratch) as repository:
        yield CheckoutSnapshot(repository, checkout)
