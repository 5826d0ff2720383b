"""Whether a script's git commands would change a protected file, which the sandbox would stop them at half way.

A checkout would move the branch and leave that file as it was, for a later `git commit -a` to commit as a change.
A stash would take the other changes away, and could not be popped.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from harness_core.errors import StorageError
from harness_core.features.modes.git_history import GitCommand
from harness_core.sandbox.git import git_records
from harness_core.sandbox.places import text_of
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


def protected_file_in(changes: Sequence[GitCommand], folders: Sequence[str]) -> str | None:
    closed = frozen(folders) if changes else ()

    def is_protected(path: str) -> bool:
        return settings.is_setting(path, folders) or within(path, closed)

    first_stash = next((change for change in changes if change.name == "stash"), None)  # a later one pops this
    for change in changes:
        where, name, args = change
        if where and (top := repository_of(Path(where))) and git_folders(top):
            with suppress(StorageError, ValueError):
                paths = _stashed(top, args, is_protected) if change is first_stash else _checked_out(top, name, args)
                if path := next(filter(is_protected, paths), None):
                    return os.path.relpath(path, folders[0])
    return None


def _checked_out(top: Path, name: str, words: list[str]) -> list[str]:
    """The files that differ in the commit which a git command brings into the whole working tree."""
    operands = _operands(words)
    if name not in _COMPARED_WITH or (name == "reset" and "--hard" not in words):
        return []
    if name == "pull":  # as far as it has been fetched
        commit = "/".join(operands) if len(operands) == 2 else "@{upstream}"
    elif len(operands) == 1 and "--" not in words[:-1]:
        commit = "@{-1}" if operands == ["-"] else operands[0]
    else:
        return []
    with suppress(StorageError):
        return _differing(top, *_COMPARED_WITH[name], commit)
    return _differing(top, *_COMPARED_WITH[name], f"origin/{commit}")


def _stashed(top: Path, words: list[str], is_wanted: Callable[[str], bool]) -> list[str]:
    """The files that `git stash` takes away or brings back. Nothing if it names its paths."""
    action, *operands = _operands(words) or ["push"]
    if action in ("pop", "apply"):
        stash = re.sub(r"^\d+$", r"stash@{\g<0>}", operands[0] if operands else "0")
        return _differing(top, f"{stash}^", stash)
    if action != "save" and (action != "push" or operands):
        return []
    has_untracked = any(re.fullmatch(r"-(?=\w*[ua])\w*+|--include-untracked|--all", word) for word in words)
    names = git_records(top, "ls-files", "-z", "--cached", *["--others", "--exclude-standard"] * has_untracked)
    entries = (entry.partition("\t") for entry in git_records(top, "ls-tree", "-r", "-z", "HEAD"))
    ids = dict.fromkeys(names, "") | {name: facts.split()[2] for facts, _, name in entries}
    return [path for name, id in ids.items() if is_wanted(path := f"{top}/{name}") and not _has_content(path, id)]


def _has_content(path: str, id: str) -> bool:
    """Whether a file is the blob with this id. `git status` would tell too, but it runs the repository's filters."""
    import hashlib  # it loads OpenSSL

    content = os.fsencode(os.readlink(path) if os.path.islink(path) else text_of(path))
    blobs = (b"blob %d\0%s" % (len(form), form) for form in (content, content.replace(b"\r\n", b"\n")))
    ids = (digest(blob).hexdigest() for blob in blobs for digest in (hashlib.sha1, hashlib.sha256))
    return id in ids or (os.path.isdir(path) and not os.path.islink(path))  # a stash leaves a submodule alone


def _differing(top: Path, *commits: str) -> list[str]:
    options = "-r", "-z", "--name-only", "--no-commit-id", "--ignore-submodules=all"
    return [f"{top}/{name}" for name in git_records(top, "diff-tree", *options, *commits, "--")]


def _operands(words: Sequence[str]) -> list[str]:
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not re.match("-.", word) and not re.fullmatch(r"-[qtfuk]*[bBcCmsX]|--(?:create|message|orphan)", before)
    ]
