"""The accounts on this device. An account's key is in the secret store, and goes only to the account's own address."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness_core.errors import Conflict, NotFound, UsageError
from harness_core.ports.presets import PRESETS
from harness_core.ports.secrets import SecretStore
from harness_core.storage.document import Document, Versioned
from harness_core.storage.names import new_id
from hookspecs import Account
from hookspecs.frozen import Frozen

BUILT_IN = "models"
"""The plugin that the presets belong to."""

DEFAULT = "Default"


class AccountEntry(Frozen, frozen=True):
    """An account without its key. It serves only `plugin`'s `provider`. Each key has a new `sign_in`."""

    id: str
    name: str
    provider: str
    plugin: str
    url: str | None = None
    pooled: bool = False
    store: bool = False
    sign_in: str = ""

    @property
    def is_default(self) -> bool:
        return self.name == DEFAULT


class _Entries(Versioned):
    accounts: dict[str, AccountEntry] = {}


class AccountRegistry:
    def __init__(self, folder: Path, secrets: SecretStore) -> None:
        self._document = Document(folder / "accounts.json", _Entries)
        self._secrets = secrets

    def stored(self) -> list[AccountEntry]:
        return list(self._document.read().accounts.values())

    def all(self) -> list[AccountEntry]:
        """Those that the environment gives, then those that were added."""
        return [default_entry(provider, BUILT_IN) for provider in PRESETS if in_environment(provider)] + self.stored()

    def find(self, reference: str) -> AccountEntry:
        """The account with that id or name."""
        entries = self.all()
        found = [entry for entry in entries if reference.casefold() in (entry.id, entry.name.casefold())]
        if not found:
            raise NotFound.among("account", reference, [e.name for e in entries], "Run: harness accounts list")
        if len(found) > 1:
            raise UsageError(f"Several accounts are called {reference}. Give an id: {', '.join(e.id for e in found)}.")
        return found[0]

    def unlock(self, entry: AccountEntry) -> Account:
        """The account with its key, for its provider."""
        if not entry.is_default:
            key = self._secrets.get(_key_name(entry))
        elif entry.plugin == BUILT_IN and (preset := PRESETS.get(entry.provider)) and preset.key_variable:
            key = clean_key(os.environ.get(preset.key_variable), preset.key_variable)
        else:
            key = None
        return Account(entry.id, entry.provider, entry.url, key, entry.store)

    def add(self, entry: AccountEntry, key: str | None) -> AccountEntry:
        with self._document.edit() as stored:
            taken = {name.casefold() for other in stored.accounts.values() for name in (other.id, other.name)}
            if entry.name.casefold() in taken or re.fullmatch(r"default(-.*)?", entry.name, re.IGNORECASE):
                raise Conflict(f"The name {entry.name} is taken.", "Choose another with --name.")
            _check_pool(entry, stored)
            stored.accounts[entry.id] = entry = entry.replace(sign_in=new_id())
            if key:
                self._secrets.set(_key_name(entry), key)
        return entry

    def set_key(self, entry: AccountEntry, key: str) -> AccountEntry:
        with self._editing(entry) as stored:
            self._secrets.set(_key_name(entry), key)
            stored.accounts[entry.id] = entry = stored.accounts[entry.id].replace(sign_in=new_id())
        return entry

    def change(self, entry: AccountEntry, **choices: bool) -> AccountEntry:
        with self._editing(entry) as stored:
            stored.accounts[entry.id] = entry = stored.accounts[entry.id].replace(**choices)
            _check_pool(entry, stored)
        return entry

    def remove(self, entry: AccountEntry) -> None:
        with self._editing(entry) as stored:
            self._secrets.delete(_key_name(entry))
            del stored.accounts[entry.id]

    @contextmanager
    def _editing(self, entry: AccountEntry) -> Iterator[_Entries]:
        if entry.is_default:
            fix = f"Change its variables, or run: harness accounts add {entry.provider}"
            raise UsageError(f"The account {DEFAULT} comes from the environment.", fix)
        with self._document.edit() as stored:
            if entry.id not in stored.accounts:
                raise NotFound(f"The account {entry.name} was removed.")
            yield stored


def in_environment(provider: str) -> bool:
    preset = PRESETS.get(provider)
    return bool(preset and any(os.environ.get(name, "").strip() for name in preset.variables))


def default_entry(provider: str, plugin: str) -> AccountEntry:
    """A provider that is not ours gets an empty one, whatever name it has taken."""
    url = None
    if plugin == BUILT_IN and (preset := PRESETS.get(provider)):
        url = clean_url(os.environ.get(preset.url_variable), preset.url_variable) or preset.url
    return AccountEntry(f"default-{provider}", DEFAULT, provider, plugin, url)


def clean_key(key: str | None, what: str = "The key") -> str | None:
    key = (key or "").removeprefix("\ufeff").strip()
    if not re.fullmatch(r"[ -~]{0,8192}", key):
        raise UsageError(f"{what} must be one line of plain ASCII.")
    return key or None


def clean_url(url: str | None, what: str = "The address") -> str | None:
    url = (url or "").strip().rstrip("/")
    if url and not re.fullmatch(r"(?i)https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise UsageError(f"{what} must be like https://HOST/v1, with no password or query in it.")
    return url or None


def _key_name(entry: AccountEntry) -> str:
    return f"{entry.id}/key"


def _check_pool(entry: AccountEntry, stored: _Entries) -> None:
    """Which server reads a prompt must not be left to chance."""
    for other in stored.accounts.values():
        if entry.pooled and other.pooled and other.provider == entry.provider and other.url != entry.url:
            raise Conflict(f"A pool's accounts share one address, and {other.name} is at {other.url}.")
