"""Whether a script plainly checks out a commit in which a protected file differs.

git would move the branch and leave that file as it was, for a later `git commit -a` to commit as a change.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness_core.errors import StorageError
from harness_core.features.modes.history import changes_in
from harness_core.sandbox.git import run_git
from harness_core.sandbox.protected import frozen
from harness_core.sandbox.repositories import git_folders
from harness_core.storage.walk import repository_of
from harness_core.worker.confine import settings
from harness_core.worker.confine.bounds import within


def protected_file_in(script: str, folders: Sequence[str]) -> str | None:
    for where, (name, *words) in changes_in(script, folders):
        commit = _commit_taken_by(name, words)
        if commit and where and (top := repository_of(Path(where))) and git_folders(top):
            paths = [f"{top}/{path}" for path in _differing(top, commit, is_merged=name == "merge")]
            closed = frozen(folders) if paths else ()
            for path in paths:
                if settings.is_setting(path, folders) or within(path, closed):
                    return os.path.relpath(path, folders[0])
    return None


def _commit_taken_by(name: str, words: list[str]) -> str | None:
    """The commit whose files a git command brings into the whole working tree."""
    if name not in ("switch", "checkout", "merge", "rebase") and not (name == "reset" and "--hard" in words):
        return None
    operands = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not re.match("-.", word) and not re.fullmatch(r"-[qtf]*[bBcCmsX]|--(?:create|message|orphan)", before)
    ]
    if len(operands) != 1 or "--" in words[:-1]:
        return None
    return "@{-1}" if operands == ["-"] else operands[0]


def _differing(top: Path, commit: str, *, is_merged: bool) -> list[str]:
    """Comparing two commits' names runs nothing that a repository's settings name, as long as git cannot fetch."""
    for name in (commit, f"origin/{commit}"):
        with suppress(StorageError, ValueError):
            options = "-r", "-z", "--name-only", "--ignore-submodules=all", *["--merge-base"] * is_merged
            arguments = "diff-tree", *options, "HEAD", name, "--"
            variables = {"GIT_ALLOW_PROTOCOL": ""}
            names = run_git(top / ".git", *arguments, error=StorageError, work_tree=top, variables=variables)
            return names.split("\0")[:-1]
    return []
