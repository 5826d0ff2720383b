"""`accounts.…`: the keys and addresses that models are reached through. No method gives a key back."""

import builtins
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from harness_core.api.table import method
from harness_core.cancel import CancelToken
from harness_core.errors import Refused, UsageError
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.host.plugin_host import PluginHost
from harness_core.models.access import ProviderAccess, provider_access
from harness_core.models.accounts import (
    BUILT_IN,
    AccountEntry,
    AccountSecrets,
    clean_headers,
    clean_key,
    clean_query,
    clean_url,
    default_entry,
)
from harness_core.models.ledger import AuditLine, State
from harness_core.models.models import Models
from harness_core.models.probes import Probe, Probes, small_model
from harness_core.ports.presets import PRESETS
from harness_core.storage.names import new_id
from harness_core.worker.registration import ProviderInfo
from hookspecs import ModelError
from hookspecs.frozen import Frozen


class AccountView(Frozen, frozen=True):
    """`preferred` accounts get the provider's new sessions. `limits` holds the service's last rate-limit headers.

    `headers` and `query` are names alone. A deep check gives the `model` that it tried, and its `probes`.
    """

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
    headers: list[str]
    query: list[str]
    bearer: bool
    key_command: str | None
    logged_in: bool
    model: str | None = None
    probes: list[Probe] = []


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
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        bearer: bool = False,
        key_command: str | None = None,
        pooled: bool = False,
        store: bool = False,
        check: bool = True,
    ) -> AccountView:
        """Sign in with a key, or a command that prints a fresh one. With `check`, a rejected key is not saved.

        `headers` and `query` go with every request, and a `bearer` key goes in `Authorization`. New sessions are
        spread over a provider's `pooled` accounts. `store` lets the service keep conversations.
        """
        models = self._models
        secrets = AccountSecrets(clean_key(key), clean_headers(headers or {}), clean_query(query or {}))
        if secrets.key and key_command:
            raise UsageError("An account has a key or a key command, and not both.")
        with provider_access(self._host, models) as access:
            has_credentials = bool(secrets.key or secrets.headers or key_command)
            entry = _new_entry(*access.find(provider), name, clean_url(url), has_credentials=has_credentials)
            entry = entry.replace(pooled=pooled, store=store, bearer=bearer, key_command=key_command or None)
            error = self._try_key(access, entry, secrets) if check else None
        entry = models.registry.add(entry, secrets)
        models.ledger.note(entry, "added", entry.url or "")
        return self._checked(entry, error) if check else self._view(entry)

    @method
    def login(
        self,
        provider: str,
        *,
        name: str | None = None,
        url: str | None = None,
        device: bool = False,
        pooled: bool = False,
        on_url: Callable[[str, str | None], object] | None = None,
        on_paste: Callable[[], str] | None = None,
        cancel: CancelToken | None = None,
    ) -> AccountView:
        """Log in with a browser, or with a `device` code. The account of that name is made, or else logged in again.

        `on_url` is given the address to open and the code to type there, if any; without it, this machine's browser
        opens. For a browser on another machine, `on_paste` returns the address that it ended at.
        """
        from harness_core.models.sign_in import log_in, resolved  # it brings an HTTP client and a server

        models = self._models
        with provider_access(self._host, models) as access:
            loaded, info = access.find(provider)
            if info.sign_in is None:
                raise UsageError(f"{info.name} offers no login.", f"Run: harness accounts add {info.name}")
            if not access.may_use_network(loaded):
                raise Refused(f"The plugin {loaded.plugin.id} has no network permission, so it cannot offer a login.")
            address = clean_url(url) or default_entry(info.name, loaded.plugin.id).url
            entry = _new_entry(loaded, info, name, address, has_credentials=True).replace(pooled=pooled)
            existing = self._same_account(entry, has_url=bool(url))
            if not existing:
                models.registry.check_addition(entry)
            offer = resolved(info.sign_in, (existing or entry).url)
            token = log_in(offer, on_url, on_paste, cancel or CancelToken(), device=device)
            if existing:
                entry = models.registry.sign_in(existing, token=token)
                models.ledger.reset(entry)
                entry = models.registry.change(entry, {}, {}, pooled=True) if pooled else entry
            else:
                entry = models.registry.add(entry, AccountSecrets(token=token))
            models.ledger.note(entry, "logged in", offer.token_url)
            return self._checked(entry, _try(access, entry))

    @method
    def sign_in(self, id: str, key: str, *, check: bool = True) -> AccountView:
        """Replace an account's key. `id` is its id or its name, here and below."""
        if not (cleaned := clean_key(key)):
            raise UsageError("The key is empty.")
        return self._sign_in(self._models.registry.find(id), cleaned, None, check)

    @method
    def update(
        self,
        id: str,
        *,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        bearer: bool | None = None,
        key_command: str | None = None,
        pooled: bool | None = None,
        store: bool | None = None,
    ) -> AccountView:
        """Change what `add` set. `headers` and `query` join the account's own, and an empty value takes one away."""
        models = self._models
        given = {"pooled": pooled, "store": store, "bearer": bearer}
        choices = {name: value for name, value in given.items() if value is not None}
        entry = models.registry.change(models.registry.find(id), headers or {}, query or {}, **choices)
        changes = [*(f"{name}={value}".lower() for name, value in choices.items()), *(headers or ()), *(query or ())]
        if changes:
            models.ledger.note(entry, "changed", ", ".join(changes))
        return self._sign_in(entry, None, key_command, check=True) if key_command else self._view(entry)

    @method
    def remove(self, id: str) -> None:
        """Forget an account and its key. Its sessions wait until someone names another."""
        models = self._models
        models.registry.remove(entry := models.registry.find(id))
        models.ledger.reset(entry)
        models.ledger.note(entry, "removed")

    @method
    def check(
        self, id: str | None = None, *, deep: bool = False, model: str | None = None
    ) -> builtins.list[AccountView]:
        """Try one account or all, by asking for the list of models, which costs nothing.

        A `deep` check also makes five tiny requests: a tool call, its result, a second turn, an image and reasoning.
        They go to `model`, else to the default model if it is the account's provider's, else to a small one.
        """
        if model and not deep:
            raise UsageError("Only a deep check uses a model.", "Add --deep.")
        with provider_access(self._host, self._models) as access:
            entries, name = self._to_check(access, id, model)
            if deep:
                return [self._probed(access, entry, name) for entry in entries]
            return [self._checked(entry, _try(access, entry)) for entry in entries]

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

    def _sign_in(self, entry: AccountEntry, key: str | None, command: str | None, check: bool) -> AccountView:
        models, error = self._models, None
        if check and not entry.is_default:
            secrets = models.registry.secrets_of(entry).replace(key=key, token=None)
            with provider_access(self._host, models) as access:
                error = self._try_key(access, entry.replace(key_command=command, logged_in=False), secrets)
        entry = models.registry.sign_in(entry, key=key, command=command)
        models.ledger.reset(entry)
        models.ledger.note(entry, "signed in")
        return self._checked(entry, error) if check else self._view(entry)

    def _try_key(self, access: ProviderAccess, entry: AccountEntry, secrets: AccountSecrets) -> ModelError | None:
        """Many servers have no list of models, so only a rejection counts against the key."""
        if entry.key_command:
            self._models.keys.get(entry, CancelToken())  # one that gives no key is not saved either
        error = _try(access, entry, secrets)
        if error and error.kind == "auth":
            raise Refused(f"The key was not saved. {str(error).rpartition(chr(10))[0]}")
        return error

    def _same_account(self, new: AccountEntry, *, has_url: bool) -> AccountEntry | None:
        """The stored account that a login means, if there is one: it has that name or id, and is for that service."""
        for entry in self._models.registry.stored():
            is_named = new.name.casefold() in (entry.id, entry.name.casefold())
            if is_named and (entry.provider, entry.plugin) == (new.provider, new.plugin):
                return entry if entry.url == new.url or not has_url else None
        return None

    def _to_check(
        self, access: ProviderAccess, id: str | None, model: str | None
    ) -> tuple[builtins.list[AccountEntry], str | None]:
        """The accounts, and the model's name without its provider. A model that has one narrows the accounts to it."""
        registry, assignments = self._models.registry, self._models.assignments
        if model and model.partition(":")[0].strip().lower() in map(str.lower, access.providers):
            provider, model = access.model_named(model)
            return [assignments.named(id, provider, access.find(provider)[0].plugin.id)], model
        return [registry.find(id)] if id else registry.all(), model

    def _probed(self, access: ProviderAccess, entry: AccountEntry, model: str | None) -> AccountView:
        try:
            listed, error = [info.name for info in access.models(entry)], None
        except ModelError as failure:
            listed, error = [], failure
        of_default, _, default = (self._models.default() or "").partition(":")
        model = model or (default if of_default.lower() == entry.provider.lower() else small_model(listed))
        if not model:
            fix = f"Name one with --model {entry.provider}:NAME"
            return self._checked(entry, error).replace(error=f"{error or 'The service lists no model to try.'}\n{fix}")
        provider = access.provider(entry)
        probes = Probes(provider, model, self._models.facts(provider, model).info.sees_images)
        results = probes.run()
        if any(probe.outcome in ("ok", "unclear") for probe in results):
            self._models.ledger.worked(entry, {})
        view = self._checked(entry, probes.account_failure) if probes.account_failure else self._view(entry)
        return view.replace(model=f"{entry.provider}:{model}", probes=results)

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
            list(entry.headers),
            list(entry.query),
            entry.bearer,
            entry.key_command,
            entry.logged_in,
        )


def _new_entry(
    loaded: LoadedPlugin, info: ProviderInfo, name: str | None, url: str | None, *, has_credentials: bool
) -> AccountEntry:
    provider, plugin = info.name, loaded.plugin.id
    if not re.fullmatch(r"\w[\w .@+-]{0,63}", name := (name or provider).strip()):
        raise UsageError("An account's name has up to 64 letters, digits, spaces and . @ + - _")
    if plugin == BUILT_IN:
        if provider not in PRESETS:
            raise UsageError(f"{provider}: models need no account.")
        if PRESETS[provider].needs_key and not (has_credentials or url):
            raise UsageError(f"An account for {provider} needs a key.")
        url = url or PRESETS[provider].url or default_entry(provider, plugin).url
        if PRESETS[provider].needs_url and not url:
            raise UsageError(f"An account for {provider} needs the address of its resource.", "Pass --url.")
    return AccountEntry(new_id(), name, provider, plugin, url)


def _try(access: ProviderAccess, entry: AccountEntry, secrets: AccountSecrets | None = None) -> ModelError | None:
    try:
        access.models(entry, secrets)
    except ModelError as error:
        return error
    return None
