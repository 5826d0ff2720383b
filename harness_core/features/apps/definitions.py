"""Servers as people define them: by URL, by command, or in the usual `mcpServers` JSON."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness_core.errors import PluginError, UsageError
from harness_core.features.apps.app import App
from harness_core.features.apps.bounds import inferred
from harness_core.features.apps.connections import Connection, Credentials, Definition, checked_name
from harness_core.plugins.formats import mcp
from harness_core.plugins.formats.bundle import text
from harness_core.plugins.plugin import OAuth
from harness_core.plugins.servers import settings_used
from harness_core.storage.names import new_id

AUTOMATIC = OAuth()
"""No OAuth option is given, so the server says how to log in."""


def define(
    name: str,
    entry: Mapping[str, Any],
    folder: Path,
    description: str = "",
    timeout: float | None = None,
    oauth: OAuth = AUTOMATIC,
) -> Definition:
    """Check an entry of `mcpServers`. The other arguments take the place of what it says."""
    try:
        server = mcp.server(dict(entry))
    except PluginError as error:
        raise UsageError(f"The app {name} was not added. {error}") from error
    if timeout is not None and not 0 < timeout <= 86_400:
        raise UsageError("The timeout must be between 0 and 86,400 seconds.")
    if server.url and not re.match(r"(?i)https?://[^\s/]\S*\Z|\$\{", server.url):
        raise UsageError(f"The URL of {name} must start with https:// or http://, and hold no spaces.")
    for header, value in server.headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", header, re.ASCII) or not re.fullmatch(r"[\t -~]*", value):
            raise UsageError(f"The header {header[:100]!r} has a character that a header cannot hold.")
    oauth = server.oauth if oauth == AUTOMATIC else oauth
    _check(oauth, bool(server.url))
    problems = [*mcp.problems(entry, server)]
    problems += (f"${{user_config.{key}}} is filled in only for a plugin." for key in sorted(settings_used(server)))
    cwd = str(folder / os.path.expanduser(server.cwd or ".")) if server.command else None
    permissions = inferred(server.replace(cwd=cwd)) if server.command else None
    stored = server.replace(env={}, headers={}, cwd=cwd, oauth=OAuth())
    about = " ".join((description or text(entry.get("description"))).split())[:200]
    connection = Connection(stored, new_id(), about, timeout, not mcp.is_off(entry), permissions=permissions)
    return Definition(connection, Credentials(server.env, server.headers, oauth), tuple(problems))


def entries_in(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The servers of `{"mcpServers": {…}}`, of an editor's `{"servers": {…}}`, or of the bare map."""
    servers = config.get("mcpServers", config.get("servers", config))
    if not isinstance(servers, dict) or not servers or not all(isinstance(entry, dict) for entry in servers.values()):
        raise UsageError('Expected JSON such as {"mcpServers": {"NAME": {"command": "…"}}}.')
    entries = {checked_name(name): entry for name, entry in servers.items()}
    if len(entries) < len(servers):
        raise UsageError("Two of the servers have names that differ only in letter case or punctuation.")
    return entries


def lent_apps(servers: Mapping[str, Any], folder: Path, *, confined: bool) -> list[App]:
    """The apps for `apps.lend`. They may come from a repository, so their names inherit no approvals."""
    apps = []
    for name, entry in entries_in({"mcpServers": servers}).items():
        if not mcp.is_off(entry):
            defined = define(name, entry, folder)
            connection = defined.connection
            assert connection.server
            server = defined.credentials.added_to(connection.server)
            app = App(f"session_{name}", "session", server=server, revision=connection.revision, contribution=name)
            apps.append(app.replace(permissions=connection.permissions) if confined else app)
    return apps


def _check(oauth: OAuth, has_url: bool) -> None:
    if oauth != AUTOMATIC and not has_url:
        raise UsageError("Only an app at a URL can log in with OAuth.")
    if (oauth.client_secret or oauth.private_key or oauth.client_credentials) and not oauth.client_id:
        raise UsageError("These OAuth options need a client id.")
    if oauth.client_credentials and bool(oauth.client_secret) == bool(oauth.private_key):
        raise UsageError("Client credentials need either a client secret or a private key.")
