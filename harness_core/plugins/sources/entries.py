"""Fetching a marketplace's entry, and giving a plugin's folder what only its marketplace knows of it."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from harness_core.errors import PluginError, Refused, StorageError
from harness_core.plugins import tree
from harness_core.plugins.formats import CLAUDE_COMPONENTS, CLAUDE_MANIFEST, CLAUDE_MARKETPLACE
from harness_core.plugins.formats.bundle import ENTRY, NAME, Bundle, text
from harness_core.plugins.plugin import fallback_id
from harness_core.plugins.records import SourceRef
from harness_core.plugins.sources import Fetched, Job
from harness_core.plugins.sources.archive import unpack
from harness_core.plugins.sources.git import fetch_git
from harness_core.plugins.sources.marketplaces import (
    Entry,
    Listing,
    Marketplaces,
    download,
    fetch_marketplace,
    read_listing,
)
from harness_core.plugins.sources.npm import fetch_package
from harness_core.plugins.withdrawals import Withdrawals
from harness_core.storage import frontmatter
from harness_core.storage.files import write_atomic

_PINNED = "marketplace:"


class _Elsewhere(msgspec.Struct):
    source: str
    repo: str = ""
    url: str = ""
    path: str = ""
    ref: str | None = None
    sha: str | None = None
    package: str = ""
    version: str | None = None
    registry: str | None = None
    sha256: str | None = None


def fetch(address: str, job: Job) -> Fetched:
    """`address` is `NAME@MARKETPLACE`, or `marketplace:NAME@SOURCE`, which works where no marketplace was added."""
    name, _, where = address.removeprefix(_PINNED).partition("@")
    if address.startswith(_PINNED):
        marketplace = fetch_marketplace(where, job)
        listing, origin = read_listing(marketplace.folder), marketplace.source
        where, address = origin.address, f"{_PINNED}{name}@{origin.address}"  # not relative to the working folder
    else:
        known = Marketplaces(job.roots)
        listing, origin = known.listing(where), known.source(where)
        job.check_source(origin.pinned)
    Withdrawals(job.roots.state).note(where, listing.entries)
    entry, pinned = listing.entry(name), f"{_PINNED}{name}@{origin.pinned}"
    if local := listing.folder_of(entry):
        return Fetched(_with_entry(_checked(local, listing), entry, listing.folder, job), SourceRef(address, pinned))
    folder, own_pin = _from_elsewhere(entry, job)
    folder = _with_entry(folder, entry, folder.resolve(), job)
    return Fetched(folder, SourceRef(address, own_pin if own_pin and not (folder / ENTRY).exists() else pinned))


def _checked(folder: Path, listing: Listing) -> Path:
    if not folder.is_relative_to(listing.folder):
        raise PluginError(f"The plugin's source leads out of the marketplace {listing.name}.")
    if not folder.is_dir():
        raise PluginError(f"The marketplace {listing.name} has no folder {folder.relative_to(listing.folder)}.")
    return folder


def _from_elsewhere(entry: Entry, job: Job) -> tuple[Path, str | None]:
    """The plugin's files, and an address for exactly those if there is one."""
    try:
        given = msgspec.convert(entry.get("source"), _Elsewhere)
    except msgspec.ValidationError as error:
        raise PluginError(f"Cannot read the source of {entry['name']}: {error}.") from error
    if given.source in ("github", "url", "git", "git-subdir"):
        url = given.repo or given.url
        url = f"https://github.com/{url}" if re.fullmatch(r"\w[\w-]*/[\w.-]+", url) else url
        fetched = fetch_git(url, given.sha or given.ref, given.path, job)
        return fetched.folder, fetched.source.pinned
    if given.source == "npm":
        fetched = fetch_package("@".join(filter(None, (given.package, given.version))), given.registry, job)
        return fetched.folder, None if given.registry else fetched.source.pinned
    if given.source == "archive":
        return _from_archive(given, job), None
    if given.source == "command":
        raise Refused(f"{entry['name']} is fetched by running a command, and installing runs no code.")
    raise PluginError(f"The source of {entry['name']} is of the unknown kind {given.source!r}.")


def _from_archive(given: _Elsewhere, job: Job) -> Path:
    is_tar = re.search(r"\.(?:tar(?:\.\w+)?|tgz)(?:\?|$)", given.url)
    archive = job.scratch.folder() / ("plugin.tar" if is_tar else "plugin.zip")
    digest = download(given.url, archive, tree.MAX_BYTES, job)
    if given.sha256 and digest != given.sha256.lower():
        raise PluginError(f"The archive has the SHA-256 {digest}, not the one that the marketplace gives.")
    unpack(archive, folder := job.scratch.folder())
    first, *others = list(folder.iterdir()) or [folder]
    is_wrapped = not others and first.is_dir() and first.name not in (".claude-plugin", "skills", "commands", "agents")
    return first if is_wrapped else folder


