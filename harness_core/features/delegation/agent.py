"""What an agent's file asks for."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from harness_core.agent.inline_shell import with_outputs
from harness_core.agent.turn import Turn
from harness_core.errors import NotFound
from harness_core.worker.adapters.command_hooks.tools import our_name

_COMPANIONS = {
    "bash": ("bash_job",),
    "find": ("ls",),
    "MultiEdit": ("edit",),
    "mcp": ("mcp_list_tools", "mcp_call_tool"),
}
_SHARED = ("environment", "git", "sandbox", "mode", "instructions")
"""The sections of the session's prompt that every agent gets."""
_WITH_TOOL = {"coding": "edit", "skills": "skill"}


def definition(turn: Turn, name: str, own_tool: str) -> tuple[str, str, list[str]]:
    """The agent's id, its system prompt, and those of the turn's tools that it gets. A file can only narrow them."""
    library = turn.library
    if (entry := library.find("agent", name.strip())) is None:
        raise NotFound.among("agent", name, (entry.name for entry in library.all("agent")))
    page = library.page(entry)
    skills = filter(None, (library.find("skill", skill) for skill in page.words("skills")))
    texts = [library.filled(entry, None)[0]]
    texts += (with_outputs(*library.filled(skill, None), turn.pipeline) for skill in skills if skill.header.for_model)
    rules = [rule.listing for rule in library.all("rule")]
    offered, is_narrowed = turn.pipeline.tools, page.get("tools") not in (None, "")
    tools = _named(page.words("tools"), offered) if is_narrowed else offered.keys() - {own_tool}
    tools -= _named(page.words("disallowedTools"), offered)
    shared = turn.root.system_prompt.sections(*_SHARED, *(id for id, tool in _WITH_TOOL.items() if tool in tools))
    system = "\n\n".join((*texts, *(section.rendered for section in shared if section.text), *rules))
    return entry.id, system, [tool for tool in offered if tool in tools]


def _named(words: Iterable[str], offered: Collection[str]) -> set[str]:
    """The tools for a list such as `Read, Bash(git:*)`. A pattern in brackets is left to the gate."""
    names = {"mcp" if word.startswith("mcp__") else our_name(word.partition("(")[0].strip()) for word in words}
    names |= {companion for name in names for companion in _COMPANIONS.get(name, ())}
    return {tool for tool in offered if any(fnmatchcase(tool, name) for name in names)}
