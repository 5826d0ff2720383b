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
    address: tuple[str, ...] = ()
    """The server that they are for. The two parts are saved one after the other, and must not be mixed."""

    def added_to(self, server: McpServer) -> McpServer:
        return server.replace(env=self.env, headers=self.headers, oauth=self.oauth)


class Connection(Frozen, frozen=True, omit_defaults=True):
    """What is stored of an app. One with no `server` is a plugin's or the application's."""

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

    def added(self) -> dict[str, Connection]:
        """Those that a person added."""
        return {name: stored for name, stored in self._document.read().connections.items() if stored.server}

    def get(self, name: str) -> Connection:
        return self._document.read().connections.get(name) or Connection()

    def server_with_credentials(self, name: str, *, to_start: bool = False) -> McpServer:
        if (server := self.get(name).server) is None:
            raise NotFound(f"The app {name} has been removed.")
        credentials = msgspec.json.decode(self._secrets.get(f"app:{name}/credentials") or "{}", type=Credentials)
        if to_start and credentials.address not in ((), _address_of(server)):
            raise Conflict(f"The app {name} is only half replaced.", "Add it again, with --replace.")
        return credentials.added_to(server)

    def permissions(self, name: str) -> Permissions | None:
        """What an app's command may reach. None only if the person has said that it runs unconfined."""
        if (stored := self.get(name)).unconfined:
            return None
        if stored.permissions is None and stored.server and stored.server.command:
            from harness_core.features.apps.bounds import inferred  # it loads the sandbox

            return inferred(self.server_with_credentials(name))
        return stored.permissions or Permissions()

    def grant(self, name: str, more: Permissions, *, unconfined: bool = False) -> None:
        with self._document.edit() as stored:
            if (connection := stored.connections.get(name)) and (held := self.permissions(name)):
                stored.connections[name] = connection.replace(permissions=union(held, more), unconfined=unconfined)

    def add(self, added: Mapping[str, Definition], *, replace: bool) -> None:
        """Store new apps. One that is replaced keeps its login and, unless it is now off, whom it is on for."""
        with self._document.edit() as stored:
            for name in added:
                if not replace and stored.connections.get(name, Connection()).server:
                    raise Conflict(f"There is already an app named {name}.", "To take its place, pass --replace.")
            for name, definition in added.items():
                connection, credentials = definition.connection, definition.credentials
                if credentials == Credentials():
                    self._secrets.delete(f"app:{name}/credentials")
                else:
                    assert connection.server
                    credentials = credentials.replace(address=_address_of(connection.server))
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
        """Approve each tool for as long as it has this digest. None takes the approval back."""
        with self._document.edit() as stored:
            old = stored.connections.get(name, Connection())
            marks = {tool: digest for tool, digest in {**old.marks, **digests}.items() if digest}
            stored.connections[name] = old.replace(marks=marks)


def _address_of(server: McpServer) -> tuple[str, ...]:
    return server.url or server.command or "", *server.args


def normalised(name: str) -> str:
    """An app's name as it is stored: without capitals, which rules ignore, or `__`, which ends it in a rule."""
    return re.sub(r"[^a-z0-9-]+", "_", name.lower()).strip("_")


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", normal := normalised(name)):
        raise UsageError(f"{name[:100]!r} cannot name an app. Use up to 64 letters, digits, '-' and '_'.")
    if normal.startswith(PLUGIN_PREFIX):
        raise UsageError(f"Names that start with {PLUGIN_PREFIX!r} belong to the servers of plugins.")
    return normal
