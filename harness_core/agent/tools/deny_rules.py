"""Deny rules, applied to every route to their subject: the tool that they name, and any other that gets there."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from harness_core.agent.tools.approvals import Approvals
from harness_core.agent.tools.rules import NETWORK, RepositoryRules, Rule, ToolName, matches
from harness_core.agent.tools.subjects import Address, PathSubject, PathTest, ShellCommand, Subject, closed_by
from harness_core.denials import Denials
from harness_core.errors import HarnessError
from harness_core.network import Destination
from harness_core.storage.walk import project_folders
from harness_core.worker.letter_case import folded
from harness_core.worker.registration import ToolInfo
from hookspecs import Caller, Session, ToolCall

_ARGUMENTS = {"run_in_background": "background", "dangerouslyDisableSandbox": "unconfined", "subagent_type": "agent"}
"""Claude Code's names for arguments, and ours."""

_MOST_EXPANDED = 1000

_Tests = list[tuple[str, Rule, PathTest]]
"""Each is there once for each of its `words`, which comes first."""


def repository_rules(cwd: Path | None) -> RepositoryRules:
    """Those in `.claude/` from a repository's top down."""
    project, home = project_folders(cwd) if cwd else [], Path(os.path.expanduser("~"))
    if folders := [folder for folder in project if os.path.isdir(f"{folder}/.claude") and folder != home]:
        from harness_core.agent.tools import claude_settings  # most folders have none

        return claude_settings.read(folders)
    return RepositoryRules()


def standing_denials(approvals: Approvals, caller: Caller, cwd: Path | None) -> Denials:
    """What is closed to any new session there. It is only for display, so rules that cannot be read are left out."""
    with suppress(HarnessError):
        session = Session("", str(cwd or "/"), caller)
        return DenyRules([*approvals.denying(session), *repository_rules(cwd).deny], session.cwd, None)
    return Denials()


class DenyRules(Denials):
    """The deny rules of a turn, as they hold for one tool or, with None, for the harness's own reading."""

    def __init__(self, rules: Sequence[Rule], cwd: str, tool: ToolName | None) -> None:
        self._rules = rules
        self._cwd = cwd
        self._tool = tool

    @property
    def closes_paths(self) -> bool:
        return bool(self._unreadable)

    @property
    def path_rules(self) -> dict[str, str]:
        return {str(rule): rule.pattern or "" for rule in self._about("read", "edit", "write")}

    def reading(self, path: str) -> str | None:
        return _first_to_close(path, self._unreadable)

    def writing(self, path: str) -> str | None:
        return _first_to_close(path, self._unwritable)

    def reaches_into(self, folder: str) -> bool:
        return any(test.reaches_into(folder) for _, _, test in self._unwritable)

    def fetching(self, url: str) -> str | None:
        return next((str(rule) for rule in self._about("web_fetch") if Address(url).denied_by(rule)), None)

    def connecting(self, destination: Destination) -> str | None:
        for rule in self._rules:
            if rule.is_whole and rule.denies_tool(ToolName(NETWORK)):
                return str(rule)
        by_host = (rule for rule in self._about("web_fetch") if rule.host or "domain:" in str(rule))
        return next((str(rule) for rule in by_host if Address(f"https://{destination}").denied_by(rule)), None)

    def against(self, info: ToolInfo, call: ToolCall, subjects: Sequence[Subject]) -> str | None:
        """The rule that refuses a call of this tool."""
        assert self._tool
        for rule in self._rules:
            if rule.denies_tool(self._tool):
                if rule.is_whole or _names_argument(rule, call) or any(each.denied_by(rule) for each in subjects):
                    return str(rule)
            elif rule.is_whole and _covers_effect(rule, info):
                return str(rule)
        return next(filter(None, (self._by_another_route(info, subject) for subject in subjects)), None)

    def _by_another_route(self, info: ToolInfo, subject: Subject) -> str | None:
        if isinstance(subject, PathSubject):
            tests = self._unreadable if info.effect == "read" else self._unwritable
            return next((str(rule) for _, rule, closes in tests if subject.is_closed_by(closes)), None)
        if isinstance(subject, Address):
            return self.fetching(subject.text) if info.effect == "network" else None
        if isinstance(subject, ShellCommand) and self._about("read", "edit", "write"):
            return self._named_in(subject.text)
        return None

    def _named_in(self, command: str) -> str | None:
        """The rule that closes a file which a command plainly reads or writes. It stops mistakes, and is no sandbox."""
        from harness_core.agent.tools.shell_syntax import files_in

        reads, writes = self._tests(self._about("read")), self._tests(self._about("edit", "write"))
        for word, is_written in files_in(command):
            spelt = os.path.normpath(Path(self._cwd, os.path.expanduser(word)))
            found = islice(glob.iglob(spelt), _MOST_EXPANDED) if not is_written else [spelt]
            for path in (name for each in found for name in (each, os.path.realpath(each))):
                if rule := _first_to_close(path + "/" * os.path.isdir(path), writes if is_written else reads):
                    return rule
        return None

    @cached_property
    def _unreadable(self) -> _Tests:
        return self._tests([*self._about("read"), *self._own("grep", "find", "ls")])

    @cached_property
    def _unwritable(self) -> _Tests:
        """What may not be read may not be replaced either."""
        return self._tests(self._about("read", "edit", "write"))

    def _tests(self, rules: Sequence[Rule]) -> _Tests:
        tests = ((rule, closed_by(rule, self._cwd)) for rule in rules)
        return [(word, rule, test) for rule, test in tests for word in test.words]

    def _about(self, *tools: str) -> list[Rule]:
        """The rules with a pattern that name one of these tools of the harness."""
        return [rule for rule in self._rules if rule.pattern and any(rule.denies_tool(ToolName(t)) for t in tools)]

    def _own(self, *tools: str) -> list[Rule]:
        return self._about(self._tool.name) if self._tool and self._tool.name in tools else []


def _first_to_close(path: str, tests: _Tests) -> str | None:
    lowered = folded(path)
    for word, rule, closes in tests:
        if word in lowered and closes(path):
            return str(rule)
    return None


def _covers_effect(rule: Rule, info: ToolInfo) -> bool:
    """`read` alone denies every tool that reads files, and `Edit` alone every tool that writes them."""
    return (info.effect, rule.tool.lower()) == ("read", "read") or (info.effect, rule.tool) == ("write", "Edit")


def _names_argument(rule: Rule, call: ToolCall) -> bool:
    """`TOOL(NAME:VALUE)` or `TOOL(NAME=VALUE)` denies the calls that give that value."""
    name, *wanted = (part.strip() for part in re.split("[:=]", rule.pattern or "", maxsplit=1))
    value = call.args.get(name, call.args.get(_ARGUMENTS.get(name, name)))
    return bool(wanted) and isinstance(value, str | int | float) and matches(str(value).lower(), wanted[0].lower())
