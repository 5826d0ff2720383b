"""From an app to what is started or connected to: its variables, its credentials and its sandbox."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from functools import partial, reduce
from pathlib import Path
from urllib.parse import urlsplit

from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.deny_rules import DenyRules
from harness_core.errors import NotFound, Refused
from harness_core.features.apps.app import App
from harness_core.features.apps.bounds import bounds_of
from harness_core.features.apps.catalog import AppCatalog
from harness_core.features.apps.connections import Connections
from harness_core.features.secrets.broker import PREFIX, StoredSecrets
from harness_core.host.call_context import CallContext
from harness_core.host.features import FeatureHooks
from harness_core.host.workers.confinement import Confiner, closed_by_rules
from harness_core.host.workers.host_list import HostList
from harness_core.network import Destination, HostPattern, plain_host
from harness_core.plugins import scripts
from harness_core.plugins.plugin import McpServer, Permissions, Plugin, has_lost, union
from harness_core.plugins.refusals import Refusals
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.servers import expanded, hide_credentials, variables_needed, variables_used
from harness_core.plugins.workspace import project_of
from harness_core.sandbox import places, process
from harness_core.sandbox.interpreter import Program, kept_command
from harness_core.worker.confine.bounds import within
from hookspecs.frozen import Frozen
from hookspecs.programs import trusted_entries, trusted_environment

_INHERITED = re.compile(
    r"HOME|LOGNAME|PATH|SHELL|TERM|USER|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+|DISPLAY|WAYLAND_DISPLAY"
    r"|(?i:(?:https?|all|no)_proxy|npm_config_registry)|SSL_CERT_(?:FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE"
    r"|(?:UV|PIP)_INDEX_URL|UV_DEFAULT_INDEX"
)
"""What a server that a person added gets of their environment, besides what its definition names."""


class ServerStart(Frozen, frozen=True):
    """A server with its variables filled in, and what starts it."""

    server: McpServer
    start: Callable[[], subprocess.Popen[bytes]] | None = None
    """None for a server at a URL."""


class Launcher:
    """Works out how an app's server is started or reached, and whether it may run at all."""

    def __init__(
        self,
        registry: PluginRegistry,
        catalog: AppCatalog,
        connections: Connections,
        secrets: StoredSecrets,
        features: FeatureHooks,
        approvals: Approvals,
    ) -> None:
        self._approvals = approvals
        self._features = features
        self._confiner = Confiner(registry, features)
        self._registry = registry
        self._catalog = catalog
        self._connections = connections
        self._secrets = secrets

    def is_trusted(self, app: App) -> bool:
        return app.plugin is None or self._registry.is_trusted(app.plugin)

    def may_run(self, app: App) -> Callable[[], bool] | None:
        """For a plugin's server that starts now: whether it still has its trust and every permission."""
        if (plugin := app.plugin) is None:
            return None
        read = partial(self._registry.grants.effective, plugin)
        held = read()

        def check() -> bool:
            nonlocal held
            before, held = held, read()
            return self.is_trusted(app) and not has_lost(before, held)

        return check

    def restart_key(self, app: App, context: CallContext) -> object:
        """All that a running server depends on. If this changes, the server must start anew."""
        key: list[object] = [app.revision, self._registry.policies.read().files, context.cwd]
        allowed = self._catalog.permissions(app)
        if app.plugin:
            key += self._confiner.lasting_terms(app.plugin, context), self._registry.settings.values(app.plugin)
            if allowed and app.server and app.server.url:  # its host is judged only as it is connected to
                key.append(allowed.network)
        elif allowed and app.server and app.server.command:  # a host that is added to its list counts at once
            key += allowed.replace(network=allowed.network is True), closed_by_rules(allowed, context)
        if app.source == "person" and (used := variables_used(self._connections.server_with_credentials(app.name))):
            key.append({name: value for name, value in self._stored_secrets().items() if name in used})
        return key

    def prepare(self, app: App, context: CallContext) -> ServerStart:
        assert app.server
        if app.source == "application":
            made = ServerStart(app.server)
        elif app.plugin:
            made = self._brought_by_plugin(context, app.server, app.plugin)
        elif app.source == "session":  # it may come from a repository, so no secret is filled in
            made = self._launch(context, app, app.server)
        else:
            made = self._launch(context, app, self._filled_in(context, app.name))
        self._check_host(made.server)
        hide_credentials(made.server, {}, context.redactor)
        return made

    def check_managed(self, server: McpServer, *, unconfined: bool) -> None:
        """Raise unless the policy allows a server that no plugin brings. A command's source is its program."""
        policy = self._registry.policies.read()
        policy.check()
        if server.command and unconfined and (why := policy.forbids("unconfined")):
            raise Refused(why)
        if server.command and policy.files:
            program = os.path.join(server.cwd or "", server.command) if "/" in server.command else server.command
            found = shutil.which(program, path=server.env.get("PATH"))
            policy.check_source(os.path.abspath(found or program))
        elif server.url:
            policy.check_source(server.url)

    def unset(self, name: str) -> list[str]:
        """The variables without which an app that a person added cannot start, and that have no value."""
        needed = variables_needed(self._connections.server_with_credentials(name))
        return sorted(needed.difference(os.environ, self._stored_secrets()))

    def _stored_secrets(self) -> dict[str, str]:
        return {prefix + id: value for id, value in self._secrets.values().items() for prefix in (PREFIX, "")}

    def _check_host(self, server: McpServer) -> None:
        rules = self._approvals.managed()
        if server.url and rules and (rule := DenyRules(rules, "/", None).connecting(_destination(server.url))):
            raise Refused(f"The rule {rule} denies {_destination(server.url)}.")

    def _filled_in(self, context: CallContext, name: str) -> McpServer:
        """A person's server with its variables and secrets.

        It runs where it was added, since in the session's folder `npx` would run a repository's code.
        """
        if unset := self.unset(name):
            fix = f"Run: harness secrets set {unset[0]}"
            raise NotFound(f"The app {name} uses ${{{unset[0]}}}, which is not set.", fix)
        declared, secrets = self._connections.server_with_credentials(name, to_start=True), self._stored_secrets()
        environ, used = os.environ | secrets, variables_used(declared)
        for variable in used:
            context.redactor.add(variable, secrets.get(variable))
        context.redactor.add_environment({variable: environ.get(variable, "") for variable in used})
        folder = Path(declared.cwd if declared.cwd and os.path.isdir(declared.cwd) else "/")
        server = expanded(declared.replace(cwd=None), folder, folder, context.cwd or folder, {}, environ)
        return server.replace(env={variable: server.env[variable] for variable in declared.env})

    def _launch(self, context: CallContext, app: App, server: McpServer) -> ServerStart:
        """How to start or reach a server that no plugin brings."""
        roots, allowed = self._registry.roots, self._catalog.permissions(app)
        self.check_managed(server, unconfined=allowed is None)
        if not server.command:
            return ServerStart(server)
        bounds, variables = None, _inherited(trusted_environment())
        if allowed:
            bounds, own = bounds_of(roots, app.storage_key, allowed, context)
            variables = _inherited(os.environ) | {"PATH": _search_path(server.cwd or "/")} | own
            if allowed.network is not True or self._registry.policies.read().closes_hosts:
                bounds, proxied = self._host_list(context, app, allowed).around(bounds)
                variables |= proxied
        command = kept_command([server.command, *server.args], variables | server.env, bounds)
        return ServerStart(server, partial(_start, command, server.cwd))

    def _host_list(self, context: CallContext, app: App, allowed: Permissions) -> HostList:
        """A host that the person allows is stored with their own app. A lent one keeps it only while it runs."""
        granted = [allowed]

        def current() -> Permissions:
            return (
                reduce(union, granted) if app.source == "session" else self._catalog.permissions(app) or Permissions()
            )

        grant = granted.append if app.source == "session" else partial(self._connections.grant, app.name)
        refusals = Refusals.of_app(self._registry.roots, app.storage_key)
        return HostList(self._features, context, f"the app {app.name}", refusals, current, grant)

    def _brought_by_plugin(self, context: CallContext, declared: McpServer, plugin: Plugin) -> ServerStart:
        registry, cwd = self._registry, context.cwd
        plugin = registry.sealed.copy_of(plugin)
        assert plugin.path
        permissions, data = registry.grants.effective(plugin), registry.roots.plugin_data(plugin.key)
        environ = {name: os.environ[name] for name in permissions.env if name in os.environ}
        settings = registry.settings.values(plugin)
        context.redactor.add_environment(environ)
        for name, setting in plugin.description.settings.items():
            if setting.type == "secret":
                context.redactor.add(name, settings[name])
        server = expanded(declared, plugin.path, data, project_of(plugin.key, cwd) if cwd else data, settings, environ)
        if server.command:
            scripts.check(registry.trust_file.read(), plugin, scripts.command_of(declared), cwd)
            variables = {"CLAUDE_CONFIG_DIR": str(data)} | server.env  # as for its hooks, whose files it may share
            command = self._confiner.command(plugin, [server.command, *server.args], variables, context)
            return ServerStart(server, partial(_start, command, server.cwd))
        if permissions.network is not True:
            destination = _destination(server.url or "")
            if refusal := self._confiner.host_list(plugin, context).refusal(destination):
                fix = f"Run: harness plugins grant {plugin.id} network={HostPattern.for_(destination)}"
                raise Refused(f"{plugin.id} brings a server at a URL. {refusal}", fix)
        return ServerStart(server)


def _destination(url: str) -> Destination:
    try:
        parts = urlsplit(url)
        port = parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError as error:
        raise Refused("The server's URL is not valid.") from error
    return Destination(plain_host(parts.hostname or ""), port).classified()


def _inherited(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if _INHERITED.fullmatch(name)}


def _search_path(folder: str) -> str:
    """`PATH`, with other projects' entries last: an `npx` left in a `.venv/bin` would get the server's keys."""
    trusted, own = trusted_entries(), [] if within(places.home(), [folder]) else [folder]
    return os.pathsep.join(sorted(os.get_exec_path(), key=lambda entry: not (entry in trusted or within(entry, own))))


def _start(command: Program, cwd: str | None) -> subprocess.Popen[bytes]:
    return process.start(command.argv, cwd=cwd or ".", env=command.env, stdin=subprocess.PIPE, buffered=False)
