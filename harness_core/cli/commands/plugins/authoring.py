"""`new` and `check`."""

from shlex import quote

import click

from harness_core.cli.commands.plugins.group import command
from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, say, warn
from harness_core.display.safe import one_line
from harness_core.errors import PluginError


@command.command()
@click.argument("name")
@json_option
@click.pass_obj
def new(invocation: Invocation, name: str, as_json: bool) -> None:
    """Start a plugin project, with a passing test, in the folder NAME.

    \b
      harness plugins new no-force-push
      cd no-force-push && pytest
    """
    made = invocation.harness.plugins.new(name)
    if as_json:
        return print_json(made)
    return say(f"Made {made.id} in {made.path}. To test it, run: cd {quote(name)} && pytest")


@command.command()
@click.argument("folder", metavar="[DIR]", default=".")
@json_option
@click.pass_obj
def check(invocation: Invocation, folder: str, as_json: bool) -> None:
    """Validate a plugin's folder, and that its wheel would be whole. None of its code runs.

    \b
      harness plugins check ./no-force-push
    """
    findings = invocation.harness.plugins.check(folder)
    if as_json:
        print_json(findings)
    else:
        for label, lines in (("Problem", findings.problems), ("Note", findings.notes)):
            for line in lines:
                warn(f"{label}: {one_line(line)}")
    if count := len(findings.problems):
        raise PluginError(f"{findings.id} has {count} problem{'s' * (count > 1)}.")
    if not as_json:
        say(f"{findings.id} has no problems.")
