"""The code that a working folder holds for Claude Code, as one plugin: hooks in `.claude/`, and `.mcp.json`.

Its skills, commands and agents are text, need no trust, and are found by `plugins.folders`.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness_core.errors import PluginError, StorageError
from harness_core.plugins import tree
from harness_core.plugins.formats import claude, claude_hooks, mcp
from harness_core.plugins.formats.bundle import Bundle, is_skill
from harness_core.plugins.plugin import CLAUDE_DIALECT, Contribution, Description, Kind, McpServer
from harness_core.plugins.workspace import CLAUDE_WORKSPACE
from harness_core.storage import frontmatter
from harness_core.storage.walk import walk
from harness_core.worker.adapters.command_hooks.handler import Handler

SERVERS = ".mcp.json"
SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_PAGES: dict[Kind, str] = {"skill": ".claude/skills", "prompt": ".claude/commands", "agent": ".claude/agents"}
_READ = {"hooks", "disableAllHooks", "$schema", "permissions", "permissions.deny"}


def select(folder: Path) -> tree.Selection:
    """Only what holds code, so that editing a plain skill or saving a permission asks for no new trust.

    The other files are among the `folders`, which are watched, since one may gain a hook.
    """
    settings = [path for path in (SERVERS, *SETTINGS) if os.path.lexists(folder / path)]
    files = [path for path in settings if path == SERVERS or _mentions(folder / path, r'"(?:disableAllH|h)ooks"')]
    for path in files:
        if not (_is_plain(folder, path) and (folder / path).is_file()):
            raise PluginError(f"{path} must be a regular file, not a link.")
    watched = [path for path in (".", ".claude", *_PAGES.values()) if os.path.lexists(folder / path)] + settings
    for place in (place for place in _PAGES.values() if (folder / place).is_dir() and _is_plain(folder, place)):
        for entry in walk(str(folder / place), lambda entry: entry.name[0] != "." and entry.name != "node_modules"):
            path = os.path.relpath(entry.path, folder)
            is_page = entry.is_file(follow_symlinks=False) and _item(path) is not None
            if is_page or entry.is_dir(follow_symlinks=False):
                watched.append(path)
            if is_page and _mentions(folder / path, r"""(?m)^["']?hooks["']?\s*:"""):
                files += _files_of_skill(folder, posixpath.dirname(path)) if is_skill(path) else [path]
        tree.check_limits(len(watched), 0)
    return tree.Selection(sorted(set(files)), watched)


def describe(bundle: Bundle) -> Description:
    if SERVERS in bundle.files:
        mcp.add_file(bundle, SERVERS, _server)
    about = Description(CLAUDE_WORKSPACE, "This folder's .claude/ and .mcp.json", dialect=CLAUDE_DIALECT)
    return claude_hooks.with_hooks(about, bundle, _handlers(bundle), is_plugin=False)


def _files_of_skill(folder: Path, skill: str) -> list[str]:
    return [f"{skill}/{name}" for name in tree.select(folder / skill, tree.as_unignored).files]


def _handlers(bundle: Bundle) -> Iterator[Handler]:
    settings = {path: bundle.json(path) for path in SETTINGS if path in bundle.files}
    for path, table in settings.items():
        given = table["permissions"] if isinstance(table.get("permissions"), dict) else ()
        if unused := ", ".join(sorted({*table, *(f"permissions.{key}" for key in given)} - _READ)):
            bundle.problems.append(f"Only the hooks and deny rules of {path} are used, and not: {unused[:200]}.")
    if {key: value for table in settings.values() for key, value in table.items()}.get("disableAllHooks") is True:
        return
    for table in settings.values():
        yield from claude_hooks.in_table(bundle, {"hooks": table.get("hooks", {})})
    for item in filter(None, map(_item, sorted(bundle.files))):
        yield from claude_hooks.in_front_matter(bundle, item)


def _item(path: str) -> Contribution | None:
    """The skill, command or agent that a file is, under the name that `plugins.folders` gives it."""
    for kind, place in _PAGES.items():
        if path.startswith(f"{place}/") and (is_skill(path) if kind == "skill" else path.lower().endswith(".md")):
            name = path.split("/")[-2] if kind == "skill" else path[len(place) + 1 : -3]
            return Contribution(kind, name, path)
    return None


def _server(entry: object) -> McpServer:
    """A program's relative path counts from the working folder."""
    server = claude.server(entry)
    if server.command and re.match(r"[\w.][\w.-]*/", server.command):
        return server.replace(command=f"${{CLAUDE_PROJECT_DIR}}/{server.command.removeprefix('./')}")
    return server


def _mentions(path: Path, pattern: str) -> bool:
    with suppress(StorageError):
        return bool(re.search(pattern, frontmatter.read_text(path)))
    return path.suffix == ".json"  # settings that cannot be read may hold a guard


def _is_plain(folder: Path, path: str) -> bool:
    return os.path.realpath(folder / path) == os.path.join(os.path.realpath(folder), path)
