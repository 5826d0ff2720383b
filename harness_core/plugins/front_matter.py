"""What other tools read in a skill's, a command's or an agent's front matter, and has no effect here."""

from harness_core.plugins.plugin import Kind
from harness_core.storage.frontmatter import Markdown

_OF_SKILLS = (
    "allowed-tools",
    "disallowed-tools",
    "model",
    "effort",
    "context",
    "agent",
    "background",
    "paths",
    "shell",
)
_OF_AGENTS = (
    *("model", "effort", "maxTurns", "memory", "background", "isolation"),
    *("permissionMode", "mcpServers", "initialPrompt", "omitClaudeMd"),
)
_INERT: dict[Kind, tuple[str, ...]] = {"skill": _OF_SKILLS, "prompt": _OF_SKILLS, "agent": _OF_AGENTS}
_AS_HERE = {"model": "inherit", "shell": "bash", "background": "false"}


def inert_keys(page: Markdown, kind: Kind) -> list[str]:
    """Those that ask for something other than what happens anyway."""
    return [key for key in _INERT.get(kind, ()) if page.meta.get(key) and page.meta[key] != _AS_HERE.get(key)]
