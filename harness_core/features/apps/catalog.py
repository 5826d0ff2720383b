"""The apps of one harness, and which of them a caller is granted."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import DecodeError

from harness_core.errors import Conflict, HarnessError, Refused
from harness_core.features.apps.connections import Connections, checked_name
from harness_core.features.apps.grants import Grant, plugin_grants
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.in_process import tools_plugin
from harness_core.plugins.servers import hide_credentials
from harness_core.ports.policy import ToolPolicy
from harness_core.redaction import Redactor
from hookspecs import Caller, Session


class AppCatalog:
    """The connections that there are: the person's, the plugins', the application's, and those lent to a session."""

    def __init__(self, connections: Connections, host: PluginHost, policy: ToolPolicy) -> None:
        self._connections = connections
        self._host = host
        self._policy = policy
        self.exposed: dict[str, Grant] = {}
        self.lent: dict[str, list[Grant]] = {}
        """By session."""

    def expose(self, name: str, tools: Iterable[Callable[..., Any]], description: str, gated: Collection[str]) -> Grant:
        name = checked_name(name)
        if self._connections.get(name).server:
            raise Conflict(f"A person has added an app named {name}.", f"Run: harness apps remove {name}")
        plugin = tools_plugin(f"app.{name}", list(tools))
        if unknown := set(gated) - {tool.name for tool in self._host.known_registration(plugin).tools}:
            raise Refused(f"`gated` names what is not among the tools: {', '.join(sorted(unknown))}.")
        self.exposed[name] = grant = Grant(name, "application", description, None, plugin, gated=frozenset(gated))
        return grant

    def own(self) -> dict[str, Grant]:
        """What the person added and what the application exposes, whomever it is on for."""
        added = {
            name: Grant(name, "person", stored.description, stored.server, None, stored.revision, stored.timeout)
            for name, stored in self._connections.all().items()
            if stored.server
        }
        return added | self.exposed

    def on_for(self, caller: Caller) -> list[Grant]:
        stored = self._connections.all()
        return [grant for name, grant in self.own().items() if name not in stored or stored[name].is_on(caller)]

    def known(self, cwd: Path | None) -> dict[str, Grant]:
        """Every connection, with those of plugins that are untrusted or switched off."""
        plugins = self._host.registry.catalog.discover(cwd).values()
        brought = ((plugin, item) for plugin in plugins for item in plugin.description.contributions)
        return self.own() | {grant.name: grant for grant in plugin_grants(brought)}

    def hide_keys(self, redactor: Redactor, others: Iterable[Grant] = ()) -> None:
        """Those of the person's apps and of `others`. A file may hold one, though its app is off or has not started."""
        for name in (name for name, stored in self._connections.all().items() if stored.server):
            with suppress(HarnessError, DecodeError):  # then the app cannot start either, and says why
                hide_credentials(self._connections.server_with_credentials(name), os.environ, redactor)
        for grant in others:
            if grant.server:
                permitted = grant.plugin.description.permissions.env if grant.plugin else ()
                hide_credentials(grant.server, {name: os.environ.get(name, "") for name in permitted}, redactor)

    def narrowed(self, session: Session, grants: Iterable[Grant]) -> dict[str, Grant]:
        """Those that the policy lets a session see. It can add none, and if it raises, so does this."""
        by_name = {grant.name: grant for grant in grants}
        allowed = set(self._policy.connections(session, sorted(by_name))) if by_name else set()
        return {name: by_name[name] for name in sorted(by_name) if name in allowed}
