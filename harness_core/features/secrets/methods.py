"""`secrets.…`: what the broker gives to shell commands. No method returns a value."""

import builtins

from harness_core.api.table import method
from harness_core.errors import Refused
from harness_core.features.secrets.broker import StoredSecrets
from harness_core.plugins.attachments import EVERYWHERE, Scope
from harness_core.ports.apps import SecretProvider
from hookspecs.frozen import Frozen


class SecretView(Frozen, frozen=True):
    name: str
    scope: Scope


class SecretsMethods:
    """`harness.secrets`: storing, listing and removing the broker's secrets."""

    def __init__(self, secret_provider: SecretProvider | None, secrets: StoredSecrets) -> None:
        self._secret_provider = secret_provider
        self._secrets = secrets

    @method
    def set(self, name: str, value: str, scope: Scope = EVERYWHERE) -> SecretView:
        """Store a secret for everyone, one agent or one project. Commands use it as `$NAME` or `$SECRET_NAME`."""
        if self._secret_provider is not None:
            raise Refused("The application supplies the secrets, so one that is stored here would not be used.")
        self._secrets.set(name, value, scope)
        return SecretView(name, scope)

    @method
    def list(self) -> builtins.list[SecretView]:
        """The stored secrets' names."""
        return [SecretView(name, scope) for name, scope in sorted(self._secrets.scopes().items())]

    @method
    def remove(self, name: str) -> None:
        """Forget a secret. Open sessions lose it at once."""
        self._secrets.remove(name)
