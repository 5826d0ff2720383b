"""What reviewing, checking, searching and taking stock of plugins give. The code that does so is slow to import."""

from typing import Any, Literal

from harness_core.plugins.plugin import FileChange, Finding, Permissions
from harness_core.plugins.trust import TrustState
from hookspecs.frozen import Frozen

ItemKind = Literal["section", "toolGroup", "tool", "skill", "rule"]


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


class Findings(Frozen, frozen=True):
    """`problems` must be mended. `notes` say what could not be checked."""

    id: str
    ok: bool
    problems: list[str]
    notes: list[str]


class Offer(Frozen, frozen=True):
    """A plugin in a marketplace. `source` is what `plugins.install` takes."""

    name: str
    marketplace: str
    source: str
    version: str
    description: str


class Outdated(Frozen, frozen=True):
    """A plugin that has a newer version, was withdrawn or revoked, or whose source cannot be asked."""

    id: str
    version: str
    latest: str | None = None
    """The version that `update` would give, if its files differ. It may have the same number, or none."""
    warning: str | None = None
    """Why this version should not be used."""
    error: str | None = None


class InventoryItem(Frozen, frozen=True):
    """`tokens` is an estimate, or null if only a third party's code could tell. It is part of `section`'s, if any."""

    kind: ItemKind
    name: str
    plugin_id: str | None
    tokens: int | None
    section: str | None = None
    files: tuple[str, ...] = ()


class Holding(Frozen, frozen=True):
    id: str
    items: list[InventoryItem]


class Inventory(Frozen, frozen=True):
    """`tokens` is the whole, of the sections and the tools."""

    plugins: list[Holding]
    unattributed: list[InventoryItem]
    tokens: int
    notices: list[str]
