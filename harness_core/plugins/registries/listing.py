"""A marketplace's own file: the plugins that it offers, and where each comes from."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from harness_core.errors import NotFound, PluginError, StorageError
from harness_core.plugins.formats.bundle import text
from harness_core.plugins.formats.claude import MARKETPLACE
from harness_core.plugins.plugin import fallback_id
from harness_core.storage.frontmatter import read_text

MAX_SIZE = 32 << 20

Entry = dict[str, Any]


class _File(msgspec.Struct):
    name: str
    plugins: list[Any]
    description: Any = None
    metadata: dict[str, Any] | None = None


class Listing(NamedTuple):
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
        file = msgspec.json.decode(read_text(folder / MARKETPLACE, MAX_SIZE), type=_File)
    except StorageError as error:
        raise PluginError(f"It is not a marketplace. {error.message}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise PluginError(f"Cannot read {MARKETPLACE}: {error}.") from error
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
