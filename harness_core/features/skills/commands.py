"""`harness skills`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness_core.command_kit.derived import MethodGroup, RendererDecorator
from harness_core.command_kit.options import Argument, Option
from harness_core.command_kit.output import Output, Table, warn
from harness_core.display.amounts import shortened
from harness_core.display.safe import one_line

if TYPE_CHECKING:
    from harness_core.agent.slash_commands import CommandView
    from harness_core.api.harness import Harness
    from harness_core.features.skills.importing import SkillFolder
    from harness_core.features.skills.methods import SkillView

command = MethodGroup(
    "skills",
    "List, import and switch skills, prompts and rules.",
    example=(
        "harness skills list --all",
        "harness skills import ./pdf-forms",
        "harness skills enable pdf-forms --agent support",
    ),
    completions={"id": lambda harness: (view.id for view in harness.skills.list(kind=None))},
)


def _warn_of_strays(_: list[SkillView], harness: Harness) -> None:
    for problem in harness.skills.problems():
        warn(one_line(problem))


@command.method(
    "skills.list",
    kind=Option(
        "--all",
        is_flag=True,
        default=False,
        read=lambda everything: None if everything else "skill",
        help="Prompts and rules too.",
    ),
    after=_warn_of_strays,
    example="harness skills list --all",
)
def list_(views: list[SkillView]) -> Iterator[Output]:
    """Show every skill, and what is wrong with any."""
    rows = [(view.id, "left out" if view.error else _state(view), shortened(view.description, 80)) for view in views]
    empty = "There are no skills. To add one, run: harness skills import FOLDER"
    yield Table(("ID", "STATUS", "DESCRIPTION"), rows, empty)
    for view in views:
        for problem in filter(None, (view.error, *view.problems)):
            warn(one_line(f"{view.id}: {problem}"))


@command.method("skills.show", id=Argument("name"), example="harness skills show pdf")
def show(view: SkillView) -> Output:
    """Print the file of a skill, prompt or rule."""
    for line in filter(None, (f"{view.id} is {_state(view)}: {view.path}", view.error, *view.problems)):
        warn(one_line(line))
    return (view.text or "").rstrip()


def _read_folders(folders: tuple[Path, ...]) -> list[SkillFolder]:
    from harness_core.features.skills.importing import from_folder

    return [from_folder(folder) for folder in folders]


@command.method(
    "skills.import",
    skills=Argument(
        "folders",
        metavar="FOLDER…",
        nargs=-1,
        required=True,
        type=click.Path(path_type=Path, resolve_path=True),
        read=_read_folders,
    ),
    example="harness skills import ./skills/pdf",
)
def import_(views: list[SkillView]) -> Output:
    """Copy skills into your registry, switched off."""
    return (f"Imported {view.name}. To switch it on, run: harness skills enable {view.id}" for view in views)


@command.method("commands.list", "commands", plugins=(), locked=None, example="harness skills commands --json")
def commands(views: list[CommandView]) -> Output:
    """Show what a message that starts with a slash can call."""
    rows = [
        (f"/{view.name} {view.argument_hint}", view.kind, view.plugin_id, shortened(view.description, 80))
        for view in views
    ]
    return Table(("COMMAND", "KIND", "PLUGIN", "DESCRIPTION"), rows)


def _switch(name: str, enabled: bool | None, help: str) -> RendererDecorator:
    return command.method(
        "skills.setEnabled",
        name,
        id=Argument("name"),
        enabled=enabled,
        help=f"{help}\n\nNAME may be PLUGIN:KIND:NAME. With no option, the scope is everywhere.",
        example=f"harness skills {name} pdf --project .",
    )


@_switch("enable", True, "Switch a skill, prompt or rule on.")
@_switch("disable", False, "Switch a skill, prompt or rule off.")
@_switch("inherit", None, "Undo enable or disable, so that the wider setting applies.")
def switched(view: SkillView) -> Output:
    return one_line(f"{view.id} is {_state(view)}. {view.error or ''}")


def _state(view: SkillView) -> str:
    return "on" if view.enabled else "off"
