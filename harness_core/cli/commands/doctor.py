"""`harness doctor`."""

import click

from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import json_option
from harness_core.command_kit.output import print_json, say
from harness_core.display.safe import one_line


@click.command("doctor")
@json_option
@click.pass_obj
def command(invocation: Invocation, as_json: bool) -> int:
    """Check the sandbox, the model and the plugins. The exit status is 1 if a check failed.

    \b
      harness doctor
      harness doctor --json
    """
    checks = invocation.harness.harness.doctor()
    if as_json:
        print_json(checks)
    else:
        for check in checks:
            say(f"{check.status:9}{one_line(f'{check.name}: {check.detail}')}")
            if check.fix:
                say(f"{'':9}{one_line(check.fix)}")
    return int(any(check.status == "failed" for check in checks))
