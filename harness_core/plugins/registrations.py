"""`plugin-registered.json`: what each trusted plugin registers, so that its worker starts only when it is needed."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from blake3 import blake3

from harness_core.errors import StorageError
from harness_core.plugins.plugin import Plugin
from harness_core.storage.document import Document, Versioned
from harness_core.worker.registration import Registration
from hookspecs.frozen import Frozen

_CONTRACT = 2
"""Raised when loading checks more, so that what passed the earlier checks is loaded again before it is relied on."""


class _Entry(Frozen, frozen=True):
    hash: str | None
    settings: str
    registration: Registration
    contract: int = 1


class _Entries(Versioned):
    plugins: dict[str, _Entry] = {}


class Registrations:
    def __init__(self, state_dir: Path) -> None:
        self._document = Document(state_dir / "plugin-registered.json", _Entries, cache=True)

    def get(self, plugin: Plugin, settings: dict[str, Any] | None) -> Registration | None:
        """What these bytes registered under these settings or, for None, under the last ones that they were given."""
        entry = self._document.read().plugins.get(_key(plugin))
        if entry is None or entry.hash != plugin.hash:
            return None
        is_current = settings is None or (entry.settings, entry.contract) == (_digest(settings), _CONTRACT)
        return entry.registration if is_current else None

    def of_hash(self, key: str, hash: str) -> Registration | None:
        entry = self._document.read().plugins.get(key)
        return entry.registration if entry and entry.hash == hash else None

    def put(self, plugin: Plugin, settings: dict[str, Any], registration: Registration) -> None:
        with suppress(StorageError), self._document.edit() as entries:
            entries.plugins[_key(plugin)] = _Entry(plugin.hash, _digest(settings), registration, _CONTRACT)

    def forget(self, key: str) -> None:
        with self._document.edit() as entries:
            entries.plugins.pop(key, None)


def _key(plugin: Plugin) -> str:
    """A folder that is named for one run must not displace what is known of an installed plugin with its id."""
    return f"{plugin.key}@run" if plugin.origin == "run" else plugin.key


def _digest(settings: dict[str, Any]) -> str:
    return blake3(msgspec.json.encode(settings, order="sorted")).hexdigest(16) if settings else ""
