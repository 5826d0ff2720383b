"""The marketplaces that a person has added, what each offers, and searching them."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from harness_core.errors import Conflict, NotFound, PluginError, StorageError
from harness_core.plugins.formats import CLAUDE_MARKETPLACE
from harness_core.plugins.formats.bundle import listed, text
from harness_core.plugins.plugin import fallback_id
from harness_core.plugins.records import SourceRef
from harness_core.plugins.sources import Fetched, Job, Offer, git
from harness_core.plugins.withdrawals import Withdrawals
from harness_core.redaction import without_credentials
from harness_core.storage.document import Document, Versioned
from harness_core.storage.frontmatter import read_text
from harness_core.storage.roots import Roots
from harness_core.storage.text import parse_json
from hookspecs import ToolError
from hookspecs.frozen import Frozen

MAX_SIZE = 32 << 20

Entry = dict[str, Any]


class _ListingFile(msgspec.Struct):
    name: str
    plugins: list[Any]
    description: Any = None
    metadata: dict[str, Any] | None = None


class Listing(Frozen, frozen=True):
    """What one marketplace offers."""

    folder: Path
    name: str
    description: str
    entries: dict[str, Entry]
    """By the id that each plugin gets."""
    plugin_root: str
    problems: list[str]

    def entry(self, name: str) -> Entry:
        if (entry := self.entries.get(fallback_id(name))) is None:
            raise NotFound.among(f"plugin in {self.name} named", name, self.entries, "Run: harness plugins search TEXT")
        return entry

    def folder_of(self, entry: Entry) -> Path | None:
        """Where an entry says that its plugin lies, or None if it comes from elsewhere."""
        if not isinstance(source := entry.get("source"), str) or "\0" in source:
            return None
        below_root = (self.folder / self.plugin_root / source).resolve()
        is_bare = not source.startswith("./")
        return below_root if is_bare or not (plain := (self.folder / source).resolve()).is_dir() else plain


def read_listing(folder: Path) -> Listing:
    try:
        file = parse_json(read_text(folder / CLAUDE_MARKETPLACE, MAX_SIZE), _ListingFile)
    except StorageError as error:
        raise PluginError(f"It is not a marketplace. {error.message}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise PluginError(f"Cannot read {CLAUDE_MARKETPLACE}: {error}.") from error
    entries: dict[str, Entry] = {}
    problems = []
    for number, entry in enumerate(file.plugins, 1):
        if not isinstance(entry, dict) or not (name := text(entry.get("name"))):
            problems.append(f"Entry {number} has no name, so it is left out.")
        elif entries.setdefault(fallback_id(name), entry) is not entry:
            problems.append(f"Entry {number} is left out: an earlier one is also named {name}.")
    metadata = file.metadata or {}
    description = text(file.description) or text(metadata.get("description"))
    root = text(metadata.get("pluginRoot")).replace("\0", "")
    return Listing(folder.resolve(), fallback_id(file.name), description, entries, root, problems)


class _Known(Versioned):
    marketplaces: dict[str, SourceRef] = {}


class Marketplaces:
    """The marketplaces that a person has added, with a copy of each that is not a local folder."""

    def __init__(self, roots: Roots) -> None:
        self._document = Document(roots.state / "marketplaces.json", _Known)
        self._copies = roots.state / "marketplaces"

    def names(self) -> list[str]:
        return sorted(self._document.read().marketplaces)

    def source(self, name: str) -> SourceRef:
        known = self._document.read().marketplaces
        if (source := known.get(fallback_id(name))) is None:
            raise NotFound.among("marketplace", name, known, "Run: harness plugins marketplace add SOURCE")
        return source

    def listing(self, name: str) -> Listing:
        address = self.source(name).address
        return read_listing(Path(address) if address.startswith("/") else self._copies / fallback_id(name))

    def add(self, address: str, job: Job, name: str | None = None) -> str:
        """Add a marketplace under its own name, or fetch the one called `name` again. The result is that name."""
        fetched = fetch_marketplace(address, job.for_update() if name else job)
        folder, source = fetched.folder, fetched.source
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
        Withdrawals(job.roots.state).note(name, self.listing(name).entries)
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
    if (path := job.path(address.removesuffix(CLAUDE_MARKETPLACE) or ".")).is_dir():
        job.check_source(str(path))
        fetched = Fetched(path, SourceRef(str(path), str(path)))
    elif re.fullmatch(r"https?://[^#]*\.json(\?[^#]*)?", address):
        fetched = Fetched(job.scratch.folder(), SourceRef(address, address))
        download(address, fetched.folder / CLAUDE_MARKETPLACE, MAX_SIZE, job)
    elif re.fullmatch(r"\w[\w-]*/[\w.-]+(?:@[\w./-]+)?", address):
        fetched = git.fetch(f"github:{address}", job)
    elif ":" in address:
        fetched = git.fetch(address, job)
    else:
        raise NotFound(f"There is no folder {address}.", "Give a folder, OWNER/NAME on GitHub, or a git address.")
    read_listing(fetched.folder)
    return fetched


_SEARCHED = ("name", "displayName", "description", "category", "tags", "keywords")


def search(roots: Roots, query: str) -> list[Offer]:
    known, words, found = Marketplaces(roots), query.casefold().split(), []
    for market in known.names():
        with suppress(PluginError):  # the list of marketplaces gives the reason
            for name, entry in known.listing(market).entries.items():
                about = " ".join(text(value) for key in _SEARCHED for value in listed(entry.get(key))).casefold()
                if all(word in name or word in about for word in words):
                    version, description = text(entry.get("version")), text(entry.get("description"))
                    found.append(Offer(name, market, f"{name}@{market}", version, description))
    return sorted(found, key=lambda one: (one.name != "-".join(words), -sum(word in one.name for word in words)))


def download(url: str, target: Path, limit: int, job: Job) -> str:
    """Save at most `limit` bytes, and give their SHA-256."""
    from harness_core import http

    shown = without_credentials(url).partition("?")[0]
    if not url.startswith(("https://", "http://")):
        raise PluginError(f"{shown} is not an https or http address.")
    job.check_source(url)
    job.progress(f"Downloading {shown}")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        return http.save(url, target, limit, minutes=15)
    except ToolError as error:
        raise PluginError(f"Cannot download {shown}: {without_credentials(str(error))}.") from error
