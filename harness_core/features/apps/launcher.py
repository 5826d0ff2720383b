"""From a grant to what is started or connected to: variables, credentials and, for a plugin's server, its limits."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from urllib.parse import urlsplit

from blake3 import blake3

from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.deny_rules import DenyRules
from harness_core.denials import Denials
from harness_core.errors import NotFound, Refused
from harness_core.features.apps.bounds import bounds_of
from harness_core.features.apps.connections import Connections
from harness_core.features.apps.grants import Grant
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
from harness_core.worker.confine.bounds import Bounds, within
from hookspecs.frozen import Frozen
from hookspecs.programs import trusted_entries, trusted_environment

_INHERITED = re.compile(
    r"HOME|LOGNAME|PATH|SHELL|TERM|USER|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+|DISPLAY|WAYLAND_DISPLAY"
    r"|(?i:(?:https?|all|no)_proxy|npm_config_registry)|SSL_CERT_(?:FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE"
    r"|(?:UV|PIP)_INDEX_URL|UV_DEFAULT_INDEX"
)
"""What a server that a person added gets of their environment, besides what its definition names."""


class ServerStart(Frozen, frozen=True):
    """A server with its variables filled in, and what starts it or logs in to it."""

    server: McpServer
    start: Callable[[], subprocess.Popen[bytes]] | None = None
    """None for a server at a URL."""


class Launcher:
    """Works out how a granted server is started or reached, and whether it may run at all."""

    def __init__(
        self,
        registry: PluginRegistry,
        connections: Connections,
        secrets: StoredSecrets,
        features: FeatureHooks,
        approvals: Approvals,
    ) -> None:
        self._approvals = approvals
        self._features = features
        self._confiner = Confiner(registry, features)
        self._registry = registry
        self._connections = connections
        self._secrets = secrets

    def is_trusted(self, grant: Grant) -> bool:
        return grant.plugin is None or self._registry.is_trusted(grant.plugin)

    def may_run(self, grant: Grant) -> Callable[[], bool] | None:
        """For a plugin's server that starts now: whether it still has its trust and every permission."""
        if (plugin := grant.plugin) is None:
            return None
        read = partial(self._registry.grants.effective, plugin)
        held = read()

        def check() -> bool:
            nonlocal held
            before, held = held, read()
            return self.is_trusted(grant) and not has_lost(before, held)

        return check

    def restart_key(self, grant: Grant, context: CallContext) -> object:
        """All that a running server depends on. If this changes, the server must start anew."""
        plugin, revision = grant.plugin, (grant.revision, self._registry.policies.read().files)
        if plugin:
            has_url = bool(grant.server and grant.server.url)  # its host is judged only as it is connected to
            hosts = has_url and self._registry.grants.effective(plugin).network
            terms = self._confiner.lasting_terms(plugin, context)
            return revision, context.cwd, terms, hosts, self._registry.settings.values(plugin)
        allowed = self._connections.permissions(grant.name)
        started_with = allowed.replace(network=allowed.network is True), self._connections.get(grant.name).unconfined
        used = variables_used(self._connections.server_with_credentials(grant.name)) if grant.source == "person" else ()
        secrets = {name: value for name, value in self._stored_secrets().items() if name in used} if used else {}
        return revision, context.cwd, started_with, secrets, closed_by_rules(allowed, context)

    def prepare(self, grant: Grant, context: CallContext) -> ServerStart:
        assert grant.server
        if grant.source == "application":
            made = ServerStart(grant.server)
        elif grant.source == "session":
            made = self._lent(context, grant.server, grant.name, grant.permissions)
        elif grant.plugin:
            made = self._brought_by_plugin(context, grant.server, grant.plugin)
        else:
            made = self._added_by_person(context, grant.name)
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

    def refusal_behind(self, grant: Grant, failure: str, denials: Denials) -> str | None:
        """What the sandbox refused the server, if its failure names that. It would seem a fault of the file."""
        roots = self._registry.roots
        if grant.plugin:
            refusals, allowed = (
                Refusals.of_plugin(roots, grant.plugin.key),
                self._registry.grants.effective(grant.plugin),
            )
        elif grant.source == "person":
            refusals, allowed = Refusals.of_app(roots, grant.name), self._connections.permissions(grant.name)
        elif grant.server and grant.permissions:
            refusals, allowed = Refusals.of_app(roots, _lent_key(grant.name, grant.server)), grant.permissions
        else:
            return None
        for refusal in reversed(refusals.shown(allowed, denials)):
            if refusal.is_named_in(failure):
                if refusal.fix and grant.source == "session":
                    refusal = refusal.replace(fix="harness apps add, since only an app that you add takes a grant")
                return f"The sandbox did not allow it to {refusal}"
        return None

    def _stored_secrets(self) -> dict[str, str]:
        return {prefix + id: value for id, value in self._secrets.values().items() for prefix in (PREFIX, "")}

    def _check_host(self, server: McpServer) -> None:
        rules = self._approvals.managed()
        if server.url and rules and (rule := DenyRules(rules, "/", None).connecting(_destination(server.url))):
            raise Refused(f"The rule {rule} denies {_destination(server.url)}.")

    def _added_by_person(self, context: CallContext, name: str) -> ServerStart:
        """It runs where it was added, since in the session's folder `npx` would run a repository's code."""
        server, secrets = self._connections.server_with_credentials(name), self._stored_secrets()
        environ = os.environ | secrets
        if unset := self.unset(name):
            fix = f"Run: harness secrets set {unset[0]}"
            raise NotFound(f"The app {name} uses ${{{unset[0]}}}, which is not set.", fix)
        for variable in variables_used(server):
            context.redactor.add(variable, secrets.get(variable))
        context.redactor.add_environment({variable: environ.get(variable, "") for variable in variables_used(server)})
        folder = Path(server.cwd if server.cwd and os.path.isdir(server.cwd) else "/")
        declared = server.env
        server = expanded(server.replace(cwd=None), folder, folder, context.cwd or folder, {}, environ)
        variables = {variable: server.env[variable] for variable in declared}
        unconfined = self._connections.get(name).unconfined
        self.check_managed(server, unconfined=unconfined)
        if not server.command or unconfined:
            return _as_given(server, variables)
        allowed, grant = partial(self._connections.permissions, name), partial(self._connections.grant, name)
        bounds, own = self._bounds(context, name, name, allowed, grant)
        return _as_given(server, own | variables, bounds)

    def _lent(self, context: CallContext, server: McpServer, name: str, allowed: Permissions | None) -> ServerStart:
        self.check_managed(server, unconfined=allowed is None)
        if allowed is None:
            return _as_given(server, server.env)
        key, granted = _lent_key(name, server), [allowed]
        bounds, own = self._bounds(context, name, key, lambda: reduce(union, granted), granted.append)
        return _as_given(server, own | server.env, bounds)

    def _bounds(
        self,
        context: CallContext,
        name: str,
        key: str,
        allowed: Callable[[], Permissions],
        grant: Callable[[Permissions], object],
    ) -> tuple[Bounds, dict[str, str]]:
        """With the variables that go with them. Its caches and its refusals are stored under `key`."""
        roots = self._registry.roots
        bounds, own = bounds_of(roots, key, allowed(), context)
        if allowed().network is True and not self._registry.policies.read().closes_hosts:
            return bounds, own
        hosts = HostList(self._features, context, f"the app {name}", Refusals.of_app(roots, key), allowed, grant)
        bounds, proxied = hosts.around(bounds)
        return bounds, own | proxied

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


