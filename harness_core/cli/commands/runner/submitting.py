"""`harness runner submit | cancel`."""

import os
from typing import TYPE_CHECKING, Any

import click

from harness_core.cli.commands.run import prompt_from
from harness_core.cli.commands.runner.group import client_of, command, database_option
from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, say
from harness_core.cli.turn_options import run_arguments, turn_options
from harness_core.errors import NotFound

if TYPE_CHECKING:
    from harness_core.ports.workspaces import Workspace


@command.command()
@click.argument("prompt", required=False)
@database_option
@click.option("--id", "run_id", metavar="ID", help="The turn's id. The same turn under the same id runs once.")
@turn_options
@click.option("--cwd", metavar="DIR", help="Work in this folder of the runners. [default: the session's workspace]")
@click.option("--repository", "repositories", metavar="URL[#REF]", multiple=True, help="Clone it into the workspace.")
@json_option
@click.pass_obj
def submit(
    invocation: Invocation,
    /,
    prompt: str | None,
    url: str,
    cwd: str | None,
    repositories: tuple[str, ...],
    latest: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Queue a turn and print its id. It runs unattended, and cannot bring --plugin or --locked.

    \b
      harness runner submit "Summarise this" --attach report.pdf --session weekly --id weekly-41
      harness runner submit "Fix the build" --repository https://git.example.com/team/app#main --allow edit
    """
    prompt, client = prompt_from(prompt), client_of(url)
    origin = repr((os.uname().nodename, os.getuid(), os.getcwd(), options["agent_id"]))
    if latest and not options["session_id"]:
        if (last := client.latest(origin)) is None:
            raise NotFound("No turn was submitted from this folder for this agent.", "Name one with --session ID.")
        options["session_id"] = last.session_id
    arguments = run_arguments(invocation, latest=False, **options)
    turn = client.submit(
        prompt, origin=origin, cwd=cwd and os.path.abspath(cwd), workspace=_workspace(repositories), **arguments
    )
    return print_json(turn) if as_json else say(turn.run_id)


@command.command()
@click.argument("id")
@database_option
@json_option
def cancel(id: str, url: str, as_json: bool) -> None:
    """Take a turn off the queue, or have its runner interrupt it. The session's later turns still run.

    \b
      harness runner cancel weekly-41
    """
    turn = client_of(url).cancel(id)
    if as_json:
        return print_json(turn)
    if turn.status == "running":
        return say(f"Its runner has been told to stop {id}.")
    return say(f"{id} is cancelled." if turn.status == "interrupted" else f"{id} had already ended: {turn.status}.")


def _workspace(repositories: tuple[str, ...]) -> Workspace | None:
    from harness_core.ports.workspaces import Repository, Workspace

    named = (given.partition("#") for given in repositories)
    return Workspace(tuple(Repository(url, ref or None) for url, _, ref in named)) if repositories else None
