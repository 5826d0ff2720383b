"""Which account a session uses. It keeps the one that it was given until someone names another."""

import time
from pathlib import Path

from harness_core.errors import HarnessError, NotFound, UsageError
from harness_core.models.accounts import (
    BUILT_IN,
    DEFAULT,
    AccountEntry,
    AccountRegistry,
    default_entry,
    first_set,
    in_environment,
)
from harness_core.models.ledger import Ledger
from harness_core.ports.presets import PRESETS
from harness_core.storage.document import Document, Versioned, save
from harness_core.storage.files import remove_tree
from harness_core.storage.names import file_name


class _Assigned(Versioned):
    accounts: dict[str, str] = {}
    """Account ids by provider."""


class Assignments:
    def __init__(self, folder: Path, registry: AccountRegistry, ledger: Ledger) -> None:
        self._folder = folder / "sessions"
        self._registry = registry
        self._ledger = ledger

    def for_session(self, session_id: str | None, provider: str, plugin: str, wanted: str | None) -> AccountEntry:
        if session_id is None:
            return self.named(wanted, provider, plugin) if wanted else self._new(provider, plugin)
        document = self._document(session_id)
        assigned = document.read().accounts
        if wanted:
            entry = self.named(wanted, provider, plugin)
        elif provider in assigned:
            entry = self._kept(assigned[provider], provider, plugin)
        else:
            entry = self._new(provider, plugin)
        if assigned.get(provider) != entry.id:
            save(document.path, _Assigned(accounts=assigned | {provider: entry.id}), durable=not entry.is_default)
            self._ledger.note(entry, "moved" if provider in assigned else "assigned", session_id)
        return entry

    def copy(self, session_id: str, fork_id: str) -> None:
        """A fork holds the same conversation, which must go to no other address."""
        if (assigned := self._document(session_id).read()).accounts:
            save(self._document(fork_id).path, assigned)

    def forget(self, session_id: str) -> None:
        remove_tree(self._document(session_id).path)

    def candidates(self, provider: str, plugin: str) -> list[AccountEntry]:
        """The provider's accounts, in the order of preference."""
        stored = [entry for entry in self._registry.stored() if (entry.provider, entry.plugin) == (provider, plugin)]
        pool, others = [entry for entry in stored if entry.pooled], [entry for entry in stored if not entry.pooled]
        preset = PRESETS.get(provider) if plugin == BUILT_IN else None
        if preset and first_set(*preset.account_variables):
            return [*pool, default_entry(provider, plugin), *others]
        if (
            preset
            and not in_environment(provider)
            and (preset.needs_key or (stored and first_set(preset.host_variable)))
        ):
            return [*pool, *others]
        return [*pool, *others, default_entry(provider, plugin)]

    def preferred(self, provider: str, plugin: str) -> AccountEntry:
        if not (candidates := self.candidates(provider, plugin)):
            fix = f"Set {PRESETS[provider].key_variable}, or run: harness accounts add {provider}"
            raise UsageError(f"There is no account for {provider}.", fix)
        return candidates[0]

    def named(self, reference: str | None, provider: str, plugin: str) -> AccountEntry:
        """The provider's account with that id or name. With none, the preferred one."""
        if not reference:
            return self.preferred(provider, plugin)
        for entry in self.candidates(provider, plugin):
            if reference.casefold() in (entry.id.casefold(), entry.name.casefold()):
                return entry
        if reference.casefold() == DEFAULT.casefold():
            raise NotFound(f"{provider} has no account {DEFAULT}.", f"Set {PRESETS[provider].key_variable}.")
        other = self._registry.find(reference)
        raise UsageError(
            f"The account {other.name} is for {other.provider} of {other.plugin}, not {provider} of {plugin}."
        )

    def _kept(self, account_id: str, provider: str, plugin: str) -> AccountEntry:
        for entry in self.candidates(provider, plugin):
            if entry.id == account_id:
                return entry
        self.preferred(provider, plugin)
        gone = "is no longer in the environment" if account_id.startswith("default-") else "was removed"
        raise NotFound(
            f"This session's account for {provider} {gone}, and a session never moves by itself.",
            "Name another with --account. To see them, run: harness accounts list",
        )

    def _new(self, provider: str, plugin: str) -> AccountEntry:
        if not (preferred := self.preferred(provider, plugin)).pooled:
            return preferred
        pool = [entry for entry in self.candidates(provider, plugin) if entry.pooled]
        if chosen := self._ledger.give_next(pool):
            return chosen
        rests = [
            health.rests_until - time.time() for health in map(self._ledger.health, pool) if health.state != "rejected"
        ]
        soonest = f" The first is back in {max(min(rests), 1):.0f} s." if rests else ""
        raise HarnessError(f"No account in the pool for {provider} is healthy.{soonest}", "Run: harness accounts list")

    def _document(self, session_id: str) -> Document[_Assigned]:
        return Document(self._folder / f"{file_name(session_id)}.json", _Assigned)
