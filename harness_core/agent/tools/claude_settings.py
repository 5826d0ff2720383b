"""`permissions.deny` in a repository's Claude Code settings. A deny rule only tightens, so it needs no trust."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from harness_core.agent.tools.rules import Rule
from harness_core.errors import Stopped, StorageError, UsageError
from harness_core.plugins.workspace import CLAUDE_WORKSPACE
from harness_core.storage.frontmatter import read_text
from harness_core.storage.roots import inside
from harness_core.storage.text import parse_json

MAX_RULES = 1000
MAX_LENGTH = 1000


class _Permissions(msgspec.Struct):
    deny: list[Any] | None = None


class _Settings(msgspec.Struct):
    permissions: _Permissions | None = None


def read(folders: Iterable[Path], top: Path) -> tuple[tuple[Rule, ...], tuple[str, ...]]:
    """The rules in these folders of the repository `top`, and a notice of each thing that is skipped."""
    rules: list[Rule] = []
    notices = []
    for path in (folder / ".claude" / name for folder in folders for name in ("settings.json", "settings.local.json")):
        try:
            entries = _entries(path, top) if os.path.lexists(path) else []
        except StorageError as error:
            notices.append(f"{error} Any deny rules in it are skipped.")
            continue
        for entry in entries:
            try:
                rules += _rules(entry, path)
            except UsageError as error:
                notices.append(f"A deny rule in {path} is skipped. {error.message}")
    return tuple(rules), tuple(notices)


def _entries(path: Path, top: Path) -> list[Any]:
    """Deny rules that cannot be parsed stop the turn, as a guard does that cannot load."""
    if not inside(real := os.path.realpath(path), os.path.realpath(top)):
        raise StorageError(f"{path} is not read: it is a link that leaves the files of {top}.")
    if '"deny"' not in (text := read_text(real)):
        return []
    try:
        permissions = parse_json(text, _Settings).permissions or _Permissions()
    except (msgspec.DecodeError, RecursionError) as error:
        raise Stopped(f"The deny rules in {path} cannot be read: {error}.", "Correct the file.") from error
    if len(entries := permissions.deny or []) > MAX_RULES:
        raise Stopped(f"{path} has more than {MAX_RULES:,} deny rules.")
    return entries


def _rules(entry: object, path: Path) -> Iterator[Rule]:
    if not (isinstance(entry, str) and entry.isprintable() and len(entry) <= MAX_LENGTH):
        raise UsageError(f"{ascii(entry)[:80]} is not one line of text, of at most {MAX_LENGTH:,} characters.")
    (given := Rule.parse(entry)).check_name(())
    tools = [given.tool]
    if given.tool.startswith("mcp__"):  # the servers of `.mcp.json` have longer names here
        tools.append(given.tool.replace("mcp__", f"mcp__plugin_{CLAUDE_WORKSPACE}_", 1))
    for tool in tools:
        yield Rule(tool, given.pattern, source=str(path), folder=str(path.parents[1]))
