"""What a bundle's hooks and servers run: the permissions that this takes, and what a person is told of it."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from shlex import join

from harness_core.errors import PluginError
from harness_core.plugins.formats.bundle import Bundle
from harness_core.plugins.plugin import Description, Permissions
from harness_core.plugins.servers import variables_used

_GAP = r"""["',\s]{1,6}"""  # a command line, or a list of words in a script
_DOWNLOAD = (
    rf"(?<![\w.-])(?:npx|pnpx|bunx|uvx|curl|wget|(?:npm|pnpm|yarn|bun){_GAP}(?:dlx|exec|x|i|install|add|ci)"
    rf"|(?:pip3?|pipx|uv|cargo|gem|brew){_GAP}(?:install|sync|tool)|(?:uv|pipx|bun|deno|docker|podman|go){_GAP}run"
    rf"|git{_GAP}clone)(?![\w-])"
)
_OWN_FILE = r"""PLUGIN_ROOT(?::-\.)?\}?"?/([\w./-]{1,1000}\.\w++)(?=["'\s;]|$)"""
_FILE_TEST = r"\[ (?:! )?-[efrx] [^\]]{1,300}\]"
_NOT_SCRIPTS = (".md", ".txt", ".json", ".lock")


def with_inferred_permissions(
    description: Description, bundle: Bundle, hooks: Sequence[tuple[str, str]] = ()
) -> Description:
    """Give a bundle the lesser of two fixed sets of permissions that lets it work."""
    note_commands(bundle, hooks, has_packages=bool(description.node_modules))
    servers = bundle.servers.values()
    permissions = Permissions(env=tuple(sorted(set().union(*map(variables_used, servers)))))
    if hooks or any(server.command for server in servers):
        permissions = permissions.replace(workspace="write", exec=True)
        bundle.cautions.append(
            "It declares no permissions, so it may run programs and change the working folder. Each host asks first."
        )
    return description.replace(permissions=permissions, asks_for_hosts=bool(hooks or servers))


def note_commands(bundle: Bundle, hooks: Sequence[tuple[str, str]] = (), *, has_packages: bool = False) -> None:
    """Say what it runs and connects to. `hooks` holds each command line, after the event that it runs on."""
    servers = bundle.servers.items()
    runs = [(f"Runs on {event}", line) for event, line in hooks]
    runs += [(f"Starts the server {name}", join((one.command, *one.args))) for name, one in servers if one.command]
    bundle.cautions += (f"{when}: {line}" for when, line in runs)
    bundle.cautions += (f"Connects to the server {name}: {server.url}" for name, server in servers if server.url)
    bundle.cautions += _downloads(bundle, [line for _, line in runs])
    for path in sorted({path for _, line in runs for path in _files_named(re.sub(_FILE_TEST, "", line))}):
        is_fetched = has_packages and path.startswith("node_modules/")
        if not (path in bundle.files or bundle.below(path) or is_fetched):
            bundle.problems.append(f"A command names {path}, which is missing, or .gitignore hides it.")


def texts_of(bundle: Bundle, command: str) -> Iterator[str]:
    """A command line, and those of the bundle's files that it names."""
    yield command
    for path in _files_named(command):
        with suppress(PluginError):
            yield bundle.read(path)


def _files_named(command: str) -> Iterator[str]:
    return map(posixpath.normpath, re.findall(_OWN_FILE, command))


def _downloads(bundle: Bundle, lines: Sequence[str]) -> Iterator[str]:
    warning = "May download code that the hash does not cover"
    yield from (f"{warning}: {line}" for line in lines if re.search(_DOWNLOAD, line))
    named = {word.removeprefix("./").lstrip("/") for line in lines for word in re.findall(r"[\w./-]+", line)}
    for path in sorted(named.intersection(bundle.files).union(bundle.below("hooks") if lines else ())):
        with suppress(PluginError):
            script = "" if path.endswith(_NOT_SCRIPTS) else bundle.read(path)
            if found := sorted({re.sub(_GAP, " ", words) for words in re.findall(_DOWNLOAD, script)}):
                yield f"{warning}: {path} mentions {', '.join(found)}"
