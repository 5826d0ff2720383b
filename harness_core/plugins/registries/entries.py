"""Giving a plugin's folder what only its marketplace knows: its entry, and files that it shares by links."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from harness_core.errors import PluginError, StorageError
from harness_core.plugins.formats import claude
from harness_core.plugins.formats.bundle import ENTRY, NAME, Bundle, text
from harness_core.plugins.plugin import fallback_id
from harness_core.plugins.reading import tree
from harness_core.plugins.registries.listing import Entry, read_listing
from harness_core.plugins.sources.job import Fetched, Job
from harness_core.storage import frontmatter
from harness_core.storage.files import write_atomic

_ABOUT = {"displayName", "version", "description"}
_MANIFESTS = (claude.MANIFEST, "plugin.json", "pyproject.toml", "package.json", ENTRY)
_NOT_COPIED = shutil.ignore_patterns(".git", ".venv")


def completed(fetched: Fetched, job: Job) -> Fetched:
    """A folder with no manifest, with the entry of a marketplace that it lies in, or else a name that says more."""
    folder = fetched.folder
    if any((folder / name).exists() for name in _MANIFESTS):
        return fetched
    if skill := next((path for name in ("SKILL.md", "skill.md") if (path := folder / name).is_file()), None):
        with suppress(StorageError):
            if not NAME.fullmatch(frontmatter.read(skill).text("name")):
                return fetched._replace(folder=with_entry(folder, {"name": fallback_id(folder.name)}, folder, job))
        return fetched
    for parent in (parent for parent in folder.parents if (parent / claude.MARKETPLACE).is_file()):
        with suppress(PluginError):
            listing = read_listing(parent)
            found = [entry for entry in listing.entries.values() if listing.folder_of(entry) == folder.resolve()]
            if len(found) == 1:
                return fetched._replace(folder=with_entry(folder, found[0], listing.folder, job))
    if folder.name == "skills":  # the name of half of all collections, and of a part of the harness
        words = re.findall(r"\w[\w-]*", re.sub(r"@[^#:]*(?=#|$)|\.git\b|subdirectory=", "", fetched.source.address))
        owner = next((word for word in reversed(words) if word != "skills"), "my")
        return fetched._replace(folder=_copy(folder, folder, job.scratch.folder(fallback_id(f"{owner}-skills"))))
    return fetched


def with_entry(folder: Path, entry: Entry, marketplace: Path, job: Job) -> Path:
    """The plugin's own folder if that says it all, or else a copy that does."""
    kept = _news(folder, entry)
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


def _news(folder: Path, entry: Entry) -> Entry:
    """What an entry adds to the plugin's own manifest."""
    kept = {"name": entry["name"], "strict": entry.get("strict") is not False}
    kept |= {key: value for key, value in entry.items() if key in claude.COMPONENTS}
    if not (folder / claude.MANIFEST).is_file():
        return kept | _about(entry)
    with suppress(PluginError):  # a manifest that is broken is reported when the plugin is read
        same_name = Bundle(folder, [claude.MANIFEST]).json(claude.MANIFEST).get("name") == entry["name"]
        if same_name and claude.COMPONENTS.isdisjoint(entry) and not (folder / ENTRY).exists():
            return {}
    return kept if kept["strict"] else kept | _about(entry)


def _about(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if key in _ABOUT}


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
