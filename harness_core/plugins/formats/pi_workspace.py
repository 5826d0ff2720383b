"""A working folder's `.pi/`: its extensions, and the packages that its settings name, as one plugin."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness_core.errors import PluginError
from harness_core.plugins import tree
from harness_core.plugins.formats import MAX_PACKAGES, packages_in, pi
from harness_core.plugins.formats.bundle import Bundle, listed
from harness_core.plugins.formats.pi_code import with_code
from harness_core.plugins.plugin import Description, combined
from harness_core.plugins.workspace import PI_WORKSPACE

FOLDER = "extensions"
SETTINGS = "settings.json"


def select(folder: Path) -> tree.Selection:
    """Dependencies are fetched, and those that lie there never believed."""

    def verdict(entry: os.DirEntry[str]) -> bool:
        if os.path.dirname(entry.path) == str(folder):
            return entry.name in (FOLDER, SETTINGS, pi.MANIFEST)
        return entry.name != "node_modules" and tree.as_unignored(entry)

    return tree.select(folder, verdict)


def describe(bundle: Bundle) -> Description:
    """Of its settings only `packages` is used."""
    settings = bundle.json(SETTINGS) if SETTINGS in bundle.files else {}
    if len(packages := tuple(dict.fromkeys(_sources(bundle, settings)))) > MAX_PACKAGES:
        raise PluginError(f".pi/{SETTINGS} may list at most {MAX_PACKAGES} packages.")
    if settings.get("extensions"):
        bundle.problems.append(f"`extensions` in .pi/{SETTINGS} is not used. List them under `packages`.")
    about = Description(PI_WORKSPACE, "This folder's .pi/", dependencies=packages)
    about = with_code(about, bundle, pi.entries_in(bundle, FOLDER), None)
    return about.replace(node_modules=_node_modules(bundle)) if about.entries else about


def describe_packages(bundle: Bundle) -> Description:
    """The packages that its settings name, as one plugin."""
    whole = Description("packages")
    for prefix, _, part in packages_in(bundle):
        if part.has_code and not part.needs_node:
            raise PluginError(f"{part.id} is no Pi package.", "Install it by itself: harness plugins install SOURCE")
        whole = combined(whole, prefix.rstrip("/"), part)
    return whole


def _sources(bundle: Bundle, settings: dict[str, Any]) -> Iterator[str]:
    for entry in listed(settings.get("packages")):
        source = entry.get("source") if isinstance(entry, dict) else entry
        if not isinstance(source, str):
            raise PluginError(f"`packages` in .pi/{SETTINGS} must be a list of sources.")
        if isinstance(entry, dict) and "extensions" in entry:
            bundle.problems.append(f"{source[:200]} is left out: only a whole package's extensions can be loaded.")
        else:
            is_relative = ":" not in source and not source.startswith(("/", "~"))
            yield f"./{posixpath.normpath(f'.pi/{source}')}" if is_relative else source


def _node_modules(bundle: Bundle) -> dict[str, str]:
    """Its extensions share one `node_modules`."""
    wanted: dict[str, str] = {}
    for path in sorted(path for path in bundle.files if posixpath.basename(path) == pi.MANIFEST):
        for name, version in pi.dependencies_of(bundle.json(path)).items():
            if wanted.setdefault(name, version) != version:
                raise PluginError(f"Its extensions ask for two versions of {name}: {wanted[name]} and {version}.")
    return wanted
