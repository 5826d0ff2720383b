"""`harness terminal`."""

import os
from typing import Any

import click

from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import check_now, plugin_options, run_arguments, turn_options
from harness_core.command_kit.output import at_terminal
from harness_core.errors import NotFound, UsageError


@click.command("terminal")
@click.argument("prompt", required=False)
@turn_options
@plugin_options
@click.pass_obj
def command(invocation: Invocation, /, prompt: str | None, **options: Any) -> None:
    """Talk with the agent in this folder. `harness` alone does the same.

    \b
      harness terminal --continue
      harness terminal "Find the bug" --model anthropic:NAME --allow edit
    """
    if not at_terminal():
        why = "TERM is dumb" if os.isatty(0) and os.isatty(1) else "its input or output is not one"
        raise UsageError(f"This needs a terminal, and {why}.", "For one turn, run: harness run PROMPT")
    from harness_core.terminal import open_terminal

    open_terminal(lambda: invocation.harness, lambda: _checked(invocation, options), prompt, debug=invocation.debug)


def _checked(invocation: Invocation, options: dict[str, Any]) -> dict[str, Any]:
    given = check_now(run_arguments(invocation, **options))
    tools, rules = given["tools"] or (), (*given["allow"], *given["deny"])
    if tools or rules:
        invocation.harness.prompt.check_tools(tools, rules, given["caller"], given["plugins"], given["locked"])
    if account := given["account_id"]:
        names = [name for one in invocation.harness.accounts.list() for name in (one.name, one.id)]
        if account.casefold() not in ("default", *map(str.casefold, names)):  # any provider may have a default one
            raise NotFound.among("account", account, names, "Run: harness accounts list")
    return given
