"""Where credentials are kept: in a file, or in the system's keyring."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from harness_core.errors import StorageError
from harness_core.storage.document import Document, Versioned
from harness_core.storage.text import means_off


class SecretStore(Protocol):
    """Keys are `<owner>/<name>`, where the owner is an account's id or `plugin:<id>`."""

    def get(self, key: str) -> str | None: ...

    def set(self, key: str, value: str) -> None: ...

    def delete(self, key: str) -> None:
        """Forget a key. One that is not there is no error."""


class _Secrets(Versioned):
    secrets: dict[str, str] = {}


class FileSecretStore:
    """A file that only its owner can read."""

    def __init__(self, path: Path) -> None:
        self._document = Document(path, _Secrets)

    def get(self, key: str) -> str | None:
        return self._document.read().secrets.get(key)

    def set(self, key: str, value: str) -> None:
        with self._document.edit() as stored:
            stored.secrets[key] = value

    def delete(self, key: str) -> None:
        with self._document.edit() as stored:
            stored.secrets.pop(key, None)


class KeyringSecretStore:
    """A `SecretStore`. `service` keeps one harness's secrets apart from another's."""

    def __init__(self, service: str = "harness") -> None:
        self._service = service

    def get(self, key: str) -> str | None:
        with _keyring() as keyring:
            value: str | None = keyring.get_password(self._service, key)
        return value

    def set(self, key: str, value: str) -> None:
        with _keyring() as keyring:
            keyring.set_password(self._service, key, value)

    def delete(self, key: str) -> None:
        if self.get(key) is not None:
            with _keyring() as keyring:
                keyring.delete_password(self._service, key)


@contextmanager
def _keyring() -> Iterator[Any]:
    try:
        import keyring
    except ImportError as error:
        fix = "In the harness's folder, run: pip install '.[keyring]'"
        raise StorageError("The keyring extra is not installed.", fix) from error
    try:
        yield keyring
    except keyring.errors.KeyringError as error:
        raise StorageError(f"Cannot use the keyring: {error}", "To use a file, unset HARNESS_KEYRING.") from error


def default_secret_store(state: Path) -> SecretStore:
    if means_off(os.environ.get("HARNESS_KEYRING") or "off"):
        return FileSecretStore(state / "secrets")

    return KeyringSecretStore(f"harness {state}")
