"""`plugin-registered.json`: what each plugin registers. It is a cache on this device."""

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

_CONTRACT = 4
"""Raised when loading checks more or an adapter finds more hooks, so that each plugin is then loaded again."""


class _Registered(Frozen, frozen=True):
    hash: str | None
    settings: str
    registration: Registration
    contract: int = 1


class _AllRegistered(Versioned):
    plugins: dict[str, _Registered] = {}


class Registrations:
    """What each plugin registered when it last loaded, so that its worker starts only when it is needed."""

    def __init__(self, state_dir: Path) -> None:
        self._document = Document(state_dir / "plugin-registered.json", _AllRegistered, cache=True)

    def get(self, plugin: Plugin, settings: dict[str, Any] | None) -> Registration | None:
        """What these bytes registered under these settings or, for None, under the last ones that they were given."""
        entry = self._document.read().plugins.get(plugin.cache_key)
        if entry is None or entry.hash != plugin.hash:
            return None
        is_current = settings is None or (entry.settings, entry.contract) == (_digest(settings), _CONTRACT)
        return entry.registration if is_current else None

    def latest(self) -> dict[str, Registration]:
        """What each plugin registered, by id, though its bytes may have changed. Those for one run are left out."""
        entries = self._document.read().plugins.items()
        return {key.partition("@")[0]: entry.registration for key, entry in entries if not key.endswith("@run")}

    def of_hash(self, key: str, hash: str) -> Registration | None:
        entry = self._document.read().plugins.get(key)
        return entry.registration if entry and entry.hash == hash else None

    def put(self, plugin: Plugin, settings: dict[str, Any], registration: Registration) -> None:
        with suppress(StorageError), self._document.edit() as entries:
            entries.plugins[plugin.cache_key] = _Registered(plugin.hash, _digest(settings), registration, _CONTRACT)

    def forget(self, key: str) -> None:
        with self._document.edit() as entries:
            entries.plugins.pop(key, None)


def _digest(settings: dict[str, Any]) -> str:
    return blake3(msgspec.json.encode(settings, order="sorted")).hexdigest(16) if settings else ""
