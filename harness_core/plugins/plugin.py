"""A plugin that was found."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from harness_core.plugins.description import Description
from hookspecs.frozen import Frozen

Origin = Literal["builtin", "application", "library", "installed", "folder", "loose", "workspace", "run"]


class Plugin(Frozen, frozen=True):
    description: Description
    origin: Origin
    path: Path | None = None
    """The folder that is hashed."""
    hash: str | None = None
    files: tuple[str, ...] = ()
    error: str | None = None
    """Why it cannot be used at all."""
    objects: Callable[[], Sequence[object]] | None = None
    """Gives what carries the hooks of a plugin that runs inside the host. Third-party code never has this."""
    required: str | None = None
    """Why it cannot be detached."""
    on_by_default: bool = False
    dependencies: Path | None = None
    """The folder that holds its private dependencies. Their programs are in its `bin/`."""
    unfetched: bool = False
    """It has dependencies that are not on this machine yet."""
    vouched: bool = False
    """A person's word lets it run with no entry in the trust file: it is a loose file, or named for this run."""
    untrusts: int | None = None
    """How often it had been untrusted when a run named it. Once more ends that word."""
    site: str = ""
    """Tells apart the plugins that share an id: each repository's `workspace`."""

    @property
    def id(self) -> str:
        return self.description.id

    @property
    def key(self) -> str:
        """What its trust, grants, switches, settings and data are kept under. It is safe as a file name."""
        return f"{self.id}@{self.site}" if self.site else self.id

    def keyed(self, id: str) -> str:
        """Its id, or a contribution's, as the attachments file has it."""
        return self.key + id.removeprefix(self.id)

    @property
    def third_party(self) -> bool:
        return self.objects is None
