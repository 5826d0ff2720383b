"""Choosing the model and the account for a turn."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from harness_core.errors import HarnessError, NotFound, UsageError
from harness_core.host.active import ActivePlugins
from harness_core.host.call_context import CallContext
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.models.accounts import AccountEntry, AccountRegistry, AccountSecrets, secrets_in
from harness_core.models.assignment import Assignments
from harness_core.models.facts import Listings, ModelFacts, Prices
from harness_core.models.images import RefusedImages
from harness_core.models.ledger import Ledger
from harness_core.models.model import Model, NoModel
from harness_core.models.provider import Provider, ProviderNotes
from harness_core.ports.conversations import ConversationStore
from harness_core.ports.presets import KEY_VARIABLES
from harness_core.ports.secrets import SecretStore
from harness_core.redaction import Redactor
from harness_core.storage.roots import Roots
from harness_core.storage.settings import ModelSettings, SettingsFile
from harness_core.worker.registration import ProviderInfo

if TYPE_CHECKING:
    from harness_core.models.keys import FreshKeys


class Models:
    def __init__(
        self, roots: Roots, settings: SettingsFile, secrets: SecretStore, conversations: ConversationStore
    ) -> None:
        folder = roots.state / "accounts"
        self.registry = AccountRegistry(folder, secrets)
        self.ledger = Ledger(folder)
        self.assignments = Assignments(folder, self.registry, self.ledger)
        self.listings = Listings(roots.state)
        self._folder = folder
        self._roots = roots
        self._prices = Prices(roots.state)
        self._notes = ProviderNotes(roots.state)
        self._settings = settings
        self._conversations = conversations

    @cached_property
    def keys(self) -> FreshKeys:
        from harness_core.models.keys import FreshKeys  # most accounts start no process

        return FreshKeys(self._folder, self.registry)

    def default(self) -> str | None:
        return os.environ.get("HARNESS_MODEL") or self._settings.read().model

    def hide_keys(self, redactor: Redactor) -> None:
        for variable in KEY_VARIABLES:
            redactor.add_key(os.environ.get(variable, "").strip())
        for account in self.registry.stored():
            with suppress(HarnessError):  # one account's fault must not stop a turn on another
                for secret in secrets_in(self.registry.unlock(account)):
                    redactor.add_key(secret)

    def open(
        self,
        name: str | None,
        active: ActivePlugins,
        context: CallContext,
        *,
        account_id: str | None = None,
        permissions: object = None,
        optional: bool = False,
    ) -> Model:
        """The model of that name, or else the person's default, on the session's account.

        `permissions` is what decides what the turn may do. A service's handle is good only while they stay the same.
        If a model is `optional` and none is chosen, the error waits for the first request.
        """
        self.hide_keys(context.redactor)
        name = name or self.default()
        if not name:
            error = UsageError("No model is chosen.", self._ways_to_a_model())
            if optional:
                return NoModel(error)
            raise error
        provider_name, model = split_name(name, list(active.providers))
        loaded, info = active.providers[provider_name]
        session_id, settings = context.session_id, self._settings.read()
        entry = self.assignments.for_session(session_id, provider_name, loaded.plugin.id, account_id)
        provider = self.provider(loaded.replace(context=context), info, entry)
        name = f"{provider_name}:{model}"
        handles = None
        if entry.store and session_id:
            from harness_core.models.handles import ServiceHandles, digest

            handles = ServiceHandles(self._conversations, session_id, entry, digest(permissions))
        refused = RefusedImages(self._roots.session_folder(session_id) if session_id else None, name)
        return Model(name, provider, self.facts(provider, model), self.ledger, handles, refused, settings.model_retries)

    def provider(
        self, loaded: LoadedPlugin, info: ProviderInfo, entry: AccountEntry, secrets: AccountSecrets | None = None
    ) -> Provider:
        """A plugin's provider on an account. `secrets` are tried in place of the stored ones."""
        keys = self.keys if entry.renews else None
        return Provider(loaded, info, entry, self.registry.unlock(entry, secrets), keys, self._notes)

    def facts(self, provider: Provider, model: str) -> ModelFacts:
        """A table in the settings may name the model in any letter case, and without its provider."""
        tables = {name.lower(): table for name, table in self._settings.read().models.items()}
        said = tables.get(f"{provider.name}:{model}".lower()) or tables.get(model.lower(), ModelSettings())
        return ModelFacts(provider, model, said, self.listings, self._prices)

    def _ways_to_a_model(self) -> str:
        if providers := dict.fromkeys(entry.provider for entry in self.registry.all()):
            return (
                f"You have an account for {', '.join(providers)}. To see its models, run: harness models\n"
                f"Then pass --model {next(iter(providers))}:NAME, or save it: harness models default PROVIDER:NAME"
            )
        return (
            "With a key:     set ANTHROPIC_API_KEY or OPENAI_API_KEY, or run: harness accounts add PROVIDER\n"
            "                then pass --model PROVIDER:NAME; harness models lists the names\n"
            "With a browser: harness accounts login openrouter\n"
            "With Ollama:    pass --model ollama:NAME\n"
            "With neither:   install the [local] extra and pass --model local:default (a download of about 3 GB)\n"
            "To save a choice, run: harness models default PROVIDER:NAME"
        )


def split_name(name: str, providers: Sequence[str]) -> tuple[str, str]:
    provider, _, model = (part.strip() for part in name.partition(":"))
    if not model:
        raise UsageError(f"A model is PROVIDER:NAME, not {name!r}. The providers: {', '.join(providers)}.")
    return provider_named(provider, providers), model


def provider_named(name: str, providers: Sequence[str]) -> str:
    if found := [known for known in (name, name.lower()) if known in providers]:
        return found[0]
    raise NotFound.among("provider", name, providers, f"The providers: {', '.join(providers)}.")
