r"""The rule language: `TOOL`, or `TOOL(PATTERN)`.

This module reads a rule and says which tools it names; `subjects` says what its pattern matches. In a name, and in a
plain pattern, `*` matches any text, `\*` a star and `\\` a backslash. A rule that uses one of Claude Code's names for a
tool is read as Claude Code reads it.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from fnmatch import translate
from functools import lru_cache
from typing import Self

from harness_core.errors import UsageError
from harness_core.network import HostPattern
from harness_core.spelling import nearest, slip_for
from hookspecs.frozen import Frozen

NETWORK = "network"
"""Not a tool: its rules are about hosts, for commands and `web_fetch` alike."""
READERS = ("read", "grep", "find", "ls")
WRITERS = ("edit", "write")
HARNESS_TOOLS = frozenset(
    (
        *(*READERS, *WRITERS, "bash", "bash_job", "web_fetch", "web_search", "ask_user", "run_agent", "skill"),
        *("wiki_read", "wiki_write", "memory_search", "memory_save", "history_search", "plugin_propose"),
        *("mcp_list_tools", "mcp_call_tool", "apps_list", "plugins_list", NETWORK),
    )
)
"""An allow rule with one of these names is for the harness's own tool, whoever else takes the name."""

_CLAUDE_TOOLS = {
    "Read": READERS,
    "Edit": WRITERS,
    "MultiEdit": ("edit",),
    "Write": ("write",),
    "Grep": ("grep",),
    "Glob": ("find",),
    "LS": ("ls",),
    "Bash": ("bash",),
    "BashOutput": ("bash_job",),
    "KillShell": ("bash_job",),
    "WebFetch": ("web_fetch",),
    "WebSearch": ("web_search",),
    "Agent": ("run_agent",),
    "Task": ("run_agent",),
    "Skill": ("skill",),
    "AskUserQuestion": ("ask_user",),
}
_RESERVED = HARNESS_TOOLS | {name.lower() for name in _CLAUDE_TOOLS if name not in ("Agent", "Task", "Glob")}
_ELSEWHERE = {"notebookedit": "Edit", "notebookread": "Read", "powershell": "bash", "glob": "find"}
"""What other agents call a tool, and what to write here."""
_CLAUDE_ALONE = r"Todo(Read|Write)|Task[A-Z]\w+|(Enter|Exit)(PlanMode|Worktree)|SlashCommand|ToolSearch|LSP|Cd"

_ESCAPED = r"\\([*\\])"
_QUOTED = r"""['"`\u2018\u201c]([^'"`]+)['"`\u2019\u201d]"""
_UNQUOTED = r"""(?:[^('"]|"[^"]*"|'[^']*')*"""
_SEVERAL_RULES = rf"{_UNQUOTED}\)([,;] ?| )[A-Za-z][\w:-]+\("
_SEVERAL_PATTERNS = rf"{_UNQUOTED}(?<!\\)\*, "
_SYNTAX = r"(?s)([\w*./:-]+)(?:\((.+)\))?"


class ToolName(Frozen, frozen=True):
    """A tool as rules know it. `plugin` is None for the harness's own tools, and for those of connected apps."""

    name: str
    plugin: str | None = None
    third_party: bool = False
    replaces: bool = False
    built_in: str = ""
    """Which of the harness's own plugins has it, where that is known."""
    definition: str | None = None
    """For a server's tool, `PLUGIN:app:APP@DIGEST`. What a person answers about it holds while this stays the same."""

    def is_own(self, *names: str) -> bool:
        """Whether it is the harness's own tool of one of these names."""
        return self.plugin is None and self.name in names

    @property
    def qualified(self) -> str:
        """`PLUGIN:tool:NAME`, as `plugins attach` takes it."""
        owner = re.split("[@:]", self.plugin or self.definition or self.built_in)[0]
        return f"{owner}:tool:{self.name}"

    @property
    def is_lookalike(self) -> bool:
        """Whether it stands in for one of the harness's tools, or a stranger has named it like one, or an app's."""
        name = self.name.lower()
        is_taken = name in _RESERVED or self.name in _CLAUDE_TOOLS or name.startswith("mcp__")
        return self.replaces or (self.third_party and is_taken)

    def __str__(self) -> str:
        """What an allow rule must call it."""
        return self.qualified if self.is_lookalike else self.name


