"""`harness acp`."""

from functools import partial
from typing import Any

import click

from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import (
    MODE,
    MODEL,
    caller_options,
    check_now,
    dirs_option,
    locked_option,
    product_options,
)
from hookspecs import Caller


@click.command("acp")
@MODEL.on("model")
@caller_options
@MODE.on("mode")
@dirs_option
@click.option("--allow", metavar="RULE", multiple=True, help="Approve TOOL or TOOL(PATTERN) in every turn.")
@click.option("--deny", metavar="RULE", multiple=True, help="Refuse it in every turn, whatever allows it.")
@locked_option
@product_options
@click.pass_obj
def command(
    invocation: Invocation,
    /,
    name: str,
    builtins: tuple[str, ...],
    agent_id: str | None,
    project_id: str | None,
    **options: Any,
) -> None:
    """Serve an editor, such as Zed. It speaks the Agent Client Protocol on standard input and output.

    \b
      harness acp
      harness acp --model anthropic:NAME --allow 'bash(git status)'
    """
    from harness_core.server.acp.serving import serve

    open_harness = partial(invocation.open, product_name=name, builtins=builtins)
    serve(open_harness, Caller(agent_id=agent_id, project_id=project_id), check_now(options))
