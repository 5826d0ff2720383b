"""A plugin's permissions as a sandbox and an environment."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from harness_core.errors import PluginError
from harness_core.plugins.plugin import Description, Permissions, Plugin
from harness_core.plugins.registry import PluginRegistry
from harness_core.sandbox import places
from harness_core.sandbox.credentials import shareable_environment
from harness_core.sandbox.interpreter import Program, kept_command
from harness_core.sandbox.places import installation
from harness_core.storage.files import storing
from harness_core.storage.roots import inside
from harness_core.worker.confine.bounds import Bounds

_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"),
)
_PROXIES = tuple(case(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for case in (str.lower, str.upper))
_OWN_FOLDERS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "npm_config_cache": ".cache/npm",
}


class Confinement(NamedTuple):
    description: Description
    import_paths: list[str]
    data_dir: str
    sandbox: Bounds
    environment: dict[str, str]


def confinement_of(registry: PluginRegistry, plugin: Plugin, cwd: Path | None, *, program: bool = False) -> Confinement:
    """How a plugin's sealed copy runs for that working folder. For a `program`, `exec` is on."""
    sealed = registry.sealed.copy_of(plugin)
    assert sealed.path
    with storing(data_dir := registry.roots.plugin_data(sealed.key)):
        data_dir.mkdir(parents=True, exist_ok=True)
    allowed = registry.grants.effective(sealed)
    allowed = allowed.replace(exec=True) if program else allowed
    import_paths = [str(sealed.path / path) for path in sealed.description.import_paths]
    read, write = _granted(allowed, cwd)
    sandbox = Bounds(
        tmp=places.temporary_folder(registry.roots),
        own_read=places.real([sealed.path, *import_paths]),
        own_write=places.real([data_dir]),
        read=(*_eligibility(allowed), *read),
        write=write,
        hidden=(*places.private(registry.roots), "/dev"),  # root could read the roots from the disk's device
        frozen=(*installation(), "/proc", "/sys"),
        network="all" if allowed.network else "none",
        exec=allowed.exec,
        limited=True,
    )
    own = {"HARNESS_PLUGIN_ROOT": str(sealed.path), "HARNESS_PLUGIN_DATA": str(data_dir), "TMPDIR": sandbox.tmp}
    environment = _environment(allowed, sandbox, data_dir, [str(sealed.path), *import_paths]) | own
    return Confinement(sealed.description, import_paths, str(data_dir), sandbox, environment)


def confined_command(
    registry: PluginRegistry, plugin: Plugin, argv: Sequence[str], env: Mapping[str, str], cwd: Path | None
) -> Program:
    """A trusted plugin's program, under its permissions. `env` adds variables; `cwd` is what `workspace` stands for."""
    if registry.trust_file.read().state(plugin) != "trusted":
        raise PluginError(f"{plugin.id} is not trusted.", f"Run: harness plugins trust {plugin.id}")
    place = confinement_of(registry, plugin, cwd, program=True)
    return kept_command(argv, place.environment | dict(env), place.sandbox)


def _eligibility(allowed: Permissions) -> Iterator[str]:
    yield from places.libraries()
    if allowed.network:
        yield from places.network()
        yield from places.real(filter(os.path.isabs, (os.environ.get(name, "") for name in _CERTIFICATES)))
    if allowed.exec:
        yield from places.programs(os.environ.get("PATH", os.defpath))


def _granted(allowed: Permissions, cwd: Path | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What may be read, and what may be written."""
    workspace = [str(path) for path in (cwd, *places.git_folders(cwd))] if cwd and allowed.workspace else []
    write = [*_named(allowed.write, cwd), *(workspace if allowed.workspace == "write" else ())]

    def resolved(paths: Iterable[str]) -> tuple[str, ...]:
        # A path below a writable one needs no rule, and the plugin could have made it a link to anywhere.
        return places.real(path for path in paths if not any(path != top and inside(path, top) for top in write))

    return resolved([*_named(allowed.read, cwd), *workspace]), resolved(write)


def _named(paths: Iterable[str], cwd: Path | None) -> Iterator[str]:
    """A relative path counts from the working folder, and only while it stays inside."""
    for path in (os.path.expanduser(path) for path in paths if path and "\0" not in path):
        if os.path.isabs(path):
            yield os.path.normpath(path)
        elif cwd and inside(real := os.path.realpath(cwd / path), cwd):
            yield real


def _environment(allowed: Permissions, sandbox: Bounds, data_dir: Path, own: list[str]) -> dict[str, str]:
    home = os.path.expanduser("~")
    variables = {"LANG": "C.UTF-8", "HOME": home}
    if any("*" in name or "?" in name for name in allowed.env):
        shareable = shareable_environment().items()
        variables |= {name: value for name, value in shareable if any(fnmatchcase(name, p) for p in allowed.env)}
    variables |= {name: str(data_dir / folder) for name, folder in _OWN_FOLDERS.items()}
    if not sandbox.may_read(os.path.realpath(f"{home}/.gitconfig")):
        variables["GIT_CONFIG_GLOBAL"] = str(data_dir / ".gitconfig")  # git stops at one that it cannot read
    named = (*allowed.env, *((*_CERTIFICATES, *_PROXIES) if allowed.network else ()))
    variables |= {name: os.environ[name] for name in named if name in os.environ}
    bins = [folder for path in dict.fromkeys(own) if os.path.isdir(folder := os.path.join(path, "bin"))]
    variables["PATH"] = os.pathsep.join([*bins, os.environ.get("PATH", os.defpath)])
    return {name: value for name, value in variables.items() if _is_text(name + value)}


def _is_text(value: str) -> bool:
    """Whether it can be sent to a worker. The environment may hold bytes that are not UTF-8."""
    return value.encode(errors="ignore").decode() == value
