"""The person's toolchains as a command gets them: readable, with their settings, and with none of their credentials."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from glob import escape, glob
from pathlib import Path
from typing import NamedTuple

from harness_core.sandbox import places
from harness_core.sandbox.credentials import (
    holds_secret,
    may_hold_secret,
    without_secret_settings,
    without_secret_variables,
)
from harness_core.sandbox.repositories import setting, values
from harness_core.storage.names import new_id
from harness_core.worker.confine.bounds import within

CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO"),
)

_IN_THE_HOME = """
    .local/bin .local/lib .pyenv .local/share/uv/python .local/share/uv/tools .local/share/pipx .local/pipx
    .local/share/pypoetry .local/share/virtualenvs .virtualenvs miniconda3 anaconda3 miniforge3 mambaforge micromamba
    .conda/envs .pixi/bin .pixi/envs .cargo/bin .rustup .nvm .volta .fnm .local/share/fnm .local/share/pnpm .bun/bin
    .deno/bin .asdf .local/share/mise .tool-versions .python-version go/bin sdk .sdkman/candidates .jdks
    .rbenv .rvm .gem/ruby .local/share/gem/ruby .ghcup .opam .elan .juliaup .nix-profile .editorconfig .config/ruff
    .config/git/ignore .config/git/attributes .gitignore .gitignore_global .local/share/mamba .julia/juliaup
    .julia/packages .julia/artifacts .julia/registries .julia/environments .julia/compiled .luarocks/bin .luarocks/lib
    .luarocks/share
"""
_HOME_VARIABLES = """
    RUSTUP_HOME PYENV_ROOT NVM_DIR VOLTA_HOME ASDF_DATA_DIR MISE_DATA_DIR SDKMAN_DIR JAVA_HOME GOROOT ANDROID_HOME
    DOTNET_ROOT CONDA_PREFIX VIRTUAL_ENV UV_PYTHON_INSTALL_DIR PLAYWRIGHT_BROWSERS_PATH PIP_CONSTRAINT
    R_LIBS_USER
"""
_SETTINGS = {
    "GIT_CONFIG_GLOBAL": ("{config}/git/config", "~/.gitconfig"),
    "HGRCPATH": ("~/.hgrc", "{config}/hg/hgrc"),
    "JJ_CONFIG": ("~/.jjconfig.toml", "{config}/jj/config.toml"),
    "NPM_CONFIG_USERCONFIG": ("~/.npmrc",),
    "PIP_CONFIG_FILE": ("~/.pip/pip.conf", "{config}/pip/pip.conf"),
    "UV_CONFIG_FILE": ("{config}/uv/uv.toml",),
    "GOENV": ("{config}/go/env", "~/Library/Application Support/go/env"),
    "MISE_GLOBAL_CONFIG_FILE": ("{config}/mise/config.toml",),
    "HATCH_CONFIG": ("{config}/hatch/config.toml",),
}
"""For each tool, the variable that names another file of settings, and where the person's are."""
_ALWAYS_COPIED = "HATCH_CONFIG", "JJ_CONFIG", "MISE_GLOBAL_CONFIG_FILE"
"""hatch and jj stop if they cannot write beside their settings, and mise distrusts any that it finds by a link."""
_OTHER_SETTINGS = """
    .yarnrc .yarnrc.yml .bunfig.toml .config/pnpm/rc .config/pnpm/config.yaml .config/pypoetry/config.toml .gemrc
    .condarc .mambarc .m2/settings.xml
"""
"""Without these a tool would turn to a public registry. They are read only if they hold no credential."""
_CACHES = """
    XDG_CACHE_HOME XDG_STATE_HOME PIP_CACHE_DIR UV_CACHE_DIR npm_config_cache pnpm_config_store_dir YARN_CACHE_FOLDER
    YARN_GLOBAL_FOLDER BUN_INSTALL_CACHE_DIR DENO_DIR GOCACHE GOMODCACHE GOPATH GRADLE_USER_HOME CCACHE_DIR
    UV_CREDENTIALS_DIR UV_TOOL_DIR UV_TOOL_BIN_DIR CONDA_PKGS_DIRS DOTNET_CLI_HOME NUGET_PACKAGES NUGET_HTTP_CACHE_PATH
    PIPX_HOME PIPX_BIN_DIR PIPX_MAN_DIR PIPX_COMPLETION_DIR HATCH_DATA_DIR HATCH_CACHE_DIR IPYTHONDIR ANSIBLE_HOME
    GEM_HOME GEM_SPEC_CACHE BUNDLE_USER_HOME MIX_HOME HEX_HOME PNPM_HOME
"""
"""The variables that name where a tool writes. Each gets a folder of the sandbox's own."""
_STAND_INS = {"XDG_DATA_HOME": "{data}", "WORKON_HOME": "{data}/virtualenvs"}
"""These get one only if a command can see nothing in the person's folder, since it would hide what is there."""
_SWITCHES = {
    "npm_config_update_notifier": "false",  # or even `npm test` would ask for the registry
    "UV_LINK_MODE": "copy",  # no hard link leads out of the cache's mount, and uv would warn each time
    "CONDA_REGISTER_ENVS": "false",  # the list is in the home folder
}
_NAMED_FILE = setting("path|excludesFile|attributesFile|template|sslCAInfo|cafile|cert|constraint")
_IN_CONDA = """
    .condarc condarc condarc.d/* .mambarc pip.conf conda-meta/state conda-meta/history pkgs/urls.txt
    etc/conda/activate.d/*
"""
"""Channels with their tokens, and the variables that a person has saved in an environment."""


