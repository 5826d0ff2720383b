"""`harness serve`."""

from functools import partial

import click

from harness_core.command_kit.invocation import Invocation, clean_up_on_signals
from harness_core.command_kit.options import locked_option, product_options


@click.command("serve")
@product_options
@locked_option
@click.option("--host-secrets", "secrets", is_flag=True, help="The host keeps credentials: it answers secrets.*")
@click.option("--host-policy", "policy", is_flag=True, help="The host has a say in each tool call: it answers policy.*")
@click.option("--host-tools", "tools", is_flag=True, help="The host may use tools.register, and answers tools.call.")
@click.option("--host-directory", "directory", is_flag=True, help="Names come from directory.set, not projects.json.")
@click.option(
    "--host-timeout",
    "timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=30,
    metavar="S",
    help="How long to wait for the host to answer a call, or to read. [default: 30]",
)
@click.pass_obj
def command(
    invocation: Invocation, /, name: str, builtins: tuple[str, ...], locked: str | None, timeout: float, **offers: bool
) -> None:
    """Let another program use the harness. They exchange JSON lines on standard input and output.

    \b
      echo '{"v": 1, "id": 1, "method": "harness.methods"}' | harness serve
      harness serve --name Acme --host-tools --host-policy
    """
    from harness_core.server.serving import Offers, serve

    clean_up_on_signals()
    open_harness = partial(invocation.open, product_name=name, builtins=builtins)
    serve(open_harness, Offers(**offers), timeout, invocation.debug, locked)
