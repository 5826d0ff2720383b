"""Reaching providers outside a turn, to sign in and to list models."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property

from harness_core.errors import HarnessError, NotFound
from harness_core.host.context import CallContext, SessionResources
from harness_core.host.plugin_host import PluginHost
from harness_core.host.runtime import LoadedPlugin
from harness_core.models.accounts import BUILT_IN, AccountEntry
from harness_core.models.models import Models, provider_named
from harness_core.models.provider import Provider
from harness_core.worker.registration import ProviderInfo
from hookspecs import Account, ModelError, ModelInfo

Providers = dict[str, tuple[LoadedPlugin, ProviderInfo]]


class ProviderAccess:
    def __init__(self, host: PluginHost, models: Models, context: CallContext) -> None:
        self._host = host
        self._models = models
        self._context = context

    @cached_property
    def providers(self) -> Providers:
        return self._built_in | self._host.active_plugins(self._context).providers

    def find(self, name: str) -> tuple[LoadedPlugin, ProviderInfo]:
        """Our own providers are found without the other plugins, so none of those can keep a person from signing in."""
        return self._built_in.get(name.lower()) or self.providers[provider_named(name, list(self.providers))]

    def models(self, entry: AccountEntry, account: Account | None = None) -> list[ModelInfo]:
        """Ask the account's service, or raise `ModelError`. `account` holds a key to try in place of the stored one."""
        loaded, info = self.find(entry.provider)
        if loaded.plugin.id != entry.plugin:
            raise NotFound(f"The account {entry.name} belongs to the plugin {entry.plugin}, which is not attached.")
        return self._models.listings.fetch(
            Provider(loaded, info, entry, account or self._models.registry.unlock(entry))
        )

    @cached_property
    def _built_in(self) -> Providers:
        loaded = self._host.activate(self._host.registry.catalog.discover(None)[BUILT_IN], self._context)
        return {info.name: (loaded, info) for info in loaded.registration.providers}


@contextmanager
def reaching(host: PluginHost, models: Models) -> Iterator[ProviderAccess]:
    with closing(SessionResources()) as resources:
        try:
            yield ProviderAccess(host, models, CallContext(resources))
        except ModelError as error:
            raise HarnessError(str(error)) from error
