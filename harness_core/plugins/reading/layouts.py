"""Which files count in each kind of folder, and who reads them."""

import os
from collections.abc import Collection
from pathlib import Path

from harness_core.errors import PluginError
from harness_core.plugins import formats
from harness_core.plugins.formats import python
from harness_core.plugins.plugin import Description
from harness_core.plugins.reading import extensions, tree
from harness_core.plugins.reading.scanner import Layout


def select(folder: Path, layout: Layout, sealed: bool, only: str) -> tree.Selection:
    if only:
        if (folder / only).is_symlink() or not only.isprintable():
            raise PluginError(f"{only!r} must be a regular file with a plain name, not a link.")
        return tree.Selection([only], [])
    if sealed:
        return tree.select(folder, tree.as_sealed)
    if layout == "workspace":
        return _workspace_files(folder)
    return tree.select(folder, None if layout == "project" else tree.as_wheel)


def describe(folder: Path, layout: Layout, files: Collection[str]) -> Description:
    match layout:
        case "project":
            return describe_project(folder, files)
        case "loose":
            return extensions.describe_loose(files)
        case "workspace":
            return extensions.describe_workspace(folder, files)
        case "dependencies":
            return Description("dependencies", import_paths=(".",))
        case "packages":
            return extensions.describe_packages(folder, files, describe_project)


def describe_project(folder: Path, files: Collection[str]) -> Description:
    if info := python.wheel_info(files):
        return python.describe_wheel(folder, files, info)
    return formats.describe(folder, files)


def _workspace_files(folder: Path) -> tree.Selection:
    """No ignore rule applies, so that a guard which a person keeps out of git still counts."""

    def verdict(entry: os.DirEntry[str]) -> bool:
        if os.path.dirname(entry.path) == str(folder):
            return entry.name in (extensions.FOLDER, extensions.SETTINGS)
        return tree.as_source(entry) is not False

    return tree.select(folder, verdict)
