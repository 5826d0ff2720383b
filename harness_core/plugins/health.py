"""`plugin-hooks.json`: what each plugin listens for, how its last calls went, and its recent log."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from harness_core.errors import StorageError
from harness_core.storage.document import Document, Versioned
from harness_core.storage.forks import in_each_process
from harness_core.storage.names import now
from hookspecs.frozen import Frozen

_LOG_SIZE = 16_000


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


class _Reports(Versioned):
    plugins: dict[str, Report] = {}


class Health:
    """News gathers in memory, and `flush` merges it into the file. It is by `Plugin.key`, not by id."""

    def __init__(self, state_dir: Path) -> None:
        self._document = Document(state_dir / "plugin-hooks.json", _Reports, cache=True)
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._news: dict[str, Report] = {}
        self._timings: dict[tuple[str, str], tuple[float, str | None]] = {}
        self._lock = threading.Lock()

    def report(self, key: str) -> Report:
        self.flush()
        return self._document.read().plugins.get(key) or Report()

    def listens(self, key: str, hooks: list[str]) -> None:
        with self._lock:
            self._of(key).listens = hooks

    def called(self, key: str, what: str, seconds: float, error: str | None = None, trace: str = "") -> None:
        with self._lock:
            self._timings[key, what] = seconds, error
            if error:
                news = self._of(key)
                news.last_error, news.traceback = f"{what}: {error}", trace or None

    def log(self, key: str, text: str, redact: Callable[[str], str] = str) -> None:
        """The whole is redacted, since a secret may be printed in two writes."""
        with self._lock:
            news = self._of(key)
            news.log = redact(news.log + text)[-_LOG_SIZE:]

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
        with self._lock:
            for (key, what), (seconds, error) in self._timings.items():
                self._of(key).outcomes[what] = Outcome(now(), round(seconds * 1000, 3), error)
            all_news, self._news, self._timings = self._news, {}, {}
        if all_news:
            with suppress(StorageError), self._document.edit() as reports:
                for key, news in all_news.items():
                    _merge(reports.plugins.setdefault(key, Report()), news)

    def _of(self, key: str) -> Report:
        return self._news.setdefault(key, Report())


def _merge(report: Report, news: Report) -> None:
    report.outcomes |= news.outcomes
    report.log = (report.log + news.log)[-_LOG_SIZE:]
    if news.listens is not None:
        report.listens = news.listens
    if news.last_error:
        report.last_error, report.traceback = news.last_error, news.traceback
