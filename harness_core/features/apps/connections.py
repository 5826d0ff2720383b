"""`connections.json`: the apps that a person added, whom each is on for, and the tools that need no approval."""

import re
from collections.abc import Mapping

import msgspec

from harness_core.errors import Conflict, NotFound, UsageError
from harness_core.features.apps import CONNECTIONS_FILE
from harness_core.plugins.attachments import Scope
from harness_core.plugins.plugin import McpServer, OAuth, Permissions, union
from harness_core.ports.secrets import SecretStore
from harness_core.storage.document import Document, Versioned
from harness_core.storage.roots import Roots
from hookspecs import Caller
from hookspecs.frozen import Frozen

TASKS = "tasks"
PLUGIN_PREFIX = "plugin_"


class Credentials(Frozen, frozen=True, omit_defaults=True):
    """The part of a connection that goes to the secret store."""

    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    oauth: OAuth = OAuth()


class Connection(Frozen, frozen=True, omit_defaults=True):
    """One with no `server` is a plugin's or the application's, and holds only what the person said of it."""

    server: McpServer | None = None
    revision: str = ""
    """Changes whenever the connection is added anew."""
    description: str = ""
    timeout: float | None = None
    everywhere: bool = True
    projects: dict[str, bool] = {}
    agents: dict[str, bool] = {}
    marks: dict[str, str] = {}
    """For each tool that needs no approval, the digest of the definition that the person saw."""
    permissions: Permissions | None = None
    """What its command reaches. With None, as the first release stored it, that is inferred at each start."""
    unconfined: bool = False

    def is_on(self, caller: Caller) -> bool:
        return self.agents.get(caller.agent_id or "", self.projects.get(caller.project_id or "", self.everywhere))


class Definition(Frozen, frozen=True):
    """A connection that is about to be added."""

    connection: Connection
    credentials: Credentials
    problems: tuple[str, ...]
    """What cannot work in it, and leaves the rest usable."""


class _Connections(Versioned):
    connections: dict[str, Connection] = {}


class Connections:
    """The stored connections. Their credentials are kept apart, in the secret store."""

    def __init__(self, roots: Roots, secrets: SecretStore) -> None:
        self._document = Document(roots.state / CONNECTIONS_FILE, _Connections)
        self._secrets = secrets

    def all(self) -> Mapping[str, Connection]:
        return self._document.read().connections

    def get(self, name: str) -> Connection:
        return self.all().get(name) or Connection()

    def credentials(self, name: str) -> Credentials:
        return msgspec.json.decode(self._secrets.get(f"app:{name}/credentials") or "{}", type=Credentials)

    def server_with_credentials(self, name: str) -> McpServer:
        stored, credentials = self.get(name).server, self.credentials(name)
        if stored is None:
            raise NotFound(f"The app {name} has been removed.")
        return stored.replace(env=credentials.env, headers=credentials.headers, oauth=credentials.oauth)

    def permissions(self, name: str) -> Permissions:
        stored = self.get(name)
        if stored.permissions is None and stored.server:
            from harness_core.features.apps.bounds import inferred  # it loads the sandbox

            return inferred(stored.server, self.credentials(name).env)
        return stored.permissions or Permissions()

    def grant(self, name: str, more: Permissions, *, unconfined: bool = False) -> None:
        with self._document.edit() as stored:
            if connection := stored.connections.get(name):
                stored.connections[name] = connection.replace(
                    permissions=union(self.permissions(name), more), unconfined=connection.unconfined or unconfined
                )

    def add(self, added: Mapping[str, Definition], *, replace: bool) -> None:
        """A connection that is replaced keeps its login and, unless it is now switched off, its scope."""
        with self._document.edit() as stored:
            for name in added:
                if not replace and stored.connections.get(name, Connection()).server:
                    raise Conflict(f"There is already an app named {name}.", "To take its place, pass --replace.")
            for name, definition in added.items():
                connection, credentials = definition.connection, definition.credentials
                if credentials == Credentials():
                    self._secrets.delete(f"app:{name}/credentials")
                else:
                    self._secrets.set(f"app:{name}/credentials", msgspec.json.encode(credentials).decode())
                old = stored.connections.get(name, connection) if connection.everywhere else connection
                stored.connections[name] = connection.replace(
                    everywhere=old.everywhere, projects=old.projects, agents=old.agents
                )

    def remove(self, name: str) -> None:
        with self._document.edit() as stored:
            for key in ("credentials", "login", "challenge"):
                self._secrets.delete(f"app:{name}/{key}")
            stored.connections.pop(name, None)

    def switch(self, name: str, scope: Scope, on: bool | None) -> None:
        if scope.unattended:
            raise UsageError("A connection has no switch for unattended turns. Its tools need a rule or a mark there.")
        with self._document.edit() as stored:
            connection = stored.connections.setdefault(name, Connection())
            switches = connection.projects if scope.agent_id is None else connection.agents
            if (id := scope.agent_id or scope.project_id) is None:
                stored.connections[name] = connection.replace(everywhere=on is not False)
            elif on is None:
                switches.pop(id, None)
            else:
                switches[id] = on

    def mark(self, name: str, digests: Mapping[str, str | None]) -> None:
        """None takes a tool's mark back."""
        with self._document.edit() as stored:
            old = stored.connections.get(name, Connection())
            marks = {tool: digest for tool, digest in {**old.marks, **digests}.items() if digest}
            stored.connections[name] = old.replace(marks=marks)


def normalised(name: str) -> str:
    """Rules ignore letter case, and `__` parts a connection from its tool, so a name has neither capitals nor that."""
    return re.sub(r"[^a-z0-9-]+", "_", name.lower()).strip("_")


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", normal := normalised(name)):
        raise UsageError(f"{name[:100]!r} cannot name an app. Use up to 64 letters, digits, '-' and '_'.")
    if normal.startswith(PLUGIN_PREFIX):
        raise UsageError(f"Names that start with {PLUGIN_PREFIX!r} belong to the servers of plugins.")
    return normal
