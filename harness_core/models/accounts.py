"""The accounts on this device. An account's key is in the secret store, and goes only to the account's own address."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from harness_core.errors import Conflict, NotFound, UsageError
from harness_core.ports.presets import PRESETS, Preset
from harness_core.ports.secrets import SecretStore
from harness_core.redaction import names_credential
from harness_core.storage.document import Document, Versioned
from harness_core.storage.names import new_id
from hookspecs import Account
from hookspecs.frozen import Frozen

BUILT_IN = "models"
"""The plugin that the presets belong to."""

_URL = r"(?i)https?://[^\s/@?#]+(/[^\s?#]*)?"
DEFAULT = "Default"


class AccountEntry(Frozen, frozen=True):
    """An account without its secrets. It serves only `plugin`'s `provider`. Each key has a new `sign_in`."""

    id: str
    name: str
    provider: str
    plugin: str
    url: str | None = None
    pooled: bool = False
    store: bool = False
    sign_in: str = ""
    headers: tuple[str, ...] = ()
    """Their names. The values, and the query's, may be credentials, so they are kept with the key."""
    query: tuple[str, ...] = ()
    bearer: bool = False
    key_command: str | None = None
    logged_in: bool = False

    @property
    def is_default(self) -> bool:
        return self.name == DEFAULT

    @property
    def renews(self) -> bool:
        """Whether its key comes from `FreshKeys`."""
        return bool(self.key_command) or self.logged_in


class Token(Frozen, frozen=True):
    """What a login gave, and where to renew it. `expires` is in seconds since 1970."""

    key: str
    expires: float | None
    refresh_token: str | None
    token_url: str
    client_id: str


class AccountSecrets(Frozen, frozen=True, omit_defaults=True):
    """What the secret store holds for an account: the key as `ID/key`, and the rest as JSON in `ID/more`."""

    key: str | None = None
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    token: Token | None = None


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

    def secrets_of(self, entry: AccountEntry) -> AccountSecrets:
        if entry.is_default:
            preset = PRESETS.get(entry.provider) if entry.plugin == BUILT_IN else None
            return _secrets_in_environment(preset) if preset else AccountSecrets()
        more = self._secrets.get(f"{entry.id}/more") if entry.headers or entry.query or entry.logged_in else None
        return msgspec.json.decode(more or "{}", type=AccountSecrets).replace(key=self._secrets.get(f"{entry.id}/key"))

    def unlock(self, entry: AccountEntry, secrets: AccountSecrets | None = None) -> Account:
        """The account as its provider gets it, with its stored secrets unless others are given."""
        secrets = secrets or self.secrets_of(entry)
        key = secrets.token.key if secrets.token else secrets.key
        bearer = entry.bearer or entry.logged_in
        return Account(entry.id, entry.provider, entry.url, key, entry.store, secrets.headers, secrets.query, bearer)

    def add(self, entry: AccountEntry, secrets: AccountSecrets) -> AccountEntry:
        with self._document.edit() as stored:
            self.check_addition(entry)
            return self._save(stored, entry.replace(sign_in=new_id()), secrets)

    def check_addition(self, entry: AccountEntry) -> None:
        taken = {name.casefold() for other in self.stored() for name in (other.id, other.name)}
        if entry.name.casefold() in taken or re.fullmatch(r"default(-.*)?", entry.name, re.IGNORECASE):
            raise Conflict(f"The name {entry.name} is taken.", "Choose another with --name.")
        _check_pool(entry, self._document.read())

    def sign_in(
        self, entry: AccountEntry, *, key: str | None = None, token: Token | None = None, command: str | None = None
    ) -> AccountEntry:
        """Give an account a key, a login's token or a key command, in place of whichever it had."""
        with self._editing(entry) as stored:
            entry = stored.accounts[entry.id]
            secrets = self.secrets_of(entry).replace(key=key, token=token)
            return self._save(stored, entry.replace(sign_in=new_id(), key_command=command), secrets)

    def keep_token(self, entry: AccountEntry, token: Token) -> None:
        """Keep the renewed token of a login, unless the account has been given something else meanwhile."""
        with self._editing(entry) as stored:
            if (entry := stored.accounts[entry.id]).logged_in:
                self._save(stored, entry, self.secrets_of(entry).replace(token=token))

    def change(
        self, entry: AccountEntry, headers: Mapping[str, str], query: Mapping[str, str], **choices: bool
    ) -> AccountEntry:
        """The `headers` and the `query` join those that it has. An empty value takes one away."""
        with self._editing(entry) as stored:
            entry = stored.accounts[entry.id].replace(**choices)
            _check_pool(entry, stored)
            secrets = self.secrets_of(entry)
            secrets = secrets.replace(
                headers=clean_headers(secrets.headers | dict(headers)), query=clean_query(secrets.query | dict(query))
            )
            return self._save(stored, entry, secrets)

    def remove(self, entry: AccountEntry) -> None:
        with self._editing(entry) as stored:
            self._save(stored, stored.accounts[entry.id], AccountSecrets())
            del stored.accounts[entry.id]

    def _save(self, stored: _Entries, entry: AccountEntry, secrets: AccountSecrets) -> AccountEntry:
        more = secrets.replace(key=None)
        values = {"key": secrets.key, "more": None if more == AccountSecrets() else msgspec.json.encode(more).decode()}
        for name, value in values.items():
            if value == self._secrets.get(f"{entry.id}/{name}"):
                continue
            if value:
                self._secrets.set(f"{entry.id}/{name}", value)
            else:
                self._secrets.delete(f"{entry.id}/{name}")
        entry = entry.replace(headers=tuple(secrets.headers), query=tuple(secrets.query), logged_in=bool(secrets.token))
        stored.accounts[entry.id] = entry
        return entry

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
    """Whether its variables make an account. Another program's address that we cannot use makes none."""
    if (preset := PRESETS.get(provider)) is None:
        return False
    url = _url_of_host(preset)
    return bool(first_set(*preset.account_variables, preset.fallback_key_variable) or (url and re.fullmatch(_URL, url)))


