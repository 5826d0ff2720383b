"""How each account is doing, and the audit log of what happened to it."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from harness_core.models.accounts import AccountEntry
from harness_core.storage.document import Document, Versioned
from harness_core.storage.files import storing, write_atomic
from harness_core.storage.journal import Journal
from harness_core.storage.names import now
from hookspecs import ModelError
from hookspecs.frozen import Frozen

State = Literal["unknown", "ok", "limited", "unavailable", "rejected"]

_STATES: dict[str, State] = {"limit": "limited", "unavailable": "unavailable", "auth": "rejected"}
_REST = 60
"""Seconds that an account rests when the server does not say how long."""

_MAX_REST = 7 * 86400
_FRESH = 10
"""Seconds for which the stored limits are recent enough."""


class AccountHealth(Frozen, frozen=True):
    """Times are seconds since 1970. `limits` holds the service's own rate-limit headers, as of `at`."""

    state: State = "unknown"
    at: float = 0
    rests_until: float = 0
    error: str | None = None
    limits: dict[str, str] = {}
    last_given: float = 0

    @property
    def is_usable(self) -> bool:
        return self.state != "rejected" and self.rests_until <= time.time()


class AuditLine(Frozen, frozen=True):
    v: Literal[1]
    at: str
    account_id: str
    account_name: str
    action: str
    detail: str


class _Healths(Versioned):
    accounts: dict[str, AccountHealth] = {}


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._document = Document(folder / "health.json", _Healths, cache=True)
        self.audit = Journal(folder / "audit.jsonl", AuditLine)

    def health(self, entry: AccountEntry) -> AccountHealth:
        return self._document.read().accounts.get(entry.id, AccountHealth())

    def note(self, entry: AccountEntry, action: str, detail: str = "") -> None:
        self.audit.append([AuditLine(1, now(), entry.id, entry.name, action, detail)])

    def forget_session(self, session_id: str) -> None:
        """An application chooses the id, which may name a person. That an account was given out stays in the log."""
        path, field = self.audit.path, b'"detail":' + msgspec.json.encode(session_id)
        if path.exists():
            with self.audit.writing(), storing(path):
                if field in (lines := path.read_bytes()):  # as bytes, so that a damaged or newer line stays too
                    write_atomic(path, lines.replace(field, b'"detail":""'))

    def worked(self, entry: AccountEntry, limits: Mapping[str, str]) -> None:
        known = self.health(entry)
        if known.state != "ok" or (limits and time.time() - known.at > _FRESH):
            kept = {name[:100]: value[:100] for name, value in list(limits.items())[:50]}
            self._change(entry, state="ok", at=time.time(), rests_until=0, error=None, limits=kept or known.limits)
        if known.state not in ("ok", "unknown"):
            self.note(entry, "recovered")

    def failed(self, entry: AccountEntry, error: ModelError) -> None:
        """Only a failure that is the account's or its service's counts, and not one that is the request's."""
        if state := _STATES.get(error.kind):
            rest = (
                0 if state == "rejected" else _REST if error.retry_after is None else min(error.retry_after, _MAX_REST)
            )
            self._change(entry, state=state, at=time.time(), rests_until=time.time() + rest, error=str(error))
            self.note(entry, state, str(error))

    def reset(self, entry: AccountEntry) -> None:
        with self._document.edit() as healths:
            healths.accounts.pop(entry.id, None)

    def give_next(self, pool: Sequence[AccountEntry]) -> AccountEntry | None:
        """The usable account that has waited longest for a session."""
        with self._document.edit() as healths:
            known = {entry.id: healths.accounts.get(entry.id, AccountHealth()) for entry in pool}
            usable = [entry for entry in pool if known[entry.id].is_usable]
            if chosen := min(usable, key=lambda entry: known[entry.id].last_given, default=None):
                healths.accounts[chosen.id] = known[chosen.id].replace(last_given=time.time())
            return chosen

    def _change(self, entry: AccountEntry, **fields: object) -> None:
        with self._document.edit() as healths:
            healths.accounts[entry.id] = healths.accounts.get(entry.id, AccountHealth()).replace(**fields)
