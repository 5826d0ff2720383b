"""`plugin-hooks.json`: how each plugin's last calls went, and the end of its log. It is a cache on this device."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from harness_core.errors import StorageError
from harness_core.storage.document import Document, Versioned
from harness_core.storage.forks import in_each_process
from harness_core.storage.names import now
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
    """Each plugin's `Report`, by `Plugin.key`. News gathers in memory, and `flush` merges it into the file."""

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
        return self.reports().get(key) or Report()

    def reports(self) -> Mapping[str, Report]:
        self.flush()
        return self._document.read().plugins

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