def first_set(*variables: str | None) -> str | None:
    """The first of these environment variables that is not blank."""
    return next((name for name in variables if name and os.environ.get(name, "").strip()), None)


def default_entry(provider: str, plugin: str) -> AccountEntry:
    """A provider that is not ours gets an empty one, whatever name it has taken."""
    entry = AccountEntry(f"default-{provider}", DEFAULT, provider, plugin)
    if plugin != BUILT_IN or (preset := PRESETS.get(provider)) is None:
        return entry
    url = clean_url(os.environ.get(preset.url_variable), preset.url_variable)
    url = url or clean_url(_url_of_host(preset), preset.host_variable or "")
    return entry.replace(url=url or preset.url, bearer=_uses_token(preset))


def _url_of_host(preset: Preset) -> str | None:
    """As Ollama's own clients read it. A server that listens on every address is reached on this machine's."""
    if not (variable := first_set(preset.host_variable)):
        return None
    usual = urlsplit(preset.url or "")
    scheme, _, rest = os.environ[variable].strip().strip("\"'").rpartition("://")
    address, slash, path = rest.rstrip("/").removesuffix(usual.path).partition("/")
    if address.count(":") > 1 and "[" not in address:
        address = f"[{address}]"
    address = re.sub(r"^(0\.0\.0\.0)?(?=:|$)", "127.0.0.1", address).replace("[::]", "[::1]")
    port = "" if scheme or re.search(r":\d+$", address) else f":{usual.port}"
    return f"{scheme or usual.scheme}://{address}{port}{slash}{path}{usual.path}"


def _uses_token(preset: Preset) -> bool:
    return bool(first_set(preset.token_variable)) and (preset.prefers_token or not first_set(preset.key_variable))


def _secrets_in_environment(preset: Preset) -> AccountSecrets:
    holder = (
        preset.token_variable if _uses_token(preset) else first_set(preset.key_variable, preset.fallback_key_variable)
    )
    headers: dict[str, str] = {}
    for variable, name in preset.header_variables.items():
        value = os.environ.get(variable, "")
        headers |= clean_headers({name: value} if name else headers_in(value.splitlines(), variable), variable)
    return AccountSecrets(holder and clean_key(os.environ.get(holder), holder), headers)


def secrets_in(account: Account) -> Iterator[str | None]:
    """An account's key, and whatever in its headers and its query goes by the name of a credential."""
    yield account.key
    for name, value in (*account.headers.items(), *account.query.items()):
        if names_credential(name) or name in ("code", "sig"):
            yield from (value, value.rpartition(" ")[2])


def headers_in(lines: Iterable[str], what: str = "A header") -> dict[str, str]:
    """The headers in lines of `Name: value`."""
    pairs = [line.partition(":") for line in lines if line.strip()]
    if not all(colon for _, colon, _ in pairs):
        raise UsageError(f"{what} must be written as Name: value")
    return {name.strip(): value for name, _, value in pairs}


def clean_headers(headers: Mapping[str, str], what: str = "the headers") -> dict[str, str]:
    """The last of each name, without the empty ones. No error quotes a value, which may be a credential."""
    last = dict({name.lower(): (name, value.strip()) for name, value in headers.items()}.values())
    for name, value in last.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", name) or not re.fullmatch(r"[ -~]{0,8192}", value):
            raise UsageError(f"In {what}, each name must be like X-Team, and each value one line of plain ASCII.")
        if name.lower() in ("content-length", "transfer-encoding", "connection", "accept-encoding"):
            raise UsageError(f"In {what}, {name} cannot be set.")
    return {name: value for name, value in last.items() if value}


def clean_query(query: Mapping[str, str]) -> dict[str, str]:
    if not all(name.strip() and f"{name}{value}".isprintable() for name, value in query.items()):
        raise UsageError("In the query, each parameter needs a name, and must be one line of text.")
    return {name.strip(): value for name, value in query.items() if value}


def clean_key(key: str | None, what: str = "The key") -> str | None:
    key = (key or "").removeprefix("\ufeff").strip()
    if not re.fullmatch(r"[ -~]{0,8192}", key):
        raise UsageError(f"{what} must be one line of plain ASCII.")
    return key or None


def clean_url(url: str | None, what: str = "The address") -> str | None:
    url = (url or "").strip().rstrip("/")
    if url and not re.fullmatch(_URL, url):
        raise UsageError(
            f"{what} must be like https://HOST/v1, with no password or query in it.",
            "An account takes a query as --query NAME=VALUE.",
        )
    return url or None


def _check_pool(entry: AccountEntry, stored: _Entries) -> None:
    """Which server reads a prompt must not be left to chance."""
    for other in stored.accounts.values():
        if entry.pooled and other.pooled and other.provider == entry.provider and other.url != entry.url:
            raise Conflict(f"A pool's accounts share one address, and {other.name} is at {other.url}.")
