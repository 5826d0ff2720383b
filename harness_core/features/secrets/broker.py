"""The stored secrets, and a session's lease on them or on the application's."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from harness_core.errors import Conflict, NotFound, UsageError
from harness_core.plugins.attachments import Scope
from harness_core.ports.apps import SecretProvider
from harness_core.ports.secrets import SecretStore
from harness_core.redaction import MIN_LENGTH, Redactor
from harness_core.storage.document import Document, Versioned
from harness_core.storage.roots import Roots
from hookspecs import Session, ToolError

MAX_LENGTH = 64 << 10
PREFIX = "SECRET_"

_USE = r"(?a)\$\{?#?([A-Za-z_]\w*)"


class _Index(Versioned):
    secrets: dict[str, Scope] = {}


class StoredSecrets:
    """The default `SecretProvider`. Names and scopes are in `broker.json`, values in the secret store."""

    def __init__(self, roots: Roots, store: SecretStore) -> None:
        self._index = Document(roots.state / "broker.json", _Index)
        self._store = store
        self._registered: dict[str, Sequence[str]] = {}

    def scopes(self) -> Mapping[str, Scope]:
        return self._index.read().secrets

    def values(self) -> dict[str, str]:
        return {name: value for name in self.scopes() if (value := self._store.get(f"broker/{name}")) is not None}

    def hide_from(self, redactor: Redactor) -> None:
        """Redact every secret. One that a caller is not given may still lie in a file that it reads."""
        for name, value in self.values().items():
            redactor.add(name, value)

    def set(self, name: str, value: str, scope: Scope) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
            raise UsageError("A secret's name is that of a variable: letters, digits and '_', such as GITHUB_TOKEN.")
        if not MIN_LENGTH <= len(value.strip()) <= MAX_LENGTH or re.search("[\0\ud800-\udfff]", value):
            raise UsageError(f"A secret is text of {MIN_LENGTH} to {MAX_LENGTH:,} characters, with no NUL.")
        if scope.unattended:
            raise UsageError("A secret is for everyone, one agent or one project.")
        with self._index.edit() as index:
            if index.secrets.get(name, scope) != scope and self._store.get(f"broker/{name}") not in (None, value):
                fix = f"Choose another name, or first run: harness secrets remove {name}"
                raise Conflict(f"{name} is already stored for another scope, and a name has only one value.", fix)
            self._store.set(f"broker/{name}", value)
            index.secrets[name] = scope

    def remove(self, name: str) -> None:
        with self._index.edit() as index:
            if index.secrets.pop(name, None) is None:
                raise NotFound.among("secret", name, index.secrets, "Run: harness secrets list")
            self._store.delete(f"broker/{name}")

    def ids(self, session: Session) -> Sequence[str]:
        caller = session.caller
        return [
            name
            for name, scope in self.scopes().items()
            if scope.agent_id in (None, caller.agent_id) and scope.project_id in (None, caller.project_id)
        ]

    def register(self, token: str, secret_ids: Sequence[str]) -> None:
        self._registered[token] = secret_ids

    def unregister(self, token: str) -> None:
        self._registered.pop(token, None)

    def resolve(self, token: str) -> Mapping[str, str]:
        return {name: value for name, value in self.values().items() if name in self._registered.get(token, ())}


class Lease:
    """One session's token at the provider. It is among the session's resources, so every ending revokes it."""

    def __init__(self, provider: SecretProvider, redactor: Redactor) -> None:
        self.ids: tuple[str, ...] = ()
        self._provider = provider
        self._redactor = redactor
        self._token: str | None = None
        self._values: set[str] = set()

    def renew(self, session: Session) -> None:
        """Register the secrets that the session may have now, as a turn starts. If this raises, it holds no token."""
        try:
            if (ids := tuple(sorted(self._provider.ids(session)))) != self.ids:
                self.revoke()
                if ids:
                    self._token, self.ids = os.urandom(32).hex(), ids
                    self._provider.register(self._token, ids)
            self._resolve()
        except BaseException:
            self.revoke()
            raise

    def revoke(self) -> None:
        token, self._token, self.ids = self._token, None, ()
        if token:
            with suppress(Exception):  # the rest of the session's resources must still be released
                self._provider.unregister(token)

    def variables(self, command: str) -> dict[str, str]:
        """The secrets that a command names, and a blank for any variable of the host's that holds a secret."""
        names = {name: id for id in self.ids for name in (PREFIX + id, id)}
        used = {name: names[name] for name in re.findall(_USE, command) if name in names}
        try:
            values = self._resolve() if used else {}
            given = {name: values[id] for name, id in used.items()}
        except Exception as error:
            raise ToolError(
                f"The command did not run: its secrets are not available ({type(error).__name__})."
            ) from error
        holding = [name for name, value in os.environ.items() if value in self._values] if self._values else []
        return dict.fromkeys(holding, "") | given

    def _resolve(self) -> dict[str, str]:
        resolved = self._provider.resolve(self._token) if self._token else {}
        for id, value in resolved.items():
            self._redactor.add(id, value)
            self._values.add(value)
        return {id: value for id, value in resolved.items() if id in self.ids}
