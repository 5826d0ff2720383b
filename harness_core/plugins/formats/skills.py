"""A folder of Agent Skills with no manifest: one skill, or any number at any depth."""

from harness_core.plugins.formats import claude_hooks, claude_pages
from harness_core.plugins.formats.bundle import Bundle
from harness_core.plugins.plugin import CLAUDE_DIALECT, Description


def add_all(bundle: Bundle) -> list[str]:
    """Add the skills wherever they lie, and give their paths."""
    paths = list(bundle.skills_in("."))
    # Repositories often keep a copy of their skills in a hidden folder for each tool.
    shown = [path for path in paths if not path.startswith(".")] or paths
    bundle.add_skills(shown)
    if rest := sorted({path.partition("/")[0] + "/" for path in set(paths) - set(shown)}):
        bundle.problems.append(f"The skills in {', '.join(rest)} are not used. Install such a folder by itself.")
    return shown


def describe(bundle: Bundle) -> Description:
    shown = add_all(bundle)
    if others := sorted({"gemini-extension.json", ".codex-plugin/plugin.json"}.intersection(bundle.files)):
        bundle.problems.append(f"{others[0]} is in a format that is not supported, so only the skills are used.")
    page = bundle.markdown(shown[0]) if shown and "/" not in shown[0] else None
    name, summary = (page.text("name"), page.text("description")) if page else ("", "")
    handlers = list(claude_pages.hooks_in(bundle))
    description = claude_pages.with_unused(bundle.described(name, summary=summary, dialect=CLAUDE_DIALECT), bundle)
    return claude_hooks.with_hooks(description, bundle, handlers)
