"""The rules that an approval offers to save: wide enough for the next call like it, where that is a like risk."""

import os
import re
from collections.abc import Sequence
from shlex import quote
from typing import NamedTuple

from harness_core.agent.tools.rules import Rule, exactly
from harness_core.agent.tools.shell_syntax import words_of
from harness_core.agent.tools.subjects import PathSubject, ShellCommand, Subject
from harness_core.agent.tools.tool import Tool

_LONGEST_RULE = 1000

_WHOLE_PROGRAM = (
    r"cd|pwd|ls|tree|stat|file|du|df|which|echo|printf|true|sleep|date|ps|cat|head|tail|wc|nl|cut|tr|sort|uniq|diff|"
    r"[ef]?grep|rg|jq|mkdir|touch|pytest|unittest|tox|nox|mypy|pyright|black|isort|flake8|pylint|tsc|eslint|prettier|"
    r"jest|vitest|mocha|rustc|gofmt|gcc|g\+\+|cc|clang|javac|ctest|rspec|rubocop|phpunit|shellcheck"
)
"""Whatever their arguments, these do one kind of thing."""
_GROUPS = r"gh \w+|(?:npm|pnpm|yarn|bun) run|uv pip|go mod|docker compose|git (?:stash|remote|worktree|submodule)"
"""A second word such as `add` names a program's command. These have commands of their own."""
_STARTERS = r"(?:uv|poetry|pdm|hatch) run|(?:bundle|pnpm|npm) exec|npx|uvx|python[\d.]* -m"
_INTERPRETERS = r"python[\d.]*|node|ruby|perl|php|(?:ba|z)?sh"
_NEVER = (
    r"rm|rmdir|unlink|shred|mv|cp|ln|dd|tee|truncate|ch(?:mod|own|grp)|p?kill|killall|curl|wget|ssh|scp|rsync|nc|tar|"
    r"sed|[gm]?awk|find|sudo|doas|su|env|xargs|nohup|nice|timeout|stdbuf|setsid|watch|command|exec|eval|source|\.|trap"
)
"""With other arguments, these destroy, send or run something else."""
_NO_WIDER = (
    r"push|reset|clean|rebase|checkout|restore|branch|tag|config|gc|prune|reflog|update-ref|filter-\w+|drop|clear|"
    r"rmi?|remove|delete|destroy|apply|down|publish|deploy|exec|eval|run|dlx|x|api|tool|foreach|bisect"
)
"""What these do depends too much on their arguments."""


class Remedy(NamedTuple):
    """How to permit a call with nobody there, and the rules to offer a person, with what they leave open."""

    way_out: str
    rules: Sequence[Rule] = ()
    covers: str = ""


def remedy_for(tool: Tool, subject: Subject | None, known: Sequence[Rule], *, exact: bool) -> Remedy:
    """With no subject, the rule is for the whole tool. Only the harness's own tools are offered wider patterns."""
    name, is_own = str(tool.name), tool.name.plugin is None
    if not re.fullmatch(r"[\w./:-]+", name):
        return Remedy("No rule can name this tool.")
    if subject is None:
        return Remedy(_way_out(name, None), [Rule(name)], f"every call of {name}, with any arguments")
    patterns = patterns_for(subject, tool.info.effect, known) if is_own and not exact else [exactly(subject.text)]
    if not all(0 < len(pattern) <= _LONGEST_RULE for pattern in patterns):
        return Remedy(_way_out(name, None))
    covers = "" if is_own else "such calls whatever their other arguments"
    return Remedy(_way_out(name, subject), [Rule(name, pattern) for pattern in patterns], covers)


def patterns_for(subject: Subject, effect: str, known: Sequence[Rule]) -> list[str]:
    """Patterns that cover a subject, together with the `known` rules."""
    if isinstance(subject, ShellCommand) and (parts := words_of(subject.text)):
        known = [rule for rule in known if not rule.is_whole]
        wanted = [words for words in parts if not Subject(" ".join(words)).allowed_by(known)]
        return list(dict.fromkeys(map(_for_part, wanted or parts)))
    if (
        isinstance(subject, PathSubject)
        and effect == "write"
        and subject.relative
        and "/." not in f"/{subject.relative}"
    ):
        return [f"{exactly(os.path.dirname(subject.text))}/*"]
    return [exactly(subject.text)]


def _way_out(tool: str, subject: Subject | None) -> str:
    """With nobody to judge a wider rule, it names the narrowest that `--allow` takes."""
    texts = [subject.text] if subject and len(subject.text) <= _LONGEST_RULE else []
    if isinstance(subject, PathSubject) and subject.relative and not subject.relative.startswith("~"):
        texts.insert(0, subject.relative)
    rules = (Rule(tool, exactly(text)) for text in texts)
    return f"To permit it, pass --allow {quote(str(next((rule for rule in rules if not rule.fault), tool)))}"


def _for_part(words: list[str]) -> str:
    kept = _prefix_length(words)
    return f"{exactly(' '.join(words[:kept]))} *" if kept else exactly(" ".join(words))


def _prefix_length(words: list[str]) -> int:
    """How many of the first words say what is done. 0 if it takes them all."""
    names = [os.path.basename(words[0]), *words[1:3]]
    for length in (2, 1):
        if len(words) > length and re.fullmatch(_STARTERS, " ".join(names[:length])):
            rest = _prefix_length(words[length:])
            return rest and length + rest
    if re.fullmatch(_WHOLE_PROGRAM, names[0]):
        return 1
    if re.fullmatch(_INTERPRETERS, names[0]):
        return 2 if len(words) > 1 and re.fullmatch(r"[\w./][\w./-]*\.\w+", words[1]) else 0
    if re.fullmatch(_NEVER, names[0]):
        return 0
    length = 3 if re.fullmatch(_GROUPS, " ".join(names[:2])) else 2
    if len(names) >= length and re.fullmatch(r"[a-z][\w:-]*", command := names[length - 1]):
        return 0 if re.fullmatch(_NO_WIDER, command) else length
    return 1 if re.fullmatch(r"(?:\./|(?:\./)?scripts/)[\w.-]+", words[0]) else 0  # the project's own script
