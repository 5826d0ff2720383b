"""`app-traces/NAME.jsonl`: the latest calls to each connection, with their results."""

from contextlib import suppress
from typing import Any, Literal

import msgspec

from harness_core.errors import StorageError
from harness_core.storage.files import locked, strict_glob
from harness_core.storage.journal import Journal
from harness_core.storage.names import file_name
from harness_core.storage.roots import Roots
from hookspecs.frozen import Frozen

_MAX_FILE = 2 << 20
_MAX_TEXT = 4000


class Traced(Frozen, frozen=True, kw_only=True):
    v: Literal[1] = 1
    at: str
    connection: str
    tool: str
    args: dict[str, Any] | None
    """None when they were too long to keep."""
    outcome: Literal["ok", "error", "denied"]
    result: str
    """Its beginning, as it was after redaction and the hooks."""
    seconds: float
    by: str
    """"agent", "person", or the id of the plugin that used `ctx.call`."""
    session_id: str | None = None
    run_id: str | None = None


class Traces:
    """The calls to each connection. A file that grows too large loses its older half."""

    def __init__(self, roots: Roots) -> None:
        self._folder = roots.state / "app-traces"

    def add(self, traced: Traced) -> None:
        """Record a call. It has happened, so a trace that cannot be written must not cost its result."""
        args = traced.args if len(msgspec.json.encode(traced.args)) <= _MAX_TEXT else None
        journal = self._journal(traced.connection)
        with suppress(StorageError), locked(journal.path):
            journal.append([traced.replace(args=args, result=traced.result[:_MAX_TEXT])])
            if journal.path.stat().st_size > _MAX_FILE:
                kept = journal.readable()
                journal.replace(kept[len(kept) // 2 :])

    def latest(self, name: str | None, limit: int) -> list[Traced]:
        paths = strict_glob(self._folder, "*.jsonl") if name is None else [self._journal(name).path]
        calls = (traced for path in paths for traced in Journal(path, Traced).readable())
        return sorted(calls, key=lambda traced: traced.at)[-limit:]

    def forget(self, name: str) -> None:
        self._journal(name).path.unlink(missing_ok=True)

    def forget_session(self, session_id: str) -> None:
        for path in strict_glob(self._folder, "*.jsonl"):
            with locked(path):
                journal = Journal(path, Traced)
                journal.replace([traced for traced in journal.readable() if traced.session_id != session_id])

    def _journal(self, name: str) -> Journal[Traced]:
        return Journal(self._folder / f"{file_name(name)}.jsonl", Traced)
