"""`permissions.deny` and `ask` in a repository's Claude Code settings. They only tighten, so they need no trust."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from harness_core.agent.tools.rules import RepositoryRules, Rule
from harness_core.errors import Stopped, StorageError, UsageError
from harness_core.plugins.workspace import CLAUDE_WORKSPACE
from harness_core.storage.files import stamp, storing
from harness_core.storage.frontmatter import read_text
from harness_core.storage.text import parse_json

MAX_RULES = 1000
MAX_LENGTH = 1000


class _Permissions(msgspec.Struct):
    deny: list[Any] | None = None
    ask: list[Any] | None = None


class _Settings(msgspec.Struct):
    permissions: _Permissions | None = None


def read(folders: Iterable[Path]) -> RepositoryRules:
    deny: list[Rule] = []
    ask: list[Rule] = []
    notices = []
    for path in (folder / ".claude" / name for folder in folders for name in ("settings.json", "settings.local.json")):
        written = _permissions(path)
        for rules, entries in ((deny, written.deny), (ask, written.ask)):
            for entry in entries or ():
                try:
                    rules += _rules(entry, path)
                except UsageError as error:
                    notices.append(f"A rule in {path} is skipped. {error.message}")
    return RepositoryRules(tuple(deny), tuple(ask), tuple(notices))


def _permissions(path: Path) -> _Permissions:
    """Rules that cannot be read stop the turn, as a guard does that cannot load."""
    try:
        with storing(path):
            text = read_text(path) if stamp(path) else ""
        if '"deny"' not in text and '"ask"' not in text:
            return _Permissions()
        written = parse_json(text, _Settings).permissions or _Permissions()
        parts = parse_json(text, dict[str, msgspec.Raw])
    except StorageError as error:
        raise Stopped(f"{error} It may hold deny rules.", "Correct the file.") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise Stopped(f"The ask and deny rules in {path} cannot be read: {error}.", "Correct the file.") from error
    if "deny" in parts or len(re.findall(rb'"deny"\s*:', parts.get("permissions", b""))) > 1:  # JSON keeps the last
        raise Stopped(f"{path} has deny rules in a second list, or outside its permissions.", "Correct the file.")
    if len(written.deny or ()) + len(written.ask or ()) > MAX_RULES:
        raise Stopped(f"{path} has more than {MAX_RULES:,} ask and deny rules.")
    return written


def _rules(entry: object, path: Path) -> Iterator[Rule]:
    if not (isinstance(entry, str) and entry.isprintable() and len(entry) <= MAX_LENGTH):
        raise UsageError(f"{ascii(entry)[:80]} is not one line of text, of at most {MAX_LENGTH:,} characters.")
    (given := Rule.parse(entry)).check_name(())
    tools = [given.tool]
    if given.tool.startswith("mcp__"):  # the servers of `.mcp.json` have longer names here
        tools.append(given.tool.replace("mcp__", f"mcp__plugin_{CLAUDE_WORKSPACE}_", 1))
    for tool in tools:
        yield Rule(tool, given.pattern, source=str(path), folder=str(path.parents[1]))
