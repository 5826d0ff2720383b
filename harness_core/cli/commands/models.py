"""`harness models`."""

from typing import TYPE_CHECKING

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import Argument, Option, json_option
from harness_core.command_kit.output import Output, Table, report, warn
from harness_core.display.safe import one_line
from harness_core.ports.presets import PRESETS

if TYPE_CHECKING:
    from harness_core.api.methods.models import ModelList, ProviderView

_YES_NO = {True: "yes", False: "no", None: ""}

command = MethodGroup(
    "models",
    "List your models, and choose the default.",
    example=("harness models", "harness models list ollama", "harness models default local:default"),
    default="list",
    json=True,
    completions={"provider": lambda harness: PRESETS},
)


def _warn_of_problems(found: ModelList) -> int:
    for problem in found.problems:
        warn(one_line(problem))
    return int(bool(found.problems) and not found.models)


@command.method(
    "models.list",
    provider=Argument(),
    account_id=Option(metavar="NAME", help="Ask through this account."),
    after=_warn_of_problems,
    example="harness models list anthropic",
)
def list_(found: ModelList) -> Output:
    """Ask the services for their models."""
    if found.problems and not found.models:
        return None
    rows = [(m.id, f"{m.context_window:,}" if m.context_window else "", _YES_NO[m.sees_images]) for m in found.models]
    empty = "No models were found. To add an account, run: harness accounts add PROVIDER"
    return Table(("MODEL", "CONTEXT", "IMAGES"), rows, empty)


@command.method("models.providers", example="harness models providers --json")
def providers(views: list[ProviderView]) -> Output:
    """Show the providers, and the variable that each one's key is read from."""
    rows = [(view.name, _YES_NO[view.ready], view.key_variable or "", view.plugin_id) for view in views]
    return Table(("PROVIDER", "READY", "KEY", "PLUGIN"), rows)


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
    report(current, one_line(current or "No model is chosen."), as_json)
