"""The apps of one harness, and which of them a caller may use."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import DecodeError

from harness_core.errors import Conflict, HarnessError, NotFound, Refused
from harness_core.features.apps.app import App
from harness_core.features.apps.connections import PLUGIN_PREFIX, Connections, checked_name, normalised
from harness_core.features.apps.switches import SuppliedApps
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.in_process import tools_plugin
from harness_core.plugins.plugin import Contribution, Permissions, Plugin
from harness_core.plugins.servers import hide_credentials
from harness_core.ports.policy import ToolPolicy
from harness_core.redaction import Redactor
from hookspecs import Caller, Session


class AppCatalog:
    """Every app: the person's, the plugins', the application's, and those lent to a session."""

    def __init__(self, connections: Connections, supplied: SuppliedApps, host: PluginHost, policy: ToolPolicy) -> None:
        self._connections = connections
        self._supplied = supplied
        self._host = host
        self._policy = policy

    def expose(self, name: str, tools: Iterable[Callable[..., Any]], description: str, gated: Collection[str]) -> App:
        name = checked_name(name)
        if self._connections.get(name).server:
            raise Conflict(f"A person has added an app named {name}.", f"Run: harness apps remove {name}")
        plugin = tools_plugin(f"app.{name}", list(tools))
        if unknown := set(gated) - {tool.name for tool in self._host.known_registration(plugin).tools}:
            raise Refused(f"`gated` names what is not among the tools: {', '.join(sorted(unknown))}.")
        self._supplied.exposed[name] = app = App(name, "application", description, None, plugin, gated=frozenset(gated))
        return app

    def own(self) -> dict[str, App]:
        """What the person added and what the application exposes, whomever it is on for."""
        added = {
            name: App(name, "person", stored.description, stored.server, None, stored.revision, stored.timeout)
            for name, stored in self._connections.added().items()
        }
        return added | self._supplied.exposed

    def on_for(self, caller: Caller) -> list[App]:
        return [app for app in self.own().values() if self._connections.get(app.name).is_on(caller)]

    def known(self, cwd: Path | None) -> dict[str, App]:
        """Every app, with those of plugins that are untrusted or switched off."""
        plugins = self._host.registry.catalog.discover(cwd).values()
        brought = ((plugin, item) for plugin in plugins for item in plugin.description.contributions)
        return self.own() | {app.name: app for app in plugin_apps(brought)}

    def permissions(self, app: App) -> Permissions | None:
        """What the app's server may reach from its sandbox, as of now. None if it is not sandboxed."""
        if app.plugin and app.server:
            return self._host.registry.grants.effective(app.plugin)
        return self._connections.permissions(app.name) if app.source == "person" else app.permissions

    def hide_keys(self, redactor: Redactor, others: Iterable[App] = ()) -> None:
        """Redact the credentials of the person's apps and of `others`, even of one that is off or has not started."""
        for name in self._connections.added():
            with suppress(HarnessError, DecodeError):  # then the app cannot start either, and says why
                hide_credentials(self._connections.server_with_credentials(name), os.environ, redactor)
        for app in others:
            if app.server:
                permitted = app.plugin.description.permissions.env if app.plugin else ()
                hide_credentials(app.server, {name: os.environ.get(name, "") for name in permitted}, redactor)

    def narrowed(self, session: Session, apps: Iterable[App]) -> dict[str, App]:
        """The apps that the application's policy lets a session see. It can add none, and its errors pass through."""
        by_name = {app.name: app for app in apps}
        allowed = set(self._policy.connections(session, sorted(by_name))) if by_name else set()
        return {name: by_name[name] for name in sorted(by_name) if name in allowed}


def plugin_apps(brought: Iterable[tuple[Plugin, Contribution]]) -> Iterator[App]:
    """The servers that plugins bring. A name holds its plugin's id, so that it cannot inherit another's approvals."""
    for plugin, item in brought:
        if item.server:
            name = f"{PLUGIN_PREFIX}{plugin.id}_{normalised(item.name) or 'server'}"
            yield App(name, "plugin", "", item.server, plugin, plugin.hash or "", contribution=item.name)


def find(apps: dict[str, App], name: str, fix: str | None = None) -> App:
    """An app by its name or, where only one plugin has a server of that name, by that."""
    if app := apps.get(normalised(name)):
        return app
    if len(namesakes := [app for app in apps.values() if app.contribution == name]) == 1:
        return namesakes[0]
    raise NotFound.among("connected app", name, apps, fix)