def _lent_key(name: str, server: McpServer) -> str:
    """Another repository may lend a server of the same name, so the two share no cache and no host."""
    return f"{name}.{blake3(os.fsencode(server.cwd or '')).hexdigest(8)}"


def _destination(url: str) -> Destination:
    try:
        parts = urlsplit(url)
        port = parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError as error:
        raise Refused("The server's URL is not valid.") from error
    return Destination(plain_host(parts.hostname or ""), port).classified()


def _as_given(server: McpServer, variables: dict[str, str], bounds: Bounds | None = None) -> ServerStart:
    if not server.command:
        return ServerStart(server)
    inherited = os.environ | {"PATH": _search_path(server.cwd or "/")} if bounds else trusted_environment()
    env = {name: value for name, value in inherited.items() if _INHERITED.fullmatch(name)} | variables
    return ServerStart(server, partial(_start, kept_command([server.command, *server.args], env, bounds), server.cwd))


def _search_path(folder: str) -> str:
    """An `npx` that the agent left in `.venv/bin` would get the server's keys, so other projects' entries come last."""
    trusted, own = trusted_entries(), [] if within(places.home(), [folder]) else [folder]
    return os.pathsep.join(sorted(os.get_exec_path(), key=lambda entry: not (entry in trusted or within(entry, own))))


def _start(command: Program, cwd: str | None) -> subprocess.Popen[bytes]:
    return process.start(command.argv, cwd=cwd or ".", env=command.env, stdin=subprocess.PIPE, buffered=False)
