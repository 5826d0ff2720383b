"""Where a working folder's `.harness/`, `.pi/` and `.claude/` are. All have the same ids, and keys of their own."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
from blake3 import blake3

from harness_core.plugins.plugin import Layout
from harness_core.storage.walk import project_folders

WORKSPACE = "workspace"
PI_WORKSPACE = "pi-workspace"
CLAUDE_WORKSPACE = "claude-workspace"


class WorkspaceKind(msgspec.Struct, frozen=True):
    """A folder that is a plugin if it holds one of the `marks`, and how it and its packages are read."""

    folder: str
    marks: tuple[str, ...]
    layouts: tuple[Layout, Layout]

    def tops(self, project: list[Path]) -> list[Path]:
        """Where it may lie, nearest first. Claude Code's files in the home folder are no project's."""
        return [top for top in reversed(project) if self.folder != "." or top != Path(os.path.expanduser("~"))]


KINDS = {
    WORKSPACE: WorkspaceKind(".harness", ("extensions", "settings.toml"), ("workspace", "packages")),
    PI_WORKSPACE: WorkspaceKind(".pi", ("extensions", "settings.json"), ("pi-workspace", "pi-packages")),
    CLAUDE_WORKSPACE: WorkspaceKind(".", (".claude", ".mcp.json"), ("claude-workspace", "packages")),
}
"""By id."""


def find(project: list[Path]) -> Iterator[tuple[str, Path]]:
    """Each that may be a plugin, nearest first. `project` runs from its top to the working folder."""
    for id, kind in KINDS.items():
        for top in kind.tops(project):
            if any(os.path.lexists(f"{top}/{kind.folder}/{mark}") for mark in kind.marks):
                yield id, top / kind.folder


def project_of(key: str, cwd: Path) -> Path:
    """A plugin's CLAUDE_PROJECT_DIR: the working folder or, for a repository's own hooks, the folder that has them."""
    tops = project_folders(cwd) if key.startswith(f"{CLAUDE_WORKSPACE}@") else ()
    return next((top for top in tops if key.endswith(site_of(top))), cwd)


def site_of(place: Path) -> str:
    return blake3(os.fsencode(place)).hexdigest(12)


def keys_for(id: str, cwd: Path) -> list[str]:
    """The keys that an id could stand for in a working folder, whether or not their plugins are still there."""
    if id not in KINDS:
        return [id]
    return [f"{id}@{site_of(folder / KINDS[id].folder)}" for folder in KINDS[id].tops(project_folders(cwd))]
