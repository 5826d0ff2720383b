"""`harness models`."""

import click

from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.display.safe import one_line

_YES_NO = {True: "yes", False: "no", None: ""}


@click.group("models", invoke_without_command=True)
@json_option
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """See the models that your accounts offer, and choose the default.

    \b
      harness models
      harness models list ollama
      harness models default local:default
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_, as_json=as_json)


@command.command("list")
@click.argument("provider", required=False)
@click.option("--account", "account_id", metavar="NAME", help="Ask through this account.")
@json_option
@click.pass_obj
def list_(invocation: Invocation, provider: str | None, account_id: str | None, as_json: bool) -> int:
    """Ask the services for their models.

    \b
      harness models list anthropic
    """
    found = invocation.harness.models.list(provider, account_id)
    if as_json:
        print_json(found)
    elif found.models:
        rows = [
            (m.id, f"{m.context_window:,}" if m.context_window else "", _YES_NO[m.sees_images]) for m in found.models
        ]
        print_table(("MODEL", "CONTEXT", "IMAGES"), rows)
    elif not found.problems:
        say("No models were found. To add an account, run: harness accounts add PROVIDER")
    for problem in found.problems:
        warn(one_line(problem))
    return int(bool(found.problems) and not found.models)


@command.command()
@json_option
@click.pass_obj
def providers(invocation: Invocation, as_json: bool) -> None:
    """Show the providers, and the variable that each one's key is read from.

    \b
      harness models providers --json
    """
    found = invocation.harness.models.providers()
    rows = [(view.name, _YES_NO[view.ready], view.key_variable or "", view.plugin_id) for view in found]
    print_json(found) if as_json else print_table(("PROVIDER", "READY", "KEY", "PLUGIN"), rows)


@command.command()
@click.argument("model", metavar="[PROVIDER:NAME]", required=False)
@click.option("--clear", is_flag=True, help="Forget the saved model.")
@json_option
@click.pass_obj
def default(invocation: Invocation, model: str | None, clear: bool, as_json: bool) -> None:
    """Show the default model, or save one. HARNESS_MODEL wins over it.

    \b
      harness models default anthropic:NAME
      harness models default --clear
    """
    models = invocation.harness.models
    if model or clear:
        models.set_default(None if clear else model)
    current = models.get_default()
    print_json(current) if as_json else say(one_line(current or "No model is chosen."))
