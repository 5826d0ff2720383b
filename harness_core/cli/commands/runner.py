"""`harness runner`. These talk to PostgreSQL, and so load its libraries only when they run."""

import logging
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

import click

from harness_core.cli.commands.run import EXIT_STATUS
from harness_core.command_kit.inputs import prompt_from
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import OUTPUT_SCHEMA, USER, file_names, json_option, run_arguments, turn_options
from harness_core.command_kit.output import Output, Table, print_answer, print_json_line, report, warn
from harness_core.display import run_text
from harness_core.display.amounts import local_time, shortened
from harness_core.display.safe import one_line, printable
from harness_core.errors import NotFound, Refused
from harness_core.ports.workspaces import Repository, Workspace
from harness_core.storage.roots import Roots

if TYPE_CHECKING:
    from harness_core.ports.transcripts import Part
    from harness_core.runner.client import Client
    from harness_core.runner.turns import TurnView

database_option = click.option(
    "--database",
    "url",
    metavar="URL",
    envvar="HARNESS_DATABASE",
    show_envvar=True,
    required=True,
    help="PostgreSQL's address. Keep a password out of the command line.",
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
    for name in ("psycopg", "procrastinate"):  # they log each failed try at a connection
        logging.getLogger(name).setLevel(logging.DEBUG if invocation.debug else logging.ERROR)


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
    when = "already" if done.before == done.version else "now"
    report(done, f"The database is {when} at version {done.version}.", as_json)


@command.command()
@database_option
@click.option("--concurrency", type=int, default=8, metavar="N", help="Turns at a time. [default: 8]")
@click.option("--locked", metavar="FILE", shell_complete=file_names, help="Run exactly the plugins of this lock file.")
@click.option(
    "--workspaces",
    metavar="DIR",
    shell_complete=file_names,
    help="Keep the sessions' workspaces here; runners may share it.",
)
@click.option("--backup", metavar="URL", help="The git repository that carries workspaces between runners.")
@click.option(
    "--folder",
    "folders",
    metavar="DIR",
    shell_complete=file_names,
    multiple=True,
    help="Let a turn work in this folder, or one below it.",
)
@click.option(
    "--repository", "repositories", metavar="URL", multiple=True, help="Let a turn clone repositories under this URL."
)
@click.option("--model", "models", metavar="PATTERN", multiple=True, help="Let a turn name only these models.")
@click.option("--deny", metavar="RULE", multiple=True, help="Refuse this, whatever a turn allows.")
@click.option("--own-rules", is_flag=True, help="Refuse turns that bring --allow; only this runner's approvals count.")
@click.option(
    "--takeover",
    type=float,
    default=15,
    metavar="S",
    help="Take over a runner's turns once it has been silent this long. [default: 15]",
)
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
    """Take turns from the queue until SIGTERM or Ctrl-C. A second signal requeues running turns at once.

    \b
      harness runner work --locked harness.lock
      harness runner work --repository https://git.example.com/team --deny 'bash(git push *)'
    """
    from harness_core import GitWorkspaces
    from harness_core.runner.limits import Limits
    from harness_core.runner.runner import Runner

    limits = Limits(**{name: options.pop(name) for name in Limits.__struct_fields__})
    roots = Roots.open(invocation.data, invocation.state)
    options["workspaces"] = GitWorkspaces(
        workspaces or f"{roots.state}-workspaces", backup=backup, allowed=repositories
    )
    options["shared_workspaces"] = workspaces is not None
    logging.getLogger().addHandler(_LogPrinter(invocation.debug))
    logging.getLogger("harness.runner").setLevel(logging.INFO)
    with Runner(url, limits=limits, data_root=roots.data, state_dir=roots.state, **options) as runner:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: runner.stop())
        runner.work()


