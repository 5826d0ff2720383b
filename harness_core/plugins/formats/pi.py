"""A Pi package. `worker.adapters.pi_extensions` runs its extensions; its npm scripts never run."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from harness_core.errors import PluginError
from harness_core.plugins.formats import PI_INDEXES, PI_KINDS, has_pi_index
from harness_core.plugins.formats.bundle import Bundle, is_page, is_skill, listed, npm_dependencies, some, text
from harness_core.plugins.formats.pi_code import SCRIPTS, with_code
from harness_core.plugins.manifest import Manifest, with_manifest
from harness_core.plugins.plugin import Description
from harness_core.plugins.requirements import needs_building
from harness_core.plugins.tree import steps

MANIFEST = "package.json"

_SUPPLIED = re.compile(r"@(?:earendil-works|mariozechner)/pi-(?:ai|agent-core|coding-agent|tui)|(?:@sinclair/)?typebox")
"""Pi's loader gives these to every extension, so they are never fetched."""


class _Ours(Manifest, frozen=True):
    """The `harness` key: what `harness.toml` may hold, and a file of event hooks."""

    hooks: str | None = None


def describe(bundle: Bundle) -> Description:
    package = bundle.json(MANIFEST) if MANIFEST in bundle.files else {}
    table = package["pi"] if isinstance(package.get("pi"), dict) else _usual_places(bundle, package)
    scripts, skills, prompts, themes = (dict(_chosen(bundle, kind, table)) for kind in PI_KINDS)
    entries = (path for place in dict.fromkeys(scripts.values()) for path in entries_in(bundle, place))
    extensions = [path for path in dict.fromkeys(entries) if path in scripts]
    if table.get("extensions") and not extensions and (script := _build_script(package)):
        raise needs_building(f"its extensions are missing until {script[:200]!r} has made them", "a built package")
    _add_skills(bundle, skills)
    for path in filter(is_page, prompts):
        bundle.add_markdown("prompt", path)
    if themes:
        bundle.problems.append(f"Its themes are made for Pi's terminal, and are not used: {some(list(themes))}.")
    name, version, summary = (text(package.get(key)) for key in ("name", "version", "description"))
    about, hooks = Description(bundle.id_for(name), version=version, summary=summary), None
    if "harness" in package:
        ours = _ours(bundle, package["harness"])
        about, hooks = with_manifest(about, ours), ours.hooks
    about = with_code(about, bundle, extensions, hooks)
    return about.replace(node_modules=dependencies_of(package)) if about.entries else about


def _usual_places(bundle: Bundle, package: dict[str, Any]) -> dict[str, list[str]]:
    """What stands for the `pi` table of a package that has none."""
    table = {kind: [kind] for kind in PI_KINDS if bundle.below(kind)}
    if "extensions" not in table and "harness" not in package and has_pi_index(bundle):
        table["extensions"] = ["."]
    return table


def _add_skills(bundle: Bundle, chosen: dict[str, str]) -> None:
    """Besides folders, Pi takes the Markdown files at the top of a place as skills."""
    in_folders = {path for place in set(chosen.values()) for path in bundle.skills_in(place)}
    homes = {posixpath.dirname(path) for path in chosen if is_skill(path)}
    for path, place in chosen.items():
        is_loose = is_page(path) and place in (path, posixpath.dirname(path)) and homes.isdisjoint(steps(path))
        if path in in_folders or is_loose or (is_skill(path) and path == place):
            bundle.add_skills([path])


def entries_in(bundle: Bundle, place: str) -> list[str]:
    """The extensions that Pi would load of a file or a folder. The folder's other files are what those import."""

    def own(folder: str) -> list[str]:
        manifest = posixpath.join(folder, MANIFEST)
        table = bundle.json(manifest).get("pi") if manifest in files else None
        named = listed(table.get("extensions")) if isinstance(table, dict) else []
        paths = (posixpath.normpath(posixpath.join(folder, path)) for path in named if isinstance(path, str))
        indexes = (posixpath.join(folder, name) for name in PI_INDEXES)
        return [path for path in paths if path in files] or [path for path in indexes if path in files][:1]

    if not (files := set(bundle.below(place))):
        return [place] if place.endswith(SCRIPTS) else []
    top = "" if place == "." else f"{place}/"
    children = sorted({top + path.removeprefix(top).partition("/")[0] for path in files} - {f"{top}node_modules"})
    visible = (child for child in children if not child.startswith(f"{top}.") and not child.endswith(".d.ts"))
    return own(top) or [
        path
        for child in visible
        for path in ([child] if child in files and child.endswith((".ts", ".js")) else own(child))
    ]


def dependencies_of(package: dict[str, Any]) -> dict[str, str]:
    return {name: version for name, version in npm_dependencies(package).items() if not _SUPPLIED.fullmatch(name)}


def _ours(bundle: Bundle, table: object) -> _Ours:
    try:
        ours = msgspec.convert(table, _Ours)
    except msgspec.ValidationError as error:
        raise PluginError(f'The "harness" key of {MANIFEST} is wrong: {error}.') from error
    if ours.hooks is not None and posixpath.normpath(ours.hooks) not in bundle.files:
        raise PluginError(f"Its hooks file {ours.hooks[:200]} is not among its files, or .gitignore hides it.")
    return ours.replace(hooks=ours.hooks and posixpath.normpath(ours.hooks))


def _build_script(package: dict[str, Any]) -> str:
    scripts = package.get("scripts")
    steps = ("build", "prepare", "prepack", "postinstall") if isinstance(scripts, dict) else ()
    return next((text(package["scripts"][step]) for step in steps if step in package["scripts"]), "")


def _chosen(bundle: Bundle, kind: str, table: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each file that the paths and globs of one kind choose, with the place that it was found in."""
    patterns = [pattern for pattern in listed(table.get(kind)) if isinstance(pattern, str)]
    unwanted = {
        path
        for pattern in patterns
        if pattern.startswith("!")
        for place in _matching(bundle, pattern[1:], anchored=False)
        for path in (place, *bundle.below(place))
    }
    for pattern in (pattern for pattern in patterns if not pattern.startswith("!")):
        is_glob = any(character in pattern for character in "*?[")
        for place in _matching(bundle, pattern) if is_glob else filter(None, [bundle.inside(pattern, kind)]):
            yield from ((path, place) for path in bundle.below(place) or [place] if path not in unwanted)


def _matching(bundle: Bundle, pattern: str, *, anchored: bool = True) -> list[str]:
    """The outermost files and folders that a glob matches."""
    from harness_core.storage.globs import spec_of

    try:
        spec = spec_of(["/" * anchored + posixpath.normpath(pattern)])
    except ValueError:
        bundle.problems.append(f"The pattern {pattern!r} in {MANIFEST} is malformed, and is not used.")
        return []
    found = set()
    for path in spec.match_files(bundle.files):
        while (parent := posixpath.dirname(path)) and spec.match_file(parent):
            path = parent
        found.add(path)
    return sorted(found)
