"""`marketplaces.json`: the marketplaces that the person has added, with a copy of each one that is not a folder."""

import re
from pathlib import Path

from harness_core.errors import Conflict, NotFound
from harness_core.plugins.formats.claude import MARKETPLACE
from harness_core.plugins.plugin import fallback_id
from harness_core.plugins.registries.download import download
from harness_core.plugins.registries.listing import MAX_SIZE, Listing, read_listing
from harness_core.plugins.sources import git
from harness_core.plugins.sources.job import Fetched, Job, Source
from harness_core.sandbox.process import without_credentials
from harness_core.storage.document import Document, Versioned
from harness_core.storage.roots import Roots


class _Known(Versioned):
    marketplaces: dict[str, Source] = {}


class Marketplaces:
    def __init__(self, roots: Roots) -> None:
        self._document = Document(roots.state / "marketplaces.json", _Known)
        self._copies = roots.state / "marketplaces"

    def names(self) -> list[str]:
        return sorted(self._document.read().marketplaces)

    def source(self, name: str) -> Source:
        known = self._document.read().marketplaces
        if (source := known.get(fallback_id(name))) is None:
            raise NotFound.among("marketplace", name, known, "Run: harness plugins marketplace add SOURCE")
        return source

    def listing(self, name: str) -> Listing:
        address = self.source(name).address
        return read_listing(Path(address) if address.startswith("/") else self._copies / fallback_id(name))

    def add(self, address: str, job: Job, name: str | None = None) -> str:
        """Add a marketplace under its own name, or fetch the one called `name` again. The result is that name."""
        folder, source = fetch_marketplace(address, job)
        name = name or read_listing(folder).name
        with self._document.edit() as known:
            if (taken := known.marketplaces.get(name, source)).address != source.address:
                raise Conflict(
                    f"There is already a marketplace {name}, from {without_credentials(taken.address)}.",
                    f"Run: harness plugins marketplace remove {name}",
                )
            if not source.address.startswith("/"):
                job.scratch.publish(folder, self._copies / name)
            known.marketplaces[name] = source
        return name

    def remove(self, name: str, job: Job) -> None:
        self.source(name)
        with self._document.edit() as known:
            known.marketplaces.pop(name := fallback_id(name), None)
        if (self._copies / name).exists():
            job.scratch.discard(self._copies / name)


def fetch_marketplace(address: str, job: Job) -> Fetched:
    """`address` is a folder or its marketplace.json, OWNER/NAME on GitHub, a git address, or the URL of the file."""
    address = address.strip()
    if (path := job.path(address.removesuffix(MARKETPLACE) or ".")).is_dir():
        fetched = Fetched(path, Source(str(path), str(path)))
    elif re.fullmatch(r"https?://[^#]*\.json", address):
        fetched = Fetched(job.scratch.folder(), Source(address, address))
        download(address, fetched.folder / MARKETPLACE, MAX_SIZE, job)
    elif re.fullmatch(r"\w[\w-]*/[\w.-]+(?:@[\w./-]+)?", address):
        fetched = git.fetch(f"github:{address}", job)
    elif ":" in address:
        fetched = git.fetch(address, job)
    else:
        raise NotFound(f"There is no folder {address}.", "Give a folder, OWNER/NAME on GitHub, or a git address.")
    read_listing(fetched.folder)
    return fetched
