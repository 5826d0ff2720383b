"""All that a person should see before trusting a plugin. Its strings are the plugin's own, so show them as text."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from harness_core.plugins.installing.record import record_of, versions_in
from harness_core.plugins.plugin import Permissions, Plugin
from harness_core.plugins.reading import extensions, tree
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.trusting import scripts
from harness_core.plugins.trusting.changes import FileChange as FileChange
from harness_core.plugins.trusting.changes import compare
from harness_core.plugins.trusting.trust import TrustState
from harness_core.sandbox.process import without_credentials
from hookspecs.frozen import Frozen


class Difference(Frozen, frozen=True):
    """Of a dependency's version, or of a permission. Null is its absence."""

    name: str
    before: Any
    after: Any


Change = Difference


class Changes(Frozen, frozen=True):
    """Since the copy that was last trusted, which had this `version` and `hash`."""

    version: str
    hash: str
    dependencies: tuple[Difference, ...]
    permissions: tuple[Difference, ...]
    files: tuple[FileChange, ...]
    dependency_files: int
    """How many files of the dependencies differ and are not among `files`, because their versions changed."""


class Review(Frozen, frozen=True, kw_only=True):
    """What trusting a plugin would let run. `path` is a sealed copy of exactly the bytes that `hash` stands for."""

    id: str
    version: str
    trust: TrustState
    hash: str
    path: str
    sources: tuple[str, ...]
    files: tuple[str, ...]
    dependencies: dict[str, str]
    """The exact version of each, direct or not."""
    permissions: Permissions
    grants: Permissions
    """What the person has granted besides. It stays through an update."""
    revoked: Permissions
    """What the person has taken back of `permissions`."""
    scripts: tuple[str, ...]
    """The scripts in the working folder that its commands name. `hash` stands for them too, as they are now."""
    cautions: tuple[str, ...]
    problems: tuple[str, ...]
    unconfined: tuple[str, ...] = ()
    """What this system cannot keep a plugin from doing."""
    changes: Changes | None
    """Null if no earlier copy was trusted, or it is no longer there."""


def review(registry: PluginRegistry, plugin: Plugin, cwd: Path) -> Review:
    sealed, trust, record = registry.sealed.copy_of(plugin), registry.trust.read(), record_of(plugin)
    assert sealed.hash
    about, last = sealed.description, trust.trusted.get(plugin.key)
    earlier = registry.sealed.stored(plugin, last.hash) if last and last.hash != sealed.hash else None
    sources = [record.source.pinned if record.source else str(plugin.path), *(each.pinned for each in record.packages)]
    named = scripts.named_by(about, cwd)
    return Review(
        id=plugin.id,
        version=about.version,
        trust=trust.state(plugin),
        hash=scripts.joint_hash(sealed.hash, named),
        path=str(sealed.path),
        sources=tuple(map(without_credentials, sources)),
        files=tuple(_files(sealed)[0]),
        dependencies=versions_in(sealed.dependencies),
        permissions=about.permissions,
        grants=registry.grants.of(plugin.key),
        revoked=registry.grants.revoked(plugin),
        scripts=tuple(sorted(named)),
        cautions=about.cautions,
        problems=about.problems,
        changes=_changes(earlier, sealed) if earlier else None,
    )


def _changes(old: Plugin, new: Plugin) -> Changes:
    assert old.path and old.hash and new.path
    (old_own, old_libraries), (new_own, new_libraries) = _files(old), _files(new)
    dependencies = _differences(versions_in(old.dependencies), versions_in(new.dependencies))
    permissions = _differences(*(msgspec.to_builtins(each.description.permissions) for each in (old, new)))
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


def _files(sealed: Plugin) -> tuple[list[str], list[str]]:
    """The plugin's files, with those of a workspace's packages, and the files of its libraries."""
    inside = tree.select(sealed.dependencies, tree.as_wheel).files if sealed.dependencies else []
    packages = f"{tree.DEPENDENCIES}/{extensions.PACKAGES}/"
    paths = [f"{tree.DEPENDENCIES}/{path}" for path in inside]
    own = [*sealed.files, *(path for path in paths if path.startswith(packages))]
    return own, [path for path in paths if not path.startswith(packages)]


def _differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> tuple[Difference, ...]:
    names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    return tuple(Difference(name, before.get(name), after.get(name)) for name in names)
