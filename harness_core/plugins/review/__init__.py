"""What a person is shown before trusting a plugin. Its strings are the plugin's own, so show them as text."""

from typing import Any, Literal

from harness_core.plugins.plugin import Finding, Permissions
from harness_core.plugins.trust import TrustState
from hookspecs.frozen import Frozen

MAX_FINDINGS = 100
"""How many findings of each kind a review shows."""


class FileChange(Frozen, frozen=True):
    """How a file differs between two versions. `diff` has the plugin's own lines, and `note` is ours."""

    path: str
    status: Literal["added", "removed", "changed"]
    diff: tuple[str, ...] = ()
    note: str = ""
    complete: bool = True
    """Whether the diff and the note tell all of the change."""


class Difference(Frozen, frozen=True):
    """A change in a dependency's version, or in a permission. Null is its absence."""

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
    new_powers: tuple[str, ...] = ()
    """If these very bytes were trusted, what this release gives them besides."""