@command.command()
@click.argument("prompt", required=False)
@database_option
@click.option("--id", "run_id", metavar="ID", help="The turn's id. The same turn under the same id runs once.")
@turn_options
@USER.on("user_id")
@OUTPUT_SCHEMA.on("output_schema")
@click.option(
    "--cwd",
    metavar="DIR",
    shell_complete=file_names,
    help="Work in this folder of the runners. [default: the session's workspace]",
)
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
    dirs: tuple[str, ...],
    latest: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Queue a turn and print its id. It runs unattended, with the runner's plugins.

    \b
      harness runner submit "Summarise this" --attach report.pdf --session weekly --id weekly-41
      harness runner submit "Fix the build" --repository https://git.example.com/team/app#main --allow edit
    """
    prompt, client = prompt_from(prompt), _connect(url)
    origin = repr((os.uname().nodename, os.getuid(), os.getcwd(), options["agent_id"])) + (options["user_id"] or "")
    if latest and not options["session_id"]:
        if (last := client.latest(origin)) is None:
            raise NotFound("No turn was submitted from this folder for this agent.", "Name one with --session ID.")
        options["session_id"] = last.session_id
    arguments = run_arguments(invocation, latest=False, dirs=tuple(map(os.path.abspath, dirs)), **options)
    workspace = _workspace(repositories) or (None if cwd else Workspace())
    arguments |= {"cwd": cwd and os.path.abspath(cwd), "workspace": workspace}
    turn = client.submit(prompt, origin=origin, **arguments)
    report(turn, turn.run_id, as_json)


@command.command()
@click.argument("session_id", metavar="SESSION")
@click.argument("text")
@database_option
@json_option
def steer(session_id: str, text: str, url: str, as_json: bool) -> None:
    """Send a message to a session's turn. Its calls that have not started are skipped.

    \b
      harness runner steer weekly "Leave the lock file alone"
    """
    steered = _connect(url).steer(session_id, text)
    report(steered, run_text.steered_notice(steered.running), as_json)


@command.command()
@click.argument("id")
@database_option
@json_option
def cancel(id: str, url: str, as_json: bool) -> None:
    """Take a turn off the queue, or have its runner interrupt it. The session's later turns still run.

    \b
      harness runner cancel weekly-41
    """
    turn = _connect(url).cancel(id)
    notices = {"running": f"Its runner has been told to stop {id}.", "interrupted": f"{id} is cancelled."}
    report(turn, notices.get(turn.status, f"{id} had already ended: {turn.status}."), as_json)


@command.command()
@click.argument("id")
@database_option
@click.option("--since", "since_rev", type=click.IntRange(0), default=0, metavar="REV", help="Start after this rev.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each part, and last the turn.")
def watch(id: str, url: str, since_rev: int, as_json: bool) -> int:
    """Follow a turn to its end, or a session until it is idle. Ctrl-C ends only the watching.

    The answer goes to standard output and the transcript to standard error. The exit status is that of `harness run`.

    \b
      harness runner watch weekly-41
      harness runner watch weekly --json --since 120
    """
    client, show = _connect(url), print_json_line if as_json else _TranscriptPrinter()
    if (turn := _turn_named(client, id)) is not None:
        turn = client.watch(turn.run_id, show, since_rev=since_rev)
    else:
        for part in client.follow(id, since_rev):
            show(part)
        [turn] = client.turns(id, 1)
    if isinstance(show, _TranscriptPrinter):
        show.end(turn)
    else:
        print_json_line(turn)
    return EXIT_STATUS.get(turn.status, 0)


@command.command()
@click.argument("id", required=False)
@database_option
@click.option("--limit", type=click.IntRange(0), default=20, metavar="N", help="Turns to list. [default: 20]")
@json_option
def status(id: str | None, url: str, limit: int, as_json: bool) -> None:
    """Show the fleet and its latest turns, or one turn, or the turns of one session.

    \b
      harness runner status
      harness runner status weekly-41 --json
    """
    client = _connect(url)
    if id is None:
        fleet = client.fleet(limit)
        silence = f" (the longest silent for {max(fleet.heartbeats):g} s)" if fleet.heartbeats else ""
        counts = f"Runners: {len(fleet.heartbeats)}{silence}. Running: {fleet.running}. Queued: {fleet.queued}."
        report(fleet, iter([counts, _table(fleet.turns)]), as_json)
    elif turn := _turn_named(client, id):
        outcome = f"\n{turn.error or turn.answer}" if turn.ended_at else None
        report(turn, iter([_table([turn]), outcome]), as_json)
    else:
        turns = client.turns(id, limit)
        report(turns, _table(turns), as_json)


def _connect(url: str) -> Client:
    from harness_core.runner.client import Client

    return click.get_current_context().with_resource(Client(url, connections=1))


def _workspace(repositories: tuple[str, ...]) -> Workspace | None:
    named = (given.partition("#") for given in repositories)
    return Workspace(tuple(Repository(url, ref or None) for url, _, ref in named)) if repositories else None


def _turn_named(client: Client, id: str) -> TurnView | None:
    """None if the id is a session's."""
    try:
        return client.status(id)
    except NotFound as error:
        if client.turns(id, 1):
            return None
        raise NotFound(f"There is no turn or session {id!r}.", error.fix) from None


def _table(turns: list[TurnView]) -> Output:
    rows = [
        (t.run_id, t.session_id, t.status, str(t.attempts), t.runner or "", local_time(t.submitted_at)) for t in turns
    ]
    return Table(("TURN", "SESSION", "STATUS", "ATTEMPTS", "RUNNER", "SUBMITTED"), rows) if rows else None


class _TranscriptPrinter:
    """A turn's transcript. Text is shown as it grows at a terminal, and elsewhere once it is not the answer."""

    def __init__(self) -> None:
        self._streams = sys.stdout.isatty() and sys.stderr.isatty()
        self._calls: set[str] = set()
        self._id, self._text = "", ""

    def __call__(self, part: Part) -> None:
        if part.id != self._id or not part.content.startswith(self._text):
            self._end_text()
        if part.tool:
            self._call(part)
        elif part.role == "user":
            warn(f"# {one_line(shortened(part.content, 300))}")
        elif part.type == "text":
            if self._streams:
                click.echo(printable(part.content.removeprefix(self._text)), nl=False)
            self._id, self._text = part.id, part.content

    def end(self, turn: TurnView) -> None:
        is_answer = self._text == turn.answer
        if self._streams or not is_answer:
            self._end_text()
        print_answer("" if self._streams and is_answer else turn.answer)
        if turn.error:
            warn(turn.error)

    def _end_text(self) -> None:
        if self._text and self._streams:
            click.echo()
        elif self._text:
            warn(self._text)
        self._id, self._text = "", ""

    def _call(self, part: Part) -> None:
        if part.id not in self._calls and part.payload is not None:
            self._calls.add(part.id)
            warn(run_text.call_line(part.tool or "", part.payload))
        if part.type == "tool-error":
            warn(run_text.failure_line(part.tool or "", part.content))


class _LogPrinter(logging.Handler):
    """A runner's log, on standard error."""

    def __init__(self, debug: bool) -> None:
        super().__init__()
        self._debug = debug

    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]}" if record.exc_info else ""
        warn(self.format(record) if self._debug else one_line(record.getMessage() + cause))
