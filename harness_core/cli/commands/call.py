"""`harness call`."""

import click

from harness_core.api.table import all_methods
from harness_core.command_kit.inputs import parse_object, read_object
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import names_from
from harness_core.command_kit.output import print_json
from harness_core.errors import UsageError


@click.command("call")
@click.argument("method", shell_complete=names_from(lambda harness: all_methods()))
@click.argument("params", metavar="[JSON]", default="{}")
@click.pass_obj
def command(invocation: Invocation, method: str, params: str) -> None:
    """Run any method and print its result as JSON. JSON may be - for standard input.

    \b
      harness call harness.methods
      harness call plugins.attach '{"id": "output-trim", "scope": {"agentId": "support"}}'
    """
    decoded = read_object("-") if params == "-" else parse_object(params)
    if method == "sessions.run":
        if decoded.get("interactive") is True:
            raise UsageError("This command cannot answer a turn's questions.", 'Pass "defer": true in its place.')
        invocation.harness.sessions.on_wake(lambda session_id: None)  # it would be cut short, so its message waits
    print_json(invocation.harness.call(method, decoded))