class Rule(Frozen, frozen=True):
    tool: str
    pattern: str | None = None
    source: str | None = None
    """The policy or the settings file that gave it. Every refusal prints its rule, and so names that."""
    folder: str | None = None
    """Where its paths start, if that is not the working folder."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """A rule that someone has just given. One that could match nothing is refused, with what to write."""
        rule = cls.stored(text)
        if advice := rule.fault:
            raise rule._refusal(advice)
        return rule

    @classmethod
    def parse_several(cls, text: str) -> list[Self]:
        """Rules with commas between them, as an approval shows those for the parts of a command."""
        first = re.escape(text.strip().partition("(")[0])
        return [cls.parse(each) for each in re.split(rf"(?<=\)),\s*(?={first}\()", text)]

    @classmethod
    def stored(cls, text: str) -> Self:
        """A rule that was saved earlier, which must open even if `parse` would now refuse it."""
        if match := re.fullmatch(_SYNTAX, text.strip()):
            return cls(match[1], match[2])
        raise UsageError(f"{text!r} is not a rule. Write TOOL or TOOL(PATTERN), such as 'bash(git add *)'.")

    def __str__(self) -> str:
        text = self.tool if self.pattern is None else f"{self.tool}({self.pattern})"
        return f"{text} of {self.source}" if self.source else text

    @property
    def fault(self) -> str | None:
        """What to write in its place, if it can match nothing."""
        return _fault_in_name(self) or _fault_in_pattern(self)

    @property
    def in_claude_form(self) -> bool:
        return self.tool in _CLAUDE_TOOLS

    @property
    def is_whole(self) -> bool:
        """Whether it is about every call of its tools."""
        return self.pattern is None or (self.in_claude_form and self.pattern == "*")

    @property
    def host(self) -> HostPattern | None:
        """What a `network(…)` rule names."""
        with suppress(ValueError):
            return HostPattern.parse(self.pattern) if self.tool.lower() == NETWORK and self.pattern else None
        return None

    def is_unknown(self, known: Collection[str]) -> bool:
        """Whether it names one tool or app, which is neither the harness's nor among `known`."""
        name = self.tool.lower().removesuffix("__*")
        return not (self.in_claude_form or "*" in name or name in HARNESS_TOOLS or name in map(str.lower, known))

    def is_idle(self, known: Collection[str]) -> bool:
        """The same, but that an app's tools are known only once it has started, so the app's name is enough."""
        names = self.tool, "__".join(self.tool.split("__")[:2]), self.tool.rpartition(":")[2]
        return all(Rule(name).is_unknown(known) for name in names)

    def meant(self, known: Collection[str]) -> str | None:
        """The name that this one is a slip for. Any other unknown name may be that of a tool which comes later."""
        name = self.tool.lower().removesuffix("__*")
        if not self.is_unknown(known):
            return None
        return "bash" if name == "shell" else slip_for(name, [*known, *HARNESS_TOOLS])

    def check_name(self, known: Collection[str]) -> None:
        """Refuse a rule that someone has just given, if its name is a slip."""
        if not self.is_unknown(known):
            return
        if re.fullmatch(_CLAUDE_ALONE, self.tool):
            raise self._refusal(f"Nothing here stands for Claude Code's {self.tool}.", "Run: harness plugins list")
        name = self.tool.lower()
        as_long = [tool for tool in HARNESS_TOOLS if abs(len(tool) - len(name)) <= 1]
        if meant := _ELSEWHERE.get(name) or self.meant(known) or nearest(name, as_long, 0.75):
            later = self.tool.rpartition(":")[2] + "__*" * (name.startswith("mcp__") and name.count("__") == 1)
            escape = f"For a tool of that name that is not here yet, write '*:tool:{later}'."
            raise self._refusal(f"There is no tool {self.tool}. Write {self.replace(tool=meant)}", escape)

    def allows_tool(self, tool: ToolName) -> bool:
        """Read narrowly: a name that is not the harness's must be spelt exactly, and a lookalike gains nothing."""
        if tool.plugin is None:
            return self._names(tool.name)
        if ":" in self.tool:
            return matches(tool.qualified, self.tool)
        return self.tool == "*" or (matches(tool.name, self.tool) and not tool.is_lookalike)

    def denies_tool(self, tool: ToolName) -> bool:
        """Read widely: whoever brings the tool, and in any letter case."""
        if ":" in self.tool:
            plugin, _, name = self.tool.lower().partition(":tool:")
            is_owner = (tool.plugin is None and name != "*") or matches(tool.qualified.partition(":")[0], plugin)
            return is_owner and matches(tool.name.lower(), name)
        return self._names(tool.name) or (tool.name.startswith("mcp__") and self._names("mcp_call_tool"))

    def _names(self, tool: str) -> bool:
        tool, name = tool.lower(), self.tool.lower()
        if name.startswith("mcp__"):
            name = re.sub(r"[./]", "_", name)
            is_server = name.count("__") == 1
            return matches(tool, name) or (is_server and matches(tool, f"{name}__*"))
        return tool in _CLAUDE_TOOLS.get(self.tool, ()) or matches(tool, name) or (name, tool) == (NETWORK, "web_fetch")

    def _refusal(self, advice: str, fix: str | None = None) -> UsageError:
        return UsageError(f"The rule {self} can match nothing. {advice}", fix)


class RepositoryRules(Frozen, frozen=True):
    """What a repository's own settings restrict, and notices of what in them is skipped."""

    deny: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()
    notices: tuple[str, ...] = ()


def matches(text: str, pattern: str) -> bool:
    """`git add *` matches `git add` too."""
    return bool(matcher(pattern)(text))


