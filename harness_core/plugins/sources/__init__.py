"""Where plugins come from: a folder, a wheel, a package index, git, npm or a marketplace. No source runs code."""

import os
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from harness_core.errors import UsageError
from harness_core.plugins.records import SourceRef
from harness_core.plugins.staging import Scratch
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

Progress = Callable[[str], object]


_FORMS = {
    "npm": r"npm:|@[\w.-]+/",
    "entries": r"marketplace:|(?!.*\.whl$)\w[\w.-]*@[\w.-]+$",
    "git": r"(?:[\w.-]+\s*@\s*)?git\+|(?:https?|ssh|git|file)://|github:|[\w.-]+@[\w.-]+:",
    "local": r"[./~]|[^@;]*/|[^@;]*\.(?:whl|zip|tar|tgz|tbz|txz|gz|bz2|xz|zst|egg|py|m?ts|mjs)$",
    "wheels": "",
}
"""The module of each kind of source, with how its addresses start. The first that fits is imported."""


class Offer(Frozen, frozen=True):
    """A plugin in a marketplace. `source` is what `plugins.install` takes."""

    name: str
    marketplace: str
    source: str
    version: str
    description: str


class Fetched(Frozen, frozen=True):
    """A plugin's files, which must not be changed. The folder's name is its id where no manifest gives one."""

    folder: Path
    source: SourceRef


class Job(Frozen, frozen=True):
    """One install, update or sync: where it builds, and who hears of its progress."""

    roots: Roots
    scratch: Scratch
    base: Path
    """What a relative path starts from."""
    check_source: Callable[[str], None]
    """Raises unless the policy lets code come from an address. It is called before that address is contacted."""
    progress: Progress
    sha256: tuple[str, ...] = ()
    """If there are any, a wheel must have one of these digests."""
    keeps_gitignore: bool = False
    """Leave out committed files that a `.gitignore` names, as the first release did. Its lock files need this."""

    def path(self, address: str) -> Path:
        return Path(os.path.abspath(self.base / os.path.expanduser(address)))

    def for_update(self) -> Job:
        """For an address that was recorded earlier. A folder of that name in today's working folder is not it."""
        return self.replace(base=self.scratch.folder())


def fetch(address: str, job: Job) -> Fetched:
    """Bring a plugin's own files to this machine, without its dependencies."""
    address = address.strip()
    if not address or address.startswith("-") or not address.isprintable() or len(address) > 2000:
        raise UsageError(f"{address[:100]!r} is not a folder, a wheel, a requirement or a git address.")
    if job.path(address).is_dir() or (address.endswith(".js") and job.path(address).is_file()):
        kind = "local"
    else:
        address = re.sub(r"^git:(?=\w+://|[\w.-]+@[\w.-]+:)", "", address)  # these two are as Pi writes them
        address = re.sub(r"^git:(?=[\w.-]+/)", "https://", address)
        kind = next(kind for kind, form in _FORMS.items() if re.match(form, address, re.IGNORECASE))
    fetched: Fetched = import_module(f"{__name__}.{kind}").fetch(address, job)
    return fetched
