"""A folder of Agent Skills with no manifest: one skill, or any number at any depth."""

from harness_core.plugins.formats import claude_hooks
from harness_core.plugins.formats.bundle import Bundle
from harness_core.plugins.plugin import CLAUDE_DIALECT, Description


def describe(bundle: Bundle) -> Description:
    shown = bundle.add_all_skills()
    if others := sorted({"gemini-extension.json", ".codex-plugin/plugin.json"}.intersection(bundle.files)):
        bundle.problems.append(f"{others[0]} is in a format that is not supported, so only the skills are used.")
    page = bundle.markdown(shown[0]) if shown and "/" not in shown[0] else None
    name, summary = (page.text("name"), page.text("description")) if page else ("", "")
    handlers = list(claude_hooks.in_pages(bundle))
    return claude_hooks.with_hooks(bundle.described(name, summary=summary, dialect=CLAUDE_DIALECT), bundle, handlers)
