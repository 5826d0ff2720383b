"""`withdrawn.json`: the versions that marketplaces have withdrawn, as of when each was last read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness_core.errors import Refused
from harness_core.plugins.plugin import Plugin, fallback_id
from harness_core.storage.damage import skipping_damage
from harness_core.storage.document import Document, Versioned

_SHORTEST_HASH = 12
_LONGEST_REASON = 300


class _Withdrawn(Versioned):
    marketplaces: dict[str, dict[str, dict[str, str]]] = {}
    """The reason, by marketplace, entry, and version or hash."""


class Withdrawals:
    """The withdrawn versions. Their users are told and they no longer install, but they run: one may be a guard."""

    def __init__(self, state_dir: Path) -> None:
        self._document = Document(state_dir / "withdrawn.json", _Withdrawn)

    def note(self, marketplace: str, entries: Mapping[str, dict[str, Any]]) -> None:
        """`marketplace` is as a source's address has it, after the `@`."""
        said = {name: reasons for name, entry in entries.items() if (reasons := _reasons(entry.get("withdrawn")))}
        if self._document.read().marketplaces.get(key := fallback_id(marketplace), {}) != said:
            with self._document.edit() as withdrawn:
                withdrawn.marketplaces[key] = said

    def of(self, plugin: Plugin) -> str | None:
        """If this version was withdrawn by the marketplace that it came from, a sentence that says so."""
        with skipping_damage():
            return self._reason(plugin)
        return None

    def check(self, plugin: Plugin) -> None:
        """Raise unless it is known that this version was not withdrawn."""
        if withdrawn := self._reason(plugin):
            raise Refused(withdrawn, "To look for a later version, run: harness plugins marketplace update")

    def _reason(self, plugin: Plugin) -> str | None:
        if plugin.origin != "installed" or not (known := self._document.read().marketplaces):
            return None
        from harness_core.plugins.records import record_of

        source = record_of(plugin).source
        name, _, marketplace = (source.address if source else "").removeprefix("marketplace:").partition("@")
        version, hashes = plugin.description.version, (plugin.hash or "", source.files if source else "")
        for named, reason in known.get(fallback_id(marketplace), {}).get(fallback_id(name), {}).items():
            is_hash = len(named) >= _SHORTEST_HASH and any(hash.startswith(named) for hash in hashes)
            if is_hash or named.removeprefix("v") == version.lower().removeprefix("v"):
                told = f"{plugin.id} {version or named[:_SHORTEST_HASH]} was withdrawn by its marketplace"
                return f'{told}, which says: "{reason}"' if reason else f"{told}."
        return None


def _reasons(given: object) -> dict[str, str]:
    """An entry's `withdrawn` is an object of versions with their reasons, a list of versions, or one version."""
    if not isinstance(given, dict):
        given = dict.fromkeys(map(str, given if isinstance(given, list) else [given] if given else []))
    named = {version.strip().lower(): " ".join(str(reason or "").split()) for version, reason in given.items()}
    return {version: reason[:_LONGEST_REASON] for version, reason in named.items() if version}
