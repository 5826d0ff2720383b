"""Choosing the model and the account for a turn."""

import os
from collections.abc import Sequence
from contextlib import suppress

from harness_core.accounts.assignment import Assignments
from harness_core.accounts.facts import Listings, ModelFacts
from harness_core.accounts.ledger import Ledger
from harness_core.accounts.model import Model, NoModel
from harness_core.accounts.prices import Prices
from harness_core.accounts.provider import Provider
from harness_core.accounts.registry import AccountRegistry
from harness_core.errors import HarnessError, NotFound, UsageError
from harness_core.host.occasion import Occasion
from harness_core.host.roster import Roster
from harness_core.ports.bundle import Ports
from harness_core.ports.presets import KEY_VARIABLES
from harness_core.store.roots import Roots
from harness_core.store.settings import ModelSettings, SettingsFile


class Models:
    def __init__(self, roots: Roots, settings: SettingsFile, ports: Ports) -> None:
        folder = roots.state / "accounts"
        self.registry = AccountRegistry(folder, ports.secrets)
        self.ledger = Ledger(folder)
        self.assignments = Assignments(folder, self.registry, self.ledger)
        self.listings = Listings(roots.state)
        self._prices = Prices(roots.state)
        self._settings = settings
        self._conversations = ports.conversations

    def default(self) -> str | None:
        return os.environ.get("HARNESS_MODEL") or self._settings.read().model

    def open(
        self,
        name: str | None,
        roster: Roster,
        occasion: Occasion,
        *,
        account_id: str | None = None,
        permissions: object = None,
        optional: bool = False,
    ) -> Model:
        """The model of that name, or else the person's default, on the session's account.

        `permissions` is what decides what the turn may do. A service's handle is good only while they stay the same.
        If a model is `optional` and none is chosen, the error waits for the first request.
        """
        for variable in KEY_VARIABLES:
            occasion.redactor.add_key(os.environ.get(variable, "").strip())
        for other in self.registry.stored():
            with suppress(HarnessError):  # another account's fault must not stop this turn
                occasion.redactor.add_key(self.registry.unlock(other).key)
        name = name or self.default()
        if not name:
            error = UsageError("No model is chosen.", self._ways_to_a_model())
            if optional:
                return NoModel(error)
            raise error
        provider_name, model = split_name(name, list(roster.providers))
        active, info = roster.providers[provider_name]
        session_id, settings = occasion.session_id, self._settings.read()
        entry = self.assignments.for_session(session_id, provider_name, active.plugin.id, account_id)
        provider = Provider(active._replace(occasion=occasion), info, entry, self.registry.unlock(entry))
        name = f"{provider_name}:{model}"
        facts = ModelFacts(provider, model, settings.models.get(name, ModelSettings()), self.listings, self._prices)
        checkpoints = None
        if entry.store and session_id:
            from harness_core.accounts.checkpoints import Checkpoints, digest

            checkpoints = Checkpoints(self._conversations, session_id, entry, digest(permissions))
        return Model(name, provider, facts, self.ledger, checkpoints, settings.model_retries)

    def _ways_to_a_model(self) -> str:
        if providers := dict.fromkeys(entry.provider for entry in self.registry.all()):
            return (
                f"You have an account for {', '.join(providers)}. To see its models, run: harness models\n"
                f"Then pass --model {next(iter(providers))}:NAME, or save it: harness models default PROVIDER:NAME"
            )
        return (
            "With a key:     set ANTHROPIC_API_KEY or OPENAI_API_KEY, or run: harness accounts add PROVIDER\n"
            "                then pass --model PROVIDER:NAME; harness models lists the names\n"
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
