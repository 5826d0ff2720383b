"""A plugin's permissions as a sandbox and an environment."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import filterfalse
from pathlib import Path

import msgspec

from harness_core.errors import PluginError
from harness_core.host.call_context import CallContext
from harness_core.host.features import FeatureHooks
from harness_core.host.workers import console_scripts
from harness_core.host.workers.host_list import HostList
from harness_core.plugins.plugin import Description, Permissions, Plugin
from harness_core.plugins.refusals import Refusals
from harness_core.plugins.registry import PluginRegistry
from harness_core.plugins.workspace import project_of
from harness_core.sandbox import places, protected
from harness_core.sandbox.closed import Closed, ClosedPaths
from harness_core.sandbox.credentials import shareable_environment
from harness_core.sandbox.interpreter import Program, kept_command
from harness_core.sandbox.repositories import git_folders, survey
from harness_core.sandbox.toolchains import CERTIFICATE_VARIABLES
from harness_core.storage.files import storing
from harness_core.storage.roots import inside
from harness_core.worker.confine.bounds import Bounds
from hookspecs.programs import SEARCH_PATHS, trusted_entries

_PROXIES = tuple(case(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for case in (str.lower, str.upper))
_OWN_FOLDERS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "npm_config_cache": ".cache/npm",
}


class Confinement(msgspec.Struct, frozen=True):
    """How a plugin's sealed copy runs. `python` stands for `sys.executable`, if it has dependencies to import."""

    description: Description
    import_paths: list[str]
    data_dir: str
    bounds: Bounds
    environment: dict[str, str]
    python: str | None


