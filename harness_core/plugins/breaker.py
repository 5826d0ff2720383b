"""`plugin-pauses.json`: the plugins whose workers keep dying. It is a cache on this device."""

from contextlib import suppress
from pathlib import Path

from harness_core.errors import StorageError
from harness_core.plugins.plugin import Plugin
from harness_core.storage.document import Document, Versioned
from hookspecs.frozen import Frozen

MAX_FAILURES = 5


class _Failures(Frozen, frozen=True):
    """One version's failures in a row, by hook or tool, so that one that works does not hide one that dies."""

    hash: str | None
    failures: dict[str, int] = {}
    paused: str | None = None


class _FailureCounts(Versioned):
    plugins: dict[str, _Failures] = {}


class CircuitBreaker:
    """Pauses a plugin whose worker keeps dying, until its bytes change or a person retries it."""

    def __init__(self, state_dir: Path) -> None:
        self._document = Document(state_dir / "plugin-pauses.json", _FailureCounts, cache=True)

    def reason(self, plugin: Plugin) -> str | None:
        """Why these bytes are paused, if they are."""
        record = self._document.read().plugins.get(plugin.key)
        return record.paused if record and record.hash == plugin.hash else None

    def failed(self, plugin: Plugin, what: str, error: str) -> None:
        with suppress(StorageError), self._document.edit() as records:
            record = records.plugins.get(plugin.key)
            if record is None or record.hash != plugin.hash:
                record = records.plugins[plugin.key] = _Failures(plugin.hash)
            record.failures[what] = count = record.failures.get(what, 0) + 1
            if count >= MAX_FAILURES:
                records.plugins[plugin.key] = record.replace(paused=f"{what} failed {count} times in a row ({error})")

    def worked(self, plugin: Plugin, what: str) -> None:
        if (record := self._document.read().plugins.get(plugin.key)) and what in record.failures:
            with suppress(StorageError), self._document.edit() as records:
                records.plugins.get(plugin.key, _Failures(None)).failures.pop(what, None)

    def drop_texts(self) -> None:
        """Forget the errors that the reasons quote. The pauses stay."""
        with self._document.edit() as records:
            for key, record in records.plugins.items():
                if record.paused:
                    records.plugins[key] = record.replace(paused=f"it failed {MAX_FAILURES} times in a row")

    def resume(self, key: str) -> None:
        if key in self._document.read().plugins:
            with self._document.edit() as records:
                records.plugins.pop(key, None)
