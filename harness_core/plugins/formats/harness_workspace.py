"""A working folder's `.harness/` with its packages, and the loose files that are laid out like it."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec

from harness_core.errors import PluginError
from harness_core.plugins import tree
from harness_core.plugins.formats import MAX_PACKAGES, packages_in
from harness_core.plugins.formats.bundle import Bundle
from harness_core.plugins.formats.python_code import with_replacements
from harness_core.plugins.plugin import Description, Permissions, combined, fallback_id
from harness_core.plugins.trust import looks_like_guard
from harness_core.plugins.workspace import WORKSPACE
from harness_core.storage.text import read_toml

FOLDER = "extensions"
SETTINGS = "settings.toml"

_ENTRY = re.compile(rf"{FOLDER}/([^_./][^/]*)(?:\.py|/__init__\.py)")


def select(folder: Path) -> tree.Selection:
    def verdict(entry: os.DirEntry[str]) -> bool:
        if os.path.dirname(entry.path) == str(folder):
            return entry.name in (FOLDER, SETTINGS)
        return tree.as_unignored(entry)

    return tree.select(folder, verdict)


def describe_loose(bundle: Bundle) -> Description:
    if len(entries := _entries(bundle.files)) != 1:
        raise PluginError("A loose plugin is one .py file.")
    id = fallback_id(entries[0].removeprefix(FOLDER))
    return with_replacements(Description(id, id, entries=entries, import_paths=(".",)), bundle)


def describe(bundle: Bundle) -> Description:
    """Of its settings only `packages` is read, so they can grant nothing and switch nothing off."""
    shown = f".harness/{SETTINGS}"
    settings = (
        read_toml(bundle.folder / SETTINGS, dict[str, Any], PluginError, shown) if SETTINGS in bundle.files else {}
    )
    try:
        packages = msgspec.convert(settings.pop("packages", ()), tuple[str, ...])
    except msgspec.ValidationError as error:
        raise PluginError(f"`packages` in {shown} must be a list of sources.") from error
    if len(packages) > MAX_PACKAGES:
        raise PluginError(f"{shown} may list at most {MAX_PACKAGES} packages.")
    if ignored := ", ".join(sorted(settings.keys() - {"version"})):
        bundle.problems.append(f"{shown} can only list packages, so this is ignored: {ignored[:200]}.")
    description = Description(
        WORKSPACE,
        "This folder's .harness/",
        entries=_entries(bundle.files),
        import_paths=(".", FOLDER),
        dependencies=tuple(dict.fromkeys(packages)),
    )
    return with_replacements(description, bundle)


def describe_packages(bundle: Bundle) -> Description:
    """A workspace's packages as one plugin. What they ask for is told, and not granted."""
    whole = Description("packages", import_paths=(".",))
    for prefix, own, part in packages_in(bundle):
        if part.needs_node:
            fix = "Install it by itself, or list it in .pi/settings.json."
            bundle.problems.append(f"The JavaScript of {part.id} is not run. {fix}")
            part, own = Description(part.id, contributions=part.contributions), ()
        _check_package(part)
        if part.permissions != Permissions():
            asked = msgspec.json.encode(part.permissions).decode()
            fix = f"To allow that, run: harness plugins grant {WORKSPACE} PERMISSION=VALUE"
            bundle.problems.append(f"{part.id} asks for {asked} and gets none of it. {fix}")
        guard = part.guard or looks_like_guard(bundle.folder / prefix, own)
        whole = combined(whole, prefix, part.replace(guard=guard))
    return whole


def _check_package(package: Description) -> None:
    """Refuse a package that needs a folder, or a place in the secret store, of its own."""
    has_secret = any(setting.type == "secret" for setting in package.settings.values())
    if has_secret or package.entry_arguments or any(item.kind == "app" for item in package.contributions):
        raise PluginError(
            f"{package.id} has command hooks, an MCP server or a secret, so it cannot be a workspace's package.",
            "Install it by itself: harness plugins install SOURCE",
        )


def _entries(files: Collection[str]) -> tuple[str, ...]:
    """Each is imported from a package, so that `secrets.py` is not taken for the standard module of that name."""
    names = sorted({match[1] for match in map(_ENTRY.fullmatch, files) if match})
    for name in names:
        if not re.fullmatch(r"[^.:]+", name):
            raise PluginError(f"{FOLDER}/{name}.py cannot be imported: rename it without '.' or ':'.")
    return tuple(f"{FOLDER}.{name}" for name in names)
