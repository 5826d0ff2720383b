"""Where a working folder's `.harness/` is. Every repository's has the one id, and a key of its own."""

import os
from collections.abc import Iterator
from pathlib import Path

from blake3 import blake3

from harness_core.storage.walk import project_folders

WORKSPACE = "workspace"


def find(cwd: Path) -> Path | None:
    """The nearest `.harness/` with something for a plugin, from the working folder up to its repository's top."""
    for place in _places(cwd):
        if os.path.lexists(f"{place}/extensions") or os.path.lexists(f"{place}/settings.toml"):
            return place
    return None


def site_of(place: Path) -> str:
    return blake3(os.fsencode(place)).hexdigest(12)


def keys_for(id: str, cwd: Path) -> list[str]:
    """The keys that an id could stand for in a working folder, whether or not their plugins are still there."""
    return [f"{id}@{site_of(place)}" for place in _places(cwd)] if id == WORKSPACE else [id]


def _places(cwd: Path) -> Iterator[Path]:
    return (folder / ".harness" for folder in reversed(project_folders(cwd)))
