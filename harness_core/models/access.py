"""Reaching providers outside a turn, to sign in and to list models."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property

from harness_core.errors import HarnessError, NotFound
from harness_core.host.call_context import CallContext, SessionResources
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.host.plugin_host import PluginHost
from harness_core.models.accounts import BUILT_IN, AccountEntry, AccountSecrets
from harness_core.models.models import Models, provider_named, split_name
from harness_core.models.provider import Provider
from harness_core.ports.presets import PRESETS
from harness_core.worker.registration import ProviderInfo
from hookspecs import ModelError, ModelInfo

Providers = dict[str, tuple[LoadedPlugin, ProviderInfo]]


class ProviderAccess:
    def __init__(self, host: PluginHost, models: Models, context: CallContext) -> None:
        self._host = host
        self._models = models
        self._context = context

    @cached_property
    def providers(self) -> Providers:
        """A guard that waits for trust stops turns, and this is none."""
        registry = self._host.registry
        active = self._host.active_plugins(self._context, only=lambda p: not p.third_party or registry.is_trusted(p))
        return self._built_in | active.providers

    def find(self, name: str) -> tuple[LoadedPlugin, ProviderInfo]:
        """Our own providers are found without the other plugins, so none of those can keep a person from signing in."""
        return self._built_in.get(name.lower()) or self.providers[provider_named(name, list(self.providers))]

    def provider(self, entry: AccountEntry, secrets: AccountSecrets | None = None) -> Provider:
        """An account's provider. `secrets` are tried in place of the stored ones."""
        loaded, info = self.find(entry.provider)
        if loaded.plugin.id != entry.plugin:
            raise NotFound(f"The account {entry.name} belongs to the plugin {entry.plugin}, which is not attached.")
        return self._models.provider(loaded, info, entry, secrets)

    def models(self, entry: AccountEntry, secrets: AccountSecrets | None = None) -> list[ModelInfo]:
        """Ask the account's service, or raise `ModelError`."""
        return self._models.listings.fetch(self.provider(entry, secrets))

    def may_use_network(self, loaded: LoadedPlugin) -> bool:
        return not loaded.plugin.third_party or bool(self._host.registry.grants.effective(loaded.plugin).network)

    def model_named(self, model: str) -> tuple[str, str]:
        """The provider and the name in `PROVIDER:NAME`."""
        provider = model.partition(":")[0].strip()
        return split_name(model, [self.find(provider)[1].name] if ":" in model else [*PRESETS])

    @cached_property
    def _built_in(self) -> Providers:
        loaded = self._host.activate(self._host.registry.catalog.discover(installed=())[BUILT_IN], self._context)
        return {info.name: (loaded, info) for info in loaded.registration.providers}


@contextmanager
def provider_access(host: PluginHost, models: Models) -> Iterator[ProviderAccess]:
    with closing(SessionResources()) as resources:
        try:
            yield ProviderAccess(host, models, CallContext(resources))
        except ModelError as error:
            raise HarnessError(str(error)) from error
