"""What a server that a person added reaches: what its definition plainly names, and what they have granted."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from harness_core.host.call_context import CallContext
from harness_core.host.workers.confinement import closed_by_rules, granted_paths, protected_in
from harness_core.network import HostPattern
from harness_core.plugins.plugin import McpServer, Permissions
from harness_core.plugins.refusals import Refusals
from harness_core.sandbox import places, protected, toolchains
from harness_core.storage.roots import Roots
from harness_core.worker.confine.bounds import Bounds, within
from hookspecs.programs import trusted_environment

_PROJECT_FILES = (".git", "package.json", "pyproject.toml", "pyvenv.cfg", "deno.json")
_INSTALLERS = {
    r"npx|npm|pnpm|pnpx|yarn|bunx?": ("npm_config_registry", "NPM_CONFIG_REGISTRY"),
    r"uvx?|pipx": ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"),
}
"""Programs that download a server, and the variables that say where from."""
_WORKSPACE = r"\$\{(CLAUDE_PROJECT_DIR|workspaceFolder)"


def inferred(server: McpServer) -> Permissions:
    """What a command is first allowed: to read its folder and code, write its other paths, and reach its URLs."""
    if not (server.command and server.cwd):
        return Permissions()
    words = [re.sub(r"^--?[\w-]+=", "", word) for word in server.args]
    given = [*words, *server.env.values()]
    code = list(_paths([server.command], server.cwd))
    if script := next(filter(os.path.isfile, _paths(words[:3], server.cwd)), None):
        code.append(script)
    write = [path for path in _paths(given, server.cwd) if path not in code and not within(path, places.system())]
    read = [path for path in (server.cwd, *map(_project_of, code)) if not within(places.home(), places.real([path]))]
    urls = given.copy()
    for programs, names in _INSTALLERS.items():
        if re.fullmatch(programs, os.path.basename(server.command)):
            urls += [os.environ.get(name, "") for name in names]
    return Permissions(
        network=tuple(dict.fromkeys(_hosts(urls))) or False,
        workspace="write" if re.search(_WORKSPACE, " ".join(given)) else None,
        read=places.outermost(path for path in (*read, *code) if not within(path, places.system())),
        write=tuple(dict.fromkeys(write)),
    )


def bounds_of(roots: Roots, name: str, allowed: Permissions, context: CallContext) -> tuple[Bounds, dict[str, str]]:
    """A server's sandbox and its variables. It has the system and the toolchains too, as a shell command does."""
    read, write = granted_paths(allowed, context.cwd)
    hidden, frozen = closed_by_rules(allowed, context)
    tmp, data = places.temporary_folder(roots), data_folder(roots, name)
    projects = [folder for folder in context.folders if not within(places.home(), [folder])]
    tools = toolchains.prepare(trusted_environment(), (*write, *projects), data, Path(tmp, "settings"))
    bounds = Bounds(
        tmp=tmp,
        own_write=tools.caches,
        read=(*places.outermost(places.real(tools.read)), *read),
        write=write,
        files=tuple(filterfalse(os.path.isdir, write)),
        hidden=(*places.private(roots), *tools.hidden, *protected.keys((*read, *write)), *hidden, "/dev"),
        frozen=(*protected_in(write, context), *frozen, "/proc", "/sys"),
        network="all",
        exec=True,
        best_effort=True,
        record=Refusals.of_app(roots, name).opened(),
        record_reads=True,
    )
    own = {name: f"{tools.caches[0]}/{name.lower()}" for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME")}
    for folder in own.values():
        with suppress(FileExistsError):
            os.mkdir(folder)
    return bounds, tools.variables | own | {"TMPDIR": tmp}


def data_folder(roots: Roots, name: str) -> Path:
    return roots.state / "app-data" / name


def _paths(words: list[str], folder: str) -> Iterator[str]:
    """The words that are paths. One that starts with `/` or `./` may name a file that is still to be made."""
    for word in map(os.path.expanduser, words):
        if re.search(r"^[.]|/|[.]\w+$", word) and "://" not in word and "\0" not in word:
            path = os.path.normpath(os.path.join(folder, word))
            may_be_made = re.match(r"/.*/|\./", word) and Path(path).parent.is_dir()
            if (os.path.exists(path) or may_be_made) and not within(path, ["/dev"]):
                yield path


def _project_of(file: str) -> str:
    """The folder of the modules that a program needs. For one in `node_modules`, that is all of `node_modules`."""
    if "/node_modules/" in file:
        return file.partition("/node_modules/")[0] + "/node_modules"
    parents = (parent for parent in Path(file).parents if not within(places.home(), [str(parent)]))
    projects = (parent for parent in parents if any((parent / name).exists() for name in _PROJECT_FILES))
    return str(next(projects, Path(file).parent))


def _hosts(words: list[str]) -> Iterator[str]:
    for word in words:
        if url := re.match(r"[a-z][\w+]*://(?:[^/@\s]*@)?([^/?#\s]+)", word):
            with suppress(ValueError):
                yield str(HostPattern.parse(url[1]))