@lru_cache(4096)
def matcher(pattern: str) -> Callable[[str], object]:
    """A deny rule is tried on every file of a search."""
    if "*" not in re.sub(_ESCAPED, "", pattern):
        return re.sub(_ESCAPED, r"\1", pattern).__eq__
    glob = re.sub(rf"{_ESCAPED}|([?\[])", r"[\1\2]", pattern)
    return re.compile("|".join(map(translate, {glob, glob.removesuffix(" *")}))).match


def host_matches(host: str, pattern: str) -> bool:
    """`*` is every host, and a leading `*.` every subdomain. Any other `*` stays between two dots."""
    labels, wanted = (_ascii_host(name).split(".") for name in (host, pattern))
    if wanted[0] == "*" and len(labels) >= len(wanted):
        labels = labels[len(labels) - len(wanted) :]
    return len(labels) == len(wanted) and all(map(matches, labels, wanted, strict=False))


def exactly(text: str) -> str:
    """The pattern that matches this text alone."""
    return text.replace("\\", "\\\\").replace("*", "\\*")


def _ascii_host(host: str) -> str:
    host = host.strip().strip("[]").lower().rstrip(".")
    try:
        return host.encode("idna").decode()
    except UnicodeError:
        return host


def _fault_in_name(rule: Rule) -> str | None:
    name = rule.tool
    if re.fullmatch(r"[\w*.-]+:tool:[\w*-]+|(?i:mcp)__[\w*./-]+(?<!_)", name, re.ASCII):
        return None
    if server := re.fullmatch(r"(?i)mcp(?:__|[:./])([\w*-]*?)(?:__|[:./]([\w*-]*))?", name):
        return f"Write mcp__{server[1] or 'SERVER'}__{server[2] or '*'}"
    if not re.fullmatch(r"[\w*-]+", name, re.ASCII):
        return "It is no tool's name. For a host, write network(HOST), and for one plugin's tool, PLUGIN:tool:NAME."
    return None


def _fault_in_pattern(rule: Rule) -> str | None:
    if rule.pattern is None:
        return None
    pattern, tool = rule.pattern.strip(), _CLAUDE_TOOLS.get(rule.tool, (rule.tool.lower(),))[0]
    field, colon, value = (part.strip() for part in pattern.partition(":"))
    if re.match(_SEVERAL_RULES, pattern) or (tool in HARNESS_TOOLS and re.match(_SEVERAL_PATTERNS, pattern)):
        return "It holds several rules. Give each by itself."
    if tool not in HARNESS_TOOLS:
        return None
    if not pattern:
        return f"Write {rule.tool}"
    if (quoted := re.fullmatch(_QUOTED, pattern)) and not (tool == "bash" and re.match(r"\.?/|\$", quoted[1])):
        return f"Write {rule.replace(pattern=quoted[1])}"
    if hidden := re.search(r"[\xad\u200b\u2060\ufeff]", pattern):
        return f"It has the invisible character U+{ord(hidden[0]):04X}."
    if pattern.startswith("^"):
        return "A pattern is no regular expression: only * is special, and matches any text."
    if tool == NETWORK:
        try:
            HostPattern.parse(value if field == "domain" else pattern)
        except ValueError as error:
            return f"Write {NETWORK}({error})"
        return f"Write {NETWORK}({value})" if field == "domain" else None
    if colon and field in ("command", "file_path", "path", "url") and value != "*":
        return f"Write {rule.replace(pattern=value)}"
    if tool == "web_fetch":
        host = re.sub(r"^(?:\w+://)?(\[.*\]|[^/:]*).*", r"\1", value if field == "domain" else pattern)
        is_host = field == "domain" and host and host == value
        is_address = re.match(r"(?i)https?://|(h|ht|htt|https?:?/?)?\*", pattern) and not pattern.startswith("*.")
        if not (is_host or is_address or (pattern.startswith("*.") and pattern.endswith("*"))):
            return f"Write {rule.tool}(domain:{host or 'HOST'})"
    elif colon and field == "domain":
        return f"Only a fetch has a domain. Write WebFetch({pattern})"
    elif tool in (*READERS, *WRITERS):
        return _fault_in_path(pattern)
    elif tool == "run_agent" and colon and field in ("model", "isolation"):
        return f"An agent is not given a {field} here. Write {rule.tool}(NAME)"
    return None


def _fault_in_path(pattern: str) -> str | None:
    """What a shell or another system would understand, and a path pattern does not."""
    if pattern.startswith("!"):
        return f"A rule makes no exception to another. Name what to deny, or for a file so named, write ./{pattern}"
    next_path = " ?[/~.*]" if pattern.startswith("/") else ""
    if re.search(rf"(?i)\{{[^{{}}]*,[^{{}}]*\}}|\* ?[,|]|\.\d*[a-z]\w* ?[,|]{next_path}", pattern):
        return "It holds several paths. Give each a rule, or write the absolute path of a name that has a comma."
    if re.match(r"\$\{?[A-Z_]+\}?/", pattern):
        return "Variables are not filled in. Write the path itself, or ~ for your home folder."
    if re.search(r"\\\w", re.sub(_ESCAPED, "", pattern)):
        return "Write / between folders."
    return None
