"""What running each plugin has shown: how its calls went, whether it keeps dying, and what it registers.

All three are caches on this device, by `Plugin.key`.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from blake3 import blake3

from harness_core.errors import StorageError
from harness_core.plugins.plugin import Plugin
from harness_core.storage.document import Document, Versioned
from harness_core.storage.forks import in_each_process
from harness_core.storage.names import now
from harness_core.worker.registration import Registration
from hookspecs.frozen import Frozen

_LOG_SIZE = 16_000
_LOG_DELAY = 0.25
"""Seconds until a line of a log is saved, for whoever follows it."""


class Outcome(Frozen, frozen=True):
    """The last call of one hook or tool."""

    at: str
    milliseconds: float
    error: str | None = None


class Report(msgspec.Struct, rename="camel", omit_defaults=True):
    listens: list[str] | None = None
    outcomes: dict[str, Outcome] = {}
    last_error: str | None = None
    traceback: str | None = None
    log: str = ""
    logged: int = 0
    """How many characters the log has ever had."""


class _Reports(Versioned):
    plugins: dict[str, Report] = {}


class Health:
    """How each plugin's last calls went, and the end of its log.

    News gathers in memory, and `flush` merges it into the file. It is by `Plugin.key`, not by id.
    """

    def __init__(self, state_dir: Path) -> None:
        self._document = Document(state_dir / "plugin-hooks.json", _Reports, cache=True)
        self._echoed: set[str] = set()
        self._listeners: list[Callable[[str, str], object]] = []
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._news: dict[str, Report] = {}
        self._timings: dict[tuple[str, str], tuple[float, str | None]] = {}
        self._unfinished: dict[str, str] = {}
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()
        self._saving = threading.Lock()

    def report(self, key: str) -> Report:
        self.flush()
        return self._document.read().plugins.get(key) or Report()

    def echo(self, key: str) -> None:
        """From now on, tell the listeners what this plugin logs and how it fails."""
        self._echoed.add(key)

    def subscribe(self, listener: Callable[[str, str], object]) -> None:
        self._listeners.append(listener)

    def listens(self, key: str, hooks: list[str]) -> None:
        with self._lock:
            self._of(key).listens = hooks

    def called(self, key: str, what: str, seconds: float, error: str | None = None, trace: str = "") -> None:
        with self._lock:
            self._timings[key, what] = seconds, error
            if error:
                news = self._of(key)
                news.last_error, news.traceback = f"{what}: {error}", trace or None
        if error:
            self._tell(key, f"{what}: {error}\n{trace}")

    def log(self, key: str, text: str, redact: Callable[[str], str] = str) -> None:
        """A line waits for its end, and the whole is redacted, since a secret may be printed in two writes."""
        with self._lock:
            lines, end, rest = redact(self._unfinished.pop(key, "") + text).rpartition("\n")
            if rest:
                self._unfinished[key] = rest[-_LOG_SIZE:]
            self._add(key, lines + end, redact)
            if end and not self._timer:
                self._timer = threading.Timer(_LOG_DELAY, self._save_logs)
                self._timer.daemon = True
                self._timer.start()
        self._tell(key, lines + end)

    def forget(self, key: str) -> None:
        self.flush()
        with self._document.edit() as reports:
            reports.plugins.pop(key, None)

    def drop_texts(self) -> None:
        """Forget all that plugins wrote, which may quote a session."""
        self.flush()
        with self._document.edit() as reports:
            for report in reports.plugins.values():
                report.log, report.last_error, report.traceback = "", None, None
                failed = {what: outcome for what, outcome in report.outcomes.items() if outcome.error}
                report.outcomes |= {what: outcome.replace(error="failed") for what, outcome in failed.items()}

    def flush(self) -> None:
        with self._saving:
            with self._lock:
                for (key, what), (seconds, error) in self._timings.items():
                    self._of(key).outcomes[what] = Outcome(now(), round(seconds * 1000, 3), error)
                unfinished, self._unfinished = self._unfinished, {}
                for key, text in unfinished.items():
                    self._add(key, text)
                all_news, self._news, self._timings = self._news, {}, {}
                if self._timer:
                    self._timer.cancel()
                    self._timer = None
            self._save(all_news)
        for key, text in unfinished.items():
            self._tell(key, text)

    def _save_logs(self) -> None:
        """Errors wait for `flush`, since a `tool_result` hook may yet redact them."""
        with self._saving:
            with self._lock:
                logs = {key: Report(log=news.log, logged=news.logged) for key, news in self._news.items() if news.log}
                for news in self._news.values():
                    news.log, news.logged = "", 0
                self._timer = None
            self._save(logs)

    def _add(self, key: str, text: str, redact: Callable[[str], str] = str) -> None:
        news = self._of(key)
        whole = redact(news.log + text)
        news.log, news.logged = whole[-_LOG_SIZE:], news.logged + len(whole) - len(news.log)

    def _tell(self, key: str, text: str) -> None:
        for listener in self._listeners if text and key in self._echoed else ():
            listener(key, text)

    def _save(self, all_news: dict[str, Report]) -> None:
        if all_news:
            with suppress(StorageError), self._document.edit() as reports:
                for key, news in all_news.items():
                    _merge(reports.plugins.setdefault(key, Report()), news)

    def _of(self, key: str) -> Report:
        return self._news.setdefault(key, Report())


def _merge(report: Report, news: Report) -> None:
    report.outcomes |= news.outcomes
    report.log = (report.log + news.log)[-_LOG_SIZE:]
    report.logged += news.logged
    if news.listens is not None:
        report.listens = news.listens
    if news.last_error:
        report.last_error, report.traceback = news.last_error, news.traceback


MAX_FAILURES = 5


class _Failures(Frozen, frozen=True):
    """`failures` counts those in a row for each hook or tool, so that one that works does not hide one that dies."""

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


_CONTRACT = 3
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
