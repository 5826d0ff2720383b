"""The group, and what its subcommands share."""

from typing import TYPE_CHECKING

import click

from harness_core.cli.invocation import Invocation
from harness_core.errors import Refused

if TYPE_CHECKING:
    from harness_core.runner.client import Client

database_option = click.option(
    "--database",
    "url",
    metavar="URL",
    envvar="HARNESS_DATABASE",
    required=True,
    help="PostgreSQL's address. Keep a password out of the command line. [default: $HARNESS_DATABASE]",
)


@click.group("runner")
@click.pass_obj
def command(invocation: Invocation) -> None:
    """Run turns on many machines, from a queue in PostgreSQL.

    \b
      export HARNESS_DATABASE=postgresql://harness@localhost/harness
      harness runner migrate
      harness runner work &
      harness runner watch "$(harness runner submit 'Say hello')"
    """
    if invocation.in_session:
        raise Refused("This command is for a person, and does not work from an agent's shell.")
    import logging

    for name in ("psycopg", "procrastinate"):  # they log each failed try at a connection
        logging.getLogger(name).setLevel(logging.DEBUG if invocation.debug else logging.ERROR)


def client_of(url: str) -> Client:
    from harness_core.runner.client import Client

    return click.get_current_context().with_resource(Client(url, connections=1))
