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
    """What running one plugin has shown: its hooks, its last calls, its last error and the end of its log."""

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
    """Each plugin's `Report`, by `Plugin.key`. Changes gather in memory, and `flush` merges them into the file."""

    def __init__(self, state_dir: Path) -> None:
        self._document = Document(state_dir / "plugin-hooks.json", _Reports, cache=True)
        self._echoed: set[str] = set()
        self._listeners: list[Callable[[str, str], object]] = []
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._unsaved: dict[str, Report] = {}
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
                new = self._of(key)
                new.last_error, new.traceback = f"{what}: {error}", trace or None
        if error:
            self._tell(key, f"{what}: {error}\n{trace}")

    def log(self, key: str, text: str, redact: Callable[[str], str] = str) -> None:
        """Add to a plugin's log. Only whole lines are redacted and told, since a secret may come in two writes."""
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
                unsaved, self._unsaved, self._timings = self._unsaved, {}, {}
                if self._timer:
                    self._timer.cancel()
                    self._timer = None
            self._save(unsaved)
        for key, text in unfinished.items():
            self._tell(key, text)

    def _save_logs(self) -> None:
        """Save the logs alone. Errors wait for `flush`, since a `tool_result` hook may yet redact them."""
        with self._saving:
            with self._lock:
                logs = {key: Report(log=new.log, logged=new.logged) for key, new in self._unsaved.items() if new.log}
                for new in self._unsaved.values():
                    new.log, new.logged = "", 0
                self._timer = None
            self._save(logs)

    def _add(self, key: str, text: str, redact: Callable[[str], str] = str) -> None:
        new = self._of(key)
        whole = redact(new.log + text)
        new.log, new.logged = whole[-_LOG_SIZE:], new.logged + len(whole) - len(new.log)

    def _tell(self, key: str, text: str) -> None:
        for listener in self._listeners if text and key in self._echoed else ():
            listener(key, text)

    def _save(self, unsaved: dict[str, Report]) -> None:
        if unsaved:
            with suppress(StorageError), self._document.edit() as reports:
                for key, new in unsaved.items():
                    _merge(reports.plugins.setdefault(key, Report()), new)

    def _of(self, key: str) -> Report:
        return self._unsaved.setdefault(key, Report())


def _merge(report: Report, new: Report) -> None:
    report.outcomes |= new.outcomes
    report.log = (report.log + new.log)[-_LOG_SIZE:]
    report.logged += new.logged
    if new.listens is not None:
        report.listens = new.listens
    if new.last_error:
        report.last_error, report.traceback = new.last_error, new.traceback
