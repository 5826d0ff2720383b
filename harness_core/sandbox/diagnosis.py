"""Finding what a command was refused from its error messages, since mounts and Landlock tell the host nothing."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness_core.sandbox import places
from harness_core.storage.walk import repository_of
from harness_core.worker.confine.bounds import Bounds, within
from harness_core.worker.confine.record import Refusal

ACCESS_ERROR = (
    r"(?im)^.*(?:No such file|Permission denied|Read-only file|not permitted|ENOENT|EACCES|EROFS|busy|write permission|"
    r"unsupported file type|can only add regular files|as an exclude file|unable to access|Is a directory|"
    r"Failed to query).*$"
)
"""From the second line on, these are git's, bash's and uv's words for what stands in for a hidden file."""
_READ_ONLY = "Read-only|EROFS|write permission"
_NOT_CHECKED_OUT = r"unable to (?:unlink old|create file) .*: Read-only"
_NOT_RUN = r"bash: (?:line \d+: )?([^\s/]*+/\S+): (?:\S+: bad interpreter: )?Permission denied"
_NO_POINTER = r"could not write to '(.+/\.git)': Bad file descriptor"
"""git's words when it makes a worktree or checks out a submodule. The supervisor keeps a new `.git` file empty."""
_PATH_IN_TEXT = r"""[^\s'"\u2018\u2019`:,()=\[\]<>]+"""
"""Any word may be one, and lead out of sight through a link."""


def refusals_in(output: str, cwd: str, bounds: Bounds) -> Iterator[Refusal]:
    """The paths in the last error messages that lie out of bounds."""
    yield from (Refusal("protected", os.path.join(cwd, name)) for name in re.findall(_NO_POINTER, output))
    if re.search(_NOT_CHECKED_OUT, output) and (top := repository_of(Path(cwd))) and not bounds.may_write(str(top)):
        yield Refusal("write", str(top))
    for line in re.findall(ACCESS_ERROR, output)[-20:]:
        yield from (Refusal("read", path) for path in bounds.hidden if os.path.relpath(path, cwd) in line)
        if re.search(_READ_ONLY, line) and not bounds.may_write(cwd):
            yield Refusal("write", cwd)
        words = re.findall(_PATH_IN_TEXT, re.sub(r"https?://\S+", "", line))[:40]
        for word in [word for word in words if "/" in word or os.path.islink(os.path.join(cwd, word))][:4]:
            with suppress(OSError, ValueError):
                if refusal := _refusal_of(os.path.realpath(os.path.join(cwd, word)), word, line, bounds):
                    yield refusal


def programs_not_run(output: str) -> list[Refusal]:
    return [Refusal("exec", name) for name in re.findall(_NOT_RUN, output)]


def _refusal_of(path: str, word: str, line: str, bounds: Bounds) -> Refusal | None:
    """`word` is how the `line` spells the path. At its start, it is the name of the program that complains."""
    if path == "/" or within(path, ["/dev", "/proc"]):
        return None
    if not bounds.may_read(path) and os.path.exists(path):
        return Refusal("read", path)
    if re.search(_READ_ONLY, line) and not bounds.may_write(path) and not line.startswith(word):
        return Refusal("protected" if within(path, bounds.write) else "write", path)
    folder, is_missing = os.path.dirname(path), re.search("No such|ENOENT", line) and not bounds.may_read(path)
    if is_missing and os.path.isdir(folder) and folder not in ("/", "/tmp", places.home()):
        return Refusal("read", folder)
    return None
