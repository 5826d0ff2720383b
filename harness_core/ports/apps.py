"""What an application may supply for connected apps and for the secrets of shell commands."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from hookspecs import Session
from hookspecs.frozen import Frozen


class TaskScope(Frozen, frozen=True, forbid_unknown_fields=True):
    """Which of the application's tasks a turn works on. It means something only to its `TaskMcpProvider`."""

    task_id: str | None = None
    parent_task_id: str | None = None
    artifact_task_id: str | None = None


class TokenInjector(Protocol):
    """Takes the place of the person's OAuth logins. It is never asked on behalf of a plugin's server."""

    def token(self, session: Session | None, connection: str, url: str) -> str | None:
        """The bearer token for one outbound request, or None to send no header. If this raises, nothing is sent."""


class TaskMcpProvider(Protocol):
    def url(self, session: Session, scope: TaskScope) -> str | None:
        """The application's own task server for a turn, which gets it as the connection `tasks`; or None."""


class SecretProvider(Protocol):
    """Secrets for the agent's shell commands. An id is the name of the variable that a command uses."""

    def ids(self, session: Session) -> Sequence[str]:
        """The secrets that a session may use. With none, it gets no token."""

    def register(self, token: str, secret_ids: Sequence[str]) -> None:
        """Let a session's token resolve exactly these secrets."""

    def unregister(self, token: str) -> None:
        """Revoke a token. One that is unknown is no error."""

    def resolve(self, token: str) -> Mapping[str, str]:
        """The current value of each secret that the token was registered for."""