class Toolchains(NamedTuple):
    read: tuple[str, ...]
    """The system and the toolchains as their paths are written, so with links."""
    hidden: tuple[str, ...]
    """The files in those that hold credentials."""
    caches: tuple[str, ...]
    variables: dict[str, str]
    links: dict[str, str]
    """For what a tool writes in the home folder whatever its variables say. Only mounts can provide them."""


def in_home() -> list[str]:
    """Where toolchains are in the home folder, if they are."""
    home = os.path.expanduser("~")
    return [*(f"{home}/{name}" for name in _IN_THE_HOME.split()), *glob(f"{escape(home)}/R/*-library")]


def prepare(environment: Mapping[str, str], writable: tuple[str, ...], cache: Path, copies: Path) -> Toolchains:
    """Find the toolchains, and point them at caches below `cache` and at settings that are put in `copies`.

    `writable` is all that this or an earlier command may have written, where no link is followed.
    A command must be able to write neither of those two folders itself, since the host writes there.
    """
    home = os.path.expanduser("~")
    xdg = {
        "config": os.path.normpath(environment.get("XDG_CONFIG_HOME") or f"{home}/.config"),
        "data": environment.get("XDG_DATA_HOME") or f"{home}/.local/share",
    }
    own = [cache / name for name in ("files", "config", "cargo", "conda", "R", "luarocks")]
    files, config, cargo, conda, r, rocks = own
    for folder in (*own, copies):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    settings = _Settings(copies, writable)
    variables = _SWITCHES | _own_folders(environment, files, conda, r) | settings.variables(environment, xdg["config"])
    variables["CARGO_HOME"] = str(cargo)
    settings.link(f"{environment.get('CARGO_HOME') or f'{home}/.cargo'}/config.toml", cargo / "config.toml")

    named = [environment.get(name, "") for name in (*_HOME_VARIABLES.split(), *CERTIFICATE_VARIABLES)]
    named += [f"{xdg['config']}/git/ignore", f"{xdg['config']}/git/attributes"]
    others = filter(os.path.isfile, (f"{home}/{name}" for name in _OTHER_SETTINGS.split()))
    named += [path for path in others if not may_hold_secret(places.text_of(path))]
    folders = list(_safe([*in_home(), *filter(os.path.isabs, named)], writable))
    read = (*folders, *_safe(settings.read, writable), *places.programs(environment.get("PATH", os.defpath), writable))

    if _is_out_of_sight(xdg["config"], writable):
        _link_parts(xdg["config"], read, config)
        variables["XDG_CONFIG_HOME"] = str(config)
    for name, default in _STAND_INS.items():
        if _is_out_of_sight(environment.get(name) or default.format(**xdg), (*read, *writable)):
            with suppress(FileExistsError):
                os.mkdir(files / name.lower())
            variables[name] = str(files / name.lower())
    links = _condas_links(f"{home}/.conda", conda)
    if _is_out_of_sight(f"{home}/.luarocks", (*read, *writable)):
        links[f"{places.home()}/.luarocks"] = str(rocks)
    return Toolchains(
        read=(*places.system(), *read),
        hidden=(*places.system_secrets(), *places.real(_condas_secrets(folders))),
        caches=places.real(own),
        variables=variables,
        links=links,
    )


