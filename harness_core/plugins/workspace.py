"""Where a working folder's `.harness/`, `.pi/` and `.claude/` are. All have the same ids, and keys of their own."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
from blake3 import blake3

from harness_core.plugins.tree import Layout
from harness_core.storage.walk import project_folders

WORKSPACE = "workspace"
PI_WORKSPACE = "pi-workspace"
CLAUDE_WORKSPACE = "claude-workspace"


class Kind(msgspec.Struct, frozen=True):
    """A folder that is a plugin if it holds one of the `marks`, and how it and its packages are read."""

    folder: str
    marks: tuple[str, ...]
    layouts: tuple[Layout, Layout]

    def tops(self, cwd: Path) -> list[Path]:
        """Where it may lie, nearest first. Claude Code's files are only the working folder's, and not the person's."""
        if self.folder != ".":
            return project_folders(cwd)[::-1]
        return [] if cwd == Path(os.path.expanduser("~")) else [cwd]


KINDS = {
    WORKSPACE: Kind(".harness", ("extensions", "settings.toml"), ("workspace", "packages")),
    PI_WORKSPACE: Kind(".pi", ("extensions", "settings.json"), ("pi-workspace", "pi-packages")),
    CLAUDE_WORKSPACE: Kind(".", (".claude", ".mcp.json"), ("claude-workspace", "packages")),
}
"""By id."""


def find(cwd: Path) -> Iterator[tuple[str, Path]]:
    """Of each kind, the nearest with something for a plugin, from the working folder up to its repository's top."""
    for id, kind in KINDS.items():
        for place in (top / kind.folder for top in kind.tops(cwd)):
            if any(os.path.lexists(f"{place}/{mark}") for mark in kind.marks):
                yield id, place
                break


def site_of(place: Path) -> str:
    return blake3(os.fsencode(place)).hexdigest(12)


def keys_for(id: str, cwd: Path) -> list[str]:
    """The keys that an id could stand for in a working folder, whether or not their plugins are still there."""
    if id not in KINDS:
        return [id]
    return [f"{id}@{site_of(folder / KINDS[id].folder)}" for folder in KINDS[id].tops(cwd)]
