"""Files that come with a prompt, and what the application lets them be."""

from collections.abc import Sequence
from os import PathLike

from harness_core.errors import UsageError
from hookspecs.frozen import Frozen


class Attachment(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Give one of `path`, `url` and `data`, which is base64 in JSON. The rest is by default taken from that."""

    path: str | None = None
    url: str | None = None
    data: bytes | None = None
    name: str | None = None
    mime_type: str | None = None


class AttachmentRules(Frozen, frozen=True, kw_only=True):
    """What is left as None is closed to a turn that names no folder, and open to one that does."""

    max_bytes: int = 100 << 20
    seconds: float = 120
    folders: Sequence[str | PathLike[str]] | None = None
    """Where paths may lead. The harness's own files are always refused."""
    public_only: bool | None = None
    """Whether a URL that names this machine or a private network is refused."""

    def __post_init__(self) -> None:
        if isinstance(self.folders, str | PathLike):  # one of its characters would be the folder /
            raise UsageError("The folders of AttachmentRules must be a list.")

    def closed(self) -> AttachmentRules:
        return self.replace(folders=self.folders or (), public_only=self.public_only is not False)