def _own_folders(environment: Mapping[str, str], files: Path, conda: Path, r: Path) -> dict[str, str]:
    """The variables that have tools write in the sandbox's folders."""
    variables = {name: str(files / name.lower()) for name in _CACHES.split()}
    if " " not in str(files):  # Maven splits its options at spaces, and reads no quotes
        options = without_secret_variables({"MAVEN_OPTS": environment.get("MAVEN_OPTS", "")}).values()
        variables["MAVEN_OPTS"] = " ".join([*options, f"-Dmaven.repo.local={files}/maven"]).lstrip()
    depots = environment.get("JULIA_DEPOT_PATH") or os.path.expanduser("~/.julia:")
    name = "CONDA_ENVS_DIRS" if "CONDA_ENVS_DIRS" in environment else "CONDA_ENVS_PATH"  # conda refuses to have both
    return variables | {  # search paths, on which the person's folders follow. An empty entry is the default
        "JULIA_DEPOT_PATH": f"{files}/julia:{depots}",
        name: f"{conda}:{environment.get(name, '')}".rstrip(":"),
        "R_LIBS": f"{r}:{environment.get('R_LIBS', '')}".rstrip(":"),
        "GEM_PATH": f"{environment.get('GEM_HOME', '')}:{environment.get('GEM_PATH', '')}".lstrip(":"),
    }


def _is_out_of_sight(folder: str, readable: tuple[str, ...]) -> bool:
    spellings = os.path.normpath(folder), os.path.realpath(folder)
    is_partly_seen = any(within(path, spellings) and os.path.exists(path) for path in readable)
    return not (is_partly_seen or within(spellings[1], readable))


def _link_parts(theirs: str, readable: Iterable[str], own: Path) -> None:
    """Give the sandbox's own folder of settings a link to each entry of the person's in which something can be read."""
    inside = (path.removeprefix(f"{theirs}/") for path in map(os.path.normpath, readable))
    for name in {path.partition("/")[0] for path in inside if not os.path.isabs(path)} - {"git"}:
        _relink(own / name, f"{theirs}/{name}")


def reset_git_settings(cache: Path) -> None:
    """Put the person's git settings back in place of any that a command has left: even `git status` would run those."""
    _relink(cache / "config/git", f"{places.config_home()}/git")


def _relink(link: Path, target: str) -> None:
    with suppress(OSError):
        if os.readlink(link) == target:
            return
    with suppress(FileNotFoundError):
        link.parent.chmod(0o700)
        os.rename(link, f"{link}.{new_id()}")  # a command has made its own
    with suppress(FileExistsError, FileNotFoundError):  # the person may have deleted the cache
        os.symlink(target, link)


def _condas_links(theirs: str, own: Path) -> dict[str, str]:
    real = os.path.realpath(theirs)
    return dict(places.links_on([theirs])) | {f"{real}/environments.txt": os.devnull, f"{real}/envs": str(own)}


def _condas_secrets(folders: Iterable[str]) -> Iterator[str]:
    """conda itself needs these files, so only those that hold a credential are closed."""
    installs = [*folders, "/usr/local", *_children("/opt"), *_children(os.path.expanduser("~/.pyenv/versions"))]
    environments = (path for install in installs for path in _children(f"{install.removesuffix('/envs')}/envs"))
    for prefix in (*installs, *environments):
        if os.path.isdir(f"{prefix}/conda-meta"):
            files = (file for pattern in _IN_CONDA.split() for file in glob(f"{escape(prefix)}/{pattern}"))
            yield from (file for file in files if holds_secret(places.text_of(file)))