class Confiner:
    """Gives plugins their bounds, whatever runs them: a worker, a server or another language's program."""

    def __init__(self, registry: PluginRegistry, features: FeatureHooks) -> None:
        self._registry = registry
        self._features = features

    def confinement(self, plugin: Plugin, context: CallContext, *, program: bool = False) -> Confinement:
        """How a plugin runs in a session. For a `program`, `exec` is on."""
        sealed = self._registry.sealed.copy_of(plugin)
        assert sealed.path
        import_paths = [str(sealed.path / path) for path in sealed.description.import_paths]
        data_dir = self._registry.roots.plugin_data(sealed.key)
        with storing(data_dir):
            data_dir.mkdir(parents=True, exist_ok=True)
        allowed, has_hosts = self.terms(sealed, self._registry.grants.effective(sealed))
        allowed = allowed.replace(exec=True) if program else allowed

        # The places that it is told of, each under its variable.
        loader, cache = self._node_places(sealed)
        own_read = {"HARNESS_PLUGIN_ROOT": str(sealed.path)} | loader
        own_write = {"HARNESS_PLUGIN_DATA": str(data_dir)} | cache
        project = context.cwd and project_of(sealed.key, context.cwd)
        above = {"HARNESS_PROJECT": str(project)} if allowed.workspace and project != context.cwd else {}

        bounds = self._bounds(sealed, allowed, has_hosts, places.real(above.values()), context)._replace(
            own_read=places.real([*own_read.values(), *import_paths]), own_write=places.real(own_write.values())
        )
        environment = _environment(allowed, bounds, data_dir, [str(sealed.path), *import_paths])
        environment |= own_read | own_write | above | {"TMPDIR": bounds.tmp}
        if has_hosts:
            bounds, proxied = self.host_list(sealed, context).around(bounds)
            environment |= _inherited(CERTIFICATE_VARIABLES) | proxied
        python = None
        if allowed.exec and sealed.dependencies:
            programs, python = console_scripts.write(Path(bounds.tmp, ".launchers"), import_paths)
            environment["PATH"] = f"{programs}{os.pathsep}{environment['PATH']}"
        return Confinement(sealed.description, import_paths, str(data_dir), bounds, environment, python)

    def command(self, plugin: Plugin, argv: Sequence[str], env: Mapping[str, str], context: CallContext) -> Program:
        """A trusted plugin's program, under its permissions. `env` adds variables."""
        if not self._registry.is_trusted(plugin):
            raise PluginError(f"{plugin.id} is not trusted.", f"Run: harness plugins trust {plugin.id}")
        place = self.confinement(plugin, context, program=True)
        return kept_command(argv, place.environment | dict(env), place.bounds)

    def terms(self, plugin: Plugin, allowed: Permissions) -> tuple[Permissions, bool]:
        """What a process is started with: its permissions without any list of hosts, and whether it has such a list."""
        if allowed.network is False:
            return allowed, plugin.description.asks_for_hosts
        if allowed.network is True and not self._registry.policies.read().closes_hosts:
            return allowed, False
        return allowed.replace(network=False), bool(allowed.network) or plugin.description.asks_for_hosts

    def lasting_terms(self, plugin: Plugin, context: CallContext) -> tuple[object, ...]:
        """A process must be started anew when these change."""
        allowed = self._registry.grants.effective(plugin)
        return self.terms(plugin, allowed), closed_by_rules(allowed, context)

    def _bounds(
        self, plugin: Plugin, allowed: Permissions, has_hosts: bool, also_read: tuple[str, ...], context: CallContext
    ) -> Bounds:
        """What it reaches besides its own files."""
        roots = self._registry.roots
        read, write = granted_paths(allowed, context.cwd)
        hidden, frozen = closed_by_rules(allowed, context)
        keys = protected.keys((*read, *also_read, *write))
        return Bounds(
            tmp=places.temporary_folder(roots),
            read=(*_system(allowed, has_hosts), *read, *also_read),
            write=write,
            files=tuple(filterfalse(os.path.isdir, write)),
            hidden=(*places.private(roots), *keys, *hidden, "/dev"),  # the disk is there
            frozen=(*protected_in(write, context), *frozen, "/proc", "/sys"),
            network="all" if allowed.network else "none",
            exec=allowed.exec,
            limited=True,
            record=Refusals.of_plugin(roots, plugin.key).opened(),
            record_reads=True,
        )

    def _node_places(self, plugin: Plugin) -> tuple[dict[str, str], dict[str, str]]:
        """What a JavaScript plugin reads and writes besides, each under the variable that tells its adapter."""
        if not plugin.description.needs_node:
            return {}, {}
        from harness_core.plugins import pi_loader

        package, cache = pi_loader.places_for(plugin, self._registry.roots)
        return {"HARNESS_PI": str(package)}, {"HARNESS_PI_CACHE": str(cache)}

    def host_list(self, plugin: Plugin, context: CallContext) -> HostList:
        grants, refusals = self._registry.grants, Refusals.of_plugin(self._registry.roots, plugin.key)
        grant = partial(grants.grant, plugin.key, cwd=Path("/")) if plugin.description.asks_for_hosts else None
        allowed = partial(grants.effective, plugin)
        return HostList(self._features, context, f"the plugin {plugin.id}", refusals, allowed, grant)


def _system(allowed: Permissions, has_hosts: bool) -> Iterator[str]:
    yield from places.libraries()
    if allowed.network or has_hosts:
        yield from places.network()
        yield from places.real(filter(os.path.isabs, (os.environ.get(name, "") for name in CERTIFICATE_VARIABLES)))
    if allowed.exec:
        yield from places.programs(os.pathsep.join(trusted_entries()))
    if allowed.exec and allowed.workspace:
        yield from _pythons_of_projects()


def _pythons_of_projects() -> Iterator[str]:
    """A link in a project's `.venv/bin` may have been made to lead anywhere, so it opens only a Python's folders."""
    for entry in sorted(set(os.get_exec_path()) - set(trusted_entries())):
        python = Path(os.path.realpath(f"{entry}/python"))
        if python.match("bin/python*") and python.is_file():
            folders = python.parent, python.parent.with_name("lib")
            yield from (str(folder) for folder in folders if folder.is_dir(follow_symlinks=False))


