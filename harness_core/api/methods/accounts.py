"""`accounts.…`: the keys and addresses that models are reached through. No method gives a key back."""

import builtins
import re
from datetime import UTC, datetime

from harness_core.api.table import method
from harness_core.errors import Refused, UsageError
from harness_core.host.plugin_host import PluginHost
from harness_core.models.access import ProviderAccess, reaching
from harness_core.models.accounts import BUILT_IN, AccountEntry, clean_key, clean_url
from harness_core.models.ledger import AuditLine, State
from harness_core.models.models import Models
from harness_core.ports.presets import PRESETS
from harness_core.storage.names import new_id
from hookspecs import Account, ModelError
from hookspecs.frozen import Frozen


class AccountView(Frozen, frozen=True):
    """`preferred` accounts get the provider's new sessions. `limits` holds the service's last rate-limit headers."""

    id: str
    name: str
    provider: str
    url: str | None
    pooled: bool
    preferred: bool
    store: bool
    health: State
    rests_until: str | None
    error: str | None
    limits: dict[str, str]


class AccountsMethods:
    def __init__(self, host: PluginHost, models: Models) -> None:
        self._host = host
        self._models = models

    @method
    def add(
        self,
        provider: str,
        *,
        key: str | None = None,
        name: str | None = None,
        url: str | None = None,
        pooled: bool = False,
        store: bool = False,
        check: bool = True,
    ) -> AccountView:
        """Sign in with a key. With `check`, a key that the service rejects is not saved.

        New sessions are spread over a provider's `pooled` accounts. `store` lets the service keep conversations.
        """
        models = self._models
        with reaching(self._host, models) as reach:
            loaded, info = reach.find(provider)
            entry = _new_entry(info.name, loaded.plugin.id, name, clean_url(url), key := clean_key(key))
            entry = entry.replace(pooled=pooled, store=store)
            error = _try_key(reach, entry, key) if check else None
        entry = models.registry.add(entry, key)
        models.ledger.note(entry, "added", entry.url or "")
        return self._checked(entry, error) if check else self._view(entry)

    @method
    def sign_in(self, id: str, key: str, *, check: bool = True) -> AccountView:
        """Replace an account's key. `id` is its id or its name, here and below."""
        models = self._models
        entry = models.registry.find(id)
        if not (cleaned := clean_key(key)):
            raise UsageError("The key is empty.")
        with reaching(self._host, models) as reach:
            error = _try_key(reach, entry, cleaned) if check and not entry.is_default else None
        entry = models.registry.set_key(entry, cleaned)
        models.ledger.reset(entry)
        models.ledger.note(entry, "signed in")
        return self._checked(entry, error) if check else self._view(entry)

    @method
    def update(self, id: str, *, pooled: bool | None = None, store: bool | None = None) -> AccountView:
        """Put an account in its provider's pool or take it out; let its service keep conversations, or not."""
        models = self._models
        choices = {name: value for name, value in (("pooled", pooled), ("store", store)) if value is not None}
        entry = models.registry.change(models.registry.find(id), **choices)
        models.ledger.note(entry, "changed", ", ".join(f"{name}={value}".lower() for name, value in choices.items()))
        return self._view(entry)

    @method
    def remove(self, id: str) -> None:
        """Forget an account and its key. Its sessions wait until someone names another."""
        models = self._models
        models.registry.remove(entry := models.registry.find(id))
        models.ledger.reset(entry)
        models.ledger.note(entry, "removed")

    @method
    def check(self, id: str | None = None) -> builtins.list[AccountView]:
        """Try one account or all, by asking for the list of models, which costs nothing."""
        models = self._models
        with reaching(self._host, models) as reach:
            entries = [models.registry.find(id)] if id else models.registry.all()
            return [self._checked(entry, _try(reach, entry)) for entry in entries]

    @method
    def audit(self, id: str | None = None, limit: int = 100) -> builtins.list[AuditLine]:
        """The latest lines of the audit log, oldest first. They outlive their account."""
        lines = self._models.ledger.audit.read()
        lines = [line for line in lines if not id or id.casefold() in (line.account_id, line.account_name.casefold())]
        return lines[max(len(lines) - limit, 0) :]

    @method
    def list(self) -> builtins.list[AccountView]:
        """Every account, with its health as last seen."""
        return [self._view(entry) for entry in self._models.registry.all()]

    def _checked(self, entry: AccountEntry, error: ModelError | None) -> AccountView:
        ledger = self._models.ledger
        if error:
            ledger.failed(entry, error)
            return self._view(entry).replace(error=str(error))
        if (health := ledger.health(entry)).state != "limited" or health.is_usable:  # a list costs no quota
            ledger.worked(entry, {})
        return self._view(entry)

    def _view(self, entry: AccountEntry) -> AccountView:
        models = self._models
        health = models.ledger.health(entry)
        resting = health.state != "rejected" and not health.is_usable
        return AccountView(
            entry.id,
            entry.name,
            entry.provider,
            entry.url,
            entry.pooled,
            entry.pooled or models.assignments.preferred(entry.provider, entry.plugin).id == entry.id,
            entry.store,
            health.state,
            datetime.fromtimestamp(health.rests_until, UTC).isoformat(timespec="seconds") if resting else None,
            health.error,
            health.limits,
        )


def _new_entry(provider: str, plugin: str, name: str | None, url: str | None, key: str | None) -> AccountEntry:
    if not re.fullmatch(r"\w[\w .@+-]{0,63}", name := (name or provider).strip()):
        raise UsageError("An account's name has up to 64 letters, digits, spaces and . @ + - _")
    if plugin == BUILT_IN:
        if provider not in PRESETS:
            raise UsageError(f"{provider}: models need no account.")
        if PRESETS[provider].key_variable and not (key or url):
            raise UsageError(f"An account for {provider} needs a key.")
        url = url or PRESETS[provider].url
    return AccountEntry(new_id(), name, provider, plugin, url)


def _try(reach: ProviderAccess, entry: AccountEntry, account: Account | None = None) -> ModelError | None:
    try:
        reach.models(entry, account)
    except ModelError as error:
        return error
    return None


def _try_key(reach: ProviderAccess, entry: AccountEntry, key: str | None) -> ModelError | None:
    """Many servers have no list of models, so only a rejection counts against the key."""
    error = _try(reach, entry, Account(entry.id, entry.provider, entry.url, key))
    if error and error.kind == "auth":
        raise Refused(f"The key was not saved. {str(error).rpartition(chr(10))[0]}")
    return error
