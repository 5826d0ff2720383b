"""`harness runner watch | status`."""

import sys
from typing import TYPE_CHECKING

import click

from harness_core.cli.commands.run import EXIT_STATUS, print_result
from harness_core.cli.commands.runner.group import client_of, command, database_option
from harness_core.cli.invocation import json_option
from harness_core.cli.output import print_json, print_table, say, warn
from harness_core.display import run_text
from harness_core.display.safe import one_line, printable
from harness_core.errors import NotFound

if TYPE_CHECKING:
    from harness_core.ports.transcripts import Part
    from harness_core.runner.client import Client
    from harness_core.runner.turns import TurnView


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
    client, show = client_of(url), _print_line if as_json else _Printer()
    if (turn := _turn_named(client, id)) is not None:
        turn = client.watch(turn.run_id, show, since_rev=since_rev)
    else:
        for part in client.follow(id, since_rev):
            show(part)
        [turn] = client.turns(id, 1)
    if isinstance(show, _Printer):
        show.end(turn)
    else:
        _print_line(turn)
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
    client = client_of(url)
    if id is None:
        fleet = client.fleet(limit)
        if as_json:
            return print_json(fleet)
        silence = f" (the longest silent for {max(fleet.heartbeats):g} s)" if fleet.heartbeats else ""
        say(f"Runners: {len(fleet.heartbeats)}{silence}. Running: {fleet.running}. Queued: {fleet.queued}.")
        return _print_turns(fleet.turns)
    if (turn := _turn_named(client, id)) is None:
        return (print_json if as_json else _print_turns)(client.turns(id, limit))
    if as_json:
        return print_json(turn)
    _print_turns([turn])
    return say(f"\n{turn.error or turn.answer}") if turn.ended_at else None


def _turn_named(client: Client, id: str) -> TurnView | None:
    """None if the id is a session's."""
    try:
        return client.status(id)
    except NotFound as error:
        if client.turns(id, 1):
            return None
        raise NotFound(f"There is no turn or session {id!r}.", error.fix) from None


def _print_turns(turns: list[TurnView]) -> None:
    rows = [(t.run_id, t.session_id, t.status, str(t.attempts), t.runner or "", t.submitted_at[:19]) for t in turns]
    if rows:
        print_table(("TURN", "SESSION", "STATUS", "ATTEMPTS", "RUNNER", "SUBMITTED (UTC)"), rows)


def _print_line(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.encode(value))


class _Printer:
    """Text is shown as it grows at a terminal, and elsewhere once it is known not to be the answer."""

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
            warn(f"# {one_line(part.content[:300])}")
        elif part.type == "text":
            if self._streams:
                click.echo(printable(part.content.removeprefix(self._text)), nl=False)
            self._id, self._text = part.id, part.content

    def end(self, turn: TurnView) -> None:
        is_answer = self._text == turn.answer
        if self._streams or not is_answer:
            self._end_text()
        print_result("" if self._streams and is_answer else turn.answer, turn.error)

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
