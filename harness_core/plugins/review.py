"""All that a person should see before trusting a plugin. Its strings are the plugin's own, so show them as text."""

import difflib
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from importlib.util import decode_source
from pathlib import Path, PurePath
from typing import Any, Literal

import msgspec

from harness_core.plugins import node_modules, scripts, tree
from harness_core.plugins.grants import Grants
from harness_core.plugins.lockfile import record_of, versions_in
from harness_core.plugins.plugin import Finding, Permissions, Plugin
from harness_core.plugins.sealed import Sealed
from harness_core.plugins.trust import Trust, TrustState
from harness_core.sandbox.gaps import plugin_gaps
from harness_core.sandbox.process import without_credentials
from hookspecs.frozen import Frozen

MAX_FILE = 512 << 10
MAX_FILE_LINES = 5_000
MAX_LINES = 20_000
MAX_FINDINGS = 100
"""Of each kind."""
_INSTRUCTING = ("skill", "prompt", "rule", "agent")


class FileChange(Frozen, frozen=True):
    """`diff` holds the lines of a unified diff, as the plugin wrote them. `note` is ours, and says what they do not."""

    path: str
    status: Literal["added", "removed", "changed"]
    diff: tuple[str, ...] = ()
    note: str = ""
    complete: bool = True
    """Whether the diff and the note tell all of the change."""


def compare(
    old: Path, old_files: Collection[str], new: Path, new_files: Collection[str], room: int = MAX_LINES
) -> Iterator[FileChange]:
    """Code comes first, so that no amount of other text can use up the `room`, in lines, for it."""
    before, after = set(old_files), set(new_files)
    for path in sorted(before | after, key=lambda path: (not path.endswith(".py"), path)):
        pair = old / path if path in before else None, new / path if path in after else None
        if pair[0] and pair[1] and _same(pair[0], pair[1]):
            continue
        change = _change(path, *pair, room)
        room -= len(change.diff)
        yield change


def _same(old: Path, new: Path) -> bool:
    import filecmp

    if old.is_symlink() or new.is_symlink():
        return _kind(old) == _kind(new)
    return _kind(old) == _kind(new) and filecmp.cmp(old, new, shallow=False)


def _kind(path: Path) -> str:
    if path.is_symlink():
        return f"a link to {os.readlink(path)}"
    return "executable" if path.stat().st_mode & stat.S_IXUSR else "not executable"


def _change(path: str, old: Path | None, new: Path | None, room: int) -> FileChange:
    if new is None:
        return FileChange(path, "removed", *_shown(old, None, room)[:2])
    diff, note, complete = _shown(old, new, room)
    if _kind(new) != (_kind(old) if old else "not executable"):
        note = ", ".join(filter(None, (f"now {_kind(new)}", note)))
    elif old and complete and not diff:
        note = "only line endings or the encoding differ"
    return FileChange(path, "changed" if old else "added", diff, note, complete)


def _shown(old: Path | None, new: Path | None, room: int) -> tuple[tuple[str, ...], str, bool]:
    if room <= 0:
        return (), "not shown: the diff is too long", False
    try:
        before, after = _lines(old), _lines(new)
    except ValueError, SyntaxError, LookupError:
        return (), "not shown: it is not text", False
    if before is None or after is None:
        return (), "not shown: it is too long", False
    return tuple(difflib.unified_diff(before, after, lineterm=""))[2:], "", True


def _lines(path: Path | None) -> list[str] | None:
    """Python source is decoded as Python will decode it, so that an odd `coding` line hides nothing."""
    if path is None or path.is_symlink():
        return []
    if path.stat().st_size > MAX_FILE:
        return None
    if b"\0" in (content := path.read_bytes()):
        raise ValueError("not text")
    text = decode_source(content) if path.suffix == ".py" else content.decode().replace("\r\n", "\n")
    lines = text.removesuffix("\n").split("\n") if text else []
    return lines if len(lines) <= MAX_FILE_LINES else None


class Difference(Frozen, frozen=True):
    """Of a dependency's version, or of a permission. Null is its absence."""

    name: str
    before: Any
    after: Any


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
    replaces: tuple[str, ...] = ()
    """The built-in tools that it stands in for. With "*", it may stand in for any."""
    scripts: tuple[str, ...]
    """The scripts in the working folder that its commands name. `hash` stands for them too, as they are now."""
    cautions: tuple[str, ...]
    findings: tuple[Finding, ...] = ()
    """What a search of its files shows to deserve a look."""
    problems: tuple[str, ...]
    unconfined: tuple[str, ...] = ()
    """What this system cannot keep a plugin from doing."""
    changes: Changes | None
    """Null if no earlier copy was trusted, or it is no longer there."""


def review(plugin: Plugin, cwd: Path, copies: Sealed, trust: Trust, grants: Grants) -> Review:
    from harness_core.plugins.findings import findings_in

    sealed, record = copies.copy_of(plugin), record_of(plugin)
    assert sealed.hash and sealed.path
    about, last = sealed.description, trust.trusted.get(plugin.key)
    earlier = copies.stored(plugin, last.hash) if last and last.hash != sealed.hash else None
    sources = [record.source.pinned if record.source else str(plugin.path), *(each.pinned for each in record.packages)]
    named, files = scripts.named_by(about, cwd), _files(sealed)[0]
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
        grants=grants.of(plugin.key),
        revoked=grants.revoked(plugin),
        replaces=about.replaces,
        scripts=tuple(sorted(named)),
        cautions=about.cautions,
        findings=findings_in(sealed.path, files, MAX_FINDINGS),
        problems=about.problems,
        unconfined=tuple(plugin_gaps()),
        changes=_changes(earlier, sealed) if earlier else None,
    )


def instruction_changes(old: Plugin, new: Plugin) -> tuple[FileChange, ...]:
    """How the skills, with their other files, and the prompts, rules and agents of two versions differ."""
    assert old.path and new.path
    if not new.description.has_code:  # no review need follow, and a skill can point to any file
        return tuple(compare(old.path, old.files, new.path, new.files))
    items = [item for each in (old, new) for item in each.description.contributions if item.kind in _INSTRUCTING]
    places = {
        PurePath(item.path).parent if item.kind == "skill" else PurePath(item.path) for item in items if item.path
    }

    def among(plugin: Plugin) -> list[str]:
        return [path for path in plugin.files if not places.isdisjoint((PurePath(path), *PurePath(path).parents))]

    return tuple(compare(old.path, among(old), new.path, among(new)))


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
