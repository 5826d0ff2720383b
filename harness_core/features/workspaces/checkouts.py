"""Making a checkout in an empty folder, and keeping snapshots in a backup repository."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness_core.errors import Refused
from harness_core.features.workspaces.snapshot import IGNORES, CheckoutSnapshot, git, scratch_repository
from harness_core.sandbox.git import AS_COMMITTED

_FETCH = ("fetch", "--quiet", "--no-recurse-submodules")


def clone(url: str, ref: str | None, folder: Path) -> None:
    here = _started(url, folder)
    here(*_FETCH, "--tags", "origin", remote=True)
    if not here("for-each-ref", "--count=1"):  # a new repository, with no commit yet
        here("symbolic-ref", "HEAD", f"refs/heads/{ref or 'main'}")
        return
    if ref is None:
        here("remote", "set-head", "origin", "--auto", remote=True)
        ref = here("symbolic-ref", "refs/remotes/origin/HEAD").removeprefix("refs/remotes/origin/")
    try:
        here("switch", "--quiet", "--", ref)
    except Refused:  # it is not a branch
        here("switch", "--quiet", "--detach", _commit(here, ref))


class Backup(NamedTuple):
    """A checkout's place in the backup repository. Under `prefix` are its latest `snapshot` and its `refs/`."""

    url: str
    prefix: str

    def latest(self) -> str | None:
        return next((id for id, name in self._listed() if name == f"{self.prefix}/snapshot"), None)

    def save(self, snapshot: CheckoutSnapshot, replacing: str | None) -> None:
        """Push a snapshot. This fails, and changes nothing, if another machine has saved since `replacing`."""
        tip = f"{self.prefix}/snapshot"
        push = ("push", "--quiet", "--atomic", "--prune", "--no-follow-tags", "--recurse-submodules=no")
        refs = (f"+refs/*:{self.prefix}/refs/*", f"{snapshot.id}:{tip}")
        lease = f"--force-with-lease={tip}:{replacing or ''}"
        git(snapshot.repository, *push, lease, "--", self.url, *refs, remote=True)

    def restore(self, origin: str, folder: Path) -> str:
        """Make the checkout in an empty folder, and return the id of its snapshot."""
        here, tip = _started(origin, folder), "refs/restoring/snapshot"
        refs = (f"+{self.prefix}/refs/*:refs/*", f"{self.prefix}/snapshot:{tip}")
        here(*_FETCH, "--no-tags", "--update-head-ok", "--", self.url, *refs, remote=True)
        id, parent, branch = here("log", "-1", "--format=%H %P %s", tip).split(" ", 2)
        here("update-ref", "-d", tip)
        attributes = folder / ".git/info/attributes"
        attributes.write_text(AS_COMMITTED)
        here("read-tree", "--reset", "-u", id)
        attributes.unlink()
        if branch.startswith("refs/heads/"):
            here("symbolic-ref", "HEAD", branch)
            with suppress(Refused):  # the origin may have no such branch
                here("branch", "--quiet", f"--set-upstream-to=origin/{branch.removeprefix('refs/heads/')}")
        else:
            here("update-ref", "--no-deref", "HEAD", parent)
        forced = here("ls-files", "-z", "--cached", "--ignored", *IGNORES)
        here("read-tree", parent or "--empty")
        if forced:  # or the next snapshot would leave out those that no commit has
            here("--literal-pathspecs", "add", "-fN", "--pathspec-from-file=-", "--pathspec-file-nul", input=forced)
        return id

    def delete(self) -> None:
        if deletions := [f":{name}" for _, name in self._listed()]:
            with scratch_repository() as repository:
                git(repository, "push", "--quiet", "--", self.url, *deletions, remote=True)

    def _listed(self) -> list[list[str]]:
        with scratch_repository() as repository:
            listing = git(repository, "ls-remote", "--refs", "--", self.url, f"{self.prefix}/*", remote=True)
        found = [line.split("\t") for line in listing.split("\n") if line]
        return [entry for entry in found if entry[1].startswith(f"{self.prefix}/")]


def _started(origin: str, folder: Path) -> Callable[..., str]:
    here = partial(git, folder / ".git", work_tree=folder)
    here("init", "--quiet", "--template=")
    here("remote", "add", "origin", origin)
    (folder / ".git/info").mkdir()
    return here


def _commit(here: Callable[..., str], ref: str) -> str:
    try:
        return here("rev-parse", "--verify", f"{ref}^{{commit}}")
    except Refused:  # such as refs/pull/7/head
        here(*_FETCH, "--", "origin", ref, remote=True)
        return "FETCH_HEAD"
