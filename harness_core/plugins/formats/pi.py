"""The data parts of a Pi package. Its extensions and its npm scripts never run."""

import posixpath
from collections.abc import Iterator
from typing import Any

from harness_core.plugins.formats.bundle import Bundle, is_skill, listed, text
from harness_core.plugins.plugin import Description

MANIFEST = "package.json"

_KINDS = ("extensions", "skills", "prompts", "themes")
_SCRIPTS = (".ts", ".js", ".mts", ".mjs", ".cjs", ".tsx")


def is_declared(bundle: Bundle) -> bool:
    """A package.json says that it is Pi's; many a skill has one only for its scripts."""
    if MANIFEST not in bundle.files:
        return False
    package = bundle.json(MANIFEST)
    return isinstance(package.get("pi"), dict) or "pi-package" in listed(package.get("keywords"))


def has_usual_folders(bundle: Bundle) -> bool:
    tops = _KINDS if MANIFEST in bundle.files else ("extensions", "prompts")
    return any(path.startswith(tuple(f"{top}/" for top in tops)) for path in bundle.files)


def describe(bundle: Bundle) -> Description:
    package = bundle.json(MANIFEST) if MANIFEST in bundle.files else {}
    table = (
        package["pi"]
        if isinstance(package.get("pi"), dict)
        else {kind: [kind] for kind in _KINDS if bundle.below(kind)}
    )
    extensions, skills, prompts, themes = (dict(_chosen(bundle, kind, table)) for kind in _KINDS)
    everywhere = {path for place in set(skills.values()) for path in bundle.skills_in(place)}
    homes = tuple(posixpath.dirname(path) + "/" for path in skills if is_skill(path))
    for path, place in skills.items():
        # Besides folders, Pi takes the Markdown files at the top of a place as skills.
        loose = _is_page(path) and place in (path, posixpath.dirname(path)) and not path.startswith(homes)
        if path in everywhere or loose or (is_skill(path) and path == place):
            bundle.add_skills([path])
    for path in filter(_is_page, prompts):
        bundle.add_markdown("prompt", path)
    if scripts := [path for path in extensions if path.endswith(_SCRIPTS)]:
        bundle.problems.append(f"Its JavaScript and TypeScript extensions cannot run here: {_some(scripts)}.")
    if themes:
        bundle.problems.append(f"Its themes are made for Pi's terminal, and are not used: {_some(list(themes))}.")
    name, version, summary = (text(package.get(key)) for key in ("name", "version", "description"))
    return bundle.described(name, version=version, summary=summary)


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


def _is_page(path: str) -> bool:
    return path.lower().endswith(".md") and posixpath.basename(path).lower() != "readme.md"


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:20]) + (f" and {len(paths) - 20} more" if len(paths) > 20 else "")
