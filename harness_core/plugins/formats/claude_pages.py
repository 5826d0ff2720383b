"""What a bundle's skills, commands and agents ask for beyond their text: hooks, keys and placeholders."""

from collections import defaultdict
from collections.abc import Iterator

from harness_core.plugins.formats import claude_hooks
from harness_core.plugins.formats.bundle import Bundle, some
from harness_core.plugins.plugin import Description, inert_keys
from harness_core.worker.adapters.command_hooks.handler import Handler


def hooks_in(bundle: Bundle) -> Iterator[Handler]:
    """As in Claude Code, the agent of a plugin has none."""
    for item in list(bundle.contributions.values()):
        if item.kind in ("skill", "prompt"):
            yield from claude_hooks.in_front_matter(bundle, item)


def with_unused(description: Description, bundle: Bundle) -> Description:
    """One problem for each key or placeholder that cannot work, however many files have it."""
    files: defaultdict[str, list[str]] = defaultdict(list)
    secrets = [f"${{user_config.{name}}}" for name, each in description.settings.items() if each.type == "secret"]
    for item in description.contributions:
        if item.kind in ("skill", "prompt", "agent") and item.path and (page := bundle.markdown(item.path)):
            keys = inert_keys(page.meta, item.kind) + ["hooks"] * bool(item.kind == "agent" and page.meta.get("hooks"))
            faults = [f"The key {key} has no effect" for key in keys]
            faults += (f"{use} is not filled in" for use in set(claude_hooks.unfilled(page.body, description)))
            faults += (f"{use} is a secret, so it is not filled in" for use in secrets if use in page.body)
            for fault in faults:
                files[fault].append(item.path)
    problems = (f"{fault}: {some(paths)}." for fault, paths in sorted(files.items()))
    return description.replace(problems=(*description.problems, *problems))
