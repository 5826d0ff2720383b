"""`trust`, `review` and `untrust`."""

import sys

import click

from harness_core.cli.commands.plugins.group import command, report
from harness_core.cli.commands.plugins.sources import progress
from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, say, warn
from harness_core.errors import Refused


@command.command()
@click.argument("id")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--hash", metavar="HASH", help="Trust it only if this is its hash.")
@json_option
@click.pass_obj
def trust(invocation: Invocation, id: str, yes: bool, hash: str | None, as_json: bool) -> None:
    """Review a plugin, and let exactly those bytes run.

    \b
      harness plugins trust no-force-push
      harness plugins trust workspace
    """
    from harness_core.display import review_text

    plugins = invocation.harness.plugins
    review = plugins.review(id, on_progress=progress)
    (warn if as_json else say)("\n".join(review_text.lines(review)))
    if not yes:
        click.echo('Type "yes" to let this code run: ', nl=False, err=True)
        if sys.stdin.readline().strip().lower() != "yes":
            raise Refused(f"{review.id} was not trusted.", 'Type "yes" when asked, or pass --yes.')
    report(plugins.trust(id, review.hash if hash is None else hash), "Trusted", as_json, must_load=True)


@command.command()
@click.argument("id")
@json_option
@click.pass_obj
def review(invocation: Invocation, id: str, as_json: bool) -> None:
    """Show what `trust` would show, and trust nothing.

    \b
      harness plugins review no-force-push
    """
    from harness_core.display import review_text

    shown = invocation.harness.plugins.review(id, on_progress=progress)
    print_json(shown) if as_json else say("\n".join(review_text.lines(shown)))


@command.command()
@click.argument("id")
@json_option
@click.pass_obj
def untrust(invocation: Invocation, id: str, as_json: bool) -> None:
    """Stop a plugin at once.

    \b
      harness plugins untrust no-force-push
    """
    report(invocation.harness.plugins.untrust(id), "Untrusted", as_json)
