"""`harness history`."""

from collections.abc import Iterable
from textwrap import indent
from typing import TYPE_CHECKING

import click

from harness_core.cli.given import object_in
from harness_core.cli.invocation import Invocation, json_option
from harness_core.cli.memory_text import agent_option, limit_option
from harness_core.cli.output import print_json, print_table, say
from harness_core.display.safe import one_line

if TYPE_CHECKING:
    from harness_core.features.history.recall import MessageHit


@click.group("history")
def command() -> None:
    """Search and read past runs.

    \b
      harness history search why we chose sqlite
      harness history show RUN
      harness history import conversations.json --agent support
    """


@command.command()
@click.argument("query", nargs=-1, required=True)
@limit_option
@agent_option
@json_option
@click.pass_obj
def search(invocation: Invocation, query: tuple[str, ...], limit: int, agent_id: str | None, as_json: bool) -> None:
    """Find messages. Each hit, marked >, comes with its date and neighbours.

    \b
      harness history search flaky login test
    """
    if invocation.in_session:
        return invocation.call_tool("history_search", {"query": " ".join(query)}, as_json)
    hits = invocation.harness.history.search(" ".join(query), limit, agent_id)
    if as_json:
        return print_json(hits)
    return say("\n\n".join("\n".join(_lines(hit)) for hit in hits) or "Nothing was found.")


@command.command("list")
@limit_option
@agent_option
@json_option
@click.pass_obj
def list_(invocation: Invocation, limit: int, agent_id: str | None, as_json: bool) -> None:
    """List the runs, newest first.

    \b
      harness history list --limit 5
    """
    runs = invocation.harness.history.list(limit, agent_id)
    if as_json:
        return print_json(runs)
    rows = [(run.id, run.started_at[:16], run.caller.agent_id or "", run.status, run.answer[:30]) for run in runs]
    return print_table(("RUN", "STARTED", "AGENT", "STATUS", "ANSWER"), rows)


@command.command()
@click.argument("id")
@json_option
@click.pass_obj
def show(invocation: Invocation, id: str, as_json: bool) -> None:
    """Print what was said in a run.

    \b
      harness history show RUN --json
    """
    shown = invocation.harness.history.show(id)
    if as_json:
        return print_json(shown)
    said = (f"[{one.index}] {one_line(one.name or one.role)}\n{indent(one.text, '  ')}" for one in shown.messages)
    return say("\n\n".join([one_line(f"{shown.run.id} {shown.run.started_at} {shown.run.status}"), *said]))


@command.command("import")
@click.argument("file", type=click.Path(allow_dash=True))
@agent_option
@json_option
@click.pass_obj
def import_(invocation: Invocation, file: str, agent_id: str | None, as_json: bool) -> None:
    """Store conversations from elsewhere: {"runs": [{"id", "startedAt", "messages": [{"role", "name", "text"}]}]}.

    \b
      harness history import conversations.json --agent support
    """
    params = object_in(file, limit=512 << 20)
    done = invocation.harness.call("history.import", params | ({"agentId": agent_id} if agent_id else {}))
    print_json(done) if as_json else say(f"Runs imported: {done['imported']}. Already there: {done['skipped']}.")


@command.command()
@json_option
@click.pass_obj
def reindex(invocation: Invocation, as_json: bool) -> None:
    """Make the search index again from the files.

    \b
      harness history reindex
    """
    done = invocation.harness.history.reindex()
    print_json(done) if as_json else say(f"Runs indexed: {done.runs}. Pages: {done.pages}.")


def _lines(hit: MessageHit) -> Iterable[str]:
    lines = {near.index: f"  [{near.index}] {near.name or near.role}: {near.text[:160]}" for near in hit.neighbours}
    lines[hit.index] = f"> [{hit.index}] {hit.name or hit.role}: {hit.passage}"
    yield one_line(f"{hit.run_id} {hit.at[:10]}")
    yield from (line[:2] + one_line(line[2:]) for _, line in sorted(lines.items()))
