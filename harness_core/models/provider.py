"""One provider, reached through one account. All that a provider says passes here, and leaves without the key."""

from collections.abc import Callable
from typing import Any

import msgspec

from harness_core.errors import PluginError
from harness_core.host.runtime import LoadedPlugin
from harness_core.models.accounts import BUILT_IN, AccountEntry
from harness_core.worker.loaded import Kind
from harness_core.worker.registration import ProviderInfo
from hookspecs import Account, Chunk, ModelError, ModelInfo, ModelRequest
from hookspecs.text import well_formed

_SILENCE = 600
"""Seconds that a third-party provider may go without yielding."""

_MAX_ERROR = 2000


class Provider:
    def __init__(self, loaded: LoadedPlugin, info: ProviderInfo, entry: AccountEntry, account: Account) -> None:
        self.name = info.name
        self.entry = entry
        self.account = account
        self.context = loaded.context
        self.is_built_in = loaded.plugin.id == BUILT_IN
        self._loaded = loaded
        self._info = info
        self.context.redactor.add_key(account.key)

    def stream(self, request: ModelRequest, on_chunk: Callable[[Chunk], None]) -> None:
        self._invoke("model", {"request": request}, object, _SILENCE, on_chunk)

    def describe(self, model: str) -> ModelInfo:
        if not self._info.describes:
            return ModelInfo()
        info: ModelInfo = self._invoke("describe", {"model": model}, ModelInfo)
        return info

    def models(self) -> list[ModelInfo]:
        if not self._info.lists:
            return []
        try:
            return msgspec.convert(self._invoke("models", {"account": self.account}, list), list[ModelInfo])
        except msgspec.ValidationError as error:
            raise ModelError(f"The provider {self.name} gave a wrong list of models: {error}") from error

    def _invoke(self, kind: Kind, args: dict[str, Any], *more: Any) -> Any:
        try:
            return self._loaded.invoke(kind, self.name, args, *more)
        except PluginError as error:
            failure = ModelError(f"The provider {self.name} failed: {error}")
        except ModelError as error:
            failure = error
        message = well_formed(self.context.redactor.text(str(failure))[:_MAX_ERROR])
        raise ModelError(message + self._advice(failure), failure.kind, failure.retry_after)

    def _advice(self, error: ModelError) -> str:
        if error.kind == "auth" and self.entry.is_default:
            return f"\nCheck the key in the environment, or run: harness accounts add {self.name}"
        if error.kind == "auth":
            return f"\nRun: harness accounts sign-in {self.entry.id}"
        return ""
