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

_COMPARED_WITH: dict[str, list[str]] = {
    **{name: ["HEAD"] for name in ("switch", "checkout", "reset", "rebase")},
    **{name: ["--merge-base", "HEAD"] for name in ("merge", "pull")},
    **{name: [] for name in ("cherry-pick", "revert")},
}
"""For each git command, what `diff-tree` compares its commit with. With nothing, that is the commit's parent."""


def protected_file_in(script: str, folders: Sequence[str]) -> str | None:
    for where, (name, *words) in changes_in(script, folders):
        commit = _commit_taken_by(name, words)
        if commit and where and (top := repository_of(Path(where))) and git_folders(top):
            paths = [f"{top}/{path}" for path in _differing(top, commit, name)]
            closed = frozen(folders) if paths else ()
            for path in paths:
                if settings.is_setting(path, folders) or within(path, closed):
                    return os.path.relpath(path, folders[0])
    return None


def _commit_taken_by(name: str, words: list[str]) -> str | None:
    """The commit whose files a git command brings into the whole working tree."""
    if name not in _COMPARED_WITH or (name == "reset" and "--hard" not in words):
        return None
    operands = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not re.match("-.", word) and not re.fullmatch(r"-[qtf]*[bBcCmsX]|--(?:create|message|orphan)", before)
    ]
    if name == "pull":  # as far as it has been fetched
        return "/".join(operands) if len(operands) == 2 else "@{upstream}"
    if len(operands) != 1 or "--" in words[:-1]:
        return None
    return "@{-1}" if operands == ["-"] else operands[0]


def _differing(top: Path, commit: str, command: str) -> list[str]:
    """Comparing two commits' names runs nothing that a repository's settings name, as long as git cannot fetch."""
    for name in (commit, f"origin/{commit}"):
        with suppress(StorageError, ValueError):
            options = "-r", "-z", "--name-only", "--no-commit-id", "--ignore-submodules=all"
            arguments = "diff-tree", *options, *_COMPARED_WITH[command], name, "--"
            variables = {"GIT_ALLOW_PROTOCOL": ""}
            names = run_git(top / ".git", *arguments, error=StorageError, work_tree=top, variables=variables)
            return names.split("\0")[:-1]
    return []
