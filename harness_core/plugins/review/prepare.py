"""Preparing a review, from a plugin's sealed copy and the one that was last trusted."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from harness_core.plugins import node_modules, scripts, tree
from harness_core.plugins.grants import Grants
from harness_core.plugins.plugin import Plugin
from harness_core.plugins.records import record_of, versions_in
from harness_core.plugins.review import MAX_FINDINGS, Changes, Difference, Review
from harness_core.plugins.review.diffs import compare
from harness_core.plugins.review.findings import findings_in
from harness_core.plugins.sealed import SealedCopies
from harness_core.plugins.trust import Trust
from harness_core.redaction import without_credentials
from harness_core.sandbox.gaps import plugin_gaps


def review(plugin: Plugin, cwd: Path, copies: SealedCopies, trust: Trust, grants: Grants) -> Review:
    sealed, record = copies.copy_of(plugin), record_of(plugin)
    assert sealed.hash and sealed.path
    about, last = sealed.description, trust.trusted.get(plugin.key)
    earlier = copies.stored(plugin, last.hash) if last and last.hash != sealed.hash else None
    sources = [record.source.pinned if record.source else str(plugin.path), *(each.pinned for each in record.packages)]
    named, files = scripts.named_by(sealed, cwd), _files(sealed)[0]
    held = grants.of(plugin)
    return Review(
        id=plugin.id,
        version=about.version,
        trust=trust.state(plugin),
        hash=scripts.joint_hash(sealed.hash, named),
        path=str(sealed.path),
        sources=tuple(map(without_credentials, sources)),
        files=tuple(files),
        dependencies=_versions(sealed),
        permissions=about.permissions,
        grants=held.granted,
        revoked=held.revoked,
        replaces=about.replaces,
        scripts=tuple(sorted(named)),
        cautions=about.cautions,
        findings=findings_in(sealed.path, files, MAX_FINDINGS),
        problems=about.problems,
        unconfined=tuple(plugin_gaps()),
        changes=_changes(earlier, sealed) if earlier else None,
        new_powers=tuple(trust.new_powers(sealed)),
    )


def _changes(old: Plugin, new: Plugin) -> Changes:
    assert old.path and old.hash and new.path
    (old_own, old_libraries), (new_own, new_libraries) = _files(old), _files(new)
    dependencies = _differences(_versions(old), _versions(new))
    permissions = _differences(_powers(old), _powers(new))
    if not dependencies:  # then nothing explains a change in their files, and it is shown in full
        old_own, new_own, old_libraries, new_libraries = old_own + old_libraries, new_own + new_libraries, [], []
    return Changes(
        old.description.version,
        old.hash,
        dependencies,
        permissions,
        tuple(compare(old.path, old_own, new.path, new_own)),
        sum(1 for _ in compare(old.path, old_libraries, new.path, new_libraries, room=0)),
    )


def _powers(plugin: Plugin) -> dict[str, Any]:
    about = plugin.description
    return {**msgspec.to_builtins(about.permissions), "replaces": about.replaces or None}


def _versions(sealed: Plugin) -> dict[str, str]:
    if (folder := sealed.dependencies) is None:
        return {}
    homes = (folder, *sorted(folder.glob(f"{tree.PACKAGES}/*")))
    return versions_in(folder) | {name: version for home in homes for name, version in node_modules.versions_in(home)}


def _files(sealed: Plugin) -> tuple[list[str], list[str]]:
    """The plugin's files, with those of a workspace's packages, and the files of its libraries."""
    inside = tree.select(sealed.dependencies, tree.as_wheel).files if sealed.dependencies else []
    packages = f"{tree.DEPENDENCIES}/{tree.PACKAGES}/"
    paths = [f"{tree.DEPENDENCIES}/{path}" for path in inside]
    own = [*sealed.files, *(path for path in paths if path.startswith(packages) and "/node_modules/" not in path)]
    return own, sorted(set(paths).difference(own))


def _differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> tuple[Difference, ...]:
    names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    return tuple(Difference(name, before.get(name), after.get(name)) for name in names)
