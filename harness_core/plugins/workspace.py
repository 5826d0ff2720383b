"""Where a working folder's `.harness/` and `.pi/` are. Every repository's have the same ids, and keys of their own."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from harness_core.plugins.tree import Layout
from harness_core.storage.walk import project_folders

WORKSPACE = "workspace"
PI_WORKSPACE = "pi-workspace"


class Kind(NamedTuple):
    """A folder that is a plugin if it holds one of the `marks`, and how it and its packages are read."""

    folder: str
    marks: tuple[str, ...]
    layouts: tuple[Layout, Layout]


KINDS = {
    WORKSPACE: Kind(".harness", ("extensions", "settings.toml"), ("workspace", "packages")),
    PI_WORKSPACE: Kind(".pi", ("extensions", "settings.json"), ("pi-workspace", "pi-packages")),
}
"""By id."""


def find(cwd: Path) -> Iterator[tuple[str, Path]]:
    """Of each kind, the nearest with something for a plugin, from the working folder up to its repository's top."""
    folders = project_folders(cwd)[::-1]
    for id, (name, marks, _) in KINDS.items():
        if top := next((top for top in folders if any(os.path.lexists(f"{top}/{name}/{m}") for m in marks)), None):
            yield id, top / name


def site_of(place: Path) -> str:
    return blake3(os.fsencode(place)).hexdigest(12)


def keys_for(id: str, cwd: Path) -> list[str]:
    """The keys that an id could stand for in a working folder, whether or not their plugins are still there."""
    if id not in KINDS:
        return [id]
    return [f"{id}@{site_of(folder / KINDS[id].folder)}" for folder in reversed(project_folders(cwd))]