_NOT_COPIED = shutil.ignore_patterns(".git", ".venv")


def completed(fetched: Fetched, job: Job) -> Fetched:
    """A folder with no manifest, with the entry of a marketplace that it lies in, or else a name that says more."""
    folder = fetched.folder
    if skill := next((path for name in ("SKILL.md", "skill.md") if (path := folder / name).is_file()), None):
        with suppress(StorageError):
            if not NAME.fullmatch(frontmatter.read(skill).text("name")):
                return fetched.replace(folder=_with_entry(folder, {"name": fallback_id(folder.name)}, folder, job))
        return fetched
    for parent in (parent for parent in folder.parents if (parent / CLAUDE_MARKETPLACE).is_file()):
        with suppress(PluginError):
            listing = read_listing(parent)
            found = [entry for entry in listing.entries.values() if listing.folder_of(entry) == folder.resolve()]
            if len(found) == 1:
                return fetched.replace(folder=_with_entry(folder, found[0], listing.folder, job))
    if folder.name == "skills":  # the name of half of all collections, and of a part of the harness
        words = re.findall(r"\w[\w-]*", re.sub(r"@[^#:]*(?=#|$)|\.git\b|subdirectory=", "", fetched.source.address))
        owner = next((word for word in reversed(words) if word != "skills"), "my")
        return fetched.replace(folder=_copy(folder, folder, job.scratch.folder(fallback_id(f"{owner}-skills"))))
    return fetched


def _with_entry(folder: Path, entry: Entry, marketplace: Path, job: Job) -> Path:
    """The plugin's own folder if that says it all, or else a copy that does."""
    kept = _additions(folder, entry)
    if not kept:
        with suppress(PluginError):
            tree.select(folder)
            return folder
    copy = _copy(folder, marketplace, job.scratch.folder(fallback_id(text(entry["name"]))))
    if not (copy / ENTRY).resolve().is_relative_to(copy.resolve()):
        raise PluginError("The link .claude-plugin leads out of the plugin's folder.")
    if kept:
        write_atomic(copy / ENTRY, msgspec.json.format(msgspec.json.encode(kept)) + b"\n", durable=False)
    return copy


def _additions(folder: Path, entry: Entry) -> Entry:
    """What an entry adds to the plugin's own manifest."""
    kept = {"name": entry["name"], "strict": entry.get("strict") is not False}
    kept |= {key: value for key, value in entry.items() if key in CLAUDE_COMPONENTS}
    about = {key: value for key, value in entry.items() if key in ("displayName", "version", "description")}
    if not (folder / CLAUDE_MANIFEST).is_file():
        return kept | about
    with suppress(PluginError):  # a manifest that is broken is reported when the plugin is read
        same_name = Bundle(folder, [CLAUDE_MANIFEST]).json(CLAUDE_MANIFEST).get("name") == entry["name"]
        if same_name and CLAUDE_COMPONENTS.isdisjoint(entry) and not (folder / ENTRY).exists():
            return {}
    return kept if kept["strict"] else kept | about


def _copy(folder: Path, marketplace: Path, target: Path) -> Path:
    """Copy a folder. A link to elsewhere in the marketplace gives way to what it leads to."""
    folder, room = folder.resolve(), tree.MAX_FILES

    def copy_file(source: str, destination: str) -> None:
        nonlocal room
        if (room := room - 1) < 0:
            raise PluginError(f"A plugin may have at most {tree.MAX_FILES:,} files.")
        shutil.copy(source, destination)

    def copy_folder(source: Path, destination: Path) -> None:
        shutil.copytree(source, destination, True, _NOT_COPIED, copy_file, dirs_exist_ok=True)

    copy_folder(folder, target)
    for link in [path for path in target.rglob("*") if path.is_symlink()]:
        real = Path(os.path.realpath(folder / link.relative_to(target)))
        shared = real.is_relative_to(marketplace) and ".git" not in real.relative_to(marketplace).parts
        if shared and real.exists() and not real.is_relative_to(folder) and not folder.is_relative_to(real):
            link.unlink()
            copy_folder(real, link) if real.is_dir() else copy_file(str(real), str(link))
    return target
