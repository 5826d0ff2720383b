"""One provider, reached through one account. All that a provider says passes here, and leaves without the key."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from harness_core.errors import PluginError
from harness_core.host.loaded_plugin import LoadedPlugin
from harness_core.models.accounts import BUILT_IN, AccountEntry, secrets_in
from harness_core.storage.document import Document, Versioned
from harness_core.worker.registration import CallKind, ProviderInfo
from hookspecs import Account, Chunk, Finish, ModelError, ModelInfo, ModelRequest
from hookspecs.text import well_formed

if TYPE_CHECKING:
    from harness_core.models.keys import FreshKeys

_SILENCE = 600
"""Seconds that a third-party provider may go without yielding."""

_MAX_ERROR = 2000
_MAX_NOTES = 4096
"""Bytes, for one model."""

_NOTES_LIFE = 7 * 86400
"""Services change, and so does what runs behind an address."""


class _Notes(Versioned):
    models: dict[str, tuple[float, dict[str, Any]]] = {}
    """Until when each model's notes hold, and the notes."""


class ProviderNotes:
    """What providers have asked to have kept about the models of their accounts."""

    def __init__(self, state: Path) -> None:
        self._document = Document(state / "cache/model-notes.json", _Notes, cache=True)

    def get(self, entry: AccountEntry, model: str) -> dict[str, Any]:
        until, notes = self._document.read().models.get(f"{entry.id} {entry.url} {model}", (0, {}))
        return dict(notes) if until > time.time() else {}

    def keep(self, entry: AccountEntry, model: str, notes: dict[str, Any]) -> None:
        if len(msgspec.json.encode(notes)) > _MAX_NOTES:
            raise ModelError(f"The notes of the provider {entry.provider} are longer than {_MAX_NOTES} bytes.")
        with self._document.edit() as stored:
            stored.models = {key: kept for key, kept in stored.models.items() if kept[0] > time.time()}
            stored.models[f"{entry.id} {entry.url} {model}"] = time.time() + _NOTES_LIFE, notes


class Provider:
    def __init__(
        self,
        loaded: LoadedPlugin,
        info: ProviderInfo,
        entry: AccountEntry,
        account: Account,
        keys: FreshKeys | None,
        notes: ProviderNotes,
    ) -> None:
        self.name = info.name
        self.entry = entry
        self.context = loaded.context
        self.is_built_in = loaded.plugin.id == BUILT_IN
        self._loaded = loaded
        self._info = info
        self._account = account
        self._keys = keys
        self._notes = notes
        for secret in secrets_in(account):
            self.context.redactor.add_key(secret)

    def stream(self, request: ModelRequest, on_chunk: Callable[[Chunk], None]) -> None:
        """Send a request, which gets its account and its notes here."""
        request = request.replace(notes=self._notes.get(self.entry, request.model))
        has_begun = False

        def take(chunk: Chunk) -> None:
            nonlocal has_begun
            if isinstance(chunk, Finish):
                if chunk.notes is not None and chunk.notes != request.notes:
                    self._notes.keep(self.entry, request.model, chunk.notes)
                chunk = chunk.replace(detail=chunk.detail and self._redacted(chunk.detail))
            else:
                has_begun = True
            on_chunk(chunk)

        def send(account: Account) -> None:
            self._invoke("model", {"request": request.replace(account=account)}, object, _SILENCE, take)

        self._with_account(send, may_repeat=lambda: not has_begun)

    def describe(self, model: str) -> ModelInfo:
        if not self._info.describes:
            return ModelInfo()
        try:
            info: ModelInfo = self._invoke("describe", {"model": model, "account": self._account}, ModelInfo)
        except ModelError as error:
            raise self._presentable(error) from None
        return info

    def models(self) -> list[ModelInfo]:
        if not self._info.lists:
            return []
        listed = self._with_account(lambda account: self._invoke("models", {"account": account}, list))
        try:
            return msgspec.convert(listed, list[ModelInfo])
        except msgspec.ValidationError as error:
            raise ModelError(f"The provider {self.name} gave a wrong list of models: {error}") from error

    def _with_account(self, use: Callable[[Account], Any], may_repeat: Callable[[], bool] = lambda: True) -> Any:
        """Use the account with its current key, and once more if that is rejected and a new one can be had."""
        try:
            account = self._current()
            try:
                return use(account)
            except ModelError as error:
                if error.kind != "auth" or not may_repeat() or (renewed := self._current(account.key)) == account:
                    raise
            return use(renewed)
        except ModelError as error:
            raise self._presentable(error) from None

    def _current(self, rejected: str | None = None) -> Account:
        if self._keys is None:
            return self._account
        key = self._keys.get(self.entry, self.context.cancel, rejected)
        self.context.redactor.add_key(key)
        return self._account.replace(key=key)

    def _invoke(self, kind: CallKind, args: dict[str, Any], *more: Any) -> Any:
        try:
            return self._loaded.invoke(kind, self.name, args, *more)
        except PluginError as error:
            raise ModelError(f"The provider {self.name} failed: {error}") from None

    def _presentable(self, error: ModelError) -> ModelError:
        message = self._redacted(str(error))
        return ModelError(
            f"{message}\n{self._advice}" if error.kind == "auth" else message, error.kind, error.retry_after
        )

    def _redacted(self, text: str) -> str:
        return well_formed(self.context.redactor.text(text)[:_MAX_ERROR])

    @property
    def _advice(self) -> str:
        if self.entry.is_default:
            return f"Check the key in the environment, or run: harness accounts add {self.name}"
        if self.entry.key_command:
            return f"Check the key command, or run: harness accounts update {self.entry.id} --key-command COMMAND"
        if self.entry.logged_in:
            return f"Run: harness accounts login {self.name} --name {self.entry.id}"
        return f"Run: harness accounts sign-in {self.entry.id}"
