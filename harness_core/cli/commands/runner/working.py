"""`harness runner migrate | work`."""

import logging
import signal
from typing import Any

import click

from harness_core.cli.commands.runner.group import command, database_option
from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.output import print_json, say, warn
from harness_core.display.safe import one_line


@command.command()
@database_option
@json_option
def migrate(url: str, as_json: bool) -> None:
    """Make the database's tables, or bring them up to date. It is safe to repeat.

    \b
      harness runner migrate --database postgresql://harness@localhost/harness
    """
    from harness_core.runner.schema import migrate

    done = migrate(url)
    if as_json:
        return print_json(done)
    return say(f"The database is {'already' if done.before == done.version else 'now'} at version {done.version}.")


@command.command()
@database_option
@click.option("--concurrency", type=int, default=8, metavar="N", help="Turns at a time. [default: 8]")
@click.option("--locked", metavar="FILE", help="Run exactly the plugins of this lock file.")
@click.option("--workspaces", metavar="DIR", help="Keep the sessions' workspaces here; runners may share it.")
@click.option("--backup", metavar="URL", help="The git repository that carries workspaces between runners.")
@click.option("--folder", "folders", metavar="DIR", multiple=True, help="Let a turn name a working folder in here.")
@click.option("--repository", "repositories", metavar="URL", multiple=True, help="Let a turn clone what is under it.")
@click.option("--model", "models", metavar="PATTERN", multiple=True, help="Let a turn name only these models.")
@click.option("--deny", metavar="RULE", multiple=True, help="Refuse this, whatever a turn allows.")
@click.option("--own-rules", is_flag=True, help="Refuse turns that bring --allow; only this runner's approvals count.")
@click.option("--takeover", type=float, default=15, metavar="S", help="Take a silent runner's turns. [default: 15]")
@click.option("--drain", type=float, default=25, metavar="S", help="Time to finish after SIGTERM. [default: 25]")
@click.pass_obj
def work(
    invocation: Invocation,
    /,
    url: str,
    workspaces: str | None,
    backup: str | None,
    repositories: tuple[str, ...],
    **options: Any,
) -> None:
    """Take turns from the queue until SIGTERM or Ctrl-C. A second signal gives back those in hand at once.

    \b
      harness runner work --locked harness.lock
      harness runner work --repository https://git.example.com/team --deny 'bash(git push *)'
    """
    from harness_core.features.workspaces.provider import GitWorkspaces
    from harness_core.runner.limits import Limits
    from harness_core.runner.runner import Runner
    from harness_core.storage.roots import Roots

    limits = Limits(**{name: options.pop(name) for name in Limits.__struct_fields__})
    roots = Roots.open(invocation.data, invocation.state)
    options["workspaces"] = GitWorkspaces(
        workspaces or f"{roots.state}-workspaces", backup=backup, allowed=repositories
    )
    options["shared_workspaces"] = workspaces is not None
    logging.getLogger().addHandler(_Log(invocation.debug))
    logging.getLogger("harness.runner").setLevel(logging.INFO)
    with Runner(url, limits=limits, data_root=roots.data, state_dir=roots.state, **options) as runner:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: runner.stop())
        runner.work()


class _Log(logging.Handler):
    def __init__(self, debug: bool) -> None:
        super().__init__()
        self._debug = debug

    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]}" if record.exc_info else ""
        warn(self.format(record) if self._debug else one_line(record.getMessage() + cause))
