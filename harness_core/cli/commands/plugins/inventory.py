"""`inventory`."""

from typing import Any

import click

from harness_core.cli.commands.plugins.group import command
from harness_core.cli.invocation import Invocation, caller_options, json_option
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.display.safe import one_line


@command.command()
@caller_options
@json_option
@click.pass_obj
def inventory(invocation: Invocation, /, as_json: bool, **caller: Any) -> None:
    """Show what a caller's prompt is made of, whose each part is, and its estimated tokens.

    \b
      harness plugins inventory --agent support
    """
    found = invocation.harness.plugins.inventory(**caller)
    if as_json:
        return print_json(found)
    rows = [
        (
            item.plugin_id or "unattributed",
            item.kind,
            item.name,
            "?" if item.tokens is None else str(item.tokens),
            f"in the section {item.section}" if item.section else ", ".join(item.files),
        )
        for item in (*(item for plugin in found.plugins for item in plugin.items), *found.unattributed)
    ]
    print_table(("PLUGIN", "KIND", "NAME", "TOKENS", ""), rows)
    for notice in found.notices:
        warn(one_line(notice))
    return say(f"About {found.tokens} tokens in all.")
