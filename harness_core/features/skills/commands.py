"""`harness skills`."""

from pathlib import Path
from typing import Any

import click

from harness_core.cli.invocation import Invocation, caller_options, json_option
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.display.safe import one_line
from harness_core.plugins.attachments import Scope


@click.group("skills")
def command() -> None:
    """List, import and switch skills, prompts and rules.

    \b
      harness skills list --all
      harness skills import ./pdf-forms
      harness skills enable pdf-forms --agent support
    """


@command.command("list")
@click.option("--all", "everything", is_flag=True, help="Prompts and rules too.")
@caller_options
@json_option
@click.pass_obj
def list_(invocation: Invocation, /, everything: bool, as_json: bool, **caller: Any) -> None:
    """Show every skill, and what is wrong with any.

    \b
      harness skills list --all
    """
    skills = invocation.harness.skills
    views = skills.list(kind=None if everything else "skill", **caller)
    if as_json:
        print_json(views)
    elif views:
        states = ["left out" if view.error else "on" if view.enabled else "off" for view in views]
        rows = [(view.id, state, view.description[:80]) for view, state in zip(views, states, strict=True)]
        print_table(("ID", "STATUS", "DESCRIPTION"), rows)
    else:
        say("There are no skills. To add one, run: harness skills import FOLDER")
    own = [f"{view.id}: {problem}" for view in views for problem in (view.error, *view.problems) if problem]
    for problem in (*([] if as_json else own), *skills.problems()):
        warn(one_line(problem))


@command.command()
@click.argument("name")
@caller_options
@json_option
@click.pass_obj
def show(invocation: Invocation, /, name: str, as_json: bool, **caller: Any) -> None:
    """Print the file of a skill, prompt or rule.

    \b
      harness skills show pdf
    """
    view = invocation.harness.skills.show(name, **caller)
    if as_json:
        return print_json(view)
    for line in filter(
        None, (f"{view.id} is {'on' if view.enabled else 'off'}: {view.path}", view.error, *view.problems)
    ):
        warn(one_line(line))
    return say((view.text or "").rstrip())


@command.command("import")
@click.argument(
    "folders", metavar="FOLDER…", nargs=-1, required=True, type=click.Path(path_type=Path, resolve_path=True)
)
@json_option
@click.pass_obj
def import_(invocation: Invocation, folders: tuple[Path, ...], as_json: bool) -> None:
    """Copy skills into your registry, switched off.

    \b
      harness skills import ./skills/pdf
    """
    from harness_core.features.skills.importing import from_folder

    views = invocation.harness.skills.import_([from_folder(folder) for folder in folders])
    if as_json:
        return print_json(views)
    return say(
        "\n".join(f"Imported {view.name}. To switch it on, run: harness skills enable {view.id}" for view in views)
    )


@command.command()
@caller_options
@json_option
@click.pass_obj
def commands(invocation: Invocation, /, as_json: bool, **caller: Any) -> None:
    """Show what a message that starts with a slash can call.

    \b
      harness skills commands --json
    """
    views = invocation.harness.commands.list(**caller)
    rows = [(f"/{view.name} {view.argument_hint}", view.kind, view.plugin_id, view.description[:80]) for view in views]
    print_json(views) if as_json else print_table(("COMMAND", "KIND", "PLUGIN", "DESCRIPTION"), rows)


def _switch(verb: str, word: bool | None, help: str) -> None:
    about = "NAME may be PLUGIN:KIND:NAME. With no option, the scope is everywhere."

    @command.command(verb, help=f"{help}\n\n{about}\n\n\b\n  harness skills {verb} pdf --project .")
    @click.argument("name")
    @caller_options
    @json_option
    @click.pass_obj
    def switch(invocation: Invocation, /, name: str, as_json: bool, **scope: Any) -> None:
        view = invocation.harness.skills.set_enabled(name, word, Scope(**scope))
        outcome = f"{view.id} is {'on' if view.enabled else 'off'}. {view.error or ''}"
        print_json(view) if as_json else say(one_line(outcome))


_switch("enable", True, "Switch a skill, prompt or rule on.")
_switch("disable", False, "Switch a skill, prompt or rule off.")
_switch("inherit", None, "Let a wider scope decide.")
