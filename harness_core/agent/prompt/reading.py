"""Reading files into a prompt, such as `AGENTS.md`. That happens without any tool call or approval."""

import os
from pathlib import Path

from harness_core.errors import StorageError
from harness_core.host.guarded_files import GuardedFiles
from harness_core.storage.frontmatter import read_text
from harness_core.storage.roots import Roots, inside
from hookspecs import ToolError


def stays_in(path: str | Path, boundary: Path | None) -> bool:
    """Whether a path leads to the boundary's own content. A repository's `.git` can hold credentials."""
    if boundary is None:
        return True
    real, top = os.path.realpath(path), os.path.realpath(boundary)
    return inside(real, top) and ".git" not in real[len(top) :].lower().split("/")


def read_within(path: Path, boundary: Path | None, roots: Roots) -> str:
    """A text file that links neither out of the boundary nor to the harness's private files. Else `StorageError`."""
    if not stays_in(real := os.path.realpath(path), boundary):
        raise StorageError(f"{path} is not read: it is a link that leaves the files of {boundary}.")
    if Path(real).parent != roots.data / "config" or not real.endswith(".md"):
        try:
            GuardedFiles(roots, path.parent, lambda _: False).open(real).close()
        except ToolError as error:
            raise StorageError(f"Cannot read {path}. {error}") from error
    return read_text(real)
