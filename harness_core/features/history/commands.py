"""`harness history`."""

from collections.abc import Iterable
from functools import partial
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.inputs import read_object
from harness_core.command_kit.invocation import Invocation
from harness_core.command_kit.options import AS_AGENT, LIMIT, QUERY, USER, file_names, json_option
from harness_core.command_kit.output import Output, Table, at_terminal, report, warn
from harness_core.display.amounts import local_time, shortened
from harness_core.display.safe import one_line
from harness_core.errors import UsageError

if TYPE_CHECKING:
    from harness_core.agent.record import RunFile
    from harness_core.features.history.methods import Indexed, RunView
    from harness_core.features.history.search import MessageHit

command = MethodGroup(
    "history",
    "Search and read past runs.",
    example=(
        "harness history search why we chose sqlite",
        "harness history show RUN",
        "harness history import conversations.json --agent support",
    ),
    completions={"id": lambda harness: (run.id for run in harness.history.list())},
)


@command.method(
    "history.search",
    query=QUERY,
    limit=LIMIT,
    agent_id=AS_AGENT,
    tool=lambda query: ("history_search", {"query": query}),
    example="harness history search flaky login test",
)
def search(hits: list[MessageHit]) -> Output:
    """Find messages. Each hit, marked >, comes with its date and neighbours."""
    return "\n\n".join("\n".join(_lines(hit)) for hit in hits) or "Nothing was found."


@command.method("history.list", limit=LIMIT, agent_id=AS_AGENT, example="harness history list --limit 5")
def list_(runs: list[RunFile]) -> Output:
    """List the runs, newest first."""
    rows = [
        (run.id, local_time(run.started_at), run.caller.agent_id or "", run.status, shortened(run.answer, 30))
        for run in runs
    ]
    return Table(("RUN", "STARTED", "AGENT", "STATUS", "ANSWER"), rows)


@command.method("history.show", agent_id=None, example="harness history show RUN --json")
def show(shown: RunView) -> Output:
    """Print what was said in a run."""
    said = (f"[{one.index}] {one_line(one.name or one.role)}\n{indent(one.text, '  ')}" for one in shown.messages)
    return "\n\n".join([one_line(f"{shown.run.id} {shown.run.started_at} {shown.run.status}"), *said])


@command.command("import")
@click.argument("file", type=click.Path(allow_dash=True), shell_complete=file_names)
@AS_AGENT.on("agent_id")
@USER.on("user_id")
@json_option
@click.pass_obj
def import_(invocation: Invocation, file: str, agent_id: str | None, user_id: str | None, as_json: bool) -> None:
    """Store conversations from elsewhere: {"runs": [{"id", "startedAt", "messages": [{"role", "name", "text"}]}]}.

    \b
      harness history import conversations.json --agent support
    """
    params = read_object(file, limit=512 << 20)
    whose = {name: id for name, id in (("agentId", agent_id), ("userId", user_id)) if id is not None}
    done = invocation.harness.call("history.import", params | whose)
    report(done, f"Runs imported: {done['imported']}. Already there: {done['skipped']}.", as_json)


@command.command("prune")
@click.option("--older-than", type=float, required=True, metavar="DAYS", help="How long ago a run ended.")
@click.option("--sessions", is_flag=True, help="Also delete the sessions that have been idle for as long.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and delete nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@AS_AGENT.on("agent_id")
@USER.on("user_id")
@json_option
@click.pass_obj
def prune(invocation: Invocation, /, dry_run: bool, yes: bool, as_json: bool, **which: Any) -> None:
    """Delete the records of old runs, imported ones too. Facts and pages stay, and by default conversations.

    \b
      harness history prune --older-than 90
      harness history prune --older-than 365 --sessions
    """
    pruning = partial(invocation.harness.history.prune, **which)
    done = pruning(dry_run=dry_run or not yes)
    if not (dry_run or yes) and (done.runs or done.sessions):
        if not at_terminal():
            raise UsageError(f"This would delete {done.summary} for good, and nobody can be asked.", "Add --yes.")
        if not click.confirm(f"Delete {done.summary} for good?", err=True):
            return warn("Nothing was deleted.")
        done = pruning()
    return report(done, f"{'Would delete' if dry_run else 'Deleted'} {done.summary}.", as_json)


@command.method("history.reindex", example="harness history reindex")
def reindex(done: Indexed) -> Output:
    return f"Runs indexed: {done.runs}. Pages: {done.pages}."


def _lines(hit: MessageHit) -> Iterable[str]:
    lines = {
        near.index: f"  [{near.index}] {near.name or near.role}: {shortened(near.text, 160)}" for near in hit.neighbours
    }
    lines[hit.index] = f"> [{hit.index}] {hit.name or hit.role}: {hit.passage}"
    yield one_line(f"{hit.run_id} {hit.at[:10]}")
    yield from (line[:2] + one_line(line[2:]) for _, line in sorted(lines.items()))
