"""`models.…`: which models there are, and which one is the default."""

import builtins

from harness_core.api.table import method
from harness_core.errors import HarnessError
from harness_core.host.plugin_host import PluginHost
from harness_core.models.access import ProviderAccess, provider_access
from harness_core.models.accounts import BUILT_IN, AccountEntry
from harness_core.models.models import Models
from harness_core.ports.presets import PRESETS
from harness_core.storage.settings import SettingsFile
from hookspecs import ModelError, ModelInfo
from hookspecs.frozen import Frozen


class ProviderView(Frozen, frozen=True):
    """`ready` says that it has an account or needs none. `url` and `key_variable` are its preset's."""

    name: str
    plugin_id: str
    url: str | None
    key_variable: str | None
    ready: bool
    offers_login: bool = False


class ModelView(Frozen, frozen=True):
    """`id` is what `model` takes. The window and sight are as the service lists them, or null."""

    id: str
    account_id: str
    context_window: int | None
    sees_images: bool | None


class ModelList(Frozen, frozen=True):
    """`problems` names each service that could not be asked."""

    models: list[ModelView]
    problems: list[str]


class ModelsMethods:
    def __init__(self, host: PluginHost, settings: SettingsFile, models: Models) -> None:
        self._host = host
        self._settings = settings
        self._models = models

    @method
    def providers(self) -> builtins.list[ProviderView]:
        """The built-in providers, then those of plugins."""
        models, views = self._models, []
        with provider_access(self._host, models) as access:
            for name, (loaded, info) in access.providers.items():
                preset = PRESETS.get(name) if loaded.plugin.id == BUILT_IN else None
                url, variable = (preset.url, preset.key_variable) if preset else (None, None)
                if preset and preset.is_cloud:  # whether its library would find credentials is not known
                    ready = any(entry.provider == name for entry in models.registry.all())
                else:
                    ready = bool(models.assignments.candidates(name, loaded.plugin.id))
                views.append(ProviderView(name, loaded.plugin.id, url, variable, ready, info.sign_in is not None))
        return views

    @method
    def list(self, provider: str | None = None, account_id: str | None = None) -> ModelList:
        """Ask a service for its models. With neither argument, ask one account of each provider that has any."""
        found = ModelList([], [])
        with provider_access(self._host, self._models) as access:
            for entry in self._entries(access, provider, account_id):
                try:
                    found.models.extend(
                        ModelView(f"{entry.provider}:{info.name}", entry.id, info.context_window, info.sees_images)
                        for info in sorted(access.models(entry), key=lambda info: info.name)
                    )
                except (ModelError, HarnessError) as error:
                    if provider or account_id:
                        raise
                    found.problems.append(f"{entry.provider}: {error}")
        return found

    @method
    def describe(self, model: str) -> ModelInfo:
        """A model's context window and sight, as far as they are known without asking for its service's list."""
        models = self._models
        with provider_access(self._host, models) as access:
            provider, name = access.model_named(model)
            loaded, info = access.find(provider)
            entry = models.assignments.preferred(provider, loaded.plugin.id)
            return models.facts(models.provider(loaded, info, entry), name).info

    @method
    def get_default(self) -> str | None:
        """The model for turns that name none: `HARNESS_MODEL`, or else the saved one."""
        return self._models.default()

    @method
    def set_default(self, model: str | None) -> None:
        """Save the default model, or with null forget it."""
        if model is not None:
            with provider_access(self._host, self._models) as access:
                model = ":".join(access.model_named(model))
        with self._settings.edit() as settings:
            if model is None:
                settings.pop("model", None)
            else:
                settings["model"] = model

    def _entries(
        self, access: ProviderAccess, provider: str | None, account_id: str | None
    ) -> builtins.list[AccountEntry]:
        registry, assignments = self._models.registry, self._models.assignments
        if provider:
            loaded, info = access.find(provider)
            return [assignments.named(account_id, info.name, loaded.plugin.id)]
        if account_id:
            return [registry.find(account_id)]
        having = [(entry.provider, entry.plugin) for entry in registry.all()]
        added = [
            (name, loaded.plugin.id) for name, (loaded, _) in access.providers.items() if loaded.plugin.id != BUILT_IN
        ]
        return [assignments.preferred(*served) for served in dict.fromkeys(having + added)]