def granted_paths(allowed: Permissions, cwd: Path | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What may be read, and what may be written."""
    workspace = [str(path) for path in (cwd, *git_folders(cwd))] if cwd and allowed.workspace else []
    write = [*_named(allowed.write, cwd), *(workspace if allowed.workspace == "write" else ())]

    def resolved(paths: Iterable[str]) -> tuple[str, ...]:
        # A path below a writable one needs no rule, and the plugin could have made it a link to anywhere.
        return places.real(path for path in paths if not any(path != top and inside(path, top) for top in write))

    return resolved([*_named(allowed.read, cwd), *workspace]), resolved(write)


def protected_in(write: tuple[str, ...], context: CallContext) -> tuple[str, ...]:
    """What a process that may write in these folders must leave alone. They are searched once in each turn."""
    turn, known = context.root.run_id, context.resources.keep("linked settings", dict[object, tuple[object, list[str]]])
    if write not in known or turn is None or known[write][0] != turn:
        known[write] = turn, survey(write).linked_settings
    return protected.frozen(write, known[write][1])


def closed_by_rules(allowed: Permissions, context: CallContext) -> Closed:
    """What the session's deny rules take out of the granted paths. It is sought once in each turn."""
    if not ((allowed.workspace or allowed.read or allowed.write) and context.cwd):
        return (), ()
    turn, known = context.root.run_id, context.resources.keep("closed paths", dict[object, tuple[object, Closed]])
    key = context.cwd, allowed.workspace, *allowed.read, *allowed.write
    if key not in known or (turn and known[key][0] != turn):
        granted = (path for some in granted_paths(allowed, context.cwd) for path in some)
        finder = context.resources.keep(ClosedPaths, ClosedPaths)
        known[key] = turn, finder.find(context.denials(None), [str(context.cwd), *granted])
    return known[key][1]


def _named(paths: Iterable[str], cwd: Path | None) -> Iterator[str]:
    """A relative path counts from the working folder, and only while it stays inside."""
    for path in (os.path.expanduser(path) for path in paths if path and "\0" not in path):
        if os.path.isabs(path):
            yield os.path.normpath(path)
        elif cwd and inside(real := os.path.realpath(cwd / path), cwd):
            yield real


def _environment(allowed: Permissions, bounds: Bounds, data_dir: Path, own: list[str]) -> dict[str, str]:
    """A program that the agent has left in a project must not run in a plugin's name, so those folders come last."""
    home = os.path.expanduser("~")
    variables = {"LANG": "C.UTF-8", "HOME": home}
    if any("*" in name or "?" in name for name in allowed.env):
        shareable = shareable_environment().items()
        variables |= {name: value for name, value in shareable if any(fnmatchcase(name, p) for p in allowed.env)}
    variables |= {name: str(data_dir / folder) for name, folder in _OWN_FOLDERS.items()}
    if not bounds.may_read(os.path.realpath(f"{home}/.gitconfig")):
        variables["GIT_CONFIG_GLOBAL"] = str(data_dir / ".gitconfig")  # git stops at one that it cannot read
    variables |= _inherited(allowed.env)
    variables |= {name: os.pathsep.join(trusted_entries(name)) for name in SEARCH_PATHS if name in variables}
    if allowed.network:
        variables |= _inherited((*CERTIFICATE_VARIABLES, *_PROXIES))
    bins = [folder for path in dict.fromkeys(own) if os.path.isdir(folder := os.path.join(path, "bin"))]
    variables["PATH"] = os.pathsep.join(dict.fromkeys([*bins, *trusted_entries(), *os.get_exec_path()]))
    return {name: value for name, value in variables.items() if _is_text(name + value)}


def _inherited(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _is_text(value: str) -> bool:
    """Whether it can be sent to a worker. The environment may hold bytes that are not UTF-8."""
    return value.encode(errors="ignore").decode() == value