def _children(folder: str) -> list[str]:
    return glob(f"{escape(folder)}/*", include_hidden=True)


def _safe(paths: Iterable[str], writable: tuple[str, ...]) -> Iterator[str]:
    """Those that exist, are not the home folder under another name, and pass no link that a command could have made."""
    for path in filter(os.path.exists, paths):
        is_planted = any(within(link, writable) for link, _ in places.links_on([path]))
        if not (is_planted or within(places.home(), places.real([path]))):
            yield path


class _Settings:
    """The person's files of settings. One that holds a credential is copied without it, and the others are `read`."""

    def __init__(self, copies: Path, writable: tuple[str, ...]) -> None:
        self._copies = copies
        self._writable = writable
        self._seen: dict[str, str] = {}
        self.read: list[str] = []

    def variables(self, environment: Mapping[str, str], config: str) -> dict[str, str]:
        """What points each tool at its copy, if it needs one."""
        variables: dict[str, str] = {}
        for name, defaults in _SETTINGS.items():
            given = environment.get(name) or environment.get(name.lower())
            paths = [given] if given else [os.path.expanduser(path.format(config=config)) for path in defaults]
            if copy := self._cleaned(paths, always=name in _ALWAYS_COPIED):
                variables |= {name: copy} | ({name.lower(): copy} if name.lower() in environment else {})
        return variables

    def link(self, path: str, link: Path) -> None:
        """For a tool that has no such variable, and reads its settings in the folder where it writes."""
        with suppress(OSError):
            link.unlink(missing_ok=True)
            if os.path.isfile(path):
                link.symlink_to(self._cleaned([path]) or path)

    def _cleaned(self, paths: list[str], *, always: bool = False) -> str | None:
        """The path of one copy of all of these, if any needs one."""
        texts = dict(self._texts(paths))
        self.read += [path for path, text in texts.items() if not always and text == places.text_of(path)]
        if not always and all(path in self.read for path in texts):
            return None
        copy = self._copies / f"{len(os.listdir(self._copies))}-{os.path.basename(paths[-1])}"
        copy.write_bytes(os.fsencode("\n".join(self._anchored(text, path) for path, text in texts.items())))
        return str(copy)

    def _texts(self, paths: list[str]) -> Iterator[tuple[str, str]]:
        for path in _safe(filter(os.path.isfile, paths), self._writable):
            yield path, self._with_named_files(without_secret_settings(places.text_of(path)), path)

    def _with_named_files(self, text: str, path: str) -> str:
        """The files that settings name are read too: those that git includes, its ignore file, and certificates."""

        def follow(match: re.Match[str]) -> str:
            named = _named_by(match, path)
            if within(os.path.realpath(path), self._writable):
                return match[0]
            if match["key"].lower() != "path":
                self.read += [named] if os.path.isfile(named) else []
            elif named not in self._seen:
                self._seen[named] = ""  # a file may include itself
                self._seen[named] = self._cleaned([named]) or ""
            return f"{match['start']}{self._seen[named]}" if self._seen.get(named) else match[0]

        if not within(os.path.realpath(path), self._writable):  # git commits without the hooks that it does not find
            hooks = map(os.path.expanduser, values("hooksPath", text))
            self.read += (folder for folder in hooks if os.path.isabs(folder) and os.path.isdir(folder))
        return re.sub(_NAMED_FILE, follow, text)

    def _anchored(self, text: str, path: str) -> str:
        """A relative path in a copy would count from the copy."""
        return re.sub(_NAMED_FILE, lambda match: f"{match['start']}{_named_by(match, path)}", text)


def _named_by(match: re.Match[str], path: str) -> str:
    return os.path.join(os.path.dirname(path), os.path.expanduser(match["value"]))
